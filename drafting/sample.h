// A uniform sample of a stream of rows, in bounded memory and in the stream's order.
#pragma once

#include <span>

#include "data/formats/reader.h"

namespace shardwright::drafting {

/// The values of each row of a column. Missing ones are left out.
template <typename Value>
struct Lists {
  std::vector<Value> values;
  Sizes starts = {0};

  int64_t rows() const { return std::ssize(starts) - 1; }
  std::span<const Value> operator[](int64_t row) const {
    return std::span(values).subspan(starts[row], starts[row + 1] - starts[row]);
  }
  void end_row() { starts.push_back(std::ssize(values)); }
};

class RowSample {
 public:
  RowSample(size_t columns, char decimal) : columns_(columns), decimal_(decimal) {}

  void add(const Chunk& chunk);
  std::vector<Lists<std::string>> columns() && { return std::move(columns_); }

 private:
  struct Row {
    std::uint64_t rank;
    int64_t bytes;
  };

  void thin_out();

  std::vector<Lists<std::string>> columns_;
  char decimal_;
  std::vector<Row> rows_;
  std::uint64_t seen_ = 0;
  std::uint64_t highest_rank_ = ~std::uint64_t{0};  ///< A row's rank is a hash of its number.
  int64_t bytes_ = 0;
};

}  // namespace shardwright::drafting
