#include "run/training/periodic_saves.h"

namespace shardwright {

void PeriodicSaves::listen() {
  session_.on_change = nullptr;
  if (!changes_ && !writer_) return;
  session_.on_change = [this](int64_t table, std::span<const int64_t> rows) {
    if (changes_ && !session_.compilation().model.tables[table].keyed) changes_->note(table, rows);
    if (writer_) writer_->rows().keep(table, rows);
  };
}

void PeriodicSaves::save(const Attachments& attachments, const RunPosition& run, bool goes_on) {
  const Clock::time_point start = Clock::now();
  finish();
  // Rows that a cache writes back now belong to this checkpoint.
  if (session_.indexed() != nullptr) session_.indexed()->write_back();
  const std::optional<ChangeLog> changes = std::exchange(changes_, std::nullopt);
  deltas_ = changes ? deltas_ + 1 : 0;
  CheckpointOptions options{folder_ ? folder_->path_of(session_.steps_done) : Path(), attachments, run};
  if (changes) std::tie(options.parent, options.changes) = std::pair(last_, &*changes);
  options.starts_delta = deltas_ < options_.deltas.value_or(0);
  if (goes_on && options_.keep && folder_) options.on_saved = [this] { folder_->keep_last(*options_.keep); };
  if (options.starts_delta) changes_.emplace(session_.compilation().model, session_.steps_done);
  is_beside_training_ = goes_on;
  at_place(options_.save->string(), [&] {
    writer_.emplace(session_, std::move(options));
    if (goes_on && writer_->freeze()) writer_->start_in_background();
  });
  listen();
  goes_on ? poll() : finish();
  if (goes_on) result_.save_wait_seconds += seconds_since(start);
}

void PeriodicSaves::poll() {
  if (writer_ && writer_->is_written()) finish();
}

void PeriodicSaves::finish() {
  if (!writer_) return;
  const SavedCheckpoint saved = at_place(options_.save->string(), [&] { return writer_->finish(); });
  last_ = {saved.path.filename().string(), saved.checksum};
  result_.saved = saved.path;
  result_.save_seconds = saved.seconds;
  if (is_beside_training_) result_.background_save_seconds += saved.seconds;
  result_.save_wait_seconds += writer_->rows().kept_seconds();
  writer_.reset();
  listen();
}

}  // namespace shardwright
