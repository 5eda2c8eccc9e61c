// What is known of all the values of a column that were read, in a few kilobytes.
#pragma once

#include <map>

#include "data/formats/reader.h"

namespace shardwright::drafting {

/// Counts the values with the smallest hashes exactly, which makes them a fair sample of the distinct values.
class DistinctValues {
 public:
  void add(std::uint64_t hash);
  bool is_exact() const { return smallest_.size() < kKept; }
  /// Those that came at least that often.
  double count(int64_t times = 1) const;

 private:
  static constexpr size_t kKept = 2048;
  std::vector<std::pair<std::uint64_t, int64_t>> smallest_;
};

/// The first few distinct texts, with their counts.
struct FewTexts {
  size_t most;
  std::map<std::string, int64_t, std::less<>> counts = {};
  int64_t total = 0;
  bool has_more = false;

  void add(std::string_view text);
};

struct Census {
  int64_t rows = 0;
  int64_t empty_rows = 0;
  int64_t values = 0;
  DistinctValues distinct;

  // Each value is one of these four.
  int64_t numbers = 0;
  int64_t moments = 0;
  int64_t blanks = 0;  ///< Such as "NA", which is missing where a number is expected.
  FewTexts others{32};
  std::string first_other;  ///< With its place.

  double lowest = HUGE_VAL, highest = -HUGE_VAL;  ///< Of those that float32 holds.
  bool has_huge = false;
  bool has_fractions = false;
  bool has_leading_zeros = false;
  bool has_letters = false;  ///< In `others`, beyond those of an exponent.
  bool has_bytes = false;
  bool has_durations = false;
  bool has_rounded = false;  ///< A float too large to be an id.

  bool is_list = false;
  bool is_always_list = false;
  int64_t longest = 0;  ///< Of a list, or of a list within one.
  int64_t lists = 1;    ///< In a row. It is 0 if rows differ in that.
  bool is_nested = false;

  std::optional<FewTexts> all;  ///< For the label.

  void add(const Chunk& chunk, size_t column, const DataFile& file, char decimal);

 private:
  void add_number(double number);
  /// Both return the value's hash.
  std::uint64_t add_typed(const Datum& value);
  std::uint64_t add_text(const Datum& value, char decimal);
};

/// Where a row's values start and end in its column.
std::pair<int64_t, int64_t> values_of_row(const Column& column, int64_t row);

/// As a text file with that decimal mark would have it. A missing value is empty.
std::string text_of(const Datum& value, char decimal);

/// Seconds since 1970, of a date that can be read without a guess.
std::optional<int64_t> seconds_of_date(std::string_view text);

}  // namespace shardwright::drafting
