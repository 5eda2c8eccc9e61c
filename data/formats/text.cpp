// CSV and TSV. Arrow cuts the stream at row ends, and parses each piece on its own.
#include <arrow/array/builder_binary.h>
#include <arrow/buffer.h>
#include <arrow/csv/chunker.h>
#include <arrow/csv/parser.h>
#include <arrow/io/compressed.h>
#include <arrow/io/file.h>
#include <arrow/record_batch.h>
#include <arrow/util/compression.h>
#include <arrow/util/utf8.h>

#include <algorithm>

#include "data/formats/arrow.h"
#include "data/formats/quotes.h"
#include "data/formats/text_header.h"

namespace shardwright {
namespace {

constexpr int64_t kPieceBytes = 256 << 10;
constexpr int64_t kLongestRow = 16 << 20;

using Texts = std::vector<std::string_view>;

/// What parsing any piece of a file needs.
struct TextLayout {
  DataFile file;
  const Wanted& wanted;
  TextHeader header;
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
    arrow::csv::ParseOptions options = layout_.header.options;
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
    const auto stray = find_stray_quote(text_, layout_.header.options.delimiter, width(), layout_.wanted.text);
    if (!stray) return;
    const auto line_at = [&](size_t place) { return first_line_ + count_of(text_.substr(0, place), layout_.line_end); };
    bad_input(layout_.file.place(line_at(stray->opens), ""), "{}", stray->describe(line_at(stray->closes)));
  }

