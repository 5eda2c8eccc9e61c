// Summing the gradients of each row and updating it once. `GroupUpdate::call_kernel` makes the call.

#include <bit>
#include <utility>

#include "graph/initializer.h"
#include "kernels/buckets.h"
#include "kernels/optimizers.h"
#include "kernels/row_view.h"
#include "support/lists.h"

namespace shardwright {
namespace {

/// Where some of a group's rows are in their table.
struct ShardOfTable {
  std::uint32_t first_row, rows;  ///< In the group.
  std::uint32_t row_start, row_step, column_start;
  std::uint32_t name_low, name_high;
};

/// A row in bfloat16 is updated as floats, and rounded with noise that follows from its place in its table.
class Rounding {
 public:
  Rounding(std::span<const ShardOfTable> shards, std::uint64_t seed, std::int32_t steps_done)
      : seed_(seed), steps_done_(steps_done) {
    std::ranges::copy_if(shards, std::back_inserter(shards_), [](const ShardOfTable& each) { return each.rows > 0; });
  }

  /// For an arena that keeps the halves of each row's id.
  void follow_ids(const KernelArray& low, const KernelArray& high, int64_t first_line) {
    ids_ = {{low, 1, first_line}, {high, 1, first_line}};
  }

  SHARDWRIGHT_IN_KERNEL void store(std::uint32_t row, std::span<const float> values, std::uint16_t* to) const {
    const auto after = std::ranges::upper_bound(shards_, row, {}, &ShardOfTable::first_row);
    if (after == shards_.begin()) return;
    const ShardOfTable& shard = after[-1];
    std::uint64_t in_table = shard.row_start + std::uint64_t{row - shard.first_row} * shard.row_step;
    if (!ids_.empty() && ids_[0].has(static_cast<std::int32_t>(row)))
      in_table = std::uint64_t{*ids_[1][row]} << 32 | *ids_[0][row];
    const RandomRow noise(seed_, std::uint64_t{shard.name_high} << 32 | shard.name_low, in_table + (steps_done_ << 32));
    const int64_t first_column = shard.column_start;
    for (int64_t i = 0; i < std::ssize(values); ++i)
      to[i] = to_bfloat16(values[i], static_cast<std::uint16_t>(noise.word(first_column + i)));
  }

 private:
  std::vector<ShardOfTable> shards_;
  std::vector<RowView<const std::uint32_t>> ids_;
  std::uint64_t seed_;
  std::uint64_t steps_done_;
};

/// The operands that follow the state and its first lines.
enum UpdateOperand {
  Owners,
  Rows,
  Index,
  Gains,
  SettingNumbers,
  Gradients,
  Settings,
  Rates,
  StepsDone,
  Applies,
  Shards,
  After,
  LowIds,  ///< These three are there only if the arena keeps ids.
  HighIds,
  FirstLineOfIds
};

size_t buffers_of(const KernelCall& call) { return call.results.size() - 2; }
const KernelArray& operand_of(const KernelCall& call, UpdateOperand which) {
  return call.operands[2 * buffers_of(call) + which];
}

/// One device's share of the state.
template <typename Weight>
struct OwnedState {
  RowView<Weight> weights;
  std::vector<RowView<float>> slots;
  Rounding rounding;

  SHARDWRIGHT_IN_KERNEL bool has(std::int32_t row) const {
    bool all = weights.has(row);
    for (const RowView<float>& slot : slots) all = all && slot.has(row);
    return all;
  }
};

/// What all tasks of an update read.
template <typename Weight>
struct UpdateJob {
  OptimizerKind kind;
  int64_t row_width;
  bool copies;  ///< The first owner's rows also go to all others.
  std::vector<StepSettings> settings = {};
  std::vector<OwnedState<Weight>> owners = {};
  std::vector<RowView<const float>> gradients = {};

