// Where a plan came from, and what it is measured against.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace shardwright {

struct LowerBound {
  double seconds = 0;
  double table_seconds = 0;
};

/// What `train --profile` found.
struct Measurement {
  std::string ran_on;
  double step_seconds = 0;
  std::map<std::string, double> parts;  ///< By the name of a `ProfileRegion`.
};

struct Provenance {
  static constexpr const char* kSearched = "search";
  static constexpr const char* kGiven = "plan";

  std::string origin = kGiven;  ///< Or a baseline's name.
  std::string hints;            ///< The hints file as JSON, if there was one.
  std::optional<LowerBound> bound;
  /// The step of each baseline that was tried, if it fits.
  std::vector<std::pair<std::string, std::optional<double>>> baselines;
  std::optional<Measurement> measured;
};

}  // namespace shardwright
