// The reference evaluator: a model on one device, with whole tables, as the standard that every plan must meet.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "graph/analysis/live_rows.h"
#include "graph/model.h"
#include "graph/reference/evaluate.h"
#include "graph/step.h"

namespace shardwright {

/// Parameters and slots, by the names that weight files use.
using ReferenceState = std::map<std::string, std::vector<double>>;

struct ReferenceBatch {
  int64_t samples = 0;                      ///< The real ones, which come first.
  std::vector<std::vector<double>> inputs;  ///< In the model's order, each for a full batch.
  int64_t steps_done = 0;
  std::map<NodeId, std::vector<double>> rows = {};  ///< For each lookup in a keyed table, in the place of its keys.
  FilledRows filled = {};
};

struct ReferenceGradients {
  double loss = 0;
  int64_t out_of_range = 0;
  /// For each of `Model::parameters`, the rows that the update changes, each once, with their summed gradient.
  std::vector<Array> rows;
  /// The largest element of those, or of what flows into `max_norm`, which subtracts near-equal parts of it.
  double largest_term = 0;
  /// For each of `rows`, the most that one sample adds to a dense gradient. The samples' parts may cancel, as they do
  /// when equal samples have opposite labels, and their rounding is then all that is left of the sum.
  std::vector<double> largest_parts;
  /// The sum that the tables' `gradient_limit` is on.
  double table_magnitude = 0;
  /// The least `Primitive::nearest_kink` of any node: a relu's input near 0, or a maximum near a tie.
  double nearest_kink = 1;
};

ReferenceState initial_state(const Model& model);

/// The model's outputs, for a full batch. `found` may have others' values of them, for the real samples. Where those
/// are a sample's ids from a `top_k`, and are right if scores are off by `rounding` of the largest, they are taken
/// over.
std::vector<Array> reference_outputs(const Model& model, const ReferenceState& state, const ReferenceBatch& batch,
                                     const std::vector<Array>& found = {}, double rounding = 0);

ReferenceGradients reference_gradients(const Model& model, const Step& step, const ReferenceState& state,
                                       const ReferenceBatch& batch);

/// The largest ratio of a gradient to its `gradient_limit`, and infinite for NaN. From 1 on, a step changes nothing.
/// `rates` are for `Model::rates`.
double gradient_excess(const Model& model, const ReferenceGradients& gradients, const std::vector<float>& rates);

/// The parameter and its slots after one update with `gradient`, one of `ReferenceGradients::rows`.
/// `given_rate` counts where the learning rate is an input.
ReferenceState reference_update(const Parameter& parameter, const ReferenceState& state, const Array& gradient,
                                int64_t steps_done, double given_rate = 0);

}  // namespace shardwright
