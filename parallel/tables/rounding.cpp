#include "parallel/tables/rounding.h"

#include <bit>

#include "parallel/blocks/random.h"
#include "parallel/plan/constants.h"

namespace shardwright {
namespace {

/// The shard of each row, by bisection: a group's shards ascend by their first rows.
Value find_shards(const DeviceData& device, int64_t group, Value rows) {
  const Value first_rows = device.shard_field(shard_fields::FirstRow);
  const Value end = device.group_field(group, group_fields::EndShard);
  Value found = broadcast(device.group_field(group, group_fields::FirstShard), rows.shape(), {});
  for (auto stride = std::bit_floor(static_cast<std::uint64_t>(first_rows.size(0))); stride > 0; stride /= 2) {
    const Value further = found + stride;
    const Value exists = further < end;
    found = select(exists & (gather(first_rows, further) <= rows), further, found);
  }
  return found;
}

struct RoundedTables {
  Value row_parts;
  Halves name_hash;
};

/// For each of `members`, which are positions among the group's tables.
RoundedTables rounded_tables(const GroupContext& context, Value members) {
  const auto of_table = [&](const std::function<std::uint32_t(int64_t table)>& word) {
    const Sizes words = collect(context.group.tables, [&](int64_t table) -> int64_t { return word(table); });
    return gather(context.builder.integers(words, DType::UInt32), members);
  };
  const auto name_hash = [&](int64_t table) { return stable_hash(context.step.model.tables[table].rounding_name()); };
  return {of_table([&](int64_t table) { return context.step.plan.tables[table].row_parts; }),
          {of_table(name_hash), of_table([&](int64_t table) { return name_hash(table) >> 32; })}};
}

}  // namespace

Value rounding_noise(const GroupContext& context, Value rows, Value steps_done) {
  Builder& builder = context.builder;
  const Value shards = find_shards(context.device, context.number, rows);
  const auto of_shard = [&](int64_t field) { return as_column(gather(context.device.shard_field(field), shards)); };
  const RoundedTables tables = rounded_tables(context, of_shard(shard_fields::Member));
  const auto word = [](Value x) { return convert(x, DType::UInt32); };

  Halves row;
  if (context.ids.empty()) {
    const Value first_row = of_shard(shard_fields::FirstRow);
    const Value own_row = word(as_column(rows) - first_row);
    row = multiply_add(own_row, tables.row_parts, word(of_shard(shard_fields::RowStart)));
  } else {
    const RowStore store = context.device.store(context.number, true);
    row = {store.read(context.ids[0], rows), store.read(context.ids[1], rows)};
  }
  const Value first_column = of_shard(shard_fields::ColumnStart);
  const Value column = word(first_column + builder.iota({1, context.group.width}, 1));
  const Halves counter{row.low, row.high + word(steps_done)};
  return random_bits(halves_of(builder, context.step.model.seed), tables.name_hash, counter, column);
}

Value shards_for_rounding(const GroupContext& context) {
  const auto field = [&](int64_t which) { return convert(context.device.shard_field(which), DType::UInt32); };
  const RoundedTables tables = rounded_tables(context, context.device.shard_field(shard_fields::Member));
  const Value number = context.builder.iota(tables.row_parts.shape(), 0);
  const Value is_begun = number >= context.device.group_field(context.number, group_fields::FirstShard);
  const Value is_own = is_begun & (number < context.device.group_field(context.number, group_fields::EndShard));
  const Values columns = {field(shard_fields::FirstRow),
                          select(is_own, field(shard_fields::Rows), 0),
                          field(shard_fields::RowStart),
                          tables.row_parts,
                          field(shard_fields::ColumnStart),
                          tables.name_hash.low,
                          tables.name_hash.high};
  return concatenate(collect(columns, as_column), 1);
}

}  // namespace shardwright
