// An engine's configuration, checked, and the model that stands for it.
#pragma once

#include "graph/model.h"
#include "run/state/warm_start.h"

namespace shardwright::embedding {

inline constexpr int64_t kConfigFormat = 1;

struct FeatureSpec {
  std::string name;
  size_t table;
  Sizes bags;  ///< The shape of a sample's bags.
  int64_t sequence;
  int64_t max_ids;
  bool weighted;

  bool operator==(const FeatureSpec&) const = default;
};

struct Spec {
  explicit Spec(const std::string& serialized);

  /// A model whose outputs are the features' lookups, in order. Its loss only tells that the tables learn.
  /// A feature has its ids as an input, and then its weights if it has any.
  Model model(int64_t batch) const;

  std::string json;  ///< In its one spelling.
  std::vector<FeatureSpec> features;
  std::optional<int64_t> batch;  ///< As the output shapes have it.
  AdamStarts adam_starts;        ///< They come with the weights that were loaded last.
};

}  // namespace shardwright::embedding
