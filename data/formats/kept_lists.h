// Columns for `predict`'s output, from the formats that are read as a list for each row.
#pragma once

#include "data/formats/reader.h"

namespace shardwright {

struct KeptColumn {
  std::string name;
  Column lists;     ///< Of texts, signed integers or reals. Texts that are not all UTF-8 are kept as bytes.
  bool stays_list;  ///< If not, each list has at most one value, and an empty one is a null.
};

/// Nothing if there are no columns.
Kept kept_lists(const std::vector<KeptColumn>& columns, const DataFile& file);

}  // namespace shardwright
