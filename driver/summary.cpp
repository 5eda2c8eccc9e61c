// A plan in words.

#include <algorithm>
#include <map>

#include "codegen/decisions.h"
#include "codegen/report.h"
#include "driver/compile.h"
#include "driver/host_report.h"
#include "driver/no_fit.h"
#include "driver/report/sections.h"
#include "driver/wording.h"
#include "parallel/dense/choices.h"
#include "shardwright/compiler.h"
#include "support/json.h"

namespace shardwright {
namespace {

constexpr size_t kMostDevicesShown = 16;
constexpr size_t kMostTablesShown = 30;

std::string time_shares(const StepCost& step, const Cluster& cluster) {
  std::map<std::string_view, double> seconds;
  for (const Work& work : step.work)
    seconds[entry_of(work.resource).heading] += Prices(cluster).seconds(work.resource, work.amount);
  Names parts;
  for (const auto& [name, amount] : seconds)
    parts.push_back(fmt::format("{} {:.0f}%", name, 100 * amount / (step.table_seconds + step.dense_seconds)));
  return joined(parts, "; ");
}

/// Lines for what happens beside the devices' own work.
std::vector<Names> overlaps(const StepCost& step) {
  std::vector<Names> rows;
  if (step.hidden_seconds > 0)
    rows.push_back(
        {"", fmt::format("{} of the network's time is hidden behind other work", format_seconds(step.hidden_seconds))});
  if (step.host_seconds > 0) {
    rows.push_back({"", fmt::format("the host prepares the next batch in {}, {}", format_seconds(step.host_seconds),
                                    step.host_seconds > step.device_seconds() ? "and the devices wait for it"
                                                                              : "beside the step")});
  }
  return rows;
}

std::string describe_fit(const Partitioned& plan) {
  if (plan.compiler.empty()) return "predicted; no compiler was asked";
  if (plan.needed_bytes() == kInt64Max) return fmt::format("compiled by {}, which finds no room", shown(plan.compiler));
  int64_t most = 0;
  for (const SizedProgram& sized : plan.programs) most = std::max(most, sized.compiled_bytes.value_or(0));
  return fmt::format("compiled by {}, which needs {}", shown(plan.compiler), format_bytes(most));
}

std::string device_table(const Compilation& compilation) {
  const Sizes bytes = table_bytes_by_device(compilation);
  std::vector<Names> rows = {{"device", "peak memory", "table rows held"}};
  for (size_t device = 0; device < std::min(bytes.size(), kMostDevicesShown); ++device) {
    rows.push_back(
        {std::to_string(device), format_bytes(compilation.partitioned.peak().total()), format_bytes(bytes[device])});
  }
  std::string text = tabulate(rows, ">>>");
  if (bytes.size() > kMostDevicesShown) {
    const auto [least, most] = std::minmax_element(bytes.begin() + kMostDevicesShown, bytes.end());
    text += fmt::format("  and {} more with the same peak, holding from {} to {}\n", bytes.size() - kMostDevicesShown,
                        format_bytes(*least), format_bytes(*most));
  }
  return text;
}

std::string table_table(const Compilation& compilation) {
  const std::vector<Table>& tables = compilation.model.tables;
  const Sizes order = descending_order(collect(tables, [](const Table& table) { return product(table.shape); }));
  const std::vector<TableHint> hints = hints_of(compilation).tables;
  std::vector<Names> rows = {{"table", "rows", "dim", "size", "placement"}};
  size_t replicated_unshown = 0;
  for (const int64_t t : order) {
    const Placement& placement = compilation.plan().tables[t];
    if (rows.size() > kMostTablesShown) {
      replicated_unshown += placement.replicated() ? 1 : 0;
      continue;
    }
    rows.push_back(
        {shown(tables[t].name),
         tables[t].keyed ? counted(tables[t].keyed->capacity, "key") : format_count(tables[t].rows()),
         format_count(tables[t].width()), format_bytes(state_bytes(tables[t]).weights),
         describe(tables[t], placement, compilation.devices()) + (hints[t].pin.is_open() ? "" : " (pinned)")});
  }
  std::string text = tabulate(rows, "<>>><");
  if (const size_t unshown = tables.size() + 1 - rows.size(); unshown > 0) {
    text += fmt::format("  and {} more, none larger: {} sharded and {} replicated; plan.json has them all\n",
                        format_count(unshown), format_count(unshown - replicated_unshown),
                        format_count(replicated_unshown));
  }
  return text;
}

std::string describe_origin(const Compilation& compilation) {
  const Provenance& provenance = compilation.provenance;
  std::string text = provenance.origin == Provenance::kGiven ? "given" : "the baseline " + shown(provenance.origin);
  if (provenance.origin == Provenance::kSearched) text = "searched";
  if (!provenance.bound || provenance.bound->seconds <= 0) return text;
  return fmt::format("{}; {:.1f}% above the lower bound of {}, which no plan can beat", text,
                     100 * std::max(0.0, compilation.partitioned.cost.seconds() / provenance.bound->seconds - 1),
                     format_seconds(provenance.bound->seconds));
}

/// `used` is the plan's, or null.
std::string describe_trial(const Trial& requested, const Trial* used) {
  if (used != &requested) {
    return fmt::format(
        "\n  No table is on {}. `explain` names those that it cannot serve, and prices it for the others.\n",
        requested.hardware);
  }
  return fmt::format(
      "\n  This plan uses {}, which has {}. Its time and memory are estimates, and\n"
      "  `verify --backend {}` tests it on yours.\n",
      used->hardware, used->caveat, used->backend);
}

std::string baseline_table(const Compilation& compilation) {
  const double own = compilation.partitioned.cost.seconds();
  std::vector<Names> rows = {{"baseline", "predicted step", "to this plan"}};
  for (const auto& [name, seconds] : compilation.provenance.baselines) {
    rows.push_back({shown(name), seconds ? format_seconds(*seconds) : "does not fit",
                    seconds && own > 0 ? fmt::format("{:.2f}x", *seconds / own) : ""});
  }
  return tabulate(rows, "<>>");
}

std::string dense_table(const Compilation& compilation) {
  const Step& step = compilation.step;
  const Plan& plan = compilation.plan();
  const NodeMap<Strategy> usual = split_batch(step, plan.mesh);
  if (std::all_of(step.nodes.begin(), step.nodes.end(), [&](NodeId id) { return plan.dense[id] == usual[id]; }))
    return "  Dense layers are data-parallel.\n";
  std::string text = fmt::format("  Dense layers are not all data-parallel. The mesh is {}.\n", describe(plan.mesh));
  if (const auto layer = layer_at_owners(step, plan.dense)) {
    text += fmt::format("  Pooled results stay at their tables' owners, which apply the first layer of {}.\n",
                        shown(step.graph[layer->product].scope));
  }
  std::vector<Names> rows = {{"split tensor", "shape", "sharding"}};
  size_t unshown = 0;
  for (const StateBuffer& buffer : compilation.layout().buffers) {
    if (buffer.arena || buffer.sharding == Sharding::replicated(std::ssize(buffer.shape))) continue;
    if (rows.size() > kMostTablesShown) {
      ++unshown;
      continue;
    }
    const Sizes shape = step.graph[step.dense[buffer.dense].before[buffer.tensor]].type.shape();
    rows.push_back({shown(buffer.name), format_shape(shape), describe(buffer.sharding, plan.mesh)});
  }
  if (const size_t ops = ops_json(compilation).size(); ops > 0)
    text += fmt::format("  \"ops\" in plan.json has the choices for {}.\n", counted(ops, "op"));
  if (rows.size() > 1) text += "\n" + tabulate(rows, "<<<");
  return unshown == 0 ? text : fmt::format("{}  and {} more; plan.json has them all\n", text, format_count(unshown));
}

}  // namespace

std::string Compiled::summary() const {
  const Compilation& compilation = internals();
  const Partitioned& partitioned = compilation.partitioned;
  const Cluster& cluster = compilation.plan().cluster;
  const Model& model = compilation.model;
  const Trial* trial = partitioned.layout.trial();
  std::string text =
      fmt::format("{} {} {}: {}, global batch {}\n\n", shown(model.name), partitioned.fits() ? "fits" : "does not fit",
                  shown(cluster.name()), counted(cluster.devices(), "device"), format_count(model.batch));
  std::vector<Names> rows = {{"step", fmt::format("{} to {}, predicted", format_seconds(partitioned.cost.seconds()),
                                                  word_for(modes(), model.mode()))},
                             {"", time_shares(partitioned.cost, cluster)}};
  std::ranges::move(overlaps(partitioned.cost), std::back_inserter(rows));
  rows.push_back({"plan", describe_origin(compilation)});
  if (const Savings savings{compilation.plan().savings.micro_batches, recomputed_nodes(compilation)};
      savings != Savings{})
    rows.push_back({"", "to save memory, " + describe(savings)});
  rows.push_back(
      {"memory", fmt::format("{} of {} on each device, predicted for full bags and any ids",
                             format_bytes(partitioned.peak().total()), format_bytes(cluster.memory_bytes()))});
  rows.push_back({"", describe_memory(partitioned.peak())});
  if (partitioned.host_bytes > 0) rows.push_back({"host", describe_hosts(partitioned)});
  rows.push_back({"fits", describe_fit(partitioned)});
  text += tabulate(rows, "<<");
  if (const auto warning = memory_warning(partitioned)) text += fmt::format("\n  {}\n", *warning);
  for (const Exchange exchange : cluster.requested) text += describe_trial(*traits_of(exchange).trial, trial);
  if (!compilation.provenance.baselines.empty()) text += "\n" + baseline_table(compilation);
  text += "\n" + device_table(compilation);
  if (!model.tables.empty()) text += "\n" + table_table(compilation);
  if (partitioned.has_host_tables) text += "\n" + cache_table(compilation);
  if (!model.dense.empty()) text += "\n" + dense_table(compilation);
  return text;
}

}  // namespace shardwright
