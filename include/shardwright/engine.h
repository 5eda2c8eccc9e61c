// Sharded embedding tables for a dense model of the caller's own, in the shape of TensorFlow's TPUEmbedding.
// Failures are `shardwright::Error`s.
//
//   engine.enqueue(ids);
//   const HostArrays activations = engine.dequeue();
//   engine.apply_gradients(gradients_of_those);
#pragma once

#include <variant>

#include "shardwright/array.h"
#include "shardwright/run.h"

namespace shardwright::embedding {

/// Keys of an optimizer, an initializer or a quantization, as a model file has them: `{{"epsilon", 1e-7}}`.
using Settings = std::map<std::string, std::variant<bool, int, double, std::vector<double>>>;

/// The rate after that many finished updates.
using RateFunction = std::function<double(std::int64_t steps_done)>;

/// Copies of one that is a function count as the same rate, which is asked for once in a step.
class LearningRate {
 public:
  LearningRate(double constant) : constant(constant) {}
  template <std::invocable<std::int64_t> Function>
  LearningRate(Function rate) : function(std::make_shared<const RateFunction>(std::move(rate))) {}

  double constant = 0;
  std::shared_ptr<const RateFunction> function;
};

/// As in TPUEmbedding, the accumulators of "adagrad" and "ftrl" start at 0.1.
struct OptimizerConfig {
  std::string type = "sgd";
  LearningRate learning_rate = 0.01;
  Settings settings = {};
};

struct InitializerConfig {
  std::string type;
  Settings settings = {};
};

/// As `keyed` in a model file. Ids are then any int64.
struct KeyedConfig {
  std::int64_t capacity = 0;
  std::int64_t min_count = 1;
  std::optional<std::int64_t> expire_after = {};
};

/// Features share a table by its name.
struct TableConfig {
  std::string name;
  std::int64_t vocabulary_size = 0;
  std::int64_t dim = 0;
  std::optional<InitializerConfig> initializer = {};
  std::string combiner = "mean";
  /// By default the engine's. A table with neither never changes.
  std::optional<OptimizerConfig> optimizer = {};
  std::string sharding = "auto";  ///< A pin, such as "row".
  Settings quantization = {};
  /// In the place of a `vocabulary_size`.
  std::optional<KeyedConfig> keyed = {};
  /// "device" or "host", with the sharding "auto". By default the search decides.
  std::optional<std::string> storage = {};
};

struct FeatureConfig {
  std::string name;
  TableConfig table;
  /// Above 0, the ids are not pooled: the first so many get a row each, and the rest of the rows are zero.
  std::int64_t max_sequence_length = 0;
  /// Where a sample has several bags: the global batch, and then their shape.
  std::vector<std::int64_t> output_shape = {};
  /// What the search plans for. A longer bag, or weights, only make the programs compile again: no id is dropped.
  std::int64_t max_ids = 1;
  bool weighted = false;
};

struct Config {
  std::vector<FeatureConfig> features;
  std::optional<OptimizerConfig> optimizer = {};
  std::int64_t seed = 0;
};

/// A configuration without its functions, which it refers to by their place in `rates`: in order of first use.
struct SerializedConfig {
  std::string json;
  std::vector<RateFunction> rates = {};
};

/// Equal configurations give equal bytes.
SerializedConfig serialize(const Config& config);
/// Checks one that was written by other means, and gives those same bytes.
std::string normalize(const std::string& json);

/// One feature's ids. -1 is padding.
struct Ids {
  /// Of the feature's output shape for one id in each bag, or with one more axis for padded bags.
  Ids(ArrayView padded) : values(std::move(padded)) {}
  /// Bag after bag, and how many each has.
  Ids(ArrayView values, ArrayView lengths) : values(std::move(values)), lengths(std::move(lengths)) {}

  ArrayView values;
  std::optional<ArrayView> lengths;
};

using Features = std::map<std::string, Ids>;

struct EngineOptions {
  /// The cluster, its memory, hints and threads. A baseline `strategy` works too.
  CompileOptions plan;
  /// As for `train`. With "none" the engine has no devices, and can only `load` and `lookup`.
  std::string backend;
  std::shared_ptr<Runtime> runtime;  ///< Instead of `backend`.
  /// Count ids that are out of range as padding, instead of refusing them.
  bool allow_out_of_range = false;
};

/// An engine's arrays on the devices of its `Runtime`.
struct DeviceState {
  std::vector<Runtime::Handles> buffers;
  std::vector<Runtime::Handles> constants;
  std::int64_t steps_done = 0;
};

/// Each plan counts on its devices' memory, so a second engine on the same devices is refused while the first lives.
/// A call out of order is an `OutOfOrder` error, and changes nothing. Calls from several threads are served in turn.
class Engine {
 public:
  explicit Engine(const Config& config, const EngineOptions& options = {}) : Engine(serialize(config), options) {}
  explicit Engine(SerializedConfig config, const EngineOptions& options = {});
  Engine(Engine&& other) noexcept;
  Engine& operator=(Engine&& other) noexcept;
  ~Engine();

  /// Plans for a global batch, and gives the tables their initial values. An `output_shape` tells the batch too.
  void build(std::optional<std::int64_t> batch = {});
  /// The plan, for its summary, its page and its programs.
  Compiled compiled() const;

  /// Takes every feature's ids for up to a batch of samples. `weights` have the shape of their ids' values. The
  /// lookup begins at once, and only `dequeue` waits for it.
  void enqueue(const Features& features, const ArrayViews& weights = {}, bool training = true);
  /// For each feature: [samples, ..., dim].
  HostArrays dequeue();
  /// One update in place, from a gradient for each activation. It must follow a `dequeue` for training. It runs on
  /// while the caller prepares the next batch.
  /// A gradient that is NaN or too large changes nothing: call again with others, or go on to the next batch.
  void apply_gradients(const ArrayViews& gradients);
  /// Forgets a step that has begun.
  void discard();

  /// The activations at once, and without training. It leaves a step that has begun as it is.
  HostArrays lookup(const Features& features, const ArrayViews& weights = {});

  /// A whole table, or a slot such as "items/a".
  HostArray weights(const std::string& name);
  void set_weights(const std::string& name, const ArrayView& values);
  /// As `Session::save`. Any engine or model with those tables can load it, on any devices.
  std::filesystem::path save(const std::filesystem::path& path, std::optional<std::int64_t> keep = {});
  LoadReport load(const WeightOptions& weights);

  std::int64_t steps_done() const;
  /// The ids that have been counted as padding.
  std::int64_t out_of_range() const;
  /// Of keyed tables, and of those in host memory.
  TableCounts table_counts() const;

  // For a caller that runs the programs itself, as part of its own. No table may then be keyed or in host memory.
  /// Makes them hold so many ids in each bag of these features, and weights for those.
  void reserve(const std::map<std::string, std::int64_t>& ids, const std::vector<std::string>& weighted);
  /// One of the plan's, as the engine's devices need it.
  EmittedProgram program(const std::string& name) const;
  /// Before it makes a new state: `load` may have fitted the programs to the age of Adam's slots.
  void forget_load();
  /// Exchanges the tables, their slots and the step with `state`, which also gets the constants. It may be empty.
  void swap_state(DeviceState& state);

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace shardwright::embedding
