// What an export does to a model's metrics on held-out data.
#pragma once

#include "checkpoint/weights.h"

namespace shardwright {

/// It runs the whole model, whichever outputs are exported, on one CPU device.
class ExportJudge {
 public:
  /// `text` is that of the model's `file`. It refuses a model without metrics, and weights that lack what those need.
  ExportJudge(const std::string& text, const Path& file, const ExportOptions& options);

  /// With the weights as they are stored.
  void measure_given(ExportResult& result) const;
  /// With the parameters that the export has, and the given ones for the rest.
  void measure_exported(const Path& weights, ExportResult& result);

 private:
  TrainResult measure(const MessageHandler& on_message) const;

  const ExportOptions& options_;
  Model model_;
  WeightFile weights_;
};

}  // namespace shardwright
