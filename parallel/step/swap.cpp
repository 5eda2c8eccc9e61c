#include "parallel/step/swap.h"

namespace shardwright {
namespace {

/// A quarter of a device's share of the batch's ids, since few of those miss and every chunk travels whole.
int64_t chunk_of(const LoweringContext& context, const Group& group, const Sizes& ids) {
  constexpr int64_t kLeast = 16;
  int64_t pieces = 0;
  for (const int64_t table : group.tables) pieces += ids[table] * context.plan.tables[table].column_parts;
  const int64_t row_bytes = 4 * group.width * context.layout.arenas[group.arena].tensors();
  const int64_t most = std::min(context.chip().round_bytes / 4 / row_bytes, std::ranges::max(group.rows));
  const int64_t share = ceil_div(pieces, group.traits().replicates ? 4 : 4 * context.devices());
  return std::max<int64_t>(1, std::min(std::max(share, kLeast), most));
}

/// A scatter adds its change to a row that shares a line, and that is exact only from 0.
Value overwrite(const RowStore& store, Value buffer, Value rows, Value values) {
  Builder& builder = *rows.builder;
  if (builder.dialect().addresses_rows() || store.packing.rows_per_line() == 1)
    return store.write(buffer, rows, values, values);
  const Value zeros = builder.full(values.type(), 0);
  const Value before = store.read(buffer, rows);
  return store.write(store.write(buffer, rows, before, zeros), rows, zeros, values);
}

Program lower_swap(const LoweringContext& context, bool writes) {
  const Layout& layout = context.layout;
  Builder builder(writes ? kSwapIn : kSwapOut, context.plan.mesh, context.chip().dialect());
  const auto buffers_of = [&](const Arena& arena) { return writes ? arena.buffers() : arena.tensors(); };
  std::map<int64_t, Value> state;
  for (const Arena& arena : layout.arenas) {
    for (int64_t b = arena.first_buffer; arena.indexed && b < arena.first_buffer + buffers_of(arena); ++b)
      state[b] = builder.argument(state_port(layout, b));
  }
  const DeviceData device(builder, context, false);
  const Sizes ids = most_ids_of_a_batch(context.model);
  for (int64_t g = 0; g < std::ssize(layout.groups); ++g) {
    const Group& group = layout.groups[g];
    if (!group.indexed) continue;
    const Arena& arena = layout.arenas[group.arena];
    const auto port = [&](int64_t buffer, const std::string& name, const ArrayType& type) {
      return Port{Role::Swapped, fmt::format("group{}/{}", g, name), type,
                  Sharding::by_device(std::ssize(type.shape), builder.mesh()), SwapPorts{g, buffer}.index()};
    };
    builder.set_cause(cause_of(context.model, group));
    const int64_t chunk = chunk_of(context, group, ids);
    const Value rows = builder.argument(port(SwapPorts::kRows, "rows", {DType::Int32, {chunk}}));
    for (int64_t b = 0; b < buffers_of(arena); ++b) {
      const StateBuffer& buffer = layout.buffers[arena.first_buffer + b];
      const RowStore store = device.store(g, buffer.per_row);
      const Port values = port(b, buffer.name, {buffer.dtype, {chunk, store.packing.width}});
      Value& held = state[arena.first_buffer + b];
      if (writes) {
        held = overwrite(store, held, rows, builder.argument(values));
      } else {
        builder.result(values, store.read(held, rows));
      }
    }
  }
  for (const auto& [b, value] : state) {
    if (writes) builder.result(state_port(layout, b), value);
  }
  return std::move(builder).finish();
}

}  // namespace

Program lower_swap_out(const LoweringContext& context) { return lower_swap(context, false); }

Program lower_swap_in(const LoweringContext& context) { return lower_swap(context, true); }

}  // namespace shardwright
