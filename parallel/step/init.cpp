// The `init` program. Arenas are written in place, a block at a time: a temporary of an arena's size would not fit.

#include <algorithm>
#include <map>

#include "parallel/blocks/random.h"
#include "parallel/plan/constants.h"
#include "parallel/step/programs.h"

namespace shardwright {
namespace {

constexpr int64_t kElementsOfABlock = 1 << 18;
/// From this many on, small dense tensors that differ only in their names are made in one loop.
constexpr size_t kLeastMadeTogether = 4;

Value as_unsigned(Value x) { return convert(x, DType::UInt32); }

class InitLowering {
 public:
  explicit InitLowering(const LoweringContext& context)
      : context_(context),
        builder_("init", context.plan.mesh, context.chip().dialect()),
        device_(builder_, context, true) {
    const Value seed = builder_.argument({Role::Seed, "seed", {DType::UInt32, {2}}, Sharding::replicated(1)});
    seed_ = {element(seed, 0), element(seed, 1)};
  }

  Program lower() && {
    const Layout& layout = context_.layout;
    const std::map<int64_t, Value> made = make_alike_together();
    for (int64_t i = 0; i < std::ssize(layout.buffers); ++i) {
      const StateBuffer& buffer = layout.buffers[i];
      builder_.set_cause({buffer.name, buffer.arena ? Cause::Kind::Tables : Cause::Kind::Forward});
      // Padding may hold anything. Were two arenas filled alike, XLA would fill one and copy it through a temporary.
      Value value = buffer.arena ? builder_.full({buffer.dtype, buffer.shape}, static_cast<double>(i % 0x10000))
                                 : (made.contains(i) ? made.at(i) : dense_values(buffer));
      for (int64_t g = 0; g < std::ssize(layout.groups); ++g) {
        if (layout.groups[g].arena == buffer.arena && !layout.groups[g].indexed) value = fill_group(value, buffer, g);
      }
      builder_.result(state_port(layout, i), value);
    }
    return std::move(builder_).finish();
  }

 private:
  StateTensor tensor_of(const StateBuffer& buffer) const {
    return state_tensors(context_.model.dense[buffer.dense])[buffer.tensor];
  }

  Value random_values(const StateBuffer& buffer, const Halves& name_hash) {
    const StateTensor tensor = tensor_of(buffer);
    const auto positions = [&](int64_t axis) {
      return device_.global_positions(buffer.shape, axis, buffer.sharding.dims[axis]);
    };
    return random_tensor(seed_, name_hash, tensor.initializer, tensor.shape, positions,
                         builder_.scalar(DType::UInt32, 0));
  }

  Value dense_values(const StateBuffer& buffer) {
    const StateTensor tensor = tensor_of(buffer);
    if (tensor.initializer.scale == 0) return builder_.full({DType::Float32, buffer.shape}, tensor.initializer.center);
    return random_values(buffer, halves_of(builder_, stable_hash(tensor.name)));
  }

  /// By their numbers among the buffers. The hash is a hundred ops, and XLA would take longer for each copy of it.
  std::map<int64_t, Value> make_alike_together() {
    const std::vector<StateBuffer>& buffers = context_.layout.buffers;
    std::map<std::tuple<Sizes, Sharding, double, double, double>, Sizes> kinds;
    for (int64_t i = 0; i < std::ssize(buffers); ++i) {
      const int64_t elements = product(buffers[i].shape);
      if (buffers[i].arena || elements == 0 || elements > kElementsOfABlock) continue;
      const StateTensor tensor = tensor_of(buffers[i]);
      const Initializer& how = tensor.initializer;
      if (how.scale != 0) kinds[{tensor.shape, buffers[i].sharding, how.center, how.scale, how.mass}].push_back(i);
    }
    std::map<int64_t, Value> made;
    for (const auto& [kind, members] : kinds) {
      if (members.size() < kLeastMadeTogether) continue;
      const Value all = one_row_each(members);
      // An index that XLA cannot fold makes these copies equal, so that it compiles one.
      const Value zero = convert(seed_.low & (seed_.low ^ 0xffffffff), DType::Int32);
      for (int64_t row = 0; row < std::ssize(members); ++row) {
        const Value at = element(builder_.integers({row, -1}) + zero, 0);
        made[members[row]] = reshape(dynamic_slice(all, 0, at, 1), buffers[members[row]].shape);
      }
    }
    return made;
  }

