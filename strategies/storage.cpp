#include "strategies/storage.h"

#include <cmath>

#include "parallel/plan/host_bytes.h"

namespace shardwright {
namespace {

/// CPU devices have the host's own memory, where a cache only holds rows twice and a miss costs little.
constexpr double kShareOfAHostForCaches = 1.0 / 16;
/// Of the temporaries, for the error of their estimate.
constexpr double kRoomForError = 0.3;
/// Of a device. The last rows of a cache gain too little to fill it to the brim.
constexpr double kLeftByCaches = 0.01;
constexpr int kMostSizings = 5;

int64_t smallest_cache(const Table& table, int64_t ids, const Pin& pin, const Cluster& cluster) {
  const int64_t parts = std::max({cluster.devices(), pin.row_parts.value_or(1), std::ssize(pin.devices)});
  return std::min(table.all_rows(), std::max(least_cache_rows(table, ids), parts));
}

/// A cache of 0 rows stands for the whole table on the devices.
struct CacheChoice {
  int64_t rows;
  double bytes;
  double seconds;
};

/// Shares out the devices' memory among the tables that may be on the host.
class CacheSizer {
 public:
  /// `least` is from `with_least_caches`.
  CacheSizer(const Model& least, const Step& step, const Cluster& cluster, const Hints& hints)
      : model_(least), cluster_(cluster), hints_(hints) {
    const TableCost cost(least, step, cluster, std::nullopt);
    for (int64_t t = 0; t < std::ssize(least.tables); ++t) {
      if (!least.tables[t].is_on_host() || hints.tables[t].pin.cache_rows) continue;
      tables_.push_back(t);
      choices_.push_back(list_choices(t, cost));
    }
  }

  /// Changes `model` so that its tables take at most `extra` bytes more, on all devices together.
  void size(double extra, Model& model) const {
    double budget = extra;
    for (const std::vector<CacheChoice>& own : choices_) budget += own[0].bytes;
    const auto apply = [&](const Sizes& rows) {
      for (size_t i = 0; i < rows.size(); ++i) model.tables[tables_[i]].cache_rows = rows[i];
    };
    const auto fits_host = [&](const Sizes& rows) {
      apply(rows);
      return host_bytes(model, cluster_) <= static_cast<double>(cluster_.host_memory_bytes());
    };
    const double price = bisect(-60, 20, [&](double each) { return bytes_of(cheapest_at(each)) > budget; }).second;
    Sizes chosen = cheapest_at(price);
    if (!fits_host(scaled(chosen, 0))) chosen = largest_on_devices(budget);
    const auto has_room = [&](double factor) {
      const Sizes rows = scaled(chosen, factor);
      return bytes_of(rows) <= budget && bytes_of(rows, true) <= most_cached_bytes() && fits_host(rows);
    };
    apply(scaled(chosen, bisect(-30, 30, has_room).first));
  }

 private:
  /// The last number between e^low and e^high for which it `holds`, and the first for which it does not.
  template <typename Holds>
  static std::pair<double, double> bisect(double low, double high, Holds holds) {
    for (int i = 0; i < 40; ++i) (holds(std::exp((low + high) / 2)) ? low : high) = (low + high) / 2;
    return {std::exp(low), std::exp(high)};
  }

  int64_t most_rows(int64_t t) const { return std::min(model_.tables[t].all_rows(), kMostAddressed - 1); }
  double most_cached_bytes() const {
    return cluster_.chip.shared_host ? kShareOfAHostForCaches * static_cast<double>(cluster_.chip.memory_bytes)
                                     : INFINITY;
  }

  /// Every device reserves what the fullest needs, so a table that is pinned to few counts for more.
  double bytes_of(int64_t t, int64_t rows) const {
    const Pin& pin = hints_.tables[t].pin;
    int64_t devices = pin.kind == PinKind::Table ? 1 : cluster_.devices();
    if (pin.row_parts && pin.column_parts) devices = std::min(devices, *pin.row_parts * *pin.column_parts);
    if (!pin.devices.empty()) devices = std::min(devices, std::ssize(pin.devices));
    Table table = model_.tables[t];
    table.cache_rows = rows;
    return cell_bytes(table, {.row_parts = devices}, cluster_.chip.lanes) * static_cast<double>(cluster_.devices());
  }

