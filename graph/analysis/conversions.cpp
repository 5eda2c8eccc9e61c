#include "graph/analysis/conversions.h"

#include <cmath>
#include <set>

#include "graph/ops/primitive.h"
#include "support/fail.h"
#include "support/text.h"

namespace shardwright {
namespace {

constexpr double kExactInDouble = 0x1p53;

double limit_of(DType dtype) { return dtype == DType::Float32 ? kExactInFloat32 : static_cast<double>(kInt32Max); }

/// The operands whose integers get into a node's. Indices only choose.
std::vector<NodeId> integer_operands(const Graph& graph, const Node& node) {
  std::vector<NodeId> operands = node.inputs;
  if (node.op == Op::Take) operands.pop_back();
  std::erase_if(operands, [&](NodeId id) { return !is_integer(graph[id].type.dtype); });
  return operands;
}

std::vector<NodeId> integers_behind(const Graph& graph, NodeId last) {
  std::set<NodeId> found = {last};
  for (auto id = found.end(); id != found.begin();) {
    for (const NodeId operand : integer_operands(graph, graph[*--id])) found.insert(operand);
  }
  return {found.begin(), found.end()};
}

/// No element of the last of `integers` is larger. One that was made from a boolean or a float counts as 1: it has no
/// digits to lose.
double bound_of(const Graph& graph, const std::vector<NodeId>& integers, const std::function<double(NodeId)>& largest) {
  std::vector<double> bounds;
  bounds.reserve(integers.size());
  for (const NodeId id : integers) {
    const Node& node = graph[id];
    double most = 1, sum = 0, product = 1;
    for (const NodeId operand : integer_operands(graph, node)) {
      const double bound = bounds[std::ranges::lower_bound(integers, operand) - integers.begin()];
      most = std::max(most, bound);
      sum += bound;
      product *= std::max(1.0, bound);
    }
    if (node.op == Op::Argument) most = largest(id);
    if (node.op == Op::Constant || node.op == Op::Literal) most = largest_magnitude(constant_values(graph, id));
    if (node.op == Op::Iota) most = static_cast<double>(node.type.elements());
    if (node.op == Op::Add || node.op == Op::Sub) most = sum;
    if (node.op == Op::Mul) most = product;
    if (node.op == Op::ReduceSum) {
      for (const int64_t axis : node.get<attributes::Axes>().axes)
        most *= static_cast<double>(std::max<int64_t>(graph[node.inputs[0]].type.dims[axis].size, 1));
    }
    bounds.push_back(most);
  }
  return bounds.back();
}

}  // namespace

bool holds_exactly(double integer, DType dtype) {
  if (dtype == DType::Int32) return integer >= -0x1p31 && integer < 0x1p31;
  return std::abs(integer) < kExactInDouble && static_cast<float>(integer) == integer;
}

bool keeps_values(const Node& node) {
  return node.op == Op::Broadcast || node.op == Op::Reshape ||
         (node.op == Op::Cast && node.get<attributes::Typed>().implicit);
}

std::vector<double> constant_values(const Graph& graph, NodeId id) {
  while (keeps_values(graph[id])) id = graph[id].inputs[0];
  if (graph[id].op == Op::Constant) return {graph[id].get<attributes::Constant>().value};
  return graph[id].op == Op::Literal ? graph[id].get<attributes::Literal>().values : std::vector<double>{};
}

bool must_be_exact(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  return node.op == Op::Cast && is_integer(graph[node.inputs[0]].type.dtype) &&
         (node.get<attributes::Typed>().implicit || node.type.dtype == DType::Int32);
}

ConversionCheck::ConversionCheck(const Graph& graph, const std::vector<NodeId>& results,
                                 const std::vector<NodeId>& given) {
  NodeMap<bool> on_host(graph);
  for (const NodeId id : given) on_host[id] = true;
  for (const NodeId id : graph.needed_for(results)) {
    const Node& node = graph[id];
    const bool is_light = !is_table_op(node.op) && node.op != Op::Argument && node.op != Op::Table &&
                          node.op != Op::Einsum && node.op != Op::StepCount && node.op != Op::ByMode &&
                          node.type.batch_axes() <= 1;
    if (is_light) on_host[id] = std::ranges::all_of(node.inputs, [&](NodeId input) -> bool { return on_host[input]; });
    if (!must_be_exact(graph, id)) continue;
    std::vector<NodeId> integers = integers_behind(graph, node.inputs[0]);
    // Constants are the loader's to judge.
    if (std::isinf(bound_of(graph, integers, [](NodeId) { return INFINITY; })))
      conversions_.push_back({id, std::move(integers), on_host[node.inputs[0]]});
  }
  if (!empty()) graph_ = graph;
}

std::optional<ConversionCheck::Fault> ConversionCheck::find(const Leaves& leaves) const {
  const auto largest = [&](NodeId leaf) { return !leaves.has || leaves.has(leaf) ? leaves.largest(leaf) : 0; };
  for (const Conversion& conversion : conversions_) {
    const double bound = bound_of(graph_, conversion.integers, largest);
    if (bound <= limit_of(graph_[conversion.cast].type.dtype)) continue;
    if (!conversion.on_host) return Fault{describe(conversion, fmt::format("integers of up to {:.0f}", bound)), {}};
    if (std::optional<Fault> fault = evaluate(conversion, leaves)) return fault;
  }
  return std::nullopt;
}

std::optional<ConversionCheck::Fault> ConversionCheck::evaluate(const Conversion& conversion,
                                                                const Leaves& leaves) const {
  const NodeId operand = conversion.integers.back();
  Evaluation evaluation(graph_, {.samples = leaves.samples});
  bool knows_digits = true;
  for (const NodeId id : graph_.needed_for({operand})) {
    if (graph_[id].op != Op::Argument) continue;
    if (leaves.has && !leaves.has(id)) return std::nullopt;
    std::vector<double> values = leaves.values(id);
    values.resize(graph_[id].type.elements());
    if (std::ranges::binary_search(conversion.integers, id) && largest_magnitude(values) >= kExactInDouble)
      knows_digits = false;
    evaluation.bind(id, {std::move(values)});
  }
  evaluation.compute({operand});

  const TensorType& type = graph_[operand].type;
  const DType target = graph_[conversion.cast].type.dtype;
  const std::vector<double> values = real_samples(evaluation, operand, first_integers(type.rank()), 0);
  const auto changed = std::ranges::find_if(values, [&](double value) {
    return std::abs(value) > limit_of(target) && !(knows_digits && holds_exactly(value, target));
  });
  if (changed == values.end()) return std::nullopt;
  Fault fault{describe(conversion, fmt::format("the integer {}{:.0f}", knows_digits ? "" : "near ", *changed)), {}};
  if (type.is_by_sample()) fault.sample = (changed - values.begin()) / type.sample_elements();
  return fault;
}

std::string ConversionCheck::describe(const Conversion& conversion, const std::string& value) const {
  const Node& cast = graph_[conversion.cast];
  const std::string& source = graph_[conversion.integers.back()].scope;
  const std::string user = cast.scope.empty() ? "an op" : "the node " + quote(cast.scope);
  const std::string what = source.empty() || source == cast.scope ? value : value + " of " + quote(source);
  if (cast.type.dtype == DType::Int32) {
    return fmt::format("{} would wrap {} around to int32, which ends at {}; keep it in int64", user, what,
                       format_count(kInt32Max));
  }
  return fmt::format(
      "{} would round {} to float32, which holds every integer only up to {}; subtract an integer first, or cast it to "
      "float32 to accept the rounding",
      user, what, format_count(static_cast<int64_t>(kExactInFloat32)));
}

}  // namespace shardwright
