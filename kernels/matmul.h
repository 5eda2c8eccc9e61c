// The product of two matrices, with a dense layer's bias and activation, for vectors of any width.
//
// The right matrix is copied, a block at a time, into panels that are two vectors wide. Six rows of the left matrix
// then run along a panel, with their twelve vectors of sums in registers. Each element is summed in runs of `kDepth`
// terms whatever the tiles, the threads or the vectors are, so all processors with fused multiply-adds give the same
// bits.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>

#include "kernels/instruction_set.h"
#include "support/integers.h"

namespace shardwright::tiles {

inline constexpr int64_t kRows = 6;            ///< Of a tile.
inline constexpr int64_t kDepth = 256;         ///< Of a block of the right matrix, which stays in a core's own cache,
inline constexpr int64_t kBlockColumns = 256;  ///< and its width.
inline constexpr int64_t kBlockRows = 8 * kRows;  ///< Of a transposed left matrix, which are copied at once,
inline constexpr int64_t kCopiedRows = 8;         ///< with room for so many in each tile.

/// Row after row, or if it is transposed, column after column.
struct Factor {
  const float* data;
  int64_t stride;
  bool is_transposed;
};

/// What is done to a product, in this order. Each may be absent.
struct Finish {
  const float* bias = nullptr;    ///< One for each column, and
  const float* addend = nullptr;  ///< one for each element, are added.
  bool rectifies = false;
  const float* gate = nullptr;  ///< An element becomes 0 unless its own here is above 0,
  const bool* kept = nullptr;   ///< and unless this holds for its row,
  int64_t rows_of_a_flag = 1;   ///< where so many rows share one.
};

struct Problem {
  Factor left, right;
  float* result;
  int64_t rows, columns, depth;
  Finish finish;
};

struct Room {
  alignas(64) std::array<float, kDepth * kBlockColumns> right;
  alignas(64) std::array<float, kDepth * kBlockRows / kRows * kCopiedRows> left;
};

/// A whole product, on this thread. Its `addend` may be its result if it is no deeper than `kDepth`.
void multiply(InstructionSet set, const Problem& problem);

template <int64_t Lanes>
struct VectorOf {
  // GCC drops the attributes of an alias whose size depends on a template's argument.
  // NOLINTNEXTLINE(modernize-use-using)
  typedef float Type __attribute__((vector_size(4 * Lanes), aligned(4), may_alias));
};

/// Unrolled, so that the sums stay in registers.
#define SHARDWRIGHT_FOR_EACH_SUM _Pragma("GCC unroll 12") for (int64_t i = 0; i < 2 * kRows; ++i)

template <int64_t Lanes>
class Multiplier {
 public:
  /// The rows from `first_row` to `end_row` of up to `kBlockColumns` columns.
  SHARDWRIGHT_IN_KERNEL static void block(const Problem& problem, Room* const& room, int64_t first_row, int64_t end_row,
                                          int64_t first_column, int64_t end_column) {
    const Problem p = problem;  // A store might change the original, for all that the compiler knows.
    float* const left = room->left.data();
    float* const right = room->right.data();
    const int64_t run = ceil_div(p.depth, ceil_div(p.depth, kDepth));
    const int64_t tiles = ceil_div(end_column - first_column, kColumns);
    for (int64_t k = 0; k < p.depth; k += run) {
      Strip strip{0, 0, first_column, end_column, std::min(run, p.depth - k), k > 0, k + run >= p.depth};
      copy_right(p.right, k, strip.depth, first_column, end_column - first_column, right);
      for (int64_t top = first_row; top < end_row; top += kBlockRows) {
        const int64_t bottom = std::min(top + kBlockRows, end_row);
        Ahead ahead;
        if (p.left.is_transposed) {
          copy_left(p, k, strip.depth, top, bottom - top, left);
          const int64_t next_k = bottom < end_row ? k : k + strip.depth,
                        next_top = bottom < end_row ? bottom : first_row;
          ahead = {next_k * p.left.stride + next_top, std::min(run, p.depth - next_k),
                   std::min(kBlockRows, end_row - next_top), ceil_div(run, tiles * ceil_div(bottom - top, kRows))};
        }
        for (strip.row = top; strip.row < bottom; strip.row += kRows) {
          strip.rows = std::min(kRows, bottom - strip.row);
          if (p.left.is_transposed) {
            run_strip<kCopiedRows>(p, strip, left + (strip.row - top) / kRows * kCopiedRows * strip.depth, 1, right,
                                   ahead);
            continue;
          }
          const int64_t start = strip.row * p.left.stride + k;
          ahead = {start + kRows * p.left.stride, std::min(kRows, end_row - strip.row - kRows), strip.depth, 1};
          run_strip<1>(p, strip, p.left.data + start, p.left.stride, right, ahead);
        }
      }
    }
  }

