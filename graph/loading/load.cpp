#include "graph/loading/load.h"

#include <cmath>
#include <unordered_map>
#include <unordered_set>

#include "graph/loading/dense_parameters.h"
#include "graph/source.h"
#include "support/json.h"

namespace shardwright {
namespace {

constexpr int64_t kMostUses = 2'000'000;
constexpr int64_t kMostParameterElements = int64_t{1} << 52;

const Layer& layer_of(const Field& node) { return find_layer(node.required("op")); }

bool is_bfloat16(const Field& precision) { return precision.one_of({"float32", "bfloat16"}) == 1; }

/// Those that were `measured` have other keys too, for people.
IdStats read_stats(const Field& field, const TensorType& type, bool measured = false) {
  if (type.dtype == DType::Float32) field.refuse("only id inputs have statistics, so remove it");
  if (!measured) field.allow_keys({"mean_length", "zipf"});
  IdStats stats;
  const auto length = static_cast<double>(type.rank() > 1 ? type.dims.back().size : 1);
  if (const auto mean = field.optional("mean_length")) stats.mean_length = mean->number(0, length);
  if (const auto zipf = field.optional("zipf")) stats.zipf = zipf->number(0, 100);
  return stats;
}

/// A scalar that the loss adds up.
struct LossTerm {
  Field field;
  Reference value;
  double weight = 1;
};

class Loader {
 public:
  Loader(Field root, LoadOptions options)
      : root_(std::move(root)),
        options_(std::move(options)),
        trains_(read_settings()),
        optimizers_(root_, model_.batch, trains_),
        dense_(model_, values_, optimizers_) {}

  Model load() && {
    declare_names();
    for (const Declaration& table : tables_.all()) at_place(table.field.place(), [&] { add_table(table); });
    const std::vector<LossTerm> loss = find_loss();
    const Field output_list = list_outputs(loss);
    const std::vector<Reference> outputs = values_.refer_all(output_list, false);
    std::vector<size_t> roots;
    for (const LossTerm& term : loss) roots.push_back(*term.value.declaration);
    for (const Reference& output : outputs) roots.push_back(*output.declaration);

    built_.resize(values_.all().size());
    for (size_t i = 0; i < input_count_; ++i) at_place(values_.all()[i].field.place(), [&] { add_input(i); });
    for (const size_t i : dependency_order(values_, find_uses(), roots)) {
      if (i < input_count_) continue;
      const std::string place = values_.all()[i].field.place();
      model_.graph.doubts.emplace();
      at_place(place, [&] { add_node(i); });
      if (!model_.graph.doubts->empty()) model_.doubts.push_back({place, model_.graph.doubts->front()});
      model_.graph.doubts.reset();
    }

    for (size_t i = input_count_; i < built_.size(); ++i) resolve({i, Reference::kEvery}, model_.named);
    at_place(output_list.place(), [&] { set_outputs(output_list, outputs); });
    if (!loss.empty()) set_loss(loss);
    check_parameters();
    number_rates();
    read_data_keys();
    model_.text = pretty(root_.json());
    return std::move(model_);
  }

