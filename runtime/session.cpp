#include "runtime/session.h"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "codegen/manifest.h"
#include "graph/bfloat16.h"
#include "parallel/plan/constants.h"
#include "runtime/processes.h"
#include "arrays/safetensors.h"

namespace shardwright {
namespace {

/// CPU devices share this machine's memory. Refusing is kinder than being killed for it.
void check_room(const Backend& backend, const Compilation& compilation) {
  const MemoryUse& memory = compilation.partitioned.peak();
  const double need =
      static_cast<double>(memory.total() - memory.temporaries) * static_cast<double>(compilation.devices());
  const double have = static_cast<double>(sysconf(_SC_PHYS_PAGES)) * static_cast<double>(sysconf(_SC_PAGE_SIZE));
  if (backend.kind == Backend::Kind::Cpu && need > have) {
    fail(ErrorKind::NoFit, "",
         "{} need {} for their state alone, and this machine has {}; use a smaller model, or `verify`, which cuts the "
         "tables down",
         counted(compilation.devices(), "CPU device"), format_bytes(need), format_bytes(have));
  }
}

ArrayView view_of(const ArrayType& type, const void* elements) {
  const auto bytes = static_cast<size_t>(type.elements() * byte_width(type.dtype));
  return {stored_name(type.dtype), type.shape, {static_cast<const std::byte*>(elements), bytes}};
}

}  // namespace

Platform platform_of(const Backend& backend) {
  if (backend.kind == Backend::Kind::Cpu) return Platform::Cpu;
  return backend.kind == Backend::Kind::Tpu ? Platform::Tpu : Platform::Other;
}

DeviceSession::DeviceSession(const Compilation& compilation, std::shared_ptr<Runtime> runtime)
    : rates(compilation.model.rates.size()),
      compilation_(&compilation),
      runtime_(std::move(runtime)),
      plugin_(dynamic_cast<const PluginRuntime*>(runtime_.get())) {
  if (plugin_ != nullptr) check_room(plugin_->backend(), compilation);
  description_ = runtime_->open(compilation.devices()) + sparsecore_remark(compilation, platform());
  const int64_t count = compilation.devices() / runtime_->processes();
  devices_ = {runtime_->process() * count, (runtime_->process() + 1) * count};
  state_.assign(compilation.layout().buffers.size(), Handles(count));

  const std::vector<ConstantType> types = constant_types(compilation.plan(), compilation.layout());
  constants_.resize(types.size());
  for (int64_t device = devices_.start; device < devices_.stop; ++device) {
    const std::vector<Shard> shards = shards_on(compilation.model, compilation.plan(), compilation.layout(), device);
    const std::vector<Sizes> values = device_constants(types, compilation.layout(), shards, device);
    for (size_t i = 0; i < types.size(); ++i) {
      const std::vector<std::int32_t> narrow(values[i].begin(), values[i].end());
      constants_[i].push_back(runtime_->upload({narrow, types[i].shape}, device));
    }
  }
}

void DeviceSession::switch_to(const Compilation& compilation) {
  ensure(std::ranges::equal(compilation.layout().buffers, compilation_->layout().buffers, {}, &StateBuffer::shape,
                            &StateBuffer::shape),
         "the layout of the state has changed");
  compilation_ = &compilation;
  executables_.clear();
  sparsecore_.clear();
}

const Runtime::Handle& DeviceSession::executable(const std::string& program, int64_t room) {
  Runtime::Handle& executable = executables_[{program, room}];
  try {
    if (!executable) {
      executable =
          runtime_->compile(text_for_backend(*compilation_, program, platform(), room),
                            signature_document(*compilation_, compilation_->partitioned.program(program).program));
    }
  } catch (const Error& error) {
    throw Error(error.kind(), program + ".mlir", error.message());
  }
  return executable;
}

Handles DeviceSession::upload(const ArrayType& type, const std::function<const void*(int64_t)>& elements) const {
  Handles handles;
  for (int64_t device = devices_.start; device < devices_.stop; ++device)
    handles.push_back(runtime_->upload(view_of(type, elements(device)), device));
  return handles;
}

Handles DeviceSession::argument(const Port& port, const Batch* batch) const {
  if (port.role == Role::Constant) return constants_[port.index];
  if (port.role == Role::State) {
    ensure(state_[port.index].back() != nullptr, "the state has no values yet");
    return state_[port.index];
  }
  const auto step = static_cast<std::int32_t>(std::min(steps_done, kInt32Max));
  const auto samples = static_cast<std::int32_t>(batch == nullptr ? 0 : batch->samples);
  const std::int32_t allows = allow_out_of_range ? 1 : 0;
  return upload(port.type, [&](int64_t device) -> const void* {
    if (port.stack) return sparsecore_.at(port.stack.get()).elements(static_cast<SparseCoreBuffer>(port.index), device);
    if (port.role == Role::Step) return &step;
    if (port.role == Role::AllowOutOfRange) return &allows;
    if (port.role == Role::Seed) return &compilation_->model.seed;  // Little-endian, so the low half is first.
    if (port.role == Role::Rate) return rates.data();
    return port.role == Role::Input ? batch->device_rows(port.type.dtype, device) : &samples;
  });
}

int64_t DeviceSession::prepare_sparsecore(const Program& program, const Batch* batch) {
  std::vector<SparseCoreBuffers*> stacks;
  Sizes own;  // The minibatches and the room of each.
  for (const Port& port : program.arguments) {
    if (!port.stack) continue;
    SparseCoreBuffers& buffers = sparsecore_.try_emplace(port.stack.get(), port.stack, devices_).first->second;
    if (std::ranges::count(stacks, &buffers) > 0) continue;
    stacks.push_back(&buffers);
    const PartitionNeed need = buffers.sort(*batch);
    own.insert(own.end(), {need.minibatches, need.room});
  }
  const std::vector<Sizes> all = stacks.empty() ? std::vector<Sizes>{} : share_numbers(*runtime_, own);
  int64_t room = 1;
  for (size_t i = 0; i < stacks.size(); ++i) {
    PartitionNeed need;
    for (const Sizes& other : all) need.merge({other[2 * i], other[2 * i + 1]});
    stacks[i]->write(need.minibatches);
    room = std::max(room, need.room);
  }
  return room;
}

std::vector<Handles> DeviceSession::run(const Program& program, const Batch* batch,
                                        const std::function<Handles(const Port&)>& other) {
  room_ = prepare_sparsecore(program, batch);
  std::vector<Handles> arguments;
  arguments.reserve(program.arguments.size());
  for (const Port& port : program.arguments)
    arguments.push_back(port.role == Role::Gradient || port.role == Role::Route ? other(port) : argument(port, batch));
  std::vector<Handles> results = runtime_->execute(executable(program.name, room_), arguments);
  for (size_t i = 0; i < results.size(); ++i) {
    if (program.results[i].role == Role::State) state_[program.results[i].index] = std::move(results[i]);
  }
  return results;
}

Counters DeviceSession::read_counters(const Program& program, const std::vector<Handles>& results) const {
  // The ids out of range, and then two counts of rounds for each group.
  Sizes own(1 + 2 * compilation_->layout().groups.size());
  for (size_t i = 0; i < results.size(); ++i) {
    const Port& port = program.results[i];
    if (port.role != Role::OutOfRange && port.role != Role::Rounds) continue;
    std::vector<std::int32_t> values(port.type.elements());
    for (const Runtime::Handle& handle : results[i]) {
      runtime_->download(handle, std::as_writable_bytes(std::span(values)));
      if (port.role == Role::OutOfRange) own[0] += values[0];
      for (size_t k = 0; k < values.size() && port.role == Role::Rounds; ++k)
        own[1 + k] = std::max<int64_t>(own[1 + k], values[k]);
    }
  }
  Counters counters{0, Sizes(own.size() / 2), Sizes(own.size() / 2), room_ > 1};
  for (const Sizes& counts : share_numbers(*runtime_, own)) {
    counters.out_of_range += counts[0];
    for (size_t g = 0; g < counters.lookup_rounds.size(); ++g) {
      counters.lookup_rounds[g] = std::max(counters.lookup_rounds[g], counts[1 + 2 * g]);
      counters.update_rounds[g] = std::max(counters.update_rounds[g], counts[2 + 2 * g]);
    }
  }
  return counters;
}

void DeviceSession::initialize() {
  steps_done = 0;
  if (state_.empty()) return;
  // The old state goes first: there may be no room for two.
  for (Handles& handles : state_) std::fill(handles.begin(), handles.end(), nullptr);
  run(compilation_->partitioned.program("init").program, nullptr);
  if (plugin_ == nullptr || !plugin_->client().is_on_host()) return;
  for (size_t i = 0; i < state_.size(); ++i) {
    const StateBuffer& buffer = compilation_->layout().buffers[i];
    for (const Runtime::Handle& own : buffer.arena ? state_[i] : Handles{})
      plugin_->client().use_large_pages(std::static_pointer_cast<PJRT_Buffer>(own), {buffer.dtype, buffer.shape});
  }
}

StepResult DeviceSession::train(const Batch& batch) {
  const Program& program = compilation_->partitioned.program("train").program;
  const std::vector<Handles> results = run(program, &batch);
  const bool applied = read_applied(program, results);
  if (applied) ++steps_done;
  float loss = 0;
  for (size_t i = 0; i < results.size(); ++i) {
    if (program.results[i].role == Role::Loss)
      runtime_->download(results[i][0], std::as_writable_bytes(std::span(&loss, 1)));
  }
  return {loss, read_counters(program, results), applied};
}

bool DeviceSession::read_applied(const Program& program, const std::vector<Handles>& results) const {
  const auto port = std::ranges::find(program.results, Role::Applied, &Port::role);
  ensure(port != program.results.end(), "a program does not say whether it was applied");
  std::int32_t applied = 0;
  runtime_->download(results[port - program.results.begin()][0], std::as_writable_bytes(std::span(&applied, 1)));
  return applied != 0;
}

Prediction DeviceSession::predict(const Batch& batch) {
  const Program& program = compilation_->partitioned.program("predict").program;
  return read_outputs(program, run(program, &batch));
}

Prediction DeviceSession::read_outputs(const Program& program, const std::vector<Handles>& results) const {
  Prediction prediction{{}, read_counters(program, results)};
  for (size_t i = 0; i < results.size(); ++i) {
    const Port& port = program.results[i];
    if (port.role != Role::Output) continue;
    const int64_t parts = port.sharding.dims.empty() ? 1 : program.mesh.size(port.sharding.dims[0]);
    const int64_t bytes = port.type.elements() * byte_width(port.type.dtype);
    const auto output = std::as_writable_bytes(std::span(prediction.outputs.emplace_back(parts * bytes)));
    for (int64_t own = 0; own < std::min(parts, devices_.size()) && bytes > 0; ++own)
      runtime_->download(results[i][own], output.subspan(parts > 1 ? (devices_.start + own) * bytes : 0, bytes));
  }
  return prediction;
}

std::vector<float> DeviceSession::download(int64_t buffer, int64_t device) const {
  std::vector<float> values(product(compilation_->layout().buffers[buffer].shape));
  const Runtime::Handle& own = state_[buffer][device - devices_.start];
  if (compilation_->layout().buffers[buffer].dtype == DType::Float32) {
    runtime_->download(own, std::as_writable_bytes(std::span(values)));
  } else {
    std::vector<std::uint16_t> bits(values.size());
    runtime_->download(own, std::as_writable_bytes(std::span(bits)));
    std::ranges::transform(bits, values.begin(), from_bfloat16);
  }
  return values;
}

bool DeviceSession::is_on_host() const { return plugin_ != nullptr && plugin_->client().is_on_host() && !copies_state; }

HostState DeviceSession::state_on_host(int64_t buffer, int64_t device) {
  const StateBuffer& layout = compilation_->layout().buffers[buffer];
  Runtime::Handle& own = state_[buffer][device];
  if (!own) own = plugin_->client().allocate({layout.dtype, layout.shape}, device);
  void* start = plugin_->client().address_of(std::static_pointer_cast<PJRT_Buffer>(own));
  return layout.dtype == DType::Float32 ? HostState(static_cast<float*>(start))
                                        : HostState(static_cast<std::uint16_t*>(start));
}

void DeviceSession::upload(int64_t buffer, int64_t device, std::span<const float> values) {
  Runtime::Handle& own = state_[buffer][device - devices_.start];
  own = nullptr;
  const StateBuffer& layout = compilation_->layout().buffers[buffer];
  std::vector<std::uint16_t> bits(layout.dtype == DType::UInt16 ? values.size() : 0);
  for (size_t i = 0; i < bits.size(); ++i) bits[i] = to_bfloat16(values[i]);
  const void* elements = bits.empty() ? static_cast<const void*>(values.data()) : bits.data();
  if (platform() == Platform::Tpu && layout.arena && compilation_->layout().arenas[*layout.arena].on_sparsecore) {
    own = plugin_->client().upload(elements, {layout.dtype, layout.shape}, device, kSparseCoreAlignment);
  } else {
    own = runtime_->upload(view_of({layout.dtype, layout.shape}, elements), device);
  }
}

}  // namespace shardwright
