// SparseCore's two custom calls, and the ordinary ops that stand for them on other devices. Those read the same
// buffers, run the same optimizer and keep to the same limits, so all but Google's kernels is tested with them.
#pragma once

#include "parallel/tables/exchanges/sparsecore/stack.h"

namespace shardwright {

/// After the stack's buffers, a lookup takes the table and zeros, and an update the table, its slots, the gradient and
/// the rate.
struct SparseCoreCall final : Composite {
  static constexpr std::ptrdiff_t kTable = 5;

  explicit SparseCoreCall(SparseCoreStack own, std::shared_ptr<const Program> update = {})
      : stack(std::move(own)), optimizer(std::move(update)) {}

  CustomCall call() const override;
  Values expand(const Values& operands) const override;
  std::shared_ptr<const Composite> with_room(int64_t room) const override;
  size_t overwritten(size_t result) const override { return kTable + (optimizer ? result : 1); }
  double scratch_bytes() const override;
  Usage usage(const Chip& chip) const override;
  std::vector<ArrayType> all_to_alls() const override;

  SparseCoreStack stack;
  std::shared_ptr<const Program> optimizer;  ///< Of an update: its `row_optimizer`.
};

}  // namespace shardwright
