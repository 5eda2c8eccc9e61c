#include "parallel/tables/exchanges/sparsecore/rules.h"

#include <bit>
#include <cmath>

#include "support/text.h"

namespace shardwright {

std::optional<Placement> SparseCoreRules::form_on(const Cluster& cluster) const {
  const int64_t cores = cluster.devices() * cluster.chip.sparsecores;
  if (!cluster.requested.contains(traits.kind) || !std::has_single_bit(static_cast<std::uint64_t>(cores)))
    return std::nullopt;
  return Placement{.row_parts = cores, .exchange = traits.kind, .cores = cluster.chip.sparsecores};
}

void require_sparsecore(const Cluster& cluster, const std::string& place) {
  if (kSparseCoreRules.form_on(cluster)) return;
  if (!cluster.requested.contains(Exchange::SparseCore))
    bad_input(place, "SparseCore is used only on request; give --sparsecore");
  if (cluster.chip.sparsecores == 0) {
    Names chips;
    for (const Chip& chip : built_in_chips()) {
      if (chip.sparsecores > 0) chips.push_back(chip.name);
    }
    bad_input(place, "{} has no SparseCore; choose a slice of {}", cluster.chip.name, list_words(chips));
  }
  bad_input(place, "{} has {} SparseCores, and their number must be a power of two; choose another slice",
            cluster.name(), cluster.devices() * cluster.chip.sparsecores);
}

std::string SparseCoreRules::refusal(const Table& table, const TableLimits& limits, const Placement& form) const {
  if (table.is_indexed()) return "it takes neither keys nor rows from host memory";
  if (table.is_scanned) return "top_k and catalog_softmax read its rows with the TensorCores";
  if (limits.is_measured) return "it never shows a row's gradient, and clip_norm needs its norm";
  if (has_row_state(table.optimizer))
    return "rowwise_adagrad keeps a number for each row, and its slots are as wide as rows";
  if (!table.optimizer.lazy)
    return "an optimizer that is not lazy moves all rows, and it updates only those that were read";
  if (table.optimizer.decouples_decay)
    return "it takes one rate, and decoupled decay needs Adam's without its correction";
  if (table.optimizer.epsilon_after_correction)
    return "it takes one rate, and epsilon_after_correction needs Adam's correction beside it";
  if (table.optimizer.rate_decay > 0) return "it does not know the step, which learning_rate_decay needs";
  if (table.bfloat16) return "it holds tables in float32 only";
  if (table.quantization) return "it would round quantized rows in its own way";
  if (limits.takes_max) return "it pools by sums, and cannot take a max";
  if (limits.clips) return "it cannot apply max_norm";
  if (limits.computes_ids)
    return "the host needs its ids, weights and fields as whole inputs, and the model computes or cuts some";
  if (table.rows() >= form.row_parts) return "";
  return fmt::format("each of the {} cores needs a row, and the table has {}", format_count(form.row_parts),
                     format_count(table.rows()));
}

Share SparseCoreRules::share(const CostContext& context, const Table& table, const TableDemand& demand,
                             const Placement& placement) const {
  const auto samples = static_cast<double>(context.local_batch);
  const auto cores = static_cast<double>(placement.cores);
  const double ids = samples * demand.expected;
  return {&demand,
          {.pieces = samples * demand.entries,
           .results = samples * demand.results,
           .ids = ids,
           .distinct = cores * expected_distinct(ids / cores, table.rows(), demand.zipf)}};
}

std::pair<double, double> SparseCoreRules::rounds(const CostContext&, const GroupShape&, const GroupLoad&, bool) const {
  return {1, 1};
}

/// Each id moves a row between its bag and a buffer of distinct rows, and each of those is read, or updated, by its
/// owner.
Usage SparseCoreRules::usage(const CostContext& context, const GroupShape& group, const GroupLoad& load, double,
                             double rounds) const {
  const EvenLoad& even = load.even;
  Usage usage;
  const double passes = group.learns ? 2 : 1;
  const double row_bytes = kWord * static_cast<double>(group.key.width);
  const double lines =
      passes * (even.ids + even.distinct) * group.lines + (group.learns ? 2 * even.distinct * group.updated_lines : 0);
  usage[Resource::OffloadedRows] += lines;
  usage[Resource::MemoryBytes] += lines / group.lines * row_bytes + passes * 3 * kWord * even.ids;
  store(passes * (even.results * (row_bytes + group.row_bytes) + even.distinct * row_bytes), usage);
  context.all_to_all.charge(2 * passes * std::min(rounds, 1.0), passes * even.distinct * (kWord + row_bytes), usage);
  return usage;
}

double SparseCoreRules::temporary_bytes(const CostContext&, const GroupShape& group, const GroupLoad& load) const {
  const EvenLoad& even = load.even;
  return kWord * (3 * even.pieces +
                  (3 * kPartitionHeadroom * even.distinct + 2 * even.results) * static_cast<double>(group.key.width));
}

std::pair<double, double> SparseCoreRules::owner_bytes(const CostContext& context, const GroupShape& group,
                                                       const GroupLoad& load) const {
  const auto width = static_cast<double>(group.key.width);
  const double rows = load.even.distinct / static_cast<double>(context.devices);
  return {rows * kWord * (group.learns ? 2 + width : 1), rows * kWord * width};
}

Messages SparseCoreRules::messages(const GroupTraffic& traffic, double) const {
  return {{{"ids_and_gradient_rows", std::round(traffic.even.distinct)}},
          {{"rows", std::round(traffic.even.distinct)}}};
}

}  // namespace shardwright
