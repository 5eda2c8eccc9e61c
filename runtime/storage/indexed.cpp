#include "runtime/storage/indexed.h"

#include <tbb/parallel_sort.h>

namespace shardwright {
namespace {

/// A slice that finds each row by itself.
class SliceOfRows final : public Slice {
 public:
  using Finder = std::function<RowElements(int64_t number, Access access)>;

  /// With `is_one_row`, the tensor has no axis for the rows. `inner` is the slice that has them, if any.
  SliceOfRows(Extent extent, int64_t device, Finder find, std::shared_ptr<Slice> inner = {}, bool is_one_row = false)
      : Slice(std::move(extent), device), find_(std::move(find)), inner_(std::move(inner)), is_one_row_(is_one_row) {
    is_indexed = true;
  }

  void read(const Box& window, float* to) override {
    for_each_part(window, Access::Read, [&](const RowElements& row, int64_t start, int64_t first, size_t count) {
      row.read(start, {to + first, count});
    });
  }

  void write(const Box& window, const Source& source) override {
    std::vector<float> values;
    for_each_part(window, Access::Write, [&](const RowElements& row, int64_t start, int64_t first, size_t count) {
      values.resize(count);
      source(first, std::ssize(values), values.data());
      row.write(start, values);
    });
  }

  void commit() override {
    if (inner_) inner_->commit();
  }
  RowElements row(int64_t number, Access access) override { return number < 0 ? RowElements{} : find_(number, access); }

 private:
  Box as_matrix(Box own) const {
    if (own.size() == 1) own.insert(is_one_row_ ? own.begin() : own.end(), Range{0, 1});
    return own;
  }

  /// Calls `visit(row, its first element, that in the window, count)`.
  template <typename Visit>
  void for_each_part(const Box& given, Access access, Visit visit) {
    const Box window = as_matrix(given), own = as_matrix(box);
    std::vector<std::array<int64_t, 3>> runs;
    for_each_run({own[1]}, {window[1]},
                 [&](int64_t start, int64_t first, int64_t count) { runs.push_back({start, first, count}); });
    for (int64_t i = 0, rows = window[0].size(), width = window[1].size(); i < rows && !runs.empty(); ++i) {
      const RowElements row = find_(window[0].start + i * window[0].step, access);
      if (row.first == nullptr) continue;
      for (const auto& [start, first, count] : runs) visit(row, start, i * width + first, count);
    }
  }

  Finder find_;
  std::shared_ptr<Slice> inner_;
  bool is_one_row_;
};

/// A keyed table's rows by the rank of their keys, which are sorted when one is first asked for.
struct RankedRows {
  const KeyIndex& index;
  Sizes rows = {};

  int64_t operator[](int64_t rank) {
    if (rows.empty()) rows = collect(sorted_keys(index), &NumberedKey::number);
    return rows[rank];
  }
};

class IndexedStorage final : public Storage {
 public:
  IndexedStorage(const Model& model, IndexedTables& tables, Range devices, std::unique_ptr<Storage> arenas)
      : tables_(tables), devices_(devices), arenas_(std::move(arenas)) {
    for (int64_t t = 0; t < std::ssize(model.tables); ++t) {
      IndexedTable* table = tables.find(t);
      if (table == nullptr) continue;
      const auto ranked = table->keys ? std::make_shared<RankedRows>(*table->keys) : nullptr;
      size_t number = 0;
      for (const StateTensor& tensor : state_tensors(model.tables[t]))
        tensors_[tensor.name] = {table, number++, ranked};
    }
  }

  Slices slices_on(int64_t device) override {
    Slices slices = shown(arenas_->slices_on(device));
    if (device == devices_.start) std::ranges::copy(on_the_host(), std::back_inserter(slices));
    return slices;
  }

  bool is_in_place() const override { return arenas_->is_in_place(); }

