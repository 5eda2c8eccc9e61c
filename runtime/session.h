// A compilation on its devices: the state that lives there, and the programs that run on it.
#pragma once

#include <functional>
#include <map>

#include "codegen/compilation.h"
#include "graph/analysis/live_rows.h"
#include "runtime/client.h"
#include "runtime/indexed/indexed_tables.h"
#include "runtime/stages/host_stage.h"
#include "runtime/storage/storage.h"

namespace shardwright {

/// Of all processes.
struct Counters {
  int64_t out_of_range = 0;
  /// For each group of the layout, the most rounds that a device needed.
  Sizes lookup_rounds;
  Sizes update_rounds;
};

struct StepResult {
  double loss = 0;  ///< Before the update.
  Counters counters;
  /// If not, the state and `steps_done` are exactly as before. The cause is ids out of range that are not allowed, or
  /// else a loss that is not finite, or else a gradient that is not, or is past its `gradient_limit`.
  bool applied = true;
  bool was_behind_refusal = false;  ///< Or it was queued behind a step that was not applied.
  std::string remark = {};  ///< For the user, the first time that a batch needs a larger program than was planned.
};

struct Prediction {
  /// The bytes of each output, for all rows of the batch. Those of other processes' devices are zero.
  std::vector<std::vector<char>> outputs;
  Counters counters;
};

using Handles = Runtime::Handles;

/// How a caller that knows more, such as the line of a file, words the error of a step that was held back. Each throws.
struct Blame {
  std::function<void(int64_t count)> ids = {};               ///< For ids that are out of range.
  std::function<void(std::string_view cause)> numbers = {};  ///< Such as "the loss is NaN".
};

/// Ends the messages of a caller that has the option `allow_out_of_range`.
inline constexpr const char* kOutOfRangeAdvice =
    "correct the data, or set allow_out_of_range to treat such entries as padding";

class DeviceSession;

/// A program's arguments that follow from a batch, on the devices. The others are still empty.
struct UploadedBatch {
  const Program* program;
  int64_t room;
  std::vector<Handles> arguments;
  std::shared_ptr<OpenStep> step = {};  ///< Where it trains indexed tables.
};

/// An update that the devices have been given. Exactly one of the three calls ends it. Steps end in the order in which
/// they began, and until all have, the session may do nothing but begin more.
struct [[nodiscard]] PendingStep {
  /// Makes the checks that every step gets: one that was held back is a `BadInput` or `Diverged` error, in all
  /// processes.
  StepResult wait(const Blame& blame = {}) const;
  /// Without them, for a caller that judges the result itself.
  StepResult outcome() const;
  /// Without waiting, for a caller that knows that it will be applied. Later programs run behind it.
  void trust() const;

  DeviceSession& session;
  const Program& program;
  std::vector<Handles> results;
  /// To let go of one would wait for the step, on CPU devices.
  UploadedBatch batch;
};

/// The compilation must outlive it. A program is prepared for the devices, and compiled, when it is first needed.
class DeviceSession {
 public:
  /// Gives the arguments that are neither the session's nor the batch's.
  using OtherArguments = std::function<Handles(const Port&)>;

  DeviceSession(const Compilation& compilation, std::shared_ptr<Runtime> runtime);
  DeviceSession(const Compilation& compilation, const Backend& backend)
      : DeviceSession(compilation, std::make_shared<Client>(backend)) {}

  DeviceSession(const DeviceSession&) = delete;
  DeviceSession& operator=(const DeviceSession&) = delete;

  const Compilation& compilation() const { return *compilation_; }
  Runtime& runtime() const { return *runtime_; }
  const Target& target() const { return target_; }
  /// Such as "8 CPU devices".
  const std::string& description() const { return description_; }
  /// This process's devices.
  const Range& devices() const { return devices_; }
  /// Their rows of a batch, with those that only fill it up.
  Range batch_rows() const;
  /// Whether the host reads and writes the state where the devices have it.
  bool holds_state_in_place() const { return runtime_->traits().is_on_host && !copies_state; }

  /// Keeps the state, and goes on with the programs of a compilation that has the same layout.
  void switch_to(const Compilation& compilation);
  /// The same, and it keeps the executables for a later return. All compilations must then outlive the session.
  void alternate(const Compilation& compilation);
  /// In the form that these devices run.
  const Program& program(const std::string& name) const { return compilation_->partitioned.program(name).on(target_); }
  /// Compiles a program now, so that its first run is no slower than the others.
  void prepare(const std::string& program) { executable(program); }

