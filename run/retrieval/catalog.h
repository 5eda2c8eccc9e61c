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
  /// Of the items, if they were read with a label column.
  const Names& names() const { return items_.labels.at(name_column_); }
  /// The column that names an item in `predict`'s output, unless the user says otherwise.
  std::string usual_name_column() const;

  /// If an item is nothing but a row of a table, adds all live rows, unless there are more than `most`. Tells whether
  /// that is what items are.
  bool add_all_rows(const Learned& learned, int64_t most);
  /// Adds the distinct items of files that have the `item_inputs`, and stops once there are more than `most`. Their
  /// label column, if they have one, names the items. Returns the number of rows whose item the model knows nothing of.
  int64_t read(const Dataset& data, const Learned& learned, bool allow_out_of_range, int64_t most);
  /// The same for the files of `--catalog`, which must have some items, and no more than memory should hold.
  void read_given(const Dataset& data, const Learned& learned, bool allow_out_of_range,
                  const MessageHandler& on_message);

  /// Computes the vectors with the session's weights. `shape` is a batch of its `predict` program.
  void embed(DeviceSession& session, const Batch& shape);

  /// As `LossNode::rank`, for each sample's own item. An item that is not in the catalogue cannot be recommended.
  std::vector<double> ranks(const Samples& samples, const float* queries) const;
  /// The scores and the numbers of each query's k best items, as `top_k` gives them.
  std::vector<std::vector<char>> best(const float* queries, int64_t count, int64_t k) const;

 private:
  /// A hash of its name, or else of its id, or else of its inputs. Padding has none, and nor has an item of which the
  /// model knows nothing.
  std::optional<std::uint64_t> key_of(const Samples& samples, int64_t sample) const;
  bool is_padding(const Batch& batch, int64_t sample) const;
  void make_room();

  const Model& model_;
  Towers towers_;
  int64_t width_;
  Samples items_;
  std::string name_column_;
  std::unordered_map<std::uint64_t, int64_t> numbers_;
  std::vector<float> vectors_;
};

/// For a model without `Towers`.
[[noreturn]] void refuse_catalog();

}  // namespace shardwright
