// bfloat16 on the host: the upper half of a float's bits.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace shardwright {

inline constexpr std::uint16_t kBfloat16Nan = 0x7fc0;

inline float from_bfloat16(std::uint16_t bits) { return std::bit_cast<float>(std::uint32_t{bits} << 16); }

/// Away from zero if the lower half of the bits and `carry` overflow together. With a uniform `carry`, the result is
/// right on average.
inline std::uint16_t to_bfloat16(float value, std::uint16_t carry) {
  return std::isnan(value) ? kBfloat16Nan : (std::bit_cast<std::uint32_t>(value) + carry) >> 16;
}

/// To the nearest, and ties to even.
inline std::uint16_t to_bfloat16(float value) {
  return to_bfloat16(value, 0x7fff + (std::bit_cast<std::uint32_t>(value) >> 16 & 1));
}

inline double nearest_bfloat16(double value) { return from_bfloat16(to_bfloat16(static_cast<float>(value))); }

}  // namespace shardwright