  arrow::csv::InvalidRowResult note_odd_row(const arrow::csv::InvalidRow& row) {
    OddRow& odd = odd_rows_.emplace_back(OddRow{row.number, count_of(row.text, layout_.line_end)});
    if (row.text.find_first_not_of(std::string(" \t") + layout_.header.options.delimiter) == std::string_view::npos) {
      chunk_.tally.add(Note::EmptyRows, name_, 1);
    } else if (is_comment(row.text)) {
      chunk_.tally.add(Note::Comments, name_, 1);
    } else {
      odd.fault = fmt::format(
          "it has {}, and there are {}: {}; {}", counted(row.actual_columns, "cell"),
          counted(row.expected_columns, "column"), quote(row.text.substr(0, 100)),
          odd.breaks > 0 ? R"(close its quote, or set "data": {"quotes": false})"
          : row.actual_columns > row.expected_columns
              ? "put a cell that holds the separator in quotes, with no space before them"
              : R"(complete or remove it, or give such lines a mark, and name that in "data": {"comment": ...})");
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
  int64_t first_line_;
  std::shared_ptr<arrow::csv::BlockParser> parser_;
  std::vector<OddRow> odd_rows_;
  std::vector<bool> dropped_;
  bool is_utf8_ = true;
  Chunk chunk_;
};

class TextReader {
 public:
  TextReader(const DataFile& file, const Wanted& wanted) : check_{file.path.string()} {
    arrow::util::InitializeUTF8();
    stream_ = raw_ = check_(arrow::io::ReadableFile::Open(file.path.string(), pool()));
    if (!file.codec.empty()) {
      codec_ = check_(arrow::util::Codec::Create(check_(arrow::util::Codec::GetCompressionType(file.codec))));
      stream_ = check_(arrow::io::CompressedInputStream::Make(codec_.get(), raw_, pool()));
    }
    read_more(4 * kPieceBytes);
    if (pending_.starts_with("\xef\xbb\xbf")) pending_.erase(0, 3);
    if (pending_.starts_with("\xff\xfe") || pending_.starts_with("\xfe\xff") || pending_.find('\0') < 1024)
      bad_input(check_.place,
                "it starts with zero bytes or a mark that make it UTF-16, or no text; save it as CSV in UTF-8, or "
                "convert it, as with iconv -f utf-16 -t utf-8");
    if (pending_.starts_with("{\"") || pending_.starts_with("[{"))
      bad_input(check_.place, "it is JSON; save it as CSV or Parquet");
    if (pending_.find_first_not_of(" \t\r\n") == std::string::npos) {
      pending_.clear();
      return;
    }
    at_place(check_.place, [&] { read_header(file, wanted); });
  }

  std::optional<Piece> next() {
    if (!layout_ || (ended_ && pending_.empty())) return std::nullopt;
    size_t size = 0;
    for (int64_t wanted = piece_bytes_; size == 0; wanted *= 2) {
      read_more(wanted);
      size = whole_rows(std::string_view(pending_).substr(0, wanted));
      if (size == 0 && (wanted > kLongestRow || (ended_ && wanted >= std::ssize(pending_)))) {
        bad_input(layout_->file.place(line_, ""),
                  R"(this row does not end within {}; close its quote, or set "data": {{"quotes": false}})",
                  ended_ ? "the file" : format_bytes(kLongestRow));
      }
    }
    const auto text = std::make_shared<const std::string>(pending_, 0, size);
    pending_.erase(0, size);
    const int64_t first = line_, lines = count_of(*text, layout_->line_end);
    line_ += lines;
    const auto parse = [=, layout = layout_, titles = std::exchange(title_lines_, 0)] {
      Chunk chunk = PieceParser(*layout, *text, first).parse(lines);
      chunk.tally.add(Note::TitleLines, layout->file.path.string(), titles);
      return chunk;
    };
    const auto read = static_cast<double>(read_),
               share = static_cast<double>(check_(raw_->Tell())) / static_cast<double>(layout_->file.bytes);
    return Piece{parse, share * (read - static_cast<double>(pending_.size())) / read};
  }

 private:
  void read_header(const DataFile& file, const Wanted& wanted) {
    const char line_end = count_of(pending_, '\r') > 2 * count_of(pending_, '\n') ? '\r' : '\n';
    layout_ = std::make_shared<TextLayout>(TextLayout{file, wanted, find_header(pending_, wanted), line_end});
    const TextHeader& header = layout_->header;
    for (const std::string& name : wanted.columns) layout_->columns.push_back(header.names.index_of(name));
    for (const std::string& name : wanted.kept) layout_->kept.push_back(header.names.index_of(name));
    chunker_ = arrow::csv::MakeChunker(header.options);
    piece_bytes_ =
        std::min(kPieceBytes, (std::ssize(pending_) / (count_of(pending_, line_end) + 1) + 1) * wanted.chunk_rows);
    pending_.erase(0, header.bytes);
    line_ = header.lines;
    title_lines_ = header.title_lines;
  }

  /// Until that many bytes are pending, or the file ends. Its last line then has an end.
  void read_more(int64_t bytes) {
    while (!ended_ && std::ssize(pending_) <= bytes) {
      const size_t size = pending_.size();
      pending_.resize(bytes + 1);
      const int64_t count = check_(stream_->Read(bytes + 1 - size, &pending_[size]));
      pending_.resize(size + count);
      read_ += count;
      ended_ = count == 0;
      if (ended_ && size > 0 && pending_.back() != '\n' && pending_.back() != '\r') pending_ += '\n';
    }
  }

  size_t whole_rows(std::string_view text) const {
    // A CRLF stays in one piece.
    if (text.ends_with('\r') && text.size() < pending_.size()) text.remove_suffix(1);
    // Arrow finds the last row's end by lexing all of them, which only quotes call for.
    if (text.find('"') == std::string_view::npos) return text.find_last_of("\r\n") + 1;
    std::shared_ptr<arrow::Buffer> whole, rest;
    check_(chunker_->Process(std::make_shared<arrow::Buffer>(text), &whole, &rest));
    return whole->size();
  }

  ArrowChecker check_;
  std::unique_ptr<arrow::util::Codec> codec_;
  std::shared_ptr<arrow::io::InputStream> raw_, stream_;
  std::unique_ptr<arrow::Chunker> chunker_;
  std::shared_ptr<TextLayout> layout_;  ///< Absent for an empty file.
  std::string pending_;
  bool ended_ = false;
  int64_t piece_bytes_ = 0, read_ = 0, line_ = 0, title_lines_ = 0;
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
