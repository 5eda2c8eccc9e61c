// A batch's ids as SparseCore takes them: sorted into partitions on the host.
#pragma once

#include <span>

#include "parallel/tables/exchanges/sparsecore/stack.h"
#include "runtime/stages/host_stage.h"

namespace shardwright {

/// The stage of one stack. Its needs are those of `PartitionNeed`.
class SparseCoreBuffers : public HostStage {
 public:
  SparseCoreBuffers(std::shared_ptr<const SparseCoreStack> stack, Range devices);

  Sizes prepare(const Batch& batch) override;
  /// All devices take the same number of minibatches. A row's minibatch then depends on the row alone, so its gradients
  /// meet in one update.
  int64_t feed(const Sizes& needs) override;
  /// Past the last partition, they are arbitrary.
  const void* elements(const Port& port, int64_t device) const override;

 private:
  /// What a batch takes if no partition is to pass its limits. Both are powers of two.
  struct PartitionNeed {
    int64_t minibatches = 1;
    int64_t room = 1;  ///< The factor by which the limits must grow, where even the most minibatches are not enough.

    void merge(const PartitionNeed& other) {
      *this = {std::max(minibatches, other.minibatches), std::max(room, other.room)};
    }
  };
  struct Entry {
    std::uint32_t owner;
    std::uint32_t row;
    std::int32_t sample;  ///< Its result's number on the core.
    float gain;
  };
  struct Item {
    std::uint32_t row;
    std::int32_t sample;
    float gain;
  };
  /// All that one core asks of one owner, by (row, sample).
  struct Request {
    std::vector<Item> items;
    int64_t distinct = 0;
  };
  struct Core {
    std::vector<Request> requests;
    std::int32_t out_of_range = 0;
    PartitionNeed need;
    Sizes places;  ///< By (minibatch, owner): a partition's size, and then where its next item goes.
  };
  struct Device {
    std::vector<std::int32_t> pointers;
    std::vector<std::int32_t> rows;
    std::vector<std::int32_t> samples;
    std::vector<float> gains;
    std::vector<float> gain_sums;
    std::int32_t out_of_range = 0;
  };

  template <typename Id>
  std::int32_t collect(const StackedLookup& lookup, const Batch& batch, Range samples,
                       std::vector<Entry>& entries) const;
  static void finish_bag(Combiner combiner, std::span<Entry> bag);
  static void sort_by_row(std::vector<Entry>& entries, std::vector<Entry>& spare, int64_t rows);
  void sort_core(int64_t number, const Batch& batch);
  PartitionNeed need_of(const Request& request) const;
  void lay_out(int64_t device);

  std::shared_ptr<const SparseCoreStack> stack_;
  int64_t first_device_;
  std::vector<std::vector<const StackedLookup*>> by_table_;
  std::vector<Core> cores_;
  std::vector<Device> devices_;
  std::int32_t minibatches_ = 1;
};

}  // namespace shardwright
