#include "data/ranking.h"

#include <tbb/parallel_for.h>

#include <bit>
#include <cmath>
#include <map>
#include <span>

namespace shardwright {
namespace {

/// Each query is ranked among the distinct items of this many samples.
constexpr size_t kRecallWindow = 10'000;

bool are_finite(std::span<const double> values) {
  return std::ranges::all_of(values, [](double value) { return std::isfinite(value); });
}

class RankJudge : public Judge {
 public:
  explicit RankJudge(Sizes cuts) : cuts_(std::move(cuts)), hits_(cuts_.size()), gains_(cuts_.size()) {}

  std::optional<int64_t> add(const Judged& batch) override {
    for (const double rank : batch.operands[0]) {
      count_ += rank != 0 ? 1 : 0;
      if (rank <= 0) continue;
      reciprocals_ += 1 / rank;
      for (size_t k = 0; k < cuts_.size(); ++k) {
        if (rank > static_cast<double>(cuts_[k])) continue;
        ++hits_[k];
        gains_[k] += 1 / std::log2(rank + 1);
      }
    }
    return std::nullopt;
  }

  Metrics finish() override {
    Metrics metrics;
    for (size_t k = 0; k < cuts_.size(); ++k)
      metrics.emplace_back(fmt::format("recall@{}", cuts_[k]), hits_[k] / count_);
    for (size_t k = 0; k < cuts_.size(); ++k)
      metrics.emplace_back(fmt::format("ndcg@{}", cuts_[k]), gains_[k] / count_);
    metrics.emplace_back("mrr", reciprocals_ / count_);
    return metrics;
  }

 private:
  Sizes cuts_;
  std::vector<double> hits_, gains_;
  double reciprocals_ = 0, count_ = 0;
};

/// Items are told apart by their ids, of which -1 is padding, or without those by their marks and vectors.
class HeldOutJudge : public Judge {
 public:
  HeldOutJudge(size_t width, bool has_ids, Sizes cuts)
      : width_(width), has_ids_(has_ids), cuts_(std::move(cuts)), hits_(cuts_.size()) {}

  std::optional<int64_t> add(const Judged& batch) override {
    const Operands& operands = batch.operands;
    const size_t count = operands[0].size() / width_;
    for (size_t i = 0; i < count; ++i) {
      if (has_ids_ && batch.ids[i] == -1) continue;
      const std::span query(&operands[0][i * width_], width_), item(&operands[1][i * width_], width_);
      if (!are_finite(query) || !are_finite(item)) return batch.sample_of(i, count);
      const auto [found, is_new] =
          numbers_.emplace(has_ids_ ? Key{static_cast<std::uint64_t>(batch.ids[i]), {}}
                                    : Key{batch.marks.empty() ? 0 : batch.marks[i], rounded(item)},
                           numbers_.size());
      if (is_new) items_.insert(items_.end(), item.begin(), item.end());
      queries_.insert(queries_.end(), query.begin(), query.end());
      own_.push_back(found->second);
      if (own_.size() == kRecallWindow) rank_window();
    }
    return std::nullopt;
  }

  Metrics finish() override {
    rank_window();
    Metrics metrics;
    for (size_t k = 0; k < cuts_.size(); ++k)
      metrics.emplace_back(fmt::format("held_out_recall@{}", cuts_[k]), hits_[k] / count_);
    metrics.emplace_back("candidates", candidates_ / count_);
    return metrics;
  }

 private:
  using Key = std::pair<std::uint64_t, std::vector<double>>;

  static std::vector<double> rounded(std::span<const double> item) {
    return collect(item, [](double value) -> double {
      return std::bit_cast<float>(std::bit_cast<std::uint32_t>(static_cast<float>(value)) & ~0xfffU);
    });
  }

  void rank_window() {
    // Items that nothing tells apart have collapsed, and each sample's is then taken for another.
    const size_t copies = !has_ids_ && numbers_.size() == 1 ? own_.size() : 1;
    std::vector<double> ahead(own_.size()), tied(own_.size());
    tbb::parallel_for(size_t{0}, own_.size(), [&](size_t q) {
      const auto score = [&](size_t item) {
        return std::transform_reduce(&items_[item * width_], &items_[item * width_] + width_, &queries_[q * width_],
                                     0.0F);
      };
      const float own = score(own_[q]);
      size_t better = 0, equal = copies;
      for (size_t item = 0; item < numbers_.size(); ++item) {
        const float other = score(item);
        if (item != own_[q] && !(other < own)) ++(other == own ? equal : better);
      }
      ahead[q] = static_cast<double>(better);
      tied[q] = static_cast<double>(equal);
    });
    for (size_t k = 0; k < cuts_.size(); ++k) {
      for (size_t q = 0; q < own_.size(); ++q)
        hits_[k] += std::clamp((static_cast<double>(cuts_[k]) - ahead[q]) / tied[q], 0.0, 1.0);
    }
    count_ += static_cast<double>(own_.size());
    candidates_ += static_cast<double>(own_.size() * numbers_.size() * copies);
    numbers_.clear();
    own_.clear();
    items_.clear();
    queries_.clear();
  }

  size_t width_;
  bool has_ids_;
  Sizes cuts_;
  std::vector<double> hits_;
  double count_ = 0, candidates_ = 0;
  std::map<Key, size_t> numbers_;
  std::vector<size_t> own_;
  std::vector<float> items_, queries_;
};

}  // namespace

std::unique_ptr<Judge> judge_of_ranks(const Sizes& cuts) { return std::make_unique<RankJudge>(cuts); }

std::unique_ptr<Judge> judge_among_held_out(size_t width, bool has_ids, const Sizes& cuts) {
  return std::make_unique<HeldOutJudge>(width, has_ids, cuts);
}

}  // namespace shardwright
