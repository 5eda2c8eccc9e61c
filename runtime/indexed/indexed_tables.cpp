#include "runtime/indexed/indexed_tables.h"

#include <tbb/parallel_for_each.h>

#include "runtime/processes.h"
#include "runtime/session.h"
#include "shardwright/interrupt.h"

namespace shardwright {

OpenStep::~OpenStep() {
  const std::shared_ptr<IndexedTables> all = tables_.lock();
  for (; all && !all->open_.empty() && all->open_.back() >= serial_; all->open_.pop_back()) {
    for (IndexedTable& table : all->tables_) table.undo();
  }
}

void OpenStep::commit() {
  const std::shared_ptr<IndexedTables> all = std::exchange(tables_, {}).lock();
  ensure(all && !all->open_.empty() && all->open_.front() == serial_, "steps are committed out of order");
  for (IndexedTable& table : all->tables_) table.commit();
  all->open_.pop_front();
}

IndexedTables::IndexedTables(DeviceSession& session) : session_(session), mover_(make_mover(session)) {
  const Compilation& compilation = session.compilation();
  for (int64_t t = 0; t < std::ssize(compilation.model.tables); ++t) {
    by_number_.push_back(compilation.model.tables[t].is_indexed()
                             ? &tables_.emplace_back(compilation, t, session.runtime(), session.on_change)
                             : nullptr);
  }
}

std::pair<Runtime::Handles, std::shared_ptr<OpenStep>> IndexedTables::prepare(const Port& port, const Batch& batch) {
  settle();
  ids_.read(batch, port.ids, session_.batch_rows(), session_.runtime());
  in_all_processes(session_.runtime(), [&] {
    check_mapped_rows();
    int64_t bytes = 0;
    for (const IndexedTable& table : tables_) bytes += table.most_growth(std::ssize(ids_.of(table.number())));
    guard_.require(bytes);
  });
  std::optional<int64_t> step;
  std::shared_ptr<OpenStep> opened;
  if (port.index == 1) {
    ensure(open_.size() < 2, "too many steps are in flight");
    step = session_.steps_done + std::ssize(open_) + 1;
  }
  has_moves_ = true;
  tbb::parallel_for_each(tables_, [&](IndexedTable& table) { table.assign(ids_.of(table.number()), step); });
  if (step) opened = std::make_shared<OpenStep>(weak_from_this(), open_.emplace_back(++serials_));
  ids_.write_own(own_rows_);
  const auto of_device = [&](int64_t device) {
    return &own_rows_[(device - session_.devices().start) * port.type.elements()];
  };
  return {session_.upload(port.type, of_device), opened};
}

void IndexedTables::share(std::vector<Crossing> IndexedTable::* crossings) {
  std::string own;
  for (const IndexedTable& table : tables_) {
    for (const Crossing& row : table.*crossings)
      own.append(reinterpret_cast<const char*>(row.record.data()), row.record.size());
  }
  if (own.empty()) return;
  // Each byte is 0 in all processes but those that know it.
  for (const std::string& theirs : session_.runtime().share(own))
    std::ranges::transform(own, theirs, own.begin(), std::bit_or<char>());
  const auto* next = reinterpret_cast<const std::byte*>(own.data());
  for (const IndexedTable& table : tables_) {
    for (const auto& [record, home] : table.*crossings)
      std::copy_n(std::exchange(next, next + record.size()), record.size(), home != nullptr ? home : record.data());
  }
}

void IndexedTables::move_rows() {
  if (has_failed_)
    fail(ErrorKind::Backend, "", "rows were lost on their way to or from the devices; go on from a checkpoint");
  if (!std::exchange(has_moves_, false)) return;
  const InterruptScope uninterrupted({});
  try {
    exchange_rows();
  } catch (...) {
    has_failed_ = true;
    throw;
  }
}

void IndexedTables::exchange_rows() {
  share(&IndexedTable::crossing_in);
  std::vector<TableMoves> moves;
  for (IndexedTable& table : tables_) {
    if (!table.moves.in.empty() || !table.moves.out.empty()) moves.push_back(std::move(table.moves));
  }
  if (session_.runtime().processes() > 1) {
    mover_->move(moves);
    mover_->settle();
    share(&IndexedTable::crossing_out);
  } else if (!moves.empty()) {
    mover_->move(moves);
  }
  for (IndexedTable& table : tables_) table.forget_moves();
}

void IndexedTables::settle() {
  move_rows();
  mover_->settle();
}

void IndexedTables::check_mapped_rows() const {
  if (check_mapped && std::ranges::any_of(tables_, [](const IndexedTable& table) { return table.mapped() != nullptr; }))
    check_mapped();
}

void IndexedTables::write_back() {
  check_mapped_rows();
  settle();
  for (IndexedTable& table : tables_) table.write_back();
  has_moves_ = true;
  settle();
}

void IndexedTables::restore_keys(int64_t number, const std::vector<SeenKey>& live,
                                 const std::vector<SeenKey>& waiting) {
  IndexedTable& table = *find(number);
  const int64_t at_once = ceil_div(16 * kLargePage, table.format.bytes());
  const auto require = [&](int64_t ids) {
    in_all_processes(session_.runtime(), [&] { guard_.require(table.most_growth(ids)); });
  };
  for (int64_t first = 0; first < std::ssize(live); first += at_once) {
    const auto some = std::span(live).subspan(first, std::min(at_once, std::ssize(live) - first));
    require(std::ssize(some));
    table.start_rows(collect(some, [&](const SeenKey& key) { return table.keys->live.restore(key); }));
    has_moves_ = true;
    settle();
  }
  for (int64_t i = 0; i < std::ssize(waiting); ++i) {
    if (i % at_once == 0) require(at_once);
    table.keys->waiting.restore(waiting[i]);
  }
}

TableCounts IndexedTables::counts() const {
  TableCounts counts;
  for (const IndexedTable& table : tables_) {
    if (table.rows) counts.cache[table.table().name] = table.cache_counts;
    if (table.keys) counts.keys[table.table().name] = table.keys->counts();
  }
  return counts;
}

}  // namespace shardwright
