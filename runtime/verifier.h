// Holding a session against the reference evaluator.
#pragma once

#include <string>

#include "graph/reference/reference.h"
#include "runtime/keyed_reference.h"
#include "runtime/session.h"

namespace shardwright {

/// The largest error of a comparison, and where it is. It is infinite where something that must be exact is not.
struct Difference {
  double error = 0;
  std::string where;

  void merge(const Difference& other) {
    if (other.error > error) *this = other;
  }
};

/// Whether matmuls round their operands to fewer bits than float32 has.
inline bool has_coarse_matmuls(const Model& model, Platform platform) {
  return model.matmuls == Precision::Bfloat16 ||
         (model.matmuls == Precision::TensorFloat32 && platform != Platform::Cpu);
}

struct StepComparison {
  Difference difference;
  StepResult result;
  /// A value was so near a point where the gradient jumps that rounding may have carried it across.
  bool on_a_kink = false;
  /// The step was rightly held back, or a gradient's square is past what float32 holds, so that the evaluator's double
  /// precision is no standard for the update.
  bool overflows = false;
};

/// Each step of the reference starts from the devices' own state, so rounding does not pile up.
///
/// An error in a parameter or slot is measured against the largest change of that tensor in the step, and not against
/// its values, beside which a wrong update would be too small to see. Two allowances come on top: the rounding of the
/// stored value, and what the optimizer makes of rounding in the gradient, which is much for Adam where the gradient
/// is near 0. Rows that were not looked up must not change at all, and copies must be identical. A step must be
/// held back if, and only if, a gradient is past its limit, and nothing may change then.
class Verifier {
 public:
  /// It lets the session take ids that are out of range, whose count is compared.
  Verifier(DeviceSession& session, double tolerance)
      : session_(session), model_(session.compilation().model), tolerance_(tolerance), keyed_(model_) {
    session.allow_out_of_range = true;
  }

  /// Runs `init`. It or `adopt_state` comes first.
  Difference check_init();
  /// Starts from whatever the devices hold.
  Difference adopt_state();
  StepComparison check_step(const Batch& batch);
  Difference check_predict(const Batch& batch);

  const ReferenceState& state() const { return state_; }

 private:
  ReferenceBatch reference_batch(const Batch& batch) const;
  Difference compare_keys() const;
  Difference compare_unchanged(const ReferenceState& before) const;
  /// `keys` are those of its rows, if it is a keyed table.
  Difference compare_update(const Parameter& parameter, const ReferenceState& before, const Array& gradient,
                            double rounding, const Sizes& keys) const;

  DeviceSession& session_;
  const Model& model_;
  double tolerance_;
  ReferenceState state_;
  KeyedReference keyed_;
};

}  // namespace shardwright
