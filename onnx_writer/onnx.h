// A model's predictions as an ONNX file, which any ONNX runtime runs for any batch.
#pragma once

#include "graph/analysis/live_rows.h"
#include "graph/model.h"
#include "support/files.h"
#include "support/text.h"

namespace shardwright {

/// Writes model.onnx (and model.onnx.data, where needed) into `folder`. Returns the names of the files that it wrote.
Names write_onnx(const Model& model, const Path& weights_file, const FilledRows& filled, const Path& folder);

}  // namespace shardwright
