#include "runtime/session.h"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "parallel/constants.h"

namespace shardwright {
namespace {

/// CPU devices share this machine's memory. Refusing is kinder than being killed for it.
Backend with_room(const Backend& backend, const Compilation& compilation) {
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
  return backend;
}

}  // namespace

Session::Session(const Compilation& compilation, const Backend& backend)
    : compilation_(compilation),
      client_(with_room(backend, compilation), compilation.devices()),
      state_(compilation.layout().buffers.size(), Buffers(compilation.devices())) {
  const std::vector<ConstantType> types = constant_types(compilation.plan(), compilation.layout());
  rates.resize(compilation.model.rates.size());
  constants_.resize(types.size());
  for (int64_t device = 0; device < compilation.devices(); ++device) {
    const std::vector<Shard> shards = shards_on(compilation.model, compilation.plan(), compilation.layout(), device);
    const std::vector<Sizes> values = device_constants(types, compilation.layout(), shards, device);
    for (size_t i = 0; i < types.size(); ++i) {
      const std::vector<std::int32_t> narrow(values[i].begin(), values[i].end());
      constants_[i].push_back(client_.upload(narrow.data(), {DType::Int32, types[i].shape}, device));
    }
  }
}

const Executable& Session::executable(const std::string& program) {
  Executable& executable = executables_[program];
  try {
    if (!executable) executable = client_.compile(compilation_.stablehlo.at(program));
  } catch (const Error& error) {
    throw Error(error.kind(), program + ".mlir", error.message());
  }
  return executable;
}

Buffers Session::argument(const Port& port, const Batch* batch) {
  if (port.role == Role::Constant) return constants_[port.index];
  if (port.role == Role::State) {
    ensure(state_[port.index].back() != nullptr, "the state has no values yet");
    return state_[port.index];
  }
  const auto step = static_cast<std::int32_t>(std::min(steps_done, kInt32Max));
  const auto samples = static_cast<std::int32_t>(batch == nullptr ? 0 : batch->samples);
  Buffers buffers;
  for (int64_t device = 0; device < compilation_.devices(); ++device) {
    const void* data = &samples;
    if (port.role == Role::Step) data = &step;
    if (port.role == Role::Seed) data = &compilation_.model.seed;  // Little-endian, so the low half is first.
    if (port.role == Role::Rate) data = rates.data();
    if (port.role == Role::Input) data = batch->device_rows(port.type.dtype, device);
    buffers.push_back(client_.upload(data, port.type, device));
  }
  return buffers;
}

std::vector<Buffers> Session::run(const Program& program, const Batch* batch) {
  std::vector<Buffers> arguments;
  arguments.reserve(program.arguments.size());
  for (const Port& port : program.arguments) arguments.push_back(argument(port, batch));
  std::vector<Buffers> results = client_.execute(executable(program.name), arguments, program.results.size());
  for (size_t i = 0; i < results.size(); ++i) {
    if (program.results[i].role == Role::State) state_[program.results[i].index] = std::move(results[i]);
  }
  return results;
}

Counters Session::read_counters(const Program& program, const std::vector<Buffers>& results) const {
  const size_t groups = compilation_.layout().groups.size();
  Counters counters{0, Sizes(groups), Sizes(groups)};
  for (size_t i = 0; i < results.size(); ++i) {
    const Port& port = program.results[i];
    if (port.role != Role::OutOfRange && port.role != Role::Rounds) continue;
    std::vector<std::int32_t> values(port.type.elements());
    for (const Buffer& buffer : results[i]) {
      client_.download(buffer, port.type, values.data());
      if (port.role == Role::OutOfRange) counters.out_of_range += values[0];
      for (size_t g = 0; g < groups && port.role == Role::Rounds; ++g) {
        counters.lookup_rounds[g] = std::max<int64_t>(counters.lookup_rounds[g], values[2 * g]);
        counters.update_rounds[g] = std::max<int64_t>(counters.update_rounds[g], values[2 * g + 1]);
      }
    }
  }
  return counters;
}

void Session::initialize() {
  steps_done = 0;
  if (state_.empty()) return;
  // The old state goes first: there may be no room for two.
  for (Buffers& buffers : state_) std::fill(buffers.begin(), buffers.end(), nullptr);
  run(compilation_.partitioned.program("init").program, nullptr);
}

StepResult Session::train(const Batch& batch) {
  const Program& program = compilation_.partitioned.program("train").program;
  const std::vector<Buffers> results = run(program, &batch);
  ++steps_done;
  float loss = 0;
  for (size_t i = 0; i < results.size(); ++i) {
    if (program.results[i].role == Role::Loss) client_.download(results[i][0], program.results[i].type, &loss);
  }
  return {loss, read_counters(program, results)};
}

Prediction Session::predict(const Batch& batch) {
  const Program& program = compilation_.partitioned.program("predict").program;
  const std::vector<Buffers> results = run(program, &batch);
  Prediction prediction{{}, read_counters(program, results)};
  for (size_t i = 0; i < results.size(); ++i) {
    const Port& port = program.results[i];
    if (port.role != Role::Output) continue;
    const int64_t parts = port.sharding.dims.empty() ? 1 : program.mesh.size(port.sharding.dims[0]);
    const int64_t bytes = port.type.elements() * byte_width(port.type.dtype);
    std::vector<char>& output = prediction.outputs.emplace_back(parts * bytes);
    for (int64_t device = 0; device < parts && bytes > 0; ++device)
      client_.download(results[i][device], port.type, output.data() + device * bytes);
  }
  return prediction;
}

std::vector<float> Session::download(int64_t buffer, int64_t device) const {
  const ArrayType type{DType::Float32, compilation_.layout().buffers[buffer].shape};
  std::vector<float> values(type.elements());
  client_.download(state_[buffer][device], type, values.data());
  return values;
}

float* Session::state_on_host(int64_t buffer, int64_t device) {
  if (!is_on_host()) return nullptr;
  Buffer& own = state_[buffer][device];
  if (!own) own = client_.allocate({DType::Float32, compilation_.layout().buffers[buffer].shape}, device);
  return static_cast<float*>(client_.address_of(own));
}

void Session::upload(int64_t buffer, int64_t device, std::span<const float> values) {
  state_[buffer][device] = nullptr;
  state_[buffer][device] =
      client_.upload(values.data(), {DType::Float32, compilation_.layout().buffers[buffer].shape}, device);
}

}  // namespace shardwright
