// libsvm and libffm. A line is `label qid:7 id:weight ... # comment`, and libffm's entries are `field:id:weight`.
#include <arrow/util/utf8.h>

#include <array>
#include <charconv>

#include "data/formats/byte_stream.h"
#include "data/formats/formats.h"
#include "data/formats/kept_lists.h"

namespace shardwright {
namespace {

enum SparsePart { LabelPart, QidPart, FieldsPart, IdsPart, WeightsPart };
constexpr std::array kSparseParts = {"label", "qid", "fields", "ids", "weights"};
constexpr int64_t kSparseLinesToLookAt = 4096;

/// Every part has a list for each row. All but the weights are the file's own text, so that ids stay as written.
struct SparseRows {
  Chunk chunk;
  std::array<Column, kSparseParts.size()> parts;
};

class SparseParser {
 public:
  SparseParser(const DataFile& file, const Names& missing)
      : file_(file), missing_(missing), has_fields_(file.format == FileFormat::Libffm) {}

  SparseRows parse(const Lines& lines) && {
    std::string_view rest = *lines.text;
    arrow::util::InitializeUTF8();
    is_utf8_ = arrow::util::ValidateUTF8(rest);
    make_room(lines);
    int64_t line = lines.first;
    try {
      for (; !rest.empty(); ++line) {
        const size_t end = rest.find('\n');
        add_line(line, rest.substr(0, end));
        rest.remove_prefix(end + 1);
      }
    } catch (const Error& error) {
      throw Error(error.kind(), file_.place(line, ""), error.message());
    }
    rows_.chunk.tally.add(Note::Comments, file_.path.string(), comments_);
    rows_.chunk.tally.add(Note::EmptyRows, file_.path.string(), lines.count - rows_.chunk.rows() - comments_);
    rows_.chunk.storage = lines.text;
    return std::move(rows_);
  }

 private:
  /// What stands between blanks, and where its first and last colons are.
  struct Word {
    std::string_view text;
    size_t colons = 0, first = 0, last = 0;
  };

  void make_room(const Lines& lines) {
    const size_t entries = std::ranges::count(*lines.text, ':') / (has_fields_ ? 2 : 1);
    for (Column& part : rows_.parts) part.starts = {0};
    rows_.parts[LabelPart].type = Datum::Type::Decimal;
    rows_.parts[LabelPart].is_always_list = rows_.parts[QidPart].is_always_list = true;
    rows_.parts[FieldsPart].texts.reserve(has_fields_ ? entries : 0);
    rows_.parts[IdsPart].texts.reserve(entries);
    rows_.parts[WeightsPart].kind = Datum::Kind::Real;
    rows_.parts[WeightsPart].reals.reserve(entries);
  }

  void add_line(int64_t line, std::string_view text) {
    while (text.ends_with('\r')) text.remove_suffix(1);
    if (text.find('\r') != std::string_view::npos)
      bad_input("", "it has a carriage return without a line feed; end each line with LF or CRLF");
    const size_t comment = text.find('#');
    text = trimmed(text.substr(0, comment));
    if (text.empty()) {
      comments_ += comment != std::string_view::npos ? 1 : 0;
      return;
    }
    if (!is_utf8_ && !arrow::util::ValidateUTF8(text))
      bad_input("", "it is not UTF-8; save the file as UTF-8, or convert it, as with iconv -f windows-1252 -t utf-8");
    Word word = take_word(text);
    if (word.colons == 0) {
      add_labels(word.text);
      word = take_word(text);
    }
    for (; !word.text.empty(); word = take_word(text)) {
      word.colons == 1 && word.text.starts_with("qid:") ? add_qid(word) : add_entry(word);
    }
    for (Column& part : rows_.parts) part.starts.push_back(std::ssize(part.texts) + std::ssize(part.reals));
    rows_.chunk.lines.push_back(line);
  }

