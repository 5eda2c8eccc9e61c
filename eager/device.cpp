#include "eager/device.h"

#include <algorithm>

#include "codegen/stablehlo.h"
#include "parallel/dense/unsharded.h"
#include "parallel/ir/fusion.h"
#include "parallel/passes/prepare.h"

namespace shardwright::eager {
namespace {

/// A tensor is stored flat if a TPU's tiles would take this many times its size.
constexpr double kMostPadding = 4;

struct Configuration {
  std::mutex mutex;
  DeviceOptions options;
  bool in_use = false;
};

Configuration& configuration() {
  static Configuration only;
  return only;
}

ProgramMemory& last_memory() {
  thread_local ProgramMemory memory;
  return memory;
}

Program lower(const Graph& graph, const KernelSpec& spec) {
  Builder builder("eager", {{{"device", 1}}});
  const auto port = [&](Role role, NodeId id, size_t index) {
    const ArrayType type = stored_type(graph[id].type);
    return Port{role, "", type, Sharding::replicated(std::ssize(type.shape)), static_cast<int64_t>(index)};
  };
  std::vector<Port> arguments, results;
  for (const NodeId id : spec.arguments) arguments.push_back(port(Role::Input, id, arguments.size()));
  for (const NodeId id : spec.results) results.push_back(port(Role::Output, id, results.size()));
  for (const auto& [argument, result] : spec.in_place) {
    arguments[argument].role = results[result].role = Role::State;
    results[result].index = arguments[argument].index;
  }

  std::vector<std::pair<NodeId, Value>> leaves;
  for (size_t i = 0; i < arguments.size(); ++i)
    leaves.emplace_back(spec.arguments[i],
                        reshape(builder.argument(arguments[i]), graph[spec.arguments[i]].type.shape()));
  const UnshardedResults lowered = lower_unsharded(builder, graph, leaves, spec.results);
  for (size_t i = 0; i < results.size(); ++i)
    builder.result(results[i], reshape(lowered.values[i], results[i].type.shape));
  if (lowered.out_of_range) builder.result({Role::OutOfRange}, *lowered.out_of_range);
  return std::move(builder).finish();
}

std::optional<std::vector<IdArgument>> find_id_arguments(const Graph& graph, const KernelSpec& spec) {
  std::vector<IdArgument> found;
  const auto add = [&](NodeId id, int64_t least, int64_t limit) {
    const size_t argument = position_in(spec.arguments, id);
    found.push_back({argument, stored_type(graph[id].type), least, limit});
    return argument < spec.arguments.size();
  };
  for (const NodeId id : graph.needed_for(spec.results)) {
    const Node& node = graph[id];
    if (node.op != Op::Lookup) continue;
    const auto& lookup = node.get<attributes::Lookup>();
    if (!add(node.inputs[1], -1, graph[node.inputs[0]].type.dims[0].size) ||
        (lookup.pooling == Pooling::Fields && !add(node.inputs[3], 0, lookup.places)))
      return std::nullopt;
  }
  return found;
}

}  // namespace

ArrayType stored_type(const TensorType& type) {
  static const Chip kTpu{.lanes = 128, .sublanes = 8};
  const ArrayType plain{type.dtype, type.shape()};
  // XLA itself stores a narrow matrix transposed.
  return type.rank() > 2 && tiled_bytes(plain, kTpu) > kMostPadding * plain.bytes()
             ? ArrayType{type.dtype, {plain.elements()}}
             : plain;
}

void configure(const DeviceOptions& options) {
  const std::scoped_lock lock(configuration().mutex);
  if (configuration().in_use) bad_input("configure", "tensors have already been made; call it before the first");
  configuration().options = options;
}

ProgramMemory last_program_memory() { return last_memory(); }

DeviceOptions Device::options() {
  const std::scoped_lock lock(configuration().mutex);
  return configuration().options;
}

Device& Device::get() {
  // It is never destroyed, because a tensor may outlive any static object.
  static Device* const kDevice = [] {
    const std::scoped_lock lock(configuration().mutex);
    auto* device = new Device(configuration().options);
    configuration().in_use = true;
    return device;
  }();
  return *kDevice;
}

Device::Device(const DeviceOptions& options)
    : client_(find_backend(options.backend, parse_cluster("cpu:1", "")), 1), checks_ids_(!options.allow_out_of_range) {}

std::shared_ptr<const Kernel> Device::compile(const Graph& graph, const KernelSpec& spec) {
  const Program program = prepare_for(lower(graph, spec), target_of(client_.traits()));
  std::string text = print_stablehlo(program);
  const std::scoped_lock lock(mutex_);
  if (const auto known = kernels_.find(text); known != kernels_.end()) return known->second;
  if (kernels_.size() == kMostCached) kernels_.clear();
  const Executable executable = client_.compile(text);
  const CompiledMemory memory = client_.memory_of(executable);
  const Kernel kernel{executable,
                      program.results.size(),
                      program.results.back().role == Role::OutOfRange,
                      {memory.arguments, memory.outputs, memory.aliased, memory.temporaries},
                      find_id_arguments(graph, spec)};
  return kernels_[std::move(text)] = std::make_shared<const Kernel>(kernel);
}

bool Device::sees_ids_in_range(const Kernel& kernel, const std::vector<PJRT_Buffer*>& arguments) {
  return is_on_host_ && kernel.ids && std::ranges::all_of(*kernel.ids, [&](const IdArgument& ids) {
           const void* data = client_.address_of(Buffer(Buffer(), arguments[ids.argument]));
           const auto all_within = [&](const auto* first) {
             return std::all_of(first, first + ids.type.elements(),
                                [&](int64_t id) { return id >= ids.least && id < ids.limit; });
           };
           return ids.type.dtype == DType::Int32 ? all_within(static_cast<const std::int32_t*>(data))
                                                 : all_within(static_cast<const int64_t*>(data));
         });
}

Launched Device::launch(const Kernel& kernel, const std::vector<PJRT_Buffer*>& arguments) {
  const bool waits = kernel.counts_ids && checks_ids_ && !sees_ids_in_range(kernel, arguments);
  Launched launched{client_.launch_on_one(kernel.executable, arguments, kernel.results)};
  last_memory() = kernel.memory;
  if (kernel.counts_ids) {
    std::int32_t count = 0;
    if (waits) client_.download(launched.results.back(), std::as_writable_bytes(std::span(&count, 1)));
    launched.out_of_range = count;
    launched.results.pop_back();
  }
  return launched;
}

}  // namespace shardwright::eager
