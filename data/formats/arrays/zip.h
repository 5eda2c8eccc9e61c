// The members of a zip archive, as NumPy writes them: stored or deflated, and of any size.
#pragma once

#include <arrow/util/compression.h>

#include "support/files.h"

namespace shardwright {

struct ZipMember {
  std::shared_ptr<const MappedFile> archive;
  std::string_view packed;
  int64_t size;  ///< Unpacked.
  std::uint32_t checksum;
  std::uint16_t method;
  bool is_encrypted;
};

/// With their names, in the archive's order.
std::vector<std::pair<std::string, ZipMember>> zip_members(const Path& path);

/// A member's bytes in order. The read that reaches the last one verifies their checksum.
class ZipStream {
 public:
  ZipStream(ZipMember member, std::string place);

  /// There must be that many left.
  std::string read(int64_t count);
  int64_t left() const { return left_; }

 private:
  void inflate(std::span<char> to);

  ZipMember member_;
  std::string place_;
  std::shared_ptr<arrow::util::Decompressor> inflater_;
  int64_t left_;
  std::uint32_t checksum_ = 0;
  const char* start_;
  int64_t released_ = 0;  ///< The bytes from `start_` on whose pages have been given back.
};

}  // namespace shardwright
