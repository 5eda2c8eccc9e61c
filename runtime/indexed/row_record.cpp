#include "runtime/indexed/row_record.h"

namespace shardwright {

RowRecord::RowRecord(const Model& model, const Table& table) : initial(initial_rows(model, table)) {
  for (const StateTensor& tensor : state_tensors(table)) {
    const Part& part = parts_.emplace_back(
        Part{bytes_, product(tensor.shape) / table.rows(), parts_.empty() && table.bfloat16 ? 2 : 4});
    bytes_ += round_up(part.width * part.element_bytes, 4);
  }
}

void RowRecord::initialize(int64_t id, std::byte* record, size_t first_part) const {
  thread_local std::vector<float> values;
  for (size_t i = first_part; i < parts_.size(); ++i) {
    values.resize(parts_[i].width);
    (id == -1 && i == 0 ? InitialRows() : initial[i]).fill(id, values);
    elements(record, i).write(0, values);
  }
}

}  // namespace shardwright
