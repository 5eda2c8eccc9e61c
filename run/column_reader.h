// From the columns that a caller has in memory to a model's inputs.
#pragma once

#include <set>

#include "run/common.h"
#include "shardwright/session.h"

namespace shardwright {

/// The model and what was learned must outlive it.
class ColumnReader {
 public:
  /// It fills batches like `shape`.
  ColumnReader(const Model& model, const Batch& shape, const Learned& learned, Purpose purpose, bool allow_out_of_range,
               MessageHandler on_message);

  Samples read(const BatchColumns& columns);

 private:
  /// Of what is done to values although the model does not ask for it.
  void warn_once(const Tally& tally);

  MessageHandler on_message_;
  std::set<Note> warned_;
  std::vector<NodeId> nodes_;
  bool allow_out_of_range_;
  Dataset data_;
  Encoder encoder_;
};

}  // namespace shardwright
