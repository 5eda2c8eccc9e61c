#include "parallel/dense/dense_cost.h"

#include <algorithm>

#include "graph/ops/primitive.h"
#include "parallel/ir/fusion.h"
#include "parallel/ir/network.h"

namespace shardwright {
namespace {

/// Leaves are there already, lookups are the tables' work, and the rest only change how elements are addressed.
bool is_free(Op op) {
  return family_of(op) == OpFamily::Leaf || is_table_op(op) || op == Op::Broadcast || op == Op::Reshape ||
         op == Op::Slice;
}

}  // namespace

Sharding result_sharding(const TensorType& type, const Mesh& mesh) {
  return type.has_batch_first() ? Sharding::by_device(type.rank(), mesh) : Sharding::replicated(type.rank());
}

DenseCost::DenseCost(const Model& model, const Step& step, const Mesh& mesh, const Cluster& cluster,
                     const std::optional<FirstLayer>& at_owners)
    : model_(model), step_(step), mesh_(mesh), cluster_(cluster), at_owners_(at_owners) {
  find_uses();
  find_stored();
}

void DenseCost::find_uses() {
  const Graph& graph = step_.graph;
  for (const NodeId id : step_.nodes) {
    const Node& node = graph[id];
    // The gradients of a lookup name it, but read only its cotangent.
    const bool of_lookup =
        node.op == Op::LookupGradient || node.op == Op::LogSumGradient || node.op == Op::LookupWeightGradient;
    const int64_t read = node.op == Op::ByMode ? 1 : std::ssize(node.inputs);
    for (int64_t i = of_lookup ? 1 : 0; i < read; ++i) {
      const Node& input = graph[node.inputs[i]];
      if (input.op != Op::Table && !input.type.sparse) uses_[node.inputs[i]].push_back({id, i});
    }
  }
  for (const NodeId id : step_.results) uses_[id].push_back({id, Use::kResult});
  for (const DenseUpdate& update : step_.dense) {
    for (size_t i = 0; update.gradient && i < update.after.size(); ++i)
      uses_[update.after[i]].push_back({update.before[i], Use::kStored});
  }
}

void DenseCost::find_stored() {
  for (const NodeId id : step_.nodes) {
    const Op op = step_.graph[id].op;
    const std::vector<Use>& uses = uses_[id];
    const bool one_user = std::all_of(uses.begin(), uses.end(),
                                      [&](const Use& use) { return use.operand >= 0 && use.user == uses[0].user; });
    stored_[id] = !is_free(op) && !(family_of(op) == OpFamily::Elementwise && one_user);
  }
  if (!at_owners_) return;
  for (const NodeId id : at_owners_->joins) stored_[id] = false;
}

Sharding DenseCost::wanted(const Use& use, const NodeSharding& user) const {
  if (use.operand == Use::kResult) return result_sharding(step_.graph[use.user].type, mesh_);
  return use.operand == Use::kStored ? user.result : user.operands[use.operand];
}

double DenseCost::bytes(NodeId id, const Sharding& sharding) const {
  const TensorType& type = step_.graph[id].type;
  return compact_bytes({type.dtype, local_shape(type, sharding, mesh_)}, cluster_.chip);
}

Usage DenseCost::usage(NodeId id, const Strategy& strategy, const NodeSharding& sharding) {
  if (strategy.at_owners) return usage_at_owners(id, sharding);
  const Graph& graph = step_.graph;
  const Node& node = graph[id];
  const auto local = [&](NodeId tensor, const Sharding& split) {
    return local_shape(graph[tensor].type, split, mesh_);
  };
  Usage usage = reshard(id, sharding.made, sharding.result).usage;
  // The devices agree on whether the step is applied.
  if (id == model_.loss) Collective(Opcode::AllReduce, mesh_.all_axes(), mesh_, cluster_).charge(1, 4, usage);
  if (!stored_[id]) return usage;
  // What is stored is written once and read once.
  const bool is_halved = model_.bfloat16_activations && node.op == Op::Einsum && node.type.has_batch() &&
                         sharding.made.pending.empty() && !cluster_.chip.is_cpu();
  usage[Resource::MemoryBytes] += (is_halved ? 1 : 2) * bytes(id, sharding.made);
  const ArrayType result{node.type.dtype, local(id, sharding.made)};
  Collective(Opcode::AllReduce, sharding.maximum_axes, mesh_, cluster_).charge(1, result.bytes(), usage);
  if (node.op == Op::Take || node.op == Op::Put) {
    const auto indices = static_cast<double>(product(local(node.inputs[1], sharding.operands[1])));
    usage[node.op == Op::Take ? Resource::GatheredRows : Resource::ScatteredRows] += indices;
  }
  if (node.op != Op::Einsum) return usage;

  if (model_.bfloat16_activations && node.type.has_batch())
    Collective(Opcode::AllReduce, sharding.made.pending, mesh_, cluster_).charge(1, result.bytes(), usage);
  const auto& einsum = node.get<attributes::Einsum>();
  const Sizes left = local(node.inputs[0], sharding.operands[0]);
  double flops = 2 * static_cast<double>(result.elements());
  for (size_t i = 0; i < left.size(); ++i) {
    if (!contains(einsum.result, einsum.left[i])) flops *= static_cast<double>(left[i]);
  }
  usage[flops_in(model_.matmuls)] += flops;
  if (cluster_.chip.launch_seconds > 0) usage[Resource::Launches] += 1;
  for (const size_t side : {0, 1}) {
    if (!graph[node.inputs[side]].type.has_batch())
      usage[Resource::MemoryBytes] += bytes(node.inputs[side], sharding.operands[side]);
  }
  return usage;
}

/// The pooled columns are priced with their tables. The others are dealt out over the devices by an all-to-all.
Usage DenseCost::usage_at_owners(NodeId id, const NodeSharding& sharding) const {
  const FirstLayer& layer = *at_owners_;
  const auto elements = static_cast<double>(round_up(model_.batch, mesh_.devices())) *
                        static_cast<double>(ceil_div(layer.other_width, mesh_.devices()));
  const bool of_features = step_.cotangents[layer.features] == id;
  Usage usage;
  usage[flops_in(model_.matmuls)] = 2 * elements * static_cast<double>(layer.units);
  usage[Resource::MemoryBytes] = 2 * (of_features ? 4 * elements : bytes(id, sharding.made));
  if (layer.other_width > 0 && (of_features ? layer.others_learn : id == layer.product))
    Collective(Opcode::AllToAll, mesh_.all_axes(), mesh_, cluster_).charge(1, 4 * elements, usage);
  return usage;
}

}  // namespace shardwright
