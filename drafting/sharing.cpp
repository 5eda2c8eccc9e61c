// Columns whose ids name the same things, such as an item and a history of items, get one table.
#include "drafting/draft.h"
#include "drafting/names.h"
#include "support/interrupt.h"

namespace shardwright::drafting {
namespace {

constexpr size_t kMostCompared = 100;
constexpr size_t kMostMatches = 16;

/// A column's values in the sample.
struct IdSet {
  Feature* feature;
  std::vector<std::pair<std::uint64_t, double>> shares = {};  ///< By hash, ascending.
  double coverage = 0;  ///< The chance that another value of the column is among them, after Good and Turing.
  bool are_numbers = true;
};

IdSet id_set_of(Feature& feature) {
  IdSet set{&feature};
  Counts counts = counts_of(feature.entries.values);
  counts.erase("-1");
  double total = 0;
  for (const auto& [text, count] : counts) total += static_cast<double>(count);
  for (const auto& [text, count] : counts) {
    set.shares.emplace_back(hash_text(text), count);
    set.are_numbers = set.are_numbers && (is_usual_mark(text) || parse_number(text, '.'));
  }
  std::ranges::sort(set.shares);
  for (auto& [hash, share] : set.shares) {
    set.coverage += share > 1 ? share / total : 0;
    share /= total;
  }
  return set;
}

bool have_a_word_in_common(const std::string& one, const std::string& other) {
  const auto stems = [](const std::string& name) {
    Names words = words_in(name);
    for (std::string& word : words) word.resize(word.size() - (word.ends_with('s') ? 1 : 0));
    std::erase_if(words, [](const std::string& word) { return word.size() < 3 || word == "code"; });
    return words;
  };
  // The positions of an array are fields of their own, and so are "feature1" and "feature2".
  const Names ours = stems(one), theirs = stems(other);
  return words_in(one) != words_in(other) && std::ranges::find_first_of(ours, theirs) != ours.end();
}

/// 0 unless the two seem to draw on the same ids. Any two columns that count from 0 overlap, so numbers need more.
double likeness_of(const IdSet& one, const IdSet& other) {
  double ours = 0, theirs = 0, common = 0;
  auto next = other.shares.begin();
  for (const auto& [hash, share] : one.shares) {
    while (next != other.shares.end() && next->first < hash) ++next;
    if (next == other.shares.end() || next->first != hash) continue;
    ours += share;
    theirs += next->second;
    common += std::min(share, next->second);
  }
  ours = std::min(ours / std::max(other.coverage, 0.05), 1.0);
  theirs = std::min(theirs / std::max(one.coverage, 0.05), 1.0);
  const Feature &first = *one.feature, &second = *other.feature;
  const bool are_named_alike = have_a_word_in_common(first.name, second.name);
  const size_t fewest = std::min(one.shares.size(), other.shares.size());
  const bool is_history = (first.role == Role::Bag) != (second.role == Role::Bag);
  if (one.are_numbers || other.are_numbers) {
    const bool is_history_of_ids = is_history && (first.role == Role::Id || second.role == Role::Id || fewest > 50);
    if (ours * theirs < (are_named_alike ? 0.3 : 0.6) || !(are_named_alike || is_history_of_ids)) return 0;
  } else if (std::max(ours, theirs) < 0.6 || std::min(ours, theirs) < 0.2 || (!is_history && fewest < 20)) {
    return 0;
  }
  // A user's history is seldom one of users.
  const bool differ = name_says(first.name, Hint::Person) != name_says(second.name, Hint::Person);
  return ours * theirs + common + (are_named_alike ? 0.2 : 0) + (differ ? 0 : 0.3);
}

bool may_share(const Feature& feature) {
  if (feature.is_multi_hot) return false;
  if (feature.role == Role::Bag)
    return feature.weights == nullptr && !feature.keeps_positions && !feature.census().is_nested;
  return feature.role == Role::Id || (feature.role == Role::Category && feature.census().distinct.count() > 2);
}

}  // namespace

void share_tables(Draft& draft) {
  std::vector<IdSet> sets;
  for (const Role role : {Role::Id, Role::Bag, Role::Category}) {
    for (Feature& feature : draft.features) {
      if (feature.role == role && may_share(feature) && sets.size() < kMostCompared) sets.push_back(id_set_of(feature));
    }
  }
  // Each column joins the one that is most like it, so that a history does not tie users to items.
  std::ranges::stable_partition(sets, [](const IdSet& set) { return set.feature->role != Role::Bag; });
  std::map<const Feature*, Feature*> leaders;
  for (size_t i = 0; i < sets.size(); ++i) {
    allow_interrupt();
    Feature*& leader = leaders[sets[i].feature] = sets[i].feature;
    double best = 0;
    for (size_t j = 0; j < i; ++j) {
      const bool are_categories = sets[i].feature->role == Role::Category && sets[j].feature->role == Role::Category;
      const double likeness = are_categories && sets[i].are_numbers ? 0 : likeness_of(sets[i], sets[j]);
      if (likeness <= best) continue;
      best = likeness;
      leader = leaders[sets[j].feature];
    }
  }

  std::map<const Feature*, size_t> numbers;
  for (Feature& feature : draft.features) {
    const auto follows = [&](const auto& other) { return other.first != other.second && other.second == &feature; };
    const Feature* leader = leaders.contains(&feature) ? leaders[&feature] : &feature;
    if (feature.role == Role::Category && (leader != &feature || std::ranges::any_of(leaders, follows)))
      feature.role = Role::Id;
    if (feature.role != Role::Id && feature.role != Role::Bag) continue;
    if (numbers.emplace(leader, draft.tables.size()).second) draft.tables.emplace_back();
    std::vector<Feature*>& members = draft.tables[numbers[leader]].features;
    members.insert(leader == &feature ? members.begin() : members.end(), &feature);
    if (leader != &feature) feature.reason += fmt::format("; the same ids as {}", quote(leader->name));
  }
  for (const IdTable& table : draft.tables) {
    for (const Feature* one : table.features) {
      for (const Feature* other : table.features) {
        if (one->role == Role::Id && (other->role == Role::Bag || one < other) && !other->has_inner_weights &&
            draft.matches.size() < kMostMatches)
          draft.matches.push_back({one, other});
      }
    }
  }
}

}  // namespace shardwright::drafting
