#include "data/transforms/plain_numbers.h"

#include <algorithm>
#include <array>
#include <cfloat>
#include <utility>

namespace shardwright {
namespace {

struct PlainCounts {
  int64_t missing = 0, defaults = 0, clamped = 0, rounded = 0;
};

/// One place of an input, in all rows of a batch.
template <typename T>
struct PlaceInRows {
  T* first;
  int64_t step, rows;

  PlaceInRows(Batch& batch, int64_t input, int64_t place)
      : first(batch.row<T>(input, 0) + place),
        step(batch.row<T>(input, 1) - batch.row<T>(input, 0)),
        rows(batch.samples) {}
  T& operator[](int64_t row) const { return first[row * step]; }
};

/// As Python's %. Many processors divide 32 bits several times as fast as 64.
int64_t plain_remainder(int64_t value, int64_t modulo) {
  if (((value | modulo) >> 32) == 0) return static_cast<std::uint32_t>(value) % static_cast<std::uint32_t>(modulo);
  const int64_t rest = value % modulo;
  return rest < 0 ? rest + modulo : rest;
}

/// Most logarithms are those of small counts.
double log_of_count(double x) {
  static const auto kLogs = [] {
    std::array<double, 2048> logs{};
    for (size_t i = 0; i < logs.size(); ++i) logs[i] = std::log(static_cast<double>(i));
    return logs;
  }();
  const int whole = x >= 0 && x < kLogs.size() ? static_cast<int>(x) : 0;
  return whole == x ? kLogs[whole] : std::log(x);
}

template <typename T>
bool fill_plain_integers(const Column& column, int64_t modulo, bool may_miss, PlaceInRows<T> to, PlainCounts& counts) {
  if (column.kind != Datum::Kind::Signed) return false;
  const bool has_nulls = !column.nulls.empty();
  int64_t missing = 0;
  for (int64_t row = 0; row < to.rows; ++row) {
    const bool is_null = has_nulls && column.nulls[row];
    missing += is_null ? 1 : 0;
    auto value = is_null ? -1 : static_cast<int64_t>(column.integers[row]);
    // -1 is padding.
    if (modulo > 0 && value != -1) value = plain_remainder(value, modulo);
    if (!std::in_range<T>(value)) return false;
    to[row] = static_cast<T>(value);
  }
  counts.missing += missing;
  return may_miss || missing == 0;
}

bool fill_plain_floats(const Column& column, const Source& source, Moments moments, PlaceInRows<float> to,
                       PlainCounts& counts) {
  const bool is_real = column.kind == Datum::Kind::Real;
  if (!is_real && column.kind != Datum::Kind::Signed) return false;
  const double fallback = std::holds_alternative<double>(source.fallback) ? std::get<double>(source.fallback) : NAN;
  const auto [low, high] = source.clamp;
  for (int64_t row = 0; row < to.rows; ++row) {
    double x = is_real ? column.reals[row] : static_cast<double>(static_cast<int64_t>(column.integers[row]));
    const bool is_missing = std::isnan(x) || (!column.nulls.empty() && column.nulls[row]);
    counts.defaults += is_missing ? 1 : 0;
    // Without branches, which would often be mispredicted.
    x = std::array{x, fallback}[is_missing ? 1 : 0];
    counts.clamped += (x < low ? 1 : 0) + (x > high ? 1 : 0);
    x = std::min(std::max(x, low), high);
    if (source.log_offset) x = log_of_count(x + *source.log_offset);
    if (source.standardizes) x = (x - moments.mean) / moments.stddev;
    // Also where there is no default, or no logarithm.
    if (!(std::abs(x) <= FLT_MAX)) return false;
    counts.rounded += is_rounded(x) ? 1 : 0;
    to[row] = static_cast<float>(x);
  }
  return true;
}

}  // namespace

bool encode_plain_numbers(const Dataset& data, int64_t input, std::span<const Moments> moments, Chunk& chunk,
                          Batch& batch) {
  const Source& source = data.model().sources->inputs[input];
  if (source.kind != Source::Kind::Plain || std::ssize(source.columns) != batch.width(input) || !source.split.empty() ||
      !source.weight_columns.empty() || !data.wanted().text.missing.empty() || chunk.rows() == 0)
    return false;
  const bool may_miss = !source.has_fallback() && (source.modulo > 0 || data.use(input).limit);
  const DType dtype = batch.dtype(input);
  PlainCounts counts;
  for (int64_t place = 0; place < batch.width(input); ++place) {
    const Column& column = data.column(chunk, source.columns[place]);
    if (!column.starts.empty()) return false;
    const bool is_filled =
        dtype == DType::Float32 ? fill_plain_floats(column, source, moments[place], {batch, input, place}, counts)
        : dtype == DType::Int32
            ? fill_plain_integers<std::int32_t>(column, source.modulo, may_miss, {batch, input, place}, counts)
            : fill_plain_integers<int64_t>(column, source.modulo, may_miss, {batch, input, place}, counts);
    if (!is_filled) return false;
  }
  const std::string& name = data.model().inputs[input].name;
  chunk.tally.add(Note::Defaults, name, counts.defaults);
  chunk.tally.add(Note::Missing, name, counts.missing);
  chunk.tally.add(Note::Clamped, name, counts.clamped);
  chunk.tally.add(Note::Rounded, name, counts.rounded);
  return true;
}

}  // namespace shardwright
