#include "parallel/tables/exchanges/sparsecore/portable.h"

#include <utility>

#include "parallel/plan/arena.h"
#include "parallel/tables/exchanges/fetch/route.h"
#include "parallel/tables/exchanges/sparsecore/stack.h"

namespace shardwright {
namespace {

/// A slot is one distinct row of one partition. A device has them by (owner, own core, rank).
struct Minibatch {
  // For each entry. `kNoRow` stands for padding.
  Value slot;
  Value result;
  Value gain;  ///< [entries, 1]
  /// The rows of this device's table that all devices' slots ask for.
  Value asked;
};

Minibatch read_minibatch(const SparseCoreStack& stack, const Values& operands, Value number) {
  using enum SparseCoreBuffer;
  Builder& builder = *number.builder;
  const auto buffer = [&](SparseCoreBuffer which) { return operands[static_cast<size_t>(which)]; };
  const auto [most_ids, most_distinct] = stack.limits;
  const int64_t partitions = stack.cores * stack.all_cores();
  const Value core = builder.iota({partitions, 1}, 0) / stack.all_cores();
  const Value owner = builder.iota({partitions, 1}, 0) % stack.all_cores();

  const Value pointer = (core * buffer(Minibatches) + number) * stack.pointers_of_a_run() + owner;
  const Value last_end = select(pointer > 0, gather(buffer(RowPointers), pointer - 1), 0);
  const Value start = (last_end + (kSparseCoreAlignment - 1)) / kSparseCoreAlignment * kSparseCoreAlignment;
  const Value position = start + builder.iota({1, most_ids}, 1);
  const Value rows = select(position < gather(buffer(RowPointers), pointer), gather(buffer(Rows), position), kNoRow);

  const Value is_first = equal(position, start) | not_equal(rows, gather(buffer(Rows), position - 1));
  const Value rank = cumulative_sum(convert(is_first, DType::Int32)) - 1;
  const Value counts = (rows < kNoRow) & (rank < most_distinct);
  const Value slot = flatten(select(counts, (owner * stack.cores + core) * most_distinct + rank, kNoRow));
  const Value result = core * stack.results_of_a_core() + gather(buffer(Samples), position);

  const Value none = builder.full({DType::Int32, {partitions * most_distinct}}, kNoRow);
  const Value asked = swap_parts(scatter(none, slot, flatten(rows), {Reduction::Replace}));
  const Value own_core = builder.iota(asked.shape(), 0) / (stack.cores * most_distinct) % stack.cores;
  return {slot, flatten(select(counts, result, kNoRow)), as_column(gather(buffer(Gains), position)),
          select(asked < kNoRow, own_core * stack.rows_of_a_core + asked, kNoRow)};
}

/// A function of single rows, for all `rows` at once.
Values apply_to_each_row(const Program& function, const Values& rows) {
  Values values(function.types.size());
  for (size_t i = 0; i < rows.size(); ++i) values[function.body.arguments[i]] = rows[i];
  const auto values_of = [&](const std::vector<ValueId>& ids) {
    Values found;
    for (const ValueId id : ids) found.push_back(values[id]);
    return found;
  };
  for (const Instruction& each : function.body.instructions) {
    ArrayType type = function.types[each.results[0]];
    if (type.shape == function.arguments[0].type.shape) type.shape = rows[0].shape();
    values[each.results[0]] = rows[0].builder->emit(each.opcode, values_of(each.operands), {type}, each.details)[0];
  }
  return values_of(function.body.results);
}

Values update_minibatch(const Minibatch& minibatch, const Program& optimizer, const Values& state, Value gradient,
                        Value rate) {
  const Value zeros = rate.builder->zeros({minibatch.asked.size(0), gradient.size(1)});
  const Value by_slot = scatter_add(zeros, minibatch.slot, gather(gradient, minibatch.result) * minibatch.gain);
  const SortedEntries sorted = sort_keys({minibatch.asked}, false);
  const Value rows = compact(sorted.keys[0], sorted.rank, zeros.size(0));

  Values arguments = {scatter_sorted(zeros, sorted.rank, gather(swap_parts(by_slot), sorted.order), Reduction::Sum)};
  for (const Value tensor : state) arguments.push_back(gather(tensor, rows));
  arguments.push_back(broadcast(rate, zeros.shape(), {}));
  Values next = apply_to_each_row(optimizer, arguments);
  for (size_t i = 0; i < next.size(); ++i) next[i] = scatter_sorted(state[i], rows, next[i], Reduction::Replace);
  return next;
}

Values emit_call(const details::SparseCore& call, const Values& operands) {
  Builder& builder = *operands[0].builder;
  const auto table = operands.begin() + details::SparseCore::kTable;
  const Values initial = call.optimizer ? Values(table, operands.end() - 2) : Values{operands.back()};
  return builder.repeat(
      builder.scalar(DType::Int32, 0), *(table - 1), initial, 1, [&](Value number, const Values& now) {
        const Minibatch minibatch = read_minibatch(*call.stack, operands, number);
        if (call.optimizer)
          return update_minibatch(minibatch, *call.optimizer, now, *(operands.end() - 2), operands.back());
        const Value rows = swap_parts(gather(*table, minibatch.asked));
        return Values{scatter_add(now[0], minibatch.result, gather(rows, minibatch.slot) * minibatch.gain)};
      });
}

}  // namespace

Program with_portable_calls(Program program) {
  for (Port& port : program.arguments) port.sparsecore_layout = false;
  for (Port& port : program.results) port.sparsecore_layout = false;
  std::vector<Instruction> instructions = std::exchange(program.body.instructions, {});
  Builder builder(std::move(program));
  for (Instruction& instruction : instructions) {
    if (!is_sparsecore(instruction.opcode)) {
      builder.append(std::move(instruction));
      continue;
    }
    builder.set_cause(instruction.cause);
    Values operands;
    for (const ValueId id : instruction.operands) operands.push_back({&builder, id});
    const Values results = emit_call(instruction.get<details::SparseCore>(), operands);
    // The rest of the program knows them by the call's ids.
    for (size_t i = 0; i < instruction.results.size(); ++i)
      builder.append({Opcode::Reshape, {results[i].id}, {instruction.results[i]}, {}, {}, instruction.cause});
  }
  return std::move(builder).finish();
}

}  // namespace shardwright
