// One input's values in a chunk, bag by bag: split, weighed, crossed, filled in and cut to length.
#pragma once

#include <span>

#include "data/dataset.h"
#include "data/transforms/bag.h"
#include "data/transforms/missing_marks.h"

namespace shardwright {

/// For each bag of a chunk that was too long, by its number: how many places it had, and which of them stayed.
using Cuts = std::unordered_map<int64_t, std::pair<int64_t, Sizes>>;

class Entries {
 public:
  Entries(const Dataset& data, int64_t input, Chunk& chunk, Spelling spelling);

  /// For ids whose weights or fields have columns of their own.
  void note_cuts(Cuts& cuts) { noted_cuts_ = &cuts; }
  /// For those weights or fields: they are cut as their ids were, and a missing weight is left to the caller.
  void go_with(const Cuts& cuts) { given_cuts_ = &cuts; }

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
  double number(const Entry& entry) { return transformed(as_number(blame(entry), decimal_)); }
  /// The same for buckets, where a float32 0.7 must not fall short of 0.7.
  double number_as_written(const Entry& entry);
  /// How many boundaries lie at or below that number.
  int64_t bucket(const Entry& entry, const std::vector<double>& boundaries);
  Whole whole(const Entry& entry) { return as_whole(blame(entry), decimal_, source_.hexadecimal); }
  /// The part of a moment that the source asks for.
  int64_t time(const Entry& entry);
  /// What is hashed or looked up. It lasts until the next call.
  std::string_view text(const Entry& entry) { return text(entry, spelling_); }
  std::string_view text(const Entry& entry, Spelling spelling);

 private:
  struct Columns {
    const Column* values;
    const Column* weights;
  };

  Entries(const Dataset& data, int64_t input, const Source& source, Chunk& chunk, Spelling spelling);

  const Datum& blame(const Entry& entry) {
    if (!columns_.empty()) at_ = &source_.columns[entry.column];
    return entry.value;
  }
  bool by_value() const { return spelling_ == Spelling::ByValue; }
  /// As stored, only a Parquet file's numbers are compared with the marks.
  bool marks_apply(const Column& column) const {
    return marks_.any() && (by_value() || (column.kind != Datum::Kind::Text && !column.is_array));
  }
  double transformed(double x);
  std::span<const Entry> gather(int64_t row, int64_t bag);
  void add_cells(int64_t row);
  void add_cell(int64_t row, int64_t cell);
  /// Both return whether the cell is written as a list, whatever its length.
  bool add_values(const Column& column, int64_t cell, std::vector<Entry>& to) const;
  bool add_split(std::string_view text, std::vector<Entry>& to) const;
  void take_weight(Entry& entry) const;
  void find_padding(std::span<Entry> cell) const;
  void find_missing(const Column& column, std::span<Entry> cell, bool reads_numbers);
  /// Whether the model names it as a word.
  bool lists_nan();
  void add_weights(const Column& column, int64_t cell, std::span<Entry> entries);
  void fill_in(Entry& entry, bool counts);
  void add_crossed(int64_t row);
  void cut(int64_t bag);
  void fill_up();
  void count_notes();

  const Dataset& data_;
  const Source& source_;
  Chunk& chunk_;
  const std::string& name_;
  char decimal_;
  Spelling spelling_;
  MissingMarks marks_;
  bool is_ids_;
  bool is_bag_;  ///< It may be short. If not, each place is a feature of its own.
  bool is_numeric_;
  bool closes_gaps_;
  bool must_be_full_ = false;
  bool has_bag_for_a_cell_ = false;  ///< Each cell has several places to itself.
  int64_t bags_ = 1;
  int64_t length_;
  std::optional<bool> lists_nan_;
  Datum fallback_;
  std::vector<Columns> columns_;
  std::vector<std::pair<std::int32_t, int64_t>> cells_;  ///< Each one's column, and its number in that.
  std::vector<Entries> crossed_;
  Cuts* noted_cuts_ = nullptr;
  const Cuts* given_cuts_ = nullptr;

  const std::string* at_;
  std::vector<Entry> entries_, weights_;
  std::vector<std::optional<std::string>> crosses_;  ///< Absent for a gap.
  std::string room_, key_;
  int64_t defaults_ = 0, missing_ = 0, clamped_ = 0, truncated_ = 0;
};

}  // namespace shardwright
