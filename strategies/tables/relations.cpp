#include "strategies/tables/relations.h"

#include <algorithm>
#include <boost/pending/disjoint_sets.hpp>
#include <cmath>
#include <map>
#include <set>

#include "parallel/plan/state_bytes.h"

namespace shardwright {
namespace {

/// Tables that share one set of devices.
struct Bundle {
  Sizes tables;
  std::string place;  ///< Of a relation that names it.
  Sizes lists;        ///< The `apart` relations that it is in.
  double bytes = 0;
  Sizes pinned;  ///< Its devices, where a pin gives them.
  Sizes sizes;   ///< The numbers of devices that suit all its tables, ascending.
};

constexpr int64_t kMostRetries = 2000;

/// The devices of the first few bundles.
struct DeviceSets {
  struct Chosen {
    Sizes devices;
    int64_t skipped;  ///< Open devices with less load.
  };

  std::vector<double> loads;
  std::vector<std::set<int64_t>> taken;  ///< For each `apart` relation.
  std::vector<Chosen> chosen;

  void add(const Bundle& bundle, Chosen own) {
    std::ranges::sort(own.devices);
    for (const int64_t device : own.devices) loads[device] += bundle.bytes / static_cast<double>(own.devices.size());
    for (const int64_t list : bundle.lists) taken[list].insert(own.devices.begin(), own.devices.end());
    chosen.push_back(std::move(own));
  }

  /// Takes back the last choice, which is that bundle's, and returns what it had skipped.
  int64_t undo(const Bundle& bundle) {
    const Chosen own = std::move(chosen.back());
    chosen.pop_back();
    for (const int64_t device : own.devices) {
      loads[device] -= bundle.bytes / static_cast<double>(own.devices.size());
      for (const int64_t list : bundle.lists) taken[list].erase(device);
    }
    return own.skipped;
  }
};

class RelationSolver {
 public:
  RelationSolver(const Model& model, const Hints& hints, const std::vector<Candidates>& candidates,
                 const Cluster& cluster)
      : model_(model), hints_(hints), candidates_(candidates), cluster_(cluster), devices_(cluster.devices()) {
    find_bundles();
    for (Bundle& bundle : bundles_) find_sizes(bundle);
    order_bundles();
  }

  /// Each bundle gets at most its share of the devices, and the fewest that leave it within `fill` of their memory.
  /// Where there is no such choice, `required` makes that an error.
  std::optional<std::vector<Candidates>> solve(double fill, bool required) const {
    DeviceSets sets{std::vector<double>(devices_), std::vector<std::set<int64_t>>(hints_.apart.size())};
    std::optional<std::pair<int64_t, size_t>> first_stuck;
    // A bundle without room sends the one before it on to its next run of devices.
    int64_t skipped = 0;
    for (int64_t retries = 0; sets.chosen.size() < bundles_.size();) {
      const size_t b = sets.chosen.size();
      const int64_t size = choose_size(b, fill, sets.taken);
      Sizes open = bundles_[b].pinned.empty() ? first_integers(devices_) : bundles_[b].pinned;
      for (const int64_t list : bundles_[b].lists) {
        std::erase_if(open, [&](int64_t device) { return sets.taken[list].contains(device); });
        if (std::ssize(open) < size && !first_stuck) first_stuck = {list, b};
      }
      if (skipped + size <= std::ssize(open)) {
        std::ranges::stable_sort(open, {}, [&](int64_t device) { return sets.loads[device]; });
        sets.add(bundles_[b], {Sizes(open.begin() + skipped, open.begin() + skipped + size), skipped});
        skipped = 0;
      } else if (b > 0 && ++retries <= kMostRetries) {
        skipped = sets.undo(bundles_[b - 1]) + 1;
      } else if (required && first_stuck) {
        refuse_apart(first_stuck->first, bundles_[first_stuck->second]);
      } else {
        return std::nullopt;
      }
    }
    std::vector<Candidates> result = candidates_;
    for (size_t b = 0; b < bundles_.size(); ++b) {
      for (const int64_t t : bundles_[b].tables) result[t] = narrowed(bundles_[b], t, sets.chosen[b].devices);
    }
    return result;
  }

 private:
  std::string name(int64_t table) const { return quote(model_.tables[table].name); }

  Candidates narrowed(const Bundle& bundle, int64_t table, Sizes devices) const {
    Candidates result = candidates_[table];
    result.within = std::move(devices);
    result.fills = bundle.tables.size() > 1;
    return result;
  }

  void find_bundles() {
    boost::disjoint_sets_with_storage<> sets(model_.tables.size());
    for (const Relation& relation : hints_.together) {
      for (const int64_t t : relation.tables)
        sets.union_set(static_cast<size_t>(t), static_cast<size_t>(relation.tables[0]));
    }
    std::map<size_t, Bundle> found;
    std::set<int64_t> seen;
    const auto note = [&](int64_t t, const Relation& relation) -> Bundle& {
      Bundle& bundle = found[sets.find_set(static_cast<size_t>(t))];
      if (bundle.place.empty()) bundle.place = relation.place;
      if (seen.insert(t).second) bundle.tables.push_back(t);
      return bundle;
    };
    for (const Relation& relation : hints_.together) {
      for (const int64_t t : relation.tables) note(t, relation);
    }
    for (int64_t list = 0; list < std::ssize(hints_.apart); ++list) {
      std::map<const Bundle*, int64_t> members;
      for (const int64_t t : hints_.apart[list].tables) {
        Bundle& bundle = note(t, hints_.apart[list]);
        if (const auto [other, is_new] = members.emplace(&bundle, t); !is_new) {
          bad_input(hints_.apart[list].place,
                    "it keeps {} and {} apart, and {} keeps them together; drop one of the two", name(other->second),
                    name(t), bundle.place);
        }
        bundle.lists.push_back(list);
      }
    }
    for (auto& [root, bundle] : found) bundles_.push_back(std::move(bundle));
  }

