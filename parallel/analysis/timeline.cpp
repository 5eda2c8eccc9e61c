#include "parallel/analysis/timeline.h"

#include <algorithm>
#include <map>

#include "parallel/ir/composite.h"
#include "parallel/ir/fusion.h"
#include "parallel/ir/network.h"

namespace shardwright {
namespace {

using Account = std::pair<Cause, bool>;

/// Only its ratio to others of the same cause matters.
Usage rough_usage(const Instruction& instruction, const Program& program, const Cluster& cluster) {
  const auto operand = [&](size_t i) -> const ArrayType& { return program.types[instruction.operands[i]]; };
  const ArrayType& result = program.types[instruction.results[0]];
  Usage usage;
  if (is_collective(instruction.opcode)) {
    Collective(instruction.opcode, instruction.get<details::Collective>().mesh_axes, program.mesh, cluster)
        .charge(1, operand(0).bytes(), usage);
    return usage;
  }
  if (instruction.opcode == Opcode::Composite) return instruction.composite().usage(cluster.chip);
  const bool writes_a_part = instruction.opcode == Opcode::Scatter || instruction.opcode == Opcode::DynamicUpdateSlice;
  usage[Resource::MemoryBytes] = 2 * (writes_a_part ? operand(1) : result).bytes();
  if (instruction.opcode == Opcode::Gather) usage[Resource::GatheredRows] = operand(1).elements();
  if (instruction.opcode == Opcode::Scatter) usage[Resource::ScatteredRows] = operand(1).elements();
  if (instruction.opcode == Opcode::Sort) usage[Resource::SortedKeys] = operand(0).elements();
  if (instruction.opcode == Opcode::Dot) {
    double& flops = usage[Resource::Float32Flops] = 2 * static_cast<double>(result.elements());
    for (const int64_t axis : instruction.get<details::Dot>().left_inner) flops *= operand(0).shape[axis];
  }
  return usage;
}

/// A span for each instruction that stores something, with its rough seconds.
std::vector<Span> rough_spans(const Program& program, const Cluster& cluster) {
  const Prices prices(cluster);
  const std::vector<bool> stored = find_stored(program);
  std::vector<Span> spans;
  for (size_t i = 0; i < program.body.instructions.size(); ++i) {
    const auto add = [&](const Instruction& instruction, double times) {
      if (instruction.opcode == Opcode::While || !stored[instruction.results[0]]) return;
      spans.push_back({instruction.cause, is_collective(instruction.opcode),
                       times * prices.seconds(rough_usage(instruction, program, cluster)), i, i});
    };
    const Instruction& outer = program.body.instructions[i];
    add(outer, 1);
    for (const Region& inner : outer.regions)
      for_each_instruction(inner, add, outer.get<details::Loop>().expected_trips);
  }
  return spans;
}

}  // namespace

size_t start_of_backward(const Program& program) {
  const std::vector<Instruction>& all = program.body.instructions;
  const auto is_backward = [](const Instruction& each) { return each.cause.kind == Cause::Kind::Gradient; };
  const auto lookup = std::ranges::find_if(all, [&](const Instruction& each) { return each.cause.is_tables(); });
  return std::find_if(lookup == all.end() ? all.begin() : lookup, all.end(), is_backward) - all.begin();
}

std::vector<Span> make_timeline(const Partitioned& partitioned) {
  const Program& program = partitioned.step().program;
  const Prices prices(partitioned.plan.cluster);
  std::map<Account, double> budgets, weights;
  for (const Work& work : partitioned.cost.work) {
    budgets[{work.cause, is_network(work.resource)}] += prices.seconds(work.resource, work.amount);
  }
  std::vector<Span> rough = rough_spans(program, partitioned.plan.cluster);
  for (const Span& span : rough) weights[{span.cause, span.network}] += span.seconds;

  // Work that is fused into another cause's instruction goes where its own cause first shows, or else at the end.
  std::map<Cause, size_t> first_seen;
  const std::vector<Instruction>& instructions = program.body.instructions;
  for (size_t i = 0; i < instructions.size(); ++i) first_seen.try_emplace(instructions[i].cause, i);
  for (const auto& [account, seconds] : budgets) {
    if (weights[account] > 0) continue;
    const size_t at = first_seen.try_emplace(account.first, instructions.size() - 1).first->second;
    rough.push_back({account.first, account.second, weights[account] = 1, at, at});
  }
  std::stable_sort(rough.begin(), rough.end(), [](const Span& a, const Span& b) { return a.first < b.first; });

  std::vector<Span> spans;
  for (Span& span : rough) {
    const Account account{span.cause, span.network};
    if (span.seconds == 0 || budgets[account] == 0) continue;
    span.seconds *= budgets[account] / weights[account];
    if (!spans.empty() && spans.back().cause == span.cause && spans.back().network == span.network) {
      spans.back().seconds += span.seconds;
      spans.back().last = span.last;
    } else {
      span.first = spans.empty() ? 0 : std::min(span.first, spans.back().last + 1);
      spans.push_back(std::move(span));
    }
  }
  if (!spans.empty()) spans.back().last = instructions.size() - 1;
  return spans;
}

}  // namespace shardwright
