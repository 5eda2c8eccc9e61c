// One model, compiled for a few batch sizes that share one copy of its weights.
#pragma once

#include "codegen/compilation.h"
#include "strategies/hints.h"

namespace shardwright::serving {

/// The first node that makes a sample's outputs depend on the other samples of its batch, or on its place among them.
std::optional<NodeId> node_that_mixes_samples(const Model& model);

struct BatchSizes {
  /// By ascending batch, and all with one layout. None is larger than the model's own.
  std::vector<Compilation> compilations;
  /// Why requests cannot share a batch, if they cannot. There is then only the model's own batch, as in `predict`.
  std::string why_apart;

  const Compilation& largest() const { return compilations.back(); }
  Sizes sizes() const {
    return collect(compilations, [](const Compilation& each) { return each.model.batch; });
  }
};

/// The model only predicts. The tables with the names `on_host` are kept there, and others if they do not fit.
BatchSizes plan_batch_sizes(const Model& model, const Cluster& cluster, const Names& on_host);

}  // namespace shardwright::serving
