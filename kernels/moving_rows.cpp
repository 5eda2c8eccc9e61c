// Reading rows, and adding them to others: pooling, and its gradient.

#include <array>
#include <cmath>
#include <utility>

#include "kernels/row_view.h"

namespace shardwright {
namespace {

struct Addition {
  std::int32_t from;
  std::int32_t to;
  float gain;
};

template <typename T>
SHARDWRIGHT_IN_KERNEL void add_all(const RowView<const T>& source, const RowView<float>& total,
                                   std::span<const Addition> all) {
  const size_t lead = source.lead();
  for (size_t ahead = 0; ahead < all.size() + lead; ++ahead) {
    if (ahead < all.size()) {
      source.prefetch(all[ahead].from);
      total.prefetch(all[ahead].to);
    }
    if (ahead < lead) continue;
    const Addition& now = all[ahead - lead];
    add_row(source[now.from], now.gain, total[now.to], total.width());
  }
}

template <typename T>
SHARDWRIGHT_IN_KERNEL void add_rows_of(const KernelCall& call) {
  constexpr size_t kColumnsAtOnce = 16;
  constexpr size_t kAdditionsAtOnce = 1024;
  const RowView<float> total(call.results[0]);
  const RowView<const T> source(call.operands[1], total.width(), call.operands[2].scalar());
  const auto from = call.operands[3].all<const std::int32_t>(), to = call.operands[4].all<const std::int32_t>();
  const auto gains = call.operands[5].if_given<float>();
  const auto columns = static_cast<size_t>(call.operands[3].shape.back());

  // Most entries may be another owner's. Those that count are collected first, so that their rows can be prefetched.
  std::array<Addition, kAdditionsAtOnce + kColumnsAtOnce> waiting;
  size_t count = 0, done = 0;
  for (size_t first = 0; first < columns; first += kColumnsAtOnce) {
    for (size_t start = first; start < from.size(); start += columns) {
      for (size_t i = start; i < start + std::min(kColumnsAtOnce, columns - first); ++i) {
        waiting[count] = {from[i], to[i], gains.empty() ? 1 : gains[i]};
        count += static_cast<size_t>(source.has(from[i])) & static_cast<size_t>(total.has(to[i]));
      }
      if (count < kAdditionsAtOnce) continue;
      add_all(source, total, {waiting.data(), count});
      done += std::exchange(count, 0);
    }
  }
  add_all(source, total, {waiting.data(), count});
  call.results[1].scalar() = static_cast<std::int32_t>(done + count);
}

template <typename T>
void read_rows_of(const KernelCall& call) {
  const RowView<T> read(call.results[0]);
  const RowView<const T> source(call.operands[0], read.width(), call.operands[1].scalar());
  const auto rows = call.operands[2].all<const std::int32_t>();
  const size_t lead = source.lead();
  for (size_t i = 0; i < rows.size(); ++i) {
    if (i + lead < rows.size() && source.has(rows[i + lead])) source.prefetch(rows[i + lead]);
    if (source.has(rows[i])) {
      std::copy_n(source[rows[i]], read.width(), read[i]);
    } else {
      std::fill_n(read[i], read.width(), T{});
    }
  }
}

SHARDWRIGHT_IN_KERNEL void sum_magnitudes(const KernelCall& call) {
  constexpr int64_t kEntriesOfARun = 4096;
  const RowView<const float> cotangent(call.operands[0]);
  const std::span<float> norms = call.results[1].all<float>();
  for (size_t row = 0; row < norms.size(); ++row)
    norms[row] = sum_terms(cotangent.width(), [own = cotangent[row]](int64_t i) { return std::abs(own[i]); });
  const auto targets = call.operands[1].all<const std::uint32_t>();
  const auto counts = call.operands[2].all<const bool>();
  const auto gains = call.operands[3].if_given<float>();
  double total = 0;
  for (int64_t first = 0; first < std::ssize(targets); first += kEntriesOfARun) {
    total += sum_terms(std::min(kEntriesOfARun, std::ssize(targets) - first), [&](int64_t at) {
      const int64_t i = first + at;
      if (!counts[i] || targets[i] >= norms.size()) return 0.0F;
      return gains.empty() ? norms[targets[i]] : norms[targets[i]] * std::abs(gains[i]);
    });
  }
  call.results[0].all<float>()[0] = static_cast<float>(total);
}

}  // namespace

void gradient_magnitude(const KernelCall& call) { run_with<sum_magnitudes>(call.instructions, call); }

void add_rows(const KernelCall& call) {
  if (call.operands[1].element_bytes == sizeof(float)) {
    run_with<add_rows_of<float>>(call.instructions, call);
  } else {
    run_with<add_rows_of<std::uint16_t>>(call.instructions, call);
  }
}

void clear_rows(const KernelCall& call) {
  const RowView<float> rows(call.results[0]);
  const std::int32_t first = call.operands[0].scalar(), last = call.operands[1].scalar();
  if (rows.has(first) && rows.has(last) && first <= last) std::fill(rows[first], rows[last] + rows.width(), 0.0F);
}

void read_rows(const KernelCall& call) {
  call.operands[0].element_bytes == sizeof(float) ? read_rows_of<float>(call) : read_rows_of<std::uint16_t>(call);
}

}  // namespace shardwright