  double bytes_of(const Sizes& rows, bool only_caches = false) const {
    double bytes = 0;
    for (size_t i = 0; i < rows.size(); ++i) bytes += only_caches && rows[i] == 0 ? 0 : bytes_of(tables_[i], rows[i]);
    return bytes;
  }

  /// The least cache is first, and the whole table last, if it may be on the devices.
  std::vector<CacheChoice> list_choices(int64_t t, const TableCost& cost) const {
    Table table = model_.tables[t];
    std::vector<CacheChoice> choices;
    const auto add = [&](int64_t rows) {
      table.cache_rows = rows;
      const IndexCost index =
          price_index(model_, table, predict_cache(model_, table, cost.demand(t), table.device_rows()), cluster_);
      choices.push_back({rows, bytes_of(t, rows), cost.prices().seconds(index.usage) + index.host_seconds});
    };
    for (int64_t rows = table.cache_rows; choices.empty() || rows < most_rows(t); rows *= 2) add(rows);
    const int64_t on_a_device = table.keyed ? table.all_rows() : table.rows() / cluster_.devices();
    if (!hints_.tables[t].pin.storage && on_a_device < kMostAddressed) add(0);
    return choices;
  }

  /// With that price in seconds on each byte.
  Sizes cheapest_at(double price) const {
    return collect(choices_, [&](const std::vector<CacheChoice>& own) {
      return std::ranges::min(own, {}, [&](const CacheChoice& each) { return each.seconds + price * each.bytes; }).rows;
    });
  }

  /// Where it is the host's memory that is short.
  Sizes largest_on_devices(double budget) const {
    Sizes rows = collect(choices_, [](const std::vector<CacheChoice>& own) { return own[0].rows; });
    budget -= bytes_of(rows);
    for (const int64_t i : descending_order(collect(choices_, [](const auto& own) { return own.back().bytes; }))) {
      const double more = choices_[i].back().bytes - choices_[i][0].bytes;
      if (choices_[i].back().rows > 0 || more > budget) continue;
      rows[i] = 0;
      budget -= more;
    }
    return rows;
  }

  Sizes scaled(Sizes rows, double factor) const {
    for (size_t i = 0; i < rows.size(); ++i) {
      const double wanted = std::min(factor * static_cast<double>(rows[i]), static_cast<double>(most_rows(tables_[i])));
      if (rows[i] > 0) rows[i] = std::max(choices_[i][0].rows, static_cast<int64_t>(wanted));
    }
    return rows;
  }

