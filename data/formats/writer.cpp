#include "data/formats/writer.h"

#include <arrow/array.h>
#include <arrow/array/builder_binary.h>
#include <arrow/compute/cast.h>
#include <arrow/csv/writer.h>
#include <arrow/io/compressed.h>
#include <arrow/io/file.h>
#include <arrow/ipc/writer.h>
#include <arrow/record_batch.h>
#include <arrow/util/compression.h>
#include <arrow/util/key_value_metadata.h>
#include <parquet/arrow/writer.h>

#include <charconv>
#include <deque>
#include <set>

#include "arrays/safetensors.h"
#include "data/formats/arrow.h"

namespace shardwright {
namespace {

using ArrayPointer = std::shared_ptr<arrow::Array>;
using Outputs = std::vector<std::vector<char>>;

constexpr int64_t kValuesOfARowGroup = 1 << 20;
constexpr int64_t kMostTextColumns = 16'384;

int64_t width_of(const OutputColumn& column) { return product(column.shape) * column.rows_per_sample; }

/// The arrays' sizes come first in the file, so each is put aside until the end.
class ArrayWriter : public PredictionWriter {
 public:
  ArrayWriter(const Path& path, std::vector<OutputColumn> columns) : path_(path), columns_(std::move(columns)) {
    for (size_t i = 0; i < columns_.size(); ++i) parts_.emplace_back(path);
  }

  void write(int64_t samples, const Outputs& outputs, const std::vector<Kept>& /*kept*/) override {
    for (size_t i = 0; i < columns_.size(); ++i)
      parts_[i].append(
          {outputs[i].data(), static_cast<size_t>(samples * width_of(columns_[i]) * byte_width(columns_[i].dtype))});
    samples_ += samples;
  }

  void commit(Tally& /*tally*/) override {
    std::vector<SafetensorsWriter::Entry> entries;
    for (const OutputColumn& column : columns_) {
      Sizes& shape = entries.emplace_back(column.name, column.dtype, column.shape).shape;
      shape.insert(shape.begin(), samples_ * column.rows_per_sample);
    }
    const auto header = SafetensorsWriter::header(entries, {});
    Sizes order = first_integers(std::ssize(columns_));
    std::ranges::sort(order, {}, [&](int64_t i) { return header.second.at(columns_[i].name); });
    StagedFile file(path_);
    file.append(header.first);
    for (const int64_t i : order) {
      const MappedFile part(parts_[i].path());
      for (size_t at = 0; at < part.bytes().size(); at += 1 << 22) {
        file.append(part.bytes().substr(at, 1 << 22));
        release_pages(part.bytes().substr(at, 1 << 22));
      }
    }
    file.commit();
  }

 private:
  Path path_;
  std::vector<OutputColumn> columns_;
  std::deque<StagedFile> parts_;
  int64_t samples_ = 0;
};

/// A spreadsheet would run it.
bool is_formula(std::string_view text) {
  if (text.find_first_of("=+-@\t\r") != 0) return false;
  double number = 0;
  const char* end = text.data() + text.size();
  return (text[0] != '+' && text[0] != '-') || std::from_chars(text.data() + 1, end, number).ptr != end;
}

/// A row for each sample: the kept columns, and then the outputs.
class TableWriter : public PredictionWriter {
 public:
  /// Without a separator, it is Parquet.
  TableWriter(const Path& path, std::vector<OutputColumn> columns, Names kept, std::optional<char> separator,
              const std::string& codec)
      : check_{path.string(), true},
        file_(path),
        columns_(std::move(columns)),
        kept_(std::move(kept)),
        separator_(separator) {
    stream_ = check_(arrow::io::FileOutputStream::Open(file_.path().string()));
    if (!codec.empty()) {
      codec_ = check_(arrow::util::Codec::Create(check_(arrow::util::Codec::GetCompressionType(codec))));
      stream_ = check_(arrow::io::CompressedOutputStream::Make(codec_.get(), stream_, pool()));
    }
    names_ = kept_;
    for (const OutputColumn& column : columns_) {
      const int64_t width = width_of(column);
      values_ += width;
      if (separator && values_ > kMostTextColumns)
        bad_input(path.string(), "it would have more than {} columns; write Parquet", format_count(kMostTextColumns));
      if (!separator || width == 1) names_.push_back(column.name);
      for (int64_t i = 0; separator && width > 1 && i < width; ++i)
        names_.push_back(fmt::format("{}.{}", column.name, i));
    }
    std::set<std::string> seen;
    for (std::string& name : names_) {
      if (!seen.insert(name).second)
        bad_input(path.string(), "two of its columns would be named {}; leave one out of --keep or --outputs",
                  quote(name));
      if (separator && is_formula(name)) name.insert(0, "'");
    }
  }

