#include "driver/no_fit.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <utility>

#include "graph/loading/load.h"
#include "parallel/plan/state_bytes.h"
#include "strategies/storage.h"

namespace shardwright {
namespace {

constexpr size_t kLargestShown = 4;
/// Of those that could hold the tables. Where all fail, more devices are hardly the way out, and `fit` tries the rest.
constexpr int64_t kMostLargerSlices = 4;

double capacity(const Cluster& cluster) {
  return static_cast<double>(cluster.memory_bytes()) * static_cast<double>(cluster.devices());
}

/// The plan that a search finds, whether or not it fits, unless none can be lowered.
std::optional<Partitioned> searched_plan(Model model, const Cluster& cluster, const Hints& hints, bool spills) {
  try {
    return search_with_storage(model, make_step(model), cluster, hints, spills).best;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::NoFit) throw;
    return std::nullopt;
  }
}

/// With no more tables on the host than are pinned there. `hints` is a hints file, which is read again for this model
/// and cluster. If it no longer applies, nothing fits.
bool fits(const Model& model, const Cluster& cluster, const std::string& hints) {
  try {
    const Step step = make_step(model);
    const Hints own = reread_hints(hints, model, step, cluster);
    const Model least = with_least_caches(model, cluster, own, false);
    return table_bytes(least) <= capacity(cluster) && can_fit(least, step, cluster, own);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::NoFit && error.kind() != ErrorKind::BadInput) throw;
    return false;
  }
}

/// A host's memory with which it fits, in whole units, if that is all that it lacks.
std::optional<std::string> host_memory_that_fits(const Model& model, Cluster cluster, const Hints& hints) {
  cluster.host_memory_override = kInt64Max;
  const bool is_pinned =
      std::ranges::any_of(with_least_caches(model, cluster, hints, false).tables, &Table::is_indexed);
  const bool spills = can_spill(model, cluster, hints);
  if (!spills && !is_pinned) return std::nullopt;
  const std::optional<Partitioned> plan = searched_plan(model, cluster, hints, spills);
  if (!plan || !plan->fits() || plan->host_bytes == 0) return std::nullopt;
  const bool is_large = plan->host_bytes > 0x1p34;
  return fmt::format("{:.0f}{}", std::ceil(plan->host_bytes / (is_large ? 0x1p30 : 0x1p20)), is_large ? "GiB" : "MiB");
}

/// Makes `change` to every table, which tells whether it changed one. It is absent where none has changed.
std::optional<Model> with_tables_changed(Model model, bool (*change)(Table&)) {
  if (std::count_if(model.tables.begin(), model.tables.end(), change) == 0) return std::nullopt;
  return model;
}

bool unpin(Table& table) { return !std::exchange(table.pin, {}).is_open(); }

bool use_bfloat16(Table& table) { return table.optimizer.lazy && !std::exchange(table.bfloat16, true); }

bool use_rowwise_adagrad(Table& table) {
  const Optimizer former = table.optimizer;
  if (slots_of(former).empty() || has_row_state(former)) return false;
  table.optimizer = {.kind = OptimizerKind::RowwiseAdagrad,
                     .learning_rate = former.learning_rate,
                     .clip_gradient = former.clip_gradient,
                     .weight_decay = former.weight_decay,
                     .clip_weight = former.clip_weight};
  return true;
}

/// The ways to keep less of each table that make the model fit. Both are offered together where neither is enough.
Names leaner_tables(const Model& model, const Cluster& cluster, const std::string& hints) {
  Names ways;
  const std::optional<Model> rowwise = with_tables_changed(model, use_rowwise_adagrad);
  if (rowwise && fits(*rowwise, cluster, hints)) ways.emplace_back("with rowwise_adagrad for the tables");
  if (const auto halved = in_bfloat16(model); halved && fits(halved->model, cluster, hints))
    ways.push_back(halved->words);
  if (!ways.empty() || !rowwise) return ways;
  if (const auto both = in_bfloat16(*rowwise); both && fits(both->model, cluster, hints))
    ways.push_back(both->words + " and rowwise_adagrad for them");
  return ways;
}

