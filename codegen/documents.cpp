#include "codegen/documents.h"

#include <algorithm>
#include <cmath>

#include "codegen/stablehlo.h"
#include "parallel/constants.h"
#include "support/json.h"

namespace shardwright {
namespace {

constexpr int64_t kManifestFormat = 1;
constexpr int64_t kDeviceFormat = 1;

/// Predictions are not that precise, and the last digits could differ between maths libraries.
double rounded(double value) { return std::stod(fmt::format("{:.6g}", value)); }

Json mesh_json(const Mesh& mesh) {
  Json axes = Json::array();
  for (const MeshAxis& axis : mesh.axes) axes.push_back(Json::array({axis.name, axis.size}));
  return axes;
}

/// For each dimension: null, a mesh axis, or a list of them.
Json sharding_json(const Sharding& sharding, const Mesh& mesh) {
  Json dims = Json::array();
  for (const Sizes& axes : sharding.dims) {
    Json names;
    for (const int64_t axis : axes) names.push_back(mesh.axes[axis].name);
    dims.push_back(axes.size() == 1 ? names[0] : names);
  }
  return dims;
}

Json placement_json(const Placement& placement, int64_t device_count) {
  if (placement.replicated) return "replicated";
  Sizes devices = first_integers(placement.cells());
  for (int64_t& cell : devices) cell = placement.device_of(cell, device_count);
  return {{"row_parts", placement.row_parts},
          {"column_parts", placement.column_parts},
          {"devices", devices},
          {"exchange", "fetch"}};
}

Json memory_json(const MemoryUse& memory) {
  return {{"tables", memory.tables},
          {"optimizer_state", memory.optimizer_state},
          {"dense_weights", memory.dense_weights},
          {"inputs_and_outputs", memory.inputs_and_outputs},
          {"temporaries", memory.temporaries}};
}

Json collectives_json(const Program& program) {
  Json list = Json::array();
  for (const CollectiveUse& use : list_collectives(program)) {
    list.push_back({{"op", stablehlo_name(use.opcode)},
                    {"bytes", std::llround(use.bytes)},
                    {"predicted_times", std::llround(use.times)},
                    {"cause", use.cause}});
  }
  return list;
}

Json report_json(const Compilation& compilation) {
  const Partitioned& partitioned = compilation.partitioned;
  const Cluster& cluster = compilation.plan().cluster;
  Json report = {{"fits", partitioned.fits()},
                 {"predicted",
                  {{"step_seconds", rounded(partitioned.step().seconds)},
                   {"memory_bytes", partitioned.peak().total()},
                   {"capacity_bytes", cluster.memory_bytes()}}},
                 {"devices", Json::array()}};
  for (const int64_t bytes : table_bytes_by_device(compilation)) {
    report["devices"].push_back(
        {{"device", report["devices"].size()}, {"memory_bytes", partitioned.peak().total()}, {"table_bytes", bytes}});
  }
  for (const PricedProgram& priced : partitioned.programs) {
    report["programs"][priced.program.name] = {{"seconds", rounded(priced.seconds)},
                                               {"memory_bytes", priced.memory.total()},
                                               {"memory", memory_json(priced.memory)}};
  }
  return report;
}

Json ports_json(const Compilation& compilation, const std::vector<Port>& ports) {
  Json list = Json::array();
  for (const Port& port : ports) {
    Json& entry = list.emplace_back(Json{{"role", to_string(port.role)},
                                         {"name", port.name},
                                         {"dtype", to_string(port.type.dtype)},
                                         {"shape", port.type.shape},
                                         {"sharding", sharding_json(port.sharding, compilation.plan().mesh)}});
    if (port.role == Role::State) entry["buffer"] = port.index;
    for (const InputColumns& input : port.columns) {
      entry["columns"].push_back({{"input", compilation.model.inputs[input.input].name},
                                  {"start", input.start},
                                  {"stop", input.start + input.width}});
    }
  }
  return list;
}

Json range_json(const Range& range) { return {range.start, range.stop, range.step}; }

Json exchange_json(const Compilation& compilation, size_t group, int64_t device) {
  const Exchange exchange = compilation.layout().groups[group].exchange;
  const GroupTraffic& traffic = compilation.partitioned.traffic[group];
  Json entry = {{"group", group}, {"exchange", to_string(exchange)}};
  if (exchange == Exchange::AllReduce) {
    entry["sends"] = entry["receives"] = {{"gradient_rows", compilation.layout().groups[group].rows[device]}};
    return entry;
  }
  Sizes rows;
  for (const double expected : traffic.rows_per_owner) rows.push_back(std::llround(expected));
  entry["chunk_rows"] = traffic.chunk;
  entry["predicted_rounds"] = traffic.rounds;
  if (exchange == Exchange::AllGather) {
    entry["sends"] = {{"gradient_rows_to_each_device", rows[0]}};
    entry["receives"] = {{"gradient_rows_from_each_device", rows[0]}};
  } else {
    entry["sends"] = {{"ids_and_gradient_rows_by_device", rows}, {"rows_to_each_device", rows[device]}};
    entry["receives"] = {{"rows_by_device", rows}, {"ids_and_gradient_rows_from_each_device", rows[device]}};
  }
  return entry;
}

}  // namespace

Sizes table_bytes_by_device(const Compilation& compilation) {
  Sizes bytes(compilation.devices());
  for (int64_t device = 0; device < compilation.devices(); ++device) {
    for (const Shard& shard : shards_on(compilation.model, compilation.plan(), compilation.layout(), device)) {
      bytes[device] += shard.cell.rows.size() * shard.cell.columns.size() * byte_width(DType::Float32);
    }
  }
  return bytes;
}

std::string report_document(const Compilation& compilation) { return one_line(report_json(compilation)); }

std::string plan_document(const Compilation& compilation) {
  const Plan& plan = compilation.plan();
  Json file = {{"format", kPlanFormat}, {"cluster", plan.cluster.name()}};
  if (!plan.cluster.chip.own_profile.empty()) file["chip"] = Json::parse(plan.cluster.chip.own_profile);
  if (plan.cluster.memory_override) file["memory_bytes"] = *plan.cluster.memory_override;
  file["mode"] = word_for(modes(), compilation.model.mode());
  file["mesh"] = mesh_json(plan.mesh);
  Json tensors = Json::object();
  for (const StateBuffer& buffer : compilation.layout().buffers) {
    if (!buffer.arena && buffer.tensor == 0)
      append_member(tensors, buffer.name, sharding_json(buffer.sharding, plan.mesh));
  }
  Json tables = Json::object();
  for (size_t t = 0; t < plan.tables.size(); ++t) {
    append_member(tables, compilation.model.tables[t].name,
                  {{"sharding", placement_json(plan.tables[t], compilation.devices())}});
  }
  Json report = report_json(compilation);
  const PricedProgram& step = compilation.partitioned.step();
  Json& work = report["work"] = Json::array();
  for (const Work& item : step.work) {
    work.push_back({{"cause", item.cause},
                    {"resource", to_string(item.resource)},
                    {"amount", rounded(item.amount)},
                    {"seconds", rounded(price(item, plan.cluster))}});
  }
  report["collectives"] = collectives_json(step.program);
  file.get_ref<Json::object_t&>().reserve(file.size() + 3);
  file["tensors"] = std::move(tensors);
  file["tables"] = std::move(tables);
  file["report"] = std::move(report);
  return pretty(file);
}

std::string manifest_document(const Compilation& compilation) {
  const Layout& layout = compilation.layout();
  Json file = {{"format", kManifestFormat},        {"generator", "shardwright " SHARDWRIGHT_VERSION},
               {"devices", compilation.devices()}, {"mesh", mesh_json(compilation.plan().mesh)},
               {"batch", compilation.model.batch}, {"lanes", layout.lanes},
               {"groups", Json::array()}};
  for (const Group& group : layout.groups) {
    file["groups"].push_back({{"arena", layout.buffers[layout.arenas[group.arena].first_buffer].name},
                              {"width", group.width},
                              {"exchange", to_string(group.exchange)}});
  }
  for (const PricedProgram& priced : compilation.partitioned.programs) {
    const Program& program = priced.program;
    file["programs"][program.name] = {
        {"file", program.name + ".mlir"},
        {"fingerprint", fmt::format("{:016x}", stable_hash(compilation.stablehlo.at(program.name)))},
        {"arguments", ports_json(compilation, program.arguments)},
        {"results", ports_json(compilation, program.results)}};
  }
  return pretty(file);
}

std::string device_document(const Compilation& compilation, int64_t device) {
  const Model& model = compilation.model;
  const Layout& layout = compilation.layout();
  const std::vector<Shard> shards = shards_on(model, compilation.plan(), layout, device);
  Json tables = Json::array();
  for (const Shard& shard : shards) {
    tables.push_back({{"table", model.tables[shard.table].name},
                      {"rows", range_json(shard.cell.rows)},
                      {"columns", range_json(shard.cell.columns)},
                      {"group", layout.tables[shard.table].group},
                      {"first_row", shard.first_row}});
  }
  Json tensors = Json::object();
  for (const StateBuffer& buffer : layout.buffers) {
    if (buffer.arena || buffer.tensor > 0) continue;
    Json& slices = append_member(tensors, buffer.name, Json::array());
    for (const Range& range : dense_slices(buffer, compilation.plan().mesh, device))
      slices.push_back(range_json(range));
  }
  Json exchanges = Json::array();
  for (size_t group = 0; group < layout.groups.size(); ++group)
    exchanges.push_back(exchange_json(compilation, group, device));
  Json constants = Json::object();
  const std::vector<ConstantType> types = constant_types(compilation.plan(), layout);
  const std::vector<Sizes> values = device_constants(types, layout, shards, device);
  for (size_t i = 0; i < types.size(); ++i) constants[types[i].name] = values[i];
  return pretty({{"format", kDeviceFormat},
                 {"device", device},
                 {"tables", std::move(tables)},
                 {"tensors", std::move(tensors)},
                 {"exchanges", std::move(exchanges)},
                 {"collectives", collectives_json(compilation.partitioned.step().program)},
                 {"constants", std::move(constants)}});
}

}  // namespace shardwright
