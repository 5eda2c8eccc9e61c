#include "graph/optimizers/optimizer_choice.h"

namespace shardwright {
namespace {

constexpr size_t kMostPatterns = 1024;

std::optional<Optimizer> own_optimizer(const Field& owner, int64_t batch) {
  const std::optional<Field> field = owner.optional("optimizer");
  return field ? std::optional(read_optimizer(*field, batch)) : std::nullopt;
}

}  // namespace

bool is_frozen(const Field& owner) {
  const std::optional<Field> frozen = owner.optional("frozen");
  return frozen && frozen->boolean();
}

OptimizerChoice::OptimizerChoice(const Field& model, int64_t batch, bool trains)
    : batch_(batch), trains_(trains), usual_(own_optimizer(model, batch)) {
  const std::optional<Field> list = model.optional("parameter_groups");
  for (const Field& group : list ? list->items() : std::vector<Field>{}) {
    group.allow_keys({"parameters", "optimizer", "frozen"});
    for (const Field& item : group.required("parameters").items())
      patterns_.push_back({item, item.text(), groups_.size()});
    if (patterns_.size() > kMostPatterns)
      list->refuse(fmt::format("it has more than the limit of {} names, so use patterns with *", kMostPatterns));
    groups_.push_back({own_optimizer(group, batch), is_frozen(group)});
  }
}

const OptimizerChoice::Group* OptimizerChoice::group_of(const std::string& parameter) {
  const Pattern* best = nullptr;
  const Pattern* rival = nullptr;
  for (Pattern& pattern : patterns_) {
    const bool spells = pattern.text == parameter;
    if (!spells && !matches_pattern(pattern.text, parameter)) continue;
    pattern.matched = true;
    if (best == nullptr || (spells && best->text != parameter)) {
      best = &pattern;
      rival = nullptr;
    } else if (pattern.group != best->group && spells == (best->text == parameter)) {
      rival = &pattern;
    }
  }
  if (rival != nullptr) {
    rival->field.refuse(fmt::format("{} of another group matches {} too, so narrow one, or list that name in one group",
                                    quote(best->text), quote(parameter)));
  }
  return best == nullptr ? nullptr : &groups_[best->group];
}

Optimizer OptimizerChoice::choose(const std::string& parameter, const Field& owner) {
  const Group* group = group_of(parameter);
  std::optional<Optimizer> optimizer = own_optimizer(owner, batch_);
  if (group != nullptr && group->optimizer) optimizer = group->optimizer;
  const bool frozen = is_frozen(owner) || (group != nullptr && group->frozen);
  if (!trains_) return {};
  if (frozen) return {.kind = OptimizerKind::Frozen};
  if (!optimizer && !usual_) {
    bad_input(
        owner.place(),
        R"(it has no optimizer; give it or the model one, such as "optimizer": {{"type": "sgd", "learning_rate": 0.1}})");
  }
  return optimizer ? *optimizer : *usual_;
}

void OptimizerChoice::check_patterns(const Names& parameters) const {
  for (const Pattern& pattern : patterns_) {
    if (pattern.matched) continue;
    pattern.field.refuse("it matches no table or dense parameter that can learn; " +
                         (parameters.empty() ? "leave it out" : suggest(pattern.text, parameters)));
  }
}

}  // namespace shardwright