  const Model& model_;
  const Cluster& cluster_;
  const Hints& hints_;
  Sizes tables_;
  std::vector<std::vector<CacheChoice>> choices_;
};

}  // namespace

int64_t least_cache_rows(const Table& table, int64_t ids_of_a_batch) {
  return std::min(table.all_rows(), std::max<int64_t>(product({2, ids_of_a_batch}), 1));
}

Names why_on_devices(const Model& model, const Hints& hints) {
  Names reasons = why_hidden_from_host(model);
  for (size_t t = 0; t < reasons.size(); ++t) {
    const Pin& pin = hints.tables[t].pin;
    if (!reasons[t].empty()) continue;
    if (pin.storage == StorageKind::Device) reasons[t] = "it is pinned to the devices";
    if (pin.kind == PinKind::Replicated) reasons[t] = "it is pinned to a copy on every device";
    if (pin.exchange && (traits_of(*pin.exchange).pools_at_owners || traits_of(*pin.exchange).is_even))
      reasons[t] = fmt::format("it is pinned to {}, and a cache needs fetch", to_string(*pin.exchange));
  }
  return reasons;
}

void set_cache(Model& model, int64_t table, int64_t rows, const std::string& place) {
  Table& own = model.tables[table];
  if (const std::string reason = why_hidden_from_host(model)[table]; !reason.empty())
    bad_input(place, "it cannot be in host memory, since {}; leave its storage out", reason);
  if (const int64_t least = least_cache_rows(own, most_ids_of_a_batch(model)[table]); rows < least) {
    bad_input(place, "cache_rows is {}, and two batches can need {}; raise it, or leave it to the search",
              format_count(rows), format_count(least));
  }
  own.cache_rows = std::min(rows, own.all_rows());
}

bool can_spill(const Model& model, const Cluster& cluster, const Hints& hints) {
  const auto on_host = [&](bool spills) {
    return std::ranges::count_if(with_least_caches(model, cluster, hints, spills).tables, &Table::is_on_host);
  };
  return cluster.host_memory_bytes() > 0 && on_host(true) > on_host(false);
}

Model with_least_caches(Model model, const Cluster& cluster, const Hints& hints, bool spills) {
  const Names reasons = why_on_devices(model, hints);
  const Sizes ids = most_ids_of_a_batch(model);
  for (int64_t t = 0; t < std::ssize(model.tables); ++t) {
    Table& table = model.tables[t];
    const auto& [pin, place, key] = hints.tables[t];
    const int64_t least = smallest_cache(table, ids[t], pin, cluster);
    table.cache_rows = spills && reasons[t].empty() && least < table.all_rows() ? least : 0;
    if (pin.storage != StorageKind::Host) continue;
    if (!reasons[t].empty())
      bad_input(place, "it cannot be in host memory, since {}; leave its storage out", reasons[t]);
    table.cache_rows = least;
    if (pin.cache_rows) set_cache(model, t, *pin.cache_rows, place);
  }
  return model;
}

Found search_with_storage(Model& model, const Step& step, const Cluster& cluster, const Hints& hints, bool spills,
                          std::optional<Baseline> only) {
  model = with_least_caches(std::move(model), cluster, hints, spills);
  if (std::ranges::none_of(model.tables, &Table::is_on_host)) return search(model, step, cluster, hints, only);
  // How much of the hosts' memory is needed is known only once the caches have their sizes.
  Cluster roomy = cluster;
  roomy.host_memory_override = kInt64Max;
  const auto search_devices = [&](const Model& sized) {
    Found found = search(sized, step, roomy, hints, only);
    found.provenance.bound.reset();  // It would hold only for these caches.
    return found;
  };

  Found best = search_devices(model);
  const MemoryUse peak = best.best.peak();
  const auto devices = static_cast<double>(cluster.devices());
  double extra = devices * (static_cast<double>(cluster.memory_bytes() - peak.total() - peak.inputs_and_outputs) -
                            kRoomForError * static_cast<double>(peak.temporaries) -
                            kLeftByCaches * static_cast<double>(cluster.memory_bytes()));
  if (best.best.fits() && extra > 0) {
    const Model least = model;
    const CacheSizer sizer(least, step, cluster, hints);
    Model sized = least;
    for (int sizing = 0; sizing < kMostSizings && extra > 0; ++sizing) {
      sizer.size(extra, sized);
      if (std::ranges::equal(sized.tables, least.tables, {}, &Table::cache_rows, &Table::cache_rows)) break;
      Found found = search_devices(sized);
      const auto missing = static_cast<double>(found.best.peak().total() - cluster.memory_bytes());
      // Memory that the caches take must not cost the dense layers their speed.
      if (missing <= 0 && found.best.plan.savings.micro_batches <= best.best.plan.savings.micro_batches) {
        best = std::move(found);
        model = std::move(sized);
        break;
      }
      extra = std::max(0.25 * extra, std::min(extra - 2 * devices * missing, (sizing == 0 ? 0.98 : 0.7) * extra));
    }
  }
  best.best.plan.cluster = cluster;
  return best;
}

}  // namespace shardwright
