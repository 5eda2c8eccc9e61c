// Devices, their buffers, and executables that run on all of them.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "parallel/ir/program.h"
#include "runtime/client_options.h"
#include "runtime/executable_cache.h"
#include "runtime/inspection.h"
#include "runtime/plugin.h"

namespace shardwright {

using Buffer = std::shared_ptr<PJRT_Buffer>;
using Executable = std::shared_ptr<PJRT_LoadedExecutable>;
/// An argument or a result: a buffer on each device.
using Buffers = std::vector<Buffer>;

/// Its buffers and executables must not outlive it.
class Client {
 public:
  Client(const Backend& backend, int64_t devices);

  /// All but `identity`.
  const Runtime::Traits& traits() const { return traits_; }

  Executable compile(const std::string& stablehlo) const;
  /// The same, by way of the `ExecutableCache`. What comes from there cannot be inspected.
  Executable compile_or_load(const std::string& stablehlo) const;
  CompiledMemory memory_of(const Executable& executable) const;
  Inspection inspect(const Executable& executable, const std::vector<Sizes>& arenas) const;

  /// The data has been copied when this returns. With `tile`, a matrix is kept row after row, in tiles of that length.
  Buffer upload(const void* data, const ArrayType& type, int64_t device, std::optional<int64_t> tile = {}) const;
  /// This and the next are only for devices that are on the host. Its elements have no values yet.
  Buffer allocate(const ArrayType& type, int64_t device) const;
  /// Its elements, in row-major order. No program may be running on it.
  void* address_of(const Buffer& buffer) const;

  /// In row-major order.
  void download(const Buffer& buffer, const ArrayType& type, void* data) const;
  void download(const Buffer& buffer, std::span<std::byte> to) const;

  /// On the first device, without waiting. A failure shows when a result is downloaded.
  std::vector<Buffer> launch(const Executable& executable, const std::vector<PJRT_Buffer*>& arguments,
                             size_t result_count) const;
  void await(const Buffer& buffer) const;

  /// Returns when every device has finished. Arguments that the program updates in place are used up.
  std::vector<Buffers> execute(const Executable& executable, const std::vector<Buffers>& arguments,
                               size_t result_count) const;

 private:
  Client(const Backend& backend, int64_t devices, const StartupEnvironment& during);

  Buffer own(PJRT_Buffer* buffer) const;
  Executable own(PJRT_LoadedExecutable* loaded) const;

  Plugin plugin_;
  std::shared_ptr<PJRT_Client> client_;
  std::vector<PJRT_Device*> devices_;
  std::string options_;
  std::optional<ExecutableCache> cache_;
  Runtime::Traits traits_;
};

}  // namespace shardwright
