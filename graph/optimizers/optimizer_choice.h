// Which optimizer each parameter of a model file gets.
#pragma once

#include "graph/optimizers/optimizer.h"

namespace shardwright {

/// What freezes a parameter wins. Then come its group's optimizer, its table's or node's, and the model's.
class OptimizerChoice {
 public:
  /// Where the model does not train, the file's optimizers are checked, and every parameter gets one without slots.
  OptimizerChoice(const Field& model, int64_t batch, bool trains);

  /// `owner` is the table or node that declares the parameter.
  Optimizer choose(const std::string& parameter, const Field& owner);

  /// Refuses a pattern that matched none of the `parameters` that were chosen for.
  void check_patterns(const Names& parameters) const;

 private:
  struct Group {
    std::optional<Optimizer> optimizer;
    bool frozen;
  };
  struct Pattern {
    Field field;
    std::string text;
    size_t group;
    bool matched = false;
  };

  const Group* group_of(const std::string& parameter);

  int64_t batch_;
  bool trains_;
  std::optional<Optimizer> usual_;
  std::vector<Group> groups_;
  std::vector<Pattern> patterns_;
};

/// Of a table, a node or a group.
bool is_frozen(const Field& owner);

}  // namespace shardwright
