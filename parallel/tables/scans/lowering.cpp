#include "parallel/tables/scans/lowering.h"

#include "graph/analysis/live_rows.h"
#include "graph/ops/scans.h"
#include "parallel/blocks/kernel_calls.h"
#include "parallel/blocks/pooling.h"

namespace shardwright {
namespace {

/// Adds the gradients of those of the `sorted` rows that lie in the block. `order` has their places in `gradients`.
Value add_listed(Value total, Value first, Value valid, Value sorted, Value order, Value gradients) {
  const int64_t size = std::min(total.size(0), sorted.size(0));
  const Value start = count(sorted < first, {0});
  const Value rows = dynamic_slice(sorted, 0, start, size) - first, from = dynamic_slice(order, 0, start, size);
  const Value is_after = rows >= 0;
  const Value to = select(is_after & (rows < valid), rows, kNoRow);
  const auto with_kernel = [&] { return Values{call_add_rows(total, {gradients}, from, to, std::nullopt).total}; };
  return total.builder->with_shortcut([&] { return Values{scatter_add(total, to, gather(gradients, from))}; },
                                      with_kernel)[0];
}

}  // namespace

Value ScanLowering::read(Value weights, Value numbers) const {
  return quantize(context_.group.format->decode(context_.store().read(weights, numbers)),
                  context_.step.model.tables[table_].quantization);
}

std::vector<ScannedCell> ScanLowering::cells(Value live) const {
  const LoweringContext& step = context_.step;
  const Placement& placement = step.plan.tables[table_];
  const Sizes shape = step.model.tables[table_].device_shape();
  const Sizes& first_rows = step.layout.tables[table_].first_rows;
  std::vector<Sizes> parts, numbers;  // For each turn and device.
  for (int64_t device = 0; device < step.devices(); ++device) {
    for (size_t turn = 0; const Cell& cell : cells_on(placement, shape, device, step.devices())) {
      parts.resize(std::max(parts.size(), turn + 1), Sizes(step.devices(), -1));
      numbers.resize(parts.size(), Sizes(step.devices()));
      parts[turn][device] = cell.rows.start;
      numbers[turn++][device] = first_rows[first_rows.size() == 1 ? 0 : cell.index];
    }
  }
  const Value device = context_.device.part(context_.builder.mesh().all_axes());
  std::vector<ScannedCell> found;
  for (size_t turn = 0; turn < parts.size(); ++turn) {
    const Value part = gather(context_.builder.integers(parts[turn]), device);
    const auto rows_below = [&](int64_t end) {
      const Value rows = (element(live, end) - part + (placement.row_parts - 1)) / placement.row_parts;
      return select(part < 0, 0, rows);
    };
    found.push_back({rows_below(0), rows_below(1), ceil_div(shape[0], placement.row_parts), part, placement.row_parts,
                     gather(context_.builder.integers(numbers[turn]), device),
                     [this](Value rows) { return read(context_.weights, rows); }});
  }
  return found;
}

Value ScanLowering::lower(NodeId id, const Values& operands) {
  const Node& node = context_.step.step.graph[id];
  const int64_t samples = context_.step.local_batch();
  const int64_t each = operands[ScanQueries].type().elements() / samples / context_.group.width;
  const Value real = flatten(broadcast(context_.real, {samples, each}, {0, 1}));
  const Sizes owners = is_replicated() ? Sizes{} : context_.builder.mesh().all_axes();
  return scans_
      .try_emplace(id, node, operands, real, cells(operands[ScanLiveRows]), owners, context_.step.model.matmuls)
      .first->second.result();
}

Value ScanLowering::take_cotangent(NodeId scan, Value cotangent) {
  with_gradients_.push_back(&scans_.at(scan));
  return scans_.at(scan).take_cotangent(cotangent);
}

Values ScanLowering::empty_list() const {
  const LoweringContext& step = context_.step;
  const int64_t room = std::min(std::ranges::max(context_.group.rows),
                                product({ids_per_sample(step.model)[table_], step.local_batch(), step.devices()}));
  Builder& builder = context_.builder;
  return {builder.full({DType::Int32, {room}}, kNoRow), builder.zeros({room, context_.group.width}),
          builder.scalar(DType::Int32, 0)};
}

Values ScanLowering::sweep(Values state, const Values& listed, const StepScalars& scalars) const {
  Builder& builder = context_.builder;
  const GroupUpdate update(context_, scalars);
  const auto settings_for = [&](Value rows) -> std::optional<Value> {
    if (!update.settings().differ()) return std::nullopt;
    return builder.full(rows.type(), static_cast<double>(update.settings().of(table_)));
  };
  // Weights that are written in the loop must be read there too, or XLA would copy them.
  const bool has_weights = scalars.delivery == Delivery::Update && !needs_dense_gradient(context_.group.kind);
  const Values sorted = sort_by_first({listed[0], builder.iota(listed[0].shape(), 0)}, false);
  Value others = listed[0];
  for (const ScannedCell& cell : with_gradients_.empty() ? std::vector<ScannedCell>{} : with_gradients_[0]->cells()) {
    const auto on_block = [&](RowBlock block, const Values& now) {
      block.rows = read(has_weights ? now[0] : context_.weights, block.numbers);
      Value total = builder.zeros(block.rows.shape());
      for (const Scan* scan : with_gradients_) total = scan->add_gradient(total, block);
      if (is_replicated()) total = all_reduce(total, Reduction::Sum, builder.mesh().all_axes());
      total = add_listed(total, cell.first_number + block.start, block.valid, sorted[0], sorted[1], listed[1]);
      return update.update_rows(now, block.numbers, total, settings_for(block.numbers), /*are_in_order=*/true);
    };
    state = cell.for_each_block(rows_of_a_block(builder.dialect(), cell.most_rows), state, on_block);
    const Value row = listed[0] - cell.first_number;
    const Value is_after = row >= cell.first;
    others = select(is_after & (row < cell.stop), kNoRow, others);
  }
  // A row may be looked up without being live, as a vocabulary's row 0 is.
  if (!with_gradients_.empty() && vocabulary_of(context_.step.model, table_) == nullptr) return state;
  return update.update_rows(state, others, listed[1], settings_for(others), /*are_in_order=*/false);
}

}  // namespace shardwright
