#include "runtime/state_map.h"

namespace shardwright {
namespace {

/// A piece for each matrix in the last two axes.
std::vector<StatePiece> dense_pieces(const Compilation& compilation, const StateBuffer& buffer, int64_t device) {
  const Mesh& mesh = compilation.plan().mesh;
  std::vector<Range> slices = dense_slices(buffer, mesh, device);
  Sizes whole = compilation.model.dense[buffer.dense].shape;
  while (slices.size() < 2) {
    slices.insert(slices.begin(), {0, 1});
    whole.insert(whole.begin(), 1);
  }
  Sizes copying_axes = mesh.all_axes();
  for (const Sizes& axes : buffer.sharding.dims) {
    for (const int64_t axis : axes) std::erase(copying_axes, axis);
  }

  Sizes first_rows = {0};
  for (size_t axis = 0; axis + 2 < slices.size(); ++axis) {
    Sizes more;
    for (const int64_t row : first_rows) {
      for (int64_t i = slices[axis].start; i < slices[axis].stop; ++i) more.push_back((row + i) * whole[axis + 1]);
    }
    first_rows = std::move(more);
  }
  const Range rows = slices[slices.size() - 2];
  const int64_t width = slices.back().size();
  std::vector<StatePiece> pieces;
  for (const int64_t row : first_rows) {
    pieces.push_back({buffer.name,
                      whole.back(),
                      {row + rows.start, row + rows.stop},
                      slices.back(),
                      mesh.part_of(device, copying_axes) == 0,
                      {width, width},
                      0,
                      std::ssize(pieces) * rows.size()});
  }
  return pieces;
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
      if (!buffer.arena) pieces = dense_pieces(compilation, buffer, device);
      for (size_t i = 0; buffer.arena && i < shards.size(); ++i) {
        if (layout.groups[layout.tables[shards[i].table].group].arena == buffer.arena)
          pieces.push_back(table_piece(compilation, buffer, shards[i], device));
      }
      visit(index, device, pieces);
    }
  }
}

}  // namespace shardwright
