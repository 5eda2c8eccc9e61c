#include "graph/analysis/live_rows.h"

#include <algorithm>

namespace shardwright {

const Vocabulary* vocabulary_of(const Model& model, int64_t table) {
  if (!model.sources || !model.sources->of_tables.contains(table)) return nullptr;
  return &model.sources->vocabularies[model.sources->of_tables.at(table)];
}

std::pair<int64_t, int64_t> live_rows(const Model& model, int64_t table, const FilledRows& filled) {
  const int64_t rows = model.tables[table].rows();
  const Vocabulary* vocabulary = vocabulary_of(model, table);
  if (vocabulary == nullptr) return {0, rows};
  return {1, std::min(rows, filled.contains(table) ? 1 + filled.at(table) : vocabulary->size)};
}

std::map<int64_t, int64_t> tables_of_items(const Model& model) {
  std::map<int64_t, int64_t> tables;
  for (size_t i = 0; i < model.graph.size(); ++i) {
    const Node& node = model.graph[static_cast<NodeId>(i)];
    if (node.op != Op::LiveRows) continue;
    const auto& scan = node.get<attributes::Scan>();
    tables[scan.table] = std::max(tables[scan.table], scan.rows);
  }
  return tables;
}

std::optional<NodeId> ranking_behind(const Model& model, NodeId ids) {
  const Node& node = model.graph[ids];
  const auto op = model.ops.find(node.scope);
  if (node.type.dtype != DType::Int32 || op == model.ops.end() || op->second != "top_k") return std::nullopt;
  const std::vector<NodeId> needed = model.graph.needed_for({ids});
  return *std::find_if(needed.rbegin(), needed.rend(), [&](NodeId id) { return model.graph[id].op == Op::TopRows; });
}

void mark_scanned_tables(Model& model) {
  const std::vector<NodeId> trained = model.loss ? model.forward_nodes() : std::vector<NodeId>{};
  for (size_t i = 0; i < model.graph.size(); ++i) {
    const auto id = static_cast<NodeId>(i);
    const Node& node = model.graph[id];
    if (node.op != Op::TopRows && node.op != Op::CountRows && node.op != Op::LogSumRows) continue;
    Table& table = model.tables[node.get<attributes::Scan>().table];
    table.is_scanned = true;
    if (node.op == Op::LogSumRows && table.learns() && std::ranges::binary_search(trained, id)) table.is_swept = true;
  }
}

}  // namespace shardwright
