#include "driver/kernel_report.h"

#include <map>
#include <optional>
#include <set>

#include "driver/wording.h"
#include "parallel/passes/prepare.h"
#include "parallel/plan/first_layer.h"
#include "parallel/tables/in_shared_memory.h"
#include "support/json.h"
#include "support/text.h"

namespace shardwright {
namespace {

struct KernelUse {
  std::set<std::string> kernels;
  std::set<std::string> left;
  std::optional<std::string> why_exchanged;  ///< Only for tables, and empty where they need no exchange.
};

/// Gathers from short lists, such as of the tables' first rows, cost nothing to speak of.
bool is_heavy(const Instruction& each, const Program& program) {
  using enum Opcode;
  if (each.opcode == Dot || each.opcode == Sort) return true;
  const ArrayType& result = program.types[each.results[0]];
  return (each.opcode == Gather || each.opcode == Scatter) && result.dtype != DType::Int32 && result.shape.size() > 1 &&
         result.shape.back() > 1;
}

std::map<Cause, KernelUse> find_kernel_uses(const Compilation& compilation) {
  constexpr std::string_view kPrefix = "shardwright_";
  Target target = target_for(Platform::Cpu);
  target.shares_memory = true;
  const Program program = prepare_for(compilation.partitioned.step().on(target), target);
  std::map<Cause, KernelUse> uses;
  for_each_instruction(program.body, [&](const Instruction& each, double /*times*/) {
    if (each.opcode == Opcode::Kernel)
      uses[each.cause].kernels.emplace(each.get<details::Kernel>().name.substr(kPrefix.size()));
    if (is_heavy(each, program)) uses[each.cause].left.emplace(stablehlo_name(each.opcode));
  });
  const bool at_owners = layer_at_owners(compilation.step, compilation.plan().dense).has_value();
  for (const Group& group : compilation.layout().groups) {
    uses[cause_of(compilation.model, group)].why_exchanged = compilation.plan().cluster.chip.shared_memory
                                                                 ? why_exchanged(compilation.model, group, at_owners)
                                                                 : "the chip's profile has no shared_memory";
  }
  return uses;
}

}  // namespace

std::string report_kernels(const Compilation& compilation, const std::vector<Cause>* causes, Json& json) {
  if (!compilation.plan().cluster.chip.dialect().for_cpu) return "";
  Json& list = json["kernels"] = Json::array();
  std::vector<Names> rows = {{"work for", "kernels for CPU devices", "left to XLA"}};
  std::string remarks;
  bool any_in_place = false;
  std::vector<std::pair<Cause, KernelUse>> uses;
  std::ranges::move(find_kernel_uses(compilation), std::back_inserter(uses));
  // A long list is cut short, so what lacks a kernel goes first.
  std::ranges::stable_sort(uses, {}, [](const auto& use) {
    return std::pair(use.second.left.empty(), use.first.kind != Cause::Kind::Tables);
  });
  for (const auto& [cause, use] : uses) {
    if (causes != nullptr && !contains(*causes, cause)) continue;
    const Names kernels(use.kernels.begin(), use.kernels.end()), left(use.left.begin(), use.left.end());
    const std::string why = use.why_exchanged.value_or("");
    list.push_back({{"cause", cause.text},
                    {"kernels", kernels},
                    {"left_to_xla", left},
                    {"exchanged_because", why.empty() ? Json() : Json(why)}});
    rows.push_back({printable(cause.text), joined(kernels), joined(left)});
    if (!why.empty())
      remarks += fmt::format("  The rows of {} go through an exchange, since {}.\n", printable(cause.text), why);
    any_in_place = any_in_place || use.why_exchanged == "";
  }
  if (any_in_place)
    remarks += "  pool_rows reads the owners' rows in place. Only devices in several processes send them.\n";
  return rows.size() > 1 ? "\n" + tabulate_some(std::move(rows), "<<<") + remarks : "";
}

}  // namespace shardwright
