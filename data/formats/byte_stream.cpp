#include "data/formats/byte_stream.h"

#include <arrow/io/compressed.h>
#include <arrow/io/file.h>

#include <algorithm>

namespace shardwright {
namespace {

constexpr int64_t kSmallestRead = 4096;

/// Many times faster than `std::count`.
int64_t count_line_feeds(std::string_view text) {
  int64_t count = 0;
  for (size_t at = text.find('\n'); at != std::string_view::npos; at = text.find('\n', at + 1)) ++count;
  return count;
}

}  // namespace

ByteStream::ByteStream(const DataFile& file) : check_{file.path.string()}, file_bytes_(file.bytes) {
  stream_ = raw_ = check_(arrow::io::ReadableFile::Open(file.path.string(), pool()));
  if (file.codec.empty()) return;
  codec_ = check_(arrow::util::Codec::Create(check_(arrow::util::Codec::GetCompressionType(file.codec))));
  stream_ = check_(arrow::io::CompressedInputStream::Make(codec_.get(), raw_, pool()));
}

void ByteStream::fill(int64_t bytes) {
  while (!has_ended_ && std::ssize(pending_) <= bytes) {
    const int64_t size = std::ssize(pending_);
    // The room is zeroed, so a small file gets little.
    const int64_t room = std::min(bytes + 1 - size, std::max({file_bytes_, taken_ + size, kSmallestRead}));
    pending_.resize(size + room);
    const ArrowChecker check{fmt::format("{}: after {}", check_.place, counted(taken_ + size, "byte"))};
    const int64_t count = check(stream_->Read(room, &pending_[size]));
    pending_.resize(size + count);
    has_ended_ = count == 0;
  }
}

std::shared_ptr<const std::string> ByteStream::take(size_t bytes) {
  auto start = std::make_shared<const std::string>(pending_, 0, bytes);
  pending_.erase(0, bytes);
  taken_ += std::ssize(*start);
  return start;
}

double ByteStream::done() const {
  if (taken_ == 0) return 0;
  const double read = static_cast<double>(check_(raw_->Tell())) / static_cast<double>(file_bytes_);
  return read * static_cast<double>(taken_) / static_cast<double>(taken_ + std::ssize(pending_));
}

void check_start_of_text(ByteStream& bytes, const DataFile& file) {
  if (bytes.pending().starts_with("\xef\xbb\xbf")) bytes.take(3);
  const std::string_view start = bytes.pending().substr(0, 1024);
  if (start.starts_with("\xff\xfe") || start.starts_with("\xfe\xff") || start.find('\0') != std::string_view::npos)
    bad_input(file.path.string(),
              "it starts with zero bytes or a mark that make it UTF-16, or no text; save it in UTF-8, or convert it, "
              "as with iconv -f utf-16 -t utf-8. If it is no text, name its format with --format");
}

LineStream::LineStream(const DataFile& file, int64_t rows) : file_(file), bytes_(file), rows_(rows) {
  bytes_.fill(kPieceBytes);
  check_start_of_text(bytes_, file);
  const std::string_view start = bytes_.pending();
  piece_bytes_ = std::min(kPieceBytes, (std::ssize(start) / (count_line_feeds(start) + 1) + 1) * rows);
}

std::optional<Lines> LineStream::next() {
  size_t size = 0;
  for (int64_t wanted = piece_bytes_; size == 0; wanted *= 2) {
    bytes_.fill(wanted);
    if (bytes_.pending().empty()) return std::nullopt;
    const bool is_last = bytes_.has_ended() && std::ssize(bytes_.pending()) <= wanted;
    size = is_last ? bytes_.pending().size() : bytes_.pending().substr(0, wanted).rfind('\n') + 1;
    if (size == 0 && wanted > kLongestRow)
      bad_input(file_.place(line_, ""), "this line does not end within {}; put each row on a line of its own",
                format_bytes(kLongestRow));
  }
  int64_t count = count_line_feeds(bytes_.pending().substr(0, size));
  // A short row may stand for a large sample, so lines that have grown shorter must not make more rows.
  if (count > 2 * rows_) {
    size = 0;
    for (count = 0; count < rows_; ++count) size = bytes_.pending().find('\n', size) + 1;
  }
  std::shared_ptr<const std::string> text = bytes_.take(size);
  if (!text->ends_with('\n')) {
    text = std::make_shared<const std::string>(*text + '\n');
    ++count;
  }
  piece_bytes_ = std::min(kPieceBytes, (std::ssize(*text) / count + 1) * rows_);
  return Lines{text, std::exchange(line_, line_ + count), count, bytes_.done()};
}

}  // namespace shardwright
