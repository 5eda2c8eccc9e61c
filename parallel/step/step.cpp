// The `train` and `predict` programs: their arguments, the order of their work, and their results.

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "graph/analysis/live_rows.h"
#include "graph/ops/primitive.h"
#include "graph/ops/scans.h"
#include "parallel/dense/choices.h"
#include "parallel/dense/dense_cost.h"
#include "parallel/dense/tensors.h"
#include "parallel/step/micro_batch_loop.h"
#include "parallel/step/programs.h"
#include "parallel/step/verdict.h"
#include "parallel/tables/at_owners.h"
#include "parallel/tables/table_lowering.h"

namespace shardwright {
namespace {

/// Those that `results` need, in ascending order, without what only goes to a stage on the host.
std::vector<NodeId> nodes_on_devices(const LoweringContext& context, const std::vector<NodeId>& results) {
  const Graph& graph = context.step.graph;
  std::vector<NodeId> order = graph.needed_for(results);
  NodeMap<bool> used(graph);
  for (const NodeId id : results) used[id] = true;
  for (auto id = order.rbegin(); id != order.rend(); ++id) {
    const Node& node = graph[*id];
    const std::optional<int64_t> table =
        node.op == Op::Lookup ? std::optional(node.get<attributes::Lookup>().table) : std::nullopt;
    const bool staged = table && traits_of(context.plan.tables[*table].exchange).staged_on_host;
    for (size_t i = 0; used[*id] && i < (staged ? 1 : node.inputs.size()); ++i) {
      if (i != 1 || !table || !context.model.tables[*table].is_indexed()) used[node.inputs[i]] = true;
    }
  }
  std::erase_if(order, [&](NodeId id) { return !used[id]; });
  return order;
}

class StepLowering {
 public:
  StepLowering(const LoweringContext& context, const std::vector<GroupTraffic>& traffic, Mode mode)
      : context_(context),
        graph_(context.step.graph),
        mode_(mode),
        order_(nodes_on_devices(context,
                                mode == Mode::Train ? context.step.training_results : context.model.output_nodes())),
        strategies_(mode == Mode::Train ? context.plan.dense
                                        : prediction_strategies(context.model, context.step, context.plan)),
        first_layer_(layer_at_owners(context.step, strategies_)),
        fusions_(fuse_lookups(graph_, order_, first_layer_)),
        parts_(context.local_batch(), context.plan.savings.micro_batches),
        phases_(find_phases(context.model, context.step, order_, strategies_, parts_)),
        builder_(word_for(modes(), mode), context.plan.mesh, context.dialect()),
        state_(take_state()),
        device_(builder_, context,
                mode == Mode::Train && std::ranges::any_of(context.layout.arenas,
                                                           [](const Arena& arena) { return arena.format->rounds; })),
        samples_(take_scalar(Role::SampleCount)),
        tensors_(context, device_, strategies_, samples_, order_, mode),
        tables_(context, traffic, device_, fusions_, state_, real_samples(), mode) {}

  Program train() && {
    StepScalars scalars = take_step_scalars();
    const Value allows_out_of_range = take_scalar(Role::AllowOutOfRange);
    for (Recomputation& each :
         find_recomputations(context_.model, context_.step, order_, strategies_, context_.plan.savings, phases_))
      recomputations_[each.needed_by] = std::move(each);
    lower_nodes(scalars);

    const Value magnitude = take_cotangents();
    if (context_.step.gradient_scale) scalars.scale = tensors_.value(*context_.step.gradient_scale, {});
    builder_.set_cause(loss_cause());
    const Value loss = tensors_.value(*context_.model.loss, {});
    scalars.applies = judge_step(scalars, allows_out_of_range > 0, loss, magnitude);

    const Values state = tables_.update(scalars);
    for (int64_t i = 0; i < std::ssize(state); ++i) {
      const StateBuffer& buffer = context_.layout.buffers[i];
      builder_.result(state_port(context_.layout, i), buffer.arena ? state[i] : next_dense(buffer, scalars.applies));
    }
    builder_.result({Role::Loss, "loss"}, loss);
    report_counters(scalars.applies);
    const Value next = minimum(scalars.steps_done, kInt32Max - 1) + 1;
    builder_.result({Role::NextStep, "next_step"}, select(scalars.applies, next, -1));
    return std::move(builder_).finish();
  }

