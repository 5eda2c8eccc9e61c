#include "kernels/initial_rows.h"

#include <bit>
#include <cmath>

#include "graph/bfloat16.h"
#include "graph/bit_shaper.h"
#include "kernels/instruction_set.h"

namespace shardwright {
namespace {

/// This folder is compiled without fused multiply-adds.
struct HostMath {
  using Float = float;
  using Word = std::uint32_t;

  SHARDWRIGHT_IN_KERNEL static float count(Word word) { return static_cast<float>(static_cast<std::int32_t>(word)); }
  SHARDWRIGHT_IN_KERNEL static Word bits(float x) { return std::bit_cast<Word>(x); }
  SHARDWRIGHT_IN_KERNEL static float from_bits(Word word) { return std::bit_cast<float>(word); }
  SHARDWRIGHT_IN_KERNEL static float at_most(float x, float /*limit*/) { return x; }
  SHARDWRIGHT_IN_KERNEL static float root(float x) { return std::sqrt(x); }
  SHARDWRIGHT_IN_KERNEL static float choose(bool condition, float yes, float no) { return condition ? yes : no; }
};

SHARDWRIGHT_IN_KERNEL void fill_at_random(const Initializer& how, const RandomRow& given, std::span<float> row) {
  using Shaper = BitShaper<HostMath>;
  const RandomRow random = given;
  const auto center = static_cast<float>(how.center), scale = static_cast<float>(how.scale);
  const auto mass = static_cast<float>(how.mass);
  const auto width = static_cast<std::int32_t>(row.size());
  for (std::int32_t i = 0; i < width; ++i) row[i] = Shaper::uniform(random.word(i));
  for (std::int32_t i = 0; i < width && mass != 0; ++i) row[i] = Shaper::normal(row[i], mass);
  for (float& value : row) value = Shaper::scaled(value, center, scale);
}

}  // namespace

void InitialRows::fill(int64_t id, std::span<float> row) const {
  static const InstructionSet kInstructions = best_instruction_set();
  if (beyond && id >= end) return beyond->fill(id, row);
  if (initializer.scale == 0) {
    std::ranges::fill(row, static_cast<float>(initializer.center));
  } else {
    run_with<fill_at_random>(kInstructions, initializer, RandomRow(seed, name_hash, id), row);
  }
  if (bfloat16) std::ranges::transform(row, row.begin(), [](float x) { return from_bfloat16(to_bfloat16(x)); });
  if (inverse) std::ranges::transform(row, row.begin(), *inverse);
}

InitialRows InitialRows::followed_by(int64_t rows, const InitialRows& others) const {
  const auto own_values = [](const InitialRows& each) {
    return std::tie(each.initializer.center, each.initializer.scale, each.initializer.mass, each.seed, each.name_hash,
                    each.bfloat16, each.inverse);
  };
  const bool goes_on = end < rows;
  if (!goes_on && own_values(*this) == own_values(others)) return others;
  InitialRows joined = *this;
  joined.end = std::min(end, rows);
  joined.beyond = std::make_shared<const InitialRows>(goes_on ? beyond->followed_by(rows, others) : others);
  return joined;
}

InitialRows InitialRows::in_bfloat16() const {
  InitialRows rounded = *this;
  rounded.bfloat16 = true;
  if (beyond) rounded.beyond = std::make_shared<const InitialRows>(beyond->in_bfloat16());
  return rounded;
}

std::vector<InitialRows> initial_rows(const Model& model, const Table& table) {
  return collect(state_tensors(table), [&](const StateTensor& tensor) {
    return InitialRows(tensor, model.seed, table.bfloat16 && tensor.name == table.name);
  });
}

}  // namespace shardwright