  static Word take_word(std::string_view& text) {
    Word word;
    size_t size = 0;
    for (; size < text.size() && static_cast<unsigned char>(text[size]) > ' '; ++size) {
      if (text[size] != ':') continue;
      if (word.colons++ == 0) word.first = size;
      word.last = size;
    }
    word.text = text.substr(0, size);
    for (; size < text.size() && static_cast<unsigned char>(text[size]) <= ' '; ++size) {
      if (text[size] != ' ' && text[size] != '\t')
        bad_input("", "it has the byte {:#04x}, which is no text; if the file is damaged, copy or write it again",
                  static_cast<int>(text[size]));
    }
    text.remove_prefix(size);
    return word;
  }

  void add_text(SparsePart part, std::string_view text) {
    rows_.parts[part].texts.push_back(!missing_.empty() && contains(missing_, text) ? "" : text);
  }

  void add_labels(std::string_view labels) {
    for (size_t start = 0, end = 0; start < labels.size(); start = end + 1) {
      end = std::min(labels.find(',', start), labels.size());
      add_text(LabelPart, labels.substr(start, end - start));
    }
  }

  void add_qid(const Word& word) {
    const Column& qids = rows_.parts[QidPart];
    if (word.last + 1 == word.text.size() || std::ssize(qids.texts) > qids.starts.back())
      bad_input("", "{} is empty, or the line's second qid; give each line one, as in qid:7", quote(word.text));
    add_text(QidPart, word.text.substr(word.last + 1));
  }

  void add_entry(const Word& word) {
    const size_t id = has_fields_ ? word.first + 1 : 0;
    if (word.colons != (has_fields_ ? 2U : 1U) || word.first == 0 || word.last == id ||
        word.last + 1 == word.text.size())
      refuse_entry(word);
    if (has_fields_) add_text(FieldsPart, word.text.substr(0, word.first));
    add_text(IdsPart, word.text.substr(id, word.last - id));
    rows_.parts[WeightsPart].reals.push_back(weight_of(word));
  }

  double weight_of(const Word& word) const {
    const std::string_view text = word.text.substr(word.last + 1);
    if (text.size() == 1 && text[0] >= '0' && text[0] <= '9') return text[0] - '0';
    const char *begin = text.data(), *end = begin + text.size();
    if (double weight = 0; std::from_chars(begin, end, weight) == std::from_chars_result{end, {}}) {
      if (!std::isinf(weight)) return weight;
    }
    if (const std::optional<double> weight = parse_number(text, '.')) return *weight;
    if (says_no_number(text) || contains(missing_, text)) return NAN;
    bad_input("", "the weight in {} is no finite number; write it as 0.5 or 5e-1, and put a space between entries",
              quote(word.text));
  }

  [[noreturn]] void refuse_entry(const Word& word) const {
    std::string way_out = "correct it, or copy the file again if it is cut short";
    if (word.colons == (has_fields_ ? 1U : 2U))
      way_out += fmt::format("; if the file is {0}, end its name in .{0}", has_fields_ ? "libsvm" : "libffm");
    bad_input("", "{} is not {}; {}", quote(word.text), has_fields_ ? "field:id:weight" : "id:weight", way_out);
  }

