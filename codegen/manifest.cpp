#include "codegen/manifest.h"

#include "codegen/decisions.h"
#include "graph/analysis/live_rows.h"
#include "parallel/ir/composite.h"
#include "support/json.h"

namespace shardwright {
namespace {

constexpr int64_t kManifestFormat = 1;

Json ports_json(const Compilation& compilation, const std::vector<Port>& ports) {
  Json list = Json::array();
  for (const Port& port : ports) {
    Json& entry =
        list.emplace_back(Json{{"role", port.staging ? to_string(port.staging->exchange()) : to_string(port.role)},
                               {"name", port.name},
                               {"dtype", to_string(port.type.dtype)},
                               {"shape", port.type.shape},
                               {"sharding", sharding_json(port.sharding, compilation.plan().mesh)}});
    if (port.role == Role::State) entry["buffer"] = port.index;
    if (port.role == Role::Rate) entry["rates"] = compilation.model.rates;
    if (port.role == Role::LiveRows) {
      for (const auto& [table, least_rows] : tables_of_items(compilation.model))
        entry["tables"].push_back(compilation.model.tables[table].name);
    }
    if (port.row_tile > 0) entry["layout"] = port.layout();
    if (port.staging && port.index == 0) entry["stack"] = port.staging->describe(compilation.model);
    for (int64_t start = 0; const TableIds& ids : port.ids) {
      const int64_t stop = start + compilation.model.input_width(ids.input);
      entry["columns"].push_back({{"table", compilation.model.tables[ids.table].name},
                                  {"input", compilation.model.inputs[ids.input].name},
                                  {"start", std::exchange(start, stop)},
                                  {"stop", stop}});
    }
    for (const InputColumns& input : port.columns) {
      entry["columns"].push_back({{"input", compilation.model.inputs[input.input].name},
                                  {"start", input.start},
                                  {"stop", input.start + input.width}});
    }
  }
  return list;
}

}  // namespace

std::string signature_document(const Compilation& compilation, const Program& program) {
  return one_line({{"name", program.name},
                   {"mesh", mesh_json(program.mesh)},
                   {"arguments", ports_json(compilation, program.arguments)},
                   {"results", ports_json(compilation, program.results)},
                   {"memory_bytes", compilation.partitioned.program(program.name).memory.total()},
                   {"peak_bytes", compilation.partitioned.peak().total()}});
}

std::string manifest_document(const Compilation& compilation) {
  const Layout& layout = compilation.layout();
  Json file = {{"format", kManifestFormat},        {"generator", "shardwright " SHARDWRIGHT_VERSION},
               {"devices", compilation.devices()}, {"mesh", mesh_json(compilation.plan().mesh)},
               {"batch", compilation.model.batch}, {"lanes", layout.lanes},
               {"groups", Json::array()}};
  note_trial(layout.trial(), file);
  for (const Group& group : layout.groups) {
    file["groups"].push_back({{"arena", layout.buffers[layout.arenas[group.arena].first_buffer].name},
                              {"width", group.width},
                              {"exchange", to_string(group.exchange)}});
  }
  for (const SizedProgram& sized : compilation.partitioned.programs) {
    const Program& program = sized.program;
    file["programs"][program.name] = {
        {"file", program.name + ".mlir"},
        {"fingerprint", fmt::format("{:016x}", stable_hash(compilation.stablehlo.at(program.name)))},
        {"arguments", ports_json(compilation, program.arguments)},
        {"results", ports_json(compilation, program.results)}};
  }
  return pretty(file);
}

}  // namespace shardwright
