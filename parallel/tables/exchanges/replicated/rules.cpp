#include "parallel/tables/exchanges/replicated/rules.h"

#include <algorithm>
#include <map>

#include "parallel/tables/exchanges/fetch/lowering.h"
#include "parallel/tables/exchanges/replicated/matmul_pooling.h"
#include "parallel/tables/tiny_lookups.h"

namespace shardwright {
namespace {

class AllGatherLowering final : public FetchLowering {
 public:
  using FetchLowering::FetchLowering;

 private:
  /// Only the update needs a route.
  Values pool(const FusedLookups& fusion, const Stacks& stacks) override {
    if (context_.mode == Mode::Train && !context_.group.kind.is_frozen()) return FetchLowering::pool(fusion, stacks);
    const RowStore store = context_.store();
    return collect(stacks, [&](LookupStack* stack) {
      const Value rows = stack->addresses().row;
      const Value positions = context_.builder.iota(rows.shape(), 0);
      const Value index = select(rows < kNoRow, positions, kNoRow);
      return pool_locally(*stack, store.read(context_.weights, rows), index);
    });
  }
};

class AllReduceLowering final : public StackedLowering {
 public:
  using StackedLowering::StackedLowering;

  Values update(const Values& state, const StepScalars& scalars, Value /*after*/) override {
    const GroupUpdate update(context_, scalars);
    Builder& builder = context_.builder;
    Value total = builder.zeros({context_.group.rows[0], context_.group.width});
    Value hits = builder.zeros({context_.group.rows[0]});
    for (const LookupStack& stack : stacks_) {
      if (const auto found = matmuls_.find(&stack); found != matmuls_.end()) {
        const Value places = found->second.places();
        const MatmulPooling::Gradients own = found->second.gradients(cotangents_.at(&stack));
        total = scatter_add(total, places, own.rows);
        hits = scatter_add(hits, places, own.hits);
        continue;
      }
      const Value rows = stack.only_touched(stack.addresses().row);
      total = stack.add_gradients(cotangents_.at(&stack), total, rows);
      hits = scatter_add(hits, rows, builder.full({DType::Float32, rows.shape()}, 1));
    }
    // XLA sends both with the dense gradients, and joining them here would cost a copy.
    total = all_reduce(total, Reduction::Sum, builder.mesh().all_axes());
    hits = all_reduce(hits, Reduction::Sum, builder.mesh().all_axes());
    return update.update_all(state, total, as_column(hits > 0));
  }

 private:
  std::optional<int64_t> matmul_rows(NodeId lookup) const {
    const LoweringContext& step = context_.step;
    return rows_of_matmul(step.model, step.step.graph, step.step.graph[lookup], fusion_of(lookup), step.chip(),
                          step.local_batch());
  }

  Sizes own_key(NodeId lookup) const override {
    const Graph& graph = context_.step.step.graph;
    const std::optional<int64_t> rows = matmul_rows(lookup);
    if (!rows) return {};
    return {*rows, bag_length(graph, graph[lookup]), graph[graph[lookup].inputs[1]].type.sample_elements()};
  }

  Values pool(const FusedLookups&, const Stacks& stacks) override {
    const RowStore store = context_.store();
    return collect(stacks, [&](LookupStack* stack) {
      const Value all = store.read_all(context_.weights, context_.group.rows[0]);
      const std::optional<int64_t> rows = matmul_rows(stack->lookups()[0]);
      if (!rows) return pool_locally(*stack, all, stack->addresses().row);
      MatmulPooling& own = matmuls_.try_emplace(stack, context_.step, *stack, *rows).first->second;
      return own.pool(context_.group.format->decode(gather(all, own.places())));
    });
  }

  std::map<const LookupStack*, MatmulPooling> matmuls_;
};

}  // namespace

Messages AllGatherRules::messages(const GroupTraffic&, double asked) const {
  return {{{"gradient_rows_to_each_device", asked}}, {{"gradient_rows_from_each_device", asked}}};
}

std::unique_ptr<ExchangeLowering> AllGatherRules::lower(const GroupContext& context) const {
  return std::make_unique<AllGatherLowering>(context);
}

Share AllReduceRules::share(const CostContext& context, const Table& table, const TableDemand& demand,
                            const Placement& placement) const {
  Share share = grid_share(context, table, demand, placement);
  const auto samples = static_cast<double>(context.local_batch);
  // A row of a padded table is read and scattered as a piece is.
  share.even.pieces += demand.tiny.rows - samples * demand.tiny.entries;
  share.even.ragged = samples * demand.tiny.others_ragged;
  share.even.weights = samples * demand.tiny.weights;
  return share;
}

Usage AllReduceRules::usage(const CostContext& context, const GroupShape& group, const GroupLoad& load, double,
                            double rounds) const {
  Usage usage;
  add_local_pooling(group, load.even, 2, usage);
  const double all_rows = load.even.rows;
  store(all_rows * group.row_bytes + load.even.weights * kWord * (group.learns ? 2 : 1), usage);
  usage[Resource::Float32Flops] += (group.learns ? 4 : 2) * load.even.weights * static_cast<double>(group.key.width);
  add_rounds(context, group, std::min(rounds, 1.0), usage);
  if (!group.learns) return usage;
  usage[Resource::ScatteredRows] += 2 * load.even.pieces;
  store(all_rows * group.row_bytes * (3 + 2 * group.updated_lines / group.lines), usage);
  if (context.chip.dialect().for_gpu) {
    usage[Resource::GatheredRows] += all_rows * group.updated_lines;
    usage[Resource::ScatteredRows] += all_rows * group.updated_lines;
  }
  context.all_reduce.charge(2 * std::min(rounds, 1.0), kWord * all_rows * static_cast<double>(group.key.width + 1),
                            usage);
  return usage;
}

double AllReduceRules::temporary_bytes(const CostContext& context, const GroupShape& group,
                                       const GroupLoad& load) const {
  return (load.even.pieces + load.even.results + 2 * load.even.rows) * group.row_bytes +
         std::min(load.even.weights * kWord, static_cast<double>(context.chip.round_bytes));
}

/// The dense gradient, and where whole lines are written the rows that are made from it.
double AllReduceRules::least_temporary_bytes(const CostContext& context, const GroupShape& group,
                                             const Share& share) const {
  if (!group.learns || context.devices == 1 || group.shares_memory) return 0;
  return (context.chip.dialect().addresses_rows() ? 1 : 2) * share.even.rows * kWord *
         static_cast<double>(group.key.width);
}

Messages AllReduceRules::messages(const GroupTraffic& traffic, double) const {
  return {{{"gradient_rows", traffic.even.rows}}, {{"gradient_rows", traffic.even.rows}}};
}

std::unique_ptr<ExchangeLowering> AllReduceRules::lower(const GroupContext& context) const {
  return std::make_unique<AllReduceLowering>(context);
}

}  // namespace shardwright
