// A TFRecord file has no schema, so its features are learned from its records.
#pragma once

#include "data/formats/reader.h"

namespace shardwright::tfrecord {

struct FeatureFacts {
  Datum::Kind kind = Datum::Kind::Missing;  ///< Of its first value.
  int64_t first_record = 0;                 ///< With a value.
  size_t longest = 0;
};

using Survey = std::map<std::string, FeatureFacts, std::less<>>;

/// Of the file's first records, until they have that many bytes.
Survey survey_start(const DataFile& file, int64_t bytes);

/// Equal for the names that stand for one column.
inline std::string folded(std::string_view name) { return lower_case(trimmed(name)); }

}  // namespace shardwright::tfrecord
