#include "graph/optimizers/rate.h"

namespace shardwright {
namespace {

constexpr size_t kMostPoints = 256;

}  // namespace

Rate read_rate(const Field& field, bool divides) {
  const auto number = [&](const Field& value) { return divides ? value.positive_number() : value.number(0); };
  if (!field.is_object()) return {.constant = number(field)};
  field.allow_keys({"input", "schedule"});
  const std::optional<Field> input = field.optional("input");
  const std::optional<Field> schedule = field.optional("schedule");
  if (input.has_value() == schedule.has_value()) field.refuse(R"(give either "input" or "schedule")");
  if (input) {
    if (input->text().empty()) input->refuse("give the rate a name");
    return {.input = input->text()};
  }
  Rate rate;
  for (const Field& point : schedule->items()) {
    const std::vector<Field> pair = point.items();
    if (pair.size() != 2) point.refuse("it must be a step and a rate, such as [1000, 0.01]");
    const auto step = static_cast<double>(pair[0].integer(0, kInt32Max));
    if (!rate.schedule.empty() && step < rate.schedule.back().first) point.refuse("list the steps in ascending order");
    rate.schedule.emplace_back(step, number(pair[1]));
  }
  if (rate.schedule.empty() || rate.schedule.size() > kMostPoints)
    schedule->refuse(fmt::format("list from 1 to {} points", kMostPoints));
  return rate;
}

Expr scheduled_rate(const Rate& rate, Expr steps_done) {
  Graph& graph = *steps_done.graph;
  if (rate.schedule.empty()) return scalar(graph, rate.constant);
  Expr value = scalar(graph, rate.schedule[0].second);
  for (size_t i = 0; i < rate.schedule.size(); ++i) {
    const auto [start, first] = rate.schedule[i];
    Expr from_here = scalar(graph, first);
    if (i + 1 < rate.schedule.size()) {
      const auto [stop, last] = rate.schedule[i + 1];
      if (stop == start) continue;
      // Both terms are positive, so a rate near 0 keeps its digits.
      const Expr passed = cast(steps_done - start, DType::Float32) * (last / (stop - start));
      from_here = passed + cast(filled(steps_done, stop) - steps_done, DType::Float32) * (first / (stop - start));
    }
    value = select(steps_done >= filled(steps_done, start), from_here, value);
  }
  return value;
}

}  // namespace shardwright
