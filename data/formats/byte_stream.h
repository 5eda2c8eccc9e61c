// A file's bytes in order, unpacked if it is compressed, for formats that cut them into pieces of whole rows.
#pragma once

#include <arrow/io/interfaces.h>
#include <arrow/util/compression.h>

#include "data/formats/arrow.h"
#include "data/formats/reader.h"

namespace shardwright {

inline constexpr int64_t kPieceBytes = 256 << 10;
inline constexpr int64_t kLongestRow = 16 << 20;

class ByteStream {
 public:
  explicit ByteStream(const DataFile& file);

  /// Reads until more than that many bytes are pending, or the file ends.
  void fill(int64_t bytes);
  /// What has been read and not yet taken.
  std::string_view pending() const { return pending_; }
  /// Whether all that is left is pending.
  bool has_ended() const { return has_ended_; }
  std::shared_ptr<const std::string> take(size_t bytes);
  /// The unpacked bytes that have been taken.
  int64_t taken() const { return taken_; }
  /// Their share of the file.
  double done() const;

 private:
  ArrowChecker check_;
  int64_t file_bytes_;
  std::unique_ptr<arrow::util::Codec> codec_;
  std::shared_ptr<arrow::io::InputStream> raw_, stream_;
  std::string pending_;
  bool has_ended_ = false;
  int64_t taken_ = 0;
};

/// Whole lines of a text file, each with its end, which is given to the last one if it lacks it.
struct Lines {
  std::shared_ptr<const std::string> text;
  int64_t first;  ///< The number of the first, from 0.
  int64_t count;
  double done;
};

/// For formats that have a row on each line. It drops a byte-order mark, and refuses UTF-16 and endless lines.
class LineStream {
 public:
  /// A piece has about `rows` lines, unless those are more than `kPieceBytes`.
  LineStream(const DataFile& file, int64_t rows);

  std::optional<Lines> next();

 private:
  const DataFile& file_;
  ByteStream bytes_;
  int64_t rows_, piece_bytes_ = 0, line_ = 0;
};

/// Drops the byte-order mark of UTF-8, and refuses what is no text in it. The stream's start must be pending.
void check_start_of_text(ByteStream& bytes, const DataFile& file);

}  // namespace shardwright
