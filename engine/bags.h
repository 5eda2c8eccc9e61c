// A caller's ids and weights, checked, and without their padding.
#pragma once

#include "engine/spec.h"
#include "shardwright/engine.h"

namespace shardwright::embedding {

/// One feature's. Of a sequence, only the entries that get a row.
struct Bags {
  Sizes starts = {0};  ///< Of each bag, and then the end.
  Sizes ids;
  std::vector<float> weights;  ///< For each id. They are 1 where none were given.
  bool weighted = false;
  int64_t longest = 0;

  int64_t count() const { return std::ssize(starts) - 1; }
};

struct FeatureBags {
  std::vector<Bags> all;  ///< For each feature.
  int64_t samples = 0;
  int64_t out_of_range = 0;
};

FeatureBags read_bags(const Spec& spec, const std::vector<Table>& tables, const Features& features,
                      const ArrayViews& weights, bool allow_out_of_range);

/// Refuses a name that is not a feature's.
void check_feature_name(const Spec& spec, const std::string& name, const std::string& place);

}  // namespace shardwright::embedding
