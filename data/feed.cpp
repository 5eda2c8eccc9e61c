#include "data/feed.h"

#include "data/shuffle.h"
#include "support/interrupt.h"

namespace shardwright {
namespace {

constexpr size_t kBatchesAhead = 3;
constexpr std::chrono::milliseconds kPatience(50);

/// Cuts one epoch after another into batches.
class Batcher {
 public:
  Batcher(const Encoder& encoder, const FeedOptions& options, std::function<bool(FedBatch)> push,
          const std::atomic<bool>& stopped)
      : encoder_(encoder),
        options_(options),
        push_(std::move(push)),
        stopped_(stopped),
        batch_{encoder.room(encoder.batch_rows())},
        tally_(std::make_shared<Tally>(encoder.data().unused())),
        epoch_(options.first_epoch) {}

  Tally run() {
    try {
      while (epoch_ < options_.epochs && run_epoch()) ++epoch_;
      return *tally_;
    } catch (const Error&) {
      if (wanted_ && is_full()) send(false);
      throw;
    }
  }

 private:
  bool is_full() const { return batch_.samples.batch.samples == encoder_.data().model().batch; }
  bool is_wanted() const { return wanted_ && !stopped_; }

  /// Of this epoch, with those that are passed over and the one that shows that it goes on.
  int64_t samples_needed() const {
    if (!options_.batches) return kInt64Max;
    return (epoch_ == options_.first_epoch ? options_.first_sample : 0) +
           (*options_.batches - sent_) * encoder_.data().model().batch + 1;
  }

  /// Whether any of these rows of the epoch is in this process's share of a batch.
  bool is_needed(int64_t first, int64_t count) const {
    if (!options_.share || options_.shuffle_buffer > 0) return true;
    const int64_t batch = encoder_.data().model().batch;
    const int64_t start = (epoch_ == options_.first_epoch ? options_.first_sample : 0) + options_.share->start;
    const int64_t past_start = ((first - start) % batch + batch) % batch;
    return past_start < options_.share->size() || past_start + count > batch;
  }

  bool run_epoch() {
    rows_out_ = 0;
    if (options_.shuffle_buffer > 0 && epoch_ == options_.first_epoch)
      shuffle_.emplace(encoder_, options_.shuffle_buffer, options_.seed, epoch_, samples_needed());
    if (!shuffle_ || epoch_ == options_.first_epoch) read_files();
    if (!is_wanted()) return false;
    epoch_rows_ = static_cast<double>(rows_in_);
    if (shuffle_) {
      shuffle_->run_epoch(epoch_ + 1 < options_.epochs && samples_needed() > rows_in_, [this](const Samples& samples) {
        add(samples, 0, samples.batch.samples);
        return is_wanted();
      });
    }
    if (is_wanted() && batch_.samples.batch.samples > 0) send(true);
    return is_wanted() && rows_in_ > 0;
  }

  void read_files() {
    rows_in_ = 0;
    encoder_.data().scan(
        [this](Chunk chunk) {
          Samples samples = encoder_.encode(chunk);
          chunk.columns.clear();
          chunk.storage = nullptr;
          return [this, samples = std::move(samples), chunk = std::move(chunk)] {
            take(samples, chunk);
            return is_wanted();
          };
        },
        [this](int64_t first, int64_t count) { return is_needed(first, count); });
  }

  void take(const Samples& samples, const Chunk& chunk) {
    const int64_t rows = samples.batch.samples;
    rows_in_ += rows;
    if (epoch_ == options_.first_epoch) {
      const auto tally = std::make_shared<Tally>(*tally_);
      tally->merge(chunk.tally);
      tally_ = tally;
      if (rows > 0) epoch_rows_ = static_cast<double>(rows_in_) / std::max(chunk.done, 1e-9);
    }
    if (chunk.kept) batch_.kept.push_back(chunk.kept);
    shuffle_ ? shuffle_->add(samples) : add(samples, 0, rows);
  }

  /// A full batch waits for the next sample, since only that shows that the epoch goes on.
  void add(const Samples& from, int64_t first, int64_t count) {
    if (const int64_t passed = std::min(count, options_.first_sample - rows_out_);
        epoch_ == options_.first_epoch && passed > 0) {
      rows_out_ += passed;
      first += passed;
      count -= passed;
    }
    while (count > 0 && wanted_) {
      if (is_full()) send(false);
      const int64_t part = std::min(count, encoder_.data().model().batch - batch_.samples.batch.samples);
      batch_.samples.append(from, first, part);
      first += part;
      count -= part;
    }
  }

  void send(bool ends_epoch) {
    rows_out_ += batch_.samples.batch.samples;
    batch_.epochs_done =
        static_cast<double>(epoch_) + (ends_epoch ? 1 : std::min(static_cast<double>(rows_out_) / epoch_rows_, 0.999));
    batch_.next_epoch = epoch_ + (ends_epoch ? 1 : 0);
    batch_.next_sample = ends_epoch ? 0 : rows_out_;
    batch_.tally = tally_;
    wanted_ = push_(std::exchange(batch_, {encoder_.room(encoder_.batch_rows())})) && ++sent_ != options_.batches;
  }

  const Encoder& encoder_;
  FeedOptions options_;
  std::function<bool(FedBatch)> push_;
  const std::atomic<bool>& stopped_;
  FedBatch batch_;
  std::optional<Shuffle> shuffle_;
  std::shared_ptr<const Tally> tally_;
  int64_t epoch_, rows_in_ = 0, rows_out_ = 0, sent_ = 0;
  double epoch_rows_ = 1;
  bool wanted_ = true;
};

}  // namespace

Feed::Feed(const Encoder& encoder, const FeedOptions& options)
    : producer_([this, &encoder, options] {
        std::exception_ptr fault;
        try {
          tally_ = Batcher(encoder, options, [this](FedBatch batch) { return push(std::move(batch)); }, stopped_).run();
        } catch (...) {
          fault = std::current_exception();
        }
        const std::scoped_lock lock(mutex_);
        fault_ = fault;
        ended_ = true;
        changed_.notify_all();
      }) {}

Feed::~Feed() {
  {
    const std::scoped_lock lock(mutex_);
    stopped_ = true;
  }
  changed_.notify_all();
  producer_.join();
}

bool Feed::push(FedBatch batch) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return stopped_ || ready_.size() < kBatchesAhead; });
  ready_.push_back(std::move(batch));
  changed_.notify_all();
  return !stopped_;
}

bool Feed::has_next() {
  std::unique_lock lock(mutex_);
  while (!changed_.wait_for(lock, kPatience, [&] { return ended_ || !ready_.empty(); })) {
    lock.unlock();
    allow_interrupt();
    lock.lock();
  }
  if (ready_.empty() && fault_) std::rethrow_exception(fault_);
  return !ready_.empty();
}

std::optional<FedBatch> Feed::next() {
  if (!has_next()) return std::nullopt;
  const std::scoped_lock lock(mutex_);
  FedBatch batch = std::move(ready_.front());
  ready_.pop_front();
  changed_.notify_all();
  return batch;
}

}  // namespace shardwright
