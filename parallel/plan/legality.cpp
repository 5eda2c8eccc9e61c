#include "parallel/plan/legality.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "graph/source.h"
#include "support/fail.h"

namespace shardwright {
namespace {

/// Whether its values fit 32 bits, given that the host has checked the inputs'.
bool stays_narrow(const Graph& graph, const Node& node) {
  using enum Op;
  constexpr std::array kChoosers = {Argument, Broadcast, ByMode, Concat,       Iota,  Maximum, Minimum,
                                    Pick,     Reshape,   Select, StopGradient, Slice, Take,    Transpose};
  const auto fits = [](double value) { return std::abs(value) <= kInt32Max; };
  if (node.op == Constant) return fits(node.get<attributes::Constant>().value);
  if (node.op == Literal) return std::ranges::all_of(node.get<attributes::Literal>().values, fits);
  if (node.op == Cast) return graph[node.inputs[0]].type.dtype != DType::Float32;
  return contains(kChoosers, node.op);
}

void refuse_wide_integers(const Model& model, const Chip& chip) {
  const Graph& graph = model.graph;
  const auto is_wide = [&](NodeId id) { return graph[id].type.dtype == DType::Int64; };
  const auto refuse = [&](const std::string& what, std::string_view way_out) {
    bad_input("", "{} has no 64-bit integers, and {}; {}, or choose another chip", chip.name, what, way_out);
  };
  for (const NodeId id : model.forward_nodes()) {
    const Node& node = graph[id];
    if (is_wide(id) && !stays_narrow(graph, node))
      refuse(quote(node.scope) + " computes with them", "give it int32 operands");
    if (node.op != Op::Lookup || !is_wide(node.inputs[1])) continue;
    if (const Table& table = model.tables[node.get<attributes::Lookup>().table];
        !table.is_indexed() && table.rows() > kInt32Max) {
      refuse(fmt::format("the table {} has {} rows", quote(table.name), format_count(table.rows())),
             fmt::format("give it at most {}", format_count(kInt32Max)));
    }
  }
  for (size_t input = 0; model.sources && input < model.inputs.size(); ++input) {
    if (model.sources->inputs[input].modulo - 1 <= kInt32Max) continue;
    refuse(fmt::format("the source of {} gives values past 2^31", quote(model.inputs[input].name)),
           "give it a smaller hash or modulo");
  }
  for (const Output& output : model.outputs) {
    if (is_wide(output.node)) refuse(fmt::format("the output {} is int64", quote(output.name)), "cast it to int32");
  }
}

}  // namespace

void check_legality(const Model& model, const Chip& chip) {
  if (chip.refuses.wide_integers) refuse_wide_integers(model, chip);
  for (const Table& table : model.tables) {
    if (table.bfloat16 && chip.refuses.integer_scatters) {
      bad_input("",
                "{} scatters no integers, and the table {} is in bfloat16, which is stored as such; keep it in "
                "float32, or choose another chip",
                chip.name, quote(table.name));
    }
  }
}

}  // namespace shardwright
