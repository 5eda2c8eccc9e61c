// The device that eager tensors are on, and its programs.
#pragma once

#include <mutex>
#include <unordered_map>

#include "graph/graph.h"
#include "runtime/client.h"
#include "shardwright/tensor.h"

namespace shardwright::eager {

/// How a tensor is kept between programs. One such as [100, 2, 1], which a TPU would pad many times over, is flat.
ArrayType stored_type(const TensorType& type);

/// A part of a graph, as a program.
struct KernelSpec {
  std::vector<NodeId> arguments;
  std::vector<NodeId> results;
  std::vector<std::pair<size_t, size_t>> in_place = {};  ///< Arguments that are used up, each with its result.
};

/// An argument whose elements must lie from `least` to below `limit`.
struct IdArgument {
  size_t argument;
  ArrayType type;
  int64_t least;
  int64_t limit;
};

struct Kernel {
  Executable executable;
  size_t results;
  bool counts_ids;  ///< A last result has the number that are out of range.
  ProgramMemory memory;
  std::optional<std::vector<IdArgument>> ids;  ///< Absent if the program computes some of its ids.
};

struct Launched {
  std::vector<Buffer> results;
  int64_t out_of_range = 0;
};

/// The process's one device.
class Device {
 public:
  static Device& get();
  /// Known without loading a back end.
  static DeviceOptions options();

  /// Programs with the same text are compiled once.
  std::shared_ptr<const Kernel> compile(const Graph& graph, const KernelSpec& spec);
  /// It waits only for a program whose ids must be in range, and cannot be seen to be from the host.
  Launched launch(const Kernel& kernel, const std::vector<PJRT_Buffer*>& arguments);

  Client& client() { return client_; }

 private:
  explicit Device(const DeviceOptions& options);

  bool sees_ids_in_range(const Kernel& kernel, const std::vector<PJRT_Buffer*>& arguments);

  Client client_;
  bool is_on_host_ = client_.traits().is_on_host;
  bool checks_ids_;
  std::mutex mutex_;
  std::unordered_map<std::string, std::shared_ptr<const Kernel>> kernels_;
};

/// A cache of programs that has grown to this is emptied.
inline constexpr size_t kMostCached = 4096;

}  // namespace shardwright::eager
