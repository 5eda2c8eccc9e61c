#include "data/metrics.h"

#include <tbb/parallel_for.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

namespace shardwright {
namespace {

using Operands = std::vector<std::vector<double>>;

/// Each query is ranked among the distinct items of this many samples.
constexpr size_t kRecallWindow = 10'000;

/// That of example i of `count`. A weight may stand for several examples in a row.
double weight_of(const Operands& operands, size_t i, size_t count) {
  return operands.size() > 2 ? operands[2][i / (count / operands[2].size())] : 1;
}

class BinaryJudge : public Judge {
 public:
  void add(const Operands& operands) override {
    for (size_t i = 0; i < operands[0].size(); ++i) {
      const double logit = operands[0][i], label = operands[1][i], weight = weight_of(operands, i, operands[0].size());
      auc_.add(static_cast<float>(logit), weight * label, weight * (1 - label));
      loss_ += weight * (std::max(logit, 0.0) - logit * label + std::log1p(std::exp(-std::abs(logit))));
      predicted_ += weight / (1 + std::exp(-logit));
      positive_ += weight * label;
      weight_ += weight;
    }
  }
  Metrics finish() override {
    return {{"auc", std::isnan(loss_) ? NAN : auc_.value()},
            {"log_loss", loss_ / weight_},
            {"calibration", predicted_ / positive_}};
  }

 private:
  Auc auc_;
  double loss_ = 0, predicted_ = 0, positive_ = 0, weight_ = 0;
};

class ErrorJudge : public Judge {
 public:
  void add(const Operands& operands) override {
    for (size_t i = 0; i < operands[0].size(); ++i) {
      const double error = operands[0][i] - operands[1][i], weight = weight_of(operands, i, operands[0].size());
      squares_ += weight * error * error;
      magnitudes_ += weight * std::abs(error);
      weight_ += weight;
    }
  }
  Metrics finish() override { return {{"mse", squares_ / weight_}, {"mae", magnitudes_ / weight_}}; }

 private:
  double squares_ = 0, magnitudes_ = 0, weight_ = 0;
};

class ClassJudge : public Judge {
 public:
  explicit ClassJudge(size_t classes) : classes_(classes) {}

  void add(const Operands& operands) override {
    const size_t count = operands[0].size() / classes_;
    for (size_t i = 0; i < count; ++i) {
      const std::span logits(&operands[0][i * classes_], classes_);
      const auto best = std::ranges::max_element(logits);
      double total = 0;
      for (const double logit : logits) total += std::exp(logit - *best);
      for (size_t c = 0; c < classes_; ++c) {
        const double share = operands[1].size() > count ? operands[1][i * classes_ + c]
                                                        : (operands[1][i] == static_cast<double>(c) ? 1 : 0);
        if (share == 0) continue;
        const double weight = share * weight_of(operands, i, count);
        loss_ += weight * (*best + std::log(total) - logits[c]);
        right_ += &logits[c] == &*best ? weight : 0;
        weight_ += weight;
      }
    }
  }
  Metrics finish() override { return {{"accuracy", right_ / weight_}, {"log_loss", loss_ / weight_}}; }

 private:
  size_t classes_;
  double loss_ = 0, right_ = 0, weight_ = 0;
};

/// Items are told apart by their ids, or without those by their vectors. A tie counts against the query.
class RecallJudge : public Judge {
 public:
  RecallJudge(size_t width, std::optional<size_t> ids, Sizes cuts)
      : width_(width), ids_(ids), cuts_(std::move(cuts)), hits_(cuts_.size()) {}

  void add(const Operands& operands) override {
    for (size_t i = 0; i < operands[0].size() / width_; ++i) {
      const std::span item(&operands[1][i * width_], width_);
      const auto [found, is_new] =
          numbers_.emplace(ids_ ? std::vector{operands[*ids_][i]} : rounded(item), numbers_.size());
      if (is_new) items_.insert(items_.end(), item.begin(), item.end());
      queries_.insert(queries_.end(), &operands[0][i * width_], &operands[0][i * width_] + width_);
      own_.push_back(found->second);
      if (own_.size() == kRecallWindow) rank_window();
    }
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
  static std::vector<double> rounded(std::span<const double> item) {
    std::vector<double> key;
    for (const double value : item)
      key.push_back(std::isnan(value)
                        ? 0
                        : std::bit_cast<float>(std::bit_cast<std::uint32_t>(static_cast<float>(value)) & ~0xfffU));
    return key;
  }

  void rank_window() {
    Sizes ahead(own_.size());
    tbb::parallel_for(size_t{0}, own_.size(), [&](size_t q) {
      const auto score = [&](size_t item) {
        return std::transform_reduce(&items_[item * width_], &items_[item * width_] + width_, &queries_[q * width_],
                                     0.0F);
      };
      const float own = score(own_[q]);
      for (size_t item = 0; item < numbers_.size(); ++item) ahead[q] += item == own_[q] || score(item) < own ? 0 : 1;
    });
    for (size_t k = 0; k < cuts_.size(); ++k)
      hits_[k] += static_cast<double>(std::ranges::count_if(ahead, [&](int64_t rank) { return rank < cuts_[k]; }));
    count_ += static_cast<double>(own_.size());
    candidates_ += static_cast<double>(own_.size() * numbers_.size());
    numbers_.clear();
    own_.clear();
    items_.clear();
    queries_.clear();
  }

  size_t width_;
  std::optional<size_t> ids_;  ///< The operand.
  Sizes cuts_;
  std::vector<double> hits_;
  double count_ = 0, candidates_ = 0;
  std::map<std::vector<double>, size_t> numbers_;
  std::vector<size_t> own_;
  std::vector<float> items_, queries_;
};

}  // namespace

std::unique_ptr<Judge> make_judge(const Model& model, const LossNode& loss, const Sizes& recall_at) {
  std::optional<size_t> integers;
  for (size_t i = 0; i < loss.operands.size(); ++i) {
    const TensorType& type = model.graph[loss.operands[i].node].type;
    if (!type.has_batch_first() || type.batch_axes() > 1) return nullptr;
    if (i > 1 && type.dtype != DType::Float32) integers = i;
  }
  if (loss.operands.size() < 2) return nullptr;
  const int64_t width = model.graph[loss.operands[0].node].type.dims.back().size;
  if (loss.op == "bce_with_logits") return std::make_unique<BinaryJudge>();
  if (loss.op == "mse") return std::make_unique<ErrorJudge>();
  if (loss.op == "softmax_cross_entropy") return std::make_unique<ClassJudge>(width);
  return loss.op == "in_batch_softmax" ? std::make_unique<RecallJudge>(width, integers, recall_at) : nullptr;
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
