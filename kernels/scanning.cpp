// Scoring a block of rows against queries, a tile at a time. `Scan::work_on` makes the calls.
//
// A tile of scores has a row for each of the table's and a column for each query, so all that is done to it goes along
// the queries, a vector at a time.

#include <algorithm>
#include <bit>
#include <cmath>

#include <numbers>
#include "kernels/kernel.h"
#include "kernels/matmul.h"
#include "kernels/row_view.h"

namespace shardwright {
namespace {

constexpr int64_t kTileRows = 240, kTileQueries = 256, kQueriesOfAChunk = 16;
static_assert(kTileRows <= tiles::kDepth && kTileQueries <= tiles::kDepth);

/// Those that follow the state.
enum BlockOperand { BlockRows, ValidRows, AllQueries, QueryCount, FirstOther };

struct ScoredBlock {
  explicit ScoredBlock(const KernelCall& whole)
      : call(whole),
        rows(operand(BlockRows).all<const float>().data()),
        queries(operand(AllQueries).all<const float>().data()),
        width(operand(BlockRows).shape[1]),
        valid(std::clamp<int64_t>(operand(ValidRows).scalar(), 0, operand(BlockRows).shape[0])),
        count(std::clamp<int64_t>(operand(QueryCount).scalar(), 0, operand(AllQueries).shape[0])) {}

  const KernelArray& operand(size_t which) const { return call.operands[call.results.size() + which]; }

  const KernelCall& call;
  const float *rows, *queries;
  int64_t width, valid, count;
};

/// A tile, and enough more to read a whole chunk at its end.
float* room_for_scores() {
  thread_local std::vector<float> room(kTileRows * kTileQueries + kQueriesOfAChunk);
  return room.data();
}

/// Some queries, and their scores for one tile of rows after another.
class ScoreTile {
 public:
  ScoreTile(const ScoredBlock& block, int64_t first_query, int64_t end)
      : first(first_query), count(end - first), block_(block) {}

  /// The first other operand has rows of the cell for each query, if it is given, and the second the block's first.
  void leave_out_listed() {
    const KernelArray& listed = block_.operand(FirstOther);
    const int64_t length = listed.shape.empty() ? 0 : listed.shape[1], start = block_.operand(FirstOther + 1).scalar();
    const auto rows = listed.if_given<std::int32_t>();
    for (int64_t q = 0; q < count; ++q) {
      for (const int64_t row : rows.subspan((first + q) * length, length)) {
        if (row >= start && row - start < block_.valid) left_out_.emplace_back(row - start, q);
      }
    }
  }

  /// Of the rows from `top` on. Returns their number.
  int64_t score(int64_t top) {
    const int64_t rows = std::min(kTileRows, block_.valid - top), width = block_.width;
    tiles::multiply(block_.call.instructions, {{block_.rows + top * width, width, false},
                                               {block_.queries + first * width, width, true},
                                               scores_,
                                               rows,
                                               count,
                                               width,
                                               {}});
    for (const auto& [row, q] : left_out_) {
      if (row >= top && row < top + rows) scores_[(row - top) * count + q] = -INFINITY;
    }
    return rows;
  }

  float* operator[](int64_t row) { return &scores_[row * count]; }

  const int64_t first, count;

 private:
  const ScoredBlock& block_;
  float* scores_ = room_for_scores();
  std::vector<std::pair<int64_t, int64_t>> left_out_;
};

/// A query's results do not depend on its tile, so the tiles are sized to keep all threads busy.
template <auto Work>
void for_tiles_of_queries(const KernelCall& call) {
  const ScoredBlock block(call);
  if (block.count == 0 || block.valid == 0) return;
  const int64_t tasks = round_up(ceil_div(block.count, kTileQueries), call.workers.count);
  const int64_t size = round_up(ceil_div(block.count, tasks), kQueriesOfAChunk);
  call.workers.for_each(ceil_div(block.count, size), [&](int64_t task) {
    run_with<Work>(call.instructions, block, task * size, std::min((task + 1) * size, block.count));
  });
}

/// Within 2e-7 of e^x, for x up to a little above 0. Results that no sum would notice are 0, so none is subnormal.
SHARDWRIGHT_IN_KERNEL float small_exponential(float x) {
  constexpr float kRounder =
      0x1.8p23F + 127;  // Adding it leaves the exponent of the nearest power of 2 in the last bits.
  const float shifted = x * std::numbers::log2e_v<float> + kRounder;
  const float r = x - (shifted - kRounder) * std::numbers::ln2_v<float>;
  const float near_one =
      1 + r * (1 + r * (1.0F / 2 + r * (1.0F / 6 + r * (1.0F / 24 + r * (1.0F / 120 + r * (1.0F / 720))))));
  return x < -60 ? 0 : near_one * std::bit_cast<float>(std::bit_cast<std::uint32_t>(shifted) << 23);
}

/// For a chunk of columns, whose maxima stay in registers. A NaN is passed over.
SHARDWRIGHT_IN_KERNEL void raise_to_maxima(float* maxima, const float* scores, int64_t rows, int64_t stride) {
  Octet low = *reinterpret_cast<const Octet*>(maxima), high = *reinterpret_cast<const Octet*>(maxima + 8);
  for (int64_t row = 0; row < rows; ++row) {
    const Octet first = *reinterpret_cast<const Octet*>(scores + row * stride);
    const Octet second = *reinterpret_cast<const Octet*>(scores + row * stride + 8);
    low = first > low ? first : low;
    high = second > high ? second : high;
  }
  *reinterpret_cast<Octet*>(maxima) = low;
  *reinterpret_cast<Octet*>(maxima + 8) = high;
}

struct Contender {
  float score;
  std::int32_t id;

