#include "drafting/sample.h"

#include "drafting/census.h"

namespace shardwright::drafting {
namespace {

constexpr size_t kMostSampledRows = 1 << 16;
constexpr int64_t kMostSampledBytes = 128 << 20;
constexpr int64_t kMostSampledEntries = 4096;
constexpr size_t kLongestSampledText = 1 << 15;

}  // namespace

void RowSample::add(const Chunk& chunk) {
  for (int64_t row = 0; row < chunk.rows(); ++row) {
    Row own{scrambled(++seen_), 0};
    if (own.rank > highest_rank_) continue;
    for (size_t c = 0; c < columns_.size(); ++c) {
      const auto [first, end] = values_of_row(chunk.columns[c], row);
      for (int64_t i = first; i < std::min(end, first + kMostSampledEntries); ++i) {
        const std::string text = text_of(chunk.columns[c][i], decimal_);
        if (text.empty()) continue;
        // With room for the parts that it may be split into.
        own.bytes += 48 + 4 * std::ssize(columns_[c].values.emplace_back(text, 0, kLongestSampledText));
      }
      columns_[c].end_row();
      own.bytes += 16;
    }
    rows_.push_back(own);
    bytes_ += own.bytes;
    while (rows_.size() > kMostSampledRows || (bytes_ > kMostSampledBytes && rows_.size() > 16)) thin_out();
  }
}

void RowSample::thin_out() {
  highest_rank_ -= highest_rank_ / 4;
  for (Lists<std::string>& column : columns_) {
    Lists<std::string> kept;
    for (size_t row = 0; row < rows_.size(); ++row) {
      if (rows_[row].rank > highest_rank_) continue;
      std::move(column.values.begin() + column.starts[row], column.values.begin() + column.starts[row + 1],
                std::back_inserter(kept.values));
      kept.end_row();
    }
    column = std::move(kept);
  }
  std::erase_if(rows_, [&](const Row& row) { return row.rank > highest_rank_; });
  bytes_ = 0;
  for (const Row& row : rows_) bytes_ += row.bytes;
}

}  // namespace shardwright::drafting