  void write(int64_t samples, const Outputs& outputs, const std::vector<Kept>& kept) override {
    waiting_.insert(waiting_.end(), kept.begin(), kept.end());
    for (int64_t done = 0; done < samples;) {
      const int64_t count = std::min(samples - done, kept_.empty() ? samples : waiting_.front()->num_rows());
      arrow::ArrayVector arrays;
      for (int i = 0; i < std::ssize(kept_); ++i) arrays.push_back(waiting_.front()->column(i)->Slice(0, count));
      if (!kept_.empty()) {
        waiting_.front() = waiting_.front()->Slice(count);
        if (waiting_.front()->num_rows() == 0) waiting_.pop_front();
      }
      write_rows(std::move(arrays), outputs, done, count);
      done += count;
    }
  }

  void commit(Tally& tally) override {
    if (!schema_)
      write_rows(arrow::ArrayVector(kept_.size(), check_(arrow::MakeEmptyArray(arrow::utf8()))),
                 Outputs(columns_.size()), 0, 0);
    check_(text_ ? text_->Close() : parquet_->Close());
    check_(stream_->Close());
    file_.commit();
    tally.merge(tally_);
  }

 private:
  /// Every `step`-th element from `first` on.
  ArrayPointer gather(DType dtype, const std::vector<char>& bytes, int64_t first, int64_t count, int64_t step) const {
    const int64_t size = byte_width(dtype);
    std::vector<char> own(count * size);
    for (int64_t i = 0; i < count; ++i) std::memcpy(&own[i * size], &bytes[(first + i * step) * size], size);
    const auto type = dtype == DType::Float32
                          ? arrow::float32()
                          : (size == 1 ? arrow::uint8() : (size == 4 ? arrow::int32() : arrow::int64()));
    const ArrayPointer array =
        arrow::MakeArray(arrow::ArrayData::Make(type, count, {nullptr, arrow::Buffer::FromVector(std::move(own))}));
    return dtype == DType::Bool ? check_(arrow::compute::Cast(*array, arrow::boolean())) : array;
  }

  /// The same for an output, whose ids may have names.
  ArrayPointer gather(const OutputColumn& column, const std::vector<char>& bytes, int64_t first, int64_t count,
                      int64_t step) {
    ArrayPointer numbers = gather(column.dtype, bytes, first, count, step);
    if (column.values == nullptr) return numbers;
    arrow::StringBuilder builder(pool());
    for (const std::optional<std::int32_t> id : static_cast<const arrow::Int32Array&>(*numbers))
      check_(*id < 0 ? builder.AppendNull() : builder.Append(column.values->at(*id - column.first_id)));
    const ArrayPointer texts = check_(builder.Finish());
    return separator_ ? as_cells(texts, column.name) : texts;
  }

  ArrayPointer as_cells(const ArrayPointer& array, const std::string& name) {
    if (arrow::is_nested(array->type_id()))
      bad_input("--keep", "{} holds lists, which CSV cannot; write Parquet", quote(name));
    if (arrow::is_numeric(array->type_id())) return array;
    const auto cast = arrow::compute::Cast(*array, arrow::utf8());
    if (!cast.ok())
      bad_input("--keep", "{} holds values that are no text, which CSV cannot; write Parquet", quote(name));
    const ArrayPointer& texts = *cast;
    arrow::StringBuilder builder(pool());
    for (const std::optional<std::string_view> text : static_cast<const arrow::StringArray&>(*texts)) {
      const bool would_run = text && is_formula(*text);
      tally_.add(Note::Formulas, name, would_run ? 1 : 0);
      check_(would_run ? builder.Append("'" + std::string(*text)) : builder.AppendOrNull(text));
    }
    return check_(builder.Finish());
  }

