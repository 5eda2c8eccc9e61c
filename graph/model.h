// A loaded model: its graph, and what the graph's leaves stand for.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "graph/initializer.h"
#include "graph/optimizers/optimizer.h"
#include "graph/pin.h"

namespace shardwright {

/// What is known of an id input. It steers speed only: memory is planned for full bags and any ids.
struct IdStats {
  std::optional<double> mean_length;  ///< Real entries in a bag.
  double zipf = 0;                    ///< The exponent of the ids' power law; 0 is uniform.
};

struct Input {
  std::string name;
  NodeId node;
  IdStats stats;
  bool is_label = false;  ///< Of a loss. Random data gives it 0 or 1.
};

struct Output {
  std::string name;
  NodeId node;
};

/// A node whose op is a loss.
struct LossNode {
  Output result;
  std::string op;
  std::vector<Output> operands;  ///< Up to the first that is a number.
  /// Of a `catalog_softmax`, for each sample: the place of its last target in the table's ranking, from 1. It is 0
  /// without a target, and -1 for one that cannot be recommended.
  std::optional<NodeId> rank = {};
};

struct Sources;

/// What one step shows of a running statistic.
struct Observation {
  NodeId value;
  double momentum;  ///< The share of the way that the statistic moves towards it.
  NodeId user;      ///< It counts only if the loss needs this node.
};

/// A table or a dense tensor that is kept from step to step.
struct Parameter {
  std::string name;
  std::string place;  ///< Where the model file declares it.
  NodeId node;
  Sizes shape;
  Initializer initializer;
  Optimizer optimizer;    ///< Plain SGD, which has no slots, where the model does not train.
  Sizes torch_axes = {};  ///< Our axes in PyTorch's order, where that is another.
  /// Of a running statistic, which has no gradient. Its optimizer is SGD at a rate of 1, and is given the change.
  std::vector<Observation> observations = {};
  /// Only a table's weights may be stored so. An update then rounds by the `RandomRow` of `rounding_name`, with the
  /// finished updates added to the upper half of the row.
  bool bfloat16 = false;

  /// As a matrix: the last axis gives the columns.
  int64_t width() const { return shape.empty() ? 1 : shape.back(); }
  int64_t rows() const { return product(shape) / width(); }
  std::string rounding_name() const { return name + "/rounding"; }
  bool learns() const { return !optimizer.is_frozen() && observations.empty(); }
};

/// A table whose ids are any 64-bit keys. The host numbers them from 1, and row 0 is shared by keys that have none.
struct Keyed {
  /// Keys that are counted but not yet admitted have this many times the capacity.
  static constexpr int64_t kWaitingFactor = 4;

  int64_t capacity;
  int64_t min_count = 1;
  int64_t expire_after = kInt32Max;
  /// A row that a step frees keeps its values until that step is certain, so steps in flight need that many more.
  int64_t spare_rows = 0;
};

struct Table : Parameter {
  Pin pin;
  std::optional<Quantization> quantization = {};
  std::optional<Keyed> keyed = {};
  /// Unless it is 0, the table is in host memory, and the devices have a cache of that many rows. The plan decides it.
  int64_t cache_rows = 0;
  bool is_scanned = false;  ///< Some node scores all its rows, be it only for metrics.
  bool is_swept = false;    ///< Training gives all its live rows a gradient.

  bool is_on_host() const { return cache_rows > 0; }
  /// Whether the host turns its ids into numbers of rows on the devices.
  bool is_indexed() const { return keyed || is_on_host(); }
  int64_t all_rows() const { return rows() + (keyed ? keyed->spare_rows : 0); }
  /// Those of the table that the programs see.
  int64_t device_rows() const { return is_on_host() ? cache_rows : all_rows(); }
  Sizes device_shape() const { return {device_rows(), width()}; }

  /// Why its columns cannot be split, if they cannot.
  std::string_view why_whole_rows() const;
  bool needs_whole_rows() const { return !why_whole_rows().empty(); }
};

/// A parameter or one of its slots, as weight files hold it.
struct StateTensor {
  std::string name;
  Sizes shape;
  Initializer initializer;
};

/// The parameter itself, and then its slots.
std::vector<StateTensor> state_tensors(const Parameter& parameter);

/// The same for the row that a keyed table's unknown keys share: `NAME/unknown`, and `NAME/unknown/SLOT`.
std::vector<StateTensor> unknown_tensors(const Table& table);

/// The names under which files have a keyed table's keys: those with a row, or those that are `waiting` for one.
struct KeyTensors {
  explicit KeyTensors(const std::string& table, bool waiting = false) : stem(waiting ? table + "/waiting" : table) {}

  std::string stem;
  std::string keys = stem + "/keys";
  std::string last_seen = stem + "/last_seen";
  std::string counts = stem + "/counts";    ///< Only those that wait have any.
  std::string removed = stem + "/removed";  ///< Only a delta has any.
};

enum class Mode { Train, Predict };

const Choices<Mode>& modes();

/// Something that a node computes as it is written, but that is hardly ever meant.
struct Doubt {
  std::string place;
  std::string message;
};

struct Model {
  std::string name;
  int64_t batch = 0;  ///< Global.
  std::uint64_t seed = 0;
  Precision matmuls = Precision::Float32;
  bool bfloat16_activations = false;  ///< The results of matmuls that have a batch are rounded.
  bool bfloat16_exchanges = false;
  double clip_norm = 0;  ///< Of all gradients together; 0 for none.
  Graph graph;
  std::vector<Input> inputs;
  std::vector<Table> tables;
  std::vector<Parameter> dense;
  std::vector<Doubt> doubts;
  std::vector<Output> outputs;
  std::vector<Output> named;               ///< Every node of the model file.
  std::map<std::string, std::string> ops;  ///< By the name of such a node.
  std::optional<NodeId> loss;              ///< Absent where the model only predicts.
  std::vector<LossNode> loss_nodes;
  std::shared_ptr<const Sources> sources;
  Names rates;       ///< The learning rates that are given at run time, by number.
  std::string text;  ///< The model file, with its defaults filled in.

  Mode mode() const { return loss ? Mode::Train : Mode::Predict; }
  size_t rate_number(const Rate& rate) const { return position_in(rates, rate.input); }
  const TensorType& input_type(size_t input) const { return graph[inputs[input].node].type; }
  /// The elements of one sample.
  int64_t input_width(size_t input) const { return input_type(input).elements() / batch; }
  std::vector<NodeId> output_nodes() const { return collect(outputs, &Output::node); }
  /// The nodes that one step runs forward: those of the loss, or of the outputs where there is none.
  std::vector<NodeId> forward_nodes() const { return graph.needed_for(loss ? std::vector{*loss} : output_nodes()); }
  /// The tables, and then the dense parameters.
  std::vector<const Parameter*> parameters() const;
};

}  // namespace shardwright
