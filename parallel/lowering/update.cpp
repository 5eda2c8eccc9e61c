#include "parallel/lowering/update.h"

#include <algorithm>

#include "parallel/lowering/exchange.h"
#include "parallel/lowering/primitives.h"
#include "parallel/lowering/stack.h"

namespace shardwright {
namespace {

Values scalars(Builder& builder, const std::vector<double>& numbers) {
  Values values;
  for (const double number : numbers) values.push_back(builder.scalar(DType::Float32, number));
  return values;
}

Values run_optimizer(const Optimizer& optimizer, UpdatePart part, const Values& state, Value gradient,
                     Value row_gradient, Value steps_done, const Values& hyperparameters) {
  const UpdateShape shape{state[0].size(0), state[0].size(1), row_gradient.size(1), hyperparameters[0].rank() > 0};
  const UpdateGraph update = make_update_graph(optimizer, part, shape);
  std::vector<std::pair<NodeId, Value>> arguments = {
      {update.gradient, gradient}, {update.row_gradient, row_gradient}, {update.steps_done, steps_done}};
  for (size_t i = 0; i < state.size(); ++i) arguments.emplace_back(update.state[i], state[i]);
  for (size_t i = 0; i < hyperparameters.size(); ++i)
    arguments.emplace_back(update.hyperparameters[i], hyperparameters[i]);
  return lower_whole(*steps_done.builder, update.graph, arguments, update.results);
}

}  // namespace

Values sweep(const Optimizer& optimizer, UpdatePart part, const Values& state, Value steps_done) {
  const Value no_gradient = steps_done.builder->zeros(state[0].shape());
  return run_optimizer(optimizer, part, state, no_gradient, no_gradient, steps_done,
                       scalars(*steps_done.builder, hyperparameters(optimizer)));
}

int64_t TableSettings::of(int64_t table) const {
  return std::lower_bound(all_.begin(), all_.end(), hyperparameters(model_.tables[table].optimizer)) - all_.begin();
}

Values TableSettings::values(Builder& builder, std::optional<Value> numbers) const {
  Values values = scalars(builder, all_[0]);
  for (size_t i = 0; numbers && i < values.size(); ++i) {
    std::vector<double> choices;
    choices.reserve(all_.size());
    for (const std::vector<double>& settings : all_) choices.push_back(settings[i]);
    values[i] = as_column(gather(builder.floats(choices), *numbers));
  }
  return values;
}

GroupUpdate::GroupUpdate(const LoweringContext& context, const DeviceData& device, int64_t group, Value steps_done)
    : context_(context),
      group_(context.layout.groups[group]),
      steps_done_(steps_done),
      stores_{device.store(group, false)},
      settings_(context.model, group_) {
  for (const Slot& slot : slots_of(group_.kind)) stores_.push_back(device.store(group, slot.per_row));
}

Values GroupUpdate::apply(const Values& rows, Value gradients, std::optional<Value> settings) const {
  const Values values = settings_.values(*gradients.builder, settings);
  const Value own = slice(gradients, 1, 0, group_.width);
  const Value whole = group_.row_cells == 1 ? own
                                            : join_column_parts(slice(gradients, 1, group_.width, gradients.size(1)),
                                                                group_.row_cells, group_.row_width);
  const Optimizer& optimizer = context_.layout.arenas[group_.arena].optimizer;
  return run_optimizer(optimizer, optimizer.lazy ? UpdatePart::Whole : UpdatePart::Accumulate, rows, own, whole,
                       steps_done_, values);
}

Values GroupUpdate::update_rows(const Values& state, Value rows, Value gradients, std::optional<Value> settings) const {
  // The owners of a row's column parts must sum in one order, or their copies of its state would drift apart.
  const SortedKeys sorted = sort_keys({rows}, /*stable=*/group_.row_cells > 1);
  const int64_t count = rows.size(0);
  rows = compact(sorted.keys[0], sorted.rank, count);
  gradients = scatter_sorted(rows.builder->zeros(gradients.shape()), sorted.rank, gather(gradients, sorted.order),
                             Reduction::Sum);
  if (settings) settings = compact(gather(*settings, sorted.order), sorted.rank, count);
  return update_distinct(state, rows, gradients, settings);
}

Values GroupUpdate::update_distinct(const Values& state, Value rows, Value gradients,
                                    std::optional<Value> settings) const {
  Values before;
  for (size_t i = 0; i < state.size(); ++i) before.push_back(stores_[i].read(state[i], rows));
  const Values after = apply(before, gradients, settings);
  Values result = state;
  for (size_t i = 0; i < state.size(); ++i) {
    if (after[i] != before[i]) result[i] = stores_[i].write(state[i], rows, before[i], after[i]);
  }
  return result;
}

Values GroupUpdate::update_all(const Values& state, Value gradient, Value touched) const {
  Builder& builder = *gradient.builder;
  const int64_t rows = gradient.size(0);
  std::optional<Value> settings;
  if (settings_.differ()) {
    // Each table's first row holds the change from the table before, so a running sum gives every row its own.
    Sizes first_rows, changes;
    int64_t previous = 0;
    for (const int64_t table : group_.tables) {
      first_rows.push_back(context_.layout.tables[table].first_rows[0]);
      changes.push_back(settings_.of(table) - previous);
      previous += changes.back();
    }
    const Values operands = {builder.full({DType::Int32, {rows}}, 0), builder.integers(first_rows),
                             builder.integers(changes)};
    settings = cumulative_sum(scatter_add(operands[0], operands[1], operands[2]));
  }
  Values before;
  for (size_t i = 0; i < state.size(); ++i) before.push_back(stores_[i].read_all(state[i], rows));
  const Values after = apply(before, gradient, settings);
  Values result = state;
  for (size_t i = 0; i < state.size(); ++i) {
    if (after[i] != before[i]) result[i] = stores_[i].write_all(state[i], select(touched, after[i], before[i]));
  }
  return result;
}

}  // namespace shardwright