  Program predict() && {
    lower_nodes({builder_.scalar(DType::Int32, 0)});  // Only what training alone computes reads the step.
    return_outputs();
    report_counters();
    return std::move(builder_).finish();
  }

  Program lookups_and_update() && {
    StepScalars scalars = take_step_scalars();
    lower_nodes(scalars);
    return_outputs();
    NodeMap<Value> gradients(graph_);
    for (int64_t i = 0; i < std::ssize(context_.model.outputs); ++i) {
      const auto& [name, id] = context_.model.outputs[i];
      const Sharding sharding = result_sharding(graph_[id].type, builder_.mesh());
      const ArrayType type{DType::Float32, local_shape(graph_[id].type, sharding, builder_.mesh())};
      gradients[id] =
          reshape(builder_.argument({Role::Gradient, name, type, sharding, i}), {context_.local_batch(), -1});
    }
    const auto cotangent_of = [&](const std::vector<NodeId>& lookups) {
      const Value joined = concatenate(collect(lookups, [&](NodeId id) { return gradients[id]; }), 1);
      return select(real_samples(), joined, 0);
    };
    const Value magnitude = tables_.take_cotangents(cotangent_of);
    builder_.set_cause(loss_cause());
    Verdict verdict(builder_, context_.model, scalars.rates);
    verdict.limit_tables(magnitude);
    scalars.applies = verdict.applies();

    const Values state = tables_.update(scalars);
    for (int64_t i = 0; i < std::ssize(state); ++i) builder_.result(state_port(context_.layout, i), state[i]);
    report_counters(scalars.applies);
    return std::move(builder_).finish();
  }

 private:
  /// The cause of the verdict, too.
  Cause loss_cause() const { return cause_of(context_.step, *context_.model.loss); }

  /// Hands the tables their cotangents, once. Returns the magnitude of their gradients.
  Value take_cotangents() {
    if (magnitude_) return *magnitude_;
    NodeMap<NodeId> cotangents(graph_);
    for (const NodeId id : order_) {
      if (graph_[id].op == Op::LookupGradient) cotangents[graph_[id].inputs[0]] = graph_[id].inputs[1];
    }
    magnitude_ = tables_.take_cotangents([&](std::vector<NodeId> lookups) {
      for (NodeId& id : lookups) id = cotangents[id];
      return tensors_.side_by_side(lookups);
    });
    for (const NodeId id : order_) {
      if (graph_[id].op != Op::LogSumGradient) continue;
      const Value cotangent = tensors_.columns(graph_[id].inputs[1]).materialize();
      magnitude_ = *magnitude_ + tables_.take_scan_cotangent(graph_[id].inputs[0], cotangent);
    }
    return *magnitude_;
  }

  /// `magnitude` is that of the tables' gradients.
  Value judge_step(const StepScalars& scalars, Value allows_out_of_range, Value loss, Value magnitude) {
    Verdict verdict(builder_, context_.model, scalars.rates);
    verdict.require(scalars.steps_done >= 0);
    verdict.require(abs(loss) < INFINITY);
    if (scalars.scale) verdict.require(*scalars.scale > 0);
    verdict.require(allows_out_of_range | equal(tables_.out_of_range(), 0));
    verdict.limit_tables(magnitude);
    for (size_t i = 0; i < context_.step.dense.size(); ++i) {
      const DenseUpdate& update = context_.step.dense[i];
      if (!update.gradient) continue;
      builder_.set_cause(cause_of(context_.step, update.after[0]));
      verdict.limit_dense(context_.model.dense[i], tensors_.at_hand(*update.gradient));
    }
    builder_.set_cause(loss_cause());
    return verdict.applies();
  }

  Value next_dense(const StateBuffer& buffer, Value applies) {
    const DenseUpdate& update = context_.step.dense[buffer.dense];
    return tensors_.either(applies, update.after[buffer.tensor], update.before[buffer.tensor], buffer.sharding);
  }

