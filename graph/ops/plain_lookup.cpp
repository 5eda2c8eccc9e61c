#include "graph/ops/plain_lookup.h"

#include <algorithm>
#include <cmath>

namespace shardwright {

PlainLookup::PlainLookup(const Evaluation& evaluation, const Node& lookup)
    : lookup_(lookup.get<attributes::Lookup>()),
      table_(evaluation[lookup.inputs[0]].values),
      width_(lookup.type.dims.back().size),
      entries_(std::ssize(evaluation[lookup.inputs[1]].values)),
      bags_(lookup.type.elements() / width_),
      idle_(bags_.size()) {
  const TensorType& ids = evaluation.graph()[lookup.inputs[1]].type;
  const int64_t length = lookup_.pooling == Pooling::None ? 1 : ids.dims.back().size;
  const auto operand = [&](size_t index, int64_t position) {
    return evaluation[lookup.inputs[index]].values[position];
  };
  const auto within = [](double value, int64_t limit) { return value >= 0 && value < static_cast<double>(limit); };

  const std::vector<double>& rows = evaluation.ids_of(lookup).values;
  int64_t seen = 0;
  const int64_t real =
      ids.has_batch() && !lookup_.takes_filler ? evaluation.samples() * ids.sample_elements() : entries_;
  for (int64_t position = 0; position < real; ++position) {
    if (position % length == 0) seen = 0;
    const double id = rows[position];
    const double weight = lookup_.weighted ? operand(2, position) : 1;
    const double field = lookup_.pooling == Pooling::Fields ? operand(3, position) : 0;
    if (id == -1) continue;
    if (!within(id, std::ssize(table_) / width_) || !within(field, lookup_.places)) {
      out_of_range_ += weight == 0 ? 0 : 1;
      continue;
    }
    const int64_t place = lookup_.pooling == Pooling::Sequence ? seen : static_cast<int64_t>(field);
    seen += weight == 0 ? 0 : 1;
    if (place >= lookup_.places) continue;

    Entry entry{position, static_cast<int64_t>(id), weight, 0, 1};
    for (int64_t column = 0; column < width_; ++column) entry.norm += std::pow(stored(entry, column), 2);
    entry.norm = std::sqrt(entry.norm);
    if (lookup_.max_norm > 0) entry.scale = lookup_.max_norm / std::max(entry.norm, lookup_.max_norm);
    (weight == 0 ? idle_ : bags_)[position / length * lookup_.places + place].push_back(entry);
  }
}

double PlainLookup::stored(const Entry& entry, int64_t column) const {
  return quantized(table_[entry.id * width_ + column], lookup_.quantization);
}

double quantized(double value, const std::optional<Quantization>& quantization) {
  if (!quantization || std::isnan(value)) return value;
  // The level is found in float32, as on a device, or a value near the middle of two could go the other way.
  const Quantization& levels = *quantization;
  const float above = std::clamp(static_cast<float>(value), levels.lower, levels.upper) - levels.lower;
  return std::floor(static_cast<double>(above * levels.levels_per_unit()) + 0.5) * levels.spacing() + levels.lower;
}

double PlainLookup::divisor(const Bag& bag) const {
  if (lookup_.combiner != Combiner::Mean && lookup_.combiner != Combiner::Sqrtn) return 1;
  double total = 0;
  for (const Entry& entry : bag)
    total += lookup_.combiner == Combiner::Mean ? std::abs(entry.weight) : entry.weight * entry.weight;
  return lookup_.combiner == Combiner::Mean ? total : std::sqrt(total);
}

double PlainLookup::pool(const Bag& bag, int64_t column) const {
  if (bag.empty()) return 0;
  double total = weighted(bag[0], column);
  for (size_t i = 1; i < bag.size(); ++i) {
    const double value = weighted(bag[i], column);
    total = lookup_.combiner == Combiner::Max ? std::max(total, value) : total + value;
  }
  return total / divisor(bag);
}

Array PlainLookup::result() const {
  Array result;
  for (const Bag& bag : bags_) {
    for (int64_t column = 0; column < width_; ++column) result.values.push_back(pool(bag, column));
  }
  return result;
}

double PlainLookup::nearest_kink() const {
  const std::vector<double> pooled = result().values;
  std::vector<double> from_winner, from_limit;
  for (int64_t index = 0; index < std::ssize(bags_); ++index) {
    for (const Entry& entry : bags_[index]) {
      if (lookup_.max_norm > 0) from_limit.push_back(entry.norm - lookup_.max_norm);
      for (int64_t column = 0; column < width_ && lookup_.combiner == Combiner::Max; ++column) {
        from_winner.push_back(pooled[index * width_ + column] - weighted(entry, column));
      }
    }
  }
  return std::min(nearest_gap(from_winner, pooled), nearest_gap(from_limit, {lookup_.max_norm}));
}

double PlainLookup::gradient_magnitude(const Array& cotangent) const {
  double total = 0;
  for (int64_t index = 0; index < std::ssize(bags_); ++index) {
    if (bags_[index].empty()) continue;
    double gains = 0;
    for (const Entry& entry : bags_[index]) gains += std::abs(entry.weight);
    gains /= divisor(bags_[index]);
    for (int64_t column = 0; column < width_; ++column)
      total += gains * std::abs(cotangent.values[index * width_ + column]);
  }
  return total;
}

LookupGradients PlainLookup::gradients(const Array& cotangent) const {
  LookupGradients result{{}, {std::vector<double>(entries_)}};
  std::vector<double> pooled(width_);
  std::vector<double> share(width_);  // The cotangent of a weighted row that contributes.
  std::vector<double> row(width_);
  for (int64_t index = 0; index < std::ssize(bags_); ++index) {
    const Bag& bag = bags_[index];
    const bool takes_max = lookup_.combiner == Combiner::Max;
    const double divided_by = divisor(bag);
    double of_divisor = 0;
    for (int64_t column = 0; column < width_ && !bag.empty(); ++column) {
      pooled[column] = pool(bag, column);
      const auto wins = [&](const Entry& entry) { return weighted(entry, column) == pooled[column]; };
      const double sharers = takes_max ? static_cast<double>(std::count_if(bag.begin(), bag.end(), wins)) : divided_by;
      share[column] = cotangent.values[index * width_ + column] / sharers;
      of_divisor -= share[column] * pooled[column];
    }
    for (const Entry& entry : idle_[index]) {
      for (int64_t column = 0; column < width_; ++column) {
        if (takes_max && !bag.empty() && pooled[column] > 0) continue;
        result.weights.values[entry.position] += cotangent.values[index * width_ + column] * entry.scale *
                                                 stored(entry, column) / (bag.empty() ? 1 : divided_by);
      }
    }
    for (const Entry& entry : bag) {
      double along_row = 0;
      for (int64_t column = 0; column < width_; ++column) {
        row[column] = takes_max && weighted(entry, column) != pooled[column] ? 0 : share[column];
        along_row += row[column] * stored(entry, column);
      }
      double& of_weight = result.weights.values[entry.position];
      of_weight = along_row * entry.scale;
      if (lookup_.combiner == Combiner::Mean) of_weight += of_divisor * std::copysign(1.0, entry.weight);
      if (lookup_.combiner == Combiner::Sqrtn) of_weight += of_divisor * entry.weight / divided_by;

      if (!lookup_.touches) continue;
      // A clipped row has a fixed length, so the part of the gradient along it drops out.
      const double radial = entry.scale < 1 ? along_row / (entry.norm * entry.norm) : 0;
      result.table.ids.push_back(entry.id);
      for (int64_t column = 0; column < width_; ++column) {
        result.table.values.push_back(entry.weight * entry.scale * (row[column] - radial * stored(entry, column)));
      }
    }
  }
  return result;
}

}  // namespace shardwright
