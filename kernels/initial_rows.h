// The initial values of rows, on the host. They have the bits that the `init` program gives them on CPU devices.
#pragma once

#include <cmath>
#include <memory>
#include <span>

#include "graph/model.h"
#include "support/text.h"

namespace shardwright {

/// The z from which FTRL computes a weight: it solves w = (clamp(z, ±l1) - z) / divisor.
struct FtrlInverse {
  double divisor;
  double l1;

  float operator()(double w) const { return w == 0 ? 0 : static_cast<float>(-w * divisor - std::copysign(l1, w)); }
  bool operator==(const FtrlInverse&) const = default;
};

/// All that the initial values of a tensor depend on.
struct InitialRows {
  InitialRows() = default;
  InitialRows(const StateTensor& tensor, std::uint64_t seed, bool bfloat16)
      : initializer(tensor.initializer), seed(seed), name_hash(stable_hash(tensor.name)), bfloat16(bfloat16) {}

  /// `id` is the row's number, or its key.
  void fill(int64_t id, std::span<float> row) const;
  /// These for the first `rows`, and those for the rest.
  InitialRows followed_by(int64_t rows, const InitialRows& others) const;
  /// The same, all rounded.
  InitialRows in_bfloat16() const;

  Initializer initializer;
  std::uint64_t seed = 0;
  std::uint64_t name_hash = 0;
  bool bfloat16 = false;               ///< They are rounded to the nearest.
  std::optional<FtrlInverse> inverse;  ///< It is applied last.
  /// A table that has grown has others from that row on.
  int64_t end = kInt64Max;
  std::shared_ptr<const InitialRows> beyond;
};

/// For each of the table's `state_tensors`.
std::vector<InitialRows> initial_rows(const Model& model, const Table& table);

}  // namespace shardwright