 private:
  /// Tells whether the model trains.
  bool read_settings() {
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
    model_.bfloat16_matmuls = is_bfloat16(root_.or_default("matmul_precision", "float32"));
    model_.bfloat16_exchanges = is_bfloat16(root_.or_default("exchange_precision", "float32"));
    is_bfloat16(root_.or_default("table_precision", "float32"));
    if (options_.mode == Mode::Train && !root_.optional("loss")) {
      bad_input(root_.place(), "the model has no \"loss\", so it cannot train; name a scalar node as the loss");
    }
    return root_.optional("loss") && options_.mode != Mode::Predict;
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

  std::vector<LossTerm> find_loss() const {
    const std::optional<Field> loss = root_.optional("loss");
    if (!loss) return {};
    if (loss->is_text()) return {{*loss, values_.refer(loss->text(), loss->place())}};
    if (!loss->is_object() || loss->members().empty())
      loss->refuse(R"(name a node, or give some with their weights, as in {"click": 1, "buy": 0.5})");
    std::vector<LossTerm> terms;
    for (const auto& [name, weight] : loss->members())
      terms.push_back({*loss, values_.refer(name, loss->place()), weight.number()});
    return terms;
  }

  Field list_outputs(const std::vector<LossTerm>& loss) {
    if (!options_.outputs.empty()) {
      root_.json()["outputs"] = options_.outputs;
      return root_.required("outputs").at("--outputs");
    }
    if (loss.empty()) return root_.required("outputs");
    const Field& field = loss[0].field;
    Json names = field.is_text() ? Json::array({field.text()}) : Json::array();
    if (field.is_object()) {
      for (const auto& term : field.members()) names.push_back(term.first);
    }
    return root_.or_default("outputs", names);
  }

  std::vector<std::vector<size_t>> find_uses() {
    std::vector<std::vector<size_t>> uses(values_.all().size());
    operands_.resize(uses.size());
    for (size_t i = input_count_; i < uses.size(); ++i) {
      const Field& node = values_.all()[i].field;
      const Layer& layer = layer_of(node);
      node.allow_keys(layer.keys());
      if (layer.inputs.empty() && !node.optional("inputs")) continue;
      operands_[i] = values_.refer_all(node.required("inputs"), true);
      for (const Reference& operand : operands_[i]) {
        if (operand.declaration) uses[i].push_back(*operand.declaration);
      }
      count_uses(node, std::ssize(operands_[i]));
    }
    return uses;
  }

  void count_uses(const Field& node, int64_t more) {
    uses_ += more;
    if (uses_ > kMostUses) {
      bad_input(node.place(), "the nodes have more than the limit of {} inputs in all; use fewer",
                format_count(kMostUses));
    }
  }

  /// Appends the tensors that a reference to a built declaration stands for.
  void resolve(const Reference& reference, std::vector<Output>& found) const {
    const std::string& name = values_.all()[*reference.declaration].name;
    const Results& results = built_[*reference.declaration];
    const int64_t count = std::ssize(results.all);
    if (reference.result == Reference::kEvery) {
      for (int64_t r = 0; r < count; ++r)
        resolve({reference.declaration, results.numbered ? r : Reference::kOnly}, found);
    } else if (reference.result == Reference::kOnly ? count == 1 : reference.result < count) {
      const bool plain = reference.result == Reference::kOnly;
      found.push_back(
          {plain ? name : fmt::format("{}:{}", name, reference.result), results.all[plain ? 0 : reference.result].id});
    } else {
      bad_input("", "{} has {}; name one from {} to {}, or all of them as {}", quote(name), counted(count, "result"),
                quote(name + ":0"), quote(fmt::format("{}:{}", name, count - 1)), quote(name + ":{i}"));
    }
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
    const Expr leaf = argument(model_.graph, type);
    built_[index] = leaf;
    const std::optional<Field> stats = field.optional("stats");
    model_.inputs.push_back({name, leaf.id, stats ? read_stats(*stats, type) : IdStats{}});
  }

  void add_table(const Declaration& declaration) {
    const auto& [name, field] = declaration;
    field.allow_keys(table_keys());
    int64_t rows = field.required("rows").integer(1, kMostElements);
    if (options_.most_rows) field.json()["rows"] = rows = std::min(rows, *options_.most_rows);
    const int64_t width = field.required("dim").integer(1, kLargestWidth);
    model_.graph.set_scope(name);
    const NodeId node = model_.graph.add(Op::Table, {}, attributes::Typed{{DType::Float32, fixed_dims({rows, width})}});
    const Initializer initializer = read_initializer(field.or_default("initializer", usual_table_initializer(width)));
    // GCC 12 destroys the members of an unnamed inner aggregate twice if a later initializer throws.
    Table& table = model_.tables.emplace_back(Table{
        Parameter{name, field.place(), node, {rows, width}, initializer, for_table(optimizers_.choose(name, field))},
        read_pin(field.or_default("sharding", "auto")), read_quantization(field)});
    const Field precision = field.optional("precision").value_or(root_.required("table_precision"));
    table.bfloat16 = is_bfloat16(precision);
    if (table.bfloat16 && !table.optimizer.lazy)
      precision.refuse(fmt::format("the optimizer of {} is not lazy, so make it lazy or keep float32", quote(name)));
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
    if (node.optional("optimizer") || node.optional("initializer") || node.optional("bias_initializer") ||
        node.optional("frozen")) {
      share->refuse(
          "shared parameters have that node's optimizer and initializer, and are frozen with it, so set them there");
    }
    return owner;
  }

  std::vector<Expr> operands_of(size_t index) {
    std::vector<Expr> operands;
    for (const Reference& operand : operands_[index]) {
      std::vector<Output> found;
      if (operand.declaration) {
        resolve(operand, found);
        count_uses(values_.all()[index].field, std::ssize(found) - 1);
      } else {
        const DType whole = std::abs(operand.number) > kInt32Max ? DType::Int64 : DType::Int32;
        operands.push_back(scalar(model_.graph, operand.number, operand.is_integer ? whole : DType::Float32));
      }
      for (const Output& tensor : found) operands.push_back({&model_.graph, tensor.node});
    }
    return operands;
  }

  LayerContext context_for(size_t index, size_t owner, const Field& node) {
    Graph& graph = model_.graph;
    const std::string& name = values_.all()[index].name;
    return {
        .graph = graph,
        .node = node,
        .inputs = operands_of(index),
        .batch = Dim{model_.batch, 1},
        .frozen = is_frozen(values_.all()[owner].field),
        .parameter = [=, this](const ParameterSpec& spec) { return dense_.get(index, owner, spec); },
        .table =
            [&, node](attributes::Lookup& lookup) {
              lookup.table = static_cast<int64_t>(tables_.find(node.required("table")));
              lookup.quantization = model_.tables[lookup.table].quantization;
              return Expr{&graph, model_.tables[lookup.table].node};
            },
        .by_mode = [this](Expr training,
                          Expr other) { return trains_ ? make_node(Op::ByMode, {training, other}) : other; },
        .observe = [this](
                       Expr statistic, Expr value, Expr user,
                       double momentum) { dense_.of(statistic).observations.push_back({value.id, momentum, user.id}); },
        .noise =
            [&](const Dims& dims) {
              return uniform_noise({&graph, graph.add(Op::StepCount, {})}, dims, model_.seed, name);
            },
    };
  }

  void add_node(size_t index) {
    const auto& [name, field] = values_.all()[index];
    const Layer& layer = layer_of(field);
    const size_t owner = find_owner(index, layer);

    // The copies of a counted node may share with different owners, so each inherits into an object of its own.
    Json own = owner != index && field.optional("count") ? field.json() : Json();
    const Field node = own.is_null() ? field : field.standing_for(own);
    for (const Attribute& attribute : layer.attributes) {
      const std::optional<Field> value = values_.all()[owner].field.optional(attribute.name);
      if (value && attribute.shapes_parameters) node.or_default(attribute.name, Json(value->json()));
    }

    model_.graph.set_scope(name);
    model_.ops[name] = layer.name;
    built_[index] = layer.apply(context_for(index, owner, node));
    const Results& results = built_[index];
    for (size_t r = 0; results.numbered && r < results.all.size(); ++r) {
      if (const std::string own_name = fmt::format("{}:{}", name, r); values_.has(own_name))
        bad_input("", "one of its results is named {}, and so is an input or a node; rename one of them",
                  quote(own_name));
    }
    const std::optional<size_t> labels =
        layer.takes_labels && operands_[index].size() > 1 ? operands_[index][1].declaration : std::nullopt;
    if (labels && *labels < input_count_) model_.inputs[*labels].is_label = true;
    if (!layer.is_loss) return;
    LossNode& loss = model_.loss_nodes.emplace_back(LossNode{{name, results.all[0].id}, layer.name});
    for (size_t k = 0; k < operands_[index].size() && operands_[index][k].declaration; ++k)
      resolve(operands_[index][k], loss.operands);
  }

  void set_outputs(const Field& list, const std::vector<Reference>& outputs) {
    for (const Reference& output : outputs) {
      resolve(output, model_.outputs);
      count_uses(list, std::ssize(built_[*output.declaration].all) * (output.result == Reference::kEvery ? 1 : 0));
    }
    if (outputs.empty() && !trains_) list.refuse("name at least one node to predict");
    std::unordered_set<std::string> names;
    for (const Output& output : model_.outputs) {
      if (!names.insert(output.name).second) list.refuse("name each output once");
    }
  }

  void set_loss(const std::vector<LossTerm>& terms) {
    std::optional<Expr> total;
    for (const LossTerm& term : terms) {
      std::vector<Output> found;
      at_place(term.field.place(), [&] { resolve(term.value, found); });
      for (const auto& [name, id] : found) {
        Expr value{&model_.graph, id};
        if (value.type().elements() != 1 || value.type().has_batch()) {
          term.field.refuse(fmt::format("{} has the shape {}, and a loss is a scalar, so add a reduce_mean",
                                        quote(name), to_string(value.dims())));
        }
        if (!trains_) continue;
        model_.graph.set_scope(name);
        value = reshape(to_float(value), {});
        if (term.weight != 1) value = value * term.weight;
        total = total ? *total + value : value;
      }
    }
    if (total) model_.loss = total->id;
  }

  /// In order of first use, with the tables first.
  void number_rates() {
    std::unordered_set<std::string> seen = {""};
    const auto note = [&](const Parameter& parameter) {
      const std::string& name = parameter.optimizer.learning_rate.input;
      if (seen.insert(name).second) model_.rates.push_back(name);
    };
    for (const Table& table : model_.tables) note(table);
    for (const Parameter* parameter : dense_.in_file_order()) note(*parameter);
  }

  void read_data_keys() {
    if (options_.most_rows) {
      // Tables that are cut down no longer suit the data.
      for (size_t i = 0; i < input_count_; ++i) values_.all()[i].field.json().erase("source");
      root_.json().erase("vocabularies");
    }
    model_.sources = std::make_shared<const Sources>(read_sources(root_, values_, model_));

    const std::optional<Field> stats = options_.stats ? options_.stats : root_.optional("stats");
    if (!stats) return;
    Json kept = Json::object();
    for (const auto& [name, field] : stats->members()) {
      const size_t index = values_.find(name, stats->place());
      if (index >= input_count_) field.refuse("only inputs have statistics, so measure them again");
      const TensorType& type = model_.graph[model_.inputs[index].node].type;
      const IdStats read = model_.inputs[index].stats = read_stats(field, type, options_.stats.has_value());
      append_member(kept, name,
                    {{"mean_length", read.mean_length ? Json(*read.mean_length) : Json()}, {"zipf", read.zipf}});
    }
    root_.json()["stats"] = std::move(kept);
  }

  void check_parameters() const {
    dense_.check_shared();
    Names names;
    std::unordered_map<std::string, const Parameter*> owners;
    int64_t elements = 0;
    for (const Parameter* parameter : model_.parameters()) {
      if (parameter->observations.empty()) names.push_back(parameter->name);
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
    optimizers_.check_patterns(names);
  }

  Field root_;
  LoadOptions options_;
  Model model_;
  bool trains_;
  OptimizerChoice optimizers_;
  Namespace tables_{"table"};
  Namespace values_{"input or node"};  ///< The inputs, and then the nodes.
  DenseParameters dense_;
  size_t input_count_ = 0;
  int64_t uses_ = 0;
  std::vector<std::vector<Reference>> operands_;
  std::vector<Results> built_;
};

}  // namespace

const Names& model_keys() {
  static const Names kKeys = {"$schema",
                              "format",
                              "name",
                              "description",
                              "batch",
                              "seed",
                              "matmul_precision",
                              "exchange_precision",
                              "table_precision",
                              "inputs",
                              "tables",
                              "nodes",
                              "outputs",
                              "loss",
                              "optimizer",
                              "parameter_groups",
                              "data",
                              "vocabularies",
                              "stats"};
  return kKeys;
}

const Names& input_keys() {
  static const Names kKeys = {"dtype", "shape", "source", "stats", "count"};
  return kKeys;
}

const Names& table_keys() {
  static const Names kKeys = {"rows",   "dim",          "sharding",  "optimizer", "initializer",
                              "frozen", "quantization", "precision", "count"};
  return kKeys;
}

Model load_model(std::string_view text, const std::string& source, const LoadOptions& options) {
  const std::shared_ptr<Json> document = parse_json(text, source);
  return Loader(Field(*document, source), options).load();
}

}  // namespace shardwright
