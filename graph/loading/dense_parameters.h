// The dense parameters of a model file, which are made as its nodes ask for them.
#pragma once

#include <map>

#include "graph/layers/layer.h"
#include "graph/loading/declarations.h"
#include "graph/model.h"
#include "graph/optimizers/optimizer_choice.h"

namespace shardwright {

/// Nodes go by their number among `nodes`. An owner is the node whose parameters a user has: itself, unless it shares.
class DenseParameters {
 public:
  DenseParameters(Model& model, const Namespace& nodes, OptimizerChoice& optimizers)
      : model_(model), nodes_(nodes), optimizers_(optimizers) {}

  Expr get(size_t user, size_t owner, const ParameterSpec& spec);
  /// That of a leaf which `get` gave.
  Parameter& of(Expr leaf);

  /// Refuses a parameter that only those who share it asked for.
  void check_shared() const;
  /// In the order of their owners in the file.
  std::vector<const Parameter*> in_file_order() const;

 private:
  struct Origin {
    size_t owner;
    size_t first_user;
    bool used_by_owner = false;
  };

  Model& model_;
  const Namespace& nodes_;
  OptimizerChoice& optimizers_;
  std::map<std::pair<size_t, std::string>, size_t> numbers_;
  std::vector<Origin> origins_;
};

}  // namespace shardwright
