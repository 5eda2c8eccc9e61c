#include "runtime/indexed/indexed_table.h"

#include "parallel/plan/host_bytes.h"

namespace shardwright {
namespace {

/// The programs count it as out of range, as they would the id.
constexpr int64_t kRowOutOfRange = -2;
constexpr size_t kRowsAhead = 12;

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
  if (place == KeyMap::kAbsent) format.initialize(id, rows->records()[place = rows->add(id)]);
  return place;
}

std::span<std::byte> IndexedTable::spare_record() {
  spare_.extend(++spares_);
  const std::span record(spare_[spares_ - 1], format.bytes());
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
  if (!rows) {
    for (const int64_t row : fresh) {
      moves.in.push_back({row, spare_record().data(), key_of(row)});
      format.initialize(key_of(row), moves.in.back().record);
    }
    return;
  }
  Sizes own, places;
  for (const int64_t id : fresh) {
    cache_->forget(id);
    if (is_here(id)) places.push_back(rows->add(own.emplace_back(id)));
  }
  if (on_change_) on_change_(number(), places);
  for (size_t i = 0; i < own.size(); ++i) format.initialize(key_of(own[i]), rows->records()[places[i]]);
}

void IndexedTable::send_out(const std::vector<CachedRow>& leaving) {
  Sizes places;
  for (size_t i = 0; i < leaving.size(); ++i) {
    if (i + kRowsAhead < leaving.size()) rows->prefetch(leaving[i + kRowsAhead].id);
    const auto [id, line] = leaving[i];
    std::byte* record = is_here(id) ? rows->records()[places.emplace_back(rows->find(id))] : nullptr;
    if (crosses(leaving[i])) record = crossing_out.emplace_back(Crossing{spare_record(), record}).record.data();
    if (record != nullptr) moves.out.push_back({line, record, id});
  }
  if (on_change_) on_change_(number(), places);
}

void IndexedTable::bring_in(const std::vector<CachedRow>& arriving, bool trains) {
  for (size_t i = 0; i < arriving.size(); ++i) {
    if (i + kRowsAhead < arriving.size()) rows->prefetch(arriving[i + kRowsAhead].id);
    const auto [id, line] = arriving[i];
    std::byte* record = nullptr;
    if (is_here(id)) {
      // A row takes its memory before its first update, so that a save never needs more.
      const int64_t place = trains ? touch(id) : rows->find(id);
      record = place == KeyMap::kAbsent ? spare_record().data() : rows->records()[place];
      if (place == KeyMap::kAbsent) format.initialize(id, record);
    }
    if (crosses(arriving[i])) {
      std::byte* own = crossing_in.emplace_back(Crossing{spare_record()}).record.data();
      if (record != nullptr) std::copy_n(record, format.bytes(), own);
      record = own;
    }
    if (record != nullptr) moves.in.push_back({line, record, table_.bfloat16 ? key_of(id) : 0});
  }
}

void IndexedTable::assign(std::span<int64_t> ids, std::optional<int64_t> step) {
  const bool trains = step && learns_;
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

std::byte* IndexedTable::record(int64_t id, Access access, MemoryGuard& guard) {
  if (access == Access::Write && !cache_->is_empty()) cache_.emplace(table_.cache_rows, std::ssize(process_of_part_));
  if (!is_here(id)) return nullptr;
  if (const int64_t place = rows->find(id); place != KeyMap::kAbsent) return rows->records()[place];
  if (access == Access::Read) {
    format.initialize(id, untouched_.data());
    return untouched_.data();
  }
  guard.require(most_growth(1));
  return rows->records()[touch(id)];
}

}  // namespace shardwright
