#include "graph/loading/dense_parameters.h"

#include <algorithm>

namespace shardwright {

Expr DenseParameters::get(size_t user, size_t owner, const ParameterSpec& spec) {
  const auto& [owner_name, field] = nodes_.all()[owner];
  const std::string name = spec.name_in(owner_name);
  const auto [found, is_new] = numbers_.emplace(std::pair(owner, spec.suffix), model_.dense.size());
  if (is_new) {
    const Optimizer of_statistic{is_frozen(field) ? OptimizerKind::Frozen : OptimizerKind::Sgd, {.constant = 1}};
    const Optimizer optimizer = spec.is_statistic ? of_statistic : for_dense(optimizers_.choose(name, field));
    model_.graph.set_scope(name);
    const Expr leaf = argument(model_.graph, {DType::Float32, fixed_dims(spec.shape)});
    model_.graph.set_scope(nodes_.all()[user].name);
    model_.dense.push_back(
        {name, field.place(), leaf.id, spec.shape, spec.initializer_in(field), optimizer, spec.torch_axes});
    origins_.push_back({owner, user});
  }
  const Parameter& parameter = model_.dense[found->second];
  Origin& origin = origins_[found->second];
  if (parameter.shape != spec.shape) {
    bad_input("",
              "it needs {} to have the shape {}, but {} needs {}; nodes that share parameters must have the same sizes",
              quote(name), format_shape(spec.shape), quote(nodes_.all()[origin.first_user].name),
              format_shape(parameter.shape));
  }
  origin.used_by_owner = origin.used_by_owner || user == owner;
  return {&model_.graph, parameter.node};
}

Parameter& DenseParameters::of(Expr leaf) {
  return *std::ranges::lower_bound(model_.dense, leaf.id, {}, &Parameter::node);
}

void DenseParameters::check_shared() const {
  for (size_t i = 0; i < origins_.size(); ++i) {
    if (origins_[i].used_by_owner) continue;
    bad_input(nodes_.all()[origins_[i].first_user].field.place(),
              "it needs {}, which the node that it shares does not have; give both the same attributes",
              quote(model_.dense[i].name));
  }
}

std::vector<const Parameter*> DenseParameters::in_file_order() const {
  Sizes order = first_integers(std::ssize(origins_));
  std::ranges::stable_sort(order, {}, [&](int64_t i) { return origins_[i].owner; });
  std::vector<const Parameter*> all;
  for (const int64_t i : order) all.push_back(&model_.dense[i]);
  return all;
}

}  // namespace shardwright
