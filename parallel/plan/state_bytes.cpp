#include "parallel/plan/state_bytes.h"

namespace shardwright {

StateBytes state_bytes(const Parameter& parameter, int64_t rows, int64_t elements) {
  StateBytes bytes{.weights = static_cast<double>(elements) * static_cast<double>(parameter.element_bytes())};
  for (const Slot& slot : slots_of(parameter.optimizer))
    bytes.slots +=
        static_cast<double>(slot.per_row ? rows : elements) * static_cast<double>(byte_width(DType::Float32));
  return bytes;
}

StateBytes state_bytes(const Parameter& parameter) {
  return state_bytes(parameter, parameter.rows(), product(parameter.shape));
}

double state_bytes(const Layout& layout) {
  double bytes = 0;
  for (const StateBuffer& buffer : layout.buffers)
    bytes += static_cast<double>(product(buffer.shape)) * static_cast<double>(byte_width(buffer.dtype));
  return bytes;
}

}  // namespace shardwright
