#include "driver/advice/proposal.h"

#include "driver/judging.h"
#include "driver/no_fit.h"
#include "graph/loading/load.h"
#include "strategies/storage.h"

namespace shardwright {
namespace {

std::optional<Forecast> forecast_if_fitting(Model model, const Step& step, const Cluster& cluster, const Hints& hints,
                                            bool spills) {
  try {
    const Partitioned best = search_with_storage(model, step, cluster, hints, spills).best;
    if (best.fits()) return forecast_of(best);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::NoFit) throw;
  }
  return std::nullopt;
}

Model patched_model(const Compilation& compilation, const Proposal& proposal) {
  std::string text = compilation.model.text;
  if (proposal.model) {
    Json file = Json::parse(text);
    file.merge_patch(*proposal.model);
    text = one_line(file);
  }
  return load_model(text, "model", {.mode = compilation.model.mode()});
}

}  // namespace

Forecast forecast_of(const Partitioned& plan) {
  return {plan.cost.seconds(),  plan.peak().total(), plan.needed_host_bytes(), product(plan.plan.cluster.shape),
          plan.has_host_tables, is_in_doubt(plan)};
}

std::optional<Forecast> plan_proposal(const Compilation& compilation, const Proposal& proposal) {
  const Cluster& cluster = proposal.cluster ? *proposal.cluster : compilation.plan().cluster;
  try {
    const Model model = patched_model(compilation, proposal);
    const Step step = make_step(model);
    const Hints hints =
        reread_hints(proposal.hints ? one_line(*proposal.hints) : compilation.provenance.hints, model, step, cluster);
    std::optional<Forecast> found;
    if (!outgrows_devices(model, cluster, hints)) found = forecast_if_fitting(model, step, cluster, hints, false);
    if (!found && can_spill(model, cluster, hints)) found = forecast_if_fitting(model, step, cluster, hints, true);
    return found;
  } catch (const Error& error) {
    // A pin or a hint may not suit the change, as a list of devices suits no smaller slice.
    if (error.kind() != ErrorKind::BadInput && error.kind() != ErrorKind::NoFit) throw;
    return std::nullopt;
  }
}

Forecast price_unmoved(const Compilation& compilation, const Proposal& proposal) {
  Model model = patched_model(compilation, proposal);
  for (size_t t = 0; t < model.tables.size(); ++t) model.tables[t].cache_rows = compilation.model.tables[t].cache_rows;
  return forecast_of(partition(model, make_step(model), compilation.plan()));
}

Json hints_file(const Compilation& compilation) {
  const std::string& text = compilation.provenance.hints;
  return text.empty() ? Json{{"format", kHintsFormat}} : Json::parse(text);
}

Json merge_patch_between(const Json& before, const Json& after) {
  if (!before.is_object() || !after.is_object()) return after;
  Json patch = Json::object();
  for (const auto& [key, value] : after.items()) {
    const auto former = before.find(key);
    if (former == before.end()) {
      append_member(patch, key, value);
    } else if (*former != value) {
      append_member(patch, key, merge_patch_between(*former, value));
    }
  }
  for (const auto& member : before.items()) {
    if (!after.contains(member.key())) append_member(patch, member.key(), nullptr);
  }
  return patch;
}

Names declared_names(const std::string& key, const Json& declaration) {
  if (!has_member(declaration, "count")) return {key};
  return collect(first_integers(declaration.at("count").get<int64_t>()), [&](int64_t i) { return with_index(key, i); });
}

bool has_member(const Json& object, const std::string& key) {
  const auto found = object.find(key);
  return found != object.end() && !found->is_null();
}

}  // namespace shardwright
