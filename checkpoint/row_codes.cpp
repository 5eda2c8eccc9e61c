// This file is compiled without fused multiply-adds.

#include "checkpoint/row_codes.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "kernels/instruction_set.h"

namespace shardwright {
namespace {

constexpr float kLargestFloat = std::numeric_limits<float>::max();

/// Between a float's bits and an integer of the same order, either way. Loops over those are vectorized.
SHARDWRIGHT_IN_KERNEL std::int32_t in_order(std::int32_t bits) { return bits ^ (bits >> 31 & 0x7fffffff); }

/// A NaN comes out as one of the two.
SHARDWRIGHT_IN_KERNEL std::array<float, 2> extremes_of(std::span<const float> row) {
  std::int32_t least = std::numeric_limits<std::int32_t>::max(), most = std::numeric_limits<std::int32_t>::min();
  for (const float value : row) {
    const std::int32_t own = in_order(std::bit_cast<std::int32_t>(value));
    least = std::min(least, own);
    most = std::max(most, own);
  }
  return {std::bit_cast<float>(in_order(least)), std::bit_cast<float>(in_order(most))};
}

SHARDWRIGHT_IN_KERNEL std::int32_t nearest_code(float steps, float top) {
  const float above = steps + 0.5F, at_least = above > 0 ? above : 0;
  return static_cast<std::int32_t>(at_least < top ? at_least : top);
}

/// The product of a code and the scale must be finite too, so of a range that is wider than that, it spans the middle.
SHARDWRIGHT_IN_KERNEL RowScale spanning(double least, double most, float top) {
  const double width = std::min<double>(most - least, kLargestFloat);
  RowScale own{static_cast<float>(width / top), static_cast<float>(least + (most - least - width) / 2)};
  while (!std::isfinite(top * own.scale + own.offset)) own.scale = std::nextafter(own.scale, 0.0F);
  return own;
}

/// Gives the row its codes under 16 ranges, fits a line to each one's, and takes the line that fits best.
SHARDWRIGHT_IN_KERNEL RowScale with_least_error(std::span<const float> row, RowScale whole, float top) {
  // A lane for each range.
  constexpr int kLanes = 8;
  using Floats [[gnu::vector_size(4 * kLanes)]] = float;
  constexpr float kNoFraction = 1 << 23;  // A sum of this size is rounded to a whole number.
  // What a range leaves out below and above, in steps of the whole one.
  constexpr std::array kCutsBelow = {std::array{0.0F, 0.35F}, std::array{0.8F, 1.5F}};
  const Floats cuts_above = {0, 0.35F, 0.8F, 1.5F, 0, 0.35F, 0.8F, 1.5F}, zeros = {}, tops = zeros + top;
  const auto count = static_cast<float>(row.size());
  RowScale best = whole;
  float least = kLargestFloat;
  for (const auto& [one, other] : kCutsBelow) {
    const Floats start = {one, one, one, one, other, other, other, other}, stretch = tops / (tops - start - cuts_above);
    Floats codes = {}, code_squares = {}, errors = {}, error_squares = {}, products = {};
    const Floats factor = stretch / whole.scale, shift = start * stretch;
    for (const float value : row) {
      const Floats steps = (value - whole.offset) * factor - shift;
      const Floats at_least = steps > zeros ? steps : zeros;
      const Floats code = (at_least < tops ? at_least : tops) + kNoFraction - kNoFraction;
      const Floats error = steps - code;
      codes += code;
      code_squares += code * code;
      errors += error;
      error_squares += error * error;
      products += code * error;
    }
    const Floats covariance = products - codes * errors / count;
    const Floats slope = covariance / (code_squares - codes * codes / count);
    const Floats left = (error_squares - errors * errors / count - slope * covariance) / (stretch * stretch);
    const Floats scale = whole.scale * (1 + slope) / stretch;
    const Floats offset = whole.offset + whole.scale * (start + (errors - slope * codes) / count / stretch);
    for (int lane = 0; lane < kLanes; ++lane) {
      // The sums of a row of millions of numbers may be too rough for any slope to make sense.
      if (!(left[lane] < least && std::abs(slope[lane]) < 0.5F)) continue;
      least = left[lane];
      best = {scale[lane], offset[lane]};
    }
  }
  return best;
}

SHARDWRIGHT_IN_KERNEL void encode_in_kernel(int bits, std::span<const float> row, std::uint8_t* codes,
                                            std::optional<RowScale>* result) {
  const auto [least, most] = extremes_of(row);
  if (!std::isfinite(least) || !std::isfinite(most)) return;
  const auto top = static_cast<float>((1 << bits) - 1);
  RowScale own = spanning(least, most, top);
  if (bits == 4 && std::isnormal(own.scale) && std::max(-least, most) < kLargestFloat / 8)
    own = with_least_error(row, own, top);
  *result = own;
  const float offset = own.offset, scale = own.scale > 0 ? own.scale : 1;
  const size_t width = row.size();
  if (bits == 8) {
    for (size_t i = 0; i < width; ++i) codes[i] = nearest_code((row[i] - offset) / scale, top);
    return;
  }
  for (size_t i = 0; i < width / 2; ++i) {
    const std::int32_t low = nearest_code((row[2 * i] - offset) / scale, top);
    codes[i] = low | nearest_code((row[2 * i + 1] - offset) / scale, top) << 4;
  }
  if (width % 2 == 1) codes[width / 2] = nearest_code((row.back() - offset) / scale, top);
}

}  // namespace

std::optional<RowScale> encode_row(int bits, std::span<const float> row, std::uint8_t* codes) {
  static const InstructionSet kInstructions = best_instruction_set();
  std::optional<RowScale> scale;
  run_with<encode_in_kernel>(kInstructions, bits, row, codes, &scale);
  return scale;
}

void decode_row(int bits, const std::uint8_t* codes, RowScale scale, std::int64_t first, std::span<float> to) {
  const auto value = [scale](int code) { return static_cast<float>(code) * scale.scale + scale.offset; };
  const std::int64_t count = std::ssize(to);
  if (bits == 8) {
    for (std::int64_t i = 0; i < count; ++i) to[i] = value(codes[first + i]);
    return;
  }
  std::int64_t done = 0;
  if (first % 2 == 1 && count > 0) to[done++] = value(codes[first / 2] >> 4);
  const std::uint8_t* next = codes + (first + done) / 2;
  for (; done + 1 < count; done += 2, ++next) {
    const std::uint8_t both = *next;
    to[done] = value(both & 15);
    to[done + 1] = value(both >> 4);
  }
  if (done < count) to[done] = value(*next & 15);
}

}  // namespace shardwright
