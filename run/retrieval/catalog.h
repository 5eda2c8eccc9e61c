// The items that a tower can turn into vectors, and retrieval from those vectors on the host.
#pragma once

#include <unordered_map>

#include "run/common.h"
#include "run/retrieval/towers.h"

namespace shardwright {

/// The model's outputs must include the items' vectors. With several processes, each has the whole catalogue.
class Catalog {
 public:
  Catalog(const Model& model, Towers towers);

  const Towers& towers() const { return towers_; }
  int64_t size() const { return items_.batch.samples; }
  /// Of the items, if they were read with a `label_column`.
  const Names& names() const { return items_.labels; }
  /// The column that names an item unless the user says otherwise.
  std::string usual_name_column() const;

  /// If an item is nothing but a row of a table, adds all live rows, unless there are more than `most`. Tells whether
  /// that is what items are.
  bool add_all_rows(const Learned& learned, int64_t most);
  /// Adds the distinct items of files that have the `item_inputs`, and stops once there are more than `most`. They are
  /// told apart by their labels if they have any, and else by their `key_of`.
  void read(const Dataset& data, const Learned& learned, bool allow_out_of_range, int64_t most);
  /// The same for the files of `--catalog`, which must have some items, and no more than memory should hold.
  void read_given(const Dataset& data, const Learned& learned, bool allow_out_of_range);

  /// Computes the vectors with the session's weights. `shape` is a batch of its `predict` program.
  void embed(DeviceSession& session, const Batch& shape);

  /// As `LossNode::rank`, for each sample's own item. An item that is not in the catalogue cannot be recommended.
  std::vector<double> ranks(const Batch& batch, const float* queries) const;
  /// The scores and the numbers of each query's k best items, as `top_k` gives them.
  std::vector<std::vector<char>> best(const float* queries, int64_t count, int64_t k) const;

 private:
  /// Its id, or without one that is known a hash of its inputs. Padding has none, and nor has an item of which nothing
  /// is known.
  std::optional<std::uint64_t> key_of(const Batch& batch, int64_t sample) const;
  bool is_padding(const Batch& batch, int64_t sample) const;
  void make_room();

  const Model& model_;
  Towers towers_;
  int64_t width_;
  Samples items_;
  std::unordered_map<std::uint64_t, int64_t> numbers_;
  std::vector<float> vectors_;
};

/// For a model without `Towers`.
[[noreturn]] void refuse_catalog();

}  // namespace shardwright
