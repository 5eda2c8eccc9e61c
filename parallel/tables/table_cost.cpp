#include "parallel/tables/table_cost.h"

#include <algorithm>
#include <cmath>

#include "graph/optimizers/update.h"

namespace shardwright {
namespace {

using enum Resource;

constexpr double kWord = 4;
/// The collectives in a round of `fetch`, both ways. A round of `pool` has none, but is taken to wait as long as one.
constexpr double kCollectivesPerRound = 5;
/// Of SparseCore's limits over what is expected.
constexpr double kPartitionHeadroom = 1.25;

Collective among_all(Opcode opcode, const Cluster& cluster) {
  return {opcode, {0}, {{{"all", cluster.devices()}}}, cluster};
}

/// A buffer is written once and read once.
void store(double bytes, Usage& usage) { usage[MemoryBytes] += 2 * bytes; }

/// Sums the gradients of equal rows, and reads and writes the state of each.
void add_update(const GroupShape& group, double rows, Usage& usage) {
  const double settings = group.settings_differ ? 1 : 0;
  usage[GatheredRows] += rows * (1 + group.updated_lines + 3 * settings);
  usage[ScatteredRows] += rows * (2 + group.updated_lines + settings);
  store(rows * (3 * group.gradient_bytes + 2 * group.updated_lines / group.lines * group.row_bytes), usage);
}

}  // namespace

TableCost::TableCost(const Model& model, const Step& step, const Cluster& cluster,
                     const std::optional<FirstLayer>& at_owners)
    : model_(model),
      chip_(cluster.chip),
      prices_(cluster),
      devices_(cluster.devices()),
      local_batch_(ceil_div(model.batch, devices_)),
      trains_(model.loss.has_value()),
      fusions_(fuse_lookups(step.graph, step.nodes, at_owners)),
      demand_(find_demand(model, step, fusions_, local_batch_)),
      ids_(ids_per_sample(model)),
      all_to_all_(among_all(Opcode::AllToAll, cluster)),
      all_gather_(among_all(Opcode::AllGather, cluster)),
      all_reduce_(among_all(Opcode::AllReduce, cluster)) {
  for (const Table& table : model.tables) {
    const auto [kind, is_new] = settings_differ_.try_emplace(arena_kind(table.optimizer));
    if (is_new) kind->second = distinct_settings(model, table.optimizer).size() > 1;
  }
}

GroupKey TableCost::key(int64_t table, const Placement& placement) const {
  return group_key(model_.tables[table], placement, product({ids_[table], model_.batch}));
}

GroupShape TableCost::shape(const GroupKey& key) const {
  const auto padded = [&](int64_t width) {
    return kWord * static_cast<double>(chip_.sublanes > 1 ? round_up(width, chip_.lanes) : width);
  };
  const auto lines = static_cast<double>(chip_.dialect().for_cpu ? 1 : ceil_div(key.width, chip_.lanes));
  const double sum_word = model_.bfloat16_exchanges ? kWord / 2 : kWord;
  double updated = key.kind.lazy ? lines : 0;
  for (const Slot& slot : slots_of(key.kind)) updated += slot.per_row ? 1 : lines;
  if (needs_dense_gradient(key.kind)) updated = lines;
  const int64_t gradient_width = key.width * (key.row_cells > 1 ? key.row_cells + 1 : 1);
  return {key,
          trains_ && !key.kind.is_frozen(),
          !key.on_sparsecore() && settings_differ_.at(key.kind),
          lines,
          updated,
          padded(key.width),
          static_cast<double>(gradient_width),
          padded(gradient_width),
          key.bfloat16 ? kWord / 2 : sum_word,
          sum_word};
}

Share TableCost::share(int64_t table, const Placement& placement) const {
  return share_of(model_.tables[table], demand_[table], placement, key(table, placement).exchange, local_batch_,
                  devices_, chip_.refuses.run_time_loops);
}

/// A round costs its latency, and the last one is half empty on average. This balances the two.
std::pair<double, double> TableCost::balance_rounds(const GroupShape& group, const GroupLoad& load, bool smooth) const {
  if (group.key.on_sparsecore()) return {1, 1};
  const bool pools = group.key.exchange == Exchange::Pool;
  // Senders can only agree on where to stop in a loop with a run-time count.
  if (chip_.refuses.run_time_loops && !pools) return {std::max(1.0, smooth ? load.asked : std::ceil(load.asked)), 1};
  const double senders = pools ? 1 : static_cast<double>(devices_);
  const double row_bytes = kWord * static_cast<double>(round_up(std::llround(group.gradient_width), chip_.lanes));
  const double row_seconds = 4 * (chip_.gather_row_seconds + chip_.scatter_row_seconds) + chip_.sort_key_seconds +
                             2 * row_bytes / chip_.link_bandwidth;
  const double latency = (pools ? 1 : kCollectivesPerRound) * chip_.collective_seconds;
  const double balanced = std::sqrt(2 * load.asked * latency / (senders * row_seconds));
  const double most = std::max(load.even.most, std::ceil(load.asked));
  const double largest =
      std::max(1.0, std::min(most, std::floor(static_cast<double>(chip_.round_bytes) / (senders * row_bytes))));

  // Senders stop together, at the first of them to fill its chunk, so the others fall short by about 2√chunk.
  const auto moved = [&](double chunk) { return pools ? chunk : std::max(chunk - 2 * std::sqrt(chunk), chunk / 2); };
  const double wished = load.asked / std::max(balanced, 1.0);
  const double needed = load.asked / moved(largest);
  const double count = std::max({1.0, smooth ? wished : std::round(wished), smooth ? needed : std::ceil(needed)});
  const double root = 1 + std::sqrt(1 + load.asked / (pools ? 1 : count));
  const double roomy = root * root / (pools ? count : 1);
  const double chunk = std::min(largest, smooth ? roomy + 4 : std::ceil(roomy / 8) * 8);
  return {chunk, chunk >= most ? 1 : count};
}

Rounds TableCost::rounds(const GroupShape& group, const GroupLoad& load) const {
  const auto [chunk, count] = balance_rounds(group, load, false);
  return {static_cast<int64_t>(chunk), static_cast<int64_t>(count)};
}

PartitionLimits TableCost::limits(const Group& group, const Plan& plan, const GroupLoad& load) const {
  const auto samples = static_cast<double>(ceil_div(local_batch_, chip_.sparsecores));
  const auto owners = static_cast<double>(devices_ * chip_.sparsecores);
  std::vector<double> hot(devices_);  // On each device's first core, which has the commonest ids.
  double spread = 0;
  double entries = 0;
  double of_one_id = 0;  // No minibatch can part these.
  for (const int64_t t : group.tables) {
    const TableDemand& own = demand_[t];
    const double most = samples * std::min(own.results, own.entries);
    hot[plan.tables[t].first_device] += std::min(most, samples * own.expected * own.hottest);
    spread += samples * own.expected * (1 - own.hottest) / owners;
    entries += samples * own.entries;
    of_one_id = std::max(of_one_id, most);
  }
  const auto roomy = [&](double mean) { return std::min(entries, kPartitionHeadroom * mean + 4 * std::sqrt(mean)); };
  const auto whole = [](double count) {
    return round_up(std::max<int64_t>(1, std::llround(count)), kSparseCoreAlignment);
  };
  const double ids = std::max(of_one_id, roomy(spread + std::ranges::max(hot)));
  return {whole(ids),
          whole(std::min(ids, roomy(load.even.distinct / static_cast<double>(chip_.sparsecores) / owners)))};
}

Usage TableCost::smooth_usage(const GroupShape& group, const GroupLoad& load) const {
  const auto [chunk, count] = balance_rounds(group, load, true);
  return usage_for(group, load, count * chunk, count);
}

Usage TableCost::usage(const GroupShape& group, const GroupLoad& load, const Rounds& rounds) const {
  const auto count = static_cast<double>(rounds.count);
  return usage_for(group, load, count * static_cast<double>(rounds.chunk), count);
}

Usage TableCost::least_usage(const GroupShape& group, const GroupLoad& load) const {
  return usage_for(group, load, load.asked, 0);
}

std::pair<double, double> TableCost::owner_bytes(const GroupShape& group, const GroupLoad& load) const {
  const auto width = static_cast<double>(group.key.width);
  if (group.key.on_sparsecore()) {
    const double rows = load.even.distinct / static_cast<double>(devices_);
    return {rows * kWord * (group.learns ? 2 + width : 1), rows * kWord * width};
  }
  if (group.key.exchange == Exchange::Fetch) {
    const double update = kWord * (group.settings_differ ? 2 : 1) + group.sum_word * group.gradient_width;
    return {load.asked * (kWord + (group.learns ? update : 0)), load.asked * group.row_word * width};
  }
  double received = 0;
  double sent = 0;
  for (const FusedDemand& room : load.fusions) {
    const FusedLookups& fusion = fusions_.all[room.number];
    received += kWord * room.entries * arrays_of_an_entry(group, fusion);
    if (fusion.learner) sent += kWord * room.entries;
    if (fusion.units > 0) continue;
    sent += group.sum_word * room.results * width;
    if (group.learns || fusion.learner) received += group.sum_word * room.results * group.gradient_width;
  }
  return {static_cast<double>(local_batch_) * received, static_cast<double>(local_batch_) * sent};
}

double TableCost::arrays_of_an_entry(const GroupShape& group, const FusedLookups& fusion) {
  return 2.0 + fusion.weighted + fusion.clips + (group.learns && group.settings_differ);
}

Usage TableCost::sweep_usage(const Optimizer& optimizer, double bytes) const {
  // Two passes: the first reads and writes the slots, and the second reads all and writes the weights.
  // One pass with a dense gradient moves about as much.
  Usage usage;
  if (trains_ && !optimizer.lazy) usage[MemoryBytes] = bytes * 8 / 3;
  return usage;
}

/// `rows` are those of all `rounds`. Without rounds there is no latency either.
Usage TableCost::usage_for(const GroupShape& group, const GroupLoad& load, double rows, double rounds) const {
  Usage usage;
  if (load.fusions.empty()) return usage;
  if (group.key.exchange == Exchange::Pool) {
    add_pool(group, load, rows, rounds, usage);
    return usage;
  }
  if (group.key.on_sparsecore()) {
    add_sparsecore(group, load.even, std::min(rounds, 1.0), usage);
    return usage;
  }
  add_local_pooling(group, load, usage);
  const double pieces = load.even.pieces;
  if (group.key.exchange == Exchange::AllReduce) {
    const double all_rows = load.even.rows;
    store(all_rows * group.row_bytes, usage);
    if (!group.learns) return usage;
    usage[ScatteredRows] += 2 * pieces;
    store(all_rows * group.row_bytes * (3 + 2 * group.updated_lines / group.lines), usage);
    all_reduce_.charge(2 * std::min(rounds, 1.0), kWord * all_rows * static_cast<double>(group.key.width + 1), usage);
  } else if (group.learns || group.key.exchange == Exchange::Fetch) {
    add_fetch(group, load, rows, rounds, usage);
  }
  return usage;
}

/// Finds each piece's address, gives it its row, and pools them.
void TableCost::add_local_pooling(const GroupShape& group, const GroupLoad& load, Usage& usage) const {
  const EvenLoad& even = load.even;
  usage[GatheredRows] +=
      even.pieces * (group.key.exchange == Exchange::Fetch ? 3 : 2) + (group.learns ? even.ragged : 0);
  usage[ScatteredRows] += even.ragged;
  store((even.pieces + even.results) * group.row_bytes * (group.learns ? 2 : 1), usage);
}

void TableCost::charge_agreement(double times, double bytes, Usage& usage) const {
  (chip_.refuses.integer_reductions ? all_gather_ : all_reduce_).charge(times, bytes, usage);
}

/// Replicated tables use the same rounds, with each device as its own owner, and send their updates to all.
void TableCost::add_fetch(const GroupShape& group, const GroupLoad& load, double rows, double rounds,
                          Usage& usage) const {
  const bool sharded = group.key.exchange == Exchange::Fetch;
  const double owners = sharded ? static_cast<double>(devices_) : 1;
  const double slots = rows * owners;
  const double pieces = load.even.pieces;
  double stages = 1;
  for (size_t i = 1; i < load.fusions.size(); ++i)
    stages += fusions_.all[load.fusions[i].number].stage != fusions_.all[load.fusions[i - 1].number].stage ? 1 : 0;
  const double routed = pieces * (group.learns && stages > 1 ? 2 : 1);
  const bool agrees_on_rounds = !chip_.refuses.run_time_loops;
  usage[SortedKeys] += routed * (owners > 1 && chip_.refuses.sort_comparators ? 2 : 1);
  usage[ScatteredRows] += 2 * routed + stages * slots;
  usage[GatheredRows] += stages * slots * (1 + group.lines);
  store((load.even.slots + 3 * stages * slots) * group.row_bytes + 12 * kWord * routed, usage);
  if (sharded) {
    const double once = std::min(rounds, 1.0);
    if (agrees_on_rounds) charge_agreement(stages * once, stages * once * kWord, usage);
    all_to_all_.charge(2 * stages * rounds,
                       stages * slots * (kWord + group.row_word * static_cast<double>(group.key.width)), usage);
  }
  if (!group.learns) return;

  const double settings = group.settings_differ ? 1 : 0;
  const auto cells = static_cast<double>(group.key.row_cells);
  usage[ScatteredRows] += pieces * (cells > 1 || group.settings_differ ? 2 : 1);
  usage[GatheredRows] += slots * (2 + settings + (cells > 1 ? 1 + 2 * cells : 0)) + settings * load.even.slots;
  store(load.even.slots * group.row_bytes + slots * group.gradient_bytes, usage);
  if (agrees_on_rounds) charge_agreement(rounds, rounds * owners * kWord, usage);
  (sharded ? all_to_all_ : all_gather_)
      .charge((2 + settings) * rounds, slots * (kWord * (1 + settings) + group.sum_word * group.gradient_width), usage);
  const double received = rows * static_cast<double>(devices_);
  usage[SortedKeys] += received;
  add_update(group, received, usage);
}

void TableCost::add_pool(const GroupShape& group, const GroupLoad& load, double rows, double rounds,
                         Usage& usage) const {
  const auto batch = static_cast<double>(local_batch_ * devices_);
  for (const FusedDemand& room : load.fusions) {
    add_fusion(group, room, std::min(rounds, 1.0), usage);
    if (group.learns && (load.fusions.size() > 1 || fusions_.all[room.number].learner))
      usage[SortedKeys] += batch * room.entries;
  }
  store((load.even.results * kWord * static_cast<double>(group.key.width)) * (group.learns ? 2 : 1) +
            3 * kWord * load.even.pieces,
        usage);
  usage[GatheredRows] += rows * group.lines;
  usage[ScatteredRows] += rows;
  store(2 * rows * group.row_bytes, usage);
  if (group.learns) add_update(group, rows, usage);
}

/// Each id moves a row between its bag and a buffer of distinct rows, and each of those is read, or updated, by its
/// owner.
void TableCost::add_sparsecore(const GroupShape& group, const EvenLoad& load, double times, Usage& usage) const {
  const double passes = group.learns ? 2 : 1;
  const double row_bytes = kWord * static_cast<double>(group.key.width);
  const double lines =
      passes * (load.ids + load.distinct) * group.lines + (group.learns ? 2 * load.distinct * group.updated_lines : 0);
  usage[SparseCoreRows] += lines;
  usage[MemoryBytes] += lines / group.lines * row_bytes + passes * 3 * kWord * load.ids;
  store(passes * (load.results * (row_bytes + group.row_bytes) + load.distinct * row_bytes), usage);
  all_to_all_.charge(2 * passes * times, passes * load.distinct * (kWord + row_bytes), usage);
}

/// All that does not depend on the ids: an owner has room for every entry of every lookup that it serves.
void TableCost::add_fusion(const GroupShape& group, const FusedDemand& room, double times, Usage& usage) const {
  const FusedLookups& fusion = fusions_.all[room.number];
  const auto batch = static_cast<double>(local_batch_ * devices_);
  const double entries = batch * room.entries;
  const double results = batch * room.results;
  const auto width = static_cast<double>(group.key.width);
  const double arrays = arrays_of_an_entry(group, fusion);
  all_to_all_.charge(times * (arrays + (fusion.learner ? 1 : 0)), entries * kWord * (arrays + (fusion.learner ? 1 : 0)),
                     usage);
  usage[SortedKeys] += entries;
  usage[GatheredRows] +=
      static_cast<double>(devices_) * (arrays * room.entries + (group.learns ? 2 : 1) * room.results);
  store(4 * arrays * entries * kWord +
            results * (group.learns ? group.row_bytes + group.gradient_bytes : group.row_bytes),
        usage);
  if (fusion.keeps_rows()) {
    usage[GatheredRows] += group.learns ? entries * (fusion.takes_max ? 2 : 1) : 0;
    usage[ScatteredRows] += entries * (group.learns && (fusion.takes_max || fusion.learner) ? 2 : 1);
    store(entries * group.row_bytes * (group.learns ? 3 : 2), usage);
  }
  const bool sends_back = group.learns || fusion.learner;
  const double result_bytes = results * kWord * (width + (sends_back ? group.gradient_width : 0));
  store(2 * result_bytes, usage);
  if (fusion.units == 0) {
    all_to_all_.charge(times * (sends_back ? 2 : 1), result_bytes * group.sum_word / kWord, usage);
  } else {
    usage[model_.bfloat16_matmuls ? Bfloat16Flops : Float32Flops] +=
        (trains_ ? 6 : 2) * results * width * static_cast<double>(fusion.units);
  }
}

double TableCost::temporary_bytes(const GroupShape& group, const GroupLoad& load) const {
  if (load.fusions.empty()) return 0;
  const EvenLoad& even = load.even;
  if (group.key.exchange == Exchange::AllReduce) return (even.pieces + even.results + 2 * even.rows) * group.row_bytes;
  if (group.key.on_sparsecore())
    return kWord * (3 * even.pieces +
                    (3 * kPartitionHeadroom * even.distinct + 2 * even.results) * static_cast<double>(group.key.width));
  if (group.key.exchange != Exchange::Pool) {
    const double one_round = chip_.refuses.run_time_loops ? 3 * load.asked * static_cast<double>(devices_) : 0;
    return (even.pieces + even.results + even.slots) * group.row_bytes + one_round * group.gradient_bytes +
           8 * kWord * even.pieces;
  }
  double per_sample = 0;
  for (const FusedDemand& room : load.fusions) {
    per_sample += room.entries * (4 * kWord + (fusions_.all[room.number].keeps_rows() ? 2 * group.row_bytes : 0)) +
                  2 * room.results * group.gradient_bytes;
    // What the programs cannot address counts as too large for any device.
    if (room.entries * static_cast<double>(devices_) > kMostPiecesOfASample) per_sample += room.entries * 0x1p30;
  }
  return per_sample * static_cast<double>(local_batch_ * devices_);
}

}  // namespace shardwright
