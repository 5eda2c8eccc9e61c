// A PJRT plugin's devices, all in this process.
#pragma once

#include <optional>

#include "runtime/client.h"
#include "shardwright/runtime.h"

namespace shardwright {

/// Its arrays are `Buffer`s.
class PluginRuntime : public Runtime {
 public:
  explicit PluginRuntime(Backend backend) : backend_(std::move(backend)) {}

  int64_t processes() const override { return 1; }
  int64_t process() const override { return 0; }
  std::string open(int64_t devices) override;
  Handle compile(const std::string& stablehlo, const std::string& signature) override;
  Handle upload(const ArrayView& array, int64_t device) override;
  void download(const Handle& array, std::span<std::byte> to) override;
  std::vector<Handles> execute(const Handle& program, const std::vector<Handles>& arguments) override;
  Names share(const std::string& message) override { return {message}; }
  Traits traits() const override;
  Handle upload_tiled(const ArrayView& array, int64_t device, int64_t tile) override;
  Handle allocate(const ArrayView& like, int64_t device) override;
  void* address_of(const Handle& array) override;

 private:
  Backend backend_;
  std::optional<Client> client_;
};

/// `given`, or else the plugin that `backend` names for that cluster.
std::shared_ptr<Runtime> choose_runtime(std::shared_ptr<Runtime> given, const std::string& backend,
                                        const Cluster& cluster);

}  // namespace shardwright
