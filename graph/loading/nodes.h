// Expanding the nodes of a model file into its graph. Dense parameters are made as the nodes ask for them.
#pragma once

#include <map>

#include "graph/layers/layer.h"
#include "graph/loading/declarations.h"
#include "graph/model.h"
#include "graph/optimizers/optimizer_choice.h"

namespace shardwright {

/// Nodes go by their number among `values`, which has the inputs first. The owner of a node's parameters is the node
/// itself, unless it has `share`.
class NodeBuilder {
 public:
  NodeBuilder(Model& model, const Namespace& values, const Namespace& tables, OptimizerChoice& optimizers, bool trains)
      : model_(model), values_(values), tables_(tables), optimizers_(optimizers), trains_(trains) {}

  /// Adds every node, and first those that `roots` need. The model must have its inputs and tables.
  void build(const std::vector<size_t>& roots);
  /// Appends the tensors that a reference to a built declaration stands for.
  void resolve(const Reference& reference, std::vector<Output>& found) const;
  /// Holds the tensors that nodes and outputs name against a limit.
  void count_uses(const Field& node, int64_t more);
  /// Refuses a parameter that only those who share it asked for.
  void check_shared() const;
  /// Positions in `Model::dense`, in the order of their owners in the file.
  Sizes parameters_in_file_order() const;

 private:
  struct Origin {
    size_t owner;
    size_t first_user;
    bool used_by_owner = false;
  };

  std::vector<std::vector<size_t>> find_uses();
  size_t find_owner(size_t index, const Layer& layer) const;
  std::vector<Expr> operands_of(size_t index);
  std::string parameter_name(size_t owner, const ParameterSpec& spec) const;
  void check_renamed(size_t owner) const;
  Expr parameter(size_t user, size_t owner, const ParameterSpec& spec);
  LayerContext context_for(size_t index, size_t owner, const Field& node);
  void add_node(size_t index);

  Model& model_;
  const Namespace& values_;
  const Namespace& tables_;
  OptimizerChoice& optimizers_;
  bool trains_;
  int64_t uses_ = 0;
  std::vector<std::vector<Reference>> operands_;
  std::vector<Results> built_;
  std::map<std::pair<size_t, std::string>, size_t> numbers_;  ///< Of the parameters, by owner and suffix.
  std::vector<Origin> origins_;
};

}  // namespace shardwright
