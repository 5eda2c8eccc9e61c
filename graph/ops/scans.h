// What the primitives that read a table whole have in common, and their meaning as plain loops.
#pragma once

#include <span>

#include "graph/reference/evaluate.h"

namespace shardwright {

/// Their first operands. `ScanIds` are the targets of `LogSumRows`, and for the others the ids to leave out.
enum ScanOperand : size_t { ScanTable, ScanLiveRows, ScanQueries, ScanIds, ScanThresholds };

/// The `Node::part` of nodes that only compare ids or pick among them, so that those keep their range.
inline constexpr std::string_view kOnlyChoosesIds = "choosing.";

/// A node has one dtype, so `TopRows` gives an id as two floats: its quotient by this, and the remainder.
inline constexpr int64_t kIdBase = 4096;

/// In a ranking, a row ties with the target if their scores differ by less than this share of the magnitudes of the
/// target's terms.
inline constexpr double kTieRounding = 0x1p-19;

/// Only the reference evaluator uses it.
class PlainScan {
 public:
  PlainScan(const Evaluation& evaluation, const Node& scan);

  Array top_rows() const;
  Array count_rows() const;
  Array log_sums() const;
  /// Sparse, with every live row. `cotangent` has a number for each query.
  Array gradient(const Array& cotangent) const;
  double gradient_magnitude(const Array& cotangent) const;

  /// How near two of a query's best rows, or the last of them and the next, came to a tie.
  double nearest_tie() const;
  /// Whether a query's best ids might be these, had its scores been rounded by that share of the largest.
  bool are_as_good(int64_t query, std::span<const double> ids, double rounding) const;

 private:
  struct Scored {
    double score;
    int64_t id;
  };

  double element(int64_t id, int64_t column) const;
  double component(int64_t query, int64_t column) const;
  double rounded(double operand) const;
  bool has_target(int64_t query) const;
  /// The live rows, less any that the query leaves out.
  std::vector<Scored> scores(int64_t query) const;
  /// At most that many of those, best first.
  std::vector<Scored> best(int64_t query, int64_t count) const;
  /// Turns scores into their softmax, and returns the logarithm of its denominator.
  static double normalize(std::vector<Scored>& rows);

  const Evaluation& evaluation_;
  const Node& node_;
  const attributes::Scan& scan_;
  int64_t width_;
  int64_t queries_;
  int64_t real_queries_;
  int64_t first_, stop_;
};

}  // namespace shardwright