  Value one_row_each(const Sizes& members) {
    const StateBuffer& first = context_.layout.buffers[members[0]];
    builder_.set_cause({first.name});
    Sizes words;
    for (const int64_t i : members) {
      const std::uint64_t hash = stable_hash(tensor_of(context_.layout.buffers[i]).name);
      words.insert(words.end(), {static_cast<int64_t>(hash & 0xffffffff), static_cast<int64_t>(hash >> 32)});
    }
    const auto one_row = [&](Value row, const Values& now) {
      const Value names = builder_.integers(words, DType::UInt32);
      const Value name = dynamic_slice(names, 0, row * 2, 2);
      return Values{dynamic_update(now[0], row, as_row(random_values(first, {element(name, 0), element(name, 1)})))};
    };
    const int64_t count = std::ssize(members);
    const Values start = {builder_.scalar(DType::Int32, 0), builder_.scalar(DType::Int32, count),
                          builder_.zeros({count, product(first.shape)})};
    return builder_.repeat(start[0], start[1], {start[2]}, count, one_row)[0];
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
    const Value first_row = as_unsigned(element(shard, shard_fields::RowStart));
    const Halves halves = multiply_add(as_unsigned(row), table.row_step, first_row);
    const Value bits =
        random_bits(seed_, table.name_hash, halves, as_unsigned(column + element(shard, shard_fields::ColumnStart)));
    return shape_bits(bits, table.center, table.scale, table.mass);
  }

  Value fill_group(Value arena, const StateBuffer& buffer, int64_t g) {
    const Group& group = context_.layout.groups[g];
    const RowStore store = device_.store(g, buffer.per_row);
    const Packing& packing = store.packing;
    const int64_t most_rows = std::ranges::max(group.rows);
    const int64_t usual_lines = packing.lines(ceil_div(most_rows, std::ssize(group.tables)));
    const int64_t block =
        std::min({buffer.shape[0], round_up(usual_lines, 8), ceil_div(kElementsOfABlock, packing.lanes)});

    enum Carried { Buffer, Index, Block, Turn };
    const Value end = device_.group_field(g, group_fields::EndShard);
    // A block may reach into other shards, and is moved back at the arena's end. A mask keeps what is not its own.
    const auto fill_block = [&](const Values& now) {
      const Value shard = device_.shard(now[Index]);
      const TableData table = table_data(group, buffer.tensor, element(shard, shard_fields::Member));
      const Value first_row = element(shard, shard_fields::FirstRow);
      const Value rows = element(shard, shard_fields::Rows);
      const Value first_line = first_row / packing.rows_per_line() * packing.lines_per_row();
      const Value end_line =
          (first_row + rows + (packing.rows_per_line() - 1)) / packing.rows_per_line() * packing.lines_per_row();

      const Value wished = now[Block] * block + first_line;
      const Value start = minimum(wished + store.first_line, buffer.shape[0] - block);
      const Value line = builder_.iota({block, 1}, 0) + start - store.first_line;
      const Value lane = builder_.iota({1, packing.lanes}, 1);
      const Value position = line % packing.lines_per_row() * packing.lanes + lane;
      const Value sharer = position / packing.width;
      const Value row = line / packing.lines_per_row() * packing.rows_per_line() + sharer - first_row;
      Value own = now[Index] < end;
      for (const Value condition :
           {line >= first_line, line < end_line, row >= 0, row < rows, sharer < packing.rows_per_line()})
        own = own & condition;
      Value values = buffer.tensor == 0 ? shard_values(table, shard, row, position % packing.width) : table.center;
      if (buffer.tensor == 0) values = context_.layout.arenas[*buffer.arena].format->encode(values, std::nullopt);
      const Value is_last = wished + block >= end_line;
      return Values{
          dynamic_update(now[Buffer], start, select(own, values, dynamic_slice(now[Buffer], 0, start, block))),
          now[Index] + convert(is_last, DType::Int32), select(is_last, 0, now[Block] + 1), now[Turn] + 1};
    };
    // Each shard may start within a line, and end within a block.
    const int64_t shards = most_shards(context_.plan, group.tables);
    const int64_t most = ceil_div(packing.lines(most_rows) + shards * packing.lines_per_row(), block) + shards;
    const auto goes_on = [&](const Values& now) {
      return builder_.refuses().run_time_loops ? now[Turn] < most : now[Index] < end;
    };
    const Value zero = builder_.scalar(DType::Int32, 0);
    return builder_.loop({arena, device_.group_field(g, group_fields::FirstShard), zero, zero},
                         static_cast<double>(most), goes_on, fill_block)[Buffer];
  }

  const LoweringContext& context_;
  Builder builder_;
  DeviceData device_;
  Halves seed_;
};

}  // namespace

Program lower_init(const LoweringContext& context) { return InitLowering(context).lower(); }

}  // namespace shardwright
