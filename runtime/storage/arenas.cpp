#include "runtime/storage/arenas.h"

#include <array>
#include <atomic>
#include <ranges>

#include "arrays/safetensors.h"
#include "graph/bfloat16.h"

namespace shardwright {
namespace {

StatePiece dense_piece(const Compilation& compilation, const StateBuffer& buffer, int64_t device) {
  const Mesh& mesh = compilation.plan().mesh;
  const Box box = dense_slices(buffer, mesh, device);
  Sizes copying_axes = mesh.all_axes();
  for (const Sizes& axes : buffer.sharding.dims) {
    for (const int64_t axis : axes) std::erase(copying_axes, axis);
  }
  const int64_t width = box.empty() ? 1 : box.back().size();
  const bool original = mesh.part_of(device, copying_axes) == 0;
  return {{buffer.name, compilation.model.dense[buffer.dense].shape, box, original}, width, {width, width}};
}

StatePiece table_piece(const Compilation& compilation, const StateBuffer& buffer, const Shard& shard, int64_t device) {
  const Layout& layout = compilation.layout();
  const Table& table = compilation.model.tables[shard.table];
  const Group& group = layout.groups[layout.tables[shard.table].group];
  const bool original = device == 0 || !compilation.plan().tables[shard.table].replicated();
  StatePiece piece{
      {state_tensors(table)[buffer.tensor].name, table.device_shape(), {shard.cell.rows, shard.cell.columns}, original},
      shard.cell.columns.size(),
      layout.packing(group, buffer.per_row),
      group.first_line[device],
      shard.first_row};
  if (buffer.per_row) {
    // Each column part keeps its own copy.
    piece.original = original && shard.cell.columns.start == 0;
    piece.shape.pop_back();
    piece.box.pop_back();
    piece.width = 1;
    piece.first_line = group.first_row_line[device];
  }
  return piece;
}

size_t bytes_of(const StateBuffer& buffer) { return product(buffer.shape) * byte_width(buffer.dtype); }

/// One device's buffer where the host can reach it: in place, or else as a copy.
struct ReachedBuffer {
  Runtime& runtime;
  const StateBuffer& layout;
  int64_t device;
  Runtime::Handle& handle;
  bool in_place;
  void* start = nullptr;
  std::vector<std::byte> copy = {};
  std::atomic<bool> is_changed = false;

  void* open() {
    if (start != nullptr) return start;
    const bool is_new = !handle;
    if (!in_place) {
      copy.resize(bytes_of(layout));
      if (!is_new) runtime.download(handle, copy);
      return start = copy.data();
    }
    if (is_new) handle = runtime.allocate({stored_name(layout.dtype), layout.shape, {}}, device);
    return start = runtime.address_of(handle);
  }

  void commit() {
    if (in_place || !is_changed.exchange(false)) return;
    handle = nullptr;  // There may be no room for two.
    const ArrayView view(stored_name(layout.dtype), layout.shape, copy);
    handle = layout.row_tile > 0 ? runtime.upload_tiled(view, device, layout.row_tile) : runtime.upload(view, device);
  }
};

class ArenaSlice : public Slice {
 public:
  ArenaSlice(const StatePiece& piece, int64_t device, std::shared_ptr<ReachedBuffer> buffer)
      : Slice(piece, device), piece_(piece), buffer_(std::move(buffer)) {}

  void read(const Box& window, float* to) override {
    const void* start = buffer_->open();
    piece_.for_each_run_of(window, [&](int64_t first, int64_t offset, int64_t count) {
      if (buffer_->layout.dtype == DType::Float32) {
        std::copy_n(static_cast<const float*>(start) + offset, count, to + first);
      } else {
        const auto* halves = static_cast<const std::uint16_t*>(start) + offset;
        std::transform(halves, halves + count, to + first, from_bfloat16);
      }
    });
  }

  void write(const Box& window, const Source& source) override {
    void* start = buffer_->open();
    buffer_->is_changed = true;
    piece_.for_each_run_of(window, [&](int64_t first, int64_t offset, int64_t count) {
      if (buffer_->layout.dtype == DType::Float32) return source(first, count, static_cast<float*>(start) + offset);
      std::array<float, 64> run;
      for (int64_t done = 0; done < count; done += std::ssize(run)) {
        const int64_t size = std::min<int64_t>(std::ssize(run), count - done);
        source(first + done, size, run.data());
        for (int64_t i = 0; i < size; ++i) static_cast<std::uint16_t*>(start)[offset + done + i] = to_bfloat16(run[i]);
      }
    });
  }

