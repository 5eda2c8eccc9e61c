#include "parallel/tables/rounding.h"

#include <algorithm>
#include <bit>

#include "parallel/blocks/random.h"
#include "parallel/plan/constants.h"
#include "support/text.h"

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

}  // namespace

Value rounding_noise(const LoweringContext& context, const DeviceData& device, int64_t group, Value rows,
                     Value steps_done) {
  Builder& builder = *rows.builder;
  const Group& layout = context.layout.groups[group];
  const Value shards = find_shards(device, group, rows);
  const auto of_shard = [&](int64_t field) { return as_column(gather(device.shard_field(field), shards)); };
  const Value member = of_shard(shard_fields::Member);
  const auto of_table = [&](const std::function<std::uint32_t(int64_t table)>& word) {
    Sizes words;
    for (const int64_t table : layout.tables) words.push_back(word(table));
    return gather(builder.integers(words, DType::UInt32), member);
  };
  const auto name_hash = [&](int64_t table) { return stable_hash(context.model.tables[table].rounding_name()); };
  const auto word = [](Value x) { return convert(x, DType::UInt32); };

  const Value first_row = of_shard(shard_fields::FirstRow);
  const Value own_row = word(as_column(rows) - first_row);
  const Value row_parts = of_table([&](int64_t table) { return context.plan.tables[table].row_parts; });
  const Halves row = multiply_add(own_row, row_parts, word(of_shard(shard_fields::RowStart)));
  const Value first_column = of_shard(shard_fields::ColumnStart);
  const Value column = word(first_column + builder.iota({1, layout.width}, 1));
  const Halves name{of_table(name_hash), of_table([&](int64_t table) { return name_hash(table) >> 32; })};
  const Halves counter{row.low, row.high + word(steps_done)};
  return random_bits(halves_of(builder, context.model.seed), name, counter, column);
}

}  // namespace shardwright
