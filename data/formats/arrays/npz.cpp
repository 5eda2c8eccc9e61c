#include "data/formats/arrays/npz.h"

#include <cstring>

#include "support/fail.h"
#include "support/interrupt.h"

namespace shardwright {

std::vector<std::pair<std::string, ZipMember>> npz_members(const Path& path) {
  constexpr std::string_view kEnding = ".npy";
  auto members = zip_members(path);
  std::erase_if(members, [&](const auto& member) { return !member.first.ends_with(kEnding); });
  for (auto& member : members) member.first.resize(member.first.size() - kEnding.size());
  return members;
}

NpyArray npz_header(const ZipMember& member, const std::string& place) {
  return read_npy_header(ZipStream(member, place).read(std::min(member.size, kNpyHeaderBytes)), member.size, place);
}

NpzStream::NpzStream(const ZipMember& member, const std::string& place)
    : header_(npz_header(member, place)),
      per_sample_(product({header_.array.shape.begin() + 1, header_.array.shape.end()})),
      bytes_(member, place) {
  bytes_.read(member.size - product(header_.array.shape) * header_.array.width);
}

std::string NpzStream::next(int64_t samples) {
  if (header_.is_column_major && per_sample_ > 1) return gather(samples);
  return bytes_.read(samples * per_sample_ * header_.array.width);
}

std::string NpzStream::gather(int64_t samples) try {
  constexpr int64_t kUnpackedAtOnce = 1 << 20;
  if (!unpacked_) unpacked_.emplace();
  while (bytes_.left() > 0) {
    allow_interrupt();
    const std::string part = bytes_.read(std::min(bytes_.left(), kUnpackedAtOnce));
    unpacked_->append(std::as_bytes(std::span(part)));
  }
  const int64_t width = header_.array.width;
  std::string rows(samples * per_sample_ * width, 0);
  std::vector<std::byte> column(samples * width);
  for (int64_t element = 0; element < per_sample_; ++element) {
    unpacked_->read(column_major_index(header_.array.shape, taken_ * per_sample_ + element) * width, column);
    for (int64_t row = 0; row < samples; ++row)
      std::memcpy(&rows[(row * per_sample_ + element) * width], &column[row * width], width);
  }
  taken_ += samples;
  return rows;
} catch (const Error& error) {
  if (error.kind() != ErrorKind::WriteFailed) throw;
  fail(
      error.kind(), error.place(),
      "{}; {} is in Fortran order, and so is unpacked there first: set TMPDIR to a folder with room, or save the array "
      "in C order",
      error.message(), header_.array.place);
}

}  // namespace shardwright
