// CSV and its like. Arrow cuts the stream at row ends, and parses each piece on its own.
#include <arrow/array/builder_binary.h>
#include <arrow/buffer.h>
#include <arrow/csv/chunker.h>
#include <arrow/csv/parser.h>
#include <arrow/record_batch.h>
#include <arrow/util/utf8.h>

#include <algorithm>

#include "data/formats/byte_stream.h"
#include "data/formats/formats.h"
#include "data/formats/quotes.h"
#include "data/formats/separators.h"
#include "data/formats/text_header.h"

namespace shardwright {
namespace {

using Texts = std::vector<std::string_view>;

/// What parsing any piece of a file needs.
struct TextLayout {
  DataFile file;
  const Wanted& wanted;
  TextHeader header;
  arrow::csv::ParseOptions options;
  char line_end;
  std::vector<int> columns = {};
  std::vector<int> kept = {};
};

int64_t count_of(std::string_view text, char letter) {
  int64_t count = 0;
  for (size_t at = text.find(letter); at != std::string_view::npos; at = text.find(letter, at + 1)) ++count;
  return count;
}

class PieceParser {
 public:
  PieceParser(const TextLayout& layout, std::string_view text, int64_t first_line)
      : layout_(layout), name_(layout.file.path.string()), text_(text), first_line_(first_line) {}

  Chunk parse(int64_t lines) && {
    if (is_long(layout_.header.separator)) {
      rewritten_ = rewrite_rows(text_, layout_.header.separator, layout_.wanted.text).text;
      text_ = rewritten_;
    }
    arrow::csv::ParseOptions options = layout_.options;
    options.invalid_row_handler = [this](const arrow::csv::InvalidRow& row) { return note_odd_row(row); };
    parser_ = std::make_shared<arrow::csv::BlockParser>(pool(), options, width(), 0, kInt32Max);
    std::uint32_t size = 0;
    ArrowChecker{name_}(parser_->ParseFinal(text_, &size));
    if (options.quoting && lines > parser_->total_num_rows()) check_quotes();
    find_lines(lines);
    drop_rows_without_data();

    is_utf8_ = arrow::util::ValidateUTF8(text_);
    const Names& missing = layout_.wanted.text.missing;
    for (const int index : layout_.columns) {
      Texts& texts = chunk_.columns.emplace_back().texts = data_cells(index);
      if (missing.empty()) continue;
      std::ranges::replace_if(texts, [&](std::string_view text) { return contains(missing, text); }, "");
    }
    if (!layout_.kept.empty()) keep_columns();
    chunk_.storage = parser_;
    return std::move(chunk_);
  }

 private:
  /// A row with another number of cells, which Arrow leaves out.
  struct OddRow {
    int64_t number;
    int64_t breaks;
    std::string fault;
  };

  int width() const { return static_cast<int>(layout_.header.names.all().size()); }
  bool is_comment(std::string_view text) const {
    return !layout_.wanted.text.comment.empty() && text.starts_with(layout_.wanted.text.comment);
  }

  void check_quotes() const {
    const auto stray = find_stray_quote(text_, layout_.options.delimiter, width(), layout_.wanted.text);
    if (!stray) return;
    const auto line_at = [&](size_t place) { return first_line_ + count_of(text_.substr(0, place), layout_.line_end); };
    bad_input(layout_.file.place(line_at(stray->opens), ""), "{}", stray->describe(line_at(stray->closes)));
  }

  std::string_view remedy_for(const arrow::csv::InvalidRow& row) const {
    const std::string& separator = layout_.header.separator;
    const bool has_more = row.actual_columns > row.expected_columns;
    if (count_of(row.text, layout_.line_end) > 0) return R"(close its quote, or set "data": {"quotes": false})";
    if (is_long(separator) && !has_more && !layout_.wanted.text.trusts_quotes && count_of(row.text, '"') > 0)
      return R"(complete it, or if a quoted cell has several lines, set "data": {"quotes": true})";
    if (separator == kBlankRuns && !has_more)
      return R"(write an empty cell as "", or if two spaces stand for one, pass --separator space)";
    if (separator == " " && has_more)
      return "put a cell that holds a space in quotes, or if the columns are aligned, pass --separator whitespace";
    return has_more ? "put a cell that holds the separator in quotes, with no space before them"
                    : R"(complete or remove it, or give such lines a mark, and name that in "data": {"comment": ...})";
  }

  arrow::csv::InvalidRowResult note_odd_row(const arrow::csv::InvalidRow& row) {
    OddRow& odd = odd_rows_.emplace_back(OddRow{row.number, count_of(row.text, layout_.line_end)});
    if (row.text.find_first_not_of(std::string(" \t") + layout_.options.delimiter) == std::string_view::npos) {
      chunk_.tally.add(Note::EmptyRows, name_, 1);
    } else if (is_comment(row.text)) {
      chunk_.tally.add(Note::Comments, name_, 1);
    } else {
      odd.fault = fmt::format("it has {}, and there are {}: {}; {}", counted(row.actual_columns, "cell"),
                              counted(row.expected_columns, "column"),
                              quote(as_in_file(row.text.substr(0, 100), layout_.header.separator)), remedy_for(row));
    }
    return arrow::csv::InvalidRowResult::Skip;
  }

