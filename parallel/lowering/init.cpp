// The `init` program. Arenas are written in place, a block at a time: a temporary of an arena's size would not fit.

#include <algorithm>

#include "parallel/constants.h"
#include "parallel/lowering/bfloat16.h"
#include "parallel/lowering/programs.h"
#include "parallel/lowering/random.h"

namespace shardwright {
namespace {

constexpr int64_t kElementsOfABlock = 1 << 18;

Value as_unsigned(Value x) { return convert(x, DType::UInt32); }

class InitLowering {
 public:
  explicit InitLowering(const LoweringContext& context)
      : context_(context), builder_("init", context.plan.mesh), device_(builder_, context, true) {
    const Value seed = builder_.argument({Role::Seed, "seed", {DType::UInt32, {2}}, Sharding::replicated(1)});
    seed_ = {element(seed, 0), element(seed, 1)};
  }

  Program lower() && {
    const Layout& layout = context_.layout;
    for (int64_t i = 0; i < std::ssize(layout.buffers); ++i) {
      const StateBuffer& buffer = layout.buffers[i];
      builder_.set_cause(buffer.name);
      // Padding may hold anything. Were two arenas filled alike, XLA would fill one and copy it through a temporary.
      Value value = buffer.arena ? builder_.full({buffer.dtype, buffer.shape}, static_cast<double>(i % 0x10000))
                                 : dense_values(buffer);
      for (int64_t g = 0; g < std::ssize(layout.groups); ++g) {
        if (layout.groups[g].arena == buffer.arena) value = fill_group(value, buffer, g);
      }
      builder_.result(state_port(layout, i), value);
    }
    return std::move(builder_).finish();
  }

 private:
  Value dense_values(const StateBuffer& buffer) {
    const StateTensor tensor = state_tensors(context_.model.dense[buffer.dense])[buffer.tensor];
    const Initializer& initializer = tensor.initializer;
    if (initializer.scale == 0) return builder_.full({DType::Float32, buffer.shape}, initializer.center);
    const auto positions = [&](int64_t axis) {
      return device_.global_positions(buffer.shape, axis, buffer.sharding.dims[axis]);
    };
    return random_tensor(seed_, stable_hash(tensor.name), initializer, tensor.shape, positions,
                         builder_.scalar(DType::UInt32, 0));
  }

  /// What a table's values depend on, as scalars.
  struct TableData {
    Halves name_hash;
    Value row_step;
    Value center;
    Value scale;
    Value mass;
  };

  /// `member` is the table's position in its group, known at run time.
  TableData table_data(const Group& group, int64_t tensor, Value member) {
    Sizes words;
    std::vector<double> numbers;
    for (const int64_t table : group.tables) {
      const StateTensor state = state_tensors(context_.model.tables[table])[tensor];
      const std::uint64_t hash = stable_hash(state.name);
      words.insert(words.end(), {static_cast<int64_t>(hash & 0xffffffff), static_cast<int64_t>(hash >> 32),
                                 context_.plan.tables[table].row_parts});
      numbers.insert(numbers.end(), {state.initializer.center, state.initializer.scale, state.initializer.mass});
    }
    const Value start = member * 3;
    const Value own_words = dynamic_slice(builder_.integers(words, DType::UInt32), 0, start, 3);
    const Value own_numbers = dynamic_slice(builder_.floats(numbers), 0, start, 3);
    return {{element(own_words, 0), element(own_words, 1)},
            element(own_words, 2),
            element(own_numbers, 0),
            element(own_numbers, 1),
            element(own_numbers, 2)};
  }

  /// The values of a shard at its own row and column numbers.
  Value shard_values(const TableData& table, Value shard, Value row, Value column) {
    const auto wide = [](Value x) { return convert(x, DType::UInt64); };
    const Value step = wide(table.row_step);
    const Value first_row = wide(element(shard, shard_fields::RowStart));
    const Value whole_row = wide(row) * step + first_row;
    const Halves halves{as_unsigned(whole_row), as_unsigned(whole_row >> 32)};
    const Value bits =
        random_bits(seed_, table.name_hash, halves, as_unsigned(column + element(shard, shard_fields::ColumnStart)));
    return shape_bits(bits, table.center, table.scale, table.mass);
  }

  Value fill_group(Value arena, const StateBuffer& buffer, int64_t g) {
    const Group& group = context_.layout.groups[g];
    const RowStore store = device_.store(g, buffer.per_row);
    const Packing& packing = store.packing;
    const int64_t usual_lines =
        packing.lines(ceil_div(*std::max_element(group.rows.begin(), group.rows.end()), std::ssize(group.tables)));
    const int64_t block =
        std::min({buffer.shape[0], round_up(usual_lines, 8), ceil_div(kElementsOfABlock, packing.lanes)});

    const auto fill_shard = [&](Value index, const Values& carried) {
      const Value shard = device_.shard(index);
      const TableData table = table_data(group, buffer.tensor, element(shard, shard_fields::Member));
      const Value first_row = element(shard, shard_fields::FirstRow);
      const Value rows = element(shard, shard_fields::Rows);
      const Value first_line = first_row / packing.rows_per_line() * packing.lines_per_row();
      const Value end_line =
          (first_row + rows + (packing.rows_per_line() - 1)) / packing.rows_per_line() * packing.lines_per_row();

      // A block may reach into other shards, and is moved back at the arena's end. A mask keeps what is not its own.
      const auto fill_block = [&](Value number, const Values& now) {
        const Value start = minimum(number * block + first_line + store.first_line, buffer.shape[0] - block);
        const Value line = builder_.iota({block, 1}, 0) + start - store.first_line;
        const Value lane = builder_.iota({1, packing.lanes}, 1);
        const Value position = line % packing.lines_per_row() * packing.lanes + lane;
        const Value sharer = position / packing.width;
        const Value row = line / packing.lines_per_row() * packing.rows_per_line() + sharer - first_row;
        Value own = line >= first_line;
        for (const Value condition : {line < end_line, row >= 0, row < rows, sharer < packing.rows_per_line()})
          own = own & condition;
        Value values = buffer.tensor == 0 ? shard_values(table, shard, row, position % packing.width) : table.center;
        if (buffer.dtype == DType::UInt16) values = narrow_to_bfloat16(values);
        return Values{dynamic_update(now[0], start, select(own, values, dynamic_slice(now[0], 0, start, block)))};
      };
      const Value blocks = (end_line - first_line + (block - 1)) / block;
      return Values{builder_.repeat(builder_.scalar(DType::Int32, 0), blocks, carried,
                                    static_cast<double>(ceil_div(usual_lines, block)), fill_block)[0]};
    };
    const Value first_shard = device_.group_field(g, group_fields::FirstShard);
    return builder_.repeat(first_shard, device_.group_field(g, group_fields::EndShard), {arena},
                           static_cast<double>(group.tables.size()), fill_shard)[0];
  }

  const LoweringContext& context_;
  Builder builder_;
  DeviceData device_;
  Halves seed_;
};

}  // namespace

Program lower_init(const LoweringContext& context) { return InitLowering(context).lower(); }

}  // namespace shardwright
