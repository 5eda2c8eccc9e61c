// The files of the data, and the columns that can be read from all of them.
#pragma once

#include "data/formats/reader.h"
#include "shardwright/draft.h"
#include "support/json.h"

namespace shardwright::drafting {

struct OfferedColumn {
  std::string name;
  std::string fault = {};  ///< Why it is not read, if it is not.
  bool is_ignored = false;
  bool is_multi_hot = false;  ///< Its file's name says that it holds the ids of one field.
};

struct Layout {
  std::vector<DataFile> files;
  TextFormat format;
  Json data;  ///< The model's `data`, which gives that format.
  /// In the files' order. An array with a feature in each position is a column for each, such as "dense[3]".
  std::vector<OfferedColumn> columns;
  std::string label;  ///< As the files spell it.

  /// The columns without a fault.
  Wanted wanted() const;
};

Layout find_layout(const DraftOptions& options);

/// At most `most` of the numbers below `count`, evenly apart, with the first and the last.
Sizes spread_over(int64_t count, int64_t most);

}  // namespace shardwright::drafting