  explicit UpdateJob(const KernelCall& call)
      : kind(static_cast<OptimizerKind>(call.attributes.at("optimizer"))),
        row_width(call.attributes.at("row_width")),
        copies(call.attributes.at("copies") != 0) {
    const std::int32_t steps_done = operand_of(call, StepsDone).scalar();
    const auto numbers = operand_of(call, Settings).all<const float>();
    for (const float rate : operand_of(call, Rates).all<const float>())
      settings.emplace_back(kind, numbers.subspan(settings.size() * kSettings, kSettings), rate, steps_done);
    const size_t buffers = buffers_of(call);
    const int64_t width = call.attributes.at("width");
    for (const KernelCall& device : call.devices()) {
      gradients.emplace_back(operand_of(device, Gradients));
      owners.push_back({{device.results[0], width, device.operands[buffers].scalar()},
                        {},
                        {operand_of(device, Shards).if_given<ShardOfTable>(),
                         static_cast<std::uint64_t>(call.attributes.at("seed")), steps_done}});
      if (device.operands.size() > 2 * buffers + FirstLineOfIds) {
        owners.back().rounding.follow_ids(operand_of(device, LowIds), operand_of(device, HighIds),
                                          operand_of(device, FirstLineOfIds).scalar());
      }
      for (size_t i = 1; i < buffers; ++i) {
        owners.back().slots.emplace_back(device.results[i], kind == OptimizerKind::RowwiseAdagrad ? 1 : width,
                                         device.operands[buffers + i].scalar());
      }
    }
  }
};

/// Takes one bucket after another. A hash table finds its distinct rows, and the gradients of each are put side by
/// side, in the order of the entries. One pass then sums them and updates the rows, while it prefetches both.
template <typename Weight>
class BucketUpdater {
 public:
  BucketUpdater(const UpdateJob<Weight>& job, const Buckets& buckets)
      : job_(job), buckets_(buckets), sum_(job.gradients[0].width()), floats_(job.owners[0].weights.width()) {}

  SHARDWRIGHT_IN_KERNEL void update(int64_t bucket) {
    find_distinct(bucket);
    sort_terms();
    sum_and_update();
  }

 private:
  struct Term {
    const float* gradient;
    float gain;
    std::uint32_t distinct;
  };
  struct Distinct {
    BucketEntry first;
    std::uint32_t terms;  ///< Their number, and once they are sorted, where they end.
  };

  SHARDWRIGHT_IN_KERNEL void find_distinct(int64_t bucket) {
    size_t entries = 0;
    for (const Buckets::Slice& slice : buckets_.slices()) {
      entries += slice.in(bucket).size();
      if (!slice.in(bucket).empty())
        prefetch_row(slice.in(bucket).data(), std::min<int64_t>(slice.in(bucket).size(), 32));
    }
    // Few collisions are worth a sparse table, for as long as it is small.
    const int bits = std::bit_width(std::clamp<size_t>(8191, 2 * entries + 1, 4 * entries + 1));
    const size_t mask = (size_t{1} << bits) - 1;
    places_.assign(mask + 1, 0);
    if (terms_.size() < entries) {
      terms_.resize(entries);
      sorted_.resize(entries);
      distinct_.resize(entries);
    }
    std::uint32_t* const places = places_.data();
    Distinct* const distinct = distinct_.data();
    Term* next = terms_.data();
    std::uint32_t rows = 0;
    for (const Buckets::Slice& slice : buckets_.slices()) {
      const RowView<const float> gradients = job_.gradients[slice.device];
      for (const BucketEntry& entry : slice.in(bucket)) {
        if (!gradients.has(entry.index)) continue;
        const std::uint64_t key = entry.key();
        size_t place = key * 0x9e3779b97f4a7c15 >> (64 - bits);
        while (places[place] != 0 && distinct[places[place] - 1].first.key() != key) place = (place + 1) & mask;
        if (places[place] == 0) {
          if (entry.owner >= job_.owners.size() || !job_.owners[entry.owner].has(entry.row)) continue;
          distinct[rows] = {entry, 0};
          places[place] = ++rows;
        }
        *next = {gradients[entry.index], entry.gain, places[place] - 1};
        ++distinct[next++->distinct].terms;
      }
    }
    rows_ = rows;
    count_ = next - terms_.data();
  }

  SHARDWRIGHT_IN_KERNEL void sort_terms() {
    std::uint32_t start = 0;
    for (Distinct& row : std::span(distinct_).first(rows_)) start += std::exchange(row.terms, start);
    for (const Term& term : std::span(terms_).first(count_)) sorted_[distinct_[term.distinct].terms++] = term;
  }

