// From a chunk's values to a model's inputs.
#pragma once

#include <deque>

#include "arrays/batch.h"
#include "data/transforms/entries.h"
#include "data/transforms/learned.h"
#include "data/transforms/use_checks.h"

namespace shardwright {

/// Rows of a model's inputs, each with where it came from.
struct Samples {
  Batch batch;
  std::vector<Origin> origins = {};
  std::map<std::string, Names> labels = {};  ///< The text of each, in each of the dataset's `label_columns`.

  /// The batch must have room for them.
  void append(const Samples& from, int64_t first, int64_t count);
};

/// Its arguments must outlive it. Threads may share it.
class Encoder {
 public:
  /// It fills batches like `shape`. An id too large for its input's type is an error, or with `allow_out_of_range` is
  /// passed on as out of range.
  Encoder(const Dataset& data, const Learned& learned, const Batch& shape, Purpose purpose, bool allow_out_of_range);

  const Dataset& data() const { return data_; }
  /// An empty batch with room for that many samples.
  Samples room(int64_t rows) const { return {shape_.with_rows(rows)}; }
  int64_t batch_rows() const { return batch_rows_; }

  Samples encode(Chunk& chunk) const;

 private:
  /// Ids, and the weights or field ids that one lookup takes with them, where those have columns of their own.
  struct Partners {
    int64_t ids;
    int64_t other;
    std::string lookup;
  };
  /// What a chunk shows of an input that has a partner.
  struct Bags {
    /// For each bag: up to its last value, and with the holes after that. A padded array suits any length.
    std::vector<std::pair<int64_t, int64_t>> lengths;
    Cuts cuts;
    Sizes holes;  ///< The places, counted through the chunk, of missing weights.
  };
  using Lengths = std::map<int64_t, Bags>;
  using Rows = std::unordered_map<std::string_view, int64_t>;
  /// A vocabulary's rows, by the texts that cells are spelled as.
  struct Words {
    Rows rows;
    Rows exact;  ///< Of values, such as "True" after "true", that are told apart only as they are stored.
    std::deque<std::string> spelled;
  };

  void index_vocabulary(const Source& source);
  /// Where a column has no values but 0 and 1, those stand for false and true.
  static void add_booleans(const Names& values, bool per_column, Words& words);
  Names labels_of(const Chunk& chunk, const std::string& name) const;
  void find_partners();
  void check_partners(const Partners& pair, const Lengths& lengths, const Chunk& chunk, const Batch& batch) const;
  /// Copies a full array that nothing changes, if it is one. That is many times as fast as going entry by entry.
  template <typename T>
  bool copy_array(int64_t input, const Chunk& chunk, Batch& batch) const;
  void encode_input(int64_t input, Chunk& chunk, Batch& batch, Lengths& lengths) const;
  template <typename T, typename Convert>
  void fill(int64_t input, Entries& entries, Batch& batch, Lengths& lengths, Convert convert) const;
  template <typename T>
  void encode_integers(int64_t input, Entries& entries, Chunk& chunk, Batch& batch, Lengths& lengths) const;
  void encode_floats(int64_t input, Entries& entries, Chunk& chunk, Batch& batch, Lengths& lengths) const;
  void follow(int64_t input, int64_t row, int64_t first, std::span<const Entry> entries, Batch& batch) const;

  const Dataset& data_;
  const Model& model_;
  const Learned& learned_;
  Batch shape_;
  int64_t batch_rows_;
  bool allow_out_of_range_;
  UseChecks checks_;
  MissingMarks marks_;
  std::map<size_t, Words> vocabularies_;
  std::vector<Sizes> followers_;
  std::vector<Partners> partners_;
  Sizes order_;  ///< The inputs that read columns, with ids before their weights and fields.
};

}  // namespace shardwright