 private:
  using Vector = typename VectorOf<Lanes>::Type;
  using Quartet = VectorOf<4>::Type;
  using Sums = Vector[kRows][2];  // NOLINT(modernize-avoid-c-arrays): std::array would drop the vectors' attributes.
  static constexpr int64_t kColumns = 2 * Lanes;
  static constexpr int64_t kFloatsOfALine = 16;

  /// A row of tiles, and one run of their terms.
  struct Strip {
    int64_t row, rows, first_column, end_column, depth;
    bool adds;  ///< To the sums of the runs before.
    bool is_last;
  };

  /// The part of the left matrix that is needed next. Each tile prefetches a few of its runs.
  struct Ahead {
    int64_t start = 0, runs = 0, length = 0, runs_of_a_tile = 0;

    SHARDWRIGHT_IN_KERNEL void advance(const Factor& left) {
      for (int64_t i = 0; i < runs_of_a_tile && runs > 0; ++i, --runs, start += left.stride) {
        for (int64_t at = 0; at < length; at += kFloatsOfALine) __builtin_prefetch(left.data + start + at, 0, 2);
      }
    }
  };

  /// Where a tile goes, and what its `Finish` reads.
  struct TileArrays {
    float* result;
    const float *bias, *addend, *gate;
    int64_t stride;
  };

  SHARDWRIGHT_IN_KERNEL static void transpose_square(const float* from, int64_t stride, float* to) {
    const auto row = [&](int64_t i) { return *reinterpret_cast<const Quartet*>(from + i * stride); };
    const Quartet a = __builtin_shufflevector(row(0), row(1), 0, 4, 1, 5),
                  b = __builtin_shufflevector(row(0), row(1), 2, 6, 3, 7);
    const Quartet c = __builtin_shufflevector(row(2), row(3), 0, 4, 1, 5),
                  d = __builtin_shufflevector(row(2), row(3), 2, 6, 3, 7);
    *reinterpret_cast<Quartet*>(to) = __builtin_shufflevector(a, c, 0, 1, 4, 5);
    *reinterpret_cast<Quartet*>(to + kColumns) = __builtin_shufflevector(a, c, 2, 3, 6, 7);
    *reinterpret_cast<Quartet*>(to + 2 * kColumns) = __builtin_shufflevector(b, d, 0, 1, 4, 5);
    *reinterpret_cast<Quartet*>(to + 3 * kColumns) = __builtin_shufflevector(b, d, 2, 3, 6, 7);
  }

