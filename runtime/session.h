// A compilation on its devices: the state that lives there, and the programs that run on it.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "codegen/compilation.h"
#include "runtime/batch.h"
#include "runtime/client.h"

namespace shardwright {

struct Counters {
  int64_t out_of_range = 0;
  /// For each group of the layout, the most rounds that a device needed.
  Sizes lookup_rounds;
  Sizes update_rounds;
};

struct StepResult {
  double loss = 0;  ///< Before the update.
  Counters counters;
};

struct Prediction {
  /// The bytes of each output, for all rows of the batch.
  std::vector<std::vector<char>> outputs;
  Counters counters;
};

/// The compilation must outlive it. A program is compiled when it is first needed.
class Session {
 public:
  Session(const Compilation& compilation, const Backend& backend);

  const Compilation& compilation() const { return compilation_; }
  /// Compiles a program now, so that its first run is no slower than the others.
  void prepare(const std::string& program) { executable(program); }

  /// Gives all the state its initial values.
  void initialize();
  StepResult train(const Batch& batch);
  Prediction predict(const Batch& batch);

  /// One device's part of `Layout::buffers[buffer]`.
  std::vector<float> download(int64_t buffer, int64_t device) const;
  void upload(int64_t buffer, int64_t device, std::span<const float> values);
  /// The same part in place, or null where the devices' memory is not the host's. One that is new has no values yet.
  float* state_on_host(int64_t buffer, int64_t device);
  bool is_on_host() const { return client_.is_on_host() && !copies_state; }

  bool copies_state = false;  ///< Treats CPU devices' memory as an accelerator's.
  int64_t steps_done = 0;
  std::vector<float> rates;  ///< For `Model::rates`, in the next step.

 private:
  const Executable& executable(const std::string& program);
  Buffers argument(const Port& port, const Batch* batch);
  std::vector<Buffers> run(const Program& program, const Batch* batch);
  Counters read_counters(const Program& program, const std::vector<Buffers>& results) const;

  const Compilation& compilation_;
  Client client_;
  std::map<std::string, Executable> executables_;
  std::vector<Buffers> constants_;
  std::vector<Buffers> state_;
};

}  // namespace shardwright
