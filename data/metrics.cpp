#include "data/metrics.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <span>

#include "data/ranking.h"

namespace shardwright {
namespace {

/// That of example i of `count`. A weight may stand for several examples in a row.
double weight_of(const Operands& operands, size_t i, size_t count) {
  return operands.size() > 2 ? operands[2][i / (count / operands[2].size())] : 1;
}

/// The mean of each group's own AUC, weighted by its samples. A group with one class has none, and is left out.
class GroupedAuc {
 public:
  void add(std::uint64_t group, float score, double positive, double negative) {
    samples_.push_back({group, score, static_cast<float>(positive), static_cast<float>(negative)});
  }

  double value() {
    std::ranges::sort(samples_, {}, &Sample::group);
    double total = 0, weights = 0;
    for (auto next = samples_.begin(); next != samples_.end();) {
      Auc auc;
      double weight = 0;
      for (const std::uint64_t group = next->group; next != samples_.end() && next->group == group; ++next) {
        auc.add(next->score, next->positive, next->negative);
        weight += next->positive + next->negative;
      }
      const double own = auc.value();
      if (std::isnan(own)) continue;
      total += weight * own;
      weights += weight;
    }
    return total / weights;
  }

 private:
  struct Sample {
    std::uint64_t group;
    float score, positive, negative;
  };

  std::vector<Sample> samples_;
};

/// What a binary loss makes of one score.
struct BinaryOutcome {
  double probability;
  double loss;
};

BinaryOutcome outcome_of_logit(double logit, double label) {
  return {1 / (1 + std::exp(-logit)), std::max(logit, 0.0) - logit * label + std::log1p(std::exp(-std::abs(logit)))};
}

/// The logarithms are cut off as those of `bce` are.
BinaryOutcome outcome_of_probability(double p, double label) {
  return {p, -label * std::max(std::log(p), -100.0) - (1 - label) * std::max(std::log1p(-p), -100.0)};
}

class BinaryJudge : public Judge {
 public:
  using OutcomeOf = BinaryOutcome (*)(double score, double label);

  BinaryJudge(OutcomeOf outcome_of, bool has_groups)
      : outcome_of_(outcome_of), by_group_(has_groups ? std::optional<GroupedAuc>(std::in_place) : std::nullopt) {}

  std::optional<int64_t> add(const Judged& batch) override {
    const Operands& operands = batch.operands;
    for (size_t i = 0; i < operands[0].size(); ++i) {
      const double score = operands[0][i], label = operands[1][i], weight = weight_of(operands, i, operands[0].size());
      if (weight == 0) continue;
      const BinaryOutcome outcome = outcome_of_(score, label);
      if (!std::isfinite(score + outcome.loss + weight)) return batch.sample_of(i, operands[0].size());
      auc_.add(static_cast<float>(score), weight * label, weight * (1 - label));
      if (by_group_)
        by_group_->add(batch.groups[batch.sample_of(i, operands[0].size())], static_cast<float>(score), weight * label,
                       weight * (1 - label));
      loss_ += weight * outcome.loss;
      predicted_ += weight * outcome.probability;
      positive_ += weight * label;
      weight_ += weight;
    }
    return std::nullopt;
  }
  Metrics finish() override {
    Metrics metrics = {{"auc", auc_.value()}, {"log_loss", loss_ / weight_}, {"calibration", predicted_ / positive_}};
    if (by_group_) metrics.emplace_back("grouped_auc", by_group_->value());
    return metrics;
  }

 private:
  OutcomeOf outcome_of_;
  Auc auc_;
  std::optional<GroupedAuc> by_group_;
  double loss_ = 0, predicted_ = 0, positive_ = 0, weight_ = 0;
};

class ErrorJudge : public Judge {
 public:
  std::optional<int64_t> add(const Judged& batch) override {
    const Operands& operands = batch.operands;
    for (size_t i = 0; i < operands[0].size(); ++i) {
      const double error = operands[0][i] - operands[1][i], weight = weight_of(operands, i, operands[0].size());
      if (weight == 0) continue;
      if (!std::isfinite(error + weight)) return batch.sample_of(i, operands[0].size());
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
        if (!std::isfinite(total + weight)) return batch.sample_of(i, count);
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

/// Of the pairs of a positive and a negative.
class PairJudge : public Judge {
 public:
  std::optional<int64_t> add(const Judged& batch) override {
    const Operands& operands = batch.operands;
    const size_t count = operands[1].size(), negatives = count / operands[0].size();
    for (size_t i = 0; i < count; ++i) {
      const double margin = operands[0][i / negatives] - operands[1][i], weight = weight_of(operands, i, count);
      if (weight == 0) continue;
      if (!std::isfinite(margin + weight)) return batch.sample_of(i, count);
      right_ += margin > 0 ? weight : 0;
      weight_ += weight;
    }
    return std::nullopt;
  }
  Metrics finish() override { return {{"pair_accuracy", right_ / weight_}}; }

 private:
  double right_ = 0, weight_ = 0;
};

}  // namespace

std::unique_ptr<Judge> make_judge(const Model& model, const LossNode& loss, const Sizes& recall_at, bool has_groups) {
  if (loss.rank) return judge_of_ranks(recall_at);
  bool has_ids = false;
  for (size_t i = 0; i < loss.operands.size(); ++i) {
    const TensorType& type = model.graph[loss.operands[i].node].type;
    if (!type.has_batch_first() || type.batch_axes() > 1) return nullptr;
    has_ids = has_ids || (i > 1 && type.dtype != DType::Float32);
  }
  if (loss.operands.size() < 2) return nullptr;
  const int64_t width = model.graph[loss.operands[0].node].type.dims.back().size;
  if (loss.op == "bce_with_logits") return std::make_unique<BinaryJudge>(outcome_of_logit, has_groups);
  if (loss.op == "bce") return std::make_unique<BinaryJudge>(outcome_of_probability, has_groups);
  if (loss.op == "bpr") return std::make_unique<PairJudge>();
  if (loss.op == "mse") return std::make_unique<ErrorJudge>();
  if (loss.op == "softmax_cross_entropy") return std::make_unique<ClassJudge>(width);
  return loss.op == "in_batch_softmax" ? judge_among_held_out(width, has_ids, recall_at) : nullptr;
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
