#include "runtime/indexed/row_mover.h"

#include <tbb/parallel_for.h>

#include <cstring>

#include "parallel/step/swap.h"
#include "runtime/processes.h"
#include "runtime/session.h"

namespace shardwright {
namespace {

/// A cell of a table on one of this process's devices.
struct OwnCell {
  int64_t device;
  int64_t first_row;  ///< In its group.
  Range columns;
};

/// By table, and then by row part.
using OwnCells = std::vector<std::vector<std::vector<OwnCell>>>;

OwnCells find_cells(const DeviceSession& session) {
  const Compilation& compilation = session.compilation();
  OwnCells cells(compilation.model.tables.size());
  for (size_t t = 0; t < cells.size(); ++t) {
    if (compilation.model.tables[t].is_indexed()) cells[t].resize(compilation.plan().tables[t].row_parts);
  }
  for (int64_t device = session.devices().start; device < session.devices().stop; ++device) {
    for (const Shard& shard : shards_on(compilation.model, compilation.plan(), compilation.layout(), device)) {
      if (!cells[shard.table].empty())
        cells[shard.table][shard.cell.rows.start].push_back({device, shard.first_row, shard.cell.columns});
    }
  }
  return cells;
}

/// What a cell has of a row in one of its arena's buffers, as the host holds it.
std::span<std::byte> piece_of(const RowRecord& format, const Transfer& transfer, const Range& columns, size_t buffer) {
  const std::vector<RowRecord::Part>& parts = format.parts();
  if (buffer >= parts.size()) {
    // The halves of the id, which are only ever read. Little-endian, so the low one is first.
    auto* id = reinterpret_cast<std::byte*>(const_cast<int64_t*>(&transfer.id));
    return {id + 4 * (buffer - parts.size()), 4};
  }
  const auto& [offset, width, element_bytes] = parts[buffer];
  // Each column part has its own copy of a slot that has one number for the row.
  const Range own = width == 1 ? Range{0, 1} : columns;
  return {transfer.record + offset + own.start * element_bytes,
          static_cast<size_t>((own.stop - own.start) * element_bytes)};
}

class InPlaceMover final : public RowMover {
 public:
  explicit InPlaceMover(DeviceSession& session) : session_(session), cells_(find_cells(session)) {}

  void move(const std::vector<TableMoves>& moves) override {
    constexpr size_t kRowsOfATask = 512;
    const Layout& layout = session_.compilation().layout();
    addresses_.assign(layout.buffers.size(), {});
    for (size_t b = 0; b < layout.buffers.size(); ++b) {
      if (!layout.buffers[b].arena || !layout.arenas[*layout.buffers[b].arena].indexed) continue;
      for (const Runtime::Handle& handle : session_.state()[b])
        addresses_[b].push_back(static_cast<std::byte*>(session_.runtime().address_of(handle)));
    }
    for (const bool comes_in : {false, true}) {
      std::vector<std::pair<const TableMoves*, std::span<const Transfer>>> tasks;
      for (const TableMoves& own : moves) {
        const std::span all(comes_in ? own.in : own.out);
        for (size_t first = 0; first < all.size(); first += kRowsOfATask)
          tasks.emplace_back(&own, all.subspan(first, std::min(kRowsOfATask, all.size() - first)));
      }
      tbb::parallel_for(size_t{0}, tasks.size(), [&](size_t i) { copy(*tasks[i].first, tasks[i].second, comes_in); });
    }
  }

 private:
  struct Copy {
    std::byte* to;
    const std::byte* from;
    size_t bytes;
  };

  void copy(const TableMoves& moves, std::span<const Transfer> transfers, bool comes_in) const {
    const Layout& layout = session_.compilation().layout();
    const Group& group = layout.groups[layout.tables[moves.table].group];
    const Arena& arena = layout.arenas[group.arena];
    const auto& parts = cells_[moves.table];
    const auto part_count = static_cast<std::uint32_t>(parts.size());
    const auto buffers = static_cast<size_t>(comes_in ? arena.buffers() : arena.tensors());
    thread_local std::vector<Copy> copies;
    copies.clear();
    for (const Transfer& transfer : transfers) {
      const auto row = static_cast<std::uint32_t>(transfer.row);
      for (const OwnCell& cell : parts[row % part_count]) {
        const int64_t in_group = cell.first_row + row / part_count;
        const int64_t whole =
            layout.packing(group, false).offset(in_group) + group.first_line[cell.device] * arena.lanes;
        for (size_t b = 0; b < buffers; ++b) {
          const StateBuffer& buffer = layout.buffers[arena.first_buffer + b];
          if (!comes_in && buffer.per_row && cell.columns.start > 0) continue;
          const int64_t element = buffer.per_row ? in_group + group.first_row_line[cell.device] * arena.lanes : whole;
          std::byte* held = addresses_[arena.first_buffer + b][cell.device - session_.devices().start] +
                            element * (buffer.dtype == DType::UInt16 ? 2 : 4);
          const std::span piece = piece_of(*moves.format, transfer, cell.columns, b);
          copies.push_back(comes_in ? Copy{held, piece.data(), piece.size()} : Copy{piece.data(), held, piece.size()});
        }
      }
    }
    constexpr size_t kAhead = 8, kCacheLine = 64, kMostPrefetched = 256;
    for (size_t i = 0; i < copies.size() + kAhead; ++i) {
      for (size_t at = 0; i < copies.size() && at < std::min(copies[i].bytes, kMostPrefetched); at += kCacheLine) {
        __builtin_prefetch(copies[i].from + at);
        __builtin_prefetch(copies[i].to + at, 1);
      }
      if (i >= kAhead) std::memcpy(copies[i - kAhead].to, copies[i - kAhead].from, copies[i - kAhead].bytes);
    }
  }

