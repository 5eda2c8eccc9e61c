// The separator and the header of a text file that no model describes yet.
#include <algorithm>
#include <map>

#include "data/formats/byte_stream.h"
#include "data/formats/formats.h"
#include "data/formats/separators.h"
#include "data/formats/text_header.h"

namespace shardwright {
namespace {

/// The first rows, as one separator cuts them.
struct SampledTable {
  std::string separator;
  std::vector<Names> rows = {};  ///< Those of the most common width.
  int64_t misfits = 0;           ///< The others, below the first of those.

  size_t width() const { return rows.empty() ? 0 : rows[0].size(); }
};

SampledTable sample_table(std::string_view text, const std::string& separator, const TextFormat& format) {
  std::vector<Names> rows = first_rows(text, separator, format);
  std::map<size_t, int64_t> counts;
  for (const Names& row : rows) counts[row.size()] += row.size() > 1 ? 1 : 0;
  std::pair<int64_t, size_t> most;
  for (const auto& [width, count] : counts) most = std::max(most, {count, width});
  SampledTable table{separator};
  for (Names& row : rows) {
    // numpy.savetxt writes a header so.
    if (separator == kBlankRuns && table.rows.empty() && row[0] == "#" && row.size() == most.second + 1)
      row.erase(row.begin());
    if (row.size() == most.second) {
      table.rows.push_back(std::move(row));
    } else if (!table.rows.empty()) {
      ++table.misfits;
    }
  }
  return table;
}

bool has_digit(std::string_view cell) { return cell.find_first_of("0123456789") != std::string_view::npos; }
bool is_a_number(std::string_view cell) { return parse_number(cell, '.') || parse_number(cell, ','); }

bool has_only_decimal_commas(const SampledTable& table) {
  return std::ranges::all_of(table.rows, [](const Names& row) {
    return std::ranges::all_of(
        row, [](const std::string& cell) { return cell.find(',') == std::string::npos || is_a_number(cell); });
  });
}

/// Whether each column is empty in all rows or in none, as the gaps between aligned columns are.
bool has_even_gaps(const SampledTable& table) {
  return std::ranges::all_of(table.rows, [&](const Names& row) {
    return std::ranges::equal(row, table.rows[0], {}, &std::string::empty, &std::string::empty);
  });
}

/// By the separator that gives the most rows one width.
SampledTable likeliest_table(std::string_view text, const TextFormat& format) {
  Names separators = {"\t", "::", ";", ",", "|", kBlankRuns, " "};
  if (!format.separator.empty()) separators = {format.separator};
  if (format.separator == " ") separators.push_back(kBlankRuns);
  const auto is_blank = [](const std::string& separator) { return separator == " " || separator == kBlankRuns; };
  const auto merit = [&](const SampledTable& table) {
    // Blanks are in any prose, so they must do better than a mark.
    const bool is_even =
        table.width() > 1 && std::ssize(table.rows) > table.misfits * (is_blank(table.separator) ? 3 : 1);
    return std::tuple(is_even, is_even || (!is_blank(table.separator) && table.width() > 1), table.rows.size());
  };
  SampledTable best = sample_table(text, separators[0], format);
  for (const std::string& separator : std::span(separators).subspan(1)) {
    SampledTable table = sample_table(text, separator, format);
    const auto ends_with_best = [&](const std::string& cell) { return cell.ends_with(best.separator); };
    // Blanks cut `25, Private` as often as commas do.
    if (is_blank(separator) && table.width() > 1 && std::get<0>(merit(best)) &&
        std::ranges::any_of(table.rows.back(), ends_with_best))
      continue;
    if (separator == " " && best.separator == kBlankRuns && merit(table) == merit(best) && !has_even_gaps(table))
      refuse_unclear_spaces();
    // Both may cut every row evenly, as in `1,a;b,3` and `1,5;2,5`.
    const bool wins_tie =
        separator == "," && best.separator != "\t" && table.width() > best.width() && !has_only_decimal_commas(best);
    if (merit(table) > merit(best) || (merit(table) == merit(best) && wins_tie)) best = std::move(table);
  }
  return best;
}

/// "u17" and "u4" both give "u0".
std::string digits_as_one(std::string_view cell) {
  std::string pattern;
  for (const char letter : cell) {
    const bool is_digit = letter >= '0' && letter <= '9';
    if (!is_digit || !pattern.ends_with('0')) pattern += is_digit ? '0' : letter;
  }
  return pattern;
}

/// Above 0 if `cell` stands out from the values `below` it as a name does, and below 0 if it reads like them.
int sign_of_a_name(const std::string& cell, const Names& below) {
  const auto holds_for_most = [&](const auto& holds) {
    return !below.empty() && 5 * std::ranges::count_if(below, holds) >= 4 * std::ssize(below);
  };
  if (is_a_number(cell)) return -3;
  if (contains(below, cell)) return -2;
  if (holds_for_most(is_a_number)) return 3;
  if (!has_digit(cell) && holds_for_most(has_digit)) return 1;
  if (has_digit(cell) &&
      holds_for_most([&](const std::string& value) { return digits_as_one(value) == digits_as_one(cell); }))
    return -1;
  if (below.size() < 3 || !holds_for_most([&](const std::string& value) { return value.size() == below[0].size(); }))
    return 0;
  return cell.size() == below[0].size() ? -1 : 1;
}

/// The sum of those signs for the first of `rows`.
int64_t signs_of_a_header(std::span<const Names> rows, const TextFormat& format) {
  const auto is_value = [&](const std::string& cell) {
    return !cell.empty() && cell != "?" && cell != "-" && !says_no_number(cell) && !contains(format.missing, cell);
  };
  const Names& first = rows[0];
  // Columns may be named by numbers that count up, such as years, or the 0, 1, 2 of pandas.
  Names numbers;
  std::ranges::copy_if(first, std::back_inserter(numbers), is_a_number);
  const auto breaks_count = [](const std::string& a, const std::string& b) {
    return parse_number(a, '.').value_or(0) + 1 != parse_number(b, '.');
  };
  const bool counts_up = numbers.size() > 1 && std::ranges::adjacent_find(numbers, breaks_count) == numbers.end();
  std::vector<const Names*> others;
  for (const Names& row : rows) {
    if (row != first) others.push_back(&row);
  }
  int64_t signs = 0;
  for (size_t column = 0; column < first.size(); ++column) {
    if (!is_value(first[column]) || (counts_up && is_a_number(first[column]))) continue;
    Names below;
    for (const Names* row : others) {
      if (is_value((*row)[column])) below.push_back((*row)[column]);
    }
    signs += sign_of_a_name(first[column], below);
  }
  if (!counts_up) return signs;
  const bool is_of_pandas = numbers[0] == "0" && (numbers.size() > 3 || first[0].empty());
  return is_of_pandas ? signs : signs - 2;
}

/// None if the rows start with data. Titles and comments may be as wide as the header, and stand above it.
std::optional<Names> header_among(std::span<const Names> rows, const TextFormat& format) {
  const auto has_second_cell = [](const Names& row) {
    return !std::all_of(row.begin() + 1, row.end(), [](const std::string& cell) { return cell.empty(); });
  };
  if (const auto full = std::ranges::find_if(rows, has_second_cell); full - rows.begin() < std::ssize(rows) - 1)
    rows = rows.subspan(full - rows.begin());
  std::optional<Names> header;
  int64_t least = 0;
  for (size_t i = 0; i < std::min<size_t>(rows.size(), kMostTitleLines); ++i) {
    const int64_t signs = signs_of_a_header(rows.subspan(i), format);
    const bool is_remark = rows[i][0].starts_with('#'), is_prose = rows[i][0].find(' ') != std::string::npos;
    if (signs >= least && (header || least == 0 || !is_prose)) header = rows[i];
    if (signs < 0 && !is_remark && !is_prose) break;
    // Unless this is a comment, only a name above numbers shows that the header is further down.
    least = std::max(least, std::max<int64_t>(signs, 0) + (is_remark ? 0 : 3));
  }
  return header;
}

}  // namespace

TextShape text_shape(const DataFile& file, const TextFormat& format) {
  ByteStream bytes(file);
  const std::string start = start_of_text(bytes, file);
  if (!start.empty() && !format.columns.empty()) {
    const TextHeader header =
        at_place(file.path.string(), [&] { return find_header(start, {.columns = format.columns, .text = format}); });
    return {format.columns, header.is_in_file, header.separator};
  }
  size_t top = 0;
  for (int64_t line = 0; line < format.skip_rows; ++line) top = end_of_line(start, top);
  // Excel's note of the separator.
  if (start.compare(top, 4, "sep=") == 0) top = end_of_line(start, top);
  const SampledTable table =
      at_place(file.path.string(), [&] { return likeliest_table(std::string_view(start).substr(top), format); });
  if (table.rows.empty()) return {format.columns, false, table.separator};

  if (std::optional<Names> names = header_among(table.rows, format)) {
    std::erase(*names, "");
    return {std::move(*names), true, table.separator};
  }
  Names numbered;
  for (size_t column = 1; column <= table.width(); ++column) numbered.push_back(fmt::format("c{}", column));
  return {std::move(numbered), false, table.separator};
}

Names text_columns(const DataFile& file, const TextFormat& format) {
  return format.columns.empty() ? text_shape(file, format).columns : format.columns;
}

}  // namespace shardwright
