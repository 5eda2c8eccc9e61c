// Joining the requests that wait into batches, with no timer and no thread of its own.
//
// The thread of the oldest request drives the devices until its own rows are scored, and fills each batch up with the
// rows of those behind it. So a request that finds the devices free never changes threads.
#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <span>

#include "arrays/batch.h"

namespace shardwright::serving {

/// One request's rows, and what becomes of them.
struct Job {
  Batch inputs;
  std::vector<std::vector<char>> outputs = {};
  std::exception_ptr fault = {};
};

/// Some of a job's rows, within one batch.
struct JobRows {
  Job* job;
  int64_t first;
  int64_t count;
};

/// How many of the rows that wait go into the next batch. It is less than all where several small batches cost less
/// than the filler of a large one: with the sizes 32, 128 and 512, it takes 100 of 100, and 128 of 150.
int64_t rows_for_next_batch(const Sizes& sizes, int64_t waiting);

class Batcher {
 public:
  /// Scores one batch, and gives each job its outputs or a fault. What it throws is the fault of all.
  using Run = std::function<void(std::span<const JobRows>)>;

  /// `sizes` ascend. Unless it `joins`, a batch has the rows of one job only.
  Batcher(Sizes sizes, bool joins, Run run) : sizes_(std::move(sizes)), joins_(joins), run_(std::move(run)) {
    batch_.reserve(joins ? sizes_.back() : 1);
  }

  /// Returns when the job has all its outputs, or throws its fault. Jobs are served in the order in which they come.
  void score(Job& job);
  int64_t jobs() const;

 private:
  struct Waiting {
    Job* job;
    int64_t scored = 0;
    bool is_done = false;
    std::condition_variable woken = {};

    int64_t left() const { return job->inputs.samples - scored; }
  };

  void run_batch(std::unique_lock<std::mutex>& lock);

  Sizes sizes_;
  bool joins_;
  Run run_;
  mutable std::mutex mutex_;
  std::deque<Waiting*> queue_;
  std::vector<JobRows> batch_;  ///< It never grows, since a driver that threw would leave the others waiting.
};

}  // namespace shardwright::serving
