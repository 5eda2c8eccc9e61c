// Keyed tables as the verifier holds them. Row 0 is the unknown row, and the keys follow in ascending order.
#pragma once

#include "arrays/batch.h"
#include "graph/reference/key_dictionary.h"
#include "graph/reference/reference.h"

namespace shardwright {

class KeyedReference {
 public:
  /// Without any key.
  explicit KeyedReference(const Model& model);

  /// By table.
  const std::map<int64_t, KeyDictionary>& dictionaries() const { return dictionaries_; }

  /// Takes a training step's keys in, and gives `state` the rows that they then have, with initial values for new ones.
  void step(const Batch& batch, int64_t number, ReferenceState& state);
  /// Fills in `rows`, for the lookups whose keys the batch has.
  void find_rows(const Batch& batch, ReferenceBatch& to) const;

 private:
  /// With -1 for padding.
  static Sizes keys_in(const Batch& batch, const TableIds& ids);

  const Model* model_;
  std::map<int64_t, KeyDictionary> dictionaries_;
};

}  // namespace shardwright