  void commit() override { buffer_->commit(); }

  RowElements row(int64_t number, Access access) override {
    const Range& rows = box[0];
    if (number < rows.start || number >= rows.stop || (number - rows.start) % rows.step != 0) return {};
    if (access == Access::Write && !buffer_->is_changed) buffer_->is_changed = true;
    const int64_t offset = piece_.first_line * piece_.packing.lanes +
                           piece_.packing.offset(piece_.first_row + (number - rows.start) / rows.step);
    const bool is_bfloat16 = buffer_->layout.dtype == DType::UInt16;
    return {static_cast<std::byte*>(buffer_->open()) + offset * (is_bfloat16 ? 2 : 4), is_bfloat16};
  }

 private:
  StatePiece piece_;
  std::shared_ptr<ReachedBuffer> buffer_;
};

class Arenas : public Storage {
 public:
  Arenas(const Compilation& compilation, Runtime& runtime, Range devices, std::vector<Runtime::Handles>& state,
         bool in_place)
      : compilation_(compilation), runtime_(runtime), devices_(devices), state_(state), in_place_(in_place) {}

  Slices slices_on(int64_t device) override {
    Slices slices;
    for (int64_t index = 0; const std::vector<StatePiece>& pieces : pieces_on(compilation_, device)) {
      const std::shared_ptr<ReachedBuffer> buffer = reach(index++, device);
      for (const StatePiece& piece : pieces) slices.push_back(std::make_shared<ArenaSlice>(piece, device, buffer));
    }
    return slices;
  }

  bool is_in_place() const override { return in_place_; }

  void visit(const Filter& wanted, const std::function<void(const Slices&)>& work) override {
    Slices group;
    for (int64_t device = devices_.start; device < devices_.stop; ++device) {
      for (int64_t index = 0; const std::vector<StatePiece>& pieces : pieces_on(compilation_, device)) {
        const std::shared_ptr<ReachedBuffer> buffer = reach(index++, device);
        for (const StatePiece& piece : pieces | std::views::filter(wanted)) {
          buffer->open();
          group.push_back(std::make_shared<ArenaSlice>(piece, device, buffer));
        }
        if (!in_place_) work(std::exchange(group, {}));
        buffer->commit();
      }
    }
    work(group);
  }

  void complete(Mode mode) override {
    for (int64_t device = devices_.start; device < devices_.stop; ++device) {
      for (int64_t index = 0; index < std::ssize(state_); ++index) {
        const std::shared_ptr<ReachedBuffer> buffer = reach(index, device);
        if (buffer->handle || (mode == Mode::Predict && buffer->layout.tensor > 0)) continue;
        buffer->open();
        buffer->is_changed = true;
        buffer->commit();
      }
    }
  }

 private:
  /// Null for another process's device.
  std::shared_ptr<ReachedBuffer> reach(int64_t index, int64_t device) const {
    if (device < devices_.start || device >= devices_.stop) return nullptr;
    return std::make_shared<ReachedBuffer>(runtime_, compilation_.layout().buffers[index], device,
                                           state_[index][device - devices_.start], in_place_);
  }

  const Compilation& compilation_;
  Runtime& runtime_;
  Range devices_;
  std::vector<Runtime::Handles>& state_;
  bool in_place_;
};

}  // namespace

std::vector<std::vector<StatePiece>> pieces_on(const Compilation& compilation, int64_t device) {
  const Layout& layout = compilation.layout();
  const std::vector<Shard> shards = shards_on(compilation.model, compilation.plan(), layout, device);
  std::vector<std::vector<StatePiece>> all;
  for (const StateBuffer& buffer : layout.buffers) {
    std::vector<StatePiece>& pieces = all.emplace_back();
    if (!buffer.arena) pieces.push_back(dense_piece(compilation, buffer, device));
    const bool has_rows = buffer.arena && buffer.tensor < layout.arenas[*buffer.arena].tensors();
    for (size_t i = 0; has_rows && i < shards.size(); ++i) {
      if (layout.groups[layout.tables[shards[i].table].group].arena == buffer.arena)
        pieces.push_back(table_piece(compilation, buffer, shards[i], device));
    }
  }
  return all;
}

std::unique_ptr<Storage> open_arenas(const Compilation& compilation, Runtime& runtime, Range devices,
                                     std::vector<Runtime::Handles>& state, bool in_place) {
  return std::make_unique<Arenas>(compilation, runtime, devices, state, in_place);
}

}  // namespace shardwright