  const DataFile& file_;
  const Names& missing_;
  bool has_fields_;
  bool is_utf8_ = true;
  int64_t comments_ = 0;
  SparseRows rows_;
};

/// Of the wanted columns, and then of the kept.
std::vector<SparsePart> sparse_parts_of(const DataFile& file, const Wanted& wanted) {
  // Backwards, so that for "id" an error suggests "ids" and not "qid".
  Names offered(kSparseParts.rbegin(), kSparseParts.rend());
  if (file.format != FileFormat::Libffm) std::erase(offered, "fields");
  const ColumnNames names(offered);
  std::vector<SparsePart> parts;
  for (const Names* columns : {&wanted.columns, &wanted.kept}) {
    for (const std::string& column : *columns)
      parts.push_back(static_cast<SparsePart>(position_in(kSparseParts, offered[names.index_of(column)])));
  }
  // Or all rows would be one group. A file without rows may stand among any others.
  if (contains(parts, QidPart)) {
    if (const Names present = sparse_text_columns(file); !present.empty() && !contains(present, "qid"))
      bad_input("", "its first lines have no qid; write one after each label, as in qid:7, or name another column");
  }
  return parts;
}

/// XGBoost's `1:0.5` is a label with its weight, and would pass for an entry of a line without a label.
void refuse_weighted_labels(const DataFile& file) {
  const std::optional<Lines> lines = LineStream(file, kSparseLinesToLookAt).next();
  bool has_positive = false, has_negative = false;
  for (std::string_view rest = lines ? std::string_view(*lines->text) : ""; !rest.empty();
       rest.remove_prefix(rest.find('\n') + 1)) {
    if (contains(std::string_view("#\r\n"), rest[0])) continue;
    const bool is_positive = rest.starts_with("1:") || rest.starts_with("+1:");
    if (!is_positive && !rest.starts_with("0:") && !rest.starts_with("-1:")) return;
    (is_positive ? has_positive : has_negative) = true;
  }
  if (has_positive && has_negative)
    bad_input(file.path.string(),
              "its lines start as XGBoost's label:weight does, which is not read; take the weights off the labels, or "
              "if those are entries of lines without a label, start each line with a space");
}

Chunk parse_sparse_lines(const DataFile& file, const Wanted& wanted, const std::vector<SparsePart>& parts,
                         const Lines& lines) {
  SparseRows rows = SparseParser(file, wanted.text.missing).parse(lines);
  std::vector<KeptColumn> kept;
  for (size_t i = 0; i < wanted.kept.size(); ++i) {
    const SparsePart part = parts[wanted.columns.size() + i];
    Column& column = kept.emplace_back(KeptColumn{wanted.kept[i], rows.parts[part], part > QidPart}).lists;
    if (part != LabelPart) continue;
    // Several labels stay one text, with their commas.
    column = {.starts = {0}};
    for (int64_t row = 0; row < rows.chunk.rows(); ++row) {
      std::optional<std::string_view> all;
      for (int64_t at = rows.parts[part].starts[row]; at < rows.parts[part].starts[row + 1]; ++at) {
        const std::string_view label = rows.parts[part].texts[at];
        if (!label.empty()) all = std::string_view(all.value_or(label).begin(), label.end());
      }
      if (all) column.texts.push_back(*all);
      column.starts.push_back(std::ssize(column.texts));
    }
  }
  rows.chunk.kept = kept_lists(kept, file);
  const auto end = parts.begin() + std::ssize(wanted.columns);
  for (auto part = parts.begin(); part != end; ++part) {
    // Two spellings of a name may read one part.
    const bool is_read_again = std::find(part + 1, end, *part) != end;
    rows.chunk.columns.push_back(is_read_again ? rows.parts[*part] : std::exchange(rows.parts[*part], {}));
  }
  return std::move(rows.chunk);
}

}  // namespace

Reader open_sparse_text(const DataFile& file, const Wanted& wanted) {
  if (file.format == FileFormat::Libsvm) refuse_weighted_labels(file);
  const std::vector<SparsePart> parts = at_place(file.path.string(), [&] { return sparse_parts_of(file, wanted); });
  return [&file, &wanted, parts,
          stream = std::make_shared<LineStream>(file, wanted.chunk_rows)]() -> std::optional<Piece> {
    const std::optional<Lines> lines = stream->next();
    if (!lines) return std::nullopt;
    return Piece{[&file, &wanted, parts, lines] { return parse_sparse_lines(file, wanted, parts, *lines); },
                 lines->done};
  };
}

Names sparse_text_columns(const DataFile& file) {
  if (file.format == FileFormat::Libsvm) refuse_weighted_labels(file);
  const Names no_marks;
  LineStream stream(file, kSparseLinesToLookAt);
  while (const std::optional<Lines> lines = stream.next()) {
    const SparseRows rows = SparseParser(file, no_marks).parse(*lines);
    if (rows.chunk.rows() == 0) continue;
    Names names;
    for (const SparsePart part : {LabelPart, QidPart}) {
      if (!rows.parts[part].texts.empty()) names.emplace_back(kSparseParts[part]);
    }
    if (file.format == FileFormat::Libffm) names.emplace_back(kSparseParts[FieldsPart]);
    names.insert(names.end(), {kSparseParts[IdsPart], kSparseParts[WeightsPart]});
    return names;
  }
  return {};
}

}  // namespace shardwright