  void return_outputs() {
    for (int64_t i = 0; i < std::ssize(context_.model.outputs); ++i) {
      const auto& [name, id] = context_.model.outputs[i];
      const Sharding sharding = result_sharding(graph_[id].type, builder_.mesh());
      builder_.set_cause({name});
      builder_.result({Role::Output, name, {}, sharding, i}, tensors_.value(id, sharding));
    }
  }

  bool needs(NodeId id) const { return std::ranges::binary_search(order_, id); }

  Values take_state() {
    const Layout& layout = context_.layout;
    std::vector<bool> arena_needed(layout.arenas.size());
    for (size_t t = 0; t < layout.tables.size(); ++t) {
      if (needs(context_.model.tables[t].node)) arena_needed[layout.groups[layout.tables[t].group].arena] = true;
    }
    Values state(layout.buffers.size());
    for (int64_t i = 0; i < std::ssize(state); ++i) {
      const StateBuffer& buffer = layout.buffers[i];
      const bool read = buffer.tensor == 0 &&
                        (buffer.arena ? arena_needed[*buffer.arena] : needs(context_.model.dense[buffer.dense].node));
      if (read || mode_ == Mode::Train) state[i] = builder_.argument(state_port(layout, i));
    }
    return state;
  }

  Value take_scalar(Role role) { return builder_.argument({role, std::string(to_string(role)), {DType::Int32, {}}}); }

  StepScalars take_step_scalars() {
    StepScalars scalars{take_scalar(Role::Step)};
    const std::vector<NodeId>& rates = context_.step.rates;
    if (rates.empty()) return scalars;
    const Value all =
        builder_.argument({Role::Rate, "rates", {DType::Float32, {std::ssize(rates)}}, Sharding::replicated(1)});
    for (int64_t i = 0; i < std::ssize(rates); ++i)
      tensors_.bind(rates[i], scalars.rates.emplace_back(element(all, i)));
    return scalars;
  }

  Value real_samples() const {
    return device_.global_positions({context_.local_batch(), 1}, 0, builder_.mesh().all_axes()) < samples_;
  }

  /// The inputs come in one buffer for each dtype, however many there are.
  void take_inputs() {
    const std::vector<Input>& inputs = context_.model.inputs;
    for (const DType dtype : {DType::Int32, DType::Int64, DType::Float32}) {
      std::vector<InputColumns> columns;
      int64_t width = 0;
      for (int64_t i = 0; i < std::ssize(inputs); ++i) {
        const TensorType& type = graph_[inputs[i].node].type;
        if (builder_.held_as(type.dtype) != dtype || !needs(inputs[i].node)) continue;
        columns.push_back({i, width, type.sample_elements()});
        width += type.sample_elements();
      }
      if (columns.empty()) continue;
      const Columns all(builder_.argument({Role::Input,
                                           fmt::format("{}_inputs", to_string(dtype)),
                                           {dtype, {context_.local_batch(), width}},
                                           Sharding::by_device(2, builder_.mesh()),
                                           0,
                                           columns}));
      for (const InputColumns& input : columns)
        tensors_.bind(inputs[input.input].node, all.slice(input.start, input.width));
    }
  }

  /// The lookups of indexed tables take these in the place of their ids.
  std::map<TableIds, Columns> take_device_rows() {
    const Model& model = context_.model;
    std::vector<TableIds> all = host_ids(model, order_);
    std::erase_if(all, [&](const TableIds& ids) { return !model.tables[ids.table].is_indexed(); });
    if (all.empty()) return {};
    Sizes starts = {0};
    for (const TableIds& ids : all) starts.push_back(starts.back() + model.input_width(ids.input));
    const Columns joined(builder_.argument({.role = Role::DeviceRows,
                                            .name = to_string(Role::DeviceRows),
                                            .type = {DType::Int32, {context_.local_batch(), starts.back()}},
                                            .sharding = Sharding::by_device(2, builder_.mesh()),
                                            .index = mode_ == Mode::Train ? 1 : 0,
                                            .ids = all}));
    std::map<TableIds, Columns> rows;
    for (size_t i = 0; i < all.size(); ++i) rows[all[i]] = joined.slice(starts[i], starts[i + 1] - starts[i]);
    return rows;
  }

