#include "run/state/frozen_rows.h"

#include <array>

#include "run/common.h"

namespace shardwright {

int64_t RowList::position_of(int64_t row) const {
  if (list_) {
    const auto found = std::ranges::lower_bound(*list_, row);
    return found != list_->end() && *found == row ? found - list_->begin() : -1;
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

void FrozenRows::keep(int64_t table, std::span<const int64_t> rows) {
  const auto found = tables_.find(table);
  if (found == tables_.end() || rows.empty()) return;
  std::unique_lock lock(mutex_);
  const Clock::time_point start = Clock::now();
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
  Sizes positions;
  std::vector<float> values;
  for (int64_t first = 0; first < source.rows.size(); first += array.rows_at_once) {
    positions.resize(std::min(array.rows_at_once, source.rows.size() - first));
    std::iota(positions.begin(), positions.end(), first);
    values.resize(positions.size() * source.width);
    // A step may be changing some of these, but only ones that have been copied by now.
    source.read(positions, values.data());
    Copies copies;
    {
      const std::scoped_lock lock(mutex_);
      array.written = first + std::ssize(positions);
      if (auto own = array.copies.extract(first / array.rows_at_once)) copies = std::move(own.mapped());
      bytes_ -= std::ssize(copies.positions) * (8 + 4 * source.width);
    }
    has_room_.notify_all();
    for (size_t i = 0; i < copies.positions.size(); ++i)
      std::copy_n(&copies.values[i * source.width], source.width,
                  &values[(copies.positions[i] - first) * source.width]);
    sink(values);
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
