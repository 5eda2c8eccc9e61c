// Compiling a model for a cluster. This needs no device and no PJRT plugin. Failures are `shardwright::Error`s.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "shardwright/error.h"

namespace shardwright {

/// A remark for the user, ready to be printed.
struct Remark : std::string {
  Remark(std::string text) : std::string(std::move(text)) {}
  Remark(const char* text) : std::string(text) {}
  static Remark warning(const std::string& text) {
    Remark remark("warning: " + text);
    remark.is_warning = true;
    return remark;
  }

  bool is_warning = false;
};

/// The library itself never prints.
using MessageHandler = std::function<void(const Remark&)>;

class Compiled;

/// What the target's own compiler says of a program.
struct Judgement {
  std::string compiler;
  std::int64_t bytes = 0;  ///< That a device needs. It is the largest number if the compiler found no room at all.
};

/// It gives nothing if that compiler is not installed.
using MemoryJudge = std::function<std::optional<Judgement>(const Compiled&, const std::string& program)>;

struct CompileOptions {
  /// `CHIP:SHAPE`, `CHIP:COUNT`, or the path of a chip profile. The default is the plan's, or else "v5e:2x4".
  std::optional<std::string> cluster;
  /// Replaces the model's global batch.
  std::optional<std::int64_t> batch;
  /// Replaces a device's usable memory, as in "40GiB".
  std::optional<std::string> memory;
  /// Leaves out gradients and optimizer slots.
  bool predict_only = false;
  /// 0 uses every core. The result is the same with any number.
  int threads = 0;
  /// A hints file, which narrows the search.
  std::optional<std::filesystem::path> hints;
  /// The text of such a file, instead.
  std::optional<std::string> hints_json;
  /// A baseline to take instead of the search's plan, such as "row_wise".
  std::optional<std::string> strategy;
  /// A plan.json, which is checked and priced without a search. It excludes hints and a strategy.
  std::optional<std::filesystem::path> plan;
  /// What `measure_ids` wrote. It replaces the `stats` of the inputs that it has.
  std::optional<std::filesystem::path> stats;
  /// Lets the search put tables on a TPU's SparseCores. That has not yet run on hardware.
  bool sparsecore = false;
  /// It decides whether a plan fits where the prediction is too near the capacity to tell. `ask_compiler`, in run.h, is
  /// the one that the command uses.
  MemoryJudge judge;
  /// Replaces a host's usable memory. "0" keeps every table on the devices.
  std::optional<std::string> host_memory;
};

struct EmittedProgram {
  std::string stablehlo;
  /// A JSON object with `name`, `mesh`, `arguments` and `results`, as manifest.json has them, and with the predicted
  /// `memory_bytes` of the program and `peak_bytes` of the plan.
  std::string signature;
};

/// A table or a dense tensor that is kept from step to step.
struct ParameterInfo {
  std::vector<std::int64_t> shape;
  /// Transposing by these gives PyTorch's layout. They ascend where that is the same.
  std::vector<std::int64_t> torch_axes;
  std::vector<std::string> slots;  ///< Its optimizer's, such as "m" for the tensor `NAME/m`.
  bool is_table = false;
};

/// A column that a model's sources read.
struct ColumnInfo {
  /// The array of a batch that cuts it into bags where it is flat. At most one is named.
  std::string offsets;
  std::string lengths;
  bool include_last_offset = false;
};

struct Compilation;

/// A model with its plan and its programs. It never changes, and is cheap to copy.
class Compiled {
 public:
  explicit Compiled(std::shared_ptr<const Compilation> compilation) : compilation_(std::move(compilation)) {}

  /// For people: whether it fits, the predicted step, each device's memory, and where the tables are.
  std::string summary() const;
  /// A JSON object with `fits`, `origin`, `predicted`, `baselines`, `devices` and `programs`.
  std::string report() const;
  /// What the model declares to no effect, such as a table that no node reads.
  std::vector<std::string> warnings() const;
  /// The text of plan.json: the decisions, and the whole report.
  std::string plan() const;
  /// The text of the model file, with its defaults filled in.
  std::string model() const;
  std::map<std::string, ParameterInfo> parameters() const;
  std::map<std::string, ColumnInfo> columns() const;

  /// "init", "train" or "predict". An embedding engine also has "lookup" and "update", and tables that are keyed
  /// or in host memory add "swap_out" and "swap_in".
  EmittedProgram program(const std::string& name) const;

  /// Writes a compiled folder, or replaces an earlier one. Other files in the folder are kept.
  void write(const std::filesystem::path& folder) const;

  /// For Shardwright's own use.
  const Compilation& internals() const { return *compilation_; }

 private:
  std::shared_ptr<const Compilation> compilation_;
};

/// A model that cannot fit is a `NoFit` error, which says by how much and what would help.
Compiled compile(std::string_view model_json, const CompileOptions& options = {});
Compiled compile_file(const std::filesystem::path& model, const CompileOptions& options = {});

/// Opens what `Compiled::write` wrote. Programs that another release emitted, or that no longer match the model and
/// the plan, are emitted again in memory, and `on_message` is told.
Compiled open_compiled(const std::filesystem::path& folder, const MessageHandler& on_message = {});

}  // namespace shardwright
