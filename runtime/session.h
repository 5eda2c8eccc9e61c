// A compilation on its devices: the state that lives there, and the programs that run on it.
#pragma once

#include <functional>
#include <map>
#include <span>

#include "codegen/compilation.h"
#include "arrays/batch.h"
#include "runtime/host_state.h"
#include "runtime/plugin_runtime.h"
#include "runtime/stages/sparsecore/buffers.h"

namespace shardwright {

/// Of all processes.
struct Counters {
  int64_t out_of_range = 0;
  /// For each group of the layout, the most rounds that a device needed.
  Sizes lookup_rounds;
  Sizes update_rounds;
  bool needed_larger_program = false;  ///< No minibatches could keep to SparseCore's limits.
};

struct StepResult {
  double loss = 0;  ///< Before the update.
  Counters counters;
  /// If not, the state and `steps_done` are exactly as before. The cause is ids out of range that are not allowed, or
  /// else a loss that is not finite, or else a gradient that is not, or is past its `gradient_limit`.
  bool applied = true;
};

struct Prediction {
  /// The bytes of each output, for all rows of the batch. Those of other processes' devices are zero.
  std::vector<std::vector<char>> outputs;
  Counters counters;
};

using Handles = Runtime::Handles;

Platform platform_of(const Backend& backend);

/// The compilation must outlive it. A program is compiled when it is first needed.
class DeviceSession {
 public:
  DeviceSession(const Compilation& compilation, std::shared_ptr<Runtime> runtime);
  DeviceSession(const Compilation& compilation, const Backend& backend)
      : DeviceSession(compilation, std::make_shared<PluginRuntime>(backend)) {}

  const Compilation& compilation() const { return *compilation_; }
  Runtime& runtime() const { return *runtime_; }
  /// Such as "8 CPU devices".
  const std::string& description() const { return description_; }
  /// This process's devices.
  const Range& devices() const { return devices_; }
  bool has(int64_t device) const { return device >= devices_.start && device < devices_.stop; }

  /// Keeps the state, and goes on with the programs of a compilation that has the same layout.
  void switch_to(const Compilation& compilation);

  /// Compiles a program now, so that its first run is no slower than the others.
  void prepare(const std::string& program) { executable(program); }

  /// Gives all the state its initial values.
  void initialize();
  StepResult train(const Batch& batch);
  Prediction predict(const Batch& batch);

  /// Any program. `other` gives the arguments that are neither the session's nor the batch's. The state is taken from
  /// among the results.
  std::vector<Handles> run(const Program& program, const Batch* batch,
                           const std::function<Handles(const Port&)>& other = {});
  Prediction read_outputs(const Program& program, const std::vector<Handles>& results) const;
  /// Whether a program that updates has done so.
  bool read_applied(const Program& program, const std::vector<Handles>& results) const;
  /// An argument, from the elements of each device.
  Handles upload(const ArrayType& type, const std::function<const void*(int64_t device)>& elements) const;

  /// One device's part of `Layout::buffers[buffer]`. For one in bfloat16, values are rounded to the nearest.
  std::vector<float> download(int64_t buffer, int64_t device) const;
  void upload(int64_t buffer, int64_t device, std::span<const float> values);

  /// The same part in place, if `is_on_host`. One that is new has no values yet.
  HostState state_on_host(int64_t buffer, int64_t device);
  bool is_on_host() const;

  /// For a caller that runs the programs itself.
  std::vector<Handles>& state() { return state_; }
  const std::vector<Handles>& constants() const { return constants_; }

  bool copies_state = false;        ///< Treats CPU devices' memory as an accelerator's.
  bool allow_out_of_range = false;  ///< Otherwise a step that has such ids is not applied.
  int64_t steps_done = 0;
  std::vector<float> rates;  ///< For `Model::rates`, in the next step.

 private:
  /// `room` is that of a `PartitionNeed`.
  const Runtime::Handle& executable(const std::string& program, int64_t room = 1);
  /// Another runtime may have any devices, and what suits CPU devices suits all.
  Platform platform() const { return plugin_ == nullptr ? Platform::Cpu : platform_of(plugin_->backend()); }
  /// Fills the buffers of the program's stacks, and returns the room that they need.
  int64_t prepare_sparsecore(const Program& program, const Batch* batch);
  Handles argument(const Port& port, const Batch* batch) const;
  Counters read_counters(const Program& program, const std::vector<Handles>& results) const;

  const Compilation* compilation_;
  std::shared_ptr<Runtime> runtime_;
  const PluginRuntime* plugin_;
  std::string description_;
  Range devices_;
  std::map<std::pair<std::string, int64_t>, Runtime::Handle> executables_;
  std::map<const SparseCoreStack*, SparseCoreBuffers> sparsecore_;
  int64_t room_ = 1;  ///< Of the last run.
  std::vector<Handles> constants_;
  std::vector<Handles> state_;
};

}  // namespace shardwright
