#include "run/training/checks.h"

#include "checkpoint/store.h"
#include "support/interrupt.h"

namespace shardwright {
namespace {

constexpr int64_t kFirstRows = 128;

}  // namespace

void check_first_rows(const Encoder& encoder, const std::vector<NodeId>& nodes, bool allow_out_of_range, int64_t rows) {
  const Dataset& data = encoder.data();
  for (int64_t file = 0; file < std::ssize(data.files()); ++file) {
    allow_interrupt();
    data.peek(file, kFirstRows, [&](Chunk chunk) {
      Samples samples = encoder.encode(chunk);
      samples.batch.samples = std::min(samples.batch.samples, rows);
      if (!allow_out_of_range)
        check_in_range(nodes, data, samples,
                       "correct the data, or pass --allow-out-of-range to treat such entries as padding");
    });
  }
}

void check_room_to_save(const Model& model, const Path& save) {
  int64_t bytes = 0;
  for (const Parameter* parameter : model.parameters()) {
    for (const StateTensor& tensor : state_tensors(*parameter)) bytes += product(tensor.shape) * 4;
  }
  if (is_safetensors_name(save)) return check_free_space(save, bytes, bytes);
  check_writable(save / kIndexName);
  check_free_space(save, bytes, 0);
}

}  // namespace shardwright
