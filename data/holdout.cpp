#include "data/holdout.h"

namespace shardwright {
namespace {

template <typename T>
void keep_only(std::vector<T>& values, const Sizes& places) {
  if (!values.empty()) values = collect(places, [&](int64_t place) -> T { return values[place]; });
}

void keep_rows(Column& column, const Sizes& rows) {
  Sizes places, starts = {0};
  const auto start_of = [&](int64_t cell) { return column.starts.empty() ? cell : column.starts[cell]; };
  for (const int64_t row : rows) {
    for (int64_t cell = row * column.cells; cell < (row + 1) * column.cells; ++cell) {
      for (int64_t place = start_of(cell); place < start_of(cell + 1); ++place) places.push_back(place);
      starts.push_back(std::ssize(places));
    }
  }
  if (!column.starts.empty()) column.starts = std::move(starts);
  keep_only(column.texts, places);
  keep_only(column.integers, places);
  keep_only(column.reals, places);
  keep_only(column.nulls, places);
}

}  // namespace

void Holdout::filter(Chunk& chunk, int64_t first_row) const {
  Sizes rows = first_integers(chunk.rows());
  std::erase_if(rows, [&](int64_t row) {
    const std::uint64_t word =
        scrambled(scrambled(~seed) + static_cast<std::uint64_t>(first_row + row) * 0x9E3779B97F4A7C15);
    return (static_cast<double>(word >> 11) < share * 0x1p53) != takes_held_out;
  });
  for (Column& column : chunk.columns) keep_rows(column, rows);
  keep_only(chunk.lines, rows);
  chunk.tally.rows = chunk.rows();
}

}  // namespace shardwright