  /// Those with the least choice go first: the pinned, and then those that are kept from the most of the earlier ones.
  void order_bundles() {
    Sizes placed(hints_.apart.size());
    const auto urgency = [&](const Bundle& bundle) {
      int64_t rivals = 0;
      for (const int64_t list : bundle.lists) rivals += placed[list];
      return std::tuple(!bundle.pinned.empty(), rivals, bundle.lists.size(), bundle.bytes);
    };
    for (auto next = bundles_.begin(); next != bundles_.end(); ++next) {
      std::iter_swap(next, std::ranges::max_element(next, bundles_.end(), {}, urgency));
      for (const int64_t list : next->lists) ++placed[list];
    }
  }

  void find_sizes(Bundle& bundle) const {
    std::set<int64_t> sizes;
    for (const int64_t t : bundle.tables) {
      bundle.bytes += cell_bytes(model_.tables[t], {}, cluster_.chip.lanes);
      const std::set<int64_t> own(candidates_[t].devices.begin(), candidates_[t].devices.end());
      if (!own.empty() && !bundle.pinned.empty() && !std::ranges::equal(own, bundle.pinned)) refuse_together(bundle);
      if (!own.empty()) bundle.pinned.assign(own.begin(), own.end());
      for (const Placement& form : list_forms(model_.tables[t], candidates_[t], devices_))
        sizes.insert(form.is_even() ? devices_ : form.cells());
    }
    if (!bundle.pinned.empty()) sizes = {std::ssize(bundle.pinned)};
    std::copy_if(sizes.begin(), sizes.end(), std::back_inserter(bundle.sizes), [&](int64_t size) {
      return std::all_of(bundle.tables.begin(), bundle.tables.end(), [&](int64_t t) {
        return !list_forms(model_.tables[t], narrowed(bundle, t, first_integers(size)), devices_).empty();
      });
    });
    if (bundle.sizes.empty()) refuse_together(bundle);
  }

  int64_t choose_size(size_t index, double fill, const std::vector<std::set<int64_t>>& taken) const {
    const Bundle& bundle = bundles_[index];
    auto most = static_cast<double>(devices_);
    for (const int64_t list : bundle.lists) {
      auto free = static_cast<double>(devices_ - std::ssize(taken[list]));
      double bytes = bundle.bytes;
      double needed = 0;
      for (size_t b = index + 1; b < bundles_.size(); ++b) {
        if (!contains(bundles_[b].lists, list)) continue;
        bytes += bundles_[b].bytes;
        needed += static_cast<double>(bundles_[b].sizes[0]);
      }
      most = std::min({most, free - needed, std::round(free * bundle.bytes / bytes)});
    }
    int64_t size = bundle.sizes[0];
    for (const int64_t larger : bundle.sizes) {
      const bool roomy =
          bundle.bytes / static_cast<double>(size) <= fill * static_cast<double>(cluster_.memory_bytes());
      if (!roomy && static_cast<double>(larger) <= most) size = larger;
    }
    return size;
  }

  std::string pins_of(const Sizes& tables) const {
    Names pins;
    for (const int64_t t : tables) {
      if (hints_.tables[t].pin.kind != PinKind::Auto && pins.size() < 4) pins.push_back(hints_.tables[t].place);
    }
    return pins.empty() ? "" : ", under the pins at " + list_words(pins, "and");
  }

  [[noreturn]] void refuse_together(const Bundle& bundle) const {
    bad_input(bundle.place,
              "no set of devices suits {} and the tables that it is kept with{}; loosen a pin, or drop the hint",
              name(bundle.tables[0]), pins_of(bundle.tables));
  }

  [[noreturn]] void refuse_apart(int64_t list, const Bundle& bundle) const {
    const Relation& relation = hints_.apart[list];
    bad_input(relation.place,
              "{} has {}, and too few are left to keep {} apart from the other{}{}; loosen a pin, or keep "
              "fewer tables apart",
              cluster_.name(), counted(devices_, "device"), name(bundle.tables[0]),
              relation.tables.size() > 2 ? "s" : "", pins_of(relation.tables));
  }

  const Model& model_;
  const Hints& hints_;
  const std::vector<Candidates>& candidates_;
  const Cluster& cluster_;
  int64_t devices_;
  std::vector<Bundle> bundles_;
};

}  // namespace

std::vector<std::vector<Candidates>> satisfy_relations(const Model& model, const Hints& hints,
                                                       const std::vector<Candidates>& candidates,
                                                       const Cluster& cluster) {
  if (hints.together.empty() && hints.apart.empty()) return {candidates};
  const RelationSolver solver(model, hints, candidates, cluster);
  std::vector<std::vector<Candidates>> ways;
  // The last takes the fewest devices, so if it fails there is no room at all.
  for (const double fill : {0.0, 0.125, 0.5, double{INFINITY}}) {
    std::optional<std::vector<Candidates>> way = solver.solve(fill, std::isinf(fill) && ways.empty());
    if (way && !contains(ways, *way)) ways.push_back(std::move(*way));
  }
  return ways;
}

}  // namespace shardwright
