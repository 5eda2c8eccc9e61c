// The initial values of rows, on the host. They have the bits that the `init` program gives them on CPU devices.
#pragma once

#include <span>

#include "graph/model.h"
#include "support/text.h"

namespace shardwright {

/// All that the initial values of a tensor depend on.
struct InitialRows {
  InitialRows() = default;
  InitialRows(const StateTensor& tensor, std::uint64_t seed, bool bfloat16)
      : initializer(tensor.initializer), seed(seed), name_hash(stable_hash(tensor.name)), bfloat16(bfloat16) {}

  /// `id` is the row's number, or its key.
  void fill(int64_t id, std::span<float> row) const;

  Initializer initializer;
  std::uint64_t seed = 0;
  std::uint64_t name_hash = 0;
  bool bfloat16 = false;  ///< They are rounded to the nearest.
};

/// For each of the table's `state_tensors`.
std::vector<InitialRows> initial_rows(const Model& model, const Table& table);

}  // namespace shardwright
