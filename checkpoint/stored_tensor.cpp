#include "checkpoint/stored_tensor.h"

#include <sys/mman.h>
#include <tbb/parallel_for.h>
#include <tbb/parallel_sort.h>
#include <unistd.h>

#include <cstring>

#include "support/interrupt.h"

namespace shardwright {
namespace {

/// `width` is that of the type that its tensor shows.
void copy_elements(const StoredSlice& slice, int64_t width, int64_t from, int64_t count, char* to) {
  if (slice.array.width != width) return slice.read_floats(from, count, reinterpret_cast<float*>(to));
  if (slice.axes.empty()) std::memcpy(to, slice.array.data + from * width, count * width);
  for (int64_t i = 0; i < count && !slice.axes.empty(); ++i)
    std::memcpy(to + i * width, slice.array.data + slice.stored_at(from + i) * width, width);
}

/// In the order of the array.
void read_as_stored(const StoredSlice& slice, int64_t element, int64_t count, float* to) {
  if (!slice.codes) return slice.array.read_floats(element, count, to);
  const StoredCodes& codes = *slice.codes;
  const auto* bytes = reinterpret_cast<const std::uint8_t*>(slice.array.data);
  for (int64_t row = element / codes.width, column = element % codes.width; count > 0; ++row, column = 0) {
    const int64_t run = std::min(count, codes.width - column);
    decode_row(codes.bits, bytes + row * slice.array.shape[1], codes.scale_of(row), column,
               {to, static_cast<size_t>(run)});
    to += run;
    count -= run;
  }
}

/// Without it, each row that is not in memory would bring its neighbours from the disk.
void read_no_pages_ahead(std::string_view mapped) {
  const size_t lead = reinterpret_cast<std::uintptr_t>(mapped.data()) % sysconf(_SC_PAGE_SIZE);
  if (!mapped.empty()) madvise(const_cast<char*>(mapped.data()) - lead, mapped.size() + lead, MADV_RANDOM);
}

}  // namespace

RowScale StoredCodes::scale_of(int64_t row) const {
  RowScale own{};
  std::memcpy(&own.scale, scales + row * sizeof(float), sizeof(float));
  std::memcpy(&own.offset, offsets + row * sizeof(float), sizeof(float));
  return own;
}

int64_t StoredSlice::stored_at(int64_t element) const {
  std::array<int64_t, kMostAxes> index{};
  for (size_t axis = box.size(); axis-- > 0; element /= box[axis].size()) index[axis] = element % box[axis].size();
  int64_t offset = 0;
  for (const int64_t axis : axes) offset = offset * box[axis].size() + index[axis];
  return offset;
}

void StoredSlice::read_floats(int64_t element, int64_t count, float* to) const {
  if (axes.empty()) return read_as_stored(*this, element, count, to);
  for (int64_t i = 0; i < count; ++i) read_as_stored(*this, stored_at(element + i), 1, to + i);
}

int64_t StoredSlice::start_of(const Box& window) const {
  if (box.empty()) return 0;
  return (window[0].start - box[0].start) / box[0].step * (product(sizes_of(box)) / box[0].size());
}

void StoredSlice::release(const Box& part) const {
  if (box.empty() || !axes.empty() || !is_in_file) return;
  const int64_t rows = ceil_div(part[0].stop - part[0].start, box[0].step);
  std::ranges::for_each(bytes_of((part[0].start - box[0].start) / box[0].step, rows), release_pages);
}

std::vector<std::string_view> StoredSlice::bytes_of(int64_t first_row, int64_t rows) const {
  if (rows == 0) return {};
  const auto run = [&](const char* data, int64_t row_bytes) {
    return std::string_view(data + first_row * row_bytes, rows * row_bytes);
  };
  const std::string_view own = run(array.data, product(array.shape) / box[0].size() * array.width);
  if (!codes) return {own};
  return {own, run(codes->scales, sizeof(float)), run(codes->offsets, sizeof(float))};
}

const Sizes& RowPlaces::order() const {
  std::call_once(is_ordered_, [&] {
    std::vector<std::pair<int64_t, int64_t>> placed;
    for (int64_t i = 0; i < std::ssize(targets); ++i) {
      if (targets[i] >= 0) placed.emplace_back(targets[i], i);
    }
    tbb::parallel_sort(placed);
    order_ = collect(placed, &std::pair<int64_t, int64_t>::second);
  });
  return order_;
}

template <typename Visit>
void StoredTensor::for_each_run_of(int64_t row, Visit visit) const {
  for (const StoredSlice& slice : slices) {
    const Range &rows = slice.box[0], columns = slice.box.size() > 1 ? slice.box[1] : Range{0, 1};
    if (row < rows.start || row >= rows.stop || (row - rows.start) % rows.step != 0) continue;
    const int64_t count = columns.size(), first = (row - rows.start) / rows.step * count,
                  run = columns.step == 1 ? count : 1;
    for (int64_t i = 0; i < count; i += run) visit(slice, first + i, columns.start + i * columns.step, run);
  }
}

std::pair<const StoredTensor*, int64_t> StoredTensor::locate(int64_t position) const {
  const StoredTensor* layer = layers.data();
  for (; position >= layer->shape[0]; ++layer) position -= layer->shape[0];
  return {layer, position};
}

void StoredTensor::copy_layered(int64_t position, char* to) const {
  const auto [layer, row] = locate(position);
  layer->for_each_run_of(row, [&](const StoredSlice& slice, int64_t from, int64_t column, int64_t count) {
    copy_elements(slice, like.width, from, count, to + column * like.width);
  });
}

void StoredTensor::read(const Append& append) const {
  const int64_t width = like.width;
  if (width == 0) bad_input(place, "its type, {}, is not known; save it as F32", like.dtype);
  std::string bytes;
  size_t next = 0;  // Of the layers' rows.
  const bool lies_whole = !places && slices.size() == 1 && slices[0].axes.empty() && slices[0].array.width == width;
  for (const Box& window : windows_of(whole_box(shape), kWindowBytes / width)) {
    allow_interrupt();
    if (lies_whole) {
      const StoredSlice& slice = slices[0];
      append(
          {slice.array.data + slice.start_of(window) * width, static_cast<size_t>(product(sizes_of(window)) * width)});
      slice.release(window);
      continue;
    }
    bytes.resize(product(sizes_of(window)) * width);
    for (const StoredSlice& slice : slices) {
      for_each_run(slice.box, window, [&](int64_t from, int64_t to, int64_t count) {
        copy_elements(slice, width, from, count, &bytes[to * width]);
      });
      if (const std::optional<Box> part = intersect(slice.box, window)) slice.release(*part);
    }
    if (places) {
      const int64_t elements = row_elements();
      const auto start_of = [&](int64_t row) { return &bytes[(row - window[0].start) * elements * width]; };
      for (int64_t row = window[0].start; initial && row < window[0].stop; ++row)
        initial->fill(row, {reinterpret_cast<float*>(start_of(row)), static_cast<size_t>(elements)});
      const Sizes& order = places->order();
      for (; next < order.size() && places->targets[order[next]] < window[0].stop; ++next)
        copy_layered(order[next], start_of(places->targets[order[next]]));
    }
    append(bytes);
  }
}

void StoredTensor::read_layered(const Append& append) const {
  const Sizes& order = places->order();
  const int64_t row_bytes = row_elements() * like.width, at_once = ceil_div(kWindowBytes, row_bytes);
  std::string bytes;
  for (int64_t first = 0; first < std::ssize(order); first += at_once) {
    allow_interrupt();
    const int64_t count = std::min(at_once, std::ssize(order) - first);
    bytes.resize(count * row_bytes);
    for (int64_t i = 0; i < count; ++i) copy_layered(order[first + i], &bytes[i * row_bytes]);
    append(bytes);
  }
}

Append StoredTensor::as_floats(std::function<void(std::span<float>)> visit) const {
  return [window = like, visit = std::move(visit), values = std::vector<float>()](std::string_view bytes) mutable {
    window.data = bytes.data();
    values.resize(bytes.size() / window.width);
    window.read_floats(0, std::ssize(values), values.data());
    visit(values);
  };
}

std::optional<int64_t> StoredTensor::position_of(int64_t row) const {
  if (!places) return std::nullopt;
  const Sizes& order = places->order();
  if (std::ssize(order) == shape[0]) return order[row];
  const auto found = std::ranges::lower_bound(order, row, {}, [&](int64_t i) { return places->targets[i]; });
  return found != order.end() && places->targets[*found] == row ? std::optional(*found) : std::nullopt;
}

void StoredTensor::read_row(int64_t row, std::span<float> to) const {
  if (const std::optional<int64_t> position = position_of(row)) {
    const auto [layer, own] = locate(*position);
    layer->read_row(own, to);
  } else if (initial) {
    initial->fill(row, to);
    if (!rounds_initial_rows) return;
  } else {
    for_each_run_of(row, [&](const StoredSlice& slice, int64_t from, int64_t column, int64_t count) {
      slice.read_floats(from, count, &to[column]);
    });
  }
  if (is_rounded_on_reading) round_row(*precision, to);
}

void StoredTensor::read_rounded(const std::function<void(const Box&, const float*)>& visit) const {
  const int64_t width = shape[1];
  int64_t done = 0;
  read(as_floats([&](std::span<float> values) {
    const int64_t rows = std::ssize(values) / width;
    tbb::parallel_for(int64_t{0}, rows, [&](int64_t i) {
      if (is_rounded_on_reading && (!has_initial_rows() || position_of(done + i)))
        round_row(*precision, values.subspan(i * width, width));
    });
    visit({{done, done + rows}, {0, width}}, values.data());
    done += rows;
  }));
}

void StoredTensor::prepare_for_lookups() const {
  if (places) places->order();
  for (const StoredSlice& slice : slices)
    std::ranges::for_each(slice.bytes_of(0, slice.box[0].size()), read_no_pages_ahead);
  for (const StoredTensor& layer : layers) layer.prepare_for_lookups();
}

Sizes StoredTensor::integers() const {
  if (!like.is_integer()) bad_input(place, "its type is {}; save it as int64", like.dtype);
  Sizes all;
  all.reserve(product(shape));
  read([&](std::string_view bytes) {
    StoredArray window = like;
    window.data = bytes.data();
    for (int64_t i = 0; i < std::ssize(bytes) / like.width; ++i) {
      const std::optional<int64_t> value = window.integer(i);
      if (!value) bad_input(place, "element {} is above 2^63; save it as int64", all.size());
      all.push_back(*value);
    }
  });
  return all;
}

void StoredTensor::for_each_layered(const std::function<void(std::span<const int64_t>, const float*)>& visit) const {
  std::vector<float> values;
  int64_t first = 0;
  for (const StoredTensor& layer : layers) {
    for (const Box& window : windows_of(whole_box(layer.shape), kWindowBytes / 16)) {
      allow_interrupt();
      values.resize(product(sizes_of(window)));
      for (const StoredSlice& slice : layer.slices) {
        for_each_run(slice.box, window,
                     [&](int64_t from, int64_t to, int64_t count) { slice.read_floats(from, count, &values[to]); });
        if (const std::optional<Box> part = intersect(slice.box, window)) slice.release(*part);
      }
      visit(std::span(places->targets).subspan(first + window[0].start, window[0].size()), values.data());
    }
    first += layer.shape[0];
  }
}

int64_t StoredTensor::stored_bytes() const {
  int64_t bytes = 0;
  for (const StoredSlice& slice : slices)
    bytes += product(slice.array.shape) * slice.array.width + (slice.codes ? shape[0] * int64_t{sizeof(RowScale)} : 0);
  for (const StoredTensor& layer : layers) bytes += layer.stored_bytes();
  return bytes;
}

}  // namespace shardwright