  void write_rows(arrow::ArrayVector arrays, const Outputs& outputs, int64_t first, int64_t count) {
    for (int i = 0; i < std::ssize(kept_); ++i) {
      if (separator_) arrays[i] = as_cells(arrays[i], kept_[i]);
      if (!schema_) continue;
      const auto cast = arrow::compute::Cast(*arrays[i], schema_->field(i)->type());
      if (!cast.ok()) {
        bad_input("--keep", "{} holds {} in one file and {} in another; give it one type", quote(kept_[i]),
                  schema_->field(i)->type()->ToString(), arrays[i]->type()->ToString());
      }
      arrays[i] = *cast;
    }
    for (size_t c = 0; c < columns_.size(); ++c) {
      const int64_t width = width_of(columns_[c]);
      if (!separator_ && width != 1) {
        const ArrayPointer values = gather(columns_[c], outputs[c], first * width, count * width, 1);
        arrays.push_back(std::make_shared<arrow::FixedSizeListArray>(
            arrow::fixed_size_list(values->type(), static_cast<int>(width)), count, values));
        continue;
      }
      for (int64_t i = 0; i < width; ++i)
        arrays.push_back(gather(columns_[c], outputs[c], first * width + i, count, width));
    }
    if (!schema_) start(arrays);
    const auto rows = arrow::RecordBatch::Make(schema_, count, arrays);
    check_(text_ ? text_->WriteRecordBatch(*rows) : parquet_->WriteRecordBatch(*rows));
  }

  void start(const arrow::ArrayVector& arrays) {
    arrow::FieldVector fields;
    for (const ArrayPointer& array : arrays) fields.push_back(arrow::field(names_[fields.size()], array->type()));
    schema_ =
        arrow::schema(fields, arrow::key_value_metadata({"shardwright_format"}, {std::to_string(kArrayFileFormat)}));
    if (separator_) {
      arrow::csv::WriteOptions options;
      options.delimiter = *separator_;
      text_ = check_(arrow::csv::MakeCSVWriter(stream_, schema_, options));
      return;
    }
    const auto properties =
        parquet::WriterProperties::Builder()
            .memory_pool(pool())
            ->compression(arrow::Compression::SNAPPY)
            ->max_row_group_length(std::max<int64_t>(kValuesOfARowGroup / (values_ + 4 * std::ssize(kept_) + 1), 1024))
            ->build();
    parquet_ = check_(parquet::arrow::FileWriter::Open(
        *schema_, pool(), stream_, properties, parquet::ArrowWriterProperties::Builder().store_schema()->build()));
  }

  ArrowChecker check_;
  StagedFile file_;
  std::vector<OutputColumn> columns_;
  Names kept_, names_;
  std::optional<char> separator_;
  int64_t values_ = 0;
  std::deque<Kept> waiting_;
  Tally tally_;
  std::unique_ptr<arrow::util::Codec> codec_;
  std::shared_ptr<arrow::io::OutputStream> stream_;
  std::shared_ptr<arrow::Schema> schema_;
  std::shared_ptr<arrow::ipc::RecordBatchWriter> text_;
  std::unique_ptr<parquet::arrow::FileWriter> parquet_;
};

}  // namespace

std::unique_ptr<PredictionWriter> open_writer(const Path& path, const std::vector<OutputColumn>& outputs,
                                              const Names& kept) {
  static const std::map<std::string, std::string> kCodecs = {
      {".gz", "gzip"}, {".bz2", "bz2"}, {".zst", "zstd"}, {".lz4", "lz4"}};
  const std::string last = lower_case(path.extension().string());
  const std::string codec = kCodecs.contains(last) ? kCodecs.at(last) : "";
  const std::string ending = codec.empty() ? last : lower_case(path.stem().extension().string());
  if (ending == ".csv" || ending == ".tsv")
    return std::make_unique<TableWriter>(path, outputs, kept, ending == ".csv" ? ',' : '\t', codec);
  if (last == ".parquet") return std::make_unique<TableWriter>(path, outputs, kept, std::nullopt, "");
  if (last != ".safetensors")
    bad_input(path.string(), "its format is not known; end the name in .csv, .tsv, .csv.gz, .parquet or .safetensors");
  if (!kept.empty())
    bad_input("--keep",
              "safetensors holds neither text nor missing values; write CSV or Parquet, or name inputs in --outputs");
  return std::make_unique<ArrayWriter>(path, outputs);
}

}  // namespace shardwright
