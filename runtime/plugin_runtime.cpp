#include "runtime/plugin_runtime.h"

#include "arrays/safetensors.h"
#include "support/json.h"

namespace shardwright {
namespace {

struct Loaded {
  Executable executable;
  size_t results;
};

}  // namespace

std::string PluginRuntime::open(int64_t devices) {
  client_.emplace(backend_, devices);
  return describe_devices(backend_, devices);
}

Runtime::Handle PluginRuntime::compile(const std::string& stablehlo, const std::string& signature) {
  return std::make_shared<Loaded>(
      Loaded{client_->compile_or_load(stablehlo), Json::parse(signature)["results"].size()});
}

Runtime::Handle PluginRuntime::upload(const ArrayView& array, int64_t device) {
  return client_->upload(array.bytes.data(), {dtype_named(array.dtype), array.shape}, device);
}

void PluginRuntime::download(const Handle& array, std::span<std::byte> to) {
  client_->download(std::static_pointer_cast<PJRT_Buffer>(array), to);
}

std::vector<Runtime::Handles> PluginRuntime::execute(const Handle& program, const std::vector<Handles>& arguments) {
  std::vector<Buffers> buffers(arguments.size());
  for (size_t i = 0; i < arguments.size(); ++i) {
    for (const Handle& handle : arguments[i]) buffers[i].push_back(std::static_pointer_cast<PJRT_Buffer>(handle));
  }
  const auto& [executable, count] = *static_cast<const Loaded*>(program.get());
  std::vector<Handles> results;
  for (const Buffers& result : client_->execute(executable, buffers, count))
    results.emplace_back(result.begin(), result.end());
  return results;
}

Runtime::Traits PluginRuntime::traits() const {
  Traits traits = client_ ? client_->traits() : Traits{.is_on_host = backend_.platform == Platform::Cpu};
  traits.identity = std::filesystem::canonical(backend_.plugin).string();
  return traits;
}

Runtime::Handle PluginRuntime::upload_tiled(const ArrayView& array, int64_t device, int64_t tile) {
  if (backend_.platform != Platform::Tpu) return upload(array, device);
  return client_->upload(array.bytes.data(), {dtype_named(array.dtype), array.shape}, device, tile);
}

Runtime::Handle PluginRuntime::allocate(const ArrayView& like, int64_t device) {
  return client_->allocate({dtype_named(like.dtype), like.shape}, device);
}

void* PluginRuntime::address_of(const Handle& array) {
  return client_->address_of(std::static_pointer_cast<PJRT_Buffer>(array));
}

std::shared_ptr<Runtime> choose_runtime(std::shared_ptr<Runtime> given, const std::string& backend,
                                        const Cluster& cluster) {
  if (given) return given;
  return std::make_shared<PluginRuntime>(find_backend(backend, cluster));
}

}  // namespace shardwright