  /// Into panels of [depth, `kColumns`]. The last is filled up with zeros.
  SHARDWRIGHT_IN_KERNEL static void copy_right(const Factor& right, int64_t k, int64_t depth, int64_t first_column,
                                               int64_t columns, float* to) {
    constexpr int64_t kRowsAhead = 4;
    const int64_t whole = columns / kColumns * kColumns;
    if (whole < columns) std::fill_n(to + whole * depth, kColumns * depth, 0.0F);
    if (!right.is_transposed) {
      for (int64_t i = 0; i < depth; ++i) {
        const float* from = right.data + (k + i) * right.stride + first_column;
        const float* later = from + std::min(kRowsAhead, depth - 1 - i) * right.stride;
        for (int64_t j = 0; j < whole; j += kColumns) {
          __builtin_prefetch(later + j);
          std::memcpy(to + j * depth + i * kColumns, from + j, sizeof(float) * kColumns);
        }
        for (int64_t j = whole; j < columns; ++j) to[whole * depth + i * kColumns + j - whole] = from[j];
      }
      return;
    }
    for (int64_t j = 0; j < columns; j += 4) {
      const float* from = right.data + (first_column + j) * right.stride + k;
      float* place = to + j / kColumns * kColumns * depth + j % kColumns;
      const int64_t count = std::min<int64_t>(4, columns - j);
      const float* later = from + (j + 8 <= columns ? 4 * right.stride : 0);
      int64_t i = 0;
      for (; count == 4 && i + 4 <= depth; i += 4) {
        __builtin_prefetch(later + i / 4 % 4 * right.stride + i);
        transpose_square(from + i, right.stride, place + i * kColumns);
      }
      for (int64_t column = 0; column < count; ++column) {
        for (int64_t rest = i; rest < depth; ++rest)
          place[rest * kColumns + column] = from[column * right.stride + rest];
      }
    }
  }

  /// Into [depth, `kCopiedRows`] for each tile. Read in place, its lines would all fall into a few sets of the cache.
  SHARDWRIGHT_IN_KERNEL static void copy_left(const Problem& p, int64_t k, int64_t depth, int64_t top, int64_t rows,
                                              float* to) {
    constexpr int64_t kAhead = 12;
    for (int64_t i = 0; i < depth; ++i) {
      const float* from = p.left.data + (k + i) * p.left.stride + top;
      const float* later = from + std::min(kAhead, depth - 1 - i) * p.left.stride;
      for (int64_t row = 0; row < rows; row += kFloatsOfALine) __builtin_prefetch(later + row);
      __builtin_prefetch(later + rows - 1);
      float* place = to + i * kCopiedRows;
      for (int64_t row = 0; row < rows; row += kRows, place += kCopiedRows * depth) {
        if (top + row + kCopiedRows <= p.rows) {
          std::memcpy(place, from + row, sizeof(float) * kCopiedRows);
        } else {
          std::copy_n(from + row, std::min(kRows, rows - row), place);
        }
      }
    }
  }

  template <int64_t Step>
  SHARDWRIGHT_IN_KERNEL static void run_strip(const Problem& p, const Strip& strip, const float* left, int64_t stride,
                                              const float* panel, Ahead& ahead) {
    const Finish f = strip.is_last ? p.finish : Finish{};
    // Rows past the matrix's end repeat its last one, and are not stored.
    std::array<const float*, kRows> rows;
    unsigned dropped = 0;
    for (int64_t i = 0; i < kRows; ++i) {
      const int64_t own = std::min(i, strip.rows - 1);
      rows[i] = left + own * stride;
      if (f.kept != nullptr && !f.kept[(strip.row + own) / f.rows_of_a_flag]) dropped |= 1U << i;
    }
    for (int64_t column = strip.first_column; column < strip.end_column; column += kColumns) {
      ahead.advance(p.left);
      const int64_t at = strip.row * p.columns + column, columns = std::min(kColumns, strip.end_column - column);
      const auto from = [](const float* array, int64_t offset) { return array == nullptr ? nullptr : array + offset; };
      const TileArrays tile{p.result + at, from(f.bias, column), from(f.addend, at), from(f.gate, at), p.columns};
      for (const float* array : {static_cast<const float*>(tile.result), tile.addend, tile.gate}) {
        for (int64_t i = 0; array != nullptr && i < strip.rows; ++i)
          __builtin_prefetch(array + i * p.columns + columns - 1);
      }
      Sums sums = {};
#pragma GCC unroll 4
      for (int64_t k = 0; k < strip.depth; ++k, panel += kColumns) {
        SHARDWRIGHT_FOR_EACH_SUM sums[i / 2][i % 2] +=
            rows[i / 2][k * Step] * reinterpret_cast<const Vector*>(panel)[i % 2];
      }
      if (strip.rows == kRows && columns == kColumns) {
        finish(sums, tile, strip.adds, f.rectifies, dropped);
      } else {
        finish_edge(sums, tile, strip, columns, f.rectifies, dropped);
      }
    }
  }