  /// They are known only at run time where a vocabulary is learned.
  Value live_rows_of(int64_t table) {
    const Model& model = context_.model;
    const Vocabulary* vocabulary = vocabulary_of(model, table);
    const auto [first, stop] = live_rows(model, table);
    if (vocabulary == nullptr || vocabulary->values) return builder_.integers({first, stop});
    const std::map<int64_t, int64_t> all = tables_of_items(model);
    if (!live_rows_)
      live_rows_ = builder_.argument(
          {Role::LiveRows, to_string(Role::LiveRows), {DType::Int32, {std::ssize(all), 2}}, Sharding::replicated(2)});
    const int64_t number = std::distance(all.begin(), all.find(table));
    return flatten(slice(*live_rows_, 0, number, number + 1));
  }

  Value lower_scan(NodeId id) {
    const Node& node = graph_[id];
    builder_.set_cause({node.scope});
    if (node.op == Op::LiveRows) return live_rows_of(node.get<attributes::Scan>().table);
    const NodeSharding shardings = tensors_.shard(id);
    Values operands(node.inputs.size());
    for (size_t i = ScanLiveRows; i < operands.size(); ++i)
      operands[i] = tensors_.value(node.inputs[i], shardings.operands[i]);
    return reshape(tables_.scan(id, operands), tensors_.shape_of(node.type, shardings.made));
  }

  void lower_dense(TensorLowering& tensors, NodeId id) {
    const Node& node = graph_[id];
    if (const auto again = recomputations_.find(id); again != recomputations_.end()) tensors.lower_again(again->second);
    if (node.op == Op::LookupWeightGradient) {
      const Value cotangent = tensors_.columns(node.inputs[1]).materialize();
      tensors_.bind(id, Columns(tables_.weight_gradient(node.inputs[0], cotangent)));
    } else if (family_of(node.op) == OpFamily::Scan) {
      tensors_.bind(id, lower_scan(id));
    } else if (node.op == Op::RowSquares) {
      take_cotangents();
      builder_.set_cause({node.scope});
      tensors_.bind(id, tables_.squared_norm(scalars_));
    } else if (strategies_[id].at_owners) {
      builder_.set_cause({node.scope});
      if (!at_owners_) at_owners_.emplace(context_, device_, *first_layer_, tables_.at_owners(), tensors_, samples_);
      at_owners_->lower(id);
    } else {
      tensors.lower(id);
    }
  }

  MicroBatchLoop find_loop() const {
    MicroBatchLoop loop{parts_};
    std::set<NodeId> needed;
    std::vector<std::pair<int64_t, NodeId>> cotangents;  // With their groups.
    const auto need = [&](NodeId id) {
      if (is_in_loop(phases_[id])) needed.insert(id);
    };
    for (const NodeId id : order_) {
      const Node& node = graph_[id];
      if (is_in_loop(phases_[id])) {
        loop.nodes.push_back(id);
      } else if (node.op == Op::LookupGradient && is_in_loop(phases_[node.inputs[1]])) {
        const int64_t table = graph_[node.inputs[0]].get<attributes::Lookup>().table;
        cotangents.emplace_back(context_.layout.tables[table].group, node.inputs[1]);
      } else {
        std::ranges::for_each(node.inputs, need);
      }
    }
    std::ranges::for_each(mode_ == Mode::Train ? context_.step.training_results : context_.model.output_nodes(), need);
    loop.needed.assign(needed.begin(), needed.end());
    // In the order in which the groups take them.
    std::ranges::reverse(cotangents);
    std::ranges::stable_sort(cotangents, {}, &std::pair<int64_t, NodeId>::first);
    for (const auto& [group, id] : cotangents) {
      if (needed.insert(id).second) loop.cotangents.push_back(id);
    }
    return loop;
  }

