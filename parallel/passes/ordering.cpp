#include "parallel/passes/ordering.h"

#include <algorithm>
#include <utility>

#include "parallel/ir/builder.h"
#include "support/fail.h"

namespace shardwright {
namespace {

/// A loop with collectives, and what needs it but no later one. The first has no such loop.
using Phase = std::vector<Instruction>;

std::vector<Phase> take_phases(Program& program) {
  std::vector<Phase> phases(1);
  std::vector<size_t> phase_of(program.types.size());
  for (Instruction& instruction : std::exchange(program.body.instructions, {})) {
    size_t phase = 0;
    for (const ValueId id : values_used(instruction)) phase = std::max(phase, phase_of[id]);
    if (instruction.opcode == Opcode::While && !list_collectives(program, instruction).empty()) {
      phase = phases.size();
      phases.emplace_back();
    }
    for (const ValueId id : instruction.results) phase_of[id] = phase;
    phases[phase].push_back(std::move(instruction));
  }
  return phases;
}

size_t counter_of(const Instruction& loop, const Builder& builder) {
  for (size_t i = loop.operands.size(); i-- > 0;) {
    if (builder.type(loop.operands[i]) == ArrayType{DType::Int32, {}}) return i;
  }
  fail(ErrorKind::Internal, "", "a loop has no counter");
}

/// Not so plainly zero that XLA would drop `x`.
Value zero_after(Value x) {
  const Value first = convert(element(flatten(x), 0), DType::Float32);
  const Value is_positive = first > 0;
  return convert((first < 0) & is_positive, DType::Int32);
}

}  // namespace

Program with_ordered_collectives(Program program) {
  std::vector<Phase> phases = take_phases(program);
  Builder builder(std::move(program));
  Values awaited;
  for (size_t number = 0; number < phases.size(); ++number) {
    if (number > 0) {
      Instruction& loop = phases[number][0];
      const size_t counter = counter_of(loop, builder);
      builder.set_cause(loop.cause);
      for (const Value x : std::exchange(awaited, {{&builder, loop.results[counter]}}))
        loop.operands[counter] = (Value{&builder, loop.operands[counter]} + zero_after(x)).id;
    }
    for (Instruction& instruction : phases[number]) {
      if (is_collective(instruction.opcode) && builder.type(instruction.results[0]).elements() > 0)
        awaited.push_back({&builder, instruction.results[0]});
      builder.append(std::move(instruction));
    }
  }
  return std::move(builder).finish();
}

}  // namespace shardwright
