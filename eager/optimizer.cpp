#include <set>

#include "eager/trace.h"
#include "graph/optimizers/update.h"
#include "support/json.h"

namespace shardwright::eager {

struct detail::OptimizerState {
  shardwright::Optimizer settings;
  Variable steps{Tensor(0), "step"};
  std::map<std::uint64_t, Variables> slots = {};
  Programs programs = {};
};

namespace {

/// The first gradient decides whether row-wise state is kept for each row, as in a table, or for each element.
const Variables& slots_for(detail::OptimizerState& optimizer, const Variable& variable, bool sparse) {
  const auto [found, is_new] = optimizer.slots.try_emplace(variable.internals()->number);
  for (const Slot& slot : is_new ? slots_of(optimizer.settings) : std::vector<Slot>{}) {
    const Variable& made = found->second.emplace_back(variable.name() + "/" + slot.letter);
    declare(made, slot.per_row && sparse ? Sizes{variable.shape()[0]} : variable.shape(),
            Initializer::constant(slot.initial));
    made.internals()->learns = false;
  }
  return found->second;
}

void update(detail::OptimizerState& optimizer, const Variable& variable, const Tensor& gradient, Expr steps_done,
            Expr rate) {
  Trace& trace = *Trace::current();
  const TensorType type = type_of(variable.read());
  if (type.dtype != DType::Float32 || type_of(gradient).dtype != DType::Float32 ||
      type_of(gradient).dims != type.dims) {
    bad_input(variable.internals()->place(), "it holds {}, and its gradient is {}; give floats of one shape",
              describe(type), describe(type_of(gradient)));
  }
  Variables kept = slots_for(optimizer, variable, gradient.is_sparse());
  kept.insert(kept.begin(), variable);
  const bool per_row = kept.back().shape() != type.shape();
  std::vector<Expr> state = collect(kept, [&](const Variable& tensor) { return trace.expr(tensor.read()); });
  if (per_row) state.back() = expand(state.back(), 1);

  const shardwright::Optimizer settings = per_row ? optimizer.settings : for_dense(optimizer.settings);
  if (gradient.is_sparse()) {
    const Expr ids = trace.expr(gradient.ids());
    state = apply_to_rows(settings, state, ids, trace.expr(gradient.rows()), steps_done, rate);
  } else {
    state = apply_optimizer(settings, state, trace.expr(gradient), steps_done, rate);
  }
  for (size_t i = 0; i < kept.size(); ++i) kept[i].assign(trace.wrap(reshape(state[i], fixed_dims(kept[i].shape()))));
}

}  // namespace

Optimizer::Optimizer(const Attrs& attributes) {
  const std::shared_ptr<Json> keys = parse_json(AttrValue(attributes).json(), "Optimizer");
  state_ = std::make_shared<detail::OptimizerState>(detail::OptimizerState{read_optimizer(Field(*keys, "Optimizer"))});
}

void Optimizer::apply(const Variables& variables, const Tensors& gradients, const std::optional<Tensor>& rate) const {
  const Rate& schedule = state_->settings.learning_rate;
  if (variables.size() != gradients.size()) {
    bad_input("Optimizer", "it is given {} and {}; give a gradient for each",
              counted(std::ssize(variables), "variable"), counted(std::ssize(gradients), "gradient"));
  }
  if (rate.has_value() == schedule.input.empty() || (rate && rate->rank() > 0))
    bad_input("Optimizer", R"(give apply a scalar rate if, and only if, the learning_rate is {{"input": NAME}})");
  detail::Call call{gradients};
  call.add(variables);
  if (rate) call.tensors.push_back(*rate);

  state_->programs.call(std::move(call.key), call.tensors, [&](const Tensors& in) {
    Trace& trace = *Trace::current();
    const Expr steps_done = trace.expr(state_->steps.read());
    const Expr now = rate ? to_float(trace.expr(in.back())) : scheduled_rate(schedule, steps_done);
    std::set<std::uint64_t> seen;
    for (size_t i = 0; i < variables.size(); ++i) {
      if (!seen.insert(variables[i].internals()->number).second)
        bad_input(variables[i].internals()->place(), "it is listed twice, and would take two steps; list it once");
      if (variables[i].internals()->learns) update(*state_, variables[i], in[i], steps_done, now);
    }
    state_->steps.assign(trace.wrap(steps_done + 1));
    return Tensors{};
  });
}

Variables Optimizer::slots(const Variable& variable) const {
  const auto found = state_->slots.find(variable.internals()->number);
  return found == state_->slots.end() ? Variables{} : found->second;
}

Variable Optimizer::steps() const { return state_->steps; }

}  // namespace shardwright::eager
