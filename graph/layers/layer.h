// The ops of a model file and of eager tensors. Each expands into primitives, and keeps its name as their scope.
#pragma once

#include <functional>

#include "graph/layers/attribute.h"

namespace shardwright {

struct ParameterSpec {
  std::string suffix;
  Sizes shape;
  Initializer usual;
  Sizes torch_axes = {};      ///< Our axes in PyTorch's order, where that is another.
  bool is_statistic = false;  ///< It follows what the op observes, and no gradient.

  std::string name_in(const std::string& owner) const { return suffix.empty() ? owner : owner + "." + suffix; }
  Initializer initializer_in(const Field& owner) const;
};

/// What an op may use while it expands.
struct LayerContext {
  Graph& graph;
  Field node;
  std::vector<Expr> inputs;
  std::optional<Dim> batch = {};  ///< Eager tensors have none.
  bool frozen = false;

  std::function<Expr(const ParameterSpec&)> parameter = {};
  /// The table of a lookup, to which it adds what the table decides.
  std::function<Expr(attributes::Lookup&)> table = {};
  std::function<Expr(Expr training, Expr otherwise)> by_mode = {};
  /// In a training step that computes `user`, the statistic moves that share of the way to `value`.
  std::function<void(Expr statistic, Expr value, Expr user, double momentum)> observe = {};
  /// The node's `uniform_noise` in this step.
  std::function<Expr(const Dims&)> noise = {};

  // Only a model has these two.
  /// The input that an attribute names.
  std::function<Expr(const Field& name)> input = {};
  /// Takes the `LossNode::rank`.
  std::function<void(Expr rank)> rank_by = {};

  /// An attribute that is required, or has a default.
  Field operator[](const std::string& attribute) const { return node.required(attribute); }
};

/// On (0, 1). It depends on the seed, the name, the step and the index in the whole tensor alone.
Expr uniform_noise(Expr step, const Dims& dims, std::uint64_t seed, const std::string& name);

/// From the member "quantization" of a table, if it has one.
std::optional<Quantization> read_quantization(const Field& table);

struct Results {
  Results() = default;
  Results(Expr only) : all{only} {}
  Results(std::vector<Expr> several) : all(std::move(several)), numbered(true) {}

  std::vector<Expr> all;
  bool numbered = false;  ///< They are named N:0, N:1, ...
};

struct Layer {
  std::string name;
  /// What each is. "[weights]" may be left out, and "tensors..." stands for one or more.
  Names inputs;
  std::string meaning;
  std::vector<Attribute> attributes = {};
  std::string parameters = {};  ///< Their names and shapes, for the manual. Empty where it has none.
  /// Nodes without `name` and `op`, on the tensors of `example_model`. The manual shows them, and the tests run them.
  Names examples;
  std::function<Results(const LayerContext&)> expand;
  bool is_loss = false;
  bool takes_labels = false;  ///< As its second input.

  int64_t least_inputs() const;
  int64_t most_inputs() const;
  bool has_attribute(std::string_view key) const;
  /// Every key that a node of this op may have.
  Names keys() const;

  /// Counts the inputs, fills in the defaults and expands. A shape error gets the op's name, and has no place.
  Results apply(const LayerContext& context) const;
};

struct LayerFamily {
  std::string title;
  std::string note;  ///< What holds for all of them.
  std::vector<Layer> layers;
};

const std::vector<LayerFamily>& layer_families();
const Layer& find_layer(const Field& op);

LayerFamily embedding_layers();
LayerFamily dense_layers();
LayerFamily interaction_layers();
LayerFamily attention_layers();
LayerFamily sequence_layers();
LayerFamily normalization_layers();
LayerFamily window_layers();
LayerFamily loss_layers();
LayerFamily retrieval_layers();
LayerFamily source_layers();
LayerFamily math_layers();
LayerFamily reduction_layers();
LayerFamily ordering_layers();
LayerFamily shape_layers();
LayerFamily indexing_layers();

}  // namespace shardwright
