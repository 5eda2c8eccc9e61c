#include "parallel/tables/demand.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <tuple>

#include "graph/ops/scans.h"
#include "parallel/tables/tiny_lookups.h"

namespace shardwright {
namespace {

struct Skew {
  double distinct = 0;
  double hottest = 0;
};

Skew skew_of(double draws, int64_t rows, double zipf) {
  if (draws <= 0) return {};
  const std::vector<IdBand> bands = id_bands(rows, zipf);
  Skew skew{.hottest = bands[0].share};
  for (const auto& [ids, share] : bands) skew.distinct -= ids * std::expm1(draws * std::log1p(-share));
  return skew;
}

/// The node that the ids are, but for their shape.
NodeId source_of_ids(const Graph& graph, NodeId ids) {
  while (graph[ids].op == Op::Reshape) ids = graph[ids].inputs[0];
  return ids;
}

/// The share of them that is expected not to be padding.
double real_share(const Graph& graph, const NodeMap<IdStats>& stats, NodeId ids) {
  const NodeId source = source_of_ids(graph, ids);
  const TensorType& type = graph[source].type;
  const auto length = static_cast<double>(type.rank() > 1 ? type.dims.back().size : 1);
  return stats[source].mean_length.value_or(length) / length;
}

ScanDemand demand_of_scan(const Graph& graph, const NodeMap<IdStats>& stats, const Node& node) {
  const TensorType& type = graph[node.inputs[ScanQueries]].type;
  const auto queries = static_cast<double>(type.sample_elements()) / static_cast<double>(type.dims.back().size);
  if (node.op == Op::LogSumRows) return {queries, queries * real_share(graph, stats, node.inputs[ScanIds]), 0, 0};
  const int64_t left_out = node.inputs.size() > ScanIds ? graph[node.inputs[ScanIds]].type.dims.back().size : 0;
  return {queries, queries, static_cast<double>(left_out),
          static_cast<double>(std::max<int64_t>(node.get<attributes::Scan>().rows, 1))};
}

}  // namespace

std::vector<IdBand> id_bands(int64_t rows, double zipf) {
  std::vector<IdBand> bands;
  double total = 0;
  for (int64_t start = 0; start < rows;) {
    const int64_t size = zipf == 0 ? rows : std::min(rows - start, start / 4 + 1);
    const double weight = std::pow(static_cast<double>(start) + static_cast<double>(size + 1) / 2, -zipf);
    bands.push_back({static_cast<double>(size), weight});
    total += static_cast<double>(size) * weight;
    start += size;
  }
  for (IdBand& band : bands) band.share /= total;
  return bands;
}

int64_t bag_length(const Graph& graph, const Node& lookup) {
  return lookup.get<attributes::Lookup>().pooling == Pooling::None ? 1 : graph[lookup.inputs[1]].type.dims.back().size;
}

LookupFusions fuse_lookups(const Graph& graph, const std::vector<NodeId>& nodes,
                           const std::optional<FirstLayer>& at_owners) {
  LookupFusions result{{}, NodeMap<int64_t>(graph), NodeMap<int64_t>(graph)};
  std::map<NodeId, FusedLookups> lookups;
  for (const NodeId id : nodes) {
    const Node& node = graph[id];
    int64_t& stage = result.stages[id];
    for (const NodeId input : node.inputs) stage = std::max(stage, result.stages[input]);
    // The owners also compute the features' gradient, even where it depends on no lookup.
    if (at_owners && id > at_owners->product && node.op == Op::Einsum &&
        node.inputs[1] == graph[at_owners->product].inputs[1])
      stage = std::max(stage, result.stages[at_owners->product]);
    if (node.op == Op::LookupWeightGradient) lookups[node.inputs[0]].learner = node.inputs[0];
    if (node.op != Op::Lookup) continue;
    const auto& lookup = node.get<attributes::Lookup>();
    lookups[id] = {
        .stage = ++stage,
        .takes_max = lookup.combiner == Combiner::Max,
        .clips = lookup.max_norm > 0,
        .weighted = lookup.weighted || lookup.combiner == Combiner::Mean || lookup.combiner == Combiner::Sqrtn,
        .quantization = lookup.quantization,
        .touches = lookup.touches};
  }
  if (at_owners) {
    for (const FirstLayer::Part& part : at_owners->lookups) lookups[part.node].units = at_owners->units;
  }
  std::set<FusedLookups> distinct;
  for (const auto& [id, fusion] : lookups) distinct.insert(fusion);
  result.all.assign(distinct.begin(), distinct.end());
  for (const auto& [id, fusion] : lookups)
    result.of[id] = std::lower_bound(result.all.begin(), result.all.end(), fusion) - result.all.begin();
  return result;
}

std::vector<TableDemand> find_demand(const Model& model, const Step& step, const LookupFusions& fusions,
                                     const Chip& chip, int64_t local_batch) {
  const Graph& graph = step.graph;
  NodeMap<IdStats> stats(graph);
  for (const Input& input : model.inputs) stats[input.node] = input.stats;
  std::vector<NodeId> lookups = step.nodes;
  std::erase_if(lookups, [&](NodeId id) { return graph[id].op != Op::Lookup; });
  const auto matmul_rows = [&](NodeId id) {
    return rows_of_matmul(model, graph, graph[id], fusions.all[fusions.of[id]], chip, local_batch);
  };
  // Only lookups that agree in these can come to share a stack.
  const auto kind_of = [&](NodeId id) {
    return std::pair(graph[id].type.dims.back().size, graph[id].get<attributes::Lookup>().combiner);
  };
  std::map<std::pair<int64_t, Combiner>, std::set<int64_t>> lengths, lengths_of_others;
  for (const NodeId id : lookups) {
    lengths[kind_of(id)].insert(bag_length(graph, graph[id]));
    if (!matmul_rows(id)) lengths_of_others[kind_of(id)].insert(bag_length(graph, graph[id]));
  }

  std::vector<TableDemand> result(model.tables.size());
  std::vector<double> least_zipf(model.tables.size(), INFINITY);
  for (const NodeId id : lookups) {
    const Node& node = graph[id];
    const auto& lookup = node.get<attributes::Lookup>();
    const int64_t width = model.tables[lookup.table].width();
    TableDemand& demand = result[lookup.table];
    auto fusion = std::find_if(demand.fusions.begin(), demand.fusions.end(),
                               [&](const FusedDemand& other) { return other.number >= fusions.of[id]; });
    if (fusion == demand.fusions.end() || fusion->number != fusions.of[id])
      fusion = demand.fusions.insert(fusion, {fusions.of[id]});
    const auto entries = static_cast<double>(graph[node.inputs[1]].type.sample_elements());
    const double results = static_cast<double>(node.type.sample_elements()) / static_cast<double>(width);
    fusion->entries += entries;
    fusion->results += results;
    demand.entries += entries;
    demand.results += results;
    const bool has_places = lookup.pooling == Pooling::Fields || lookup.pooling == Pooling::Sequence;
    if (has_places || lengths[kind_of(id)].size() > 1) demand.ragged += entries;
    if (const std::optional<int64_t> rows = matmul_rows(id)) {
      demand.tiny.rows += static_cast<double>(*rows);
      demand.tiny.entries += entries;
      demand.tiny.weights += results * static_cast<double>(*rows);
    } else if (has_places || lengths_of_others[kind_of(id)].size() > 1) {
      demand.tiny.others_ragged += entries;
    }

    demand.expected += entries * real_share(graph, stats, node.inputs[1]);
    least_zipf[lookup.table] = std::min(least_zipf[lookup.table], stats[source_of_ids(graph, node.inputs[1])].zipf);
  }
  for (const NodeId id : step.nodes) {
    const Node& node = graph[id];
    if (node.op == Op::TopRows || node.op == Op::CountRows || node.op == Op::LogSumRows)
      result[node.get<attributes::Scan>().table].scans.push_back(demand_of_scan(graph, stats, node));
  }
  std::map<std::tuple<double, int64_t, double>, Skew> known;
  for (size_t t = 0; t < result.size(); ++t) {
    const std::tuple key(result[t].expected * static_cast<double>(local_batch), model.tables[t].rows(), least_zipf[t]);
    const auto [skew, is_new] = known.try_emplace(key);
    if (is_new) skew->second = std::apply(skew_of, key);
    result[t].distinct = skew->second.distinct;
    const std::tuple of_all(result[t].expected * static_cast<double>(model.batch), model.tables[t].rows(),
                            least_zipf[t]);
    if (!known.contains(of_all)) known[of_all] = std::apply(skew_of, of_all);
    result[t].all_distinct = known[of_all].distinct;
    result[t].hottest = skew->second.hottest;
    result[t].zipf = least_zipf[t];
  }
  return result;
}

double expected_distinct(double draws, int64_t rows, double zipf) { return skew_of(draws, rows, zipf).distinct; }

std::vector<TableLimits> find_table_limits(const Model& model) {
  std::vector<TableLimits> limits(model.tables.size());
  for (size_t id = 0; id < model.graph.size(); ++id) {
    const Node& node = model.graph[static_cast<NodeId>(id)];
    if (node.op != Op::Lookup) continue;
    const auto& lookup = node.get<attributes::Lookup>();
    limits[lookup.table].takes_max |= lookup.combiner == Combiner::Max;
    limits[lookup.table].is_measured = model.loss && model.clip_norm > 0 && model.tables[lookup.table].learns();
    limits[lookup.table].clips |= lookup.max_norm > 0;
    for (size_t i = 1; i < node.inputs.size(); ++i)
      limits[lookup.table].computes_ids |= !host_input(model, node.inputs[i]);
  }
  return limits;
}

}  // namespace shardwright