  Texts cells(int index) const {
    Texts texts;
    texts.reserve(parser_->num_rows());
    ArrowChecker{name_}(parser_->VisitColumn(index, [&](const std::uint8_t* data, std::uint32_t size, auto...) {
      texts.push_back(cell_text(data, size));
      return arrow::Status::OK();
    }));
    return texts;
  }

  void find_lines(int64_t lines) {
    Sizes breaks(parser_->num_rows() + 1);
    for (int index = 0; index < width() && lines > parser_->total_num_rows(); ++index) {
      const Texts texts = cells(index);
      for (size_t row = 0; row < texts.size(); ++row) breaks[row] += count_of(texts[row], layout_.line_end);
    }
    chunk_.tally.add(Note::LinesInCells, name_, lines - parser_->total_num_rows());
    auto odd = odd_rows_.begin();
    int64_t line = first_line_;
    for (int64_t number = 0; number < parser_->total_num_rows(); ++number) {
      if (odd != odd_rows_.end() && odd->number == number) {
        if (!odd->fault.empty()) bad_input(layout_.file.place(line, ""), "{}", odd->fault);
        line += 1 + (odd++)->breaks;
      } else {
        chunk_.lines.push_back(line);
        line += 1 + breaks[chunk_.lines.size() - 1];
      }
    }
  }

  /// The rows in which every cell is `expected(column)`.
  Sizes rows_of_only(const Texts& first, const std::function<std::string_view(int)>& expected) const {
    Sizes rows;
    const auto same = [](std::string_view a, std::string_view b) {
      return std::ranges::equal(a, b,
                                [](unsigned char x, unsigned char y) { return std::tolower(x) == std::tolower(y); });
    };
    const std::string_view start = expected(0);
    for (int64_t row = 0; row < std::ssize(first); ++row) {
      // With one column, a value that differs from its name only in letter case may well be data.
      if (width() == 1 ? first[row] == start : same(first[row], start)) rows.push_back(row);
    }
    for (int index = 1; index < width() && !rows.empty(); ++index) {
      const Texts texts = cells(index);
      std::erase_if(rows, [&](int64_t row) { return !same(texts[row], expected(index)); });
    }
    return rows;
  }

  void drop_rows_without_data() {
    const Texts first = cells(0);
    const auto drop = [&](Note note, const Sizes& rows) {
      if (!rows.empty()) dropped_.resize(first.size());
      for (const int64_t row : rows) dropped_[row] = true;
      chunk_.tally.add(note, name_, std::ssize(rows));
    };
    drop(Note::EmptyRows, rows_of_only(first, [](int /*index*/) { return ""; }));
    if (layout_.header.is_in_file)
      drop(Note::RepeatedHeaders,
           rows_of_only(first, [&](int index) -> std::string_view { return layout_.header.names.all()[index]; }));
    int64_t row = 0;
    ArrowChecker{name_}(
        parser_->VisitColumn(0, [&](const std::uint8_t* /*data*/, std::uint32_t /*size*/, bool quoted, auto...) {
          if (!quoted && is_comment(first[row])) drop(Note::Comments, {row});
          ++row;
          return arrow::Status::OK();
        }));
    remove_dropped(chunk_.lines);
  }

  void remove_dropped(auto& by_row) const {
    if (dropped_.empty()) return;
    size_t count = 0;
    for (size_t row = 0; row < by_row.size(); ++row) {
      if (!dropped_[row]) by_row[count++] = by_row[row];
    }
    by_row.resize(count);
  }

  Texts data_cells(int index) const {
    Texts texts = cells(index);
    remove_dropped(texts);
    for (size_t row = 0; row < texts.size() && !is_utf8_; ++row) {
      if (arrow::util::ValidateUTF8(texts[row])) continue;
      bad_input(layout_.file.place(chunk_.lines[row], layout_.header.names.all()[index]),
                "{} is not UTF-8; save the file as UTF-8, or convert it, as with iconv -f windows-1252 -t utf-8",
                quote(texts[row]));
    }
    return texts;
  }

  void keep_columns() {
    const ArrowChecker check{name_};
    arrow::FieldVector fields;
    arrow::ArrayVector arrays;
    for (const int index : layout_.kept) {
      arrow::StringBuilder builder(pool());
      for (const std::string_view text : data_cells(index))
        check(text.empty() ? builder.AppendNull() : builder.Append(text));
      fields.push_back(arrow::field(layout_.wanted.kept[fields.size()], arrow::utf8()));
      arrays.push_back(check(builder.Finish()));
    }
    chunk_.kept = arrow::RecordBatch::Make(arrow::schema(fields), chunk_.rows(), arrays);
  }

