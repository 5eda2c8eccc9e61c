#include "runtime/plugin.h"

#include <dlfcn.h>

#include <map>
#include <mutex>

#include <fcntl.h>
#include <unistd.h>
#include "runtime/client_options.h"
#include "support/protobuf.h"

namespace shardwright {
namespace {

/// The CUDA plugin logs as it is loaded, before it has read its log level.
void* load_quietly(const Path& path) {
  const int errors = dup(STDERR_FILENO), nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);
  dup2(nowhere, STDERR_FILENO);
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  dup2(errors, STDERR_FILENO);
  close(errors);
  close(nowhere);
  return library;
}

const PJRT_Api* open_plugin(const Path& path, Platform platform) {
  const bool is_noisy = platform == Platform::Cuda && environment("TF_CPP_MIN_LOG_LEVEL") == "3";
  void* library = is_noisy ? load_quietly(path) : dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library == nullptr ? nullptr : dlsym(library, "GetPjrtApi");
  if (entry == nullptr)
    fail(ErrorKind::MissingBackend, path.string(),
         "it is not a PJRT plugin ({}); choose cpu, tpu, cuda or a plugin's path", dlerror());
  const PJRT_Api* api = reinterpret_cast<const PJRT_Api* (*)()>(entry)();
  // The latest entry that is used.
  if (api->struct_size < PJRT_STRUCT_SIZE(PJRT_Api, PJRT_Executable_GetCompiledMemoryStats) ||
      api->pjrt_api_version.major_version != PJRT_API_MAJOR) {
    fail(ErrorKind::MissingBackend, path.string(),
         "its PJRT API, {}.{}, is not supported; use a plugin of version {}.{} or near it",
         api->pjrt_api_version.major_version, api->pjrt_api_version.minor_version, PJRT_API_MAJOR, PJRT_API_MINOR);
  }
  return api;
}

std::map<std::string, bool> gpu_flags() {
  return {
      // No atomics in reductions, and no kernel that is chosen by timing it, so that results repeat.
      {"xla_gpu_exclude_nondeterministic_ops", true},
      // XLA's own matmuls are fast only when they are tuned. cuBLAS needs no tuning, and its memory can be foreseen.
      {"xla_gpu_enable_triton_gemm", false},
      // It puts other work beside the collectives. Only newer GPUs get it unasked.
      {"xla_gpu_enable_latency_hiding_scheduler", true}};
}

}  // namespace

Plugin::Plugin(const Backend& backend) {
  // A plugin is initialized once in a process.
  static std::mutex mutex;
  static std::map<Path, const PJRT_Api*> loaded;
  const std::scoped_lock lock(mutex);
  const Path path = std::filesystem::canonical(backend.plugin);
  if (!loaded.contains(path)) {
    api_ = open_plugin(path, backend.platform);
    SHARDWRIGHT_PJRT(*this, Plugin_Initialize);
    loaded[path] = api_;
  }
  api_ = loaded[path];
}

std::string Plugin::take_message(PJRT_Error* error) const {
  PJRT_Error_Message_Args text{.struct_size = PJRT_Error_Message_Args_STRUCT_SIZE, .error = error};
  api_->PJRT_Error_Message(&text);
  const std::string message(text.message, text.message_size);
  PJRT_Error_Destroy_Args destroy{.struct_size = PJRT_Error_Destroy_Args_STRUCT_SIZE, .error = error};
  api_->PJRT_Error_Destroy(&destroy);
  // XLA's reports can run to pages. Their first paragraph says what is wrong.
  return message.substr(0, std::min<size_t>(message.find("\n\n"), 2000));
}

void Plugin::check(PJRT_Error* error) const {
  if (error != nullptr) fail(ErrorKind::Backend, "", "the back end says: {}", take_message(error));
}

void Plugin::await(PJRT_Event* event) const {
  PJRT_Event_Await_Args wait{.struct_size = PJRT_Event_Await_Args_STRUCT_SIZE, .event = event};
  PJRT_Error* error = api_->PJRT_Event_Await(&wait);
  SHARDWRIGHT_PJRT(*this, Event_Destroy, .event = event);
  check(error);
}

CompiledMemory Plugin::memory_of(PJRT_Executable* executable) const {
  const auto stats = SHARDWRIGHT_PJRT(*this, Executable_GetCompiledMemoryStats, .executable = executable);
  return {stats.argument_size_in_bytes, stats.output_size_in_bytes, stats.alias_size_in_bytes,
          stats.temp_size_in_bytes};
}

PJRT_Program mlir_program(const std::string& stablehlo) {
  constexpr std::string_view kFormat = "mlir";
  return {.struct_size = PJRT_Program_STRUCT_SIZE,
          .code = const_cast<char*>(stablehlo.data()),
          .code_size = stablehlo.size(),
          .format = kFormat.data(),
          .format_size = kFormat.size()};
}

std::string compile_options(const Sizes& device_ids, Platform platform, int64_t memory_bytes) {
  const bool for_cpu = platform == Platform::Cpu;
  using protobuf::bytes_field, protobuf::number_field, protobuf::varint;
  enum Options { BuildOptions = 3, Overrides = 7 };
  enum Override { Key = 1, Setting = 2, BoolSetting = 2, IntegerSetting = 3 };
  enum Build {
    DeviceOrdinal = 1,
    Replicas = 4,
    Partitions = 5,
    UseSpmd = 6,
    DeviceAssignment = 9,
    DeviceMemory = 15,
    UseShardy = 19
  };
  enum Assignment { ReplicaCount = 1, ComputationCount = 2, ComputationDevices = 3 };
  enum Devices { Ids = 1 };
  const int64_t count = std::ssize(device_ids);
  std::string assignment = number_field(ReplicaCount, 1) + number_field(ComputationCount, count);
  for (const int64_t id : device_ids) assignment += bytes_field(ComputationDevices, bytes_field(Ids, varint(id)));
  std::string overrides;
  const auto set = [&](const std::string& flag, int field, int64_t value) {
    overrides += bytes_field(Overrides, bytes_field(Key, flag) + bytes_field(Setting, number_field(field, value)));
  };
  // XNNPACK's matmuls wait for the thread pool from inside it. Once the pool's other threads wait in a collective,
  // nothing moves again. The matmuls that XLA uses instead are as fast.
  if (for_cpu) set("xla_cpu_use_xnnpack", BoolSetting, 0);
  // Otherwise a maximum may drop a NaN, and a broken score would pass for a good one.
  if (for_cpu) set("xla_cpu_enable_fast_min_max", BoolSetting, 0);
  if (const std::string flag = "xla_cpu_prefer_vector_width"; for_cpu && !has_xla_flag(flag))
    set(flag, IntegerSetting, 512);
  for (const auto& [flag, value] : platform == Platform::Cuda ? gpu_flags() : std::map<std::string, bool>{}) {
    if (!has_xla_flag(flag)) set(flag, BoolSetting, value ? 1 : 0);
  }
  // The scheduler would otherwise trade any memory for overlap, up to four fifths of a GPU and no further.
  const std::string memory = memory_bytes > 0 ? number_field(DeviceMemory, memory_bytes) : "";
  return overrides +
         bytes_field(BuildOptions, number_field(DeviceOrdinal, -1) + number_field(Replicas, 1) +
                                       number_field(Partitions, count) + number_field(UseSpmd, count > 1 ? 1 : 0) +
                                       number_field(UseShardy, count > 1 ? 1 : 0) +
                                       bytes_field(DeviceAssignment, assignment) + memory);
}

}  // namespace shardwright