  void lower_nodes(const StepScalars& scalars) {
    scalars_ = scalars;
    take_inputs();
    const std::map<TableIds, Columns> device_rows = take_device_rows();
    const auto operand_of = [&](NodeId lookup, size_t operand) {
      const Node& node = graph_[lookup];
      const bool is_indexed = operand == 1 && context_.model.tables[node.get<attributes::Lookup>().table].is_indexed();
      return is_indexed ? device_rows.at(*host_ids(context_.model, node)) : tensors_.columns(node.inputs[operand]);
    };
    for (size_t i = 0; i < state_.size(); ++i) {
      const StateBuffer& buffer = context_.layout.buffers[i];
      if (!buffer.arena && state_[i].builder != nullptr)
        tensors_.bind(context_.step.dense[buffer.dense].before[buffer.tensor], state_[i]);
    }
    struct Stage {
      std::vector<NodeId> lookups;
      std::vector<NodeId> others;
    };
    std::vector<Stage> stages;
    std::vector<NodeId> backward, after_loop;
    for (const NodeId id : order_) {
      const Node& node = graph_[id];
      if (std::ssize(stages) <= fusions_.stages[id]) stages.resize(fusions_.stages[id] + 1);
      if (node.op == Op::StepCount) tensors_.bind(id, scalars.steps_done);
      if (node.op == Op::Table || node.type.sparse || tensors_.has(id)) continue;
      if (phases_[id] == Phase::AfterLoop) after_loop.push_back(id);
      if (phases_[id] != Phase::BeforeLoop) continue;
      Stage& stage = stages[fusions_.stages[id]];
      const bool is_forward = static_cast<size_t>(id) < context_.model.graph.size();
      (node.op == Op::Lookup ? stage.lookups : (is_forward ? stage.others : backward)).push_back(id);
    }
    for (const Stage& stage : stages) {
      for (auto& [id, columns] : tables_.look_up(stage.lookups, operand_of)) tensors_.bind(id, std::move(columns));
      for (const NodeId id : stage.others) lower_dense(tensors_, id);
    }
    for (const NodeId id : backward) lower_dense(tensors_, id);
    if (const MicroBatchLoop loop = find_loop(); !loop.nodes.empty())
      lower_micro_batches(context_, builder_, loop, tensors_,
                          [&](TensorLowering& part, NodeId id) { lower_dense(part, id); });
    for (const NodeId id : after_loop) lower_dense(tensors_, id);
  }

  void report_counters(std::optional<Value> applies = std::nullopt) {
    builder_.set_cause({"counters"});
    builder_.result({Role::OutOfRange, "out_of_range", {}, Sharding::by_device(1, builder_.mesh())},
                    flatten(tables_.out_of_range()));
    if (!context_.layout.groups.empty())
      builder_.result({Role::Rounds, "rounds", {}, Sharding::by_device(2, builder_.mesh())}, tables_.rounds());
    if (applies) builder_.result({Role::Applied, "applied"}, convert(*applies, DType::Int32));
  }

  const LoweringContext& context_;
  const Graph& graph_;
  Mode mode_;
  std::vector<NodeId> order_;
  NodeMap<Strategy> strategies_;
  std::optional<FirstLayer> first_layer_;
  LookupFusions fusions_;
  MicroBatches parts_;
  NodeMap<Phase> phases_;
  std::map<NodeId, Recomputation> recomputations_;  ///< By the node that needs each.
  Builder builder_;
  Values state_;
  DeviceData device_;
  Value samples_;
  TensorLowering tensors_;
  TableLowering tables_;
  std::optional<LayerAtOwners> at_owners_;
  StepScalars scalars_;  ///< Before the verdict.
  std::optional<Value> magnitude_;
  std::optional<Value> live_rows_;
};

}  // namespace

Program lower_train(const LoweringContext& context, const std::vector<GroupTraffic>& traffic) {
  return StepLowering(context, traffic, Mode::Train).train();
}

Program lower_lookups_and_update(const LoweringContext& context, const std::vector<GroupTraffic>& traffic) {
  return StepLowering(context, traffic, Mode::Train).lookups_and_update();
}

Program lower_predict(const LoweringContext& context, const std::vector<GroupTraffic>& traffic) {
  return StepLowering(context, traffic, Mode::Predict).predict();
}

}  // namespace shardwright
