#include "parallel/tables/exchanges/sparsecore/lowering.h"

#include <algorithm>

#include "parallel/tables/exchanges/sparsecore/suitability.h"
#include "parallel/tables/pooling.h"

namespace shardwright {
namespace {

StackedLookup stacked_lookup(const LoweringContext& context, const Node& node) {
  const auto& settings = node.get<attributes::Lookup>();
  const auto input = [&](size_t operand) { return host_input(context.model, node.inputs[operand]); };
  const TensorType& ids = context.step.graph[node.inputs[1]].type;
  const int64_t length = settings.pooling == Pooling::None ? 1 : ids.dims.back().size;
  const Placement& placement = context.plan.tables[settings.table];
  return {.settings = settings,
          .ids = input(1).value(),
          .weights = settings.weighted ? input(2) : std::nullopt,
          .fields = settings.pooling == Pooling::Fields ? input(3) : std::nullopt,
          .bags = ids.sample_elements() / length,
          .bag_length = length,
          .rows = context.model.tables[settings.table].rows(),
          .first_row = context.layout.tables[settings.table].first_rows[0],
          .first_core = placement.first_device * placement.sparsecores};
}

}  // namespace

SparseCoreExchange::SparseCoreExchange(const LoweringContext& context, Builder& builder, int64_t group,
                                       std::vector<NodeId> lookups)
    : context_(context), builder_(builder), group_(context.layout.groups[group]) {
  const Graph& graph = context.step.graph;
  const auto shape_of = [&](NodeId id) {
    const int64_t width = graph[id].type.dims.back().size;
    return std::pair(graph[id].type.sample_elements() / width, width);
  };
  std::ranges::stable_sort(lookups, {}, shape_of);

  const int64_t cores = context.chip().sparsecores;
  const GroupTraffic& traffic = context.traffic[group];
  SparseCoreStack stack{context.devices(), cores,          context.local_batch(),    group_.rows[0] / cores,
                        group_.width,      traffic.limits, traffic.expected_distinct};
  int64_t first_result = 0;
  for (const NodeId id : lookups) {
    const auto [results, width] = shape_of(id);
    if (runs_.empty() || shape_of(runs_.back().lookups[0]) != shape_of(id))
      runs_.push_back({{}, first_result, results, width});
    runs_.back().lookups.push_back(id);
    stack.lookups.emplace_back(stacked_lookup(context, graph[id])).first_result = first_result;
    first_result += results;
  }
  stack_ = std::make_shared<const SparseCoreStack>(std::move(stack));
  const std::string& name = context.layout.buffers[context.layout.arenas[group_.arena].first_buffer].name;
  ports_ = sparsecore_ports(stack_, name, builder.mesh());
  for (size_t i = 0; i < static_cast<size_t>(SparseCoreBuffer::GainSums); ++i)
    buffers_.push_back(builder.argument(ports_[i]));
}

Values SparseCoreExchange::operands_with(const Values& more) const {
  Values operands(buffers_.begin(), buffers_.begin() + details::SparseCore::kTable);
  operands.insert(operands.end(), more.begin(), more.end());
  return operands;
}

std::map<NodeId, Columns> SparseCoreExchange::look_up(Value table) const {
  const int64_t cores = stack_->cores;
  const int64_t samples = stack_->samples_of_a_core();
  const Value zeros = builder_.zeros({cores * stack_->results_of_a_core(), stack_->width});
  const Value stacked = reshape(builder_.emit(Opcode::SparseCoreLookup, operands_with({table, zeros}), {zeros.type()},
                                              details::SparseCore{stack_})[0],
                                {cores, -1, stack_->width});
  std::map<NodeId, Columns> results;
  for (const Run& run : runs_) {
    const int64_t count = std::ssize(run.lookups);
    const Value own = slice(stacked, 1, samples * run.first_result, samples * (run.first_result + count * run.results));
    const Value by_sample = transpose(reshape(slice(own, 2, 0, run.width), {cores, count, samples, -1}), {0, 2, 1, 3});
    const Columns all(slice(reshape(by_sample, {cores * samples, -1}), 0, 0, stack_->local_batch));
    const int64_t columns = run.results * run.width;
    for (int64_t i = 0; i < count; ++i) results[run.lookups[i]] = all.slice(i * columns, columns);
  }
  return results;
}

Value SparseCoreExchange::take_cotangents(const std::function<Value(const std::vector<NodeId>&)>& cotangent_of) {
  const int64_t cores = stack_->cores;
  const int64_t samples = stack_->samples_of_a_core();
  Values parts;
  for (const Run& run : runs_) {
    const Value by_sample =
        reshape(pad(cotangent_of(run.lookups), 0, cores * samples, 0), {cores, samples, std::ssize(run.lookups), -1});
    parts.push_back(pad(reshape(transpose(by_sample, {0, 2, 1, 3}), {cores, -1, run.width}), 2, stack_->width, 0));
  }
  cotangent_ = reshape(concatenate(parts, 1), {-1, stack_->width});
  const Value gains = as_column(builder_.argument(ports_[static_cast<size_t>(SparseCoreBuffer::GainSums)]));
  return sum(select(equal(gains, 0), 0, gains * row_magnitudes(cotangent_)), {0, 1});
}

Values SparseCoreExchange::update(const Values& state, const StepScalars& scalars) const {
  Values operands = operands_with(state);
  // With all partitions empty, as for a batch without ids, the call updates no row.
  Value& pointers = operands[static_cast<size_t>(SparseCoreBuffer::RowPointers)];
  pointers = select(scalars.applies, pointers, 0);
  operands.push_back(cotangent_);
  operands.push_back(corrected_rate(context_.model, group_.kind, scalars));
  const auto optimizer = std::make_shared<const Program>(row_optimizer(group_.kind, stack_->width));
  return builder_.emit(Opcode::SparseCoreUpdate, operands, std::vector(state.size(), state[0].type()),
                       details::SparseCore{stack_, optimizer});
}

}  // namespace shardwright
