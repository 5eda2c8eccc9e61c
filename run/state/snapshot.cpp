#include "run/state/snapshot.h"

#include <bit>

#include "checkpoint/weights.h"
#include "runtime/processes.h"
#include "support/free_memory.h"

namespace shardwright {
namespace {

constexpr int64_t kMostCopiedRowBytes = 256 << 20;

template <typename T>
std::string_view bytes_in(std::span<const T> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

int64_t bytes_in(const ShardEntry& entry) { return product(sizes_of(entry.slice)) * stored_width(entry.dtype); }

std::vector<RowList> into_parts(const Sizes& rows, int64_t parts) {
  std::vector<Sizes> lists(parts);
  for (const int64_t row : rows) lists[row % parts].push_back(row);
  return collect(lists, [](const Sizes& list) { return RowList(list); });
}

/// Of one part among all, and the rows of all.
std::pair<Range, int64_t> range_of(const Sizes& counts, int64_t part) {
  const int64_t start = std::reduce(counts.begin(), counts.begin() + part);
  return {{start, start + counts[part]}, std::reduce(counts.begin(), counts.end())};
}

}  // namespace

void check_finite(std::span<const float> values, const std::string& tensor, int64_t step) {
  if (all_finite(values)) return;
  fail(ErrorKind::Diverged, "",
       "{} holds NaN or infinite values after step {}, so nothing was saved; lower the learning rate, or look for a "
       "division by zero",
       quote(tensor), step);
}

void ChangeLog::note(int64_t table, std::span<const int64_t> rows) {
  std::vector<std::uint64_t>& bits = changed_[table];
  for (const int64_t row : rows) {
    if (row < 0) continue;
    if (row / 64 >= std::ssize(bits)) bits.resize(row / 64 + 1);
    bits[row / 64] |= std::uint64_t{1} << row % 64;
  }
}

Sizes ChangeLog::rows_of(int64_t table, int64_t end) const {
  Sizes rows;
  for (int64_t word = 0; word < std::ssize(changed_[table]); ++word) {
    for (std::uint64_t bits = changed_[table][word]; bits != 0; bits &= bits - 1)
      rows.push_back(64 * word + std::countr_zero(bits));
  }
  rows.erase(std::ranges::lower_bound(rows, end), rows.end());
  return rows;
}

Snapshot::Snapshot(DeviceSession& session, const ChangeLog* changes, bool starts_delta)
    : rows(std::min(kMostCopiedRowBytes, free_memory() / 4)),
      session_(session),
      model_(session.compilation().model),
      changes_(changes),
      starts_delta_(starts_delta),
      step_(session.steps_done) {
  const Layout& layout = session.compilation().layout();
  const Names hidden = why_hidden_from_host(model_);
  std::map<std::string, int64_t> table_of;
  for (int64_t t = 0; t < std::ssize(model_.tables); ++t) {
    for (const StateTensor& tensor : state_tensors(model_.tables[t])) table_of[tensor.name] = t;
    const ExchangeTraits& traits = layout.groups[layout.tables[t].group].traits();
    is_watched_.push_back(session.holds_state_in_place() && hidden[t].empty() && !traits.reads_whole &&
                          !traits.staged_on_host);
  }

  const std::unique_ptr<Storage> arenas = session.arenas();
  std::vector<Slices> by_rows(model_.tables.size());
  const auto is_by_rows = [&](int64_t t) {
    return model_.tables[t].is_indexed() || (changes != nullptr && hidden[t].empty());
  };
  for (int64_t device = session.devices().start; device < session.devices().stop; ++device) {
    for (const std::shared_ptr<Slice>& slice : arenas->slices_on(device)) {
      if (!slice->original || product(sizes_of(slice->box)) == 0) continue;
      const auto table = table_of.find(slice->tensor);
      if (table == table_of.end()) {
        add_whole(slice, std::nullopt);
      } else {
        is_by_rows(table->second) ? by_rows[table->second].push_back(slice) : add_whole(slice, table->second);
      }
    }
  }
  for (int64_t t = 0; t < std::ssize(model_.tables); ++t) {
    if (model_.tables[t].keyed) {
      add_keyed(t, by_rows[t]);
    } else if (model_.tables[t].is_on_host()) {
      add_host_table(t);
    } else if (is_by_rows(t)) {
      add_changed(t, by_rows[t]);
    }
  }
  // Slices of one buffer share a copy of it, which lasts until all of them are written.
  std::map<std::string, std::pair<int64_t, size_t>> buffer_of;
  for (const auto& [name, t] : table_of) {
    const Names names = collect(state_tensors(model_.tables[t]), &StateTensor::name);
    buffer_of[name] = {layout.groups[layout.tables[t].group].arena + 1, position_in(names, name)};
  }
  for (auto& [device, arrays] : files)
    std::ranges::stable_sort(arrays, {}, [&](const SavedArray& array) { return buffer_of[array.entry.tensor]; });
}

std::function<void(const Append&)> Snapshot::checked(std::function<void(const FloatSink&)> write,
                                                     const std::string& tensor) const {
  return [write = std::move(write), tensor, step = step_](const Append& append) {
    write([&](std::span<const float> values) {
      check_finite(values, tensor, step);
      append(bytes_in(values));
    });
  };
}

void Snapshot::add_whole(const std::shared_ptr<Slice>& slice, std::optional<int64_t> table) {
  const bool is_watched = table && is_watched_[*table];
  std::function<void(const FloatSink&)> write = [slice](const FloatSink& sink) {
    std::vector<float> values;
    for (const Box& window : windows_of(slice->box, kWindowBytes / 16)) {
      values.resize(product(sizes_of(window)));
      slice->read(window, values.data());
      sink(values);
    }
  };
  if (const Range own = is_watched ? slice->box[0] : Range{}; is_watched) {
    slice->row(own.start, Access::Read);  // Only this thread may ask for its address.
    const auto find = [slice](int64_t row) { return slice->row(row, Access::Read); };
    write = rows.add(*table, own.step, own.start, {RowList(own), slice->columns().size(), find, true});
  }
  files[slice->device].push_back(
      {{slice->tensor, "F32", slice->shape, slice->box}, checked(std::move(write), slice->tensor), is_watched});
}

void Snapshot::add_rows(int64_t table, const std::shared_ptr<Slice>& slice, const Parts& parts) {
  const int64_t part = slice->box[0].start;
  if (parts[part].size() == 0) return;
  ShardEntry entry{slice->tensor, "F32", slice->shape, slice->box};
  std::tie(entry.slice[0], entry.shape[0]) = range_of(collect(parts, &RowList::size), part);
  const RowSource source{parts[part], slice->columns().size(),
                         [slice](int64_t row) { return slice->row(row, Access::Read); }, true};
  std::function<void(const FloatSink&)> write = [source](const FloatSink& sink) {
    FrozenRows(0).add(0, 1, 0, source)(sink);
  };
  if (is_watched_[table]) {
    source.find(parts[part][0]);
    write = rows.add(table, std::ssize(parts), part, source);
  }
  files[slice->device].push_back({std::move(entry), checked(std::move(write), slice->tensor), is_watched_[table]});
}

void Snapshot::add_host_rows(int64_t table, const RowList& places, Range range, int64_t total) {
  const IndexedTable& own = *session_.indexed()->find(table);
  const std::vector<StateTensor> tensors = state_tensors(own.table());
  for (size_t i = 0; i < tensors.size() && places.size() > 0; ++i) {
    ShardEntry entry{tensors[i].name, "F32", tensors[i].shape, whole_box(tensors[i].shape)};
    std::tie(entry.slice[0], entry.shape[0]) = std::pair(range, total);
    const auto find = [records = own.rows->records(), format = &own.format, i](int64_t place) {
      return format->elements(records[place], i);
    };
    const auto write = rows.add(table, 1, 0, {places, own.format.parts()[i].width, find});
    files[session_.devices().start].push_back({std::move(entry), checked(write, tensors[i].name), true});
  }
}

void Snapshot::add_mapped_rows(int64_t table, const std::function<int64_t(int64_t)>& id_at, Range range,
                               int64_t total) {
  const IndexedTable* own = session_.indexed()->find(table);
  const std::vector<StateTensor> tensors = state_tensors(own->table());
  for (size_t i = 0; i < tensors.size() && range.size() > 0; ++i) {
    ShardEntry entry{tensors[i].name, "F32", tensors[i].shape, whole_box(tensors[i].shape)};
    std::tie(entry.slice[0], entry.shape[0]) = std::pair(range, total);
    const auto write = [own, id_at, i, count = range.size()](const FloatSink& sink) {
      const int64_t width = own->format.parts()[i].width;
      std::vector<std::byte> record(own->format.bytes());
      std::vector<float> values;
      for (const Box& window : windows_of(whole_box({count, width}), kWindowBytes / 16)) {
        values.resize(window[0].size() * width);
        for (int64_t row = 0; row < window[0].size(); ++row) {
          own->read_mapped(id_at(window[0].start + row), record.data());
          own->format.elements(record.data(), i).read(0, std::span(values).subspan(row * width, width));
        }
        sink(values);
      }
    };
    files[session_.devices().start].push_back({std::move(entry), checked(write, tensors[i].name)});
  }
}

void Snapshot::add_row_numbers(const std::string& name, std::function<int64_t(int64_t)> id_at, Range range,
                               int64_t total) {
  if (range.size() == 0) return;
  const auto write = [id_at = std::move(id_at), count = range.size()](const Append& append) {
    constexpr int64_t kAtOnce = 1 << 16;
    for (int64_t first = 0; first < count; first += kAtOnce) {
      Sizes some(std::min(kAtOnce, count - first));
      for (int64_t i = 0; i < std::ssize(some); ++i) some[i] = id_at(first + i);
      append(bytes_in<int64_t>(some));
    }
  };
  files[session_.devices().start].push_back({{name, "I64", {total}, {range}}, write, true});
}

template <typename T>
void Snapshot::add_numbers(const std::string& name, std::vector<T> numbers) {
  if (numbers.empty() || session_.runtime().process() > 0) return;
  const Sizes shape = {std::ssize(numbers)};
  files[0].push_back({{name, sizeof(T) == 8 ? "I64" : "I32", shape, whole_box(shape)},
                      [numbers = std::move(numbers)](const Append& append) { append(bytes_in(std::span(numbers))); },
                      true});
}

RowSet& Snapshot::add_set(int64_t t, std::string keys) {
  const Table& table = model_.tables[t];
  RowSet& set = row_sets.emplace_back(RowSet{std::move(keys)});
  if (!table.keyed) set.rows = table.rows();
  for (const StateTensor& tensor : state_tensors(table))
    set.members.push_back({tensor.name, "F32", {tensor.shape.begin() + 1, tensor.shape.end()}});
  return set;
}

/// For the last of the `row_sets`. Returns the keys that it saves, in the order of their numbers' parts.
std::vector<NumberedKey> Snapshot::add_keys(RecentKeys& keys, const KeyTensors& names, int64_t parts,
                                            bool with_counts) {
  RowSet& set = row_sets.back();
  std::vector<std::vector<NumberedKey>> by_part(parts);
  for (const NumberedKey& key : keys.committed()) {
    if (changes_ == nullptr || key.last_seen > changes_->step) by_part[key.number % parts].push_back(key);
  }
  std::vector<NumberedKey> saved = std::move(by_part[0]);
  for (int64_t part = 1; part < parts; ++part)
    std::ranges::copy(std::exchange(by_part[part], {}), std::back_inserter(saved));
  add_numbers(names.keys, collect(saved, &NumberedKey::key));
  add_numbers(set.members.emplace_back(RowSet::Member{names.last_seen, "I32", {}}).name,
              collect(saved, &NumberedKey::last_seen));
  if (with_counts)
    add_numbers(set.members.emplace_back(RowSet::Member{names.counts, "I32", {}}).name,
                collect(saved, &NumberedKey::count));
  Sizes removed = changes_ != nullptr || starts_delta_ ? keys.take_removed() : Sizes{};
  if (changes_ != nullptr) add_numbers(set.removed = names.removed, std::move(removed));
  return saved;
}

void Snapshot::add_unknown(int64_t table, size_t number, int64_t device, Range columns, const RowElements& row) {
  const StateTensor tensor = unknown_tensors(model_.tables[table])[number];
  std::vector<float> values(columns.size());
  row.read(0, values);
  files[device].push_back({{tensor.name, "F32", tensor.shape, {columns}},
                           checked([values](const FloatSink& sink) { sink(values); }, tensor.name),
                           true});
}

void Snapshot::add_keyed(int64_t t, const Slices& slices) {
  IndexedTable& own = *session_.indexed()->find(t);
  const Table& table = model_.tables[t];
  const int64_t process = session_.runtime().process();
  if (const KeyTensors waiting(table.name, true); table.keyed->min_count > 1) {
    row_sets.push_back({waiting.keys});
    add_keys(own.keys->waiting, waiting, 1, true);
  }
  const KeyTensors live(table.name);
  add_set(t, live.keys);
  const int64_t count = own.rows ? session_.runtime().processes() : session_.compilation().plan().tables[t].row_parts;
  const Parts parts = into_parts(collect(add_keys(own.keys->live, live, count, false), &NumberedKey::number), count);
  if (own.rows) {
    const auto [range, total] = range_of(collect(parts, &RowList::size), process);
    if (own.mapped() != nullptr) {
      add_mapped_rows(t, [ids = parts[process]](int64_t i) { return ids[i]; }, range, total);
    } else {
      const Sizes places =
          collect(first_integers(range.size()), [&](int64_t i) { return own.rows->find(parts[process][i]); });
      add_host_rows(t, RowList(places), range, total);
    }
    for (size_t i = 0; i < own.format.parts().size() && process == own.rows->home_of(kUnknownRow); ++i)
      add_unknown(t, i, 0, {0, own.format.parts()[i].width}, own.format.elements(own.rows->records()[0], i));
    return;
  }
  const Names names = collect(state_tensors(table), &StateTensor::name);
  for (const std::shared_ptr<Slice>& slice : slices) {
    add_rows(t, slice, parts);
    if (slice->box[0].start == kUnknownRow)
      add_unknown(t, position_in(names, slice->tensor), slice->device, slice->columns(),
                  slice->row(kUnknownRow, Access::Read));
  }
}

void Snapshot::add_host_table(int64_t t) {
  const IndexedTable& own = *session_.indexed()->find(t);
  RowSet& set = add_set(t, RowSet::ids_of(model_.tables[t].name));
  for (size_t i = 0; i < set.members.size() && changes_ == nullptr; ++i) set.members[i].initial = own.format.initial[i];
  if (const MappedRows* mapped = own.mapped()) {
    // Every process has the whole file.
    const Range range{0, session_.runtime().process() == 0 ? mapped->count() : 0};
    const auto id_at = [mapped](int64_t i) { return mapped->row_at(i); };
    add_mapped_rows(t, id_at, range, mapped->count());
    return add_row_numbers(set.keys, id_at, range, mapped->count());
  }
  const RowList places =
      changes_ != nullptr ? RowList(changes_->rows_of(t, own.rows->size())) : RowList(Range{0, own.rows->size()});
  const Sizes counts =
      collect(share_numbers(session_.runtime(), {places.size()}), [](const Sizes& theirs) { return theirs[0]; });
  const auto [range, total] = range_of(counts, session_.runtime().process());
  add_host_rows(t, places, range, total);
  add_row_numbers(
      set.keys, [places, ids = own.rows->ids()](int64_t i) { return ids.as<int64_t>(places[i]); }, range, total);
}

void Snapshot::add_changed(int64_t t, const Slices& slices) {
  const Parts parts =
      into_parts(changes_->rows_of(t, model_.tables[t].rows()), session_.compilation().plan().tables[t].row_parts);
  Sizes ids;
  for (const RowList& part : parts) {
    for (int64_t i = 0; i < part.size(); ++i) ids.push_back(part[i]);
  }
  add_numbers(add_set(t, RowSet::ids_of(model_.tables[t].name)).keys, std::move(ids));
  for (const std::shared_ptr<Slice>& slice : slices) add_rows(t, slice, parts);
}

bool Snapshot::freeze() {
  int64_t bytes = 0;
  for (const auto& [device, arrays] : files) {
    for (const SavedArray& array : arrays) bytes += array.is_frozen ? 0 : bytes_in(array.entry);
  }
  if (greatest_of_all(session_.runtime(), {bytes > free_memory() / 4 ? 1 : 0})[0] > 0) return false;
  in_all_processes(session_.runtime(), [&] {
    for (auto& [device, arrays] : files) {
      for (SavedArray& array : arrays) {
        if (array.is_frozen) continue;
        const auto size = static_cast<size_t>(bytes_in(array.entry));
        const Pages copy = map_pages(bytes_in(array.entry));
        auto* next = reinterpret_cast<char*>(copy.get());
        array.write([&](std::string_view part) { next = std::ranges::copy(part, next).out; });
        array.write = [copy, size](const Append& append) { append({reinterpret_cast<const char*>(copy.get()), size}); };
      }
    }
  });
  return true;
}

}  // namespace shardwright
