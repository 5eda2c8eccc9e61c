// The offsets are those of PKWARE's APPNOTE.TXT, section 4.3.
#include "data/formats/arrays/zip.h"

#include <arrow/util/crc32.h>

#include <array>
#include <cstring>
#include <utility>

#include "data/formats/arrow.h"
#include "support/text.h"

namespace shardwright {
namespace {

constexpr std::uint16_t kZipStored = 0, kZipDeflated = 8;
/// A field of 32 bits with this value has its own in zip64's extra field.
constexpr std::uint64_t kInZip64 = 0xFFFFFFFF;
constexpr int64_t kInflatedAtOnce = 1 << 20;
/// The system maps the pages around one that is read, so those of a smaller part would come back at once.
constexpr int64_t kReleasedAtOnce = 256 << 10;

[[noreturn]] void refuse_zip(const std::string& place, std::string_view fault) {
  bad_input(place, "the file is truncated or damaged: {}; copy or write it again", fault);
}

/// Some bytes of an archive, past which nothing is read.
struct ZipBytes {
  std::string_view bytes;
  const std::string& place;

  ZipBytes part(std::uint64_t start, std::uint64_t size) const {
    if (start > bytes.size() || size > bytes.size() - start) refuse_zip(place, "its directory points past its end");
    return {bytes.substr(start, size), place};
  }
  ZipBytes record(std::uint64_t start, std::string_view signature) const {
    if (part(start, signature.size()).bytes != signature) refuse_zip(place, "its directory points to no record");
    return {bytes.substr(start), place};
  }
  std::uint64_t number(std::uint64_t start, size_t width) const {
    std::uint64_t value = 0;
    std::memcpy(&value, part(start, width).bytes.data(), width);
    return value;
  }
};

ZipBytes zip_directory(const ZipBytes& all) {
  constexpr size_t kLongestEnd = 22 + 0xFFFF, kLocatorBytes = 20;
  const size_t tail = all.bytes.size() - std::min(all.bytes.size(), kLongestEnd);
  const size_t found = all.bytes.substr(tail).rfind("PK\x05\x06");
  if (found == std::string_view::npos) refuse_zip(all.place, "it does not end in the directory of a zip archive");
  const size_t end = tail + found;
  if (end < kLocatorBytes || !all.bytes.substr(end - kLocatorBytes).starts_with("PK\x06\x07"))
    return all.part(all.number(end + 16, 4), all.number(end + 12, 4));
  const ZipBytes wide = all.record(all.number(end - kLocatorBytes + 8, 8), "PK\x06\x06");
  return all.part(wide.number(48, 8), wide.number(40, 8));
}

/// The size, the packed size and the offset of a member.
std::array<std::uint64_t, 3> zip_extent(const ZipBytes& entry, const ZipBytes& extra) {
  std::array numbers = {entry.number(24, 4), entry.number(20, 4), entry.number(42, 4)};
  for (size_t field = 0; field + 4 <= extra.bytes.size(); field += 4 + extra.number(field + 2, 2)) {
    if (extra.number(field, 2) != 1) continue;
    size_t next = field + 4;
    for (std::uint64_t& number : numbers) {
      if (number == kInZip64) number = extra.number(std::exchange(next, next + 8), 8);
    }
  }
  return numbers;
}

}  // namespace

std::vector<std::pair<std::string, ZipMember>> zip_members(const Path& path) {
  const auto archive = std::make_shared<const MappedFile>(path);
  const std::string place = path.string();
  const ZipBytes all{archive->bytes(), place}, directory = zip_directory(all);
  std::vector<std::pair<std::string, ZipMember>> members;
  for (size_t next = 0; next < directory.bytes.size();) {
    const ZipBytes entry = directory.record(next, "PK\x01\x02");
    const std::string_view name = entry.part(46, entry.number(28, 2)).bytes;
    const ZipBytes extra = entry.part(46 + name.size(), entry.number(30, 2));
    next += 46 + name.size() + extra.bytes.size() + entry.number(32, 2);
    const auto [size, packed, offset] = zip_extent(entry, extra);
    const ZipBytes local = all.record(offset, "PK\x03\x04");
    if (local.part(30, local.number(26, 2)).bytes != name || static_cast<int64_t>(size) < 0)
      refuse_zip(place, "its directory does not agree with the member " + quote(name));
    members.emplace_back(name, ZipMember{archive, local.part(30 + name.size() + local.number(28, 2), packed).bytes,
                                         static_cast<int64_t>(size), static_cast<std::uint32_t>(entry.number(16, 4)),
                                         static_cast<std::uint16_t>(entry.number(10, 2)), entry.number(8, 2) % 2 == 1});
  }
  return members;
}

ZipStream::ZipStream(ZipMember member, std::string place)
    : member_(std::move(member)), place_(std::move(place)), left_(member_.size), start_(member_.packed.data()) {
  if (member_.is_encrypted || (member_.method != kZipStored && member_.method != kZipDeflated))
    bad_input(place_, "it is encrypted, or packed otherwise than with deflate; write it with numpy.savez_compressed");
  if (member_.method == kZipStored) {
    if (std::ssize(member_.packed) != member_.size) refuse_zip(place_, "its two sizes differ");
    return;
  }
  arrow::util::GZipCodecOptions options;
  options.gzip_format = arrow::util::GZipFormat::DEFLATE;
  const ArrowChecker check{place_};
  inflater_ = check(check(arrow::util::Codec::Create(arrow::Compression::GZIP, options))->MakeDecompressor());
}

std::string ZipStream::read(int64_t count) {
  ensure(count >= 0 && count <= left_, "a member of a zip archive is read past its end");
  std::string bytes;
  if (!inflater_) {
    bytes = member_.packed.substr(0, count);
    member_.packed.remove_prefix(count);
  }
  // It grows with what is there, and not with what the archive claims.
  while (std::ssize(bytes) < count) {
    const int64_t size = std::ssize(bytes);
    bytes.resize(std::min(count, size + kInflatedAtOnce));
    inflate(std::span(bytes).subspan(size));
  }
  if (const int64_t done = member_.packed.data() - start_; done - released_ >= kReleasedAtOnce) {
    release_window(start_, released_, done - released_);
    released_ = done;
  }
  checksum_ = arrow::internal::crc32(checksum_, bytes.data(), bytes.size());
  left_ -= count;
  if (left_ == 0 && checksum_ != member_.checksum) refuse_zip(place_, "this array's checksum is wrong");
  return bytes;
}

void ZipStream::inflate(std::span<char> to) {
  while (!to.empty()) {
    const auto step = ArrowChecker{place_}(
        inflater_->Decompress(std::ssize(member_.packed), reinterpret_cast<const std::uint8_t*>(member_.packed.data()),
                              std::ssize(to), reinterpret_cast<std::uint8_t*>(to.data())));
    if (step.bytes_read == 0 && step.bytes_written == 0) refuse_zip(place_, "this array ends early");
    member_.packed.remove_prefix(step.bytes_read);
    to = to.subspan(step.bytes_written);
  }
}

}  // namespace shardwright
