#include "run/state/frozen_rows.h"

#include <tbb/parallel_for.h>
#include <tbb/task_arena.h>

#include <array>

#include "run/common.h"
#include "support/free_memory.h"

namespace shardwright {

int64_t RowList::position_of(int64_t row) const {
  if (list_) {
    const Sizes& list = *list_;
    if (list.empty() || row < list.front() || row > list.back()) return -1;
    // Rows are spread about evenly, and a search of the whole list would miss the cache at every turn.
    const double share = static_cast<double>(row - list.front()) / static_cast<double>(list.back() - list.front() + 1);
    auto low = static_cast<int64_t>(share * static_cast<double>(size())), high = low;
    for (int64_t reach = 4; list[low] > row; reach *= 4) low = std::max<int64_t>(low - reach, 0);
    for (int64_t reach = 4; list[high] < row; reach *= 4) high = std::min(high + reach, size() - 1);
    const auto found = std::lower_bound(list.begin() + low, list.begin() + high, row);
    return *found == row ? found - list.begin() : -1;
  }
  const bool is_in = row >= range_.start && row < range_.stop && (row - range_.start) % range_.step == 0;
  return is_in ? (row - range_.start) / range_.step : -1;
}

void RowSource::read(std::span<const int64_t> positions, float* to) const {
  constexpr size_t kAhead = 8;
  constexpr int64_t kCacheLine = 64, kMostPrefetched = 256;
  std::array<RowElements, kAhead> found;
  for (size_t i = 0; i < positions.size() + kAhead; ++i) {
    RowElements& row = found[i % kAhead];
    if (i >= kAhead) row.read(0, {to + (i - kAhead) * width, static_cast<size_t>(width)});
    if (i >= positions.size()) continue;
    row = find(rows[positions[i]]);
    for (int64_t at = 0; at < std::min(4 * width, kMostPrefetched); at += kCacheLine)
      __builtin_prefetch(row.first + at);
  }
}

void FrozenRows::Copies::restore(int64_t first, int64_t width, float* window) const {
  for (size_t i = 0; i < positions.size(); ++i)
    std::copy_n(&values[i * width], width, window + (positions[i] - first) * width);
}

Sizes FrozenRows::Array::window(int64_t first) const {
  Sizes positions(std::min(rows_at_once, source.rows.size() - first));
  std::iota(positions.begin(), positions.end(), first);
  return positions;
}

std::function<void(const FloatSink&)> FrozenRows::add(int64_t table, int64_t parts, int64_t part, RowSource source) {
  OfTable& own = tables_[table];
  own.parts.resize(parts);
  if (const int64_t count = source.rows.size(); count > 0)
    own.is_kept.resize(std::max(std::ssize(own.is_kept), source.rows[count - 1] + 1));
  const int64_t at_once = ceil_div(kWindowBytes / 16, source.width);
  Array* array = own.parts[part].emplace_back(&arrays_.emplace_back(Array{std::move(source), at_once}));
  return [this, array](const FloatSink& sink) { write(*array, sink); };
}

void FrozenRows::keep_in(Array& array, const Sizes& rows) {
  if (array.whole) return;
  Sizes positions;
  for (size_t i = 0; i < rows.size() && array.written < array.source.rows.size(); ++i) {
    if (const int64_t position = array.source.rows.position_of(rows[i]); position >= array.written)
      positions.push_back(position);
  }
  const int64_t width = array.source.width;
  std::vector<float> values(positions.size() * width);
  array.source.read(positions, values.data());
  for (size_t i = 0; i < positions.size(); ++i) {
    Copies& copies = array.copies[positions[i] / array.rows_at_once];
    copies.positions.push_back(positions[i]);
    copies.values.insert(copies.values.end(), &values[i * width], &values[i * width] + width);
  }
  bytes_ += std::ssize(positions) * (8 + 4 * width);
}

void FrozenRows::copy_whole_if_possible() {
  int64_t bytes = 0;
  for (const Array& array : arrays_)
    bytes += array.source.is_on_devices ? 4 * (array.source.rows.size() - array.written) * array.source.width : 0;
  if (bytes > free_memory() / 4) return;
  for (Array& array : arrays_) {
    const int64_t rows = array.source.rows.size(), width = array.source.width;
    if (!array.source.is_on_devices || array.written == rows) continue;
    array.whole = map_pages(4 * rows * width);
    const auto copy_window = [&](int64_t first) {
      array.source.read(array.window(first), array.in_whole(first));
      if (const auto own = array.copies.find(first / array.rows_at_once); own != array.copies.end())
        own->second.restore(first, width, array.in_whole(first));
    };
    // This thread has the lock, so it must not take up another table's work.
    tbb::this_task_arena::isolate([&] { tbb::parallel_for(array.written, rows, array.rows_at_once, copy_window); });
    for (const auto& [window, copies] : std::exchange(array.copies, {})) bytes_ -= copies.bytes();
  }
}

void FrozenRows::keep(int64_t table, std::span<const int64_t> rows) {
  const auto found = tables_.find(table);
  if (found == tables_.end() || rows.empty()) return;
  std::unique_lock lock(mutex_);
  const Clock::time_point start = Clock::now();
  if (!is_closed_ && bytes_ > most_bytes_ && !std::exchange(has_tried_whole_, true)) copy_whole_if_possible();
  has_room_.wait(lock, [&] { return is_closed_ || bytes_ <= most_bytes_; });
  auto& [parts, is_kept] = found->second;
  std::vector<Sizes> by_part(parts.size());
  for (const int64_t row : is_closed_ ? rows.first(0) : rows) {
    if (row < 0 || row >= std::ssize(is_kept) || is_kept[row]) continue;
    is_kept[row] = true;
    by_part[row % std::ssize(parts)].push_back(row);
  }
  for (size_t part = 0; part < parts.size(); ++part) {
    for (Array* array : parts[part]) keep_in(*array, by_part[part]);
  }
  seconds_ += seconds_since(start);
}

void FrozenRows::write(Array& array, const FloatSink& sink) {
  const RowSource& source = array.source;
  std::vector<float> values;
  bool is_whole = false;
  for (int64_t first = 0; first < source.rows.size(); first += array.rows_at_once) {
    const Sizes positions = array.window(first);
    values.resize(positions.size() * source.width);
    // A step may be changing some of these, but only ones that have been copied by now.
    if (!is_whole) source.read(positions, values.data());
    Copies copies;
    {
      const std::scoped_lock lock(mutex_);
      is_whole = array.whole != nullptr;
      array.written = first + std::ssize(positions);
      if (auto own = array.copies.extract(first / array.rows_at_once)) copies = std::move(own.mapped());
      bytes_ -= copies.bytes();
    }
    has_room_.notify_all();
    copies.restore(first, source.width, values.data());
    sink({is_whole ? array.in_whole(first) : values.data(), values.size()});
  }
}

void FrozenRows::close() {
  {
    const std::scoped_lock lock(mutex_);
    is_closed_ = true;
  }
  has_room_.notify_all();
}

double FrozenRows::kept_seconds() {
  const std::scoped_lock lock(mutex_);
  return seconds_;
}

}  // namespace shardwright
