// The frame of a TFRecord file. A record is its length in 8 bytes, a checksum of those, its data, and a checksum of
// that.
#pragma once

#include "data/formats/byte_stream.h"

namespace shardwright::tfrecord {

/// Whole records, whose lengths have been verified.
struct Records {
  std::shared_ptr<const std::string> bytes;
  int64_t first;  ///< The number of the first, from 0.
  int64_t count;
  int64_t offset;  ///< Of the first, in the unpacked file.
  bool is_unpacked;
  double done;

  /// Verifies each record, and calls `visit(number, data)`. An error without a place gets that of the record.
  void for_each(const DataFile& file, const std::function<void(int64_t, std::string_view)>& visit) const;
};

class RecordStream {
 public:
  explicit RecordStream(const DataFile& file);

  /// At most that many, and fewer if they are long. Those before a damaged one are given before it is refused.
  std::optional<Records> next(int64_t most);

 private:
  /// With its frame, of the record that starts at that pending byte. It is 0 at the end of the file.
  size_t size_at(size_t start);
  bool has(size_t bytes);

  const DataFile& file_;
  ByteStream bytes_;
  int64_t number_ = 0;
};

}  // namespace shardwright::tfrecord
