// A row of floats as integers of 8 or 4 bits, with a scale and an offset. Every processor gives the same bits.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

namespace shardwright {

/// A code stands for code * scale + offset, with the product and the sum each rounded to float32.
struct RowScale {
  float scale;
  float offset;
};

/// Of a row. With 4 bits, column 2j is in the low half of byte j, and column 2j + 1 in its high half.
inline std::int64_t code_bytes(int bits, std::int64_t width) { return (width * bits + 7) / 8; }

/// With 8 bits, the codes span the row from its least value to its greatest. With 4, some ranges that cut off its
/// extremes are tried too, and the least squared error wins. A constant row is exact, and no code stands for infinity.
/// A row that is not finite has no codes.
std::optional<RowScale> encode_row(int bits, std::span<const float> row, std::uint8_t* codes);

/// From the column `first` on.
void decode_row(int bits, const std::uint8_t* codes, RowScale scale, std::int64_t first, std::span<float> to);

}  // namespace shardwright
