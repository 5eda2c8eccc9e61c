#include "parallel/tables/exchanges/sparsecore/stack.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

namespace shardwright {

ArrayType SparseCoreStack::type_of(SparseCoreBuffer buffer) const {
  using enum SparseCoreBuffer;
  if (buffer == Minibatches) return {DType::Int32, {}};
  if (buffer == OutOfRange) return {DType::Int32, {1}};
  if (buffer == GainSums) return {DType::Float32, {cores * results_of_a_core()}};
  if (buffer == RowPointers) return {DType::Int32, {cores * kMostMinibatches * pointers_of_a_run()}};
  int64_t entries = 0;
  for (const StackedLookup& lookup : lookups) entries += local_batch * lookup.bags * lookup.bag_length;
  const int64_t padded_partitions = std::min(entries, cores * kMostMinibatches * all_cores());
  return {buffer == Gains ? DType::Float32 : DType::Int32,
          {round_up(entries + (kSparseCoreAlignment - 1) * padded_partitions, cores * kSparseCoreAlignment)}};
}

double SparseCoreStack::scratch_bytes(bool updates) const {
  const int64_t words = updates ? 3 * width : 2 * width + 1;
  return ArrayType{DType::Float32, {cores, all_cores(), limits.distinct, words}}.bytes();
}

std::vector<Port> sparsecore_ports(const std::shared_ptr<const SparseCoreStack>& stack, const std::string& name,
                                   const Mesh& mesh) {
  std::vector<Port> ports;
  for (const char* buffer :
       {"row_pointers", "embedding_ids", "sample_ids", "gains", "minibatches", "out_of_range", "gain_sums"}) {
    const int64_t index = std::ssize(ports);
    const ArrayType type = stack->type_of(static_cast<SparseCoreBuffer>(index));
    ports.push_back({.role = Role::SparseCore,
                     .name = fmt::format("{}/{}", name, buffer),
                     .type = type,
                     .sharding = type.shape.empty() ? Sharding{} : Sharding::by_device(1, mesh),
                     .index = index,
                     .stack = stack});
  }
  return ports;
}

bool uses_sparsecore(const Program& program) {
  return std::ranges::any_of(program.arguments, &Port::sparsecore_layout) ||
         std::ranges::any_of(program.results, &Port::sparsecore_layout);
}

Program with_limits(Program program, const std::function<PartitionLimits(PartitionLimits)>& change) {
  std::map<std::shared_ptr<const SparseCoreStack>, std::shared_ptr<SparseCoreStack>> changed;
  const auto replace = [&](std::shared_ptr<const SparseCoreStack>& stack) {
    std::shared_ptr<SparseCoreStack>& other = changed[stack];
    if (!other) {
      other = std::make_shared<SparseCoreStack>(*stack);
      other->limits = change(stack->limits);
    }
    stack = other;
  };
  for (Port& port : program.arguments) {
    if (port.stack) replace(port.stack);
  }
  for (Instruction& instruction : program.body.instructions) {
    if (auto* call = std::get_if<details::SparseCore>(&instruction.details)) replace(call->stack);
  }
  return program;
}

}  // namespace shardwright