  bool beats(const Contender& other) const { return score > other.score || (score == other.score && id < other.id); }
};

/// A query's best rows, best first. Newcomers wait until there are enough of them to be worth a merge.
struct BestList {
  float* scores;
  std::int32_t* ids;
  int64_t k;
  std::vector<Contender> waiting = {};

  Contender at(int64_t place) const { return {scores[place], ids[place]}; }

  void offer(Contender row) {
    if (!row.beats(at(k - 1))) return;
    waiting.push_back(row);
    if (std::ssize(waiting) > k / 4) merge();
  }

  void merge() {
    std::ranges::sort(waiting, [](const Contender& a, const Contender& b) { return a.beats(b); });
    // From the back: each row of the list moves down by the number of newcomers that beat it.
    int64_t kept = k;
    for (int64_t ahead = std::ssize(waiting); ahead > 0; --ahead) {
      const Contender row = waiting[ahead - 1];
      for (; kept > 0 && row.beats(at(kept - 1)); --kept) put(kept - 1 + ahead, at(kept - 1));
      put(kept - 1 + ahead, row);
    }
    waiting.clear();
  }

  void put(int64_t place, Contender row) const {
    if (place >= k) return;
    scores[place] = row.score;
    ids[place] = row.id;
  }
};

BestList list_of(const KernelCall& call, int64_t query) {
  const int64_t k = call.results[0].shape[1];
  return {&call.results[0].all<float>()[query * k], &call.results[1].all<std::int32_t>()[query * k], k};
}

/// A bit for each of a chunk's scores that is not below its limit. There hardly ever is one.
SHARDWRIGHT_IN_KERNEL unsigned not_below(const float* scores, const float* limits) {
  const auto octet = [](const float* from) { return reinterpret_cast<const Octet*>(from); };
  const auto either = (*octet(scores) >= *octet(limits)) | (*octet(scores + 8) >= *octet(limits + 8));
  const auto words = std::bit_cast<std::array<std::uint64_t, 4>>(either);
  if ((words[0] | words[1] | words[2] | words[3]) == 0) return 0;
  unsigned bits = 0;
  for (int64_t i = 0; i < kQueriesOfAChunk; ++i) bits |= (scores[i] >= limits[i] ? 1U : 0U) << i;
  return bits;
}

SHARDWRIGHT_IN_KERNEL void keep_best_of_tile(const ScoredBlock& block, int64_t first, int64_t end) {
  ScoreTile tile(block, first, end);
  tile.leave_out_listed();
  const int64_t first_id = block.operand(FirstOther + 2).scalar(), step = block.call.attributes.at("step");
  std::vector<BestList> lists;
  std::array<float, kTileQueries> worst;
  worst.fill(NAN);
  for (int64_t q = 0; q < tile.count; ++q) {
    const BestList& list = lists.emplace_back(list_of(block.call, first + q));
    worst[q] = list.scores[list.k - 1];
  }
  for (int64_t top = 0; top < block.valid; top += kTileRows) {
    for (int64_t row = 0, rows = tile.score(top); row < rows; ++row) {
      const float* scores = tile[row];
      const auto id = static_cast<std::int32_t>(first_id + (top + row) * step);
      for (int64_t chunk = 0; chunk < tile.count; chunk += kQueriesOfAChunk) {
        for (unsigned hits = not_below(scores + chunk, &worst[chunk]); hits != 0; hits &= hits - 1) {
          const int64_t q = chunk + std::countr_zero(hits);
          lists[q].offer({scores[q], id});
          worst[q] = lists[q].scores[lists[q].k - 1];
        }
      }
    }
  }
  for (BestList& list : lists) list.merge();
}

SHARDWRIGHT_IN_KERNEL void count_in_tile(const ScoredBlock& block, int64_t first, int64_t end) {
  ScoreTile tile(block, first, end);
  tile.leave_out_listed();
  const float* thresholds = &block.operand(FirstOther + 2).all<const float>()[first];
  std::uint32_t* counts = &block.call.results[0].all<std::uint32_t>()[first];
  for (int64_t top = 0; top < block.valid; top += kTileRows) {
    for (int64_t row = 0, rows = tile.score(top); row < rows; ++row) {
      const float* scores = tile[row];
      for (int64_t q = 0; q < end - first; ++q) counts[q] += scores[q] < thresholds[q] ? 0 : 1;
    }
  }
}

SHARDWRIGHT_IN_KERNEL void sum_over_tile(const ScoredBlock& block, int64_t first, int64_t end) {
  ScoreTile tile(block, first, end);
  const int64_t width = block.width, count = tile.count;
  const auto state = [&](size_t which, int64_t each) { return &block.call.results[which].all<float>()[first * each]; };
  std::array<float, kTileQueries> highest{}, base{}, kept{}, totals{}, of_tile{};
  std::copy_n(state(0, 1), tile.count, highest.begin());
  std::copy_n(state(1, 1), tile.count, totals.begin());
  float* const all_sums = state(2, width);
  std::vector<float> sums(width * count);  // Transposed, as the scores are.
  for (int64_t q = 0; q < tile.count; ++q) {
    for (int64_t d = 0; d < width; ++d) sums[d * count + q] = all_sums[q * width + d];
  }
  for (int64_t top = 0; top < block.valid; top += kTileRows) {
    const int64_t rows = tile.score(top);
    kept = highest;
    for (int64_t q = 0; q < count; q += kQueriesOfAChunk) raise_to_maxima(&highest[q], tile[0] + q, rows, count);
    for (int64_t q = 0; q < count; ++q) {
      base[q] = highest[q] > -INFINITY ? highest[q] : 0;
      kept[q] = small_exponential(kept[q] - base[q]);
    }
    of_tile.fill(0);
    for (int64_t row = 0; row < rows; ++row) {
      float* scores = tile[row];
      for (int64_t q = 0; q < count; ++q) of_tile[q] += scores[q] = small_exponential(scores[q] - base[q]);
    }
    for (int64_t q = 0; q < count; ++q) totals[q] = totals[q] * kept[q] + of_tile[q];
    for (int64_t d = 0; d < width; ++d) {
      for (int64_t q = 0; q < count; ++q) sums[d * count + q] *= kept[q];
    }
    tiles::multiply(block.call.instructions, {{block.rows + top * width, width, true},
                                              {tile[0], count, false},
                                              sums.data(),
                                              width,
                                              count,
                                              rows,
                                              {.addend = sums.data()}});
  }
  std::copy_n(highest.begin(), tile.count, state(0, 1));
  std::copy_n(totals.begin(), tile.count, state(1, 1));
  for (int64_t q = 0; q < tile.count; ++q) {
    for (int64_t d = 0; d < width; ++d) all_sums[q * width + d] = sums[d * count + q];
  }
}

/// For the tiles of rows with those numbers.
SHARDWRIGHT_IN_KERNEL void add_gradient_of_tiles(const ScoredBlock& block, int64_t first_tile, int64_t end_tile) {
  const int64_t width = block.width;
  for (int64_t first = 0; first < block.count; first += kTileQueries) {
    ScoreTile tile(block, first, std::min(first + kTileQueries, block.count));
    const float* __restrict logs = &block.operand(FirstOther).all<const float>()[first];
    const float* __restrict gains = &block.operand(FirstOther + 1).all<const float>()[first];
    const int64_t count = tile.count;
    for (int64_t top = first_tile * kTileRows; top < end_tile * kTileRows; top += kTileRows) {
      const int64_t rows = tile.score(top);
      for (int64_t row = 0; row < rows; ++row) {
        float* __restrict scores = tile[row];
        for (int64_t q = 0; q < count; ++q) scores[q] = small_exponential(scores[q] - logs[q]) * gains[q];
      }
      float* total = &block.call.results[0].all<float>()[top * width];
      tiles::multiply(block.call.instructions, {{tile[0], tile.count, false},
                                                {block.queries + first * width, width, false},
                                                total,
                                                rows,
                                                width,
                                                count,
                                                {.addend = total}});
    }
  }
}

}  // namespace

void keep_best(const KernelCall& call) { for_tiles_of_queries<keep_best_of_tile>(call); }
void count_above(const KernelCall& call) { for_tiles_of_queries<count_in_tile>(call); }
void sum_exponentials(const KernelCall& call) { for_tiles_of_queries<sum_over_tile>(call); }

void softmax_gradient(const KernelCall& call) {
  const ScoredBlock block(call);
  call.workers.for_runs(ceil_div(block.valid, kTileRows), 1, [&](int64_t first, int64_t end) {
    run_with<add_gradient_of_tiles>(call.instructions, block, first, end);
  });
}

/// Each row of the operands is several lists side by side.
void merge_best(const KernelCall& call) {
  const int64_t all = call.operands[0].shape[1];
  const auto scores = call.operands[0].all<const float>();
  const auto ids = call.operands[1].all<const std::int32_t>();
  for (int64_t query = 0; query < call.operands[0].shape[0]; ++query) {
    BestList list = list_of(call, query);
    std::copy_n(&scores[query * all], list.k, list.scores);
    std::copy_n(&ids[query * all], list.k, list.ids);
    for (int64_t i = query * all + list.k; i < (query + 1) * all; ++i) list.offer({scores[i], ids[i]});
    list.merge();
  }
}

}  // namespace shardwright
