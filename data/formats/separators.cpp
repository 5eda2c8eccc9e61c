#include "data/formats/separators.h"

#include <arrow/csv/parser.h>

#include <algorithm>
#include <array>

#include "data/formats/arrow.h"
#include "data/formats/quotes.h"

namespace shardwright {
namespace {

/// What stands for a long separator. A cell that holds it is quoted.
constexpr char kUnitSeparator = '\x1f';
constexpr size_t kSampledRows = 200, kSampledBytes = 256 << 10;

class RowRewriter {
 public:
  RowRewriter(std::string_view text, const std::string& separator, const TextFormat& format)
      : text_(text.substr(0, text.find_last_of("\r\n") + 1)),
        separator_(separator),
        format_(format),
        is_runs_(separator == kBlankRuns),
        has_unit_separators_(text_.find(kUnitSeparator) != std::string_view::npos) {
    for (const unsigned char letter : "\r\n" + (is_runs_ ? " \t" : separator.substr(0, 1)))
      may_end_cell_[letter] = true;
    out_.reserve(text_.size());
  }

  RewrittenRows rewrite() && {
    size_t read = 0, written = 0;
    while (at_ < text_.size() && add_row()) {
      read = at_;
      written = out_.size();
    }
    out_.resize(written);
    return {std::move(out_), read};
  }

 private:
  // The text ends with a line's end, at which every scan stops.
  bool ends_line(size_t at) const { return text_[at] == '\n' || text_[at] == '\r'; }
  bool ends_cell(size_t at) const {
    return may_end_cell_[static_cast<unsigned char>(text_[at])] &&
           (is_runs_ || ends_line(at) || std::ranges::mismatch(separator_, text_.substr(at)).in1 == separator_.end());
  }
  size_t end_of_cell(size_t at) const {
    while (!ends_cell(at)) ++at;
    return at;
  }
  void skip_blanks() {
    while (text_[at_] == ' ' || text_[at_] == '\t') ++at_;
  }
  void copy_up_to(size_t end) {
    out_.append(text_.data() + at_, end - at_);
    at_ = end;
  }

  /// False if it does not end.
  bool add_row() {
    if (is_runs_) skip_blanks();
    if (!format_.comment.empty() && text_.substr(at_).starts_with(format_.comment)) {
      copy_up_to(end_of_line(text_, at_));
      return true;
    }
    for (; add_cell(); out_ += kUnitSeparator) {
      if (is_runs_) skip_blanks();
      if (ends_line(at_)) {
        copy_up_to(at_ + (text_.substr(at_).starts_with("\r\n") ? 2 : 1));
        return true;
      }
      if (!is_runs_) at_ += separator_.size();
    }
    return false;
  }

  /// Where a cell that starts with a quote has one.
  size_t after_closing_quote() const {
    for (size_t at = at_ + 1; at < text_.size() && (format_.trusts_quotes || !ends_line(at)); ++at) {
      if (text_[at] != '"') continue;
      if (text_[++at] != '"') return at;
    }
    return std::string_view::npos;
  }

  bool add_cell() {
    if (text_[at_] == '"' && format_.quotes) {
      size_t end = after_closing_quote();
      if (end == std::string_view::npos && format_.trusts_quotes) return false;
      while (end != std::string_view::npos && text_[end] == ' ' && !ends_cell(end)) ++end;
      if (end != std::string_view::npos && ends_cell(end)) {
        copy_up_to(end);
        return true;
      }
    }
    const std::string_view cell(text_.data() + at_, end_of_cell(at_) - at_);
    at_ += cell.size();
    if (cell.starts_with('"') || (has_unit_separators_ && cell.find(kUnitSeparator) != std::string_view::npos)) {
      out_ += '"';
      for (const char letter : cell) out_.append(letter == '"' ? 2 : 1, letter);
      out_ += '"';
    } else {
      out_ += cell;
    }
    return true;
  }

  std::string_view text_;
  const std::string& separator_;
  const TextFormat& format_;
  bool is_runs_, has_unit_separators_;
  std::array<bool, 256> may_end_cell_ = {};
  size_t at_ = 0;
  std::string out_;
};

TextRow parse_one_row(std::string_view text, const arrow::csv::ParseOptions& options) {
  arrow::csv::BlockParser parser(pool(), options, -1, -1, 1);
  std::uint32_t size = 0;
  Names cells;
  if (!parser.Parse(text, &size).ok() || parser.num_rows() == 0) return {};
  ArrowChecker()(parser.VisitLastRow([&](const std::uint8_t* data, std::uint32_t length, auto...) {
    cells.emplace_back(cell_text(data, length));
    return arrow::Status::OK();
  }));
  return {std::move(cells), size};
}

}  // namespace

arrow::csv::ParseOptions parse_options(const std::string& separator, const TextFormat& format) {
  const bool quotes = format.quotes || is_long(separator);
  return {.delimiter = is_long(separator) ? kUnitSeparator : separator[0],
          .quoting = quotes,
          .newlines_in_values = quotes,
          .ignore_empty_lines = false};
}

RewrittenRows rewrite_rows(std::string_view text, const std::string& separator, const TextFormat& format) {
  return RowRewriter(text, separator, format).rewrite();
}

std::string as_in_file(std::string_view row, const std::string& separator) {
  const std::string between = separator == kBlankRuns ? " " : separator;
  std::string text;
  for (const char letter : row) text += letter == kUnitSeparator && is_long(separator) ? between : std::string{letter};
  return text;
}

void refuse_unclear_spaces() {
  bad_input("",
            "two spaces may be one separator here, or have an empty cell between them; pass --separator {} or space",
            kBlankRuns);
}

size_t end_of_line(std::string_view text, size_t start) {
  const size_t end = std::min(text.find_first_of("\r\n", start), text.size());
  return std::min(end + (text.substr(end).starts_with("\r\n") ? 2 : 1), text.size());
}

TextRow first_row(std::string_view text, const std::string& separator, const TextFormat& format) {
  const std::string_view line = text.substr(0, end_of_line(text, 0));
  arrow::csv::ParseOptions options = parse_options(separator, format);
  if (is_long(separator))
    return {parse_one_row(rewrite_rows(line, separator, {.quotes = format.quotes}).text, options).cells, line.size()};
  TextRow row = parse_one_row(line, options);
  if (!row.cells.empty() || !format.quotes) return row;
  // With a stray quote, a line must neither pass for a title nor take rows into the header.
  row = parse_one_row(text, options);
  if (!row.cells.empty() && !find_stray_quote(text.substr(0, row.bytes), separator[0], row.cells.size(), format))
    return row;
  options.quoting = false;
  return parse_one_row(line, options);
}

std::vector<Names> first_rows(std::string_view text, const std::string& separator, const TextFormat& format) {
  std::vector<Names> rows;
  for (size_t at = 0, seen = 0; at < std::min(text.size(), kSampledBytes) && seen < kSampledRows; ++seen) {
    TextRow row = first_row(text.substr(at), separator, format);
    if (row.cells.empty()) break;
    const bool is_comment = !format.comment.empty() &&
                            (text.substr(at).starts_with(format.comment) || row.cells[0].starts_with(format.comment));
    if (!is_comment && !std::ranges::all_of(row.cells, &std::string::empty)) rows.push_back(std::move(row.cells));
    at += row.bytes;
  }
  return rows;
}

}  // namespace shardwright
