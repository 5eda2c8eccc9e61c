#include "serving/batch_sizes.h"

#include <array>

#include "arrays/batch.h"
#include "driver/compile.h"
#include "graph/loading/load.h"
#include "graph/ops/primitive.h"
#include "support/interrupt.h"

namespace shardwright::serving {
namespace {

constexpr std::array<int64_t, 6> kLadder = {1, 8, 32, 128, 512, 2048};
/// Past these a row gets no cheaper, and requests only wait longer for each other.
constexpr int64_t kLargestOnCpus = 512, kLargestOnAccelerators = 8192;

int64_t batch_axis(const TensorType& type) {
  return std::ranges::find_if(type.dims, &Dim::is_batch) - type.dims.begin();
}

bool mixes_samples(const Graph& graph, const Node& node) {
  if (node.op == Op::Argument) return false;
  if (node.op == Op::SampleCount || node.type.batch_axes() > 1) return true;
  const auto has_batch = [&](NodeId id) { return graph[id].type.has_batch(); };
  const bool numbers_places = node.op == Op::Iota || node.op == Op::Random || node.op == Op::RandomBelow;
  // Only a broadcast gives every sample the same.
  if (numbers_places || std::ranges::none_of(node.inputs, has_batch))
    return node.type.has_batch() && node.op != Op::Broadcast;
  if (!node.type.has_batch() || (node.op == Op::Lookup && node.get<attributes::Lookup>().takes_filler)) return true;
  // The samples of each operand must be those of the result, which is when they could be split over devices together.
  const Factors factors = factors_of(graph, node);
  const int64_t samples = factors.result[batch_axis(node.type)];
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (!has_batch(node.inputs[i])) continue;
    if (samples == Factors::kWhole || factors.operands[i][batch_axis(graph[node.inputs[i]].type)] != samples)
      return true;
  }
  return false;
}

/// Nothing for a model that spells its batch out.
std::optional<Model> with_batch(const Model& model, int64_t batch) {
  const auto of_a_row = [](const Model& own) {
    return collect(own.outputs, [&](const Output& output) {
      const TensorType& type = own.graph[output.node].type;
      return type.has_batch_first() ? type.sample_elements() : -1;
    });
  };
  try {
    Model other = load_model(model.text, "model.json", {.batch = batch, .mode = Mode::Predict});
    if (node_that_mixes_samples(other) || of_a_row(other) != of_a_row(model)) return std::nullopt;
    // The weights may have changed it from what the text says.
    for (size_t t = 0; t < model.tables.size(); ++t) other.tables[t].bfloat16 = model.tables[t].bfloat16;
    return other;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::BadInput) throw;
    return std::nullopt;
  }
}

/// A replicated table would choose its exchange by the batch, and with that its arena.
std::vector<Placement> settled_placements(const Compilation& compilation) {
  const Layout& layout = compilation.layout();
  std::vector<Placement> placements = compilation.plan().tables;
  for (size_t t = 0; t < placements.size(); ++t)
    placements[t].exchange = layout.groups[layout.tables[t].group].exchange;
  return placements;
}

bool can_share_state(const Compilation& one, const Compilation& other) {
  const auto of_buffer = [](const StateBuffer& own) { return std::tie(own.name, own.shape, own.sharding, own.dtype); };
  const auto of_group = [](const Group& own) { return std::tie(own.arena, own.tables, own.rows, own.first_line); };
  const auto of_table = [](const TableLayout& own) { return std::tie(own.group, own.first_rows); };
  const auto inputs = [](const Compilation& own) {
    const Batch batch(own.model, own.partitioned.program("predict").program);
    return std::pair(batch.inputs(), batch.row_bytes());
  };
  const Layout &a = one.layout(), &b = other.layout();
  return std::ranges::equal(a.buffers, b.buffers, {}, of_buffer, of_buffer) &&
         std::ranges::equal(a.groups, b.groups, {}, of_group, of_group) &&
         std::ranges::equal(a.tables, b.tables, {}, of_table, of_table) && inputs(one) == inputs(other);
}

Compilation search_plan(const Model& model, const Cluster& cluster, const Names& on_host) {
  Hints hints = model_hints(model);
  for (size_t t = 0; t < model.tables.size(); ++t) {
    Pin& pin = hints.tables[t].pin;
    if (contains(on_host, model.tables[t].name) && pin.storage != StorageKind::Host)
      pin = {.storage = StorageKind::Host};
  }
  return compile_model(model, make_step(model), cluster, hints);
}

}  // namespace

std::optional<NodeId> node_that_mixes_samples(const Model& model) {
  for (const NodeId id : model.graph.needed_for(model.output_nodes())) {
    if (mixes_samples(model.graph, model.graph[id])) return id;
  }
  return std::nullopt;
}

BatchSizes plan_batch_sizes(const Model& model, const Cluster& cluster, const Names& on_host) {
  BatchSizes all;
  if (const std::optional<NodeId> node = node_that_mixes_samples(model)) {
    all.why_apart =
        fmt::format("{} depends on a sample's batch or on its place there", quote(model.graph[*node].scope));
    all.compilations.push_back(search_plan(model, cluster, on_host));
    return all;
  }
  const int64_t most = round_up(cluster.chip.is_cpu() ? kLargestOnCpus : kLargestOnAccelerators, cluster.devices());
  const std::optional<Model> capped = model.batch > most ? with_batch(model, most) : std::nullopt;
  Compilation largest = search_plan(capped ? *capped : model, cluster, on_host);

  Sizes sizes = collect(kLadder, [&](int64_t size) { return round_up(size, cluster.devices()); });
  sort_distinct(sizes);
  for (const int64_t size : sizes) {
    allow_interrupt();
    std::optional<Model> smaller = size < largest.model.batch ? with_batch(model, size) : std::nullopt;
    if (!smaller) continue;
    Compilation compilation = compile_like(largest, std::move(*smaller), settled_placements(largest));
    if (can_share_state(compilation, largest)) all.compilations.push_back(std::move(compilation));
  }
  all.compilations.push_back(std::move(largest));
  return all;
}

}  // namespace shardwright::serving
