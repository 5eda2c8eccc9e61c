// Cutting text into cells. Arrow's parser takes a separator of one byte, so text with a longer one is rewritten for it.
#pragma once

#include <arrow/csv/options.h>

#include "data/formats/reader.h"

namespace shardwright {

/// The separator that stands for any run of spaces and tabs. Those at either end of a line separate nothing.
inline constexpr const char* kBlankRuns = "whitespace";

inline bool is_long(std::string_view separator) { return separator.size() > 1; }

/// For the text as it is, or as `rewrite_rows` gives it if the separator is long.
arrow::csv::ParseOptions parse_options(const std::string& separator, const TextFormat& format);

struct RewrittenRows {
  std::string text;
  size_t bytes;  ///< That they had before.
};

/// The whole rows at the start of `text`, on the same lines, with one byte for each long separator.
///
/// Few writers of such files quote anything. So quotes count only around a whole cell on one line, unless the model
/// vouches for them: `7::"Live" in Oslo::"a::b"` has the cells `7`, `"Live" in Oslo` and `a::b`.
RewrittenRows rewrite_rows(std::string_view text, const std::string& separator, const TextFormat& format);
/// Such a row for a message, with its separators again.
std::string as_in_file(std::string_view row, const std::string& separator);

/// For a file that reads both by single spaces and by runs, with different cells. The error has no place.
[[noreturn]] void refuse_unclear_spaces();

/// The place after the end of the line that goes on at `start`.
size_t end_of_line(std::string_view text, size_t start);

struct TextRow {
  Names cells;
  size_t bytes = 0;
};

/// It has no cells if it does not end. A stray quote counts as an ordinary character.
TextRow first_row(std::string_view text, const std::string& separator, const TextFormat& format);
/// Enough of the first rows to judge a separator by, without comments and empty ones.
std::vector<Names> first_rows(std::string_view text, const std::string& separator, const TextFormat& format);

/// Without spaces around it, nor the quotes that Arrow leaves where a space comes before them.
inline std::string_view cell_text(const std::uint8_t* data, std::uint32_t size) {
  const std::string_view raw(reinterpret_cast<const char*>(data), size);
  const std::string_view text = trimmed(raw);
  return text.size() > 1 && text.front() == '"' && text.back() == '"' && raw.front() != '"'
             ? trimmed(text.substr(1, text.size() - 2))
             : text;
}

}  // namespace shardwright
