#include "data/formats/text_header.h"

#include <algorithm>
#include <set>

#include "data/formats/byte_stream.h"
#include "data/formats/separators.h"

namespace shardwright {
namespace {

/// Each of the first lines, as each separator would split it.
void for_each_reading(std::string_view start, const TextFormat& format, const Names& separators,
                      const std::function<bool(TextHeader, size_t)>& accept) {
  int64_t titles = 0;
  size_t at = 0;
  for (int64_t line = 0; line < format.skip_rows + kMostTitleLines && at < start.size(); ++line) {
    const std::string_view text = start.substr(at, end_of_line(start, at) - at);
    const bool is_blank = text.find_first_not_of(" \t\r\n,;") == std::string_view::npos;
    for (const std::string& separator : separators) {
      if (line < format.skip_rows || is_blank) break;
      auto [cells, size] = first_row(start.substr(at), separator, format);
      if (!cells.empty() && accept({separator, ColumnNames(std::move(cells)), titles, line, at, false}, size)) return;
    }
    titles += is_blank ? 0 : 1;
    at += text.size();
  }
}

/// The columns of a file without a header whose rows have that many cells, or none.
Names columns_for(size_t cells, const TextFormat& format) {
  if (cells == format.columns.size()) return format.columns;
  for (const Names& lacking : format.may_lack) {
    if (cells + lacking.size() != format.columns.size()) continue;
    const std::set absent(lacking.begin(), lacking.end());
    Names columns = format.columns;
    std::erase_if(columns, [&](const std::string& name) { return absent.contains(name); });
    return columns;
  }
  return {};
}

/// For a file whose first row is data. Only a line of one cell, or a comment, may stand above that.
TextHeader without_header(std::string_view start, const Wanted& wanted, const Names& separators) {
  const TextFormat& format = wanted.text;
  const auto is_inner = [&](const TextHeader& one) {
    return wanted.inner_marks.find(one.separator) != std::string::npos;
  };
  std::optional<TextHeader> found, widest, single;
  for_each_reading(start, format, separators, [&](TextHeader reading, size_t /*size*/) {
    const Names cells = reading.names.all();
    if (found ? found->lines < reading.lines : widest && widest->lines < reading.lines) return true;
    if (!format.comment.empty() && start.substr(reading.bytes).starts_with(format.comment)) return false;
    if (Names columns = columns_for(cells.size(), format); !columns.empty()) {
      reading.names = ColumnNames(std::move(columns));
      if (cells.size() == 1 && format.columns.size() > 1) {
        if (!single) single = std::move(reading);
        return false;
      }
      if (found && found->separator != "\t" && is_inner(*found) == is_inner(reading) && cells.size() > 1) {
        bad_input("", "both {} and {} split line {} into its columns; choose one with --separator",
                  quote(found->separator), quote(reading.separator), reading.lines + 1);
      }
      if (!found || (is_inner(*found) && !is_inner(reading))) found = std::move(reading);
    } else if (std::ranges::count_if(cells, [](const std::string& cell) { return !cell.empty(); }) > 1 &&
               (!widest || cells.size() > widest->names.all().size())) {
      widest = std::move(reading);
    }
    return false;
  });
  if (found) return *found;
  // Lines of one cell are rows only where no others follow.
  if (single && (!widest || is_inner(*widest))) return *single;
  bad_input("", R"({}, and the model's "data" lists {}; correct that list, or pass --separator or --skip-rows)",
            widest ? fmt::format("line {} has {}", widest->lines + 1, counted(std::ssize(widest->names.all()), "cell"))
                   : "its first lines have one cell each",
            counted(std::ssize(format.columns), "column"));
}

TextHeader header_by(const Names& separators, std::string_view start, const Wanted& wanted) {
  std::optional<TextHeader> best;
  const Names& known = wanted.text.columns.empty() ? wanted.columns : wanted.text.columns;
  // A line with more cells wins a tie, so that a title is no header.
  std::pair<int64_t, size_t> best_score;
  for_each_reading(start, wanted.text, separators, [&](TextHeader reading, size_t size) {
    if (best_score.first == std::ssize(known) && best_score.second > 1 && reading.lines >= best->lines) return true;
    const std::pair score(
        std::ranges::count_if(known, [&](const std::string& name) { return reading.names.has(name); }),
        reading.names.all().size());
    if (score <= best_score) return false;
    const size_t end = reading.bytes + size;
    for (; reading.bytes < end; ++reading.lines) reading.bytes = end_of_line(start, reading.bytes);
    reading.is_in_file = true;
    best = std::move(reading);
    best_score = score;
    return false;
  });
  // A row of data may hold a column's name by chance, but not in most of its cells.
  if (best_score.first >
          (wanted.text.columns.empty() ? 0 : std::min<int64_t>(best_score.second, std::ssize(known)) / 2) &&
      (wanted.text.columns.empty() || best_score.second > 1 || wanted.columns.size() == 1))
    return *best;
  if (!wanted.text.columns.empty()) return without_header(start, wanted, separators);
  bad_input(
      "",
      R"(none of its first lines names the column {}, and it starts with {}; add a header, list the columns in the model's "data": {{"columns": [...]}}, or pass --separator)",
      quote(wanted.columns.at(0)), quote(start.substr(0, std::min<size_t>(start.find_first_of("\r\n"), 100))));
}

/// A way to read a file, and how well its first rows bear it out.
struct TriedHeader {
  std::optional<TextHeader> header = {};
  std::exception_ptr fault = {};  ///< Why there is none.
  bool has_columns = false;
  int64_t rows = 0, misfits = 0;

