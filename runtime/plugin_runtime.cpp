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
  auto dtype = DType::Bool;
  while (stored_name(dtype) != array.dtype) dtype = static_cast<DType>(static_cast<int>(dtype) + 1);
  return client_->upload(array.bytes.data(), {dtype, array.shape}, device);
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

std::shared_ptr<Runtime> choose_runtime(std::shared_ptr<Runtime> given, const std::string& backend,
                                        const Cluster& cluster) {
  if (given) return given;
  return std::make_shared<PluginRuntime>(find_backend(backend, cluster));
}

}  // namespace shardwright
