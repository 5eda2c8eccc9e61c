// A model running on XLA's CPU devices beside the reference evaluator.
#pragma once

#include <string>

#include "runtime/verifier.h"

namespace shardwright {

/// All of one device's part of `Layout::buffers[buffer]`, padding included.
std::vector<std::byte> raw_state(DeviceSession& session, size_t buffer, int64_t device);

class Harness {
 public:
  static constexpr double kTolerance = 1e-4;

  /// Checks the initial values, and then puts NaN in all of the arenas' padding.
  explicit Harness(Compilation compilation);

  const Compilation& compilation() const { return compilation_; }
  const Target& target() const { return session_.target(); }
  Batch batch(const std::string& program = "train") const {
    return {compilation_.model, compilation_.partitioned.program(program).program};
  }

  /// Both first put NaN and wild ids in the batch's filler samples, and expect the reference's results.
  StepResult step(Batch batch);
  void predict(Batch batch);
  void set_filled_rows(FilledRows filled) { session_.filled_rows = std::move(filled); }
  /// In the last step, whose update was therefore not compared.
  bool has_overflowed() const { return has_overflowed_; }

 private:
  Compilation compilation_;
  DeviceSession session_;
  Verifier verifier_;
  bool has_overflowed_ = false;
};

}  // namespace shardwright
