#include "drafting/signal.h"

namespace shardwright::drafting {
namespace {

/// Of pairs of a score and a label. Ties count half.
double auc_of(std::vector<std::pair<double, double>> scored) {
  std::ranges::sort(scored);
  double negatives = 0, positives = 0, won = 0;
  for (size_t first = 0, end = 0; first < scored.size(); first = end) {
    double own = 0;
    for (; end < scored.size() && scored[end].first == scored[first].first; ++end) own += scored[end].second;
    const double others = static_cast<double>(end - first) - own;
    won += own * (negatives + others / 2);
    negatives += others;
    positives += own;
  }
  return won / std::max(negatives * positives, 1.0);
}

}  // namespace

Keys keys_by_value(const Lists<std::string_view>& entries) {
  Keys keys(entries.rows());
  for (int64_t row = 0; row < entries.rows(); ++row) keys[row] = entries[row].empty() ? 0 : hash_text(entries[row][0]);
  return keys;
}

Keys keys_by_range(const Lists<std::string_view>& entries, char decimal, int64_t ranges, size_t position) {
  std::vector<std::pair<double, int64_t>> numbers;
  for (int64_t row = 0; row < entries.rows(); ++row) {
    if (entries[row].size() <= position) continue;
    const std::string_view text = entries[row][position];
    if (const std::optional<double> number = parse_number(text, decimal)) numbers.emplace_back(*number, row);
    if (const std::optional<int64_t> seconds = seconds_of_date(text)) numbers.emplace_back(*seconds, row);
  }
  std::ranges::sort(numbers);
  Keys keys(entries.rows());
  const int64_t count = std::ssize(numbers);
  for (int64_t first = 0, end = 0; first < count; first = end) {
    while (end < count && numbers[end].first == numbers[first].first) ++end;
    // By the middle of a run of equal numbers, so that a common one is alone in its range.
    for (int64_t i = first; i < end; ++i) keys[numbers[i].second] = 1 + (first + end - 1) * ranges / (2 * count);
  }
  return keys;
}

Signal signal_of(const Keys& keys, const Label& label, double prior) {
  struct Group {
    double rows = 0, sum = 0;
  };
  const bool has_classes = label.task == Task::Classes;
  const auto with_class = [](std::uint64_t key, double target) {
    return scrambled(key) + static_cast<std::uint64_t>(target);
  };
  std::unordered_map<std::uint64_t, Group> groups;
  std::unordered_map<std::uint64_t, double> alike;
  std::vector<double> of_class(has_classes ? label.classes : 0);
  Group all;
  for (size_t row = 0; row < keys.size(); ++row) {
    const double target = label.targets[row];
    if (std::isnan(target)) continue;
    for (Group* group : {&groups[keys[row]], &all}) *group = {group->rows + 1, group->sum + target};
    if (!has_classes) continue;
    ++alike[with_class(keys[row], target)];
    ++of_class[static_cast<size_t>(target)];
  }

  double error = 0, blind_error = 0;
  std::vector<std::pair<double, double>> scored;
  for (size_t row = 0; row < keys.size(); ++row) {
    const double target = label.targets[row];
    if (std::isnan(target)) continue;
    // With several classes, what is predicted is the chance of the row's own.
    const Group& group = groups[keys[row]];
    const double truth = has_classes ? 1 : target;
    const double blind = (has_classes ? of_class[static_cast<size_t>(target)] : all.sum) / all.rows;
    const double sum = has_classes ? alike[with_class(keys[row], target)] : group.sum;
    const double guess = (sum - truth + prior * blind) / (group.rows - 1 + prior);
    error += (truth - guess) * (truth - guess);
    blind_error += (truth - blind) * (truth - blind);
    if (label.task == Task::Binary) scored.emplace_back(guess, target);
  }
  return {blind_error > 0 ? 1 - error / blind_error : 0, auc_of(std::move(scored))};
}

}  // namespace shardwright::drafting
