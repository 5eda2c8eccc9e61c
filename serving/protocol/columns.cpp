#include "serving/protocol/columns.h"

#include "run/common.h"
#include "serving/protocol/values.h"

namespace shardwright::serving {
namespace {

/// The checks that evaluate a part of the model take as long for one row as for a whole chunk.
constexpr int64_t kRowsCheckedAtOnce = 32;

std::string datatype_for(const Source& source, DType dtype, bool is_crossed) {
  const bool has_syntax = !source.split.empty() || !source.weight_separator.empty() || source.hexadecimal;
  if (source.kind == Source::Kind::Buckets && !has_syntax) return "FP64";
  if (source.kind != Source::Kind::Plain || has_syntax || is_crossed) return "BYTES";
  if (dtype == DType::Float32) return "FP32";
  return dtype == DType::Int32 && source.modulo == 0 ? "INT32" : "INT64";
}

void read_as_cells(const RequestTensor& tensor, const TextFormat& format, Column& column) {
  for (int64_t i = 0; i < std::ssize(column.texts); ++i) {
    std::string_view& text = column.texts[i];
    if (std::ssize(text) > kLongestCell) {
      refuse(413, "{}: it has {}, and the limit is {}; shorten it", place_of_element(tensor, i),
             counted(std::ssize(text), "byte"), format_count(kLongestCell));
    }
    const std::optional<std::string_view> cell = as_cell(text, format);
    if (!cell)
      refuse(400, "{}: {} is not UTF-8; convert it, or send raw bytes as hexadecimal", place_of_element(tensor, i),
             quote(text));
    text = *cell;
  }
}

/// A tensor's lists are all as long, so empty texts at their ends only fill them up.
void drop_empty_ends(Column& column) {
  int64_t kept = 0;
  for (size_t list = 1, first = 0; list < column.starts.size(); ++list) {
    const auto next = static_cast<size_t>(column.starts[list]);
    size_t end = next;
    while (end > first && column.texts[end - 1].empty()) --end;
    for (size_t i = first; i < end; ++i) column.texts[kept++] = column.texts[i];
    column.starts[list] = kept;
    first = next;
  }
  column.texts.resize(kept);
}

/// Each row's element at that position, for a source that names "dense[3]".
Column at_position(Column column, int64_t position, int64_t of_a_row) {
  const auto keep = [&](auto& values) {
    const size_t rows = values.size() / of_a_row;
    for (size_t row = 0; row < rows; ++row) values[row] = values[row * of_a_row + position];
    values.resize(rows);
    values.shrink_to_fit();
  };
  keep(column.texts);
  keep(column.integers);
  keep(column.reals);
  keep(column.nulls);
  return column;
}

/// Of the bags that `bounds` cut out of so many values.
Sizes read_lengths(const RequestTensor& bounds, BagBounds::Form form, int64_t values, Unescaped& room) {
  const Column column = read_values(bounds, room);
  const bool is_whole = column.kind == Datum::Kind::Signed || column.kind == Datum::Kind::Unsigned;
  if (!is_whole || !column.nulls.empty() || (form != BagBounds::Form::Lengths && bounds.shape.size() > 1))
    refuse(400, "{}: it says where bags start or how long they are; give one flat list of integers", bounds.place());
  return bag_lengths(Sizes(column.integers.begin(), column.integers.end()), form, values, bounds.place());
}

}  // namespace

RequestColumns::RequestColumns(const Model& model, const Learned& learned, const Batch& shape, bool allow_out_of_range,
                               int64_t most_rows)
    : nodes_(model.graph.needed_for(model.output_nodes())),
      allow_out_of_range_(allow_out_of_range),
      most_rows_(most_rows),
      spelling_(learned.spelling),
      data_(model, shape.inputs(), {DataFile::Format::Request, "the request", 1}) {
  data_.limit_chunks(kRowsCheckedAtOnce);
  encoder_.emplace(data_, learned, shape, Purpose::Outputs, allow_out_of_range);
  for (const std::string& name : data_.wanted().columns) columns_.push_back({name});
  for (const int64_t input : data_.leaders()) describe(model.sources->inputs[input], input, false);
}

void RequestColumns::describe(const Source& source, int64_t input, bool is_crossed) {
  for (const Source& part : source.crossed) describe(part, input, true);
  const TensorType& type = data_.model().input_type(input);
  const Sizes whole = type.shape();
  const bool has_own_lists = !is_crossed && data_.model().input_width(input) > std::ssize(source.columns);
  Sizes shape = {1};
  if (has_own_lists && source.split.empty())
    shape = source.columns.size() == 1 ? Sizes(whole.begin() + 1, whole.end()) : Sizes{-1};
  const auto note = [&](const std::string& name, const std::string& datatype) {
    const auto column = std::ranges::find(columns_, name, &ServedColumn::name);
    if (column == columns_.end()) return;
    // Text suits every source.
    if (column->datatype.empty() || datatype == "BYTES") column->datatype = datatype;
    if (column->shape.empty()) column->shape = shape;
    column->holds_lists = column->holds_lists || has_own_lists || !source.split.empty();
    column->is_plain = column->is_plain && source.kind == Source::Kind::Plain && !is_crossed;
  };
  for (const std::string& name : source.columns) note(name, datatype_for(source, type.dtype, is_crossed));
  for (const std::string& name : source.weight_columns) note(name, source.split.empty() ? "FP32" : "BYTES");
}

Chunk RequestColumns::decode(const InferRequest& request) const {
  const ColumnNames names(collect(request.inputs, &RequestTensor::name));
  const auto room = std::make_shared<Unescaped>();
  Chunk chunk{.storage = room};
  chunk.columns.reserve(columns_.size());
  for (size_t number = 0; number < columns_.size(); ++number) {
    auto [column, rows] = decode_column(number, request, names, *room);
    if (number == 0) chunk.lines = first_integers(rows);
    if (rows != chunk.rows()) {
      refuse(400, "the request: column {}: it has {}, and {} has {}; give all columns as many",
             quote(columns_[number].name), counted(rows, "row"), quote(columns_[0].name), format_count(chunk.rows()));
    }
    chunk.columns.push_back(std::move(column));
  }
  return chunk;
}

std::pair<Column, int64_t> RequestColumns::decode_column(size_t number, const InferRequest& request,
                                                         const ColumnNames& names, Unescaped& room) const {
  const auto tensor_of = [&](const std::string& name) -> const RequestTensor& {
    try {
      return request.inputs[names.index_of(name)];
    } catch (const Error&) {
      if (names.has(name)) refuse(400, "the request: column {}: it is there more than once; give it once", quote(name));
      refuse(400, "the request: column {}: it is missing; add it, since the model reads {}", quote(name),
             some_of("column", "columns", collect(columns_, &ServedColumn::name)));
    }
  };
  const std::string& own_name = columns_[number].name;
  auto [name, position] = array_and_position(own_name);
  if (position >= 0 && (names.has(own_name) || !names.has(name))) std::tie(name, position) = std::pair(own_name, -1);
  const RequestTensor& tensor = tensor_of(name);
  const int64_t of_a_row = product({tensor.shape.begin() + 1, tensor.shape.end()});
  const auto bounds = data_.wanted().bounds.find(own_name);
  const bool is_cut = bounds != data_.wanted().bounds.end() && tensor.shape.size() == 1 && position < 0 &&
                      names.has(bounds->second.column);
  if (!is_cut) check_size(tensor, tensor.shape[0], of_a_row);
  if (position >= of_a_row) {
    refuse(400, "{}: its shape is {}, so a row has no {}; give longer rows", tensor.place(), format_shape(tensor.shape),
           quote(own_name));
  }

  Column column = read_values(tensor, room);
  read_as_cells(tensor, data_.wanted().text, column);
  if (position >= 0) return {at_position(std::move(column), position, of_a_row), tensor.shape[0]};
  if (!is_cut) {
    shape_rows(number, tensor, column);
    return {std::move(column), tensor.shape[0]};
  }
  const RequestTensor& cuts = tensor_of(bounds->second.column);
  const Sizes lengths = read_lengths(cuts, bounds->second.form, tensor.shape[0], room);
  column.cells = std::max<int64_t>(product({cuts.shape.begin() + 1, cuts.shape.end()}), 1);
  column.is_nested = cuts.shape.size() > 1;
  column.starts = {0};
  for (const int64_t length : lengths) column.starts.push_back(column.starts.back() + length);
  const int64_t rows = std::ssize(lengths) / column.cells;
  check_size(cuts, rows, std::max(column.cells, lengths.empty() ? 0 : std::ranges::max(lengths)));
  return {std::move(column), rows};
}

void RequestColumns::check_size(const RequestTensor& tensor, int64_t rows, int64_t longest_row) const {
  if (rows > most_rows_) {
    refuse(413, "{}: it has {}, and the limit is {}; send fewer at a time, or raise --max-rows", tensor.place(),
           counted(rows, "row"), format_count(most_rows_));
  }
  if (longest_row > kLongestCell) {
    refuse(413, "{}: a row has {}, and the limit is {}; shorten it", tensor.place(), counted(longest_row, "value"),
           format_count(kLongestCell));
  }
}

void RequestColumns::shape_rows(size_t number, const RequestTensor& tensor, Column& column) const {
  const Sizes& shape = tensor.shape;
  const Sizes of_a_row(shape.begin() + 1, shape.end());
  const bool is_text = column.kind == Datum::Kind::Text;
  // A bag's -1 is padding, also where the longest bag of a request has one entry.
  const bool is_cell = of_a_row.empty() || (of_a_row == Sizes{1} && (is_text || !columns_[number].holds_lists));
  if (!is_cell) {
    column.cells = product({shape.begin() + 1, shape.end() - 1});
    column.is_nested = shape.size() > 2;
    column.starts.resize(shape[0] * column.cells + 1);
    for (int64_t list = 0; list < std::ssize(column.starts); ++list) column.starts[list] = list * shape.back();
    if (is_text) drop_empty_ends(column);
  }
  // An array is copied many times as fast. But it may also be short, and its -1 is never a value, so a column counts as
  // one only where neither matters. Under the older spelling, nothing else has padding.
  const std::optional<Expected>& expected = data_.wanted().expected[number];
  const bool fits = expected && columns_[number].is_plain &&
                    (expected->shape == of_a_row || (is_cell && product(expected->shape) == 1));
  const bool needs_padding = spelling_ == Spelling::AsStored && !is_cell && !columns_[number].is_plain;
  column.is_array = !is_text && column.nulls.empty() && (fits || needs_padding);
}

Batch RequestColumns::encode(Chunk& chunk) const {
  if (chunk.rows() == 0) return encoder_->room(0).batch;
  Samples samples = encoder_->encode(chunk);
  if (!allow_out_of_range_) {
    check_in_range(nodes_, data_, samples,
                   "correct it, or serve with --allow-out-of-range to treat such entries as padding");
  }
  return std::move(samples.batch);
}

}  // namespace shardwright::serving
