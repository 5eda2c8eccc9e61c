// usage: shardwright_read_benchmark MODEL FILE
//
// Prints the seconds that a headerless TSV file takes to become the model's batches, and that Arrow's own two readers
// take to parse it into columns.
#include <arrow/csv/reader.h>
#include <arrow/io/file.h>
#include <arrow/table.h>

#include <chrono>

#include "data/feed.h"
#include "data/formats/arrow.h"
#include "graph/loading/load.h"

namespace shardwright {
namespace {

int64_t make_batches(const Model& model, const Path& file) {
  const Batch shape(model, first_integers(std::ssize(model.inputs)));
  const Dataset data(model, shape.inputs(), {file}, {});
  const Learned nothing;
  const Encoder encoder(data, nothing, shape, Purpose::Loss, false);
  Feed feed(encoder, {});
  int64_t rows = 0;
  while (const std::optional<FedBatch> fed = feed.next()) rows += fed->samples.batch.samples;
  return rows;
}

template <typename Reader>
auto arrow_reader(const Path& file) {
  const ArrowChecker check{file.string()};
  return check(Reader::Make(arrow::io::default_io_context(), check(arrow::io::ReadableFile::Open(file.string())),
                            {.autogenerate_column_names = true}, {.delimiter = '\t'},
                            arrow::csv::ConvertOptions::Defaults()));
}

int64_t stream_with_arrow(const Path& file) {
  const auto reader = arrow_reader<arrow::csv::StreamingReader>(file);
  int64_t rows = 0;
  while (const auto batch = ArrowChecker()(reader->Next())) rows += batch->num_rows();
  return rows;
}

void time(std::string_view name, const std::function<int64_t()>& read) {
  const auto start = std::chrono::steady_clock::now();
  const int64_t rows = read();
  fmt::print("{} {} {}\n", name, rows, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
}

}  // namespace
}  // namespace shardwright

int main(int argc, char** argv) {
  using namespace shardwright;
  if (argc != 3) return 2;
  const Model model = load_model(read_text(argv[1]), argv[1]);
  const Path file = argv[2];
  time("batches", [&] { return make_batches(model, file); });
  time("StreamingReader", [&] { return stream_with_arrow(file); });
  time("TableReader", [&] { return ArrowChecker()(arrow_reader<arrow::csv::TableReader>(file)->Read())->num_rows(); });
}
