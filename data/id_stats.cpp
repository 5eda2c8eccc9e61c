#include "data/id_stats.h"

#include <cmath>

#include "parallel/tables/demand.h"

namespace shardwright {
namespace {

constexpr int64_t kHotCandidates = 1024;
constexpr size_t kHottest = 10;
/// Ids are counted by their remainder for this, which most numbers of row parts divide.
constexpr int64_t kCycle = 960;

double ratio(int64_t part, int64_t whole) {
  return whole == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
}

double fit_zipf(double draws, int64_t rows, double distinct) {
  double low = 0, high = 8;
  for (int i = 0; i < 30 && draws > 0; ++i)
    (expected_distinct(draws, rows, (low + high) / 2) > distinct ? low : high) = (low + high) / 2;
  return std::round(low * 1000) / 1000;
}

}  // namespace

IdMeter::IdMeter(const Model& model, int64_t input, const InputUse& use)
    : input_(input),
      rows_(use.keys.value_or(*use.limit)),
      has_keys_(use.keys),
      batch_(model.batch),
      frequent_(kHotCandidates),
      by_remainder_(kCycle) {
  const TensorType& type = model.input_type(input);
  length_ = type.rank() > 1 ? type.dims.back().size : 1;
}

void IdMeter::add(const Batch& batch) {
  Sizes ids;
  for (int64_t sample = 0; sample < batch.samples; ++sample) {
    for (int64_t first = 0; first < batch.width(input_); first += length_, ++bags_) {
      const int64_t before = std::ssize(ids);
      for (int64_t place = first; place < first + length_; ++place) {
        const int64_t id = batch.integer(input_, sample, place);
        if (has_keys_ ? id != -1 : id >= 0 && id < rows_) {
          ids.push_back(id);
        } else if (id != -1) {
          ++out_of_range_;
        }
      }
      longest_ = std::max(longest_, std::ssize(ids) - before);
    }
  }
  ids_ += std::ssize(ids);
  const bool counts = batch.samples == batch_ || batches_ == 0;
  std::ranges::sort(ids);
  for (auto first = ids.begin(); first != ids.end();) {
    const auto last = std::find_if(first, ids.end(), [&](int64_t id) { return id != *first; });
    frequent_.add(*first, last - first);
    if (!has_keys_) by_remainder_[*first % kCycle] += counts ? 1 : 0;
    batch_distinct_ += counts ? 1 : 0;
    first = last;
  }
  batch_ids_ += counts ? std::ssize(ids) : 0;
  batches_ += counts ? 1 : 0;
}

std::optional<BusiestOwner> IdMeter::find_overload() const {
  const double distinct = ratio(batch_distinct_, batches_);
  std::optional<BusiestOwner> worst;
  for (const int64_t parts : {2, 3, 4, 5, 6, 8, 10, 12, 16, 32, 64}) {
    Sizes loads(parts);
    for (int64_t remainder = 0; remainder < kCycle; ++remainder) loads[remainder % parts] += by_remainder_[remainder];
    const auto most = std::ranges::max_element(loads);
    const double share = ratio(*most, batch_distinct_), excess = share * static_cast<double>(parts);
    // Few ids are uneven by chance, and a multiple of the pattern's own period is no worse than it.
    const double chance = 1 + 5 * std::sqrt(static_cast<double>(parts) / distinct);
    if (excess > std::max({1.5, chance, worst ? 1.4 * worst->share * static_cast<double>(worst->parts) : 0}) &&
        distinct >= 4 * static_cast<double>(parts))
      worst = {parts, most - loads.begin(), share};
  }
  return worst;
}

MeasuredIds IdMeter::finish() const {
  MeasuredIds measured{ratio(ids_, bags_), longest_, ratio(batch_ids_, batches_), ratio(batch_distinct_, batches_)};
  measured.zipf = fit_zipf(measured.ids_per_batch, rows_, measured.distinct_per_batch);
  for (const auto& [id, count] : frequent_.ranked()) {
    if (measured.hottest.size() < kHottest) measured.hottest.emplace_back(id, ratio(count, ids_));
  }
  measured.out_of_range = out_of_range_;
  measured.overloaded = find_overload();
  return measured;
}

}  // namespace shardwright
