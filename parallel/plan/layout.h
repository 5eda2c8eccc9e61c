// Where tables lie in a device's memory.
//
// Every device runs one program, so every device has the same buffers. Shards of all widths share a few arenas of
// [lines, lanes], each as large as the fullest device needs, and devices differ only in where their groups start.
#pragma once

#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "graph/model.h"
#include "parallel/plan/plan.h"
#include "parallel/plan/row_format.h"

namespace shardwright {

/// What differs between a sample's ids is a constant of the program, so their number is limited.
inline constexpr int64_t kMostPiecesOfASample = 1 << 22;
inline constexpr int64_t kMostPiecesOfADevice = 1 << 30;

/// Of rows in a group and lines in an arena. The margin leaves room for the row that stands for none, and for a block
/// that runs past the end.
inline constexpr int64_t kMostAddressed = kInt32Max - (1 << 26);

/// Rows of one width in lines. Narrow rows share a line and never straddle two; a wide one takes several whole lines.
struct Packing {
  int64_t width;
  int64_t lanes;

  int64_t rows_per_line() const { return width < lanes ? lanes / width : 1; }
  int64_t lines_per_row() const { return ceil_div(width, lanes); }
  int64_t lines(int64_t rows) const { return ceil_div(rows, rows_per_line()) * lines_per_row(); }
  /// Where a row starts, in elements from the first line.
  int64_t offset(int64_t row) const {
    return row / rows_per_line() * lines_per_row() * lanes + row % rows_per_line() * width;
  }
};

/// What decides a table's arena. Settings are per-table data, except for an optimizer that sweeps its whole arena.
Optimizer arena_kind(const Optimizer& optimizer);
/// An optimizer without what only the initial values depend on.
Optimizer update_settings(Optimizer optimizer);
/// Those of all tables of that `arena_kind`, distinct and sorted.
std::vector<Optimizer> distinct_settings(const Model& model, const Optimizer& optimizer);

/// What the tables of a group have in common.
struct GroupKey {
  Optimizer kind;  ///< Their `arena_kind`, or with a `row_tile` their `update_settings`.
  Exchange exchange;
  int64_t width;  ///< Of a cell. A column part that is one narrower is padded.
  /// Row-wise state needs the gradient of the whole row: its width, and the cells that it spans. Otherwise `width`
  /// and 1.
  int64_t row_width;
  int64_t row_cells;
  const RowFormat* format;
  bool indexed = false;  ///< The host puts their rows in place, so they share no arena with other tables.
  /// A table that is scanned has a group of its own, and this is its node.
  std::optional<NodeId> scanned = {};
  bool swept = false;
  int64_t instance = 0;  ///< Where one group would pass `most_result_bytes`. The search does not tell them apart.

  const ExchangeTraits& traits() const { return traits_of(exchange); }
  /// Groups that agree in this share an arena.
  using ArenaKey = std::tuple<Optimizer, bool, const RowFormat*, bool, int64_t, int64_t>;
  ArenaKey arena_key() const {
    return {kind, traits().reads_whole, format, indexed, traits().row_tile > 0 ? width : 0, instance};
  }
  auto operator<=>(const GroupKey&) const = default;
};

GroupKey group_key(const Table& table, const Placement& placement, int64_t ids_per_batch);

/// Cells of one width in one arena, which are looked up and updated together.
/// On each device their rows are numbered from 0, table after table, and where it has cores core after core.
struct Group : GroupKey {
  int64_t arena;
  Sizes tables;
  // For each device.
  Sizes rows;
  Sizes first_line;
  Sizes first_row_line;  ///< In the buffer of a per-row slot, whose rows have a width of 1.
};

/// A buffer for the weights and one for each slot. Its tables have one kind of optimizer.
struct Arena {
  Optimizer optimizer;  ///< The first table's.
  const RowFormat* format;
  int64_t row_tile;
  int64_t lanes;
  bool indexed;
  int64_t lines = 0;
  int64_t row_lines = 0;     ///< Of a per-row slot.
  int64_t first_buffer = 0;  ///< Among `Layout::buffers`.

  /// The weights and the slots.
  int64_t tensors() const { return 1 + std::ssize(slots_of(optimizer)); }
  /// Rounding follows a row's id, and not its place. So two more buffers have the low and the high half of each id.
  bool keeps_ids() const { return indexed && format->rounds; }
  int64_t buffers() const { return tensors() + (keeps_ids() ? 2 : 0); }
};

/// A buffer that lives from step to step.
struct StateBuffer {
  std::string name;
  std::optional<int64_t> arena;  ///< Or else it is the dense parameter `dense`.
  int64_t dense = 0;
  int64_t tensor = 0;  ///< Among `state_tensors`: 0 for the weights, and then the slots. Any ids come last.
  bool per_row = false;
  Sizes shape;  ///< On one device.
  Sharding sharding;
  DType dtype = DType::Float32;
  int64_t row_tile = 0;  ///< As for a `Port`.
};

struct TableLayout {
  int64_t group;
  /// The number of each cell's first row within the group. A table that spans all devices has one number for all,
  /// and so has one that is split over cores, where it counts from the core's first row.
  Sizes first_rows;
};

/// A cell, and where its device keeps it.
struct Shard {
  int64_t table;
  Cell cell;
  int64_t first_row;
};

struct Layout {
  int64_t lanes;
  std::vector<Arena> arenas;
  std::vector<Group> groups;
  std::vector<TableLayout> tables;
  std::vector<StateBuffer> buffers;  ///< The arenas' first, and then the dense parameters'.

  Packing packing(const Group& group, bool per_row) const {
    return {per_row ? 1 : group.width, arenas[group.arena].lanes};
  }
  /// Rows and lines are addressed with 32 bits.
  bool addressable() const;
  bool has_indexed() const { return std::ranges::any_of(arenas, &Arena::indexed); }
  /// That of any group, or null.
  const Trial* trial() const;
  Cause cause_of(const Arena& arena) const { return {buffers[arena.first_buffer].name, Cause::Kind::Tables}; }
};

Layout make_layout(const Model& model, const Step& step, const Plan& plan);

/// A device's shards, group after group.
std::vector<Shard> shards_on(const Model& model, const Plan& plan, const Layout& layout, int64_t device);

/// What a device has of a dense parameter or slot, for each dimension.
std::vector<Range> dense_slices(const StateBuffer& buffer, const Mesh& mesh, int64_t device);

/// The rows that a table has on each core, under an exchange with a `row_tile`.
int64_t rows_on_a_core(const Table& table, const Placement& placement);

/// It is named by its first table, and the number of others.
Cause cause_of(const Model& model, const Group& group);

/// The ids, padding included, that one sample brings to each table.
Sizes ids_per_sample(const Model& model);

}  // namespace shardwright
