#include "parallel/tables/in_shared_memory.h"

#include <cmath>

#include "parallel/blocks/kernel_calls.h"
#include "parallel/tables/stacked_lowering.h"

namespace shardwright {
namespace {

class SharedMemoryLowering final : public StackedLowering {
 public:
  using StackedLowering::StackedLowering;

  Values update(const Values& state, const StepScalars& scalars, Value after) override {
    const GroupUpdate update(context_, scalars);
    const std::vector<RowGradients> lists = collect(stacks_, [&](const LookupStack& stack) {
      RowGradients own = stack.piece_gradients(cotangents_.at(&stack));
      own.owners = stack.addresses().owner;
      own.rows = stack.only_touched(stack.addresses().row);
      if (context_.group.row_cells > 1) own.gradients = with_whole_rows(own.gradients, stack.column_parts());
      if (update.settings().differ())
        own.settings = stack.per_piece([&](int64_t table) { return update.settings().of(table); });
      return own;
    });
    Values results = update.call_kernel(state, lists.size() == 1 ? lists[0] : join_gradients(lists), after);
    update_rounds_ = minimum(results.back(), 1);
    results.pop_back();
    return results;
  }

 private:
  Values pool(const FusedLookups&, const Stacks& stacks) override {
    return collect(stacks, [&](LookupStack* stack) {
      const FusedLookups& fusion = fusion_of(stack->lookups()[0]);
      const int64_t samples = context_.step.local_batch(), parts = stack->column_parts();
      if (fusion.keeps_rows() || fusion.quantization) {
        const Value each = context_.builder.iota(stack->addresses().row.shape(), 0);
        return stack->pool_pieces(call_pool_rows(*stack, each.size(0), each, std::nullopt));
      }
      const std::optional<Value> gains = stack->has_gains() ? std::optional(stack->piece_gains()) : std::nullopt;
      const Value pieces = call_pool_rows(*stack, samples * stack->results() * parts, stack->piece_targets(), gains);
      const Value rows = reshape(pieces, {-1, parts * context_.group.width});
      return reshape(join_column_parts(rows, parts, stack->width()), {samples, -1});
    });
  }

  /// [results, cell width]. Each piece's row, times its gain, is added to its target, which must be of its own sample.
  Value call_pool_rows(const LookupStack& stack, int64_t results, Value targets, std::optional<Value> gains) {
    Builder& builder = context_.builder;
    const Values made = builder.emit(
        Opcode::Kernel,
        {context_.weights, context_.store().first_line, stack.addresses().owner,
         reshape(stack.addresses().row, {context_.step.local_batch(), -1}), targets, given_or_absent(builder, gains)},
        {{DType::Float32, {results, context_.group.width}}, {DType::Int32, {}}},
        details::Kernel{.name = kernel_names::kPoolRows, .together = true});
    lookup_rounds_ = maximum(lookup_rounds_, made[1]);
    return made[0];
  }
};

}  // namespace

std::string_view why_exchanged(const Model& model, const GroupKey& group, bool at_owners) {
  if (group.traits().staged_on_host) return "its ids never reach the program";
  if (!group.kind.lazy) return "its optimizer is not lazy";
  if (group.swept) return "its rows wait for the gradient of the softmax";
  if (model.loss && model.clip_norm > 0 && !group.kind.is_frozen())
    return "clip_norm needs each row's whole gradient first";
  if (model.bfloat16_exchanges) return "the model's exchanges round to bfloat16";
  return at_owners ? "the first layer is applied at the owners" : "";
}

void add_shared_memory_load(const CostContext& context, const TableDemand& demand, const Placement& placement,
                            EvenLoad& even) {
  const auto parts = static_cast<double>(placement.column_parts), devices = static_cast<double>(context.devices);
  even.ids = static_cast<double>(context.local_batch) * demand.expected * parts;
  even.whole_ids = even.ids / parts;
  even.distinct = demand.all_distinct * parts / devices;
}

Usage shared_memory_usage(const CostContext& context, const GroupShape& group, const GroupLoad& load, double meetings) {
  constexpr double kCacheLine = 64;
  // Measured beside the cost of finding an id's address and looking it up: the address's share of that, and the
  // update's cost for each piece and for each distinct row.
  constexpr double kAddress = 0.7, kUpdatedEntry = 1, kUpdatedRow = 2;
  const EvenLoad& even = load.even;
  const auto in_lines = [](double bytes) { return std::ceil(bytes / kCacheLine) * kCacheLine; };
  const double weights = in_lines(static_cast<double>(group.key.width * byte_width(group.key.format->stored)));
  Usage usage;
  usage[Resource::KernelEntries] = kAddress * even.whole_ids + (1 - kAddress) * even.ids;
  usage[Resource::RowBytes] = even.distinct * weights;
  // Rows that are read again, and the gradients, come from a cache.
  usage[Resource::MemoryBytes] = even.ids * (group.row_bytes + (group.learns ? group.gradient_bytes : 0));
  store(even.results * (group.row_bytes + (group.learns ? group.gradient_bytes : 0)) + 4 * kWord * even.pieces, usage);
  context.all_to_all.charge(meetings * static_cast<double>(load.fusions.size()), 0, usage);
  if (!group.learns) return usage;
  const double copies = group.key.traits().replicates ? static_cast<double>(context.devices) : 1;
  usage[Resource::KernelEntries] += kUpdatedEntry * even.ids + kUpdatedRow * even.distinct * copies;
  usage[Resource::RowBytes] += even.distinct * copies * 2 * (weights + group.slot_bytes);
  context.all_to_all.charge(meetings, 0, usage);
  return usage;
}

std::unique_ptr<ExchangeLowering> lower_in_shared_memory(const GroupContext& context) {
  return std::make_unique<SharedMemoryLowering>(context);
}

}  // namespace shardwright
