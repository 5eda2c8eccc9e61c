// What the kernels' tests share: plain memory as their arrays, and threads for them.
#pragma once

#include <gmock/gmock.h>

#include <list>
#include <random>
#include <thread>

#include "kernels/kernel.h"

namespace shardwright {

using Ints = std::vector<std::int32_t>;
using Reals = std::vector<float>;
using Flags = std::vector<std::uint8_t>;

template <typename T>
KernelArray array_of(std::vector<T>& values, Sizes shape = {-1}) {
  if (shape == Sizes{-1}) shape = {std::ssize(values)};
  return {values.data(), sizeof(T), shape};
}
inline KernelArray scalar_of(std::int32_t& value) { return {&value, sizeof value, {}}; }

/// All that this processor has.
inline std::vector<InstructionSet> instruction_sets() {
  std::vector<InstructionSet> sets;
  for (int set = 0; set <= static_cast<int>(best_instruction_set()); ++set)
    sets.push_back(static_cast<InstructionSet>(set));
  return sets;
}

class SeededKernelTest : public testing::TestWithParam<int> {
 protected:
  int64_t below(int64_t limit) { return static_cast<int64_t>(random_() % limit); }
  /// Above `least`, by up to about 1.
  Reals reals(int64_t count, float least = 0) {
    Reals values(count);
    for (float& value : values) value = least + static_cast<float>(1 + below(1000)) / 997;
    return values;
  }
  Workers threads(int64_t count) {
    return {count, [this](std::function<void()> job) { threads_.emplace_back(std::move(job)); }};
  }
  /// One call for the arrays of all `devices`.
  void run_together(void (*kernel)(const KernelCall&), const std::vector<KernelCall>& devices, InstructionSet set,
                    int64_t thread_count) {
    kernel({devices[0].operands, devices[0].results, devices[0].attributes, set, threads(thread_count), devices});
  }

  std::mt19937_64 random_{static_cast<std::uint64_t>(GetParam())};
  std::int32_t absent_ = 0;

 private:
  std::list<std::jthread> threads_;
};

}  // namespace shardwright
