// Which slices hold a model, and how fast a step is on each.

#include "codegen/decisions.h"
#include "codegen/report.h"
#include "driver/host_report.h"
#include "driver/no_fit.h"
#include "driver/options.h"
#include "driver/pages/fit_page.h"
#include "driver/wording.h"
#include "graph/loading/warnings.h"
#include "shardwright/reports.h"
#include "strategies/storage.h"
#include "support/json.h"

namespace shardwright {
namespace {

constexpr int kMostSlicesListed = 32;
/// No slice will do once twice the devices have brought a device hardly nearer to fitting, this many times in a row.
/// What shrinks with the devices halves each time, so all later doublings gain about as much as the last one.
constexpr int kMostStalls = 2;
constexpr int kMostFailuresWithHost = 4;
constexpr double kStalledGain = 0.25;  ///< As a share of what is still missing.

struct Slice {
  Cluster cluster;
  double seconds;
  int64_t memory_bytes;
  const Trial* trial;
  double host_bytes;
  double hit_rate;
};

struct UnfitSlice {
  Cluster cluster;
  std::string reason;
};

struct Sizing {
  std::string chip;
  std::vector<Slice> slices;     ///< From the smallest that holds the model.
  std::vector<Slice> with_host;  ///< Smaller ones, which hold it only with more tables in host memory.
  std::string obstacle;          ///< Why there is none.
  std::exception_ptr refusal;    ///< Set where the pins or the hints suit no slice.
  /// The smallest slice that holds it with its tables in bfloat16, where none so small holds it as it is.
  std::optional<std::string> smallest_in_bfloat16;
  std::vector<UnfitSlice> unfit;  ///< Those that were tried, and do not hold it on their devices.
};

Slice slice_of(const Model& model, const Partitioned& plan) {
  return {plan.plan.cluster,   plan.cost.seconds(),      plan.peak().total(),
          plan.layout.trial(), plan.needed_host_bytes(), overall_hit_rate(model, plan.cost)};
}

/// From the smallest on, of at most `most_devices` each.
std::vector<Slice> slices_with_host(const Chip& chip, Model model, const Document* hints, const FitOptions& options,
                                    int64_t most_devices) {
  const Step step = make_step(model);
  std::vector<Slice> slices;
  int failures = 0;
  for (int64_t devices = chip.devices_per_chip;
       devices <= most_devices && std::ssize(slices) < options.slices && failures < kMostFailuresWithHost;
       devices *= 2) {
    const Cluster cluster = choose_cluster(options.compile, make_cluster(chip, std::to_string(devices), "--chip"));
    try {
      const Hints own = hints ? read_hints(hints->root, model, step, cluster) : model_hints(model);
      const double room = static_cast<double>(devices) * static_cast<double>(cluster.memory_bytes()) +
                          static_cast<double>(cluster.hosts()) * static_cast<double>(cluster.host_memory_bytes());
      if (!can_spill(model, cluster, own) || table_bytes(with_least_caches(model, cluster, own, false)) > room)
        continue;
      const Partitioned best = search_with_storage(model, step, cluster, own, true).best;
      if (best.fits() && best.has_host_tables) slices.push_back(slice_of(model, best));
      failures += best.fits_devices() ? 0 : 1;
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::NoFit && error.kind() != ErrorKind::BadInput) throw;
    }
  }
  return slices;
}

/// Up to `listed` slices, of at most `most_devices` each.
Sizing size_up(const Chip& chip, Model model, const Document* hints, const FitOptions& options, size_t listed,
               int64_t most_devices) {
  const Step step = make_step(model);
  Sizing sizing{chip.name};
  double last_peak = INFINITY;
  int stalls = 0;
  bool searched = false;
  for (int64_t devices = chip.devices_per_chip; devices <= most_devices && sizing.slices.size() < listed;
       devices *= 2) {
    const Cluster cluster = choose_cluster(options.compile, make_cluster(chip, std::to_string(devices), "--chip"));
    try {
      const Hints own = hints ? read_hints(hints->root, model, step, cluster) : model_hints(model);
      if (outgrows_devices(model, cluster, own)) {
        sizing.obstacle =
            fmt::format("the tables need {}, more than {} holds",
                        format_bytes(table_bytes(with_least_caches(model, cluster, own, false))), cluster.name());
        sizing.unfit.push_back({cluster, sizing.obstacle});
        continue;
      }
      const Partitioned best = search_with_storage(model, step, cluster, own, false).best;
      const auto peak = static_cast<double>(best.peak().total());
      searched = true;
      if (best.fits()) {
        sizing.slices.push_back(slice_of(model, best));
        continue;
      }
      if (best.fits_devices()) {
        sizing.obstacle = fmt::format("on {} {}", cluster.name(), describe_shortfall(best));
        sizing.unfit.push_back({cluster, describe_shortfall(best)});
        continue;
      }
      const std::string lack =
          fmt::format("a device needs {} and has {}", format_bytes(peak), format_bytes(cluster.memory_bytes()));
      sizing.unfit.push_back({cluster, lack});
      if (peak < last_peak) sizing.obstacle = fmt::format("on {} {}", cluster.name(), lack);
      const double missing = peak - static_cast<double>(cluster.memory_bytes());
      stalls = std::exchange(last_peak, peak) - peak < kStalledGain * missing ? stalls + 1 : 0;
      if (stalls == kMostStalls) break;
    } catch (const Error& error) {
      // A pin may name more devices than this slice has.
      if (error.kind() != ErrorKind::NoFit && error.kind() != ErrorKind::BadInput) throw;
      if (error.kind() == ErrorKind::BadInput) sizing.refusal = std::current_exception();
      if (!searched) sizing.obstacle = error.what();
      sizing.unfit.push_back({cluster, error.what()});
    }
  }
  if (searched) sizing.refusal = nullptr;
  return sizing;
}

Sizing size_up_both(const Chip& chip, const Model& model, const std::optional<LeanerModel>& halved,
                    const Document* hints, const FitOptions& options) {
  Sizing sizing = size_up(chip, model, hints, options, options.slices, chip.most_devices);
  if (sizing.refusal) return sizing;
  const int64_t most_devices = sizing.slices.empty() ? chip.most_devices : sizing.slices[0].cluster.devices() - 1;
  sizing.with_host = slices_with_host(chip, model, hints, options, most_devices);
  if (!halved) return sizing;
  const Sizing leaner = size_up(chip, halved->model, hints, options, 1, most_devices);
  if (!leaner.slices.empty()) sizing.smallest_in_bfloat16 = leaner.slices[0].cluster.name();
  return sizing;
}

std::vector<Chip> choose_chips(const FitOptions& options) {
  std::vector<Chip> chips;
  for (const std::string& name : options.chips) {
    Chip chip = find_chip(name, "--chip");
    const auto same = std::ranges::find(chips, chip.name, &Chip::name);
    if (same == chips.end()) {
      chips.push_back(std::move(chip));
    } else if (same->own_profile != chip.own_profile) {
      bad_input("--chip", "two different chips are called {}; give each profile a name of its own", quote(chip.name));
    }
  }
  if (!chips.empty()) return chips;
  chips = built_in_chips();
  std::erase_if(chips, [](const Chip& chip) { return chip.shared_host; });
  return chips;
}

Names row_of(const Model& model, const Slice& slice) {
  return {shown(slice.cluster.name()),
          format_count(slice.cluster.devices()),
          format_seconds(slice.seconds),
          slice.seconds > 0 ? format_count(std::llround(static_cast<double>(model.batch) / slice.seconds)) : "",
          format_bytes(slice.memory_bytes),
          format_bytes(slice.cluster.memory_bytes())};
}

std::string remarks_on(const Slice& slice, bool is_smallest) {
  Names remarks;
  if (is_smallest) remarks.emplace_back("the smallest");
  if (slice.host_bytes > 0) remarks.push_back(format_bytes(slice.host_bytes) + " of a host");
  for (const Exchange exchange : slice.cluster.requested) {
    const Trial& trial = *traits_of(exchange).trial;
    const std::string_view absent = trial.exists_on(slice.cluster.chip) ? "no table on" : "it has no";
    remarks.push_back(slice.trial == &trial ? fmt::format("with {}, {}", trial.hardware, trial.caveat)
                                            : fmt::format("{} {}", absent, trial.hardware));
  }
  return joined(remarks, "; ");
}

Json cluster_json(const Cluster& cluster) {
  return {{"cluster", cluster.name()}, {"chips", product(cluster.shape)}, {"devices", cluster.devices()}};
}

Json unfit_json(const UnfitSlice& slice) {
  Json json = cluster_json(slice.cluster);
  json["reason"] = slice.reason;
  return json;
}

Json slice_json(const Slice& slice) {
  Json json = cluster_json(slice.cluster);
  json.update({{"step_seconds", rounded(slice.seconds)},
               {"memory_bytes", slice.memory_bytes},
               {"capacity_bytes", slice.cluster.memory_bytes()},
               {"remarks", remarks_on(slice, false)}});
  if (slice.host_bytes > 0) {
    json.update({{"host_memory_bytes", std::llround(slice.host_bytes)},
                 {"host_capacity_bytes", slice.cluster.host_memory_bytes()},
                 {"hit_rate", rounded(slice.hit_rate)}});
  }
  note_trial(slice.trial, json);
  return json;
}

Report describe_sizings(const Model& model, const std::optional<LeanerModel>& halved,
                        const std::vector<Sizing>& sizings) {
  std::vector<Names> rows = {{"slice", "devices", "step", "samples a second", "peak memory", "of"}}, host_rows = rows;
  host_rows[0].insert(host_rows[0].end(), {"host memory", "of", "hit rate"});
  std::string notes;
  Names smaller;
  Json chips = Json::object();
  for (const Sizing& sizing : sizings) {
    const bool holds = !sizing.slices.empty();
    Json& chip = chips[sizing.chip] = {{"smallest", holds ? Json(sizing.slices[0].cluster.name()) : Json()},
                                       {"reason", holds ? Json() : Json(sizing.obstacle)},
                                       {"smallest_in_bfloat16", Json()},
                                       {"slices", collect(sizing.slices, slice_json)},
                                       {"slices_with_host", collect(sizing.with_host, slice_json)},
                                       {"unfit", collect(sizing.unfit, unfit_json)}};
    if (sizing.smallest_in_bfloat16) {
      chip["smallest_in_bfloat16"] = *sizing.smallest_in_bfloat16;
      smaller.push_back(shown(*sizing.smallest_in_bfloat16));
    }
    if (!holds) notes += fmt::format("\n  no slice of {} holds it: {}", shown(sizing.chip), sizing.obstacle);
    for (const Slice& slice : sizing.slices)
      rows.emplace_back(row_of(model, slice)).push_back(remarks_on(slice, &slice == sizing.slices.data()));
    for (const Slice& slice : sizing.with_host) {
      Names& row = host_rows.emplace_back(row_of(model, slice));
      row.insert(row.end(), {format_bytes(slice.host_bytes), format_bytes(slice.cluster.host_memory_bytes()),
                             fmt::format("{:.1f}%", 100 * slice.hit_rate)});
    }
  }
  if (halved && !smaller.empty()) notes += fmt::format("\n  {}, it fits {}", halved->words, list_words(smaller));
  if (rows.size() == 1 && host_rows.size() == 1) {
    if (sizings[0].refusal) std::rethrow_exception(sizings[0].refusal);
    fail(ErrorKind::NoFit, "", "no plan fits; use smaller tables, layers or batches, or other chips{}", notes);
  }
  std::string text = fmt::format("{} to {}, global batch {}. All figures are predicted.\n", shown(model.name),
                                 word_for(modes(), model.mode()), format_count(model.batch));
  if (rows.size() > 1) text += "\n" + tabulate(rows, "<>>>>><");
  if (!notes.empty()) text += notes + "\n";
  if (host_rows.size() > 1)
    text += "\n  These hold it with tables in host memory:\n\n" + tabulate(host_rows, "<>>>>>>>>");
  return {text, one_line({{"format", kFitFormat},
                          {"model", model.name},
                          {"mode", word_for(modes(), model.mode())},
                          {"batch", model.batch},
                          {"chips", chips},
                          {"warnings", find_warnings(model)}})};
}

}  // namespace

