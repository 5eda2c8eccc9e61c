// The counter hash of graph/initializer.h in ONNX's integer ops, with the same bits.
#pragma once

#include "graph/graph.h"
#include "kernels/initial_rows.h"
#include "onnx_writer/shapes.h"

namespace shardwright::onnx {

/// What `Op::Random` and `Op::RandomBelow` give in a prediction, which draws as the first step does.
Value random_floats(const Shapes& shapes, const attributes::Random& random);
Value random_below(const Shapes& shapes, const attributes::Random& random, Value limits);

/// The initial values of the rows `ids`, a list of int64, as [ids, width].
Value initial_values(const InitialRows& initial, Value ids, int64_t width);

}  // namespace shardwright::onnx
