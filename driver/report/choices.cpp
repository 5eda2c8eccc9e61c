// How each table and dense parameter came to its place, and what else it might have had.

#include <tbb/parallel_for.h>

#include <cmath>
#include <functional>
#include <map>

#include "codegen/decisions.h"
#include "codegen/report.h"
#include "driver/compile.h"
#include "driver/reasons.h"
#include "driver/report/sections.h"
#include "graph/loading/warnings.h"
#include "parallel/plan/host_bytes.h"
#include "parallel/plan/state_bytes.h"
#include "strategies/alternatives.h"
#include "strategies/dense/dense_choices.h"
#include "support/json.h"

namespace shardwright {
namespace {

constexpr size_t kRunnersUp = 3;

/// Each other sharding of a parameter takes a solution of the dense part. So the largest parameters get runners-up
/// until that many nodes have been solved for, and `explain` has the rest.
constexpr int64_t kMostNodesSolved = 12000;

/// The shares of a step that the search gives away: to leave memory free, and to keep dense layers data-parallel.
constexpr double kTableTolerance = 0.001;
constexpr double kDenseTolerance = 0.002;
/// Only its programs tell why a runner-up that looks faster was not taken. These limit how many are lowered.
constexpr int64_t kMostNodesBuilt = 8000;
constexpr int64_t kMostBuilt = 6;

/// The runners-up that look faster than a searched plan, and that nothing is known against.
class Rivals {
 public:
  explicit Rivals(const Compilation& compilation) : compilation_(compilation) {}

  /// `place` is that of the runner-up in the report.
  void consider(const Json::json_pointer& place, double seconds, double tolerance, std::function<Plan()> plan) {
    if (compilation_.provenance.origin == Provenance::kSearched &&
        seconds < (1 - tolerance) * compilation_.partitioned.cost.seconds())
      rivals_.emplace(seconds, Rival{place, std::move(plan)});
  }

  /// Lowers the fastest, and adds what that shows.
  void build(Json& report) const {
    int64_t left = std::min(kMostBuilt, kMostNodesBuilt / std::max<int64_t>(1, std::ssize(compilation_.step.nodes)));
    for (const auto& [seconds, rival] : rivals_) {
      if (left-- == 0) return;
      Json& runner = report[rival.place];
      try {
        const Partitioned lowered = partition(compilation_.model, compilation_.step, rival.plan());
        runner["fits"] = lowered.fits();
        runner["built"] = {{"step_seconds", rounded(lowered.cost.seconds())}, {"memory_bytes", lowered.peak().total()}};
      } catch (const Error& error) {
        if (error.kind() != ErrorKind::NoFit) throw;
        runner["fits"] = false;
      }
    }
  }

 private:
  struct Rival {
    Json::json_pointer place;
    std::function<Plan()> plan;
  };

