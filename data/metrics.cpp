#include "data/metrics.h"

#include <tbb/parallel_for.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <span>

namespace shardwright {
namespace {

using Operands = std::vector<std::vector<double>>;

/// Each query is ranked among the distinct items of this many samples.
constexpr size_t kRecallWindow = 10'000;

/// That of example i of `count`. A weight may stand for several examples in a row.
double weight_of(const Operands& operands, size_t i, size_t count) {
  return operands.size() > 2 ? operands[2][i / (count / operands[2].size())] : 1;
}

int64_t sample_of(const Judged& batch, size_t i, size_t count) {
  return static_cast<int64_t>(i / (count / batch.samples));
}

bool are_finite(std::span<const double> values) {
  return std::ranges::all_of(values, [](double value) { return std::isfinite(value); });
}

class BinaryJudge : public Judge {
 public:
  std::optional<int64_t> add(const Judged& batch) override {
    const Operands& operands = batch.operands;
    for (size_t i = 0; i < operands[0].size(); ++i) {
      const double logit = operands[0][i], label = operands[1][i], weight = weight_of(operands, i, operands[0].size());
      if (weight == 0) continue;
      if (!std::isfinite(logit + label + weight)) return sample_of(batch, i, operands[0].size());
      auc_.add(static_cast<float>(logit), weight * label, weight * (1 - label));
      loss_ += weight * (std::max(logit, 0.0) - logit * label + std::log1p(std::exp(-std::abs(logit))));
      predicted_ += weight / (1 + std::exp(-logit));
      positive_ += weight * label;
      weight_ += weight;
    }
    return std::nullopt;
  }
  Metrics finish() override {
    return {{"auc", auc_.value()}, {"log_loss", loss_ / weight_}, {"calibration", predicted_ / positive_}};
  }

 private:
  Auc auc_;
  double loss_ = 0, predicted_ = 0, positive_ = 0, weight_ = 0;
};

class ErrorJudge : public Judge {
 public:
  std::optional<int64_t> add(const Judged& batch) override {
    const Operands& operands = batch.operands;
    for (size_t i = 0; i < operands[0].size(); ++i) {
      const double error = operands[0][i] - operands[1][i], weight = weight_of(operands, i, operands[0].size());
      if (weight == 0) continue;
      if (!std::isfinite(error + weight)) return sample_of(batch, i, operands[0].size());
      squares_ += weight * error * error;
      magnitudes_ += weight * std::abs(error);
      weight_ += weight;
    }
    return std::nullopt;
  }
  Metrics finish() override { return {{"mse", squares_ / weight_}, {"mae", magnitudes_ / weight_}}; }

 private:
  double squares_ = 0, magnitudes_ = 0, weight_ = 0;
};

class ClassJudge : public Judge {
 public:
  explicit ClassJudge(size_t classes) : classes_(classes) {}

  std::optional<int64_t> add(const Judged& batch) override {
    const Operands& operands = batch.operands;
    const size_t count = operands[0].size() / classes_;
    for (size_t i = 0; i < count; ++i) {
      const std::span logits(&operands[0][i * classes_], classes_);
      const double best = *std::ranges::max_element(logits);
      const auto tied = static_cast<double>(std::ranges::count(logits, best));
      double total = 0;
      for (const double logit : logits) total += std::exp(logit - best);
      for (size_t c = 0; c < classes_; ++c) {
        const double share = operands[1].size() > count ? operands[1][i * classes_ + c]
                                                        : (operands[1][i] == static_cast<double>(c) ? 1 : 0);
        const double weight = share == 0 ? 0 : share * weight_of(operands, i, count);
        if (weight == 0) continue;
        // A logit of minus infinity only rules its class out.
        if (!std::isfinite(total + weight)) return sample_of(batch, i, count);
        loss_ += weight * (best + std::log(total) - logits[c]);
        right_ += logits[c] == best ? weight / tied : 0;
        weight_ += weight;
      }
    }
    return std::nullopt;
  }
  Metrics finish() override { return {{"accuracy", right_ / weight_}, {"log_loss", loss_ / weight_}}; }

 private:
  size_t classes_;
  double loss_ = 0, right_ = 0, weight_ = 0;
};

/// Items are told apart by their ids, of which -1 is padding, or without those by their marks and vectors.
class RecallJudge : public Judge {
 public:
  RecallJudge(size_t width, bool has_ids, Sizes cuts)
      : width_(width), has_ids_(has_ids), cuts_(std::move(cuts)), hits_(cuts_.size()) {}

  std::optional<int64_t> add(const Judged& batch) override {
    const Operands& operands = batch.operands;
    const size_t count = operands[0].size() / width_;
    for (size_t i = 0; i < count; ++i) {
      if (has_ids_ && batch.ids[i] == -1) continue;
      const std::span query(&operands[0][i * width_], width_), item(&operands[1][i * width_], width_);
      if (!are_finite(query) || !are_finite(item)) return sample_of(batch, i, count);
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
      metrics.emplace_back(fmt::format("recall@{}", cuts_[k]), hits_[k] / count_);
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

std::unique_ptr<Judge> make_judge(const Model& model, const LossNode& loss, const Sizes& recall_at) {
  bool has_ids = false;
  for (size_t i = 0; i < loss.operands.size(); ++i) {
    const TensorType& type = model.graph[loss.operands[i].node].type;
    if (!type.has_batch_first() || type.batch_axes() > 1) return nullptr;
    has_ids = has_ids || (i > 1 && type.dtype != DType::Float32);
  }
  if (loss.operands.size() < 2) return nullptr;
  const int64_t width = model.graph[loss.operands[0].node].type.dims.back().size;
  if (loss.op == "bce_with_logits") return std::make_unique<BinaryJudge>();
  if (loss.op == "mse") return std::make_unique<ErrorJudge>();
  if (loss.op == "softmax_cross_entropy") return std::make_unique<ClassJudge>(width);
  return loss.op == "in_batch_softmax" ? std::make_unique<RecallJudge>(width, has_ids, recall_at) : nullptr;
}

void Auc::add(float score, double positive, double negative) {
  // A key that is ordered as the scores are, with one for both zeros.
  const auto bits = std::bit_cast<std::uint32_t>(score + 0.0F);
  bins_.push_back({(bits >> 31 == 1 ? ~bits : bits | 1U << 31) >> dropped_bits_, positive, negative});
  if (bins_.size() == 2 * capacity_) merge_bins();
}

void Auc::merge_bins() {
  std::ranges::sort(bins_, {}, &Bin::key);
  while (true) {
    size_t count = 0;
    for (const Bin bin : bins_) {
      if (count == 0 || bins_[count - 1].key != bin.key) bins_[count++] = {bin.key, 0, 0};
      bins_[count - 1].positive += bin.positive;
      bins_[count - 1].negative += bin.negative;
    }
    bins_.resize(count);
    if (count <= capacity_) return;
    ++dropped_bits_;
    for (Bin& bin : bins_) bin.key >>= 1;
  }
}

double Auc::value() {
  merge_bins();
  double area = 0, positive = 0, negative = 0;
  for (const Bin& bin : bins_) {
    area += bin.positive * (negative + bin.negative / 2);
    positive += bin.positive;
    negative += bin.negative;
  }
  return area / (positive * negative);
}

}  // namespace shardwright
