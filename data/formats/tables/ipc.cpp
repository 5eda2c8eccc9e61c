// Arrow's own files, which Feather's are too, and its streams. They are mapped and read in place, so that a batch may
// be larger than memory unless it is compressed.
#include <arrow/array.h>
#include <arrow/array/concatenate.h>
#include <arrow/io/memory.h>
#include <arrow/ipc/message.h>
#include <arrow/ipc/reader.h>

#include "data/formats/formats.h"
#include "data/formats/tables/columns.h"
#include "data/formats/tables/validate.h"

namespace shardwright {
namespace {

constexpr int64_t kLargeIpcBatch = 4 << 20;
/// Giving the mapped pages back takes time for all of the file, so it happens at most this often, and after that much.
constexpr double kMostReleases = 1024, kReleasedBytes = 8 << 20;

using BatchPointer = std::shared_ptr<arrow::RecordBatch>;

/// The arrays that lie in it keep the file mapped.
class MappedBuffer : public arrow::Buffer {
 public:
  explicit MappedBuffer(const std::shared_ptr<MappedFile>& file) : Buffer(file->bytes()), file_(file) {}

 private:
  std::shared_ptr<MappedFile> file_;
};

/// Arrow takes a stream to end wherever its bytes do, or at the first mark of an end, which zeroed bytes are too.
class WholeStream : public arrow::ipc::MessageReader {
 public:
  WholeStream(std::shared_ptr<arrow::io::BufferReader> input, int64_t size) : input_(std::move(input)), size_(size) {}

  arrow::Result<std::unique_ptr<arrow::ipc::Message>> ReadNextMessage() override {
    if (*input_->Tell() == size_)
      return arrow::Status::Invalid("the stream lacks the mark that its writer ends it with");
    auto message = arrow::ipc::ReadMessage(input_.get(), pool());
    if (message.ok() && *message == nullptr && *input_->Tell() != size_)
      return arrow::Status::Invalid("the stream ends at byte ", *input_->Tell(), " of ", size_);
    return message;
  }

 private:
  std::shared_ptr<arrow::io::BufferReader> input_;
  int64_t size_;
};

/// The batches of a file or a stream, with the columns `fields`, or else with all.
class IpcBatches {
 public:
  IpcBatches(const std::shared_ptr<arrow::Buffer>& bytes, std::vector<int> fields, const ArrowChecker& check)
      : input_(std::make_shared<arrow::io::BufferReader>(bytes)), size_(bytes->size()) {
    const std::string_view start(*bytes);
    if (start.starts_with("FEA1"))
      bad_input(check.place, "it is in version 1 of Feather, which Arrow has given up; write it again in version 2");
    const arrow::ipc::IpcReadOptions options{
        .memory_pool = pool(), .included_fields = std::move(fields), .use_threads = false};
    if (!start.starts_with("ARROW1")) {
      stream_ = check(arrow::ipc::RecordBatchStreamReader::Open(std::make_unique<WholeStream>(input_, size_), options));
      return;
    }
    file_ = check(arrow::ipc::RecordBatchFileReader::Open(input_, options));
    // Without this, Arrow copies the chosen columns of a batch.
    if (!options.included_fields.empty() && size_ / kLargeIpcBatch > file_->num_record_batches())
      check(file_->PreBufferMetadata({}));
  }

  std::shared_ptr<arrow::Schema> schema() const { return file_ ? file_->schema() : stream_->schema(); }

  /// Null at the end.
  arrow::Result<BatchPointer> next() {
    if (stream_) return stream_->Next();
    return taken_ < file_->num_record_batches() ? file_->ReadRecordBatch(taken_++) : BatchPointer();
  }

  /// The share of the file up to the end of the last batch.
  double done() const {
    return stream_ ? static_cast<double>(*input_->Tell()) / static_cast<double>(size_)
                   : static_cast<double>(taken_) / std::max(file_->num_record_batches(), 1);
  }

