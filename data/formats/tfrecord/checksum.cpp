#include "data/formats/tfrecord/checksum.h"

#include <array>

#ifdef __x86_64__
#include <nmmintrin.h>
#elif defined(__ARM_FEATURE_CRC32)
#include <arm_acle.h>
#endif

namespace shardwright::tfrecord {

#ifdef __x86_64__
namespace {

[[gnu::target("sse4.2")]] std::uint32_t crc32c_by_instruction(std::string_view bytes) {
  std::uint64_t crc = ~0U;
  for (; bytes.size() >= 8; bytes.remove_prefix(8)) crc = _mm_crc32_u64(crc, stored_at<std::uint64_t>(bytes, 0));
  for (const unsigned char byte : bytes) crc = _mm_crc32_u8(static_cast<std::uint32_t>(crc), byte);
  return ~static_cast<std::uint32_t>(crc);
}

}  // namespace
#endif

std::uint32_t portable_crc32c(std::string_view bytes) {
  static constexpr auto kRemainders = [] {
    std::array<std::uint32_t, 256> all{};
    for (std::uint32_t byte = 0; byte < all.size(); ++byte) {
      all[byte] = byte;
      for (int bit = 0; bit < 8; ++bit) all[byte] = all[byte] >> 1 ^ (all[byte] & 1) * 0x82F63B78U;
    }
    return all;
  }();
  std::uint32_t crc = ~0U;
  for (const unsigned char byte : bytes) crc = kRemainders[(crc ^ byte) & 0xFF] ^ crc >> 8;
  return ~crc;
}

std::uint32_t crc32c(std::string_view bytes) {
#ifdef __x86_64__
  return __builtin_cpu_supports("sse4.2") ? crc32c_by_instruction(bytes) : portable_crc32c(bytes);
#elif defined(__ARM_FEATURE_CRC32)
  std::uint32_t crc = ~0U;
  for (; bytes.size() >= 8; bytes.remove_prefix(8)) crc = __crc32cd(crc, stored_at<std::uint64_t>(bytes, 0));
  for (const unsigned char byte : bytes) crc = __crc32cb(crc, byte);
  return ~crc;
#else
  return portable_crc32c(bytes);
#endif
}

std::uint32_t masked_crc32c(std::string_view bytes) { return std::rotr(crc32c(bytes), 15) + 0xA282EAD8U; }

}  // namespace shardwright::tfrecord
