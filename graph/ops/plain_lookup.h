// What a lookup means, as plain loops over a whole table. Only the reference evaluator uses it.
#pragma once

#include <vector>

#include "graph/reference/evaluate.h"

namespace shardwright {

struct LookupGradients {
  Array table;  ///< Sparse: a row for every entry that counts, in order.
  Array weights;
};

/// A table's element, as it is read.
double quantized(double value, const std::optional<Quantization>& quantization);

class PlainLookup {
 public:
  PlainLookup(const Evaluation& evaluation, const Node& lookup);

  Array result() const;
  LookupGradients gradients(const Array& cotangent) const;
  /// The sum, over the entries that count, of the magnitudes of the gain times the result's cotangent.
  double gradient_magnitude(const Array& cotangent) const;
  /// How near a `max` came to a tie, or a row's norm to `max_norm`.
  double nearest_kink() const;
  /// Entries that would count, had their id or field id been in range.
  int64_t out_of_range() const { return out_of_range_; }

 private:
  struct Entry {
    int64_t position;  ///< Among the ids.
    int64_t id;
    double weight;
    double norm;   ///< Of the stored row.
    double scale;  ///< What `max_norm` multiplies the row by.
  };
  using Bag = std::vector<Entry>;

  /// After quantization.
  double stored(const Entry& entry, int64_t column) const;
  double weighted(const Entry& entry, int64_t column) const {
    return entry.weight * entry.scale * stored(entry, column);
  }
  double divisor(const Bag& bag) const;
  double pool(const Bag& bag, int64_t column) const;

  attributes::Lookup lookup_;
  const std::vector<double>& table_;
  int64_t width_;
  int64_t entries_;
  int64_t out_of_range_ = 0;
  std::vector<Bag> bags_;  ///< One for each row of the result.
  /// Likewise, the entries whose weight is 0. They do not count, and each weight gets the gradient that it has next to
  /// 0.
  std::vector<Bag> idle_;
};

}  // namespace shardwright
