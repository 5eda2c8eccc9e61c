#include "parallel/traffic.h"

#include <algorithm>
#include <cmath>

namespace shardwright {
namespace {

/// A step's two exchanges have five collectives in each round.
constexpr double kCollectivesPerRound = 5;

/// One device's ids for one table.
struct Demand {
  double most = 0;
  double expected = 0;
  double zipf = INFINITY;  ///< The least skewed of its lookups.
};

std::vector<Demand> demands(const Model& model, int64_t samples) {
  NodeMap<IdStats> stats(model.graph);
  for (const Input& input : model.inputs) stats[input.node] = input.stats;
  std::vector<Demand> result(model.tables.size());
  for (const NodeId id : model.forward_nodes()) {
    const Node& node = model.graph[id];
    if (node.op != Op::Lookup) continue;
    NodeId source = node.inputs[1];
    while (model.graph[source].op == Op::Reshape) source = model.graph[source].inputs[0];
    const TensorType& ids = model.graph[source].type;
    const auto length = static_cast<double>(ids.rank() > 1 ? ids.dims.back().size : 1);
    const double entries =
        static_cast<double>(samples) * static_cast<double>(model.graph[node.inputs[1]].type.sample_elements());
    Demand& demand = result[node.get<attributes::Lookup>().table];
    demand.most += entries;
    demand.expected += entries * stats[source].mean_length.value_or(length) / length;
    demand.zipf = std::min(demand.zipf, stats[source].zipf);
  }
  return result;
}

/// A round costs its latency, and the last one is half empty on average. This balances the two.
void choose_chunk(const Cluster& cluster, const Group& group, double most_rows, GroupTraffic& traffic) {
  const Chip& chip = cluster.chip;
  const auto devices = static_cast<double>(cluster.devices());
  const double busiest = *std::max_element(traffic.rows_per_owner.begin(), traffic.rows_per_owner.end());
  const auto row_bytes =
      static_cast<double>(4 * round_up(group.width * (group.row_cells > 1 ? group.row_cells + 1 : 1), chip.lanes));
  const double row_seconds = 4 * (chip.gather_row_seconds + chip.scatter_row_seconds) + chip.sort_key_seconds +
                             2 * row_bytes / chip.link_bandwidth;
  const double balanced =
      std::sqrt(2 * busiest * kCollectivesPerRound * chip.collective_seconds / (devices * row_seconds));
  const double largest =
      std::max(1.0, std::min(most_rows, std::floor(static_cast<double>(chip.round_bytes) / (devices * row_bytes))));

  // Senders stop together, at the first of them to fill its chunk, so the others fall short by about 2√chunk.
  const auto moved = [](double chunk) { return std::max(chunk - 2 * std::sqrt(chunk), chunk / 2); };
  const double rounds =
      std::max({1.0, std::round(busiest / std::max(balanced, 1.0)), std::ceil(busiest / moved(largest))});
  const double chunk = std::min(largest, std::ceil(std::pow(1 + std::sqrt(1 + busiest / rounds), 2) / 8) * 8);
  traffic.chunk = static_cast<int64_t>(chunk);
  traffic.rounds = chunk >= most_rows ? 1 : static_cast<int64_t>(rounds);
}

}  // namespace

double expected_distinct(double draws, int64_t rows, double zipf) {
  if (draws <= 0) return 0;
  // Ids of about the same rank are about as likely, so they are summed in bands that grow geometrically.
  std::vector<std::pair<double, double>> bands;
  double total = 0;
  for (int64_t start = 0; start < rows;) {
    const int64_t size = zipf == 0 ? rows : std::min(rows - start, start / 4 + 1);
    const double weight = std::pow(static_cast<double>(start) + static_cast<double>(size + 1) / 2, -zipf);
    bands.emplace_back(size, weight);
    total += static_cast<double>(size) * weight;
    start += size;
  }
  double distinct = 0;
  for (const auto& [size, weight] : bands) distinct -= size * std::expm1(draws * std::log1p(-weight / total));
  return distinct;
}

std::vector<GroupTraffic> predict_traffic(const Model& model, const Plan& plan, const Layout& layout) {
  const int64_t devices = plan.mesh.devices();
  const std::vector<Demand> demand = demands(model, ceil_div(model.batch, devices));
  std::vector<GroupTraffic> result;
  for (const Group& group : layout.groups) {
    GroupTraffic traffic{std::vector<double>(group.exchange == Exchange::Fetch ? devices : 1)};
    std::vector<double> most(traffic.rows_per_owner.size());
    for (const int64_t t : group.tables) {
      const Placement& placement = plan.tables[t];
      const int64_t rows = model.tables[t].rows();
      const double per_cell =
          expected_distinct(demand[t].expected, rows, demand[t].zipf) / static_cast<double>(placement.row_parts);
      for (int64_t cell = 0; cell < placement.cells(); ++cell) {
        const int64_t owner = placement.device_of(cell, devices);
        traffic.rows_per_owner[owner] += per_cell;
        most[owner] += std::min(demand[t].most, static_cast<double>(ceil_div(rows, placement.row_parts)));
      }
    }
    choose_chunk(plan.cluster, group, *std::max_element(most.begin(), most.end()), traffic);
    result.push_back(std::move(traffic));
  }
  return result;
}

}  // namespace shardwright
