// Summing the gradients of each row and updating it, in one pass. `GroupUpdate::call_kernel` makes the call.

#include <utility>

#include "graph/initializer.h"
#include "kernels/optimizers.h"
#include "kernels/row_view.h"
#include "kernels/sorting.h"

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

  SHARDWRIGHT_IN_KERNEL void store(std::uint32_t row, std::span<const float> values, std::uint16_t* to) const {
    const auto after = std::ranges::upper_bound(shards_, row, {}, &ShardOfTable::first_row);
    if (after == shards_.begin()) return;
    const ShardOfTable& shard = after[-1];
    const std::uint64_t in_table = shard.row_start + std::uint64_t{row - shard.first_row} * shard.row_step;
    const RandomRow noise(seed_, std::uint64_t{shard.name_high} << 32 | shard.name_low, in_table + (steps_done_ << 32));
    const int64_t first_column = shard.column_start;
    for (int64_t i = 0; i < std::ssize(values); ++i)
      to[i] = to_bfloat16(values[i], static_cast<std::uint16_t>(noise.word(first_column + i)));
  }

 private:
  std::vector<ShardOfTable> shards_;
  std::uint64_t seed_;
  std::uint64_t steps_done_;
};

/// The operands that follow the state and its first lines.
struct UpdateInputs {
  std::span<const std::int32_t> rows, index;
  std::span<const float> gains;
  std::span<const std::int32_t> setting_numbers;
  RowView<const float> gradients;
  std::span<const float> settings, rates;
  std::int32_t steps_done;
  bool applies;
  std::span<const ShardOfTable> shards;

  explicit UpdateInputs(std::span<const KernelArray> given)
      : rows(given[0].all<const std::int32_t>()),
        index(given[1].all<const std::int32_t>()),
        gains(given[2].if_given<float>()),
        setting_numbers(given[3].if_given<std::int32_t>()),
        gradients(given[4]),
        settings(given[5].all<const float>()),
        rates(given[6].all<const float>()),
        steps_done(given[7].scalar()),
        applies(given[8].scalar() != 0),
        shards(given[9].if_given<ShardOfTable>()) {}
};

SHARDWRIGHT_IN_KERNEL void add_gradient(const float* __restrict gradient, float gain, bool is_first,
                                        float* __restrict sum, int64_t width) {
  if (is_first) {
    for (int64_t i = 0; i < width; ++i) sum[i] = gain * gradient[i];
  } else {
    for (int64_t i = 0; i < width; ++i) sum[i] += gain * gradient[i];
  }
}

template <typename Weight>
SHARDWRIGHT_IN_KERNEL void update_sorted(const KernelCall& call, const UpdateInputs& in,
                                         const std::span<const SortedEntry>& entries) {
  const size_t buffers = call.results.size() - 2;
  const auto kind = static_cast<OptimizerKind>(call.attributes.at("optimizer"));
  const int64_t width = call.attributes.at("width"), row_width = call.attributes.at("row_width");
  const RowView<Weight> weights(call.results[0], width, call.operands[buffers].scalar());
  std::vector<RowView<float>> slots;
  for (size_t i = 1; i < buffers; ++i) {
    slots.emplace_back(call.results[i], kind == OptimizerKind::RowwiseAdagrad ? 1 : width,
                       call.operands[buffers + i].scalar());
  }
  std::vector<StepSettings> settings;
  for (size_t i = 0; i < in.rates.size(); ++i)
    settings.emplace_back(kind, in.settings.subspan(i * kSettings, kSettings), in.rates[i], in.steps_done);
  const Rounding rounding(in.shards, call.attributes.at("seed"), in.steps_done);
  const auto is_held = [&](std::int32_t row) {
    return weights.has(row) && std::ranges::all_of(slots, [&](const RowView<float>& slot) { return slot.has(row); });
  };

  std::vector<float> sum(in.gradients.width()), floats(width);
  const size_t lead = in.gradients.lead();
  bool has_gradient = false;
  for (size_t i = 0; i < entries.size(); ++i) {
    if (i + lead < entries.size()) {
      const SortedEntry ahead = entries[i + lead];
      if (in.gradients.has(in.index[ahead.position()])) in.gradients.prefetch(in.index[ahead.position()]);
      if (ahead.key() != entries[i + lead - 1].key() && is_held(ahead.key())) {
        weights.prefetch(ahead.key());
        for (const RowView<float>& slot : slots) slot.prefetch(ahead.key());
      }
    }
    const std::int32_t row = entries[i].key();
    const std::uint32_t at = entries[i].position();
    if (in.gradients.has(in.index[at])) {
      add_gradient(in.gradients[in.index[at]], in.gains.empty() ? 1 : in.gains[at], !std::exchange(has_gradient, true),
                   sum.data(), std::ssize(sum));
    }
    const bool goes_on = i + 1 < entries.size() && entries[i + 1].key() == row;
    if (goes_on || !std::exchange(has_gradient, false) || !is_held(row)) continue;

    RowState state{floats.data(), slots.empty() ? nullptr : slots[0][row], slots.size() < 2 ? nullptr : slots[1][row],
                   width};
    Weight* stored = weights[row];
    if constexpr (std::is_same_v<Weight, float>) {
      state.weights = stored;
    } else {
      for (int64_t column = 0; column < width; ++column) state.weights[column] = widened(stored[column]);
    }
    const size_t number = in.setting_numbers.empty() ? 0 : static_cast<std::uint32_t>(in.setting_numbers[at]);
    row_rules::update(kind, state, sum, row_width, settings[std::min(number, settings.size() - 1)]);
    if constexpr (!std::is_same_v<Weight, float>) rounding.store(row, floats, stored);
  }
}

}  // namespace

void update_rows(const KernelCall& call) {
  const size_t buffers = call.results.size() - 2;
  const UpdateInputs inputs(std::span(call.operands).subspan(2 * buffers));
  const std::span<const SortedEntry> entries = sort_present(inputs.rows, call.results.back());
  call.results[buffers].scalar() = static_cast<std::int32_t>(entries.size());
  if (!inputs.applies) return;
  if (call.results[0].element_bytes == sizeof(float)) {
    run_with<update_sorted<float>>(call.instructions, call, inputs, entries);
  } else {
    run_with<update_sorted<std::uint16_t>>(call.instructions, call, inputs, entries);
  }
}

}  // namespace shardwright
