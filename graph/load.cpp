#include "graph/load.h"

#include <cmath>
#include <unordered_map>
#include <unordered_set>

#include "graph/declarations.h"
#include "graph/layers/layer.h"
#include "support/json.h"

namespace shardwright {
namespace {

constexpr int64_t kMostUses = 2'000'000;
constexpr int64_t kMostParameterElements = int64_t{1} << 52;

/// Runs `work`, and gives `place` to an error that has none.
template <typename Work>
void at_place(const std::string& place, Work work) {
  try {
    work();
  } catch (const Error& error) {
    if (!error.place().empty()) throw;
    throw Error(error.kind(), place, error.message());
  }
}

const Layer& layer_of(const Field& node) {
  Names names;
  for (const Layer& layer : layers()) names.push_back(layer.name);
  return layers()[node.required("op").one_of(names)];
}

IdStats read_stats(const Field& field, const TensorType& type) {
  if (type.dtype == DType::Float32) field.refuse("only id inputs have statistics, so remove it");
  field.allow_keys({"mean_length", "zipf"});
  IdStats stats;
  const auto length = static_cast<double>(type.rank() > 1 ? type.dims.back().size : 1);
  if (const auto mean = field.optional("mean_length")) stats.mean_length = mean->number(0, length);
  if (const auto zipf = field.optional("zipf")) stats.zipf = zipf->number(0, 100);
  return stats;
}

class Loader {
 public:
  Loader(Field root, LoadOptions options) : root_(std::move(root)), options_(std::move(options)) {}

  Model load() && {
    read_settings();
    declare_names();
    for (const Declaration& table : tables_.all()) at_place(table.field.place(), [&] { add_table(table); });

    const std::optional<Field> loss = root_.optional("loss");
    const std::vector<size_t> outputs = find_outputs();
    std::vector<size_t> roots = outputs;
    if (loss) roots.insert(roots.begin(), values_.find(*loss));
    built_.resize(values_.all().size());
    for (size_t i = 0; i < input_count_; ++i) at_place(values_.all()[i].field.place(), [&] { add_input(i); });
    const std::vector<std::vector<size_t>> uses = find_uses();
    for (const size_t i : dependency_order(values_, uses, roots)) {
      if (i >= input_count_) at_place(values_.all()[i].field.place(), [&] { add_node(i, uses[i]); });
    }

    for (size_t i = input_count_; i < built_.size(); ++i) model_.named.push_back({values_.all()[i].name, built_[i].id});
    for (const size_t i : outputs) model_.outputs.push_back({values_.all()[i].name, built_[i].id});
    if (loss) set_loss(*loss);
    check_parameters();
    model_.text = pretty(root_.json());
    return std::move(model_);
  }

 private:
  void read_settings() {
    root_.check_format(kModelFormat);
    root_.allow_keys(model_keys());
    if (options_.batch) {
      Json batch = *options_.batch;
      root_.json()["batch"] = Field(batch, "--batch").integer(1, kLargestBatch);
    }
    model_.name = root_.or_default("name", "model").text();
    if (const auto description = root_.optional("description")) description->text();
    model_.batch = root_.required("batch").integer(1, kLargestBatch);
    model_.seed = root_.or_default("seed", 0).integer(0, kInt64Max);
    model_.bfloat16_matmuls = root_.or_default("matmul_precision", "float32").one_of({"float32", "bfloat16"}) == 1;
    if (const auto optimizer = root_.optional("optimizer")) default_optimizer_ = read_optimizer(*optimizer);
    trains_ = root_.optional("loss") && options_.mode != Mode::Predict;
    if (options_.mode == Mode::Train && !trains_) {
      bad_input(root_.place(), "the model has no \"loss\", so it cannot train; name a scalar node as the loss");
    }
  }

  void declare_names() {
    for (const auto& [name, field] : root_.required("inputs").members())
      values_.declare(name, field, root_.place() + ": inputs");
    input_count_ = values_.all().size();
    for (const auto& [name, field] : root_.or_default("tables", Json::object()).members()) {
      tables_.declare(name, field, root_.place() + ": tables");
    }
    size_t index = 0;
    for (const Field& node : root_.required("nodes").items()) {
      const std::string place = fmt::format("{}: nodes[{}]", root_.place(), index++);
      values_.declare(node.at(place).required("name").text(), node, place);
    }
  }

  std::vector<size_t> find_outputs() {
    if (!options_.outputs.empty()) root_.json()["outputs"] = options_.outputs;
    const std::optional<Field> loss = root_.optional("loss");
    Field list = loss ? root_.or_default("outputs", Json::array({loss->text()})) : root_.required("outputs");
    if (!options_.outputs.empty()) list = list.at("--outputs");
    std::vector<size_t> outputs = values_.find_all(list);
    if (outputs.empty() && !trains_) list.refuse("name at least one node to predict");
    if (std::unordered_set(outputs.begin(), outputs.end()).size() < outputs.size())
      list.refuse("name each output once");
    return outputs;
  }