  SHARDWRIGHT_IN_KERNEL static void finish(Sums& sums, const TileArrays& tile, bool adds, bool rectifies,
                                           unsigned dropped) {
    // A deduced type would lose the vector's attributes, and be read as if it were aligned.
    const auto at = [stride = tile.stride](const float* array, int64_t i) -> const Vector* {
      return reinterpret_cast<const Vector*>(array + i / 2 * stride) + i % 2;
    };
    const Vector zero{};
    if (adds) SHARDWRIGHT_FOR_EACH_SUM sums[i / 2][i % 2] += *at(tile.result, i);
    if (tile.bias != nullptr) SHARDWRIGHT_FOR_EACH_SUM sums[i / 2][i % 2] += *at(tile.bias, i % 2);
    if (tile.addend != nullptr) SHARDWRIGHT_FOR_EACH_SUM sums[i / 2][i % 2] += *at(tile.addend, i);
    // A NaN stays.
    if (rectifies) SHARDWRIGHT_FOR_EACH_SUM sums[i / 2][i % 2] = sums[i / 2][i % 2] < zero ? zero : sums[i / 2][i % 2];
    if (tile.gate != nullptr)
      SHARDWRIGHT_FOR_EACH_SUM sums[i / 2][i % 2] = *at(tile.gate, i) > zero ? sums[i / 2][i % 2] : zero;
    SHARDWRIGHT_FOR_EACH_SUM reinterpret_cast<Vector*>(tile.result + i / 2 * tile.stride)[i % 2] = sums[i / 2][i % 2];
    for (int64_t row = 0; dropped >> row != 0; ++row) {
      if ((dropped >> row & 1) != 0) std::fill_n(tile.result + row * tile.stride, kColumns, 0.0F);
    }
  }

  /// A tile that the matrix's edge cuts off is finished in whole copies.
  SHARDWRIGHT_IN_KERNEL static void finish_edge(Sums& sums, const TileArrays& tile, const Strip& strip, int64_t columns,
                                                bool rectifies, unsigned dropped) {
    std::array<std::array<float, kRows * kColumns>, 4> copies;
    const auto copy_of = [&](const float* array, int64_t rows, size_t place) -> const float* {
      if (array == nullptr) return nullptr;
      copies[place].fill(0);
      copy_rows(array, tile.stride, copies[place].data(), kColumns, rows, columns);
      return copies[place].data();
    };
    if (strip.adds) copy_of(tile.result, strip.rows, 0);
    finish(sums,
           {copies[0].data(), copy_of(tile.bias, 1, 1), copy_of(tile.addend, strip.rows, 2),
            copy_of(tile.gate, strip.rows, 3), kColumns},
           strip.adds, rectifies, dropped);
    copy_rows(copies[0].data(), kColumns, tile.result, tile.stride, strip.rows, columns);
  }

  /// In pieces of fixed sizes, since a call of `memcpy` would take longer than so short a row.
  SHARDWRIGHT_IN_KERNEL static void copy_rows(const float* from, int64_t from_stride, float* to, int64_t to_stride,
                                              int64_t rows, int64_t columns) {
#pragma GCC unroll 6
    for (int64_t size = kColumns; size > 0; size /= 2) {
      if ((columns & size) == 0) continue;
      for (int64_t i = 0; i < rows; ++i) std::memcpy(to + i * to_stride, from + i * from_stride, size * sizeof(float));
      from += size;
      to += size;
    }
  }
};

#undef SHARDWRIGHT_FOR_EACH_SUM

}  // namespace shardwright::tiles
