// Shuffling any number of samples in bounded memory.
//
// Each sample gets a random key from the seed, the epoch and its number in the files, and an epoch is the samples in
// the order of their keys. That order is thus the same whatever the buffer, which only says how many samples are kept
// in memory. The others wait in files without a name, sorted into buckets by their keys' first bits.
#pragma once

#include "data/transforms/encoder.h"

namespace shardwright {

class Shuffle {
 public:
  /// At least the first `needed` samples of the epoch will be given. Most of the others are not even kept.
  Shuffle(const Encoder& encoder, int64_t buffer, std::uint64_t seed, int64_t epoch, int64_t needed);
  Shuffle(const Shuffle&) = delete;
  Shuffle& operator=(const Shuffle&) = delete;
  ~Shuffle();

  /// All samples, in the files' order, before the first epoch.
  void add(const Samples& samples);

  /// Gives an epoch to `take`, in parts, for as long as that returns true. With `goes_on`, the next epoch is shuffled
  /// meanwhile, so the files are read only once. All samples must then be needed.
  void run_epoch(bool goes_on, const std::function<bool(const Samples&)>& take);

 private:
  class Pile;

  std::unique_ptr<Pile> new_pile(int64_t epoch) const;

  const Encoder& encoder_;
  int64_t buffer_;
  std::uint64_t seed_;
  int64_t epoch_, needed_, record_bytes_;
  std::unique_ptr<Pile> pile_;
  int64_t rows_ = 0;
  Sizes counts_;      ///< Of the samples that are kept, by their keys' first bits. Later keys are not needed.
  int64_t kept_ = 0;  ///< Their sum.
};

}  // namespace shardwright
