// From the text of a model file to a `Model`.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "graph/model.h"

namespace shardwright {

inline constexpr int64_t kModelFormat = 1;
inline constexpr int64_t kStatsFormat = 1;
inline constexpr int64_t kLargestBatch = int64_t{1} << 30;

/// Changes to the file as written. `Model::text` has them, except for the mode.
struct LoadOptions {
  std::optional<int64_t> batch;
  /// `Predict` leaves out the loss and all slots. By default a model trains if it has a loss.
  std::optional<Mode> mode;
  Names outputs;                             ///< Instead of the model's own, if not empty.
  std::map<std::string, int64_t> most_rows;  ///< Cuts the tables with these names down.
  std::optional<Field> stats;                ///< By input, as `stats` measures them.
};

/// `source` names the text in errors.
Model load_model(std::string_view text, const std::string& source, const LoadOptions& options = {});

/// The keys at the top of a model file.
const Names& model_keys();

}  // namespace shardwright
