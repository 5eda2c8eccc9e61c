// Where a model's inputs come from, as its file declares it. `data/` carries it out.
#pragma once

#include <map>

#include "graph/loading/declarations.h"
#include "graph/model.h"

namespace shardwright {

/// The last two are no files: a caller's batch, and a request to the server.
enum class FileFormat {
  Text,
  Parquet,
  Arrow,
  JsonLines,
  Safetensors,
  Npy,
  Npz,
  TfRecord,
  Libsvm,
  Libffm,
  Memory,
  Request
};

const Choices<FileFormat>& file_formats();

/// How data files are read. All but `format` and `missing` are for CSV and its like.
struct TextFormat {
  std::optional<FileFormat> format;  ///< Of files whose endings name none.
  Names columns;                     ///< For files without a header.
  std::string separator;  ///< Found from a file's first lines if it is empty. "whitespace" is any run of blanks.
  char decimal = '.';
  bool quotes = true;
  /// The model says so itself: a quoted cell is one, however much its lines look like rows.
  bool trusts_quotes = false;
  int64_t skip_rows = 0;
  std::string comment;
  Names missing;  ///< Cells that count as empty.
  /// What an exported model knows of the inputs that it has lost: the sets of `columns` that a file may lack, of which
  /// the first that suits it counts, and the characters that may stand inside a cell.
  std::vector<Names> may_lack;
  std::string inner_marks;
};

/// Row 0 is for unknown values.
struct Vocabulary {
  std::string name;
  int64_t size = 0;
  int64_t min_count = 1;
  std::optional<Names> values;  ///< Of rows 1, 2, ..., unless they are learned.
};

struct Moments {
  double mean = 0;
  double stddev = 1;
};

/// The column of a batch in memory that cuts flat columns into bags, as `torch.nn.EmbeddingBag`'s offsets do.
struct BagBounds {
  enum class Form { Lengths, Offsets, OffsetsAndEnd };

  std::string column;
  Form form;

  bool operator==(const BagBounds&) const = default;
};

struct Source {
  /// What a value becomes. The last three follow the entries of another input.
  enum class Kind { Plain, Labels, Hash, Vocabulary, Buckets, Time, WeightsOf, FieldsOf, LengthOf };
  enum class Truncate { Refuse, KeepFirst, KeepLast };

  enum class TimePart { Hour, Weekday, Seconds };

  Kind kind = Kind::Plain;
  Names columns;
  std::vector<Source> crossed;  ///< Instead of columns.
  Names weight_columns;
  std::string split;
  std::string weight_separator;
  std::variant<std::monostate, double, std::string> fallback;
  Truncate truncate = Truncate::Refuse;
  bool per_column = false;  ///< Equal values in different columns get different ids.

  bool hexadecimal = false;
  int64_t modulo = 0;                    ///< Of a hash too.
  size_t other = 0;                      ///< The number of its vocabulary, or of the input that it follows.
  std::map<std::string, double> labels;  ///< By their text in lower case.

  TimePart time_part = TimePart::Seconds;
  int64_t ticks_of_a_second = 0;  ///< In times that are numbers; 0 if the model does not say.

  Interval clamp;
  std::optional<double> log_offset;
  bool standardizes = false;
  std::optional<Moments> moments;  ///< Given, and not learned.
  std::vector<double> boundaries;
  int64_t quantiles = 0;

  bool follows() const { return kind == Kind::WeightsOf || kind == Kind::FieldsOf || kind == Kind::LengthOf; }
  bool makes_ids() const { return kind == Kind::Hash || kind == Kind::Vocabulary || kind == Kind::Buckets; }
  bool makes_keys() const { return kind == Kind::Hash && modulo == 0; }
  bool has_fallback() const { return fallback.index() > 0; }
  bool learns_numbers() const { return quantiles > 0 || (standardizes && !moments); }
  bool changes_numbers() const { return clamp != Interval{} || log_offset || standardizes; }
  int64_t buckets() const { return quantiles > 0 ? quantiles : std::ssize(boundaries) + 1; }
};

const Choices<Source::TimePart>& time_parts();

struct Sources {
  TextFormat text;
  std::vector<Vocabulary> vocabularies;
  std::vector<Source> inputs;               ///< In the model's order.
  std::map<int64_t, size_t> of_tables;      ///< The vocabulary that numbers a table's rows, where one does.
  std::map<std::string, BagBounds> bounds;  ///< By the column that they cut.
};

/// `values` starts with the inputs of `model`, whose graph is complete.
Sources read_sources(const Field& root, const Namespace& values, const Namespace& tables, const Model& model);

/// The members of `field` replace those of `format`.
void read_text_format(const Field& field, TextFormat& format);

}  // namespace shardwright
