#include "parallel/tables/update.h"

#include <algorithm>
#include <bit>

#include "parallel/blocks/kernel_calls.h"
#include "parallel/blocks/runs.h"
#include "parallel/blocks/sorting.h"
#include "parallel/dense/unsharded.h"
#include "parallel/plan/constants.h"
#include "parallel/tables/rounding.h"
#include "parallel/tables/stack.h"
#include "support/text.h"

namespace shardwright {
namespace {

/// A graph whose leaves are values of a program.
class Formula {
 public:
  Expr operator()(Value value) {
    const Expr leaf = argument(graph_, {value.dtype(), fixed_dims(value.shape())});
    arguments_.emplace_back(leaf.id, value);
    return leaf;
  }
  Values lower(const std::vector<Expr>& results) const {
    return lower_unsharded(*arguments_[0].second.builder, graph_, arguments_, ids_of(results)).values;
  }

 private:
  Graph graph_;
  std::vector<std::pair<NodeId, Value>> arguments_;
};

Values run_optimizer(OptimizerKind kind, UpdatePart part, const Values& state, Value gradient,
                     std::optional<Value> row_gradient, Value steps_done, const std::map<Setting, Value>& settings,
                     bool plain_ops = false) {
  Formula leaf;
  UpdateOperands operands{.gradient = leaf(gradient), .steps_done = leaf(steps_done), .plain_ops = plain_ops};
  for (const Value tensor : state) operands.state.push_back(leaf(tensor));
  if (row_gradient) operands.row_gradient = leaf(*row_gradient);
  for (const auto& [setting, value] : settings) operands.settings[setting] = leaf(value);
  return leaf.lower(apply_optimizer(kind, part, operands));
}

Value varying_rate(const Model& model, const Rate& rate, const StepScalars& scalars) {
  if (!rate.input.empty()) return scalars.rates[model.rate_number(rate)];
  Formula leaf;
  return leaf.lower({scheduled_rate(rate, leaf(scalars.steps_done))})[0];
}

}  // namespace

int64_t TableSettings::of(int64_t table) const {
  return std::lower_bound(all_.begin(), all_.end(), update_settings(model_.tables[table].optimizer)) - all_.begin();
}

std::map<Setting, Value> TableSettings::values(const StepScalars& scalars, std::optional<Value> numbers) const {
  Builder& builder = *scalars.steps_done.builder;
  std::map<Setting, std::vector<double>> choices;
  std::map<Rate, Sizes> varying;
  for (size_t i = 0; i < all_.size(); ++i) {
    for (const auto& [setting, value] : settings_of(all_[i]))
      choices.try_emplace(setting, all_.size(), neutral_value(setting)).first->second[i] = value;
    if (all_[i].learning_rate.varies()) varying.try_emplace(all_[i].learning_rate, all_.size()).first->second[i] = 1;
  }

  std::map<Setting, Value> values;
  for (const auto& [setting, list] : choices) {
    const bool varies = setting == Setting::Rate && !varying.empty();
    if (!varies && std::ranges::count(list, list[0]) == std::ssize(list)) {
      values[setting] = builder.scalar(DType::Float32, list[0]);
      continue;
    }
    Value each = builder.floats(list);
    for (auto own = varying.begin(); varies && own != varying.end(); ++own) {
      const Value users = builder.integers(own->second, DType::Bool);
      each = select(users, varying_rate(model_, own->first, scalars), each);
    }
    values[setting] = differ() ? as_column(gather(each, *numbers)) : element(each, 0);
  }
  return values;
}

Value TableSettings::matrix(Builder& builder) const {
  std::vector<double> numbers;
  for (const Optimizer& optimizer : all_) {
    const std::map<Setting, double> own = settings_of(optimizer);
    for (size_t i = 0; i < kSettings; ++i) {
      const auto setting = static_cast<Setting>(i);
      numbers.push_back(own.contains(setting) ? own.at(setting) : neutral_value(setting));
    }
  }
  return reshape(builder.floats(numbers), {-1, kSettings});
}

Value TableSettings::rates(const StepScalars& scalars) const {
  const Value numbers = scalars.steps_done.builder->iota({std::ssize(all_)}, 0);
  return broadcast(flatten(values(scalars, numbers).at(Setting::Rate)), numbers.shape(), {0});
}

Values sweep(const Model& model, const Optimizer& optimizer, UpdatePart part, const Values& state, Value gradient,
             const StepScalars& scalars) {
  Values next = run_optimizer(optimizer.kind, part, state, gradient, std::nullopt, scalars.steps_done,
                              TableSettings(model, optimizer).values(scalars, std::nullopt));
  for (size_t i = 0; i < next.size(); ++i) {
    if (next[i] != state[i]) next[i] = select(scalars.applies, next[i], state[i]);
  }
  return next;
}

Program row_optimizer(const Optimizer& optimizer, int64_t width) {
  Builder builder("optimizer", {});
  const auto row = [&] { return builder.argument({Role::Input, "", {DType::Float32, {1, width}}}); };
  const Value gradient = row();
  Values state(1 + slots_of(optimizer).size());
  std::ranges::generate(state, row);
  std::map<Setting, Value> settings;
  for (const auto& [setting, value] : settings_of(optimizer)) {
    if (setting != Setting::LogBeta1 && setting != Setting::LogBeta2 && setting != Setting::FirstStep)
      settings[setting] = setting == Setting::Rate ? row() : builder.full(gradient.type(), value);
  }
  for (const Value next : run_optimizer(optimizer.kind, UpdatePart::Whole, state, gradient, std::nullopt,
                                        builder.scalar(DType::Int32, 0), settings, /*plain_ops=*/true))
    builder.result({Role::Output}, next);
  return std::move(builder).finish();
}

Value corrected_rate(const Model& model, const Optimizer& optimizer, const StepScalars& scalars) {
  const std::map<Setting, double> settings = settings_of(optimizer);
  const auto setting = [&](Setting which) {
    return scalars.steps_done.builder->scalar(DType::Float32, settings.at(which));
  };
  const Value rate =
      optimizer.learning_rate.varies() ? varying_rate(model, optimizer.learning_rate, scalars) : setting(Setting::Rate);
  if (!settings.contains(Setting::LogBeta1)) return rate;
  Formula leaf;
  std::map<Setting, Expr> leaves;
  for (const Setting which : {Setting::LogBeta1, Setting::LogBeta2, Setting::FirstStep}) {
    if (settings.contains(which)) leaves[which] = leaf(setting(which));
  }
  return rate * leaf.lower({bias_correction(leaves, leaf(scalars.steps_done))})[0];
}

RowGradients join_gradients(const std::vector<RowGradients>& lists) {
  const bool weighted = std::ranges::any_of(lists, [](const RowGradients& list) { return list.gains.has_value(); });
  Values rows, index, gains, settings, gradients, owners;
  int64_t first = 0;
  for (const RowGradients& list : lists) {
    rows.push_back(list.rows);
    index.push_back(select(list.rows < kNoRow, list.index, 0) + first);
    if (weighted)
      gains.push_back(list.gains ? *list.gains : list.rows.builder->full({DType::Float32, list.rows.shape()}, 1));
    if (list.settings) settings.push_back(*list.settings);
    if (list.owners) owners.push_back(*list.owners);
    gradients.push_back(list.gradients);
    first += list.gradients.size(0);
  }
  const auto if_any = [](const Values& parts) {
    return parts.empty() ? std::nullopt : std::optional(concatenate(parts, 0));
  };
  return {concatenate(rows, 0), concatenate(index, 0),     if_any(gains),
          if_any(settings),     concatenate(gradients, 0), if_any(owners)};
}

GroupUpdate::GroupUpdate(const GroupContext& context, const StepScalars& scalars)
    : context_(context),
      group_(context.group),
      scalars_(scalars),
      stores_{context.store()},
      settings_(context.step.model, group_.kind) {
  for (const Slot& slot : slots_of(group_.kind)) stores_.push_back(context.device.store(context.number, slot.per_row));
}

Values GroupUpdate::apply(Value rows, const Values& before, Value gradients, std::optional<Value> settings) const {
  const Optimizer& optimizer = group_.kind;
  if (scalars_.scale) gradients = gradients * *scalars_.scale;
  if (needs_dense_gradient(optimizer)) return {before[0] + gradients};
  const Value own = slice(gradients, 1, 0, group_.width);
  std::optional<Value> whole;
  if (group_.row_cells > 1)
    whole = join_column_parts(slice(gradients, 1, group_.width, gradients.size(1)), group_.row_cells, group_.row_width);
  Values floats = before;
  floats[0] = group_.format->decode(before[0]);
  Values after = run_optimizer(optimizer.kind, optimizer.lazy ? UpdatePart::Whole : UpdatePart::Accumulate, floats, own,
                               whole, scalars_.steps_done, settings_.values(scalars_, settings));
  if (group_.format->rounds)
    after[0] = group_.format->encode(after[0], rounding_noise(context_, rows, scalars_.steps_done));
  return after;
}

Values GroupUpdate::call_kernel(const Values& state, const RowGradients& entries, Value after) const {
  Builder& builder = context_.builder;
  Values operands = state;
  for (const RowStore& store : stores_) operands.push_back(store.first_line);
  operands.insert(operands.end(),
                  {given_or_absent(builder, entries.owners), entries.rows, entries.index,
                   given_or_absent(builder, entries.gains), given_or_absent(builder, entries.settings),
                   scalars_.scale ? entries.gradients * *scalars_.scale : entries.gradients, settings_.matrix(builder),
                   settings_.rates(scalars_), scalars_.steps_done, convert(scalars_.applies, DType::Int32),
                   group_.format->rounds ? shards_for_rounding(context_) : builder.scalar(DType::Int32, 0), after});
  if (!context_.ids.empty())
    operands.insert(operands.end(),
                    {context_.ids[0], context_.ids[1], context_.device.store(context_.number, true).first_line});
  std::vector<ArrayType> types = collect(state, &Value::type);
  types.insert(types.end(), {{DType::Int32, {}}, {DType::Int32, {entries.rows.size(0), kWordsOfAnUpdatedEntry}}});
  Values results = builder.emit(Opcode::Kernel, operands, types,
                                details::Kernel{kernel_names::kUpdateRows,
                                                state.size(),
                                                {{"optimizer", static_cast<int64_t>(group_.kind.kind)},
                                                 {"width", group_.width},
                                                 {"row_width", group_.row_width},
                                                 {"copies", entries.owners && group_.traits().replicates},
                                                 {"seed", static_cast<int64_t>(context_.step.model.seed)}},
                                                entries.owners.has_value()});
  results.pop_back();
  return results;
}

Values GroupUpdate::update_rows(const Values& state, Value rows, Value gradients, std::optional<Value> settings,
                                bool are_in_order) const {
  Builder& builder = context_.builder;
  const auto portable = [&] {
    return are_in_order ? update_distinct(state, rows, gradients, settings)
                        : sum_and_update(state, rows, gradients, settings);
  };
  const auto with_kernel = [&] {
    const RowGradients entries{rows, builder.iota(rows.shape(), 0), std::nullopt, settings, gradients};
    Values results = call_kernel(state, entries, builder.scalar(DType::Int32, 0));
    results.pop_back();
    return results;
  };
  return has_kernel() ? builder.with_shortcut(portable, with_kernel) : portable();
}

Values GroupUpdate::sum_and_update(const Values& state, Value rows, Value gradients,
                                   std::optional<Value> settings) const {
  // The owners of a row's column parts must sum in one order, or their copies of its state would drift apart. Nor may a
  // sum depend on where the host has put a row.
  const bool keeps_order = group_.row_cells > 1 || group_.indexed;
  const SortedEntries sorted = sort_keys({rows}, /*stable=*/keeps_order);
  if (rows.builder->dialect().for_gpu) {
    const Value all = gather(gradients, sorted.order);
    // Each device sends a row at most once.
    const auto longest = keeps_order ? std::optional(context_.step.devices()) : std::nullopt;
    const Value sums = scan_runs(sorted.keys[0], all, Reduction::Sum, longest);
    if (settings) settings = gather(*settings, sorted.order);
    return update_distinct(state, ends_of_runs(sorted.keys[0]), sums, settings);
  }
  const int64_t count = rows.size(0);
  rows = compact(sorted.keys[0], sorted.rank, count);
  const Value ordered = gather(gradients, sorted.order);
  gradients = scatter_sorted(rows.builder->zeros(gradients.shape()), sorted.rank, ordered, Reduction::Sum);
  if (settings) settings = compact(gather(*settings, sorted.order), sorted.rank, count);
  return update_distinct(state, rows, gradients, settings);
}

Values GroupUpdate::set_aside(const Values& state, Value rows, Value gradients) const {
  const Value counts = rows < kNoRow, own = slice(gradients, 1, 0, group_.width);
  if (scalars_.delivery == Delivery::Measure) {
    const Value squares = own * own;
    return {state[0] + sum(select(as_column(counts), squares, 0), {0, 1})};
  }
  const Value ends = cumulative_sum(convert(counts, DType::Int32)) + state[2];
  const Value places = select(counts, ends - 1, kNoRow);
  const details::Scatter how{.reduction = Reduction::Replace, .unique = true};
  return {scatter(state[0], places, rows, how), scatter(state[1], places, own, how), element(ends, rows.size(0) - 1)};
}

Values GroupUpdate::update_distinct(const Values& state, Value rows, Value gradients,
                                    std::optional<Value> settings) const {
  if (scalars_.delivery != Delivery::Update) return set_aside(state, rows, gradients);
  rows = select(scalars_.applies, rows, kNoRow);
  Values before;
  for (size_t i = 0; i < state.size(); ++i) before.push_back(stores_[i].read(state[i], rows));
  const Values after = apply(rows, before, gradients, settings);
  Values result = state;
  for (size_t i = 0; i < state.size(); ++i) {
    if (after[i] != before[i]) result[i] = stores_[i].write(state[i], rows, before[i], after[i]);
  }
  return result;
}

Values GroupUpdate::update_all(const Values& state, Value gradient, Value touched) const {
  Builder& builder = *gradient.builder;
  const int64_t rows = gradient.size(0);
  if (scalars_.delivery != Delivery::Update) {
    const Value all = builder.iota({rows}, 0);
    return set_aside(state, select(flatten(touched), all, kNoRow), gradient);
  }
  touched = touched & scalars_.applies;
  std::optional<Value> settings;
  if (settings_.differ()) {
    // Each table's first row holds the change from the table before, so a running sum gives every row its own.
    Sizes first_rows, changes;
    int64_t previous = 0;
    for (const int64_t table : group_.tables) {
      first_rows.push_back(context_.step.layout.tables[table].first_rows[0]);
      changes.push_back(settings_.of(table) - previous);
      previous += changes.back();
    }
    const Values operands = {builder.full({DType::Int32, {rows}}, 0), builder.integers(first_rows),
                             builder.integers(changes)};
    settings = cumulative_sum(scatter_add(operands[0], operands[1], operands[2]));
  }
  // A GPU's compiler would compute the new arena elsewhere, and copy it.
  if (builder.dialect().for_gpu) {
    const Value all = builder.iota({rows}, 0);
    return update_distinct(state, select(flatten(touched), all, kNoRow), gradient, settings);
  }
  Values before;
  for (size_t i = 0; i < state.size(); ++i) before.push_back(stores_[i].read_all(state[i], rows));
  const Values after = apply(builder.iota({rows}, 0), before, gradient, settings);
  Values result = state;
  for (size_t i = 0; i < state.size(); ++i) {
    if (after[i] != before[i]) result[i] = stores_[i].write_all(state[i], select(touched, after[i], before[i]));
  }
  return result;
}

}  // namespace shardwright