  /// Gives all the state its initial values.
  void initialize();
  /// The way to the state's values. It lasts until the next `switch_to`.
  std::unique_ptr<Storage> storage();
  /// The same for what is on the devices, with the rows that the programs see.
  std::unique_ptr<Storage> arenas();
  /// Null if the model has no such table.
  IndexedTables* indexed() const { return indexed_.get(); }
  TableCounts table_counts() const { return indexed_ ? indexed_->counts() : TableCounts{}; }

  /// For `Model::rates`, from the next step on. It refuses processes that give different ones.
  void set_rates(std::vector<float> rates);
  const std::vector<float>& rates() const { return rates_; }
  /// It may be called while steps are running.
  UploadedBatch upload_batch(const Program& program, const Batch* batch, const OtherArguments& other = {});
  /// Begins a step of `train`, or of another program that updates the state, without waiting for it.
  PendingStep start(UploadedBatch batch);
  PendingStep start(const Batch& batch) { return start(upload_batch(program("train"), &batch)); }
  /// It stays so if the devices fail in a step.
  bool is_in_step() const { return is_launching_ || unfinished_ > 0; }
  /// As it will be if all the steps that have begun are applied.
  int64_t steps_begun() const { return steps_done + unfinished_; }
  /// Whether a step of `train` may begin while another runs. The devices must have room for two batches.
  bool can_queue() const;
  Prediction predict(const Batch& batch);
  /// Refuses ids that were out of range, unless those are allowed.
  void check_ids(const Counters& counters, const Blame& blame = {}) const;

  /// Any program. The state is taken from among the results.
  std::vector<Handles> run(const Program& program, const Batch* batch, const OtherArguments& other = {});
  /// The same without waiting. Reading a result waits for it.
  std::vector<Handles> launch(UploadedBatch batch) { return call(batch, &Runtime::launch); }
  Prediction read_outputs(const Program& program, const std::vector<Handles>& results) const;
  /// An argument, from the elements of each device.
  Handles upload(const ArrayType& type, const std::function<const void*(int64_t device)>& elements) const;

  /// For a caller that runs the programs itself.
  std::vector<Handles>& state() { return state_; }
  const std::vector<Handles>& constants() const { return constants_; }

  bool copies_state = false;        ///< Treats CPU devices' memory as an accelerator's.
  bool allow_out_of_range = false;  ///< Otherwise a step that has such ids is not applied.
  int64_t steps_done = 0;
  FilledRows filled_rows;
  /// It hears of every table but those that are `why_hidden_from_host`. All processes must have one, or none.
  ChangeHandler on_change;

 private:
  friend PendingStep;

  const Runtime::Handle& executable(const std::string& program, int64_t room = 1);
  /// Runs the program's host stages, and returns the room that it then needs.
  int64_t stage(const Program& program, const Batch* batch);
  void announce_changes(const Batch& batch);
  Handles argument(const Port& port) const;
  std::vector<Handles> call(UploadedBatch& batch, decltype(&Runtime::execute) how);
  Counters read_counters(const Program& program, const std::vector<Handles>& results) const;

  const Compilation* compilation_;
  std::shared_ptr<void> kept_blocks_;
  std::shared_ptr<Runtime> runtime_;
  Target target_;
  std::string description_;
  Range devices_;
  std::map<std::tuple<const Compilation*, std::string, int64_t>, Runtime::Handle> executables_;
  std::map<const Staging*, std::unique_ptr<HostStage>> stages_;
  std::optional<std::string> overflow_remark_;  ///< It is left empty once a step has passed it on.
  bool is_launching_ = false;
  int64_t unfinished_ = 0;
  Handles next_step_;             ///< Of the last step that began.
  bool is_chain_broken_ = false;  ///< One was not applied, and more have yet to end.
  std::vector<float> rates_;
  std::vector<Handles> constants_;
  std::vector<Handles> state_;
  std::shared_ptr<IndexedTables> indexed_;
  std::optional<std::vector<TableIds>> changed_by_;  ///< Of the tables that are not indexed.
};

}  // namespace shardwright
