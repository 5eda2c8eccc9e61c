// usage: shardwright_read_benchmark MODEL DATA
//
// Prints the rows of the data, the sum of all values in the model's batches, and the seconds that making those takes.
#include <chrono>

#include "data/feed.h"
#include "graph/loading/load.h"

namespace shardwright {
namespace {

void for_each_batch(const Model& model, const Path& path, const std::function<void(const Batch&)>& visit) {
  const Batch shape(model, first_integers(std::ssize(model.inputs)));
  const Dataset data(model, shape.inputs(), {path}, {});
  const Learned nothing;
  const Encoder encoder(data, nothing, shape, Purpose::Loss, false);
  Feed feed(encoder, {});
  while (const std::optional<FedBatch> fed = feed.next()) visit(fed->samples.batch);
}

double sum_of_values(const Batch& batch) {
  double sum = 0;
  for (const int64_t input : batch.inputs()) {
    for (int64_t row = 0; row < batch.samples; ++row) {
      for (int64_t column = 0; column < batch.width(input); ++column) sum += batch.get(input, row, column);
    }
  }
  return sum;
}

}  // namespace
}  // namespace shardwright

int main(int argc, char** argv) {
  using namespace shardwright;
  if (argc != 3) return 2;
  const Model model = load_model(read_text(argv[1]), argv[1]);
  // This pass also starts the threads and libraries, which the usual readers are not timed for either.
  double sum = 0;
  for_each_batch(model, argv[2], [&](const Batch& batch) { sum += sum_of_values(batch); });
  int64_t rows = 0;
  const auto start = std::chrono::steady_clock::now();
  for_each_batch(model, argv[2], [&](const Batch& batch) { rows += batch.samples; });
  fmt::print("{} {} {}\n", rows, sum, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
}
