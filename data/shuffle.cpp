#include "data/shuffle.h"

#include <array>
#include <cstring>

#include "support/scratch_file.h"

namespace shardwright {
namespace {

constexpr int kBucketBits = 6;
constexpr int kCountedBits = 16;
constexpr int64_t kRowsOfAPart = 1024;

/// What stands before a sample's inputs in its record.
struct RecordHead {
  std::uint64_t number;
  Origin origin;
};

RecordHead head_of(const std::byte* record) {
  RecordHead head{};
  std::memcpy(&head, record, sizeof head);
  return head;
}

/// No two are equal.
std::uint64_t nth_word(std::uint64_t seed, std::uint64_t n) { return scrambled(seed + (n + 1) * 0x9E3779B97F4A7C15); }

/// Runs `work`, and says what a scratch file that fails was for.
void with_scratch(int64_t rows, int64_t record_bytes, const std::function<void()>& work) try {
  work();
} catch (const Error& error) {
  if (error.kind() != ErrorKind::WriteFailed) throw;
  fail(error.kind(), error.place(),
       "{}. --shuffle keeps the samples there that its buffer cannot hold, which for the {} so far take {}; set TMPDIR "
       "to a folder with room, or raise --shuffle-buffer until all fit in memory",
       error.message(), format_count(rows), format_bytes(static_cast<double>(rows * record_bytes)));
}

}  // namespace

/// Records whose keys agree in their first `known_bits`. It takes them in any order, and gives them in that of the
/// keys.
class Shuffle::Pile {
 public:
  using Take = std::function<bool(const std::byte* record)>;

  Pile(int64_t record_bytes, int64_t buffer, std::uint64_t salt, int known_bits)
      : record_bytes_(record_bytes), buffer_(buffer), salt_(salt), known_bits_(known_bits) {}

  std::uint64_t key_of(std::uint64_t number) const { return nth_word(salt_, number); }

  void add(const std::byte* record) {
    if (held_++ == buffer_) {
      put_aside();
      held_ = 1;
    }
    Bucket& bucket = buckets_[key_of(head_of(record).number) << known_bits_ >> (64 - kBucketBits)];
    bucket.held.insert(bucket.held.end(), record, record + record_bytes_);
  }

  /// Memory and disk are given back bucket by bucket.
  bool drain(const Take& take) {
    if (std::ranges::any_of(buckets_, [](const Bucket& bucket) { return bucket.file != nullptr; })) {
      put_aside();
      for (Bucket& bucket : buckets_) bucket.held.shrink_to_fit();
    }
    return std::ranges::all_of(buckets_, [&](Bucket& bucket) { return drain(std::move(bucket), take); });
  }

 private:
  struct Bucket {
    std::vector<std::byte> held;
    std::unique_ptr<ScratchFile> file;
  };

  void put_aside() {
    for (Bucket& bucket : buckets_) {
      if (bucket.held.empty()) continue;
      if (!bucket.file) bucket.file = std::make_unique<ScratchFile>();
      bucket.file->append(bucket.held);
      bucket.held.clear();
    }
  }

  bool drain(Bucket bucket, const Take& take) const {
    const int64_t bytes = bucket.file ? bucket.file->size() : 0;
    if (bytes / record_bytes_ > buffer_) {
      Pile finer(record_bytes_, buffer_, salt_, known_bits_ + kBucketBits);
      for (int64_t done = 0; done < bytes; done += std::ssize(bucket.held)) {
        bucket.held.resize(std::min(std::min(buffer_, kRowsOfAPart) * record_bytes_, bytes - done));
        bucket.file->read(done, bucket.held);
        for (size_t at = 0; at < bucket.held.size(); at += record_bytes_) finer.add(&bucket.held[at]);
      }
      bucket = {};
      return finer.drain(take);
    }
    if (bucket.file) {
      bucket.held.resize(bytes);
      bucket.file->read(0, bucket.held);
      bucket.file.reset();
    }
    std::vector<std::pair<std::uint64_t, const std::byte*>> order;
    for (size_t at = 0; at < bucket.held.size(); at += record_bytes_)
      order.emplace_back(key_of(head_of(&bucket.held[at]).number), &bucket.held[at]);
    std::ranges::sort(order, {}, [](const auto& entry) { return entry.first; });
    return std::ranges::all_of(order, [&](const auto& entry) { return take(entry.second); });
  }

  int64_t record_bytes_, buffer_;
  std::uint64_t salt_;
  int known_bits_;
  std::array<Bucket, 1 << kBucketBits> buckets_;
  int64_t held_ = 0;
};

Shuffle::Shuffle(const Encoder& encoder, int64_t buffer, std::uint64_t seed, int64_t epoch, int64_t needed)
    : encoder_(encoder),
      buffer_(buffer),
      seed_(seed),
      epoch_(epoch),
      needed_(needed),
      record_bytes_(static_cast<int64_t>(sizeof(RecordHead)) + encoder.room(0).batch.row_bytes()),
      pile_(new_pile(epoch)),
      counts_(1 << kCountedBits) {}

Shuffle::~Shuffle() = default;

std::unique_ptr<Shuffle::Pile> Shuffle::new_pile(int64_t epoch) const {
  return std::make_unique<Pile>(record_bytes_, buffer_, nth_word(scrambled(seed_), epoch), 0);
}

void Shuffle::add(const Samples& samples) {
  std::vector<std::byte> record(record_bytes_);
  with_scratch(rows_ + samples.batch.samples, record_bytes_, [&] {
    for (int64_t row = 0; row < samples.batch.samples; ++row) {
      const RecordHead head{static_cast<std::uint64_t>(rows_++), samples.origins[row]};
      const size_t lead = pile_->key_of(head.number) >> (64 - kCountedBits);
      if (lead >= counts_.size()) continue;
      ++counts_[lead];
      for (++kept_; kept_ - counts_.back() >= needed_; counts_.pop_back()) kept_ -= counts_.back();
      std::memcpy(record.data(), &head, sizeof head);
      samples.batch.pack_row(row, record.data() + sizeof head);
      pile_->add(record.data());
    }
  });
}

void Shuffle::run_epoch(bool goes_on, const std::function<bool(const Samples&)>& take) {
  const std::unique_ptr<Pile> pile = std::exchange(pile_, new_pile(++epoch_));
  Samples part = encoder_.room(std::min({kRowsOfAPart, buffer_, rows_}));
  int64_t left = kept_;
  with_scratch(rows_, record_bytes_, [&] {
    pile->drain([&](const std::byte* record) {
      if (goes_on) pile_->add(record);
      part.origins.push_back(head_of(record).origin);
      part.batch.unpack_row(record + sizeof(RecordHead), part.batch.samples++);
      if (--left > 0 && part.batch.samples < part.batch.rows()) return true;
      const bool is_wanted = take(part);
      part.batch.samples = 0;
      part.origins.clear();
      return is_wanted && left > 0;
    });
  });
}

}  // namespace shardwright
