// Finding the separator and the header in the first lines of a text file.
#pragma once

#include <arrow/csv/options.h>

#include "data/formats/reader.h"

namespace shardwright {

struct TextHeader {
  arrow::csv::ParseOptions options;
  ColumnNames names;
  int64_t title_lines;  ///< Those above it that are not blank.
  int64_t lines;        ///< All that come before the data,
  size_t bytes;         ///< and their size.
  bool is_in_file;
};

/// The header is the first line that has all the wanted columns. Without one, `TextFormat::columns` names them.
/// `start` is whole lines. An error has no place.
TextHeader find_header(std::string_view start, const Wanted& wanted);

/// Without spaces around it, nor the quotes that Arrow leaves where a space comes before them.
inline std::string_view cell_text(const std::uint8_t* data, std::uint32_t size) {
  const std::string_view raw(reinterpret_cast<const char*>(data), size);
  const std::string_view text = trimmed(raw);
  return text.size() > 1 && text.front() == '"' && text.back() == '"' && raw.front() != '"'
             ? trimmed(text.substr(1, text.size() - 2))
             : text;
}

}  // namespace shardwright
