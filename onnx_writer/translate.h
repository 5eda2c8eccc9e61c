// Our graph in ONNX's ops, one primitive at a time.
#pragma once

#include "graph/analysis/live_rows.h"
#include "onnx_writer/shapes.h"
#include "onnx_writer/weights.h"

namespace shardwright::onnx {

/// What the leaves of a model's graph stand for.
struct Leaves {
  std::map<NodeId, Value> arguments;
  std::map<int64_t, StoredTable> tables;
  FilledRows filled;
};

/// The values of `results` in a prediction. Every sample of the batch is a real one.
Values translate(const Model& model, const Leaves& leaves, const Shapes& shapes, const std::vector<NodeId>& results);

}  // namespace shardwright::onnx
