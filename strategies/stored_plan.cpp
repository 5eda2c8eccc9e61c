#include "strategies/stored_plan.h"

#include <unordered_map>

#include "strategies/dense.h"
#include "strategies/pins.h"

namespace shardwright {
namespace {

Cluster read_cluster(const Field& file) {
  const Field name = file.required("cluster");
  const std::string text = name.text();
  const size_t colon = text.rfind(':');
  if (colon == std::string::npos) name.refuse("it must be CHIP:SHAPE, such as v5e:2x4");
  const std::optional<Field> own = file.optional("chip");
  Cluster cluster = make_cluster(own ? read_own_chip(*own) : built_in_chip(text.substr(0, colon), file.place()),
                                 text.substr(colon + 1), file.place());
  if (const auto memory = file.optional("memory_bytes")) cluster.memory_override = memory->integer(1, kInt64Max);
  return cluster;
}

Placement read_placement(const Field& entry, const Table& table, const Cluster& cluster) {
  const Field sharding = entry.required("sharding");
  const Pin pin = read_pin(sharding);
  if (pin.kind == PinKind::Replicated) return {.replicated = true};
  if (!pin.row_parts || !pin.column_parts || pin.devices.empty()) {
    sharding.refuse("a plan says \"replicated\", or gives row_parts, column_parts and devices");
  }
  const Grid grid = find_candidates(table, pin, cluster, entry.place()).grids[0];
  return Placement::grid(grid.row_parts, grid.column_parts, pin.devices, cluster.devices());
}

void check_dense_part(const Field& file, const Mesh& mesh) {
  const std::vector<Field> axes = file.required("mesh").items();
  const std::vector<Field> axis = axes.size() == 1 ? axes[0].items() : std::vector<Field>{};
  if (axis.size() != 2 || axis[1].integer(1, kMostDevices) != mesh.devices()) {
    file.required("mesh").refuse(
        fmt::format("this release runs one axis of all {} devices, so compile the model again", mesh.devices()));
  }
  for (const auto& [name, sharding] : file.required("tensors").members()) {
    for (const Field& dim : sharding.items()) {
      if (!dim.is_null()) sharding.refuse("this release replicates dense parameters, so compile the model again");
    }
  }
}

}  // namespace

Mode read_plan_mode(const Field& file) {
  file.check_format(kPlanFormat);
  file.allow_keys({"format", "cluster", "chip", "memory_bytes", "mode", "mesh", "tensors", "tables", "report"});
  return file.required("mode").choice(modes());
}

Plan read_plan(const Field& file, const Model& model, const Step& step) {
  Plan plan = data_parallel_plan(step.graph, read_cluster(file));
  check_dense_part(file, plan.mesh);
  std::unordered_map<std::string, size_t> unplaced;
  for (size_t t = 0; t < model.tables.size(); ++t) unplaced.emplace(model.tables[t].name, t);
  plan.tables.resize(model.tables.size());
  for (const auto& [name, entry] : file.required("tables").members()) {
    const auto table = unplaced.extract(name);
    if (!table)
      bad_input(file.place(), "it places the table {}, which the model does not have; compile the model again",
                quote(name));
    plan.tables[table.mapped()] = read_placement(entry.at(fmt::format("{}: tables {}", file.place(), quote(name))),
                                                 model.tables[table.mapped()], plan.cluster);
  }
  for (const Table& table : model.tables) {
    if (unplaced.contains(table.name))
      bad_input(file.place(), "it does not place the table {}; compile the model again", quote(table.name));
  }
  return plan;
}

}  // namespace shardwright
