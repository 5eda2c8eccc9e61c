// The model's `missing` marks as values, so that "-999" also means a float32 -999 and the cell "-999.0".
#pragma once

#include <optional>
#include <vector>

#include "data/spelling.h"
#include "support/text.h"

namespace shardwright {

/// Cells whose text is exactly a mark are emptied by their readers. This finds the same values in any other spelling.
class MissingMarks {
 public:
  MissingMarks(const Names& marks, char decimal);

  /// Whether any mark has other spellings.
  bool any() const { return !marks_.empty(); }
  /// Where the source `reads_numbers`, any text of a mark's number is that mark.
  bool has(const Datum& value, bool reads_numbers) const;

 private:
  struct Mark {
    std::string text;
    std::optional<double> number;
  };

  bool is(const Mark& mark, const Datum& value, bool reads_numbers) const;

  char decimal_;
  std::vector<Mark> marks_;
};

}  // namespace shardwright