std::optional<int64_t> batch_that_fits(const Model& model, const Cluster& cluster, const std::string& hints) {
  const auto fits_at = [&](int64_t halvings) {
    return fits(load_model(model.text, model.name, {.batch = model.batch >> halvings, .mode = model.mode()}), cluster,
                hints);
  };
  int64_t most = 0;
  while (model.batch >> (most + 1) >= cluster.devices()) ++most;
  try {
    if (most == 0 || !fits_at(most)) return std::nullopt;
    const Sizes halvings = first_integers(most + 1);
    return model.batch >> *std::partition_point(halvings.begin() + 1, halvings.end() - 1, std::not_fn(fits_at));
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::BadInput) throw;
    return std::nullopt;  // The model spells its batch out somewhere.
  }
}

std::optional<Cluster> cluster_that_fits(const Model& model, const Cluster& cluster, const std::string& hints) {
  int64_t searches = 0;
  for (int64_t devices = cluster.devices() * 2; devices <= cluster.chip.most_devices && searches < kMostLargerSlices;
       devices *= 2) {
    Cluster larger = cluster.resized(devices);
    if (fits(model, larger, hints)) return larger;
    if (table_bytes(model) <= capacity(larger)) ++searches;
  }
  return std::nullopt;
}

std::string list_largest(const Model& model) {
  std::vector<const Parameter*> parameters = model.parameters();
  std::ranges::stable_sort(parameters, std::greater(), [](const Parameter* one) { return state_bytes(*one).total(); });
  Names largest;
  for (size_t i = 0; i < std::min(parameters.size(), kLargestShown); ++i) {
    largest.push_back(quote(parameters[i]->name) + " " + format_bytes(state_bytes(*parameters[i]).total()));
  }
  if (parameters.size() > largest.size()) largest.emplace_back("...");
  return largest.empty() ? "" : fmt::format("\n  largest, with optimizer state: {}", fmt::join(largest, ", "));
}

}  // namespace

double table_bytes(const Model& model) {
  double bytes = 0;
  for (const Table& table : model.tables)
    bytes += state_bytes(table, table.device_rows(), product(table.device_shape())).total();
  return bytes;
}

bool outgrows_devices(const Model& model, const Cluster& cluster, const Hints& hints) {
  return table_bytes(with_least_caches(model, cluster, hints, false)) > capacity(cluster);
}

std::optional<LeanerModel> in_bfloat16(Model model) {
  std::optional<Model> halved = with_tables_changed(std::move(model), use_bfloat16);
  if (!halved) return std::nullopt;
  const bool all = std::ranges::all_of(halved->tables, &Table::bfloat16);
  return LeanerModel{std::move(*halved),
                     all ? "with the tables in bfloat16" : "with the tables that have a lazy optimizer in bfloat16"};
}

const Choices<int64_t MemoryUse::*>& memory_parts() {
  static const Choices<int64_t MemoryUse::*> kParts = {{"tables", &MemoryUse::tables},
                                                       {"optimizer state", &MemoryUse::optimizer_state},
                                                       {"dense weights", &MemoryUse::dense_weights},
                                                       {"inputs and outputs", &MemoryUse::inputs_and_outputs},
                                                       {"temporaries", &MemoryUse::temporaries}};
  return kParts;
}

std::string describe_memory(const MemoryUse& memory) {
  Names parts;
  for (const auto& [name, part] : memory_parts()) {
    if (memory.*part > 0) parts.push_back(fmt::format("{} {}", name, format_bytes(memory.*part)));
  }
  return joined(parts);
}

