#include "runtime/client.h"

#include <algorithm>
#include <atomic>
#include <exception>

#include "arrays/safetensors.h"
#include "runtime/client_options.h"
#include "runtime/ffi/handlers.h"
#include "runtime/ffi/meeting.h"
#include "runtime/plugin_memory.h"
#include "support/json.h"

namespace shardwright {
namespace {

/// Each CPU device is a thread, and all must run at once.
constexpr int64_t kMostCpuDevices = 1024;

PJRT_Buffer_Type buffer_type(DType dtype) {
  static const std::map<DType, PJRT_Buffer_Type> kTypes = {
      {DType::Bool, PJRT_Buffer_Type_PRED},  {DType::Int32, PJRT_Buffer_Type_S32},
      {DType::Int64, PJRT_Buffer_Type_S64},  {DType::Float32, PJRT_Buffer_Type_F32},
      {DType::UInt32, PJRT_Buffer_Type_U32}, {DType::UInt64, PJRT_Buffer_Type_U64},
      {DType::UInt16, PJRT_Buffer_Type_U16}};
  return kTypes.at(dtype);
}

PJRT_Buffer* raw_buffer(const Buffer& buffer) { return static_cast<PJRT_Buffer*>(buffer.get()); }
PJRT_LoadedExecutable* raw_executable(const Executable& own) { return static_cast<PJRT_LoadedExecutable*>(own.get()); }

std::shared_ptr<PJRT_Executable> unloaded(const Plugin& plugin, const Executable& executable) {
  return {SHARDWRIGHT_PJRT(plugin, LoadedExecutable_GetExecutable, .loaded_executable = raw_executable(executable))
              .executable,
          SHARDWRIGHT_PJRT_DELETER(plugin, Executable, executable)};
}

PJRT_Buffer_MemoryLayout layout_of(const Sizes& minor_to_major, const int64_t* tile = nullptr) {
  static constexpr size_t kTileRank = 1;
  return {.struct_size = PJRT_Buffer_MemoryLayout_STRUCT_SIZE,
          .tiled = {PJRT_Buffer_MemoryLayout_Tiled_STRUCT_SIZE, nullptr, minor_to_major.data(), minor_to_major.size(),
                    tile, &kTileRank, tile == nullptr ? 0U : 1U},
          .type = PJRT_Buffer_MemoryLayout_Type_Tiled};
}

size_t count_results(const Plugin& plugin, const Executable& executable) {
  return SHARDWRIGHT_PJRT(plugin, Executable_NumOutputs, .executable = unloaded(plugin, executable).get()).num_outputs;
}

std::shared_ptr<PJRT_Client> create_client(const Plugin& plugin, const std::vector<PJRT_NamedValue>& options) {
  try {
    return {
        SHARDWRIGHT_PJRT(plugin, Client_Create, .create_options = options.data(), .num_options = options.size()).client,
        SHARDWRIGHT_PJRT_DELETER(plugin, Client, client)};
  } catch (const Error& error) {
    fail(ErrorKind::MissingBackend, "",
         "no device could be opened, and {}\n  use --backend cpu, which runs the same programs on CPU devices",
         error.message());
  }
}

/// A second client of an accelerator would get only the memory that the first has left, if it gets the devices at all.
/// The caller holds a `StartupEnvironment`, so no other thread is here.
std::shared_ptr<PJRT_Client> shared_client(const Plugin& plugin, const Backend& backend) {
  static std::map<const PJRT_Api*, std::weak_ptr<PJRT_Client>> clients;
  std::shared_ptr<PJRT_Client> client = clients[&plugin.api()].lock();
  if (!client) clients[&plugin.api()] = client = create_client(plugin, client_options(backend, 0));
  return client;
}

/// What devices are sorted by. It is empty for one without coordinates, as any but a TPU is.
Sizes place_of(const Plugin& plugin, PJRT_Device* device) {
  const auto attributes = SHARDWRIGHT_PJRT(
      plugin, DeviceDescription_Attributes,
      .device_description = SHARDWRIGHT_PJRT(plugin, Device_GetDescription, .device = device).device_description);
  Sizes coordinates;
  int64_t core = 0;
  for (const PJRT_NamedValue& each : std::span(attributes.attributes, attributes.num_attributes)) {
    const std::string_view name(each.name, each.name_size);
    if (name == "coords" && each.type == PJRT_NamedValue_kInt64List)
      coordinates.assign(each.int64_array_value, each.int64_array_value + each.value_size);
    if (name == "core_on_chip" && each.type == PJRT_NamedValue_kInt64) core = each.int64_value;
  }
  return coordinates.empty() ? Sizes{} : place_in_slice(coordinates, core);
}

/// A device that has failed comes to no more meetings, so the others must not wait for it.
void end_meetings_on_failure(const Plugin& plugin, PJRT_Event* finished, int64_t launch) {
  using Watch = std::pair<Plugin, int64_t>;
  const auto on_ready = [](PJRT_Error* error, void* own) {
    const std::unique_ptr<Watch> watch(static_cast<Watch*>(own));
    if (error != nullptr) ffi::cancel_meetings(watch->second, watch->first.take_message(error));
  };
  SHARDWRIGHT_PJRT(plugin, Event_OnReady, .event = finished, .callback = on_ready,
                   .user_arg = new Watch(plugin, launch));
}

}  // namespace

Client::Client(Backend backend)
    : backend_(std::move(backend)),
      traits_{.identity = std::filesystem::canonical(backend_.plugin).string(),
              .runs_kernels = true,
              .is_on_host = backend_.platform == Platform::Cpu} {}

std::string Client::open(int64_t devices) {
  require_hardware(backend_);
  abandon_launches(0);
  if (backend_.platform == Platform::Cpu && devices > kMostCpuDevices) {
    fail(ErrorKind::MissingBackend, "",
         "the plan is for {} devices, and the limit is {} CPU devices; compile for a smaller cluster", devices,
         kMostCpuDevices);
  }
  const StartupEnvironment during(backend_);
  plugin_ = Plugin(backend_);
  client_ = nullptr;
  client_ = backend_.platform == Platform::Cpu ? create_client(plugin_, client_options(backend_, devices))
                                               : shared_client(plugin_, backend_);
  const auto platform = SHARDWRIGHT_PJRT(plugin_, Client_PlatformName, .client = client_.get());
  traits_.platform.assign(platform.platform_name, platform.platform_name_size);
  traits_.is_on_host = traits_.platform == "cpu";
  if (traits_.is_on_host && backend_.platform != Platform::Cpu)
    client_ = create_client(plugin_, cpu_client_options(devices));

  if (traits_.is_on_host) {
    traits_.runs_kernels = register_kernels(plugin_);
    traits_.shares_memory = traits_.runs_kernels;
    cache_allocations_of(backend_.plugin);
  }
  const auto found = SHARDWRIGHT_PJRT(plugin_, Client_AddressableDevices, .client = client_.get());
  if (static_cast<int64_t>(found.num_addressable_devices) < devices) {
    fail(ErrorKind::MissingBackend, backend_.plugin.string(),
         "it has {}, and the plan is for {}; compile for that many, or use --backend cpu",
         counted(found.num_addressable_devices, "device"), devices);
  }
  devices_.assign(found.addressable_devices, found.addressable_devices + found.num_addressable_devices);
  std::ranges::stable_sort(devices_, {}, [&](PJRT_Device* device) { return place_of(plugin_, device); });
  devices_.resize(devices);

  const auto version = SHARDWRIGHT_PJRT(plugin_, Client_PlatformVersion, .client = client_.get());
  std::string back_end(version.platform_version, version.platform_version_size);
  // The assignment makes partition p run on `devices_[p]`.
  device_ids_.clear();
  for (PJRT_Device* device : devices_) {
    PJRT_DeviceDescription* description =
        SHARDWRIGHT_PJRT(plugin_, Device_GetDescription, .device = device).device_description;
    device_ids_.push_back(SHARDWRIGHT_PJRT(plugin_, DeviceDescription_Id, .device_description = description).id);
    const auto kind = SHARDWRIGHT_PJRT(plugin_, DeviceDescription_Kind, .device_description = description);
    back_end.append(kind.device_kind, kind.device_kind_size);
  }
  cache_ = ExecutableCache::open(backend_.plugin, back_end);
  return describe_devices(backend_, devices);
}

Executable Client::own(PJRT_LoadedExecutable* loaded) const {
  Executable executable(loaded, SHARDWRIGHT_PJRT_DELETER(plugin_, LoadedExecutable, executable));
  const auto order = SHARDWRIGHT_PJRT(plugin_, LoadedExecutable_AddressableDevices, .executable = loaded);
  ensure(std::equal(devices_.begin(), devices_.end(), order.addressable_devices,
                    order.addressable_devices + order.num_addressable_devices),
         "the back end did not keep the order of devices");
  return executable;
}

std::string Client::options_for(int64_t predicted_bytes) const {
  return compile_options(device_ids_, target_of(traits_).platform, backend_.is_as_planned ? predicted_bytes : 0);
}

Executable Client::compile(const std::string& stablehlo, int64_t predicted_bytes) const {
  const std::string options = options_for(predicted_bytes);
  const PJRT_Program program = mlir_program(stablehlo);
  return own(SHARDWRIGHT_PJRT(plugin_, Client_Compile, .client = client_.get(), .program = &program,
                              .compile_options = options.data(), .compile_options_size = options.size())
                 .executable);
}

Executable Client::compile(const std::string& stablehlo, const std::string& signature) {
  const Json described = Json::parse(signature);
  Executable executable = compile_or_load(stablehlo, described.value("memory_bytes", int64_t{0}));
  const size_t count = count_results(plugin_, executable), listed = described["results"].size();
  if (count != listed)
    bad_input("", "a program has {} results, and its manifest lists {}; compile the model again", count, listed);
  return executable;
}

Executable Client::compile_or_load(const std::string& stablehlo, int64_t predicted_bytes) const {
  if (!cache_) return compile(stablehlo, predicted_bytes);
  const std::string request = options_for(predicted_bytes) + stablehlo;
  try {
    if (const std::optional<std::string> kept = cache_->find(request)) {
      return own(SHARDWRIGHT_PJRT(plugin_, Executable_DeserializeAndLoad, .client = client_.get(),
                                  .serialized_executable = kept->data(), .serialized_executable_size = kept->size())
                     .loaded_executable);
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a plugin need not be able to load executables,
  }
  Executable executable = compile(stablehlo, predicted_bytes);
  try {
    const auto saved =
        SHARDWRIGHT_PJRT(plugin_, Executable_Serialize, .executable = unloaded(plugin_, executable).get());
    cache_->keep(request, {saved.serialized_bytes, saved.serialized_bytes_size});
    saved.serialized_executable_deleter(saved.serialized_executable);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): or to save them.
  }
  return executable;
}

Inspection Client::inspect(const Executable& executable, const std::vector<Sizes>& arenas) const {
  return inspect_executable(plugin_, unloaded(plugin_, executable).get(), arenas);
}

CompiledMemory Client::memory_of(const Executable& executable) const {
  return plugin_.memory_of(unloaded(plugin_, executable).get());
}

Buffer Client::own(PJRT_Buffer* buffer) const { return {buffer, SHARDWRIGHT_PJRT_DELETER(plugin_, Buffer, buffer)}; }

Buffer Client::upload_tiled(const ArrayView& array, int64_t device, int64_t tile) {
  return upload(array.bytes.data(), {dtype_named(array.dtype), array.shape}, device,
                traits_.platform == "tpu" ? tile : 0);
}

Buffer Client::upload(const void* data, const ArrayType& type, int64_t device, int64_t tile) const {
  static const Sizes kRowMajor = {1, 0};
  PJRT_Buffer_MemoryLayout layout = layout_of(kRowMajor, &tile);
  const auto made =
      SHARDWRIGHT_PJRT(plugin_, Client_BufferFromHostBuffer, .client = client_.get(), .data = data,
                       .type = buffer_type(type.dtype), .dims = type.shape.data(), .num_dims = type.shape.size(),
                       .host_buffer_semantics = PJRT_HostBufferSemantics_kImmutableOnlyDuringCall,
                       .device = devices_[device], .device_layout = tile > 0 ? &layout : nullptr);
  Buffer buffer = own(made.buffer);
  plugin_.await(made.done_with_host_buffer);
  return buffer;
}

Buffer Client::allocate(const ArrayView& like, int64_t device) {
  return own(SHARDWRIGHT_PJRT(plugin_, Client_CreateUninitializedBuffer, .client = client_.get(),
                              .shape_dims = like.shape.data(), .shape_num_dims = like.shape.size(),
                              .shape_element_type = buffer_type(dtype_named(like.dtype)), .device = devices_[device])
                 .buffer);
}

void* Client::address_of(const Buffer& buffer) {
  abandon_launches(0);  // The caller may write where those still read.
  await(buffer);
  return SHARDWRIGHT_PJRT(plugin_, Buffer_OpaqueDeviceMemoryDataPointer, .buffer = raw_buffer(buffer))
      .device_memory_ptr;
}

void Client::download(const Buffer& buffer, std::span<std::byte> to) {
  if (traits_.is_on_host) {
    // XLA's own copy would queue behind any program that has been launched since.
    await(buffer);
    const auto held = SHARDWRIGHT_PJRT(plugin_, Buffer_OpaqueDeviceMemoryDataPointer, .buffer = raw_buffer(buffer));
    const auto size = SHARDWRIGHT_PJRT(plugin_, Buffer_OnDeviceSizeInBytes, .buffer = raw_buffer(buffer));
    ensure(size.on_device_size_in_bytes <= to.size(), "an array is larger than the room for it");
    std::copy_n(static_cast<const std::byte*>(held.device_memory_ptr), size.on_device_size_in_bytes, to.data());
    return;
  }
  // Without a layout, a device may hand an array over in its own order of axes.
  Sizes minor_to_major = first_integers(
      static_cast<int64_t>(SHARDWRIGHT_PJRT(plugin_, Buffer_Dimensions, .buffer = raw_buffer(buffer)).num_dims));
  std::reverse(minor_to_major.begin(), minor_to_major.end());
  PJRT_Buffer_MemoryLayout layout = layout_of(minor_to_major);
  plugin_.await(SHARDWRIGHT_PJRT(plugin_, Buffer_ToHostBuffer, .src = raw_buffer(buffer), .host_layout = &layout,
                                 .dst = to.data(), .dst_size = to.size())
                    .event);
}

std::vector<Buffer> Client::launch_on_one(const Executable& executable, const std::vector<PJRT_Buffer*>& arguments,
                                          size_t result_count) const {
  std::vector<PJRT_Buffer*> outputs(result_count);
  PJRT_Buffer* const* input_list = arguments.data();
  PJRT_Buffer** output_list = outputs.data();
  PJRT_ExecuteOptions options{.struct_size = PJRT_ExecuteOptions_STRUCT_SIZE};
  SHARDWRIGHT_PJRT(plugin_, LoadedExecutable_Execute, .executable = raw_executable(executable), .options = &options,
                   .argument_lists = &input_list, .num_devices = 1, .num_args = arguments.size(),
                   .output_lists = &output_list);
  std::vector<Buffer> results;
  results.reserve(result_count);
  for (PJRT_Buffer* output : outputs) results.push_back(own(output));
  return results;
}

void Client::await(const Buffer& buffer) const {
  plugin_.await(SHARDWRIGHT_PJRT(plugin_, Buffer_ReadyEvent, .buffer = raw_buffer(buffer)).event);
}

std::exception_ptr Client::finish_launch() {
  std::exception_ptr failure;
  for (PJRT_Event* event : launches_.front().finished) {
    try {
      plugin_.await(event);
    } catch (const Error&) {
      if (!failure) failure = std::current_exception();
    }
  }
  launches_.pop_front();
  return failure;
}

void Client::abandon_launches(size_t left) {
  const std::scoped_lock lock(launches_mutex_);
  while (launches_.size() > left) finish_launch();
}

std::vector<Runtime::Handles> Client::execute(const Executable& executable, const std::vector<Handles>& arguments) {
  const std::scoped_lock lock(launches_mutex_);
  std::vector<Handles> results = launch(executable, arguments);
  abandon_launches(1);
  if (const std::exception_ptr failure = finish_launch()) std::rethrow_exception(failure);
  return results;
}

std::vector<Runtime::Handles> Client::launch(const Executable& executable, const std::vector<Handles>& arguments) {
  const std::scoped_lock lock(launches_mutex_);
  abandon_launches(1);  // One runs, and one waits behind it.
  const size_t devices = devices_.size(), result_count = count_results(plugin_, executable);
  std::vector<PJRT_Buffer*> inputs, outputs(devices * result_count);
  inputs.reserve(devices * arguments.size());
  std::vector<PJRT_Buffer* const*> input_lists;
  std::vector<PJRT_Buffer**> output_lists;
  for (size_t device = 0; device < devices; ++device) {
    input_lists.push_back(inputs.data() + inputs.size());
    output_lists.push_back(outputs.data() + device * result_count);
    for (const Handles& argument : arguments) inputs.push_back(raw_buffer(argument[device]));
  }
  std::vector<PJRT_Event*> finished(devices);
  // By this number, the devices of one launch find each other, whichever clients run at the same time.
  static std::atomic<unsigned> launches = 0;
  PJRT_ExecuteOptions options{.struct_size = PJRT_ExecuteOptions_STRUCT_SIZE,
                              .launch_id = static_cast<int>(launches++ % kInt32Max + 1)};
  SHARDWRIGHT_PJRT(plugin_, LoadedExecutable_Execute, .executable = raw_executable(executable), .options = &options,
                   .argument_lists = input_lists.data(), .num_devices = devices, .num_args = arguments.size(),
                   .output_lists = output_lists.data(), .device_complete_events = finished.data());

  std::vector<Handles> results(result_count);
  for (size_t i = 0; i < outputs.size(); ++i) results[i % result_count].push_back(own(outputs[i]));
  launches_.push_back({executable, finished});
  for (PJRT_Event* event : traits_.shares_memory&& devices > 1 ? finished : std::vector<PJRT_Event*>{})
    end_meetings_on_failure(plugin_, event, options.launch_id);
  return results;
}

std::shared_ptr<Runtime> choose_runtime(std::shared_ptr<Runtime> given, const std::string& backend,
                                        const Cluster& cluster) {
  return given ? std::move(given) : std::make_shared<Client>(find_backend(backend, cluster));
}

}  // namespace shardwright
