// What every file format gives: chunks of rows, column by column.
#pragma once

#include <cmath>
#include <functional>
#include <memory>

#include "data/datum.h"
#include "data/tally.h"
#include "graph/source.h"
#include "shardwright/array.h"
#include "support/files.h"

struct ArrowArrayStream;

namespace arrow {
class RecordBatch;
}

namespace shardwright {

/// Columns that go to `predict`'s output as they are.
using Kept = std::shared_ptr<arrow::RecordBatch>;

struct Column {
  Datum::Kind kind = Datum::Kind::Text;
  Datum::Type type = Datum::Type::Plain;
  std::uint8_t precision = kDoublePrecision;
  // The one that suits the kind has the values. An empty text and NaN are missing.
  std::vector<std::string_view> texts;
  std::vector<std::uint64_t> integers;
  std::vector<double> reals;
  std::vector<bool> nulls;  ///< Of integers. Empty where there are none.

  /// A row has this many cells. With `starts`, each is a list, and otherwise one value.
  int64_t cells = 1;
  Sizes starts;
  bool is_nested = false;  ///< Its cells are lists within a list. There are none where all of those are empty.
  bool is_array = false;   ///< From .npy or safetensors: short lists are padded.
  bool is_ragged = false;  ///< An array with lengths.
  /// The format cannot tell one value from a list of one, nor a missing value from an empty list, as in TFRecord.
  bool is_always_list = false;

  Datum operator[](int64_t i) const {
    if (kind == Datum::Kind::Text)
      return texts[i].empty() ? Datum{} : Datum{.kind = kind, .text = texts[i], .type = type};
    if (kind == Datum::Kind::Real)
      return std::isnan(reals[i]) ? Datum{} : Datum{.kind = kind, .real = reals[i], .precision = precision};
    return !nulls.empty() && nulls[i] ? Datum{} : Datum{.kind = kind, .bits = integers[i], .type = type};
  }
};

struct Chunk {
  int64_t file = 0;
  double done = 0;              ///< The share of all files' bytes that lies before its end.
  Sizes lines;                  ///< For each row, its line, or else its number in the file, from 0.
  std::vector<Column> columns;  ///< As `Wanted` lists them.
  Kept kept;
  Tally tally;
  std::shared_ptr<const void> storage;  ///< Of the texts.

  int64_t rows() const { return std::ssize(lines); }
};

/// What an input that takes an array as it is needs of it.
struct Expected {
  DType dtype;
  Sizes shape;  ///< Of one sample.
};

struct Wanted {
  Names columns;
  std::vector<std::optional<Expected>> expected;
  Names kept;
  TextFormat text;
  std::string inner_marks;  ///< What may stand inside a cell, and so is the less likely separator.
  int64_t chunk_rows = 0;
  std::map<std::string, BagBounds> bounds;  ///< By column. Only a batch in memory is cut by them.
  Names split = {};                         ///< The columns whose texts some source splits.
};

struct JsonKeys;

struct DataFile {
  using Format = FileFormat;

  Format format;
  Path path;
  int64_t bytes = 0;
  std::string codec = {};                   ///< Of a compressed stream, by Arrow's name for it.
  std::map<std::string, Path> arrays = {};  ///< The .npy and .npz files that belong together, by array.
  /// The columns that its folders name, as in country=se/, outermost first. An empty value is missing.
  std::vector<std::pair<std::string, std::string>> partitions = {};
  std::shared_ptr<const JsonKeys> json_keys = {};  ///< What all JSON Lines of the data hold under the wanted keys.

  /// Such as `clicks.csv: line 17, column "item"`. The column may be empty.
  std::string place(int64_t line, const std::string& column) const;
};

/// The files, folders and patterns as files, in order. Those of no use are counted in `tally`.
/// `wanted` may have no columns, for `columns_in`.
std::vector<DataFile> find_files(const std::vector<Path>& given, const Wanted& wanted, Tally& tally);

/// A part of a file that has been read. Any thread can parse it, while its reader lives or later.
struct Piece {
  std::function<Chunk()> parse;
  double done;                       ///< The share of the file that lies before its end.
  std::optional<int64_t> rows = {};  ///< Where that is known without parsing.
};

/// Each call reads on, and gives nothing at the end. Opening one checks that the file has what is wanted.
using Reader = std::function<std::optional<Piece>()>;

/// By its format, and with the columns of its partitions. `file` and `wanted` must outlive the reader and its pieces.
Reader open_file(const DataFile& file, const Wanted& wanted);
/// The columns that a file offers, in its order. Where each row has its own, those of the first few thousand rows.
Names columns_in(const DataFile& file, const TextFormat& format);

/// Of a file, or of what a caller has in memory. That must outlive the reader, which takes a stream over.
Reader open_arrays(const ArrayViews& views, const DataFile& file, const Wanted& wanted);
Reader open_stream(ArrowArrayStream* stream, const DataFile& file, const Wanted& wanted);

/// What a text is as a cell of CSV: trimmed, and empty if it marks a missing value. Nothing unless it is UTF-8.
std::optional<std::string_view> as_cell(std::string_view text, const TextFormat& format);

/// The length of each bag that `given` cuts out of `values` entries. They must cover all of those.
Sizes bag_lengths(Sizes given, BagBounds::Form form, int64_t values, const std::string& place);
/// Such as `the batch: "offsets", for "ids"`.
std::string place_of_bounds(const DataFile& file, const BagBounds& bounds, const std::string& column);

/// A file's column names, found in any letter case and with spaces around them.
class ColumnNames {
 public:
  explicit ColumnNames(Names names);

  const Names& all() const { return names_; }
  bool has(const std::string& name) const { return by_name_.contains(lower_case(name)); }
  /// One that is missing or stands twice is an error without a place.
  int index_of(const std::string& name) const;

 private:
  Names names_;
  std::multimap<std::string, int> by_name_;
};

/// "sparse[3]" gives ("sparse", 3), and any other name itself and -1.
std::pair<std::string, int64_t> array_and_position(const std::string& column);

}  // namespace shardwright