  void visit(const Filter& wanted, const std::function<void(const Slices&)>& work) override {
    const auto narrowed = [&](Slices slices) {
      std::erase_if(slices, [&](const auto& slice) { return !wanted(*slice); });
      return slices;
    };
    arenas_->visit([&](const Extent& extent) { return std::ranges::any_of(extents_for(extent), wanted); },
                   [&](const Slices& slices) { work(narrowed(shown(slices))); });
    work(narrowed(on_the_host()));
  }

  void complete(Mode mode) override { arenas_->complete(mode); }

 private:
  struct Tensor {
    IndexedTable* table;
    size_t number;  ///< Among its `state_tensors`.
    std::shared_ptr<RankedRows> ranked;
  };

  /// Those of its keys' rows and of its unknown row, from that of a keyed table's numbered rows.
  static std::vector<Extent> keyed_extents(const Tensor& tensor, Extent extent) {
    const StateTensor unknown = unknown_tensors(tensor.table->table())[tensor.number];
    const Extent shared{
        unknown.name, unknown.shape, {extent.box.size() > 1 ? extent.box[1] : Range{0, 1}}, extent.original};
    const bool has_shared = extent.box[0].start == kUnknownRow;
    extent.box[0] = {0, extent.shape[0] = tensor.table->keys->counts().live};
    return has_shared ? std::vector{extent, shared} : std::vector{extent};
  }

  /// What is shown in the place of one of the arenas'.
  std::vector<Extent> extents_for(const Extent& extent) const {
    const auto found = tensors_.find(extent.tensor);
    if (found == tensors_.end()) return {extent};
    return found->second.table->rows ? std::vector<Extent>{} : keyed_extents(found->second, extent);
  }

  static void add_keyed(const Tensor& tensor, const std::shared_ptr<Slice>& inner, Slices& slices) {
    for (bool is_shared = false; const Extent& extent : keyed_extents(tensor, *inner)) {
      const auto find = [inner, is_shared, ranked = tensor.ranked](int64_t rank, Access access) {
        return inner->row(is_shared ? kUnknownRow : (*ranked)[rank], access);
      };
      slices.push_back(
          std::make_shared<SliceOfRows>(extent, inner->device, find, inner, std::exchange(is_shared, true)));
    }
  }

  Slices shown(const Slices& inner) const {
    Slices slices;
    for (const std::shared_ptr<Slice>& slice : inner) {
      const auto found = tensors_.find(slice->tensor);
      if (found == tensors_.end()) {
        slices.push_back(slice);
      } else if (!found->second.table->rows) {
        add_keyed(found->second, slice, slices);
      }
    }
    return slices;
  }

  Slices on_the_host() const {
    Slices slices;
    for (const auto& [name, tensor] : tensors_) {
      if (!tensor.table->rows) continue;
      const auto find = [table = tensor.table, number = tensor.number, guard = &tables_.guard()](int64_t id,
                                                                                                 Access access) {
        std::byte* record = table->record(id, access, *guard);
        return record == nullptr ? RowElements{} : table->format.elements(record, number);
      };
      const Sizes shape = state_tensors(tensor.table->table())[tensor.number].shape;
      const auto slice =
          std::make_shared<SliceOfRows>(Extent{name, shape, whole_box(shape), true}, devices_.start, find);
      tensor.ranked ? add_keyed(tensor, slice, slices) : slices.push_back(slice);
    }
    return slices;
  }

  IndexedTables& tables_;
  Range devices_;
  std::unique_ptr<Storage> arenas_;
  std::map<std::string, Tensor> tensors_;
};

}  // namespace

std::unique_ptr<Storage> open_indexed(const Model& model, IndexedTables& tables, Range devices,
                                      std::unique_ptr<Storage> arenas) {
  return std::make_unique<IndexedStorage>(model, tables, devices, std::move(arenas));
}

std::vector<NumberedKey> sorted_keys(const KeyIndex& index) {
  std::vector<NumberedKey> keys = index.live.committed();
  tbb::parallel_sort(keys, [](const NumberedKey& a, const NumberedKey& b) { return a.key < b.key; });
  return keys;
}

}  // namespace shardwright