  SHARDWRIGHT_IN_KERNEL void sum_and_update() {
    const std::span<const Term> terms = std::span(sorted_).first(count_);
    const std::span<const Distinct> rows = std::span(distinct_).first(rows_);
    const int64_t width = std::ssize(sum_);
    float* const sum = sum_.data();
    const size_t term_lead = job_.gradients[0].lead(), row_lead = job_.owners[0].weights.lead();
    size_t term = 0;
    for (size_t ahead = 0; ahead < rows.size() + row_lead; ++ahead) {
      if (ahead < rows.size()) {
        const OwnedState<Weight>& owner = job_.owners[rows[ahead].first.owner];
        owner.weights.prefetch(rows[ahead].first.row);
        for (const RowView<float>& slot : owner.slots) slot.prefetch(rows[ahead].first.row);
      }
      if (ahead < row_lead) continue;
      const Distinct& row = rows[ahead - row_lead];
      for (const size_t first = term; term < row.terms; ++term) {
        if (term + term_lead < terms.size()) prefetch_row(terms[term + term_lead].gradient, width);
        term == first ? add_row<true>(terms[term].gradient, terms[term].gain, sum, width)
                      : add_row(terms[term].gradient, terms[term].gain, sum, width);
      }
      update_row(row.first);
    }
  }

  SHARDWRIGHT_IN_KERNEL void update_row(const BucketEntry& entry) {
    const auto& [weights, slots, rounding] = job_.owners[entry.owner];
    RowState state{floats_.data(), slots.empty() ? nullptr : slots[0][entry.row],
                   slots.size() < 2 ? nullptr : slots[1][entry.row], weights.width()};
    Weight* stored = weights[entry.row];
    if constexpr (std::is_same_v<Weight, float>) {
      state.weights = stored;
    } else {
      for (int64_t column = 0; column < state.width; ++column) state.weights[column] = widened(stored[column]);
    }
    row_rules::update(job_.kind, state, sum_, job_.row_width,
                      job_.settings[std::min<size_t>(entry.settings, job_.settings.size() - 1)]);
    if constexpr (!std::is_same_v<Weight, float>) rounding.store(entry.row, floats_, stored);
    for (size_t other = 1; job_.copies && other < job_.owners.size(); ++other) {
      const OwnedState<Weight>& copy = job_.owners[other];
      if (other == entry.owner || !copy.has(entry.row)) continue;
      std::copy_n(stored, state.width, copy.weights[entry.row]);
      for (size_t i = 0; i < slots.size(); ++i)
        std::copy_n(slots[i][entry.row], slots[i].width(), copy.slots[i][entry.row]);
    }
  }

  const UpdateJob<Weight>& job_;
  const Buckets& buckets_;
  std::vector<std::uint32_t> places_;  ///< The hash table: 0, or one more than a position in `distinct_`.
  // These only grow. The bucket has the first `rows_` and `count_`.
  std::vector<Distinct> distinct_;
  std::vector<Term> terms_, sorted_;
  size_t rows_ = 0, count_ = 0;
  std::vector<float> sum_;
  std::vector<float> floats_;
};

template <typename Weight>
SHARDWRIGHT_IN_KERNEL void update_buckets(const UpdateJob<Weight>& job, const Buckets& buckets, int64_t first,
                                          int64_t end) {
  BucketUpdater<Weight> updater(job, buckets);
  for (int64_t bucket = first; bucket < end; ++bucket) updater.update(bucket);
}

template <typename Weight>
void update_all_buckets(const KernelCall& call, const Buckets& buckets) {
  const UpdateJob<Weight> job(call);
  call.workers.for_runs(buckets.count(), 2, [&](int64_t first, int64_t end) {
    run_with<update_buckets<Weight>>(call.instructions, job, buckets, first, end);
  });
}

}  // namespace

void update_rows(const KernelCall& call) {
  const std::vector<EntryLists> lists = collect(call.devices(), [](const KernelCall& device) {
    const auto integers = [&](UpdateOperand which) { return operand_of(device, which).if_given<std::int32_t>(); };
    return EntryLists{integers(Owners),         integers(Rows),
                      integers(Index),          operand_of(device, Gains).if_given<float>(),
                      integers(SettingNumbers), device.results.back()};
  });
  const Buckets buckets(lists, call.workers);
  for (const KernelCall& device : call.devices())
    device.results[buffers_of(call)].scalar() = static_cast<std::int32_t>(std::min(buckets.entries(), kInt32Max));
  if (operand_of(call, Applies).scalar() == 0) return;
  const bool is_float = call.results[0].element_bytes == sizeof(float);
  is_float ? update_all_buckets<float>(call, buckets) : update_all_buckets<std::uint16_t>(call, buckets);
}

}  // namespace shardwright
