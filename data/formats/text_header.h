// Finding the separator and the header in the first lines of a text file.
#pragma once

#include "data/formats/reader.h"

namespace shardwright {

class ByteStream;

inline constexpr int64_t kMostTitleLines = 50;

struct TextShape {
  Names columns;  ///< Those that have a name. Without a header they are c1, c2 and so on, one for each cell.
  bool has_header;
  std::string separator;  ///< As the model's `data` takes it.
};

/// What a file's first lines say with no model to go by. Its first row is a header unless it reads like those below
/// it. If `format` has columns, they are the result's. An empty file has none.
TextShape text_shape(const DataFile& file, const TextFormat& format);

struct TextHeader {
  std::string separator;
  ColumnNames names;
  int64_t title_lines;  ///< Those above it that are not blank.
  int64_t lines;        ///< All that come before the data,
  size_t bytes;         ///< and their size.
  bool is_in_file;
};

/// A copy of the first lines, which stay pending. It is empty if they are all blank. What is no CSV is refused.
std::string start_of_text(ByteStream& bytes, const DataFile& file);

/// The header is the first line that has all the wanted columns. Without one, `TextFormat::columns` names them.
/// `::` and runs of blanks are tried only where a separator of one byte does not give the columns. An error has no
/// place.
TextHeader find_header(std::string_view start, const Wanted& wanted);

}  // namespace shardwright
