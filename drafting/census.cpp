#include "drafting/census.h"

#include <bit>

#include "data/dates.h"
#include "data/spelling.h"
#include "drafting/names.h"

namespace shardwright::drafting {
namespace {

constexpr double kHugeNumber = 1e30;

bool is_raw_bytes(std::string_view text) { return text.starts_with('\xff'); }

std::uint64_t hash_of_number(double number) { return scrambled(std::bit_cast<std::uint64_t>(number + 0.0) + 1); }

}  // namespace

void DistinctValues::add(std::uint64_t hash) {
  if (!is_exact() && hash > smallest_.back().first) return;
  const auto found = std::ranges::lower_bound(smallest_, hash, {}, [](const auto& entry) { return entry.first; });
  if (found != smallest_.end() && found->first == hash) {
    ++found->second;
    return;
  }
  smallest_.insert(found, {hash, 1});
  if (smallest_.size() > kKept) smallest_.pop_back();
}

double DistinctValues::count(int64_t times) const {
  const auto own =
      static_cast<double>(std::ranges::count_if(smallest_, [&](const auto& entry) { return entry.second >= times; }));
  return is_exact() ? own : own * 0x1p64 / static_cast<double>(smallest_.back().first);
}

void FewTexts::add(std::string_view text) {
  ++total;
  if (has_more) return;
  if (const auto found = counts.find(text); found != counts.end()) {
    ++found->second;
  } else if (counts.size() < most && text.size() <= 1000) {
    counts.emplace(text, 1);
  } else {
    has_more = true;
  }
}

void Census::add_number(double number) {
  ++numbers;
  has_fractions = has_fractions || number != std::floor(number);
  if (std::abs(number) > kHugeNumber) {
    has_huge = true;
    return;
  }
  lowest = std::min(lowest, number);
  highest = std::max(highest, number);
}

std::uint64_t Census::add_typed(const Datum& value) {
  const double number = as_number(value, '.');
  add_number(number);
  if (value.kind != Datum::Kind::Real)
    return std::abs(number) < kExactInteger ? hash_of_number(number) : scrambled(value.bits);
  has_rounded = has_rounded || std::abs(number) >= static_cast<double>(int64_t{1} << value.precision);
  return hash_of_number(number);
}

std::uint64_t Census::add_text(const Datum& value, char decimal) {
  const std::string_view text = value.text;
  has_durations = has_durations || value.type == Datum::Type::Duration;
  if (const std::optional<double> number = parse_number(text, value.decimal_mark(decimal))) {
    add_number(*number);
    const bool is_padded =
        text.size() > 1 && text[0] == '0' && text.find_first_not_of("0123456789") == std::string_view::npos;
    has_leading_zeros = has_leading_zeros || is_padded;
    if (std::abs(*number) < kExactInteger) return is_padded ? hash_text(text) : hash_of_number(*number);
    has_rounded = has_rounded || text.find("e+") != std::string_view::npos;
  } else if (says_no_number(text)) {
    ++blanks;
  } else if (seconds_of_date(text)) {
    ++moments;
  } else {
    others.add(text);
    has_bytes = has_bytes || is_raw_bytes(text);
    has_letters = has_letters || text.find_first_not_of("0123456789+-.,eE[]|; ") != std::string_view::npos;
  }
  return hash_text(text);
}

void Census::add(const Chunk& chunk, size_t column, const DataFile& file, char decimal) {
  const Column& own = chunk.columns[column];
  is_list = is_list || !own.starts.empty();
  is_always_list = is_always_list || own.is_always_list;
  if (own.is_nested && own.cells > 0) {
    lists = !is_nested || lists == own.cells ? own.cells : 0;
    is_nested = true;
  }
  for (size_t cell = 1; cell < own.starts.size(); ++cell)
    longest = std::max(longest, own.starts[cell] - own.starts[cell - 1]);
  rows += chunk.rows();
  for (int64_t row = 0; row < chunk.rows(); ++row) {
    const int64_t before = values;
    for (auto [i, end] = values_of_row(own, row); i < end; ++i) {
      const Datum value = own[i];
      if (value.is_missing()) continue;
      ++values;
      distinct.add(value.kind == Datum::Kind::Text ? add_text(value, decimal) : add_typed(value));
      if (all && !all->has_more) all->add(text_of(value, decimal));
      if (others.total == 1 && first_other.empty())
        first_other = fmt::format("{} at {}", brief(text_of(value, decimal)), file.place(chunk.lines[row], ""));
    }
    empty_rows += values == before ? 1 : 0;
  }
}

std::pair<int64_t, int64_t> values_of_row(const Column& column, int64_t row) {
  if (column.starts.empty()) return {row, row + 1};
  return {column.starts[row * column.cells], column.starts[(row + 1) * column.cells]};
}

std::string text_of(const Datum& value, char decimal) {
  std::string text;
  if (value.is_missing()) return text;
  if (value.kind == Datum::Kind::Signed) return fmt::to_string(static_cast<int64_t>(value.bits));
  if (value.kind == Datum::Kind::Unsigned) return fmt::to_string(value.bits);
  if (is_raw_bytes(value.text)) return std::string(as_text(value, decimal, Spelling::ByValue, text));
  const bool is_real = value.kind == Datum::Kind::Real;
  text = is_real ? fmt::to_string(as_written(value.real, value.precision) + 0.0) : std::string(value.text);
  if (is_real || value.type == Datum::Type::Decimal) std::ranges::replace(text, '.', decimal);
  return std::string(without_zero_fraction(text, decimal));
}

std::optional<int64_t> seconds_of_date(std::string_view text) {
  if (const auto moment = parse_plain_date(text)) return moment->time_since_epoch().count();
  if (text.size() < 10 || (text[4] != '-' && text[4] != '/') || text[7] != text[4]) return std::nullopt;
  try {
    return as_moment({Datum::Kind::Text, text}, '.', 1).time_since_epoch().count();
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace shardwright::drafting
