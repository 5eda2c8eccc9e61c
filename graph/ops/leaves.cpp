// Primitives without operands.

#include "graph/ops/primitive.h"
#include "support/fail.h"

namespace shardwright {
namespace {

Array unbound(const Evaluation& /*evaluation*/, const Node& node) { internal_error("no value for " + node.scope); }

}  // namespace

std::vector<Primitive> leaf_primitives() {
  return {
      {.op = Op::Argument, .name = "argument", .infer = declared_type, .factors = aligned_factors, .evaluate = unbound},
      {.op = Op::Table, .name = "table", .infer = declared_type, .factors = aligned_factors, .evaluate = unbound},
      {.op = Op::Constant,
       .name = "constant",
       .infer = [](const Graph&, const Node& node) { return TensorType{node.get<attributes::Constant>().dtype, {}}; },
       .factors = aligned_factors,
       .evaluate = [](const Evaluation&, const Node& node) { return Array{{node.get<attributes::Constant>().value}}; }},
      {.op = Op::SampleCount,
       .name = "sample_count",
       .infer = [](const Graph&, const Node&) { return TensorType{}; },
       .factors = aligned_factors,
       .evaluate = [](const Evaluation& evaluation,
                      const Node&) { return Array{{static_cast<double>(evaluation.samples())}}; }},
  };
}

}  // namespace shardwright