Report fit(const std::filesystem::path& path, const FitOptions& options) {
  const CompileOptions& compile = options.compile;
  if (compile.cluster || compile.strategy || compile.plan)
    bad_input("", "fit chooses the clusters and the plans itself; leave out the cluster, the strategy and the plan");
  if (options.slices < 1 || options.slices > kMostSlicesListed)
    bad_input("--slices", "it is {}; give a number from 1 to {}", options.slices, kMostSlicesListed);
  const std::vector<Chip> chips = choose_chips(options);
  const Model model = load_with(read_text(path), path.string(), compile);
  refuse_doubts(model, path.string());
  for (const std::string& warning : options.on_message ? find_warnings(model) : Names{})
    options.on_message(Remark::warning(warning));
  const std::optional<LeanerModel> halved = in_bfloat16(model);
  const std::optional<Document> hints = hints_document(compile);
  std::vector<Sizing> sizings;
  with_threads(compile.threads, [&] {
    for (const Chip& chip : chips) {
      if (options.on_message) options.on_message(fmt::format("Planning for {}.", shown(chip.name)));
      sizings.push_back(size_up_both(chip, model, halved, hints ? &*hints : nullptr, options));
    }
  });
  return describe_sizings(model, halved, sizings);
}

}  // namespace shardwright
