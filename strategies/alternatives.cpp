#include "strategies/alternatives.h"

#include <algorithm>
#include <set>

#include "strategies/dense/dense_choices.h"
#include "strategies/dense/dense_problem.h"

namespace shardwright {
namespace {

std::vector<Placement> usual_forms(const Table& table, const Candidates& candidates, int64_t devices) {
  std::vector<Placement> forms;
  std::ranges::copy_if(candidates.even_forms, std::back_inserter(forms), &Placement::replicated);
  for (const Exchange exchange : grid_exchanges()) {
    forms.push_back({.exchange = exchange});
    forms.push_back({.row_parts = std::min(table.device_rows(), devices), .exchange = exchange});
    forms.push_back({.column_parts = std::min(table.width(), devices), .exchange = exchange});
  }
  return forms;
}

TensorHint exactly(const NamedTensor& tensor, const Sharding& sharding, const Mesh& mesh) {
  TensorHint hint{tensor.name, tensor.node};
  for (const Sizes& axes : sharding.dims) hint.dims.emplace_back(mesh.names(axes));
  return hint;
}

}  // namespace

TableAlternatives::TableAlternatives(const Model& model, const Step& step, const Partitioned& chosen,
                                     const Hints& hints, const Sizes& thorough)
    : model_(model),
      chosen_(chosen),
      hints_(hints),
      cluster_(chosen.plan.cluster),
      at_owners_(layer_at_owners(step, chosen.plan.dense)),
      cost_(model, step, cluster_, at_owners_),
      open_(keep_split(unpinned_candidates(model, cluster_), step.graph, at_owners_)),
      space_(model, cost_, open_, cluster_, forms_to_try(thorough)),
      state_(SearchState::assigned(space_, chosen.plan.tables, {budget()})) {}

std::vector<std::pair<int64_t, Placement>> TableAlternatives::forms_to_try(const Sizes& thorough) const {
  std::vector<std::pair<int64_t, Placement>> forms;
  for (const Placement& placement : chosen_.plan.tables) forms.emplace_back(forms.size(), placement);
  for (const int64_t t : thorough) {
    for (const Placement& form : usual_forms(model_.tables[t], open_[t], cluster_.devices())) {
      if (allows(model_.tables[t], open_[t], form, cluster_.devices())) forms.emplace_back(t, form);
    }
  }
  return forms;
}

double TableAlternatives::budget() const {
  const int64_t spare = std::max<int64_t>(0, cluster_.memory_bytes() - chosen_.peak().total());
  return SearchState::assigned(space_, chosen_.plan.tables, {INFINITY}).objective().bytes + static_cast<double>(spare) +
         1;
}

bool TableAlternatives::is_usual(int64_t table, const Placement& placement) const {
  return placement.is_even() || std::ranges::any_of(usual_forms(model_.tables[table], open_[table], cluster_.devices()),
                                                    [&](const Placement& form) { return same_form(form, placement); });
}

std::string TableAlternatives::forbidding_hint(int64_t table, const Placement& placement) const {
  const int64_t devices = cluster_.devices();
  const TableHint& hint = hints_.tables[table];
  const Candidates pinned = find_candidates(model_.tables[table], open_[table].limits, hint.pin, cluster_, hint.place);
  if (!allows(model_.tables[table], pinned, placement, devices) ||
      (!pinned.devices.empty() && pinned.devices != placement.all_devices(devices))) {
    return hint.place;
  }
  const auto devices_of = [&](const Placement& some) {
    const Sizes list = some.all_devices(devices);
    return std::set<int64_t>(list.begin(), list.end());
  };
  const auto breaks = [&](const Relation& relation, bool together) {
    if (!contains(relation.tables, table)) return false;
    const std::set<int64_t> own = devices_of(placement);
    return std::ranges::any_of(relation.tables, [&](int64_t other) {
      const std::set<int64_t> others = devices_of(chosen_.plan.tables[other]);
      const bool meet = std::ranges::any_of(own, [&](int64_t device) { return others.contains(device); });
      return other != table && (together ? own != others : meet);
    });
  };
  for (const Relation& relation : hints_.together) {
    if (breaks(relation, true)) return relation.place;
  }
  for (const Relation& relation : hints_.apart) {
    if (breaks(relation, false)) return relation.place;
  }
  return "";
}

std::vector<OtherPlacement> TableAlternatives::others(int64_t table) {
  const double rest = chosen_.cost.seconds() - state_.objective().seconds;
  Assignment own = state_.lift(table);
  std::vector<OtherPlacement> found;
  for (const Option& option : space_.options(table)) {
    if (&option == own.option || !allows(model_.tables[table], open_[table], option.form, cluster_.devices())) continue;
    const auto [assignment, objective] = state_.try_option(table, option);
    found.push_back({assignment.placement, rest + objective.seconds, objective.bytes <= state_.budget(),
                     forbidding_hint(table, assignment.placement)});
  }
  state_.put(table, std::move(own));
  std::stable_sort(found.begin(), found.end(), [](const OtherPlacement& a, const OtherPlacement& b) {
    return std::pair(!a.seems_to_fit, a.seconds) < std::pair(!b.seems_to_fit, b.seconds);
  });
  return found;
}

std::string TableAlternatives::refusal_of(const Trial& trial, int64_t table) const {
  const ExchangeRules& rules = rules_of(trial.exchange);
  const std::optional<Placement> form = rules.form_on(cluster_);
  return form ? rules.refusal(model_.tables[table], open_[table].limits, *form) : "";
}

std::vector<Illegal> TableAlternatives::illegal(int64_t t) const {
  const Table& table = model_.tables[t];
  std::vector<Illegal> found;
  if (table.device_rows() < cluster_.devices()) {
    found.push_back(
        {"more than " + counted(table.device_rows(), "row part"), "it has " + counted(table.device_rows(), "row")});
  }
  if (table.width() < cluster_.devices()) {
    found.push_back(
        {"more than " + counted(table.width(), "column part"), "it has " + counted(table.width(), "column")});
  }
  if (table.needs_whole_rows()) found.push_back({"split columns", std::string(table.why_whole_rows())});
  const auto refuse = [&](std::string what, std::string reason) {
    if (!reason.empty()) found.push_back({std::move(what), std::move(reason)});
  };
  for (const Exchange exchange : grid_exchanges()) {
    const auto refusal = [&](int64_t row_parts, int64_t column_parts) {
      return rules_of(exchange).refusal(table, open_[t].limits,
                                        {.row_parts = row_parts, .column_parts = column_parts, .exchange = exchange});
    };
    if (!refusal(1, 1).empty()) {
      refuse(to_string(exchange), refusal(1, 1));
      continue;
    }
    refuse(to_string(exchange) + " with split rows", refusal(2, 1));
    refuse(to_string(exchange) + " with split columns", refusal(1, 2));
    if (refusal(2, 1).empty() && refusal(1, 2).empty())
      refuse(to_string(exchange) + " with rows and columns split", refusal(2, 2));
  }
  for (const ExchangeRules* rules : all_exchanges()) {
    const std::optional<Placement> form = rules->form_on(cluster_);
    if (form && form->replicated()) refuse("replicated", rules->refusal(table, open_[t].limits, *form));
  }
  for (const Trial* trial : all_trials()) refuse(trial->word(), refusal_of(*trial, t));
  if (open_[t].stays_split) {
    found.push_back({"all but pool with one row part",
                     "its results stay at its owners, which apply the first dense layer to whole sums"});
  }
  return found;
}

Sharding sharding_in(const Step& step, const Plan& plan, NodeId tensor) {
  return shard_node(step.graph, step.graph[tensor], plan.dense[tensor], plan.mesh).result;
}

std::vector<OtherSharding> other_shardings(const Model& model, const Step& step, const Plan& plan, const Hints& hints,
                                           const NamedTensor& tensor) {
  std::vector<TensorHint> held;
  for (const NamedTensor& other : named_tensors(model, step)) {
    if (other.kind == TensorKind::Parameter && other.node != tensor.node)
      held.push_back(exactly(other, sharding_in(step, plan, other.node), plan.mesh));
  }
  const auto own = std::ranges::find(hints.tensors, tensor.node, &TensorHint::node);
  std::ranges::copy_if(hints.tensors, std::back_inserter(held),
                       [&](const TensorHint& hint) { return hint.node != tensor.node; });
  const std::optional<FirstLayer> at_owners = layer_at_owners(step, plan.dense);
  std::vector<OtherSharding> found;
  for (const Sharding& sharding : list_shardings(step.graph[tensor.node].type, plan.mesh)) {
    if (sharding.dims == sharding_in(step, plan, tensor.node).dims) continue;
    std::vector<TensorHint> all = held;
    all.push_back(exactly(tensor, sharding, plan.mesh));
    try {
      DenseSolution solution = DenseProblem(model, step, plan.mesh, plan.cluster, all, at_owners).solve({});
      found.push_back({sharding,
                       {plan.cluster, plan.mesh, plan.tables, std::move(solution.strategies), plan.savings},
                       own != hints.tensors.end() && !own->allows(sharding, plan.mesh) ? own->place : ""});
    } catch (const Error& error) {
      // A slot cannot be split in a way that its update cannot.
      if (error.kind() != ErrorKind::BadInput) throw;
    }
  }
  return found;
}

std::vector<Illegal> illegal_shardings(const TensorType& type, const Mesh& mesh) {
  std::vector<Illegal> found;
  for (int64_t dim = 0; dim < type.rank(); ++dim) {
    for (const int64_t axis : mesh.all_axes()) {
      Sharding sharding = Sharding::replicated(type.rank());
      sharding.dims[dim] = {axis};
      if (divides(type, sharding, mesh)) continue;
      found.push_back({describe(sharding, mesh), fmt::format("{} devices do not divide a dimension of {}",
                                                             mesh.axes[axis].size, type.shape()[dim])});
    }
  }
  return found;
}

}  // namespace shardwright
