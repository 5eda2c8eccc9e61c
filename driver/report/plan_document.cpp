#include "codegen/report.h"
#include "driver/advice/advice.h"
#include "driver/report/sections.h"
#include "shardwright/compiler.h"
#include "support/json.h"

namespace shardwright {

std::string plan_document(const Compilation& compilation, Json advice) {
  Json file = plan_json(compilation);
  Json& report = file["report"];
  // An object copies its members when it grows.
  report.get_ref<Json::object_t&>().reserve(32);
  report["model"] = {{"name", compilation.model.name}, {"batch", compilation.model.batch}};
  report["advice"] = std::move(advice);
  add_memory_and_time(compilation, report);
  add_traffic(compilation, report);
  add_choices(compilation, report);
  add_graph(compilation, report);
  return pretty(file);
}

std::string plan_document(const Compilation& compilation) {
  return plan_document(compilation, advise(compilation, usual_patience()));
}

std::string Compiled::plan() const { return plan_document(internals()); }

}  // namespace shardwright