  std::vector<std::vector<size_t>> find_uses() const {
    std::vector<std::vector<size_t>> uses(values_.all().size());
    int64_t total = 0;
    for (size_t i = input_count_; i < uses.size(); ++i) {
      const Field& node = values_.all()[i].field;
      const Layer& layer = layer_of(node);
      node.allow_keys(layer.keys());
      uses[i] = values_.find_all(node.required("inputs"));
      const int64_t count = std::ssize(uses[i]);
      if (count < layer.least_inputs || count > layer.most_inputs) {
        const std::string range =
            layer.most_inputs == layer.least_inputs
                ? ""
                : (layer.most_inputs == kInt32Max ? " or more" : fmt::format(" or {}", layer.most_inputs));
        bad_input(node.place(), "it has {}; give {} {}{}", counted(count, "input"), layer.name, layer.least_inputs,
                  range);
      }
      total += count;
      if (total > kMostUses) {
        bad_input(node.place(), "the nodes have more than the limit of {} inputs in all; use fewer",
                  format_count(kMostUses));
      }
    }
    return uses;
  }

  void add_input(size_t index) {
    const auto& [name, field] = values_.all()[index];
    field.allow_keys(input_keys());
    TensorType type{field.required("dtype").choice(
                        Choices<DType>{{"float32", DType::Float32}, {"int32", DType::Int32}, {"int64", DType::Int64}}),
                    {{model_.batch, 1}}};
    const std::vector<Field> shape = field.required("shape").items();
    if (shape.empty() || !shape[0].is_text()) field.required("shape").refuse("it must start with \"batch\"");
    shape[0].one_of({"batch"});
    for (size_t i = 1; i < shape.size(); ++i) type.dims.push_back({.size = shape[i].integer(1, kLargestWidth)});
    model_.graph.set_scope(name);
    built_[index] = argument(model_.graph, type);
    const std::optional<Field> stats = field.optional("stats");
    model_.inputs.push_back({name, built_[index].id, stats ? read_stats(*stats, type) : IdStats{}});
  }

  Optimizer optimizer_of(const Field& owner) const {
    const std::optional<Field> own = owner.optional("optimizer");
    const std::optional<Optimizer> optimizer = own ? read_optimizer(*own) : default_optimizer_;
    if (!trains_) return {};
    if (!optimizer) {
      bad_input(
          owner.place(),
          R"(it has no optimizer; give it or the model one, such as "optimizer": {{"type": "sgd", "learning_rate": 0.1}})");
    }
    return *optimizer;
  }

  void add_table(const Declaration& declaration) {
    const auto& [name, field] = declaration;
    field.allow_keys(table_keys());
    int64_t rows = field.required("rows").integer(1, kMostElements);
    if (options_.most_rows) field.json()["rows"] = rows = std::min(rows, *options_.most_rows);
    const int64_t width = field.required("dim").integer(1, kLargestWidth);
    const Json usual = {{"type", "truncated_normal"}, {"mean", 0.0}, {"stddev", 1 / std::sqrt(width)}};
    model_.graph.set_scope(name);
    const NodeId node = model_.graph.add(Op::Table, {}, attributes::Typed{{DType::Float32, fixed_dims({rows, width})}});
    model_.tables.push_back({{name,
                              field.place(),
                              node,
                              {rows, width},
                              read_initializer(field.or_default("initializer", usual)),
                              optimizer_of(field)},
                             read_pin(field.or_default("sharding", "auto"))});
  }

  /// The node whose parameters this one uses: itself, unless it has `share`.
  size_t find_owner(size_t index, const Layer& layer) const {
    const Field& node = values_.all()[index].field;
    const std::optional<Field> share = node.optional("share");
    if (!share) return index;
    const size_t owner = values_.find(*share);
    const Field& other = values_.all()[owner].field;
    if (owner < input_count_ || &layer_of(other) != &layer)
      share->refuse(fmt::format("name another {} node", layer.name));
    if (other.optional("share")) share->refuse("that node has no parameters of its own, so name the one that has them");
    if (node.optional("optimizer") || node.optional("initializer")) {
      share->refuse("shared parameters have that node's optimizer and initializer, so set them there");
    }
    return owner;
  }

