// What the planner wants to know of an input's ids, measured in bounded memory.
#pragma once

#include "arrays/batch.h"
#include "data/frequent.h"
#include "graph/analysis/input_uses.h"

namespace shardwright {

struct BusiestOwner {
  int64_t parts;  ///< With rows split that many ways,
  int64_t part;   ///< this one
  double share;   ///< gets this share of a batch's distinct ids.
};

struct MeasuredIds {
  double mean_length = 0;
  int64_t longest = 0;
  double ids_per_batch = 0;
  double distinct_per_batch = 0;
  double zipf = 0;                                  ///< The exponent that would give as many distinct ids.
  std::vector<std::pair<int64_t, double>> hottest;  ///< Each with its share of all ids.
  int64_t out_of_range = 0;
  std::optional<BusiestOwner> overloaded;
};

class IdMeter {
 public:
  /// `rows` are those of the input's table.
  IdMeter(const Model& model, int64_t input, const InputUse& use);

  /// A partial batch counts towards the figures for a batch only if no full one came.
  void add(const Batch& batch);
  MeasuredIds finish() const;

 private:
  std::optional<BusiestOwner> find_overload() const;

  int64_t input_, rows_;
  bool has_keys_;
  int64_t batch_, length_;
  Frequent<int64_t> frequent_;
  int64_t bags_ = 0, ids_ = 0, longest_ = 0, out_of_range_ = 0;
  int64_t batches_ = 0, batch_ids_ = 0, batch_distinct_ = 0;
  Sizes by_remainder_;
};

}  // namespace shardwright
