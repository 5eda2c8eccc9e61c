#include "parallel/analysis/timeline.h"

#include <algorithm>
#include <map>

#include "parallel/analysis/count_usage.h"

namespace shardwright {

size_t start_of_backward(const Program& program) {
  const std::vector<Instruction>& all = program.body.instructions;
  const auto is_backward = [](const Instruction& each) { return each.cause.kind == Cause::Kind::Gradient; };
  const auto lookup = std::ranges::find_if(all, [&](const Instruction& each) { return each.cause.is_tables(); });
  return std::find_if(lookup == all.end() ? all.begin() : lookup, all.end(), is_backward) - all.begin();
}

std::vector<Span> make_timeline(const Partitioned& partitioned) {
  const Program& program = partitioned.step().program;
  const Prices prices(partitioned.plan.cluster);
  using Account = std::pair<Cause, bool>;
  std::map<Account, double> budgets, weights;
  for (const Work& work : partitioned.cost.work) {
    budgets[{work.cause, is_network(work.resource)}] += prices.seconds(work.resource, work.amount);
  }
  std::vector<Span> rough;
  for (const auto& [cause, position, network, usage] : count_usage(program, partitioned.plan.cluster))
    weights[{cause, network}] += rough.emplace_back(cause, network, prices.seconds(usage), position, position).seconds;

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