  DeviceSession& session_;
  OwnCells cells_;
  std::vector<std::vector<std::byte*>> addresses_;  ///< By buffer and device.
};

class ProgramMover final : public RowMover {
 public:
  explicit ProgramMover(DeviceSession& session) : session_(session), cells_(find_cells(session)) {}

  void move(const std::vector<TableMoves>& moves) override {
    settle();
    leaving_ = sort_pieces(moves, &TableMoves::out);
    const Pieces arriving = sort_pieces(moves, &TableMoves::in);
    const Sizes chunks = greatest_of_all(session_.runtime(), {count_chunks(leaving_), count_chunks(arriving)});
    for (int64_t chunk = 0; chunk < chunks[0]; ++chunk) {
      settle();
      const Program& program = session_.program(kSwapOut);
      read_ = {program.results, launch(program, leaving_, chunk), chunk};
    }
    for (int64_t chunk = 0; chunk < chunks[1]; ++chunk) launch(session_.program(kSwapIn), arriving, chunk);
  }

  void settle() override {
    std::vector<std::byte> bytes;
    for (size_t i = 0; i < read_.results.size(); ++i) {
      const Port& port = read_.ports[i];
      bytes.resize(static_cast<size_t>(port.type.bytes()));
      for (int64_t device = 0; device < session_.devices().size(); ++device) {
        const std::span<const Piece> pieces = chunk_of(leaving_, port, device, read_.chunk);
        if (!pieces.empty()) session_.runtime().download(read_.results[i][device], bytes);
        for (size_t row = 0; row < pieces.size(); ++row) {
          const std::span own = pieces[row].bytes(SwapPorts::of(port).buffer);
          std::copy_n(&bytes[row * bytes.size() / port.type.shape[0]], own.size(), own.data());
        }
      }
    }
    read_ = {};
  }

 private:
  struct Piece {
    std::int32_t row;  ///< In its group.
    Transfer transfer;
    const RowRecord* format;
    const OwnCell* cell;

    std::span<std::byte> bytes(size_t buffer) const { return piece_of(*format, transfer, cell->columns, buffer); }
  };
  /// By group and device, in the order of their rows.
  using Pieces = std::vector<std::vector<std::vector<Piece>>>;

  Pieces sort_pieces(const std::vector<TableMoves>& moves, std::vector<Transfer> TableMoves::* way) const {
    const Layout& layout = session_.compilation().layout();
    Pieces pieces(layout.groups.size(), Pieces::value_type(session_.devices().size()));
    for (const TableMoves& own : moves) {
      const auto& parts = cells_[own.table];
      for (const Transfer& transfer : own.*way) {
        for (const OwnCell& cell : parts[transfer.row % std::ssize(parts)]) {
          pieces[layout.tables[own.table].group][cell.device - session_.devices().start].push_back(
              {static_cast<std::int32_t>(cell.first_row + transfer.row / std::ssize(parts)), transfer, own.format,
               &cell});
        }
      }
    }
    for (auto& group : pieces) {
      for (std::vector<Piece>& device : group) std::ranges::sort(device, {}, &Piece::row);
    }
    return pieces;
  }

  int64_t count_chunks(const Pieces& pieces) const {
    int64_t most = 0;
    for (const Port& port : session_.program(kSwapOut).results) {
      for (const std::vector<Piece>& device : pieces[SwapPorts::of(port).group])
        most = std::max(most, ceil_div(std::ssize(device), port.type.shape[0]));
    }
    return most;
  }

  static std::span<const Piece> chunk_of(const Pieces& pieces, const Port& port, int64_t device, int64_t chunk) {
    const std::span all(pieces[SwapPorts::of(port).group][device]);
    const int64_t first = std::min(chunk * port.type.shape[0], std::ssize(all));
    return all.subspan(first, std::min(port.type.shape[0], std::ssize(all) - first));
  }

  std::vector<Handles> launch(const Program& program, const Pieces& pieces, int64_t chunk) {
    std::vector<std::int32_t> words;
    const auto argument = [&](const Port& port) {
      const int64_t buffer = SwapPorts::of(port).buffer;
      const auto row_bytes = static_cast<size_t>(port.type.bytes()) / port.type.shape[0];
      return session_.upload(port.type, [&](int64_t device) {
        words.assign(port.type.elements(), buffer == SwapPorts::kRows ? kNoRow : 0);
        auto* next = reinterpret_cast<std::byte*>(words.data());
        for (const Piece& piece : chunk_of(pieces, port, device - session_.devices().start, chunk)) {
          const auto bytes =
              buffer == SwapPorts::kRows ? std::as_bytes(std::span(&piece.row, 1)) : std::as_bytes(piece.bytes(buffer));
          std::ranges::copy(bytes, std::exchange(next, next + row_bytes));
        }
        return words.data();
      });
    };
    return session_.launch(session_.upload_batch(program, nullptr, argument));
  }

  DeviceSession& session_;
  OwnCells cells_;
  Pieces leaving_;
  /// The last chunk of those, which is downloaded only once the step behind it has been launched.
  struct {
    std::vector<Port> ports;
    std::vector<Handles> results;
    int64_t chunk;
  } read_{};
};

}  // namespace

std::unique_ptr<RowMover> make_mover(DeviceSession& session) {
  // A plan for another chip runs its programs, so that `verify` tests what that chip would get.
  if (session.holds_state_in_place() && session.compilation().plan().cluster.chip.is_cpu())
    return std::make_unique<InPlaceMover>(session);
  return std::make_unique<ProgramMover>(session);
}

}  // namespace shardwright
