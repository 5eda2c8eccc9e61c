#include "serving/batcher.h"

namespace shardwright::serving {
namespace {

/// About what it costs to launch a batch at all.
constexpr int64_t kRowsOfALaunch = 32;

/// Of the cheapest batches for so many rows: their cost in rows, and the rows of the first.
std::pair<int64_t, int64_t> cheapest_cover(const Sizes& sizes, int64_t rows) {
  const auto above = std::ranges::lower_bound(sizes, rows);
  const std::pair at_once(*above + kRowsOfALaunch, rows);
  if (above == sizes.begin() || *above == rows) return at_once;
  const int64_t below = above[-1];
  const int64_t whole = (rows - 1) / below;
  const int64_t in_parts = whole * (below + kRowsOfALaunch) + cheapest_cover(sizes, rows - whole * below).first;
  return in_parts < at_once.first ? std::pair(in_parts, below) : at_once;
}

}  // namespace

int64_t rows_for_next_batch(const Sizes& sizes, int64_t waiting) {
  return waiting >= sizes.back() ? sizes.back() : cheapest_cover(sizes, waiting).second;
}

void Batcher::score(Job& job) {
  if (job.inputs.samples == 0) return;
  Waiting own{&job};
  std::unique_lock lock(mutex_);
  queue_.push_back(&own);
  own.woken.wait(lock, [&] { return own.is_done || queue_.front() == &own; });
  while (!own.is_done) run_batch(lock);
  lock.unlock();
  if (job.fault) std::rethrow_exception(job.fault);
}

int64_t Batcher::jobs() const {
  const std::scoped_lock lock(mutex_);
  return std::ssize(queue_);
}

void Batcher::run_batch(std::unique_lock<std::mutex>& lock) {
  int64_t waiting = 0;
  for (size_t i = 0; i < (joins_ ? queue_.size() : 1) && waiting < sizes_.back(); ++i) waiting += queue_[i]->left();
  batch_.clear();
  for (int64_t room = rows_for_next_batch(sizes_, waiting); room > 0; room -= batch_.back().count) {
    const Waiting& next = *queue_[batch_.size()];
    batch_.push_back({next.job, next.scored, std::min(room, next.left())});
  }

  lock.unlock();
  try {
    run_(batch_);
  } catch (...) {
    for (const JobRows& rows : batch_) rows.job->fault = std::current_exception();
  }
  lock.lock();

  // Only the last can have rows left.
  size_t done = 0;
  for (const JobRows& rows : batch_) {
    Waiting& each = *queue_[done];
    each.scored += rows.count;
    each.is_done = each.left() == 0 || each.job->fault;
    done += each.is_done ? 1 : 0;
  }
  // The devices are idle until the next thread wakes, so that goes first.
  if (done < queue_.size()) queue_[done]->woken.notify_one();
  for (; done > 0; --done) {
    queue_.front()->woken.notify_one();
    queue_.pop_front();
  }
}

}  // namespace shardwright::serving