  const Compilation& compilation_;
  std::multimap<double, Rival> rivals_;
};

Json::json_pointer runner_up_place(const std::string& section, size_t entry, size_t rank) {
  return Json::json_pointer() / section / entry / "runners_up" / rank;
}

/// For each table, the nodes that score all its rows. Those that only give metrics are left out.
std::vector<Json> scans_by_table(const Model& model) {
  std::vector<Json> scans(model.tables.size());
  const std::vector<NodeId> forward = model.forward_nodes();
  std::vector<NodeId> results = model.output_nodes();
  if (model.loss) results.push_back(*model.loss);
  for (const NodeId id : model.graph.needed_for(results)) {
    const Node& node = model.graph[id];
    if (node.op != Op::TopRows && node.op != Op::LogSumRows) continue;
    scans[node.get<attributes::Scan>().table].push_back(
        {{"node", node.scope}, {"op", model.ops.at(node.scope)}, {"in_step", std::ranges::binary_search(forward, id)}});
  }
  return scans;
}

/// A pin that leaves the devices to the search.
Json form_json(const Table& table, const Placement& placement) {
  if (placement.replicated()) return "replicated";
  Json pin = {{"row_parts", placement.row_parts},
              {"column_parts", placement.column_parts},
              {"exchange", to_string(placement.exchange)}};
  if (table.is_on_host()) pin["storage"] = "host";
  return pin;
}

Json tables_json(const Compilation& compilation, const Hints& hints, Rivals& rivals) {
  const Model& model = compilation.model;
  Json list = Json::array();
  if (model.tables.empty()) return list;
  TableAlternatives alternatives(model, compilation.step, compilation.partitioned, hints, {});
  const std::vector<Json> scans = scans_by_table(model);
  for (int64_t t = 0; t < std::ssize(model.tables); ++t) {
    const Table& table = model.tables[t];
    Json& entry = list.emplace_back(Json{
        {"name", table.name},
        {"rows", table.device_rows()},
        {"dim", table.width()},
        {"element_bytes", byte_width(format_of(table).stored)},
        {"state_bytes", std::llround(state_bytes(table, table.device_rows(), product(table.device_shape())).slots)},
        {"group", compilation.layout().tables[t].group},
        {"chosen_by", chosen_by(compilation.provenance, table_pin(hints, t))}});
    if (!table.pin.is_open()) entry["pinned_by_model"] = true;
    if (table.keyed) {
      entry.update({{"capacity", table.keyed->capacity}, {"min_count", table.keyed->min_count}});
      if (table.keyed->expire_after < kInt32Max) entry["expire_after"] = table.keyed->expire_after;
    }
    if (table.is_indexed()) entry["host_bytes"] = std::llround(host_bytes(table, compilation.plan().cluster.hosts()));
    if (!scans[t].is_null()) entry["scans"] = scans[t];
    if (table.is_swept) entry["swept"] = true;
    if (table.is_on_host()) entry["host_rows"] = table.all_rows();
    Json others = Json::array();
    for (const OtherPlacement& other : alternatives.others(t)) {
      if (others.size() == kRunnersUp) break;
      Json& runner = others.emplace_back(Json{{"sharding", form_json(table, other.placement)},
                                              {"step_seconds", rounded(other.seconds)},
                                              {"fits", other.seems_to_fit}});
      if (!other.ruled_out_by.empty()) {
        runner["ruled_out"] = true;
      } else if (other.seems_to_fit) {
        rivals.consider(runner_up_place("tables", t, others.size() - 1), other.seconds, kTableTolerance,
                        [&compilation, t, placement = other.placement] {
                          Plan plan = compilation.plan();
                          plan.tables[t] = placement;
                          return plan;
                        });
      }
    }
    entry["runners_up"] = std::move(others);
  }
  return list;
}

using PricedShardings = std::multimap<double, OtherSharding>;

PricedShardings runners_up(const Compilation& compilation, const Hints& hints, const Parameter& parameter) {
  PricedShardings ranked;
  for (OtherSharding& other : other_shardings(compilation.model, compilation.step, compilation.plan(), hints,
                                              {parameter.name, parameter.node, TensorKind::Parameter})) {
    StepCost cost = price_step(compilation.model, compilation.step, other.plan, compilation.layout());
    cost.hidden_seconds = compilation.partitioned.cost.hidden_seconds;
    ranked.emplace(cost.seconds(), std::move(other));
    if (ranked.size() > kRunnersUp) ranked.erase(std::prev(ranked.end()));
  }
  return ranked;
}

Json parameters_json(const Compilation& compilation, const Hints& hints, Rivals& rivals) {
  const Model& model = compilation.model;
  const Step& step = compilation.step;
  const Plan& plan = compilation.plan();
  Json list = Json::array();
  for (const Parameter& parameter : model.dense) {
    list.push_back({{"name", parameter.name},
                    {"shape", parameter.shape},
                    {"chosen_by", chosen_by(compilation.provenance, tensor_pin(hints, parameter.node))}});
  }

  const Sizes sizes = collect(model.dense, [](const Parameter& parameter) { return product(parameter.shape); });
  Sizes largest;
  int64_t solved = 0;
  for (const int64_t p : descending_order(sizes)) {
    solved +=
        std::ssize(step.nodes) * (std::ssize(list_shardings(step.graph[model.dense[p].node].type, plan.mesh)) - 1);
    if (solved <= kMostNodesSolved) largest.push_back(p);
  }
  std::vector<PricedShardings> others(largest.size());
  tbb::parallel_for(size_t{0}, largest.size(),
                    [&](size_t i) { others[i] = runners_up(compilation, hints, model.dense[largest[i]]); });
  for (size_t i = 0; i < largest.size(); ++i) {
    Json& runners = list[largest[i]]["runners_up"] = Json::array();
    for (auto& [seconds, other] : others[i]) {
      Json& runner = runners.emplace_back(
          Json{{"sharding", sharding_json(other.sharding, plan.mesh)}, {"step_seconds", rounded(seconds)}});
      if (!other.ruled_out_by.empty()) {
        runner["ruled_out"] = true;
      } else {
        rivals.consider(runner_up_place("parameters", largest[i], runners.size() - 1), seconds, kDenseTolerance,
                        [own = std::move(other.plan)] { return own; });
      }
    }
  }
  return list;
}

}  // namespace

void add_choices(const Compilation& compilation, Json& report) {
  Json& groups = report["groups"] = Json::array();
  for (const Group& group : compilation.layout().groups)
    groups.push_back({{"cause", cause_of(compilation.model, group).text}, {"exchange", to_string(group.exchange)}});
  const Hints hints = hints_of(compilation);
  Rivals rivals(compilation);
  report["tables"] = tables_json(compilation, hints, rivals);
  report["parameters"] = parameters_json(compilation, hints, rivals);
  rivals.build(report);
  Names warnings = find_warnings(compilation.model);
  if (const auto warning = memory_warning(compilation.partitioned)) warnings.push_back(*warning);
  report["warnings"] = warnings;
}

}  // namespace shardwright
