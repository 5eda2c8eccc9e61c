// Looking up on the host, straight from stored tables. Only the rows that are asked for are read.
#pragma once

#include "checkpoint/weights.h"
#include "engine/bags.h"

namespace shardwright::embedding {

class StoredTables {
 public:
  /// The model must outlive it.
  StoredTables(const WeightOptions& options, const Model& model);

  const LoadReport& report() const { return weights_.report(); }
  HostArrays look_up(const Spec& spec, const FeatureBags& bags) const;

 private:
  void read_row(size_t table, int64_t id, std::span<float> row) const;

  const Model& model_;
  WeightFile weights_;
  // For each table. Only a keyed one has keys and an unknown row.
  std::vector<const StoredTensor*> rows_;
  std::vector<Sizes> keys_;
  std::vector<std::vector<float>> unknown_;
};

}  // namespace shardwright::embedding
