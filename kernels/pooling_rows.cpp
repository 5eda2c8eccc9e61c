// Pooling each device's bags straight from the arenas of all devices.

#include <algorithm>
#include <array>

#include "kernels/kernel.h"
#include "kernels/row_view.h"

namespace shardwright {
namespace {

enum PoolOperand { PooledArena, PooledFirstLine, PooledOwners, PooledRows, PooledTargets, PooledGains };

/// The results of a sample depend on its own entries alone, so samples can be pooled apart.
template <typename T>
SHARDWRIGHT_IN_KERNEL void pool_samples(const KernelCall& device, const std::vector<RowView<const T>>& arenas,
                                        int64_t first_sample, int64_t end_sample) {
  constexpr int64_t kEntriesAtOnce = 1024;
  struct Term {
    const T* row;
    float* total;
    float gain;
  };
  const auto owners = device.operands[PooledOwners].all<const std::uint32_t>();
  const auto rows = device.operands[PooledRows].all<const std::int32_t>();
  const auto targets = device.operands[PooledTargets].all<const std::int32_t>();
  const auto gains = device.operands[PooledGains].if_given<float>();
  const Sizes& shape = device.operands[PooledRows].shape;
  const int64_t entries = shape[1], results = device.results[0].shape[0] / shape[0], width = device.results[0].shape[1];
  auto* const totals = static_cast<float*>(device.results[0].data);
  const size_t lead = arenas[0].lead();

  std::array<Term, kEntriesAtOnce> terms;
  int64_t cleared = first_sample;
  for (int64_t first = first_sample * entries; first < end_sample * entries; first += kEntriesAtOnce) {
    const int64_t end = std::min(first + kEntriesAtOnce, end_sample * entries), begun = ceil_div(end, entries);
    std::fill(totals + cleared * results * width, totals + begun * results * width, 0.0F);
    cleared = begun;
    const int64_t least = first / entries * results, most = begun * results - 1;
    size_t count = 0;
    for (int64_t i = first; i < end; ++i) {
      if (owners[i] >= arenas.size() || !arenas[owners[i]].has(rows[i]) || targets[i] < least || targets[i] > most)
        continue;
      terms[count++] = {arenas[owners[i]][rows[i]], totals + targets[i] * width, gains.empty() ? 1 : gains[i]};
    }
    for (size_t ahead = 0; ahead < count + lead; ++ahead) {
      if (ahead < count) prefetch_row(terms[ahead].row, width);
      if (ahead >= lead) add_row(terms[ahead - lead].row, terms[ahead - lead].gain, terms[ahead - lead].total, width);
    }
  }
}

template <typename T>
void pool_rows_of(const KernelCall& call) {
  constexpr int64_t kLeastEntriesOfATask = 2048;
  const std::span<const KernelCall> devices = call.devices();
  std::vector<RowView<const T>> arenas;
  for (const KernelCall& device : devices) {
    arenas.emplace_back(device.operands[PooledArena], device.results[0].shape[1],
                        device.operands[PooledFirstLine].scalar());
    device.results[1].scalar() = 1;
  }
  const Sizes& shape = call.operands[PooledRows].shape;
  const int64_t samples = shape[0];
  call.workers.for_runs(samples * std::ssize(devices), ceil_div(kLeastEntriesOfATask, shape[1]),
                        [&](int64_t first, int64_t end) {
                          for (int64_t device = first / samples; device * samples < end; ++device) {
                            const int64_t start = device * samples;
                            run_with<pool_samples<T>>(call.instructions, devices[device], arenas,
                                                      std::max(first, start) - start, std::min(end - start, samples));
                          }
                        });
}

}  // namespace

void pool_rows(const KernelCall& call) {
  const bool is_float = call.operands[PooledArena].element_bytes == sizeof(float);
  is_float ? pool_rows_of<float>(call) : pool_rows_of<std::uint16_t>(call);
}

}  // namespace shardwright
