// Primitives that make their values from their attributes, or are given them.

#include "graph/ops/primitive.h"
#include "support/fail.h"

namespace shardwright {
namespace {

Array unbound(const Evaluation& /*evaluation*/, const Node& node) { internal_error("no value for " + node.scope); }

Array evaluate_iota(const Evaluation& /*evaluation*/, const Node& node) {
  const Sizes positions = first_integers(node.type.elements());
  return {{positions.begin(), positions.end()}};
}

TensorType random_type(const Graph& /*graph*/, const Node& node) {
  const TensorType type{DType::Float32, node.get<attributes::Random>().dims};
  if (type.elements() > 0 && type.rank() > 0 && type.elements() / type.dims.back().size > int64_t{1} << 32)
    bad_input("", "the shape {} has more than the limit of 2^32 rows; merge its last axes", to_string(type.dims));
  return type;
}

Array evaluate_random(const Evaluation& evaluation, const Node& node) {
  const auto& random = node.get<attributes::Random>();
  const auto step = static_cast<std::uint64_t>(evaluation[node.inputs[0]].values[0]);
  const int64_t width = random.dims.empty() ? 1 : random.dims.back().size;
  Array result;
  for (int64_t i = 0; i < node.type.elements(); ++i) {
    result.values.push_back(
        initial_value(random.distribution, random.seed, random.name_hash, i / width + (step << 32), i % width));
  }
  return result;
}

/// Two words are the binary digits of a fraction, and the result is the whole part of that times the limit.
Array evaluate_random_below(const Evaluation& evaluation, const Node& node) {
  const auto& random = node.get<attributes::Random>();
  const auto step = static_cast<std::uint64_t>(evaluation[node.inputs[0]].values[0]);
  const int64_t width = random.dims.empty() ? 1 : random.dims.back().size;
  Array result;
  for (int64_t i = 0; i < node.type.elements(); ++i) {
    const RandomRow row(random.seed, random.name_hash, i / width + (step << 32));
    const auto limit = static_cast<std::uint64_t>(std::max(evaluation[node.inputs[1]].values[i], 0.0));
    const std::uint64_t carried = row.word(i % width * 2 + 1) * limit >> 32;
    result.values.push_back(static_cast<double>((row.word(i % width * 2) * limit + carried) >> 32));
  }
  return result;
}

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
      {.op = Op::Literal,
       .name = "literal",
       .infer = [](const Graph&, const Node& node) { return node.get<attributes::Literal>().type; },
       .factors = whole_factors,
       .evaluate = [](const Evaluation&, const Node& node) { return Array{node.get<attributes::Literal>().values}; }},
      // 0, 1, 2, ... along its one dimension.
      {.op = Op::Iota, .name = "iota", .infer = declared_type, .factors = aligned_factors, .evaluate = evaluate_iota},
      {.op = Op::Random,
       .name = "random",
       .infer = random_type,
       .factors = [](const Graph&, const Node& node) { return Factors{{Sizes{}}, first_integers(node.type.rank())}; },
       .evaluate = evaluate_random},
      // Of a step and of int32 limits: for each, a whole number from 0 to below it, or 0 if there is none.
      {.op = Op::RandomBelow,
       .name = "random_below",
       .infer = [](const Graph& graph,
                   const Node& node) { return TensorType{DType::Int32, random_type(graph, node).dims}; },
       .factors =
           [](const Graph&, const Node& node) {
             const Sizes labels = first_integers(node.type.rank());
             return Factors{{Sizes{}, labels}, labels};
           },
       .evaluate = evaluate_random_below},
      {.op = Op::StepCount,
       .name = "step_count",
       .infer = [](const Graph&, const Node&) { return TensorType{DType::Int32, {}}; },
       .factors = aligned_factors,
       .evaluate = [](const Evaluation& evaluation,
                      const Node&) { return Array{{static_cast<double>(evaluation.moment().steps_done)}}; }},
      {.op = Op::SampleCount,
       .name = "sample_count",
       .infer = [](const Graph&, const Node&) { return TensorType{}; },
       .factors = aligned_factors,
       .evaluate = [](const Evaluation& evaluation,
                      const Node&) { return Array{{static_cast<double>(evaluation.samples())}}; }},
  };
}

}  // namespace shardwright
