// Where a plan came from, and what it is measured against.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace shardwright {

struct LowerBound {
  double seconds = 0;
  double table_seconds = 0;
};

struct Provenance {
  static constexpr const char* kSearched = "search";
  static constexpr const char* kGiven = "plan";

  std::string origin = kGiven;  ///< Or a baseline's name.
  std::string hints;            ///< The hints file as JSON, if there was one.
  std::optional<LowerBound> bound;
  /// The step of each baseline that was tried, if it fits.
  std::vector<std::pair<std::string, std::optional<double>>> baselines;
};

}  // namespace shardwright
