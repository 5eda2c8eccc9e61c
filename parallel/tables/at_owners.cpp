#include "parallel/tables/at_owners.h"

#include <map>

namespace shardwright {

LayerAtOwners::LayerAtOwners(const LoweringContext& context, const DeviceData& device, const FirstLayer& layer,
                             std::vector<OwnedResults*> exchanges, TensorLowering& tensors, Value samples)
    : context_(context), layer_(layer), exchanges_(std::move(exchanges)), tensors_(tensors) {
  Builder& builder = *samples.builder;
  const int64_t devices = context.devices();
  const Sizes everyone = builder.mesh().all_axes();
  Values blocks, columns;
  const auto add_block = [&](Value block, const Sizes& of_all_devices) {
    blocks.push_back(block);
    const Value all = reshape(builder.integers(of_all_devices), {devices, -1});
    columns.push_back(flatten(dynamic_slice(all, 0, device.part(everyone), 1)));
  };

  std::map<NodeId, int64_t> starts;
  for (const FirstLayer::Part& part : layer.lookups) starts[part.node] = part.start;
  for (const OwnedResults* exchange : exchanges_) add_block(exchange->owned_results(), exchange->owned_columns(starts));
  if (layer.other_width > 0) {
    Columns others;
    Sizes numbers;
    for (const FirstLayer::Part& part : layer.others) {
      others.append(tensors.columns(layer.features).slice(part.start, part.width));
      for (int64_t column = 0; column < part.width; ++column) numbers.push_back(part.start + column);
    }
    numbers.resize(round_up(layer.other_width, devices), kNoRow);
    add_block(all_to_all(pad(others.materialize(), 1, std::ssize(numbers), 0), 1, 0, everyone), numbers);
  }
  real_ = builder.iota({devices * context.local_batch(), 1}, 0) < samples;
  columns_ = concatenate(columns, 0);
  const Value counts = real_ & as_row(columns_ < kNoRow);
  features_ = select(counts, concatenate(blocks, 1), 0);
}

Value LayerAtOwners::matmul(Value left, int64_t left_inner, Value right, int64_t right_inner) const {
  return dot(left, right,
             {.left_inner = {left_inner}, .right_inner = {right_inner}, .precision = context_.model.matmuls});
}

Value LayerAtOwners::whole(NodeId id) { return tensors_.value(id, Sharding::replicated(2)); }

/// The lookups' columns stay with their exchanges. Zeros stand for them among the features, and are never read.
Columns LayerAtOwners::hand_back(Value gradient) {
  int64_t start = 0;
  for (OwnedResults* exchange : exchanges_) {
    const int64_t stop = start + exchange->owned_results().size(1);
    exchange->keep_cotangent(slice(gradient, 1, start, stop));
    start = stop;
  }
  const int64_t width = context_.step.graph[layer_.features].type.sample_elements();
  Columns zeros(gradient.builder->zeros({context_.local_batch(), width}));
  if (!layer_.others_learn) return zeros;

  const Columns others(
      all_to_all(slice(gradient, 1, start, gradient.size(1)), 0, 1, gradient.builder->mesh().all_axes()));
  std::map<int64_t, Columns> by_start;
  for (const FirstLayer::Part& part : layer_.lookups) by_start[part.start] = zeros.slice(part.start, part.width);
  start = 0;
  for (const FirstLayer::Part& part : layer_.others) {
    by_start[part.start] = others.slice(start, part.width);
    start += part.width;
  }
  Columns all;
  for (const auto& [first, columns] : by_start) all.append(columns);
  return all;
}

void LayerAtOwners::lower(NodeId id) {
  const Node& node = context_.step.graph[id];
  features_.builder->set_cause(cause_of(context_.step, id));
  if (id == layer_.product) {
    tensors_.bind(id, matmul(features_, 1, gather(whole(node.inputs[1]), columns_), 0));
  } else if (context_.step.cotangents[layer_.features] == id) {
    const Value cotangent = whole(node.inputs[0]);
    Value weights = gather(whole(node.inputs[1]), columns_);
    // Nothing else reads the gradient of a column that is padding, but the norm would count it.
    if (context_.model.clip_norm > 0) weights = select(as_column(columns_ < kNoRow), weights, 0);
    tensors_.bind(id, hand_back(matmul(cotangent, 1, weights, 1)));
  } else {
    const Value rows = matmul(features_, 0, select(real_, whole(node.inputs[1]), 0), 0);
    tensors_.bind(id, scatter_add(rows.builder->zeros(node.type.shape()), columns_, rows));
  }
}

}  // namespace shardwright
