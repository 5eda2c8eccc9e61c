// usage: shardwright_read_benchmark MODEL DATA
//
// Prints the rows of the data, and the seconds that they take to become the model's batches.
#include <chrono>

#include "data/feed.h"
#include "graph/loading/load.h"

int main(int argc, char** argv) {
  using namespace shardwright;
  if (argc != 3) return 2;
  const Model model = load_model(read_text(argv[1]), argv[1]);
  const auto start = std::chrono::steady_clock::now();
  const Batch shape(model, first_integers(std::ssize(model.inputs)));
  const Dataset data(model, shape.inputs(), {Path(argv[2])}, {});
  const Learned nothing;
  const Encoder encoder(data, nothing, shape, Purpose::Loss, false);
  Feed feed(encoder, {});
  int64_t rows = 0;
  while (const std::optional<FedBatch> fed = feed.next()) rows += fed->samples.batch.samples;
  fmt::print("{} {}\n", rows, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
}
