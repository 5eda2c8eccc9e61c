#include "parallel/plan/state_bytes.h"

namespace shardwright {

StateBytes state_bytes(const Parameter& parameter, int64_t rows, int64_t elements) {
  StateBytes bytes{.weights =
                       static_cast<double>(elements) * static_cast<double>(byte_width(format_of(parameter).stored))};
  for (const Slot& slot : slots_of(parameter.optimizer))
    bytes.slots +=
        static_cast<double>(slot.per_row ? rows : elements) * static_cast<double>(byte_width(DType::Float32));
  return bytes;
}

StateBytes state_bytes(const Parameter& parameter) {
  return state_bytes(parameter, parameter.rows(), product(parameter.shape));
}

double cell_bytes(const Table& table, const Placement& placement, int64_t lanes) {
  if (const int64_t tile = traits_of(placement.exchange).row_tile; tile > 0) {
    const int64_t rows = product({placement.cores, rows_on_a_core(table, placement)});
    return state_bytes(table, rows, product({rows, round_up(table.width(), tile)})).total();
  }
  const int64_t rows = ceil_div(table.device_rows(), placement.row_parts);
  const int64_t lines = Packing{ceil_div(table.width(), placement.column_parts), lanes}.lines(rows);
  const double keys = table.is_indexed() && table.bfloat16 ? static_cast<double>(rows) * sizeof(int64_t) : 0;
  return state_bytes(table, rows, product({lines, lanes})).total() + keys;
}

StateBytes held_bytes(const Model& model, const Plan& plan, const Layout& layout, int64_t device) {
  StateBytes all;
  for (const Shard& shard : shards_on(model, plan, layout, device)) {
    const int64_t rows = shard.cell.rows.size();
    const StateBytes own = state_bytes(model.tables[shard.table], rows, rows * shard.cell.columns.size());
    all = {all.weights + own.weights, all.slots + own.slots};
  }
  for (const StateBuffer& buffer : layout.buffers) {
    if (!buffer.arena && buffer.tensor > 0) all.slots += ArrayType{buffer.dtype, buffer.shape}.bytes();
  }
  return all;
}

double state_bytes(const Layout& layout) {
  double bytes = 0;
  for (const StateBuffer& buffer : layout.buffers) bytes += ArrayType{buffer.dtype, buffer.shape}.bytes();
  return bytes;
}

}  // namespace shardwright
