// Weight files: whole tensors by name, which belong to the model and not to any plan.
#pragma once

#include <map>
#include <set>
#include <string>

#include "runtime/safetensors.h"
#include "runtime/session.h"
#include "shardwright/run.h"

namespace shardwright {

/// A weight file that has been checked against a model. That needs no device, so faults show early.
class WeightFile {
 public:
  /// With `Mode::Predict`, slots and the step are skipped, and every parameter that the outputs need must be present.
  WeightFile(const WeightOptions& options, const Model& model, Mode mode);

  /// "Loaded 3 parameters and 6 slots from ...; 1 parameter keeps its initial values."
  std::string describe() const;
  const std::string& place() const { return file_.place(); }
  /// What was learned from the training data, as JSON. Empty if nothing was.
  std::string_view transforms() const;

  /// Gives the session all the state that its mode needs: the file's, and initial values for the rest.
  void load_into(Session& session) const;

 private:
  struct Source {
    const StoredArray* array;
    Sizes shape;  ///< The model's.
    Sizes axes;   ///< The model's axis for each of the array's, or none where they are the same.

    int64_t offset_of(int64_t element) const;
  };

  void match(const Parameter& parameter, bool torch_layout, bool with_slots, std::set<std::string>& unknown);

  SafetensorsFile file_;
  Mode mode_;
  std::map<std::string, Source> sources_;
  int64_t steps_done_ = 0;
  int64_t parameters_ = 0;
  Names missing_;  ///< Parameters.
  int64_t missing_slots_ = 0;
  int64_t ignored_ = 0;
};

/// Writes the parameters, their slots and the step. Only one device's buffer is on the host at a time.
/// Values that are not finite are refused: the loss does not show what the last update did.
void save_weights(const Session& session, const Path& path, std::string_view transforms);

}  // namespace shardwright