  const TextLayout& layout_;
  std::string name_;
  std::string_view text_;
  std::string rewritten_;
  int64_t first_line_;
  std::shared_ptr<arrow::csv::BlockParser> parser_;
  std::vector<OddRow> odd_rows_;
  std::vector<bool> dropped_;
  bool is_utf8_ = true;
  Chunk chunk_;
};

class TextReader {
 public:
  TextReader(const DataFile& file, const Wanted& wanted) : check_{file.path.string()}, bytes_(file) {
    arrow::util::InitializeUTF8();
    const std::string start = start_of_text(bytes_, file);
    if (!start.empty()) at_place(check_.place, [&] { read_header(start, file, wanted); });
  }

  std::optional<Piece> next() {
    if (!layout_) return std::nullopt;
    bytes_.fill(0);
    if (bytes_.pending().empty()) return std::nullopt;
    const std::shared_ptr<const std::string> text = take_rows();
    const int64_t first = line_, lines = count_of(*text, layout_->line_end);
    line_ += lines;
    const auto parse = [=, layout = layout_, titles = std::exchange(title_lines_, 0)] {
      Chunk chunk = PieceParser(*layout, *text, first).parse(lines);
      chunk.tally.add(Note::TitleLines, layout->file.path.string(), titles);
      return chunk;
    };
    return Piece{parse, bytes_.done()};
  }

 private:
  void read_header(std::string_view start, const DataFile& file, const Wanted& wanted) {
    const char line_end = count_of(start, '\r') > 2 * count_of(start, '\n') ? '\r' : '\n';
    const TextHeader header = find_header(start, wanted);
    layout_ = std::make_shared<TextLayout>(
        TextLayout{file, wanted, header, parse_options(header.separator, wanted.text), line_end});
    for (const std::string& name : wanted.columns) layout_->columns.push_back(header.names.index_of(name));
    for (const std::string& name : wanted.kept) layout_->kept.push_back(header.names.index_of(name));
    chunker_ = arrow::csv::MakeChunker(layout_->options);
    piece_bytes_ = std::min(kPieceBytes, (std::ssize(start) / (count_of(start, line_end) + 1) + 1) * wanted.chunk_rows);
    bytes_.take(std::min(header.bytes, bytes_.pending().size()));
    line_ = header.lines;
    title_lines_ = header.title_lines;
  }

  /// About a piece of whole rows. The file's last line is given an end.
  std::shared_ptr<const std::string> take_rows() {
    for (int64_t wanted = piece_bytes_;; wanted *= 2) {
      bytes_.fill(wanted);
      std::string_view text = bytes_.pending().substr(0, wanted);
      const bool is_last = text.size() == bytes_.pending().size();
      // A CRLF stays in one piece.
      if (!is_last && text.ends_with('\r')) text.remove_suffix(1);
      if (const size_t size = is_last ? 0 : whole_rows(text); size > 0) return bytes_.take(size);
      if (is_last) {
        auto ended = std::make_shared<std::string>(text);
        if (!text.ends_with('\n') && !text.ends_with('\r')) *ended += '\n';
        ended->resize(whole_rows(*ended));
        bytes_.take(std::min(ended->size(), text.size()));
        if (!ended->empty()) return ended;
      }
      if (is_last || wanted > kLongestRow) {
        bad_input(layout_->file.place(line_, ""),
                  R"(this row does not end within {}; close its quote, or set "data": {{"quotes": false}})",
                  is_last ? "the file" : format_bytes(kLongestRow));
      }
    }
  }

  size_t whole_rows(std::string_view text) const {
    const std::string& separator = layout_->header.separator;
    // The last row's end is found by lexing all of them, which only quotes that may span lines call for.
    if ((is_long(separator) && !layout_->wanted.text.trusts_quotes) || text.find('"') == std::string_view::npos)
      return text.find_last_of("\r\n") + 1;
    if (is_long(separator)) return rewrite_rows(text, separator, layout_->wanted.text).bytes;
    std::shared_ptr<arrow::Buffer> whole, rest;
    check_(chunker_->Process(std::make_shared<arrow::Buffer>(text), &whole, &rest));
    return whole->size();
  }

  ArrowChecker check_;
  ByteStream bytes_;
  std::unique_ptr<arrow::Chunker> chunker_;
  std::shared_ptr<TextLayout> layout_;  ///< Absent for an empty file.
  int64_t piece_bytes_ = 0, line_ = 0, title_lines_ = 0;
};

}  // namespace

std::optional<std::string_view> as_cell(std::string_view text, const TextFormat& format) {
  if (std::ranges::any_of(text, [](unsigned char byte) { return byte > 127; })) {
    arrow::util::InitializeUTF8();
    if (!arrow::util::ValidateUTF8(text)) return std::nullopt;
  }
  text = trimmed(text);
  return contains(format.missing, text) ? std::string_view() : text;
}

Reader open_text(const DataFile& file, const Wanted& wanted) {
  return [reader = std::make_shared<TextReader>(file, wanted)] { return reader->next(); };
}

}  // namespace shardwright
