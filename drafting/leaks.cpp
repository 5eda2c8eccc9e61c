// Columns that give the label away, as those do that were written after it was known.
#include "drafting/names.h"
#include "drafting/signal.h"
#include "support/interrupt.h"

namespace shardwright::drafting {
namespace {

enum class Leak { None, Likely, Certain };

struct Evidence {
  Leak leak = Leak::None;
  Signal signal = {};
  std::string what = {};
};

/// With fewer rows, a column may predict the label by chance.
bool has_enough_rows(const Label& label) {
  const int64_t known = std::ranges::count_if(label.targets, [](double target) { return !std::isnan(target); });
  const int64_t zeros = std::ranges::count(label.targets, 0.0);
  return known >= 30 && (label.task != Task::Binary || std::min(zeros, known - zeros) >= 10);
}

Evidence evidence_of(const Keys& keys, const Label& label, std::string what) {
  const Signal signal = signal_of(keys, label, 0.5);
  const bool is_binary = label.task == Task::Binary;
  const bool is_certain = is_binary ? signal.auc >= 0.99 || signal.skill >= 0.85 : signal.skill >= 0.97;
  const bool is_likely = is_binary ? signal.auc >= 0.97 || signal.skill >= 0.75 : signal.skill >= 0.9;
  return {is_certain ? Leak::Certain : (is_likely ? Leak::Likely : Leak::None), signal, std::move(what)};
}

Keys keys_by_row(const Lists<std::string_view>& entries, auto key_of) {
  Keys keys(entries.rows());
  for (int64_t row = 0; row < entries.rows(); ++row) keys[row] = key_of(entries[row]);
  return keys;
}

/// The entry of a bag whose rows are the furthest from the mean label, all together.
std::string_view most_telling_entry(const Feature& feature, const Label& label) {
  double sum = 0, rows = 0;
  for (const double target : label.targets) {
    sum += std::isnan(target) ? 0 : target;
    rows += std::isnan(target) ? 0 : 1;
  }
  std::unordered_map<std::string_view, double> excess;
  for (int64_t row = 0; row < feature.entries.rows(); ++row) {
    if (std::isnan(label.targets[row])) continue;
    for (const std::string_view entry : feature.entries[row]) excess[entry] += label.targets[row] - sum / rows;
  }
  const auto found =
      std::ranges::max_element(excess, {}, [](const auto& own) { return std::pair(std::abs(own.second), own.first); });
  return found == excess.end() ? "" : found->first;
}

Evidence strongest_evidence(const Feature& feature, const Draft& draft) {
  using Row = std::span<const std::string_view>;
  const Lists<std::string_view>& entries = feature.entries;
  Evidence best;
  const auto weigh = [&](const Keys& keys, std::string what, Leak most = Leak::Certain) {
    Evidence own = evidence_of(keys, draft.label, std::move(what));
    own.leak = std::min(own.leak, most);
    if (own.leak > best.leak) best = std::move(own);
  };
  weigh(keys_by_row(entries, [](Row row) { return row.empty() || row[0].empty() || is_usual_mark(row[0]); }),
        "whether it is missing");
  const int64_t ranges = std::clamp<int64_t>(entries.rows() / 10, 4, 256);
  if (feature.role == Role::Bag) {
    weigh(keys_by_row(entries, [](Row row) { return row.size(); }), "its length");
    const std::string_view entry = most_telling_entry(feature, draft.label);
    weigh(keys_by_row(entries, [&](Row row) { return contains(row, entry); }), "whether it holds " + brief(entry));
  } else if (feature.role == Role::Vector) {
    for (int64_t i = 0; i < std::min<int64_t>(feature.length, 64); ++i)
      weigh(keys_by_range(entries, draft.survey.decimal, ranges, i), fmt::format("its position {}", i));
  } else {
    if (feature.role == Role::Number || feature.role == Role::Time)
      weigh(keys_by_range(entries, draft.survey.decimal, ranges), "its value");
    // That each item always has one label may be just what there is to learn.
    if (feature.role != Role::Time)
      weigh(keys_by_value(entries), "its value", feature.role == Role::Id ? Leak::Likely : Leak::Certain);
  }
  return best;
}

std::string evidence_text(const Evidence& evidence, const Label& label) {
  return fmt::format("{} alone predicts the label {}", evidence.what,
                     label.task == Task::Binary
                         ? fmt::format("with an AUC of {:.3f}", evidence.signal.auc)
                         : fmt::format("with {:.0f}% less error than a guess", 100 * evidence.signal.skill));
}

bool is_trusted(const Feature& feature, const Names& trusted) {
  return std::ranges::any_of(trusted, [&](const std::string& pattern) {
    return matches_pattern(lower_case(pattern), lower_case(feature.name));
  });
}

}  // namespace

void find_leaks(const Names& trusted, Draft& draft) {
  for (const std::string& pattern : trusted) {
    if (std::ranges::none_of(draft.features, [&](const Feature& feature) { return is_trusted(feature, {pattern}); }))
      bad_input("--trust", "no column is named {}; {}", quote(pattern),
                suggest(pattern, collect(draft.features, &Feature::name)));
  }
  if (!has_enough_rows(draft.label)) return;
  std::vector<std::pair<Feature*, Evidence>> found;
  bool has_others = false;
  for (Feature& feature : draft.features) {
    allow_interrupt();
    if (!feature.is_used() || feature.role == Role::Weights || feature.role == Role::Fields) continue;
    Evidence evidence = is_trusted(feature, trusted) ? Evidence{} : strongest_evidence(feature, draft);
    // The ids of libsvm are all its features in one column.
    if (feature.weights != nullptr) evidence.leak = std::min(evidence.leak, Leak::Likely);
    has_others = has_others || evidence.leak != Leak::Certain;
    if (evidence.leak != Leak::None) found.emplace_back(&feature, std::move(evidence));
  }
  for (const auto& [feature, evidence] : found) {
    const std::string text = evidence_text(evidence, draft.label), name = quote(feature->name);
    if (evidence.leak == Leak::Certain && has_others) {
      feature->take_for(Role::LeftOut, "it gives the label away");
      draft.warnings.push_back(fmt::format(
          "{} gives the label away, and is left out: {}; if it is known before the label is, name it in --trust", name,
          text));
    } else {
      feature->reason += "; it may give the label away";
      draft.warnings.push_back(fmt::format(
          "{} may give the label away: {}; if it is not known before the label is, name it in --ignore", name, text));
    }
  }
}

void find_leaking_matches(const Names& trusted, Draft& draft) {
  if (!has_enough_rows(draft.label)) return;
  std::erase_if(draft.matches, [&](const Match& match) {
    if (is_trusted(*match.one, trusted) || is_trusted(*match.other, trusted)) return false;
    const Lists<std::string_view>&ones = match.one->entries, &others = match.other->entries;
    Keys keys(ones.rows());
    for (int64_t row = 0; row < ones.rows(); ++row)
      keys[row] = !ones[row].empty() && contains(others[row], ones[row][0]) ? 1 : 0;
    const Evidence evidence = evidence_of(keys, draft.label, "whether it holds the row's " + quote(match.one->name));
    if (evidence.leak != Leak::Certain) return false;
    draft.warnings.push_back(fmt::format(
        "{} gives the label away, so the model does not compare the two: {}; if it is known before the label is, name "
        "it in --trust",
        quote(match.other->name), evidence_text(evidence, draft.label)));
    return true;
  });
}

}  // namespace shardwright::drafting