std::string describe_shortfall(const Partitioned& smallest) {
  if (smallest.fits_devices()) {
    return fmt::format("a host needs {} and has {}", format_bytes(smallest.needed_host_bytes()),
                       format_bytes(smallest.plan.cluster.host_memory_bytes()));
  }
  const int64_t need = smallest.needed_bytes();
  const int64_t have = smallest.plan.cluster.memory_bytes();
  if (need == kInt64Max) return smallest.compiler + " finds no room for it";
  const std::vector<Arena>& arenas = smallest.layout.arenas;
  const bool mixed =
      std::ranges::any_of(arenas, [&](const Arena& arena) { return arena.optimizer.kind != arenas[0].optimizer.kind; });
  return fmt::format(
      "{}a device needs {} and has {}, which is {} too little\n  on a device: {}{}",
      smallest.compiler.empty() ? "" : fmt::format("by {}, ", smallest.compiler), format_bytes(need),
      format_bytes(have), format_bytes(need - have), describe_memory(smallest.peak()),
      mixed
          ? "\n  for each type of optimizer, every device reserves as much as the device that holds most of its tables"
          : "");
}

void refuse_as_too_large(const Model& given, const Cluster& cluster, const Hints& hints, std::optional<Baseline> only,
                         const Obstacles& obstacles, std::optional<int64_t> whole_bytes) {
  const Model model = with_least_caches(given, cluster, hints, false);
  const std::string& reason = obstacles.on_devices;
  const std::optional<Partitioned> searched = only ? searched_plan(model, cluster, hints, false) : std::nullopt;
  const auto fits_with_host = [&] {
    const std::optional<Partitioned> spilled = searched_plan(model, cluster, hints, true);
    return spilled && spilled->fits();
  };
  if (only && ((searched && searched->fits()) || (can_spill(model, cluster, hints) && fits_with_host()))) {
    fail(ErrorKind::NoFit, "", "{} does not fit {}: {}\n  the search finds a plan that does; leave out --strategy",
         word_for(baselines(), *only), cluster.name(), reason);
  }
  std::string totals;
  if (!model.tables.empty()) {
    Cluster whole = cluster;
    whole.memory_override = whole_bytes.value_or(cluster.memory_bytes());
    totals = fmt::format("\n  in all: the tables and their optimizer state need {}, and {} of {} hold {}",
                         format_bytes(table_bytes(model)), counted(cluster.devices(), "device"),
                         format_bytes(whole.memory_bytes()), format_bytes(capacity(whole)));
  }
  if (!obstacles.with_host.empty())
    totals += "\n  with tables in host memory: " + obstacles.with_host.substr(0, obstacles.with_host.find('\n'));
  Names ways;
  if (const auto memory = host_memory_that_fits(model, cluster, hints))
    ways.push_back(fmt::format("with tables in host memory (--host-memory {})", *memory));
  if (!hints.text.empty() && fits(model, cluster, "")) ways.emplace_back("without the hints");
  if (const auto unpinned = with_tables_changed(model, unpin); unpinned && fits(*unpinned, cluster, hints.text))
    ways.emplace_back("without the tables' pins");
  for (std::string& way : leaner_tables(model, cluster, hints.text)) ways.push_back(std::move(way));
  if (table_bytes(model) <= capacity(cluster)) {
    if (const auto batch = batch_that_fits(model, cluster, hints.text))
      ways.push_back(fmt::format("with --batch {}", *batch));
  }
  if (const auto larger = cluster_that_fits(model, cluster, hints.text)) ways.push_back("on " + larger->name());
  const std::string advice = ways.empty()
                                 ? "use smaller tables or layers, or a chip with more memory (--cluster, --memory)"
                                 : (only ? "without --strategy, it fits " : "it fits ") + list_words(ways);
  fail(ErrorKind::NoFit, "", "no plan fits {}: {}{}{}\n  {}", cluster.name(),
       searched ? describe_shortfall(*searched) : reason, totals, list_largest(model), advice);
}

}  // namespace shardwright
