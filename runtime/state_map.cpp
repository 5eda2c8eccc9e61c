#include "runtime/state_map.h"

namespace shardwright {
namespace {

StatePiece dense_piece(const Compilation& compilation, const StateBuffer& buffer, int64_t device) {
  const Mesh& mesh = compilation.plan().mesh;
  const std::vector<Range> slices = dense_slices(buffer, mesh, device);
  ensure(slices.size() <= 2, "a dense parameter is not a matrix");
  Sizes copying_axes = mesh.all_axes();
  for (const Sizes& axes : buffer.sharding.dims) {
    for (const int64_t axis : axes) std::erase(copying_axes, axis);
  }
  const int64_t width = buffer.shape.back();
  return {buffer.name,
          compilation.model.dense[buffer.dense].width(),
          slices.size() == 2 ? slices[0] : Range{0, 1},
          slices.back(),
          mesh.part_of(device, copying_axes) == 0,
          {width, width},
          0,
          0};
}

StatePiece table_piece(const Compilation& compilation, const StateBuffer& buffer, const Shard& shard, int64_t device) {
  const Layout& layout = compilation.layout();
  const Table& table = compilation.model.tables[shard.table];
  const Group& group = layout.groups[layout.tables[shard.table].group];
  StatePiece piece{state_tensors(table)[buffer.tensor].name,
                   table.width(),
                   shard.cell.rows,
                   shard.cell.columns,
                   device == 0 || !compilation.plan().tables[shard.table].replicated,
                   layout.packing(group, buffer.per_row),
                   group.first_line[device],
                   shard.first_row};
  if (buffer.per_row) {
    // Each column part keeps its own copy.
    piece.original = piece.original && piece.columns.start == 0;
    piece.tensor_width = 1;
    piece.columns = {0, 1};
    piece.first_line = group.first_row_line[device];
  }
  return piece;
}

}  // namespace

void for_each_buffer(const Compilation& compilation,
                     const std::function<void(int64_t, int64_t, const std::vector<StatePiece>&)>& visit) {
  const Layout& layout = compilation.layout();
  for (int64_t device = 0; device < compilation.devices(); ++device) {
    const std::vector<Shard> shards = shards_on(compilation.model, compilation.plan(), layout, device);
    for (int64_t index = 0; index < std::ssize(layout.buffers); ++index) {
      const StateBuffer& buffer = layout.buffers[index];
      std::vector<StatePiece> pieces;
      if (!buffer.arena) pieces.push_back(dense_piece(compilation, buffer, device));
      for (size_t i = 0; buffer.arena && i < shards.size(); ++i) {
        if (layout.groups[layout.tables[shards[i].table].group].arena == buffer.arena)
          pieces.push_back(table_piece(compilation, buffer, shards[i], device));
      }
      visit(index, device, pieces);
    }
  }
}

}  // namespace shardwright
