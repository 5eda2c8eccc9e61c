#include "runtime/indexed/indexed_table.h"

#include <tbb/parallel_for.h>

#include "parallel/plan/host_bytes.h"

namespace shardwright {
namespace {

/// The programs count it as out of range, as they would the id.
constexpr int64_t kRowOutOfRange = -2;

}  // namespace

IndexedTable::IndexedTable(const Compilation& compilation, int64_t number, const Runtime& runtime,
                           const ChangeHandler& on_change)
    : format(compilation.model, compilation.model.tables[number]),
      moves{number, &format},
      table_(compilation.model.tables[number]),
      learns_(table_.learns()),
      process_(runtime.process()),
      on_change_(on_change),
      parts_of_(runtime.processes()),
      spare_(format.bytes(), kLargePage / format.bytes()),
      untouched_(format.bytes()) {
  if (table_.keyed) keys.emplace(*table_.keyed);
  if (table_.is_on_host()) {
    const Placement& placement = compilation.plan().tables[number];
    rows.emplace(format.bytes(), table_.all_rows(), runtime.processes(), keys.has_value());
    cache_.emplace(table_.cache_rows, placement.row_parts);
    const int64_t devices = compilation.devices(), each = devices / runtime.processes();
    for (int64_t cell = 0; cell < placement.cells(); ++cell) {
      const int64_t process = placement.device_of(cell, devices) / each;
      if (cell % placement.column_parts == 0) process_of_part_.push_back(process);
      if (process_of_part_.back() != process) process_of_part_.back() = -1;
    }
    for (int64_t part = 0; part < placement.row_parts; ++part) {
      if (process_of_part_[part] >= 0) parts_of_[process_of_part_[part]].push_back(part);
    }
    for (Sizes& parts : parts_of_) {
      if (parts.empty()) parts = first_integers(placement.row_parts);
    }
  }
  if (keys) start_rows({kUnknownRow});
}

int64_t IndexedTable::most_growth(int64_t ids) const {
  constexpr auto kOfAnId = static_cast<int64_t>(kIndexBytesOfARow + kIndexBytesOfAKey + kIndexBytesOfACachedRow);
  return ids * kOfAnId + std::min(ids, table_.all_rows() - (rows ? rows->size() : 0)) * format.bytes();
}

bool IndexedTable::crosses(const CachedRow& row) const {
  return parts_of_.size() > 1 && process_of_part_[row.line % std::ssize(process_of_part_)] != rows->home_of(row.id);
}

int64_t IndexedTable::key_of(int64_t id) const {
  if (!keys) return id;
  return id == kUnknownRow ? -1 : keys->live[id].key;
}

int64_t IndexedTable::touch(int64_t id) {
  int64_t place = rows->find(id);
  if (place == KeyMap::kAbsent) blank_.push_back({id, rows->records()[place = rows->add(id)]});
  return place;
}

void IndexedTable::fill_blanks() {
  constexpr size_t kRowsOfATask = 512;
  tbb::parallel_for(tbb::blocked_range<size_t>(0, blank_.size(), kRowsOfATask), [&](const auto& some) {
    for (const Blank& blank : std::span(blank_).subspan(some.begin(), some.size()))
      blank.is_mapped ? read_mapped(blank.id, blank.record) : format.initialize(blank.id, blank.record);
  });
  blank_.clear();
}

void IndexedTable::read_mapped(int64_t id, std::byte* record) const {
  thread_local std::vector<float> values;
  values.resize(format.parts()[0].width);
  // Keys are restored in ascending order, and numbered from 1.
  mapped_->read(keys ? id - 1 : id, values);
  format.elements(record, 0).write(0, values);
  if (format.parts().size() > 1) format.initialize(key_of(id), record, 1);
}

void IndexedTable::copy_mapped_rows(MemoryGuard& guard) {
  const int64_t count = mapped_->count(), at_once = ceil_div(16 * kLargePage, format.bytes());
  for (int64_t first = 0; first < count; first += at_once) {
    const int64_t stop = std::min(first + at_once, count);
    guard.require(most_growth(stop - first));
    for (int64_t i = first; i < stop; ++i) {
      const int64_t id = mapped_->row_at(i) + (keys ? 1 : 0);
      // An earlier attempt may have run out of memory.
      if (is_here(id) && (keys || rows->find(id) == KeyMap::kAbsent))
        blank_.push_back({id, rows->records()[rows->add(id)], true});
    }
    fill_blanks();
  }
  mapped_ = nullptr;
}

std::span<std::byte> IndexedTable::spare_record() {
  spare_.extend(++spares_);
  return {spare_[spares_ - 1], static_cast<size_t>(format.bytes())};
}

std::span<std::byte> IndexedTable::cleared_record() {
  const std::span record = spare_record();
  std::ranges::fill(record, std::byte{0});
  return record;
}

void IndexedTable::forget_moves() {
  moves.out.clear();
  moves.in.clear();
  crossing_out.clear();
  crossing_in.clear();
  spares_ = 0;
}

void IndexedTable::start_rows(const Sizes& fresh) {
  Sizes places;
  for (const int64_t id : fresh) {
    if (!rows) {
      moves.in.push_back({id, spare_record().data(), key_of(id)});
      blank_.push_back({key_of(id), moves.in.back().record});
      continue;
    }
    cache_->forget(id);
    if (is_here(id) && !is_mapped(id))
      blank_.push_back({key_of(id), rows->records()[places.emplace_back(rows->add(id))]});
  }
  if (rows && on_change_) on_change_(number(), places);
  fill_blanks();
}

void IndexedTable::send_out(const std::vector<CachedRow>& leaving) {
  Sizes places = rows->find_all(collect(leaving, &CachedRow::id));
  for (size_t i = 0; i < leaving.size(); ++i) {
    const auto [id, line] = leaving[i];
    if (!is_here(id)) places[i] = KeyMap::kAbsent;
    std::byte* record = is_here(id) ? rows->records()[places[i]] : nullptr;
    if (crosses(leaving[i])) record = crossing_out.emplace_back(Crossing{cleared_record(), record}).record.data();
    if (record != nullptr) moves.out.push_back({line, record, id});
  }
  if (on_change_) on_change_(number(), places);
}

void IndexedTable::bring_in(const std::vector<CachedRow>& arriving, bool trains) {
  const Sizes places = rows->find_all(collect(arriving, &CachedRow::id));
  std::vector<std::byte*> records(arriving.size());
  for (size_t i = 0; i < arriving.size(); ++i) {
    const int64_t id = arriving[i].id;
    if (!is_here(id)) continue;
    // A row takes its memory before its first update, so that a save never needs more.
    if (!is_mapped(id) && (places[i] != KeyMap::kAbsent || trains)) {
      records[i] = rows->records()[places[i] != KeyMap::kAbsent ? places[i] : touch(id)];
    } else {
      blank_.push_back({id, records[i] = spare_record().data(), is_mapped(id)});
    }
  }
  fill_blanks();
  for (size_t i = 0; i < arriving.size(); ++i) {
    if (crosses(arriving[i])) {
      std::byte* own = crossing_in.emplace_back(Crossing{cleared_record()}).record.data();
      if (records[i] != nullptr) std::copy_n(records[i], format.bytes(), own);
      records[i] = own;
    }
    if (records[i] != nullptr)
      moves.in.push_back({arriving[i].line, records[i], table_.bfloat16 ? key_of(arriving[i].id) : 0});
  }
}

void IndexedTable::assign(std::span<int64_t> ids, std::optional<int64_t> step) {
  const bool trains = step && learns_;
  ensure(!trains || !mapped_, "a table whose rows are mapped is trained");
  if (step) open_.emplace_back();
  if (!keys) {
    for (int64_t& id : ids) id = id == -1 || (id >= 0 && id < table_.shape[0]) ? id : kRowOutOfRange;
  } else if (trains) {
    start_rows(keys->begin_step(*step, ids));
  } else {
    keys->look_up(ids);
  }
  if (!cache_) {
    if (trains && on_change_) on_change_(number(), ids);
    return;
  }
  const CacheMoves found =
      cache_->assign(ids, trains, [&](int64_t id) -> const Sizes& { return parts_of_[rows->home_of(id)]; });
  for (const int64_t id : found.newly_changed) {
    if (is_here(id)) touch(id);
  }
  fill_blanks();
  send_out(found.leaving);
  bring_in(found.arriving, trains);
  if (step) open_.back() = {found.ids - std::ssize(found.arriving), std::ssize(found.arriving)};
}

void IndexedTable::commit() {
  if (keys && learns_) keys->commit();
  cache_counts = {cache_counts.hits + open_.front().hits, cache_counts.misses + open_.front().misses};
  open_.pop_front();
}

void IndexedTable::undo() {
  if (keys && learns_) keys->undo();
  open_.pop_back();
}

void IndexedTable::write_back() {
  if (cache_) send_out(cache_->take_changed(!open_.empty()));
}

void IndexedTable::empty_cache() {
  if (!cache_->is_empty()) cache_.emplace(table_.cache_rows, std::ssize(process_of_part_));
}

std::byte* IndexedTable::record(int64_t id, Access access, MemoryGuard& guard) {
  if (access == Access::Write) empty_cache();
  if (access == Access::Write && is_mapped(id)) copy_mapped_rows(guard);
  if (!is_here(id)) return nullptr;
  if (is_mapped(id)) {
    read_mapped(id, untouched_.data());
    return untouched_.data();
  }
  if (const int64_t place = rows->find(id); place != KeyMap::kAbsent) return rows->records()[place];
  if (access == Access::Read) {
    format.initialize(id, untouched_.data());
    return untouched_.data();
  }
  guard.require(most_growth(1));
  const int64_t place = touch(id);
  fill_blanks();
  return rows->records()[place];
}

}  // namespace shardwright
