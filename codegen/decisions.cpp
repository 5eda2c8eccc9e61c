#include "codegen/decisions.h"

#include "parallel/dense/choices.h"
#include "support/json.h"

namespace shardwright {

Json tensors_json(const Compilation& compilation) {
  const Plan& plan = compilation.plan();
  Json tensors = Json::object();
  for (const StateBuffer& buffer : compilation.layout().buffers) {
    if (!buffer.arena && buffer.tensor == 0)
      append_member(tensors, buffer.name, sharding_json(buffer.sharding, plan.mesh));
  }
  const auto add_held = [&](const auto& named) {
    if (const auto& held = plan.dense[named.node].held) tensors[named.name] = sharding_json(*held, plan.mesh);
  };
  std::ranges::for_each(compilation.model.inputs, add_held);
  std::ranges::for_each(compilation.model.named, add_held);
  return tensors;
}

Json ops_json(const Compilation& compilation) {
  const Step& step = compilation.step;
  const Plan& plan = compilation.plan();
  NodeMap<Strategy> implied = split_batch(step, plan.mesh);
  for (const DenseUpdate& update : step.dense)
    implied[update.after[0]] = implied[update.before[0]] = plan.dense[update.before[0]];
  const Names names = tie_names(step);
  Json ops = Json::object();
  for (size_t t = 0; t < step.ties.size(); ++t) {
    const Strategy& strategy = plan.dense[step.ties[t].leader()];
    if (strategy.at_owners) {
      append_member(ops, names[t], "owners");
    } else if (strategy.axes != implied[step.ties[t].leader()].axes) {
      const Choices<int64_t> roles = axis_roles(step.graph, step.ties[t]);
      Json& words = append_member(ops, names[t], Json::array());
      for (const int64_t role : strategy.axes) words.push_back(word_for(roles, role));
    }
  }
  return ops;
}

Json mesh_json(const Mesh& mesh) {
  Json axes = Json::array();
  for (const MeshAxis& axis : mesh.axes) axes.push_back(Json::array({axis.name, axis.size}));
  return axes;
}

Json sharding_json(const Sharding& sharding, const Mesh& mesh) {
  Json dims = Json::array();
  for (const Sizes& axes : sharding.dims) {
    const Names names = mesh.names(axes);
    dims.push_back(names.empty() ? Json() : (names.size() == 1 ? Json(names[0]) : Json(names)));
  }
  return dims;
}

Json placement_json(const Table& table, const Placement& placement, int64_t device_count) {
  if (placement.replicated()) return "replicated";
  Json pin = {{"row_parts", placement.row_parts},
              {"column_parts", placement.column_parts},
              {"devices", placement.all_devices(device_count)},
              {"exchange", to_string(placement.exchange)}};
  if (table.is_on_host()) pin.update({{"storage", "host"}, {"cache_rows", table.cache_rows}});
  return pin;
}

void note_trial(const Trial* trial, Json& object) {
  if (trial != nullptr) object[trial->word()] = trial->caveat;
}

Json decisions_json(const Compilation& compilation) {
  const Plan& plan = compilation.plan();
  Json file = Json::object();
  // An object copies its members when it grows, and the tables can be large.
  file.get_ref<Json::object_t&>().reserve(20);
  file.update({{"format", kPlanFormat}, {"cluster", plan.cluster.name()}});
  if (!plan.cluster.chip.own_profile.empty()) file["chip"] = Json::parse(plan.cluster.chip.own_profile);
  if (plan.cluster.memory_override) file["memory_bytes"] = *plan.cluster.memory_override;
  if (plan.cluster.host_memory_override) file["host_memory_bytes"] = *plan.cluster.host_memory_override;
  for (const Exchange exchange : plan.cluster.requested) {
    if (rules_of(exchange).form_on(plan.cluster)) file[to_string(exchange)] = true;
  }
  file["mode"] = word_for(modes(), compilation.model.mode());
  file["mesh"] = mesh_json(plan.mesh);
  if (plan.savings.micro_batches > 1) file["micro_batches"] = plan.savings.micro_batches;
  if (!plan.savings.recompute.empty()) file["recompute"] = plan.savings.recompute;
  file["tensors"] = tensors_json(compilation);
  file["ops"] = ops_json(compilation);
  Json& tables = file["tables"] = Json::object();
  for (size_t t = 0; t < plan.tables.size(); ++t) {
    append_member(tables, compilation.model.tables[t].name,
                  {{"sharding", placement_json(compilation.model.tables[t], plan.tables[t], compilation.devices())}});
  }
  return file;
}

}  // namespace shardwright