  Expr parameter(size_t user, size_t owner, const std::string& suffix, const Sizes& shape, int64_t fan_in) {
    const auto& [owner_name, field] = values_.all()[owner];
    const std::string name = owner_name + "." + suffix;
    const auto [found, is_new] = dense_by_owner_.emplace(fmt::format("{}:{}", owner, suffix), model_.dense.size());
    if (is_new) {
      const double bound = 1 / std::sqrt(fan_in);
      const std::optional<Field> initializer = field.optional("initializer");
      Optimizer optimizer = optimizer_of(field);
      // A dense parameter has no rows that go untouched, and none that belong together.
      if (optimizer.kind == OptimizerKind::RowwiseAdagrad) optimizer.kind = OptimizerKind::Adagrad;
      model_.graph.set_scope(name);
      model_.dense.push_back({name, field.place(), argument(model_.graph, {DType::Float32, fixed_dims(shape)}).id,
                              shape, initializer ? read_initializer(*initializer) : Initializer::uniform(-bound, bound),
                              optimizer});
      model_.graph.set_scope(values_.all()[user].name);
      first_users_.push_back(user);
    }
    const Parameter& shared = model_.dense[found->second];
    if (shared.shape != shape) {
      bad_input(
          "", "it needs {} to have the shape {}, but {} needs {}; nodes that share parameters must have the same sizes",
          quote(name), format_shape(shape), quote(values_.all()[first_users_[found->second]].name),
          format_shape(shared.shape));
    }
    if (user == owner) used_by_owner_.insert(found->second);
    return {&model_.graph, shared.node};
  }

  void add_node(size_t index, const std::vector<size_t>& uses) {
    const auto& [name, field] = values_.all()[index];
    const Layer& layer = layer_of(field);
    const size_t owner = find_owner(index, layer);
    // The copies of a counted node may share with different owners, so each inherits into an object of its own.
    Json own = owner != index && field.optional("count") ? field.json() : Json();
    const Field node = own.is_null() ? field : field.standing_for(own);
    for (const std::string& key : layer.parameter_attributes) {
      if (const auto value = values_.all()[owner].field.optional(key)) node.or_default(key, Json(value->json()));
    }
    LayerContext context{.node = node,
                         .parameter = [&](const std::string& suffix, const Sizes& shape,
                                          int64_t fan_in) { return parameter(index, owner, suffix, shape, fan_in); },
                         .table =
                             [&](const Field& table) {
                               const size_t number = tables_.find(table);
                               return std::pair(Expr{&model_.graph, model_.tables[number].node},
                                                static_cast<int64_t>(number));
                             }};
    for (const size_t used : uses) context.inputs.push_back(built_[used]);
    if (layer.takes_labels && uses[1] < input_count_) model_.inputs[uses[1]].is_label = true;
    model_.graph.set_scope(name);
    built_[index] = layer.expand(context);
  }

  void set_loss(const Field& field) {
    const Expr loss = built_[values_.find(field)];
    for (const Dim& dim : loss.dims()) {
      if (dim != Dim{})
        field.refuse(
            fmt::format("that has the shape {}, and a loss is a scalar, so add a reduce_mean", to_string(loss.dims())));
    }
    if (trains_) model_.loss = reshape(to_float(loss), {}).id;
  }

  void check_parameters() const {
    for (size_t i = 0; i < model_.dense.size(); ++i) {
      if (used_by_owner_.contains(i)) continue;
      bad_input(values_.all()[first_users_[i]].field.place(),
                "it needs {}, which the node that it shares does not have; give both the same attributes",
                quote(model_.dense[i].name));
    }
    std::unordered_map<std::string, const Parameter*> owners;
    int64_t elements = 0;
    for (const Parameter* parameter : model_.parameters()) {
      elements += product(parameter->shape);
      if (elements > kMostParameterElements) {
        bad_input(parameter->place, "the parameters pass the limit of 2^52 elements in all; use smaller sizes");
      }
      for (const StateTensor& tensor : state_tensors(*parameter)) {
        const auto [earlier, is_new] = owners.emplace(tensor.name, parameter);
        if (!is_new) {
          bad_input(parameter->place, "it has a parameter or slot named {}, and so has {}; rename one of them",
                    quote(tensor.name), earlier->second->place);
        }
      }
    }
  }

  Field root_;
  LoadOptions options_;
  Model model_;
  bool trains_ = false;
  std::optional<Optimizer> default_optimizer_;
  Namespace tables_{"table"};
  Namespace values_{"input or node"};  ///< The inputs, and then the nodes.
  size_t input_count_ = 0;
  std::vector<Expr> built_;
  std::unordered_map<std::string, size_t> dense_by_owner_;
  std::vector<size_t> first_users_;  ///< Of each dense parameter.
  std::unordered_set<size_t> used_by_owner_;
};

}  // namespace

const Names& model_keys() {
  static const Names kKeys = {"$schema", "format", "name",  "description", "batch", "seed",     "matmul_precision",
                              "inputs",  "tables", "nodes", "outputs",     "loss",  "optimizer"};
  return kKeys;
}

const Names& input_keys() {
  static const Names kKeys = {"dtype", "shape", "stats", "count"};
  return kKeys;
}

const Names& table_keys() {
  static const Names kKeys = {"rows", "dim", "sharding", "optimizer", "initializer", "count"};
  return kKeys;
}

Model load_model(std::string_view text, const std::string& source, const LoadOptions& options) {
  const std::shared_ptr<Json> document = parse_json(text, source);
  return Loader(Field(*document, source), options).load();
}

}  // namespace shardwright
