// How each table and dense parameter came to its place, and what else it might have had.

#include <tbb/parallel_for.h>

#include <cmath>

#include "codegen/decisions.h"
#include "codegen/report.h"
#include "driver/compile.h"
#include "driver/reasons.h"
#include "driver/report/sections.h"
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

/// A pin that leaves the devices to the search.
Json form_json(const Table& table, const Placement& placement) {
  if (placement.replicated()) return "replicated";
  Json pin = {{"row_parts", placement.row_parts},
              {"column_parts", placement.column_parts},
              {"exchange", to_string(placement.exchange)}};
  if (table.is_on_host()) pin["storage"] = "host";
  return pin;
}

Json tables_json(const Compilation& compilation, const Hints& hints) {
  const Model& model = compilation.model;
  Json list = Json::array();
  if (model.tables.empty()) return list;
  TableAlternatives alternatives(model, compilation.step, compilation.partitioned, hints, {});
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
    if (table.keyed) entry["capacity"] = table.keyed->capacity;
    if (table.is_on_host()) entry["host_rows"] = table.all_rows();
    Json others = Json::array();
    for (const OtherPlacement& other : alternatives.others(t)) {
      if (others.size() == kRunnersUp) break;
      Json& runner = others.emplace_back(Json{{"sharding", form_json(table, other.placement)},
                                              {"step_seconds", rounded(other.seconds)},
                                              {"fits", other.seems_to_fit}});
      if (!other.ruled_out_by.empty()) runner["ruled_out"] = true;
    }
    entry["runners_up"] = std::move(others);
  }
  return list;
}

Json runners_up(const Compilation& compilation, const Hints& hints, const Parameter& parameter) {
  const Plan& plan = compilation.plan();
  std::multimap<double, Json> ranked;
  for (const OtherSharding& other : other_shardings(compilation.model, compilation.step, plan, hints,
                                                    {parameter.name, parameter.node, TensorKind::Parameter})) {
    StepCost cost = price_step(compilation.model, compilation.step, other.plan, compilation.layout());
    cost.hidden_seconds = compilation.partitioned.cost.hidden_seconds;
    const double seconds = cost.seconds();
    Json runner = {{"sharding", sharding_json(other.sharding, plan.mesh)}, {"step_seconds", rounded(seconds)}};
    if (!other.ruled_out_by.empty()) runner["ruled_out"] = true;
    ranked.emplace(seconds, std::move(runner));
  }
  Json best = Json::array();
  for (auto& [seconds, runner] : ranked) {
    if (best.size() < kRunnersUp) best.push_back(std::move(runner));
  }
  return best;
}

Json parameters_json(const Compilation& compilation, const Hints& hints) {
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
  std::vector<Json> others(largest.size());
  tbb::parallel_for(size_t{0}, largest.size(),
                    [&](size_t i) { others[i] = runners_up(compilation, hints, model.dense[largest[i]]); });
  for (size_t i = 0; i < largest.size(); ++i) list[largest[i]]["runners_up"] = std::move(others[i]);
  return list;
}

}  // namespace

void add_choices(const Compilation& compilation, Json& report) {
  Json& groups = report["groups"] = Json::array();
  for (const Group& group : compilation.layout().groups)
    groups.push_back({{"cause", cause_of(compilation.model, group).text}, {"exchange", to_string(group.exchange)}});
  const Hints hints = hints_of(compilation);
  report["tables"] = tables_json(compilation, hints);
  report["parameters"] = parameters_json(compilation, hints);
}

}  // namespace shardwright
