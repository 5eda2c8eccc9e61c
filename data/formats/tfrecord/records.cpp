#include "data/formats/tfrecord/records.h"

#include "data/formats/tfrecord/checksum.h"

namespace shardwright::tfrecord {
namespace {

constexpr size_t kLengthBytes = 8, kChecksumBytes = 4, kHeadBytes = kLengthBytes + kChecksumBytes;
constexpr int64_t kBytesOfARead = 64 << 10;

bool starts_with_head(std::string_view bytes) {
  return masked_crc32c(bytes.substr(0, kLengthBytes)) == stored_at<std::uint32_t>(bytes, kLengthBytes);
}

/// Only for the handler that caught `error`.
[[noreturn]] void rethrow_at(const Error& error, const DataFile& file, int64_t number, int64_t offset,
                             bool is_unpacked) {
  if (!error.place().empty()) throw;
  throw Error(error.kind(),
              fmt::format("{}, at {}byte {}", file.place(number, ""), is_unpacked ? "unpacked " : "", offset),
              error.message());
}

}  // namespace

void Records::for_each(const DataFile& file, const std::function<void(int64_t, std::string_view)>& visit) const {
  const std::string_view all = *bytes;
  size_t start = 0;
  for (int64_t number = first; number < first + count; ++number) {
    const std::string_view data = all.substr(start + kHeadBytes, stored_at<std::uint64_t>(all, start));
    try {
      if (masked_crc32c(data) != stored_at<std::uint32_t>(all, start + kHeadBytes + data.size()))
        bad_input("", "its data does not match its checksum, so the file is damaged; copy or write it again");
      visit(number, data);
    } catch (const Error& error) {
      rethrow_at(error, file, number, offset + static_cast<int64_t>(start), is_unpacked);
    }
    start += kHeadBytes + data.size() + kChecksumBytes;
  }
}

RecordStream::RecordStream(const DataFile& file) : file_(file), bytes_(file) {}

bool RecordStream::has(size_t bytes) {
  if (bytes_.pending().size() < bytes) bytes_.fill(static_cast<int64_t>(bytes) + kBytesOfARead);
  return bytes_.pending().size() >= bytes;
}

size_t RecordStream::size_at(size_t start) {
  if (!has(start + kHeadBytes)) {
    if (bytes_.pending().size() == start) return 0;
    bad_input("", "the file ends inside the record's length, so it is cut short; copy or write it again");
  }
  if (!starts_with_head(bytes_.pending().substr(start))) {
    bad_input("", "its length does not match its checksum, so the file is {}",
              number_ == 0 && start == 0
                  ? "damaged or no TFRecord file; copy or write it again, or give its name the ending of its format"
                  : "damaged; copy or write it again");
  }
  const auto length = stored_at<std::uint64_t>(bytes_.pending(), start);
  if (length > kLongestRow)
    bad_input("", "it has {}, and a record may have {}; write one sample in each record",
              format_bytes(static_cast<double>(length)), format_bytes(kLongestRow));
  const size_t size = kHeadBytes + length + kChecksumBytes;
  if (!has(start + size))
    bad_input("", "the file ends after {} of the record's {} bytes, so it is cut short; copy or write it again",
              bytes_.pending().size() - start, size);
  return size;
}

std::optional<Records> RecordStream::next(int64_t most) {
  const int64_t offset = bytes_.taken();
  const bool is_unpacked = !file_.codec.empty();
  size_t size = 0;
  int64_t count = 0;
  try {
    for (size_t own = 0; count < most && size < size_t{kPieceBytes} && (own = size_at(size)) > 0; ++count) size += own;
  } catch (const Error& error) {
    // Our own faults are found again by the next call. A stream that has failed cannot be asked twice.
    if (count == 0 || !error.place().empty()) rethrow_at(error, file_, number_, offset, is_unpacked);
  }
  if (count == 0) return std::nullopt;
  return Records{bytes_.take(size), std::exchange(number_, number_ + count), count, offset, is_unpacked, bytes_.done()};
}

}  // namespace shardwright::tfrecord
