#include "runtime/storage/state_map.h"

namespace shardwright {
namespace {

StatePiece dense_piece(const Compilation& compilation, const StateBuffer& buffer, int64_t device) {
  const Mesh& mesh = compilation.plan().mesh;
  const std::vector<Range> slice = dense_slices(buffer, mesh, device);
  Sizes copying_axes = mesh.all_axes();
  for (const Sizes& axes : buffer.sharding.dims) {
    for (const int64_t axis : axes) std::erase(copying_axes, axis);
  }
  const int64_t width = slice.empty() ? 1 : slice.back().size();
  return {buffer.name, compilation.model.dense[buffer.dense].shape, slice,
          width,       mesh.part_of(device, copying_axes) == 0,     {width, width}};
}

StatePiece table_piece(const Compilation& compilation, const StateBuffer& buffer, const Shard& shard, int64_t device) {
  const Layout& layout = compilation.layout();
  const Table& table = compilation.model.tables[shard.table];
  const Group& group = layout.groups[layout.tables[shard.table].group];
  StatePiece piece{state_tensors(table)[buffer.tensor].name,
                   table.shape,
                   {shard.cell.rows, shard.cell.columns},
                   shard.cell.columns.size(),
                   device == 0 || !compilation.plan().tables[shard.table].replicated,
                   layout.packing(group, buffer.per_row),
                   group.first_line[device],
                   shard.first_row};
  if (buffer.per_row) {
    // Each column part keeps its own copy.
    piece.original = piece.original && shard.cell.columns.start == 0;
    piece.shape.pop_back();
    piece.slice.pop_back();
    piece.width = 1;
    piece.first_line = group.first_row_line[device];
  }
  return piece;
}

}  // namespace

int64_t StatePiece::rows() const {
  int64_t elements = 1;
  for (const Range& range : slice) elements *= range.size();
  return elements / std::max<int64_t>(width, 1);
}

int64_t StatePiece::in_tensor(int64_t element) const {
  int64_t offset = 0, stride = 1;
  for (size_t axis = slice.size(); axis-- > 0; element /= slice[axis].size(), stride *= shape[axis])
    offset += (slice[axis].start + element % slice[axis].size() * slice[axis].step) * stride;
  return offset;
}

std::vector<std::vector<StatePiece>> pieces_on(const Compilation& compilation, int64_t device) {
  const Layout& layout = compilation.layout();
  const std::vector<Shard> shards = shards_on(compilation.model, compilation.plan(), layout, device);
  std::vector<std::vector<StatePiece>> all;
  for (const StateBuffer& buffer : layout.buffers) {
    std::vector<StatePiece>& pieces = all.emplace_back();
    if (!buffer.arena) pieces.push_back(dense_piece(compilation, buffer, device));
    for (size_t i = 0; buffer.arena && i < shards.size(); ++i) {
      if (layout.groups[layout.tables[shards[i].table].group].arena == buffer.arena)
        pieces.push_back(table_piece(compilation, buffer, shards[i], device));
    }
  }
  return all;
}

void for_each_buffer(const Compilation& compilation,
                     const std::function<void(int64_t, int64_t, const std::vector<StatePiece>&)>& visit) {
  for (int64_t device = 0; device < compilation.devices(); ++device) {
    const std::vector<std::vector<StatePiece>> all = pieces_on(compilation, device);
    for (int64_t index = 0; index < std::ssize(all); ++index) visit(index, device, all[index]);
  }
}

}  // namespace shardwright