 private:
  std::shared_ptr<arrow::io::BufferReader> input_;
  int64_t size_;
  std::shared_ptr<arrow::ipc::RecordBatchStreamReader> stream_;
  std::shared_ptr<arrow::ipc::RecordBatchFileReader> file_;
  int taken_ = 0;
};

std::shared_ptr<arrow::Buffer> mapped_buffer(const DataFile& file) {
  return std::make_shared<MappedBuffer>(std::make_shared<MappedFile>(file.path));
}

IpcBatches wanted_batches(const std::shared_ptr<arrow::Buffer>& bytes, const DataFile& file, const Wanted& wanted) {
  const ArrowChecker check{file.path.string()};
  const std::shared_ptr<arrow::Schema> schema = IpcBatches(bytes, {}, check).schema();
  std::vector<int> fields =
      collect(field_paths(*schema, wanted, check.place), [](const FieldPath& path) { return path[0]; });
  sort_distinct(fields);
  if (fields.empty() && schema->num_fields() > 0) fields = {0};
  return {bytes, std::move(fields), check};
}

Chunk convert_ipc_rows(const DataFile& file, const Wanted& wanted, const arrow::RecordBatch& rows,
                       const std::vector<FieldPath>& paths, int64_t first) {
  for (int i = 0; i < rows.num_columns(); ++i) {
    if (const arrow::Status status = validate_slice(*rows.column(i)); !status.ok()) {
      ArrowChecker{fmt::format("{}: rows {} to {}, column {}", file.path.string(), first + 1, first + rows.num_rows(),
                               quote(rows.column_name(i)))}(status);
    }
  }
  Chunk chunk = convert_rows(file, wanted, rows, paths, first);
  if (!chunk.kept) return chunk;
  // A copy, since a writer would cast all of the batch for each slice of it.
  const auto copy = [&](const ArrayPointer& slice) {
    return ArrowChecker{file.path.string()}(arrow::Concatenate({slice}, pool()));
  };
  chunk.kept = arrow::RecordBatch::Make(chunk.kept->schema(), chunk.rows(), collect(chunk.kept->columns(), copy));
  return chunk;
}

class IpcReader {
 public:
  IpcReader(const DataFile& file, const Wanted& wanted)
      : file_(file),
        wanted_(wanted),
        bytes_(mapped_buffer(file)),
        batches_(wanted_batches(bytes_, file, wanted)),
        paths_(field_paths(*batches_.schema(), wanted, file.path.string())) {}

  std::optional<Piece> next() {
    while (!batch_ || taken_ == batch_->num_rows()) {
      if (has_ended_) return std::nullopt;
      read_batch();
    }
    const BatchPointer rows = batch_->Slice(taken_, wanted_.chunk_rows);
    taken_ += rows->num_rows();
    const double done =
        std::lerp(batch_start_, batches_.done(), static_cast<double>(taken_) / static_cast<double>(batch_->num_rows()));
    if (done - released_ > std::max(1 / kMostReleases, kReleasedBytes / static_cast<double>(bytes_->size()))) {
      release_pages(std::string_view(*bytes_));
      released_ = done;
    }
    const int64_t first = std::exchange(rows_, rows_ + rows->num_rows());
    return Piece{[&file = file_, &wanted = wanted_, rows, paths = paths_, first] {
                   return convert_ipc_rows(file, wanted, *rows, paths, first);
                 },
                 done, rows->num_rows()};
  }

 private:
  void read_batch() {
    const ArrowChecker check{fmt::format("{}: after {}", file_.path.string(), counted(rows_, "row"))};
    batch_start_ = batches_.done();
    batch_ = nullptr;
    batch_ = check(batches_.next());
    taken_ = 0;
    has_ended_ = !batch_;
    if (batch_) check(validator_.validate(*batch_));
  }

  const DataFile& file_;
  const Wanted& wanted_;
  std::shared_ptr<arrow::Buffer> bytes_;
  IpcBatches batches_;
  std::vector<FieldPath> paths_;
  BatchValidator validator_;
  BatchPointer batch_;
  bool has_ended_ = false;
  int64_t taken_ = 0, rows_ = 0;           ///< Of the batch, and of the file.
  double batch_start_ = 0, released_ = 0;  ///< Shares of the file.
};

}  // namespace

Reader open_ipc(const DataFile& file, const Wanted& wanted) {
  return [reader = std::make_shared<IpcReader>(file, wanted)] { return reader->next(); };
}

Names ipc_columns(const DataFile& file) {
  return leaf_names(*IpcBatches(mapped_buffer(file), {}, {file.path.string()}).schema());
}

}  // namespace shardwright
