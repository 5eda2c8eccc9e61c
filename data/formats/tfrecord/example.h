// tf.train.Example in Protocol Buffers' wire format. An error here has no place yet.
//
//   Example  { Features features = 1; }
//   Features { map<string, Feature> feature = 1; }
//   Feature  { oneof kind { BytesList bytes_list = 1; FloatList float_list = 2; Int64List int64_list = 3; } }
//   each list { repeated value = 1; }
#pragma once

#include <vector>

#include "data/datum.h"

namespace shardwright::tfrecord {

struct Feature {
  std::string_view name;
  std::string_view entry;  ///< Of the map, not yet decoded.
};

/// Replaces `features` with those of a record, as they are stored. Of several with one name, the last counts.
void find_features(std::string_view example, std::vector<Feature>& features);

struct FeatureValues {
  Datum::Kind kind = Datum::Kind::Missing;  ///< Text, Real or Signed, if it has a list.
  std::vector<std::string_view> bytes;
  std::vector<float> floats;
  std::vector<std::uint64_t> integers;

  /// Replaces them with those of a `Feature::entry`.
  void decode(std::string_view entry);
  size_t size() const { return bytes.size() + floats.size() + integers.size(); }
};

/// Such as "an int64_list".
std::string_view list_name(Datum::Kind kind);

}  // namespace shardwright::tfrecord
