#include "parallel/tables/scans/cost.h"

#include <cmath>

#include "parallel/blocks/scanning.h"

namespace shardwright {
namespace {

/// About what XLA makes of a block's work.
constexpr double kLaunchesOfABlock = 8;

/// One pass over the rows, in which each pair of a query and a row is in that many `matmuls`.
void add_pass(const CostContext& context, const GroupShape& group, double rows, double queries, double matmuls,
              Usage& usage) {
  usage[flops_in(context.model.matmuls)] += 2 * matmuls * queries * rows * static_cast<double>(group.key.width);
  store(rows * group.row_bytes, usage);
  // The kernels keep the scores in a cache.
  if (context.chip.is_cpu()) return;
  usage[Resource::GatheredRows] += rows * group.lines;
  store(matmuls * queries * rows * kWord, usage);
  const auto block = static_cast<double>(rows_of_a_block(context.chip.dialect(), kInt32Max));
  if (context.chip.launch_seconds > 0)
    usage[Resource::Launches] +=
        kLaunchesOfABlock * rows / block * std::max(1.0, queries / kQueriesOfAnAcceleratorBlock);
}

}  // namespace

double rows_to_scan(const Table& table, const Placement& placement, int64_t devices) {
  int64_t cells = ceil_div(placement.cells(), devices);
  std::map<int64_t, int64_t> of_devices;
  for (const int64_t device : placement.devices) cells = std::max(cells, ++of_devices[device]);
  return static_cast<double>(cells * ceil_div(table.device_rows(), placement.row_parts));
}

Usage scan_usage(const CostContext& context, const GroupShape& group, const std::vector<ScanDemand>& scans, double rows,
                 double latencies) {
  Usage usage;
  if (rows <= 0) return usage;
  const bool replicates = group.key.traits().replicates;
  const auto samples = static_cast<double>(context.local_batch), width = static_cast<double>(group.key.width);
  const double senders = replicates ? 1 : static_cast<double>(context.devices);
  const double sweeps = group.key.swept ? (context.model.clip_norm > 0 ? 2 : 1) : 0;
  for (const ScanDemand& scan : scans) {
    const double queries = senders * samples * scan.expected, room = senders * samples * scan.queries;
    const double returned = scan.k > 0 ? 2 * scan.k : width + 1;
    add_pass(context, group, rows, queries, scan.k > 0 ? 1 : 2, usage);
    if (scan.k == 0) add_pass(context, group, sweeps * rows, queries, 2, usage);
    usage[Resource::GatheredRows] += 2 * room;
    store(2 * room * (group.row_bytes + returned * kWord), usage);
    if (scan.k > 0 && !context.chip.is_cpu()) {
      const auto block = static_cast<double>(rows_of_a_block(context.chip.dialect(), kInt32Max, std::llround(scan.k)));
      usage[Resource::SortedKeys] += queries * (rows / block * (2 * std::sqrt(block * scan.k) + scan.k) + scan.k);
    }
    if (replicates) continue;
    context.all_gather.charge(3 * latencies, room / senders * (width + 2 + scan.left_out) * kWord, usage);
    context.all_to_all.charge(2 * latencies, room * returned * kWord, usage);
  }
  if (sweeps == 0) return usage;
  store(rows * (3 * group.row_bytes + group.slot_bytes), usage);
  if (!context.chip.is_cpu()) {
    usage[Resource::GatheredRows] += rows * group.updated_lines;
    usage[Resource::ScatteredRows] += rows * group.updated_lines;
  }
  const double blocks = std::ceil(rows / static_cast<double>(rows_of_a_block(context.chip.dialect(), kInt32Max)));
  if (replicates) context.all_reduce.charge(sweeps * blocks * latencies, sweeps * rows * width * kWord, usage);
  return usage;
}

}  // namespace shardwright
