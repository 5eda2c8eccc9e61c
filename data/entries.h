// One input's values in a chunk, bag by bag: split, weighed, crossed, filled in and cut to length.
#pragma once

#include <algorithm>
#include <span>

#include "data/dataset.h"

namespace shardwright {

struct Entry {
  Datum value;  ///< Missing only among ids, where it is padding.
  double weight = 1;
  std::int32_t column = 0;  ///< Among the source's.
  std::int32_t cell = 0;    ///< Counted through all its columns. This is its field.
};

class Entries {
 public:
  Entries(const Dataset& data, int64_t input, Chunk& chunk);

  /// A row has that many bags, each with that many places.
  int64_t bags() const { return bags_; }
  int64_t length() const { return length_; }
  bool from_arrays() const { return !columns_.empty() && columns_[0].values->is_array; }
  bool is_padded() const { return from_arrays() && !columns_[0].values->is_ragged; }

  /// Calls `visit(row, bag, entries)`. An error gets the place of the entry that was last converted.
  template <typename Visit>
  void for_each(Visit visit) {
    int64_t row = 0;
    try {
      for (; row < chunk_.rows(); ++row) {
        for (int64_t bag = 0; bag < bags_; ++bag) visit(row, bag, gather(row, bag));
      }
    } catch (const Error& error) {
      throw Error(error.kind(), data_.files()[chunk_.file].place(chunk_.lines[row], *at_), error.message());
    }
    count_notes();
  }

  /// Clamped, and then its logarithm, if the source says so.
  double number(const Entry& entry);
  Whole whole(const Entry& entry) { return as_whole(blame(entry), decimal_, source_.hexadecimal); }
  /// What is hashed or looked up. It lasts until the next call.
  std::string_view text(const Entry& entry);

 private:
  struct Columns {
    const Column* values;
    const Column* weights;
  };

  Entries(const Dataset& data, int64_t input, const Source& source, Chunk& chunk);

  const Datum& blame(const Entry& entry) {
    if (!columns_.empty()) at_ = &source_.columns[entry.column];
    return entry.value;
  }
  std::span<const Entry> gather(int64_t row, int64_t bag);
  void add_cells(int64_t row);
  void add_cell(int64_t row, int64_t cell);
  void add_values(const Column& column, int64_t cell, std::vector<Entry>& to) const;
  void add_split(std::string_view text, std::vector<Entry>& to) const;
  void add_weights(const Column& column, int64_t cell, std::span<Entry> entries);
  void fill_in(Entry& entry, bool is_array);
  void add_crossed(int64_t row);
  void fit_to_length();
  void count_notes();

  const Dataset& data_;
  const Source& source_;
  Chunk& chunk_;
  const std::string& name_;
  char decimal_;
  bool is_ids_;
  bool is_bag_;  ///< It may be short. If not, each place is a feature of its own.
  bool is_numeric_;
  bool must_be_full_ = false;
  int64_t bags_ = 1;
  int64_t length_;
  Datum fallback_;
  std::vector<Columns> columns_;
  std::vector<std::pair<std::int32_t, int64_t>> cells_;  ///< Each one's column, and its number in that.
  std::vector<Entries> crossed_;

  const std::string* at_;
  std::vector<Entry> entries_, weights_;
  Names texts_;
  std::string room_, key_;
  int64_t defaults_ = 0, missing_ = 0, clamped_ = 0, truncated_ = 0;
};

/// How many boundaries lie at or below the number.
inline int64_t bucket_of(double number, const std::vector<double>& boundaries) {
  return std::ranges::upper_bound(boundaries, number) - boundaries.begin();
}

}  // namespace shardwright
