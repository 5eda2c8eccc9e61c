// The checksums of a TFRecord file.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <string_view>

namespace shardwright::tfrecord {

/// CRC-32C, with the processor's instruction where it has one.
std::uint32_t crc32c(std::string_view bytes);
std::uint32_t portable_crc32c(std::string_view bytes);
/// As a file stores it.
std::uint32_t masked_crc32c(std::string_view bytes);

/// The number whose bytes start there.
template <typename T>
T stored_at(std::string_view bytes, size_t start) {
  static_assert(std::endian::native == std::endian::little);
  T value;
  std::memcpy(&value, bytes.data() + start, sizeof value);
  return value;
}

}  // namespace shardwright::tfrecord