  bool is_flawless() const { return header && has_columns && misfits == 0; }
  auto merit() const { return std::tuple(header.has_value(), has_columns, rows); }
};

TriedHeader try_separators(const Names& separators, std::string_view start, const Wanted& wanted) {
  TriedHeader tried;
  try {
    tried.header = header_by(separators, start, wanted);
  } catch (const Error&) {
    return {.fault = std::current_exception()};
  }
  TextHeader& header = *tried.header;
  const std::vector<Names> rows = first_rows(start.substr(header.bytes), header.separator, wanted.text);
  // numpy.savetxt writes a header so.
  if (const Names& names = header.names.all(); header.is_in_file && header.separator == kBlankRuns && names[0] == "#" &&
                                               !rows.empty() && rows[0].size() + 1 == names.size())
    header.names = ColumnNames({names.begin() + 1, names.end()});
  tried.has_columns =
      std::ranges::all_of(wanted.columns, [&](const std::string& name) { return header.names.has(name); });
  tried.rows = std::ranges::count(rows, header.names.all().size(), &Names::size);
  tried.misfits = std::ssize(rows) - tried.rows;
  return tried;
}

/// Whether one of them cuts each of the first rows into as many cells, and so is the separator whatever the model says.
bool cuts_evenly(const Names& separators, std::string_view text, const Wanted& wanted) {
  return std::ranges::any_of(separators, [&](const std::string& separator) {
    const std::vector<Names> rows = first_rows(text, separator, wanted.text);
    return wanted.inner_marks.find(separator) == std::string::npos && !rows.empty() && rows[0].size() > 1 &&
           std::ranges::count(rows, rows[0].size(), &Names::size) == std::ssize(rows);
  });
}

/// Those of the wanted columns, in the first rows. All of these must fit the header.
Names first_cells(const TextHeader& header, std::string_view start, const Wanted& wanted) {
  const std::vector<Names> rows = first_rows(start.substr(header.bytes), header.separator, wanted.text);
  Names cells;
  for (const std::string& name : wanted.columns) {
    const int index = header.names.index_of(name);
    for (const Names& row : rows) cells.push_back(row[index]);
  }
  return cells;
}

/// By runs of blanks, or by single spaces if empty cells call for that. Blanks are in any prose, so most rows must fit.
TriedHeader try_blanks(const Names& marks, std::string_view start, const Wanted& wanted) {
  TriedHeader runs = try_separators({kBlankRuns}, start, wanted), single = try_separators({" "}, start, wanted);
  if (runs.is_flawless() && single.is_flawless() &&
      first_cells(*runs.header, start, wanted) != first_cells(*single.header, start, wanted))
    refuse_unclear_spaces();
  const TriedHeader& best = single.merit() > runs.merit() ? single : runs;
  if (!best.header || best.misfits > best.rows ||
      (!best.header->is_in_file && cuts_evenly(marks, start.substr(best.header->bytes), wanted)))
    return {};
  return best;
}

}  // namespace

std::string start_of_text(ByteStream& bytes, const DataFile& file) {
  bytes.fill(4 * kPieceBytes);
  check_start_of_text(bytes, file);
  std::string start(bytes.pending());
  if (start.starts_with("{\"") || start.starts_with("[{"))
    bad_input(file.path.string(), "it is JSON; put each row on a line of its own, and pass --format jsonl");
  if (start.find_first_not_of(" \t\r\n") == std::string::npos && bytes.has_ended()) return "";
  if (bytes.has_ended() && !start.ends_with('\n') && !start.ends_with('\r')) start += '\n';
  return start;
}

TextHeader find_header(std::string_view start, const Wanted& wanted) {
  const std::string& given = wanted.text.separator;
  const Names marks = given.empty() ? Names{"\t", ",", ";", "|"} : Names{given};
  TriedHeader best = try_separators(marks, start, wanted);
  const auto prefer = [&](TriedHeader other) {
    if (other.merit() > best.merit()) best = std::move(other);
  };
  if (given == " " && !best.is_flawless()) prefer(try_separators({kBlankRuns}, start, wanted));
  // The bars of `1::Heat::Action|Crime|Thriller` give three cells too, and make titles of the rows above it.
  if (given.empty() &&
      (!best.is_flawless() || (best.header && !best.header->is_in_file && best.header->title_lines > 0))) {
    TriedHeader colons = try_separators({"::"}, start, wanted);
    if (colons.header && colons.header->names.all().size() > 1 && (colons.is_flawless() || !best.is_flawless()))
      prefer(std::move(colons));
  }
  if (given.empty() && !best.is_flawless()) {
    TriedHeader blanks = try_blanks(marks, start, wanted);
    // Runs would close up the empty cells of a file that has a separator and a few bad rows.
    if (blanks.is_flawless() || !best.has_columns || best.misfits > best.rows) prefer(std::move(blanks));
  }
  if (!best.header) std::rethrow_exception(best.fault);
  return std::move(*best.header);
}

}  // namespace shardwright
