#include "graph/loading/load.h"

#include <unordered_map>
#include <unordered_set>

#include "graph/analysis/live_rows.h"
#include "graph/loading/keyed.h"
#include "graph/loading/nodes.h"
#include "graph/source.h"
#include "support/json.h"

namespace shardwright {
namespace {

constexpr int64_t kMostParameterElements = int64_t{1} << 52;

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
  Loader(Field root, LoadOptions options) : root_(std::move(root)), options_(std::move(options)) {}

  Model load() && {
    declare_names();
    for (const Declaration& table : tables_.all()) at_place(table.field.place(), [&] { add_table(table); });
    const std::vector<LossTerm> loss = find_loss();
    const Field output_list = list_outputs(loss);
    const std::vector<Reference> outputs = values_.refer_all(output_list, false);
    std::vector<size_t> roots;
    for (const LossTerm& term : loss) roots.push_back(*term.value.declaration);
    for (const Reference& output : outputs) roots.push_back(*output.declaration);

    for (size_t i = 0; i < input_count_; ++i) at_place(values_.all()[i].field.place(), [&] { add_input(i); });
    nodes_.build(roots);
    at_place(output_list.place(), [&] { set_outputs(output_list, outputs); });
    if (!loss.empty()) set_loss(loss);
    check_parameters();
    mark_scanned_tables(model_);
    finish_keyed_tables(model_);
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
    read_matmul_precision();
    model_.bfloat16_exchanges = is_bfloat16(root_.or_default("exchange_precision", "float32"));
    is_bfloat16(root_.or_default("table_precision", "float32"));
    if (const auto norm = root_.optional("clip_norm")) model_.clip_norm = static_cast<float>(norm->positive_number());
    if (options_.mode == Mode::Train && !root_.optional("loss")) {
      bad_input(root_.place(), "the model has no \"loss\", so it cannot train; name a scalar node as the loss");
    }
    return root_.optional("loss") && options_.mode != Mode::Predict;
  }

  void read_matmul_precision() {
    const std::optional<Field> activations = root_.optional("activation_precision");
    model_.bfloat16_activations = activations && is_bfloat16(*activations);
    const Field matmuls = root_.or_default("matmul_precision", model_.bfloat16_activations ? "bfloat16" : "float32");
    model_.matmuls = matmuls.choice(Choices<Precision>{{"float32", Precision::Float32},
                                                       {"tensorfloat32", Precision::TensorFloat32},
                                                       {"bfloat16", Precision::Bfloat16}});
    if (model_.bfloat16_activations && model_.matmuls != Precision::Bfloat16)
      matmuls.refuse("activations in bfloat16 come from matmuls in bfloat16; choose that, or leave this key out");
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

  void add_input(size_t index) {
    const auto& [name, field] = values_.all()[index];
    field.allow_keys({"dtype", "shape", "source", "stats", "count"});
    TensorType type{field.required("dtype").choice(
                        Choices<DType>{{"float32", DType::Float32}, {"int32", DType::Int32}, {"int64", DType::Int64}}),
                    {{model_.batch, 1}}};
    const std::vector<Field> shape = field.required("shape").items();
    if (shape.empty() || !shape[0].is_text()) field.required("shape").refuse("it must start with \"batch\"");
    shape[0].one_of({"batch"});
    for (size_t i = 1; i < shape.size(); ++i) type.dims.push_back({.size = shape[i].integer(1, kLargestWidth)});
    model_.graph.set_scope(name);
    const Expr leaf = argument(model_.graph, type);
    const std::optional<Field> stats = field.optional("stats");
    model_.inputs.push_back({name, leaf.id, stats ? read_stats(*stats, type) : IdStats{}});
  }

  void add_table(const Declaration& declaration) {
    const auto& [name, field] = declaration;
    field.allow_keys({"rows", "keyed", "dim", "sharding", "optimizer", "initializer", "frozen", "quantization",
                      "precision", "vocabulary", "count"});
    std::optional<Keyed> keyed = read_keyed(field);
    int64_t rows = keyed ? keyed->capacity : field.required("rows").integer(1, kMostElements);
    if (const auto cut = options_.most_rows.find(name); cut != options_.most_rows.end()) {
      rows = std::min(rows, cut->second);
      (keyed ? field.json()["keyed"]["capacity"] : field.json()["rows"]) = rows;
    }
    if (keyed) keyed->capacity = rows++;
    const int64_t width = field.required("dim").integer(1, kLargestWidth);
    model_.graph.set_scope(name);
    const NodeId node = model_.graph.add(Op::Table, {}, attributes::Typed{{DType::Float32, fixed_dims({rows, width})}});
    const Initializer initializer = read_initializer(field.or_default("initializer", usual_table_initializer(width)));
    // GCC 12 destroys the members of an unnamed inner aggregate twice if a later initializer throws.
    Table& table = model_.tables.emplace_back(Table{
        Parameter{name, field.place(), node, {rows, width}, initializer, for_table(optimizers_.choose(name, field))},
        read_pin(field.or_default("sharding", "auto")), read_quantization(field), keyed});
    const Field precision = field.optional("precision").value_or(root_.required("table_precision"));
    table.bfloat16 = is_bfloat16(precision);
    if (table.bfloat16 && !table.optimizer.lazy)
      precision.refuse(fmt::format("the optimizer of {} is not lazy, so make it lazy or keep float32", quote(name)));
  }

  void set_outputs(const Field& list, const std::vector<Reference>& outputs) {
    for (const Reference& output : outputs) {
      const int64_t before = std::ssize(model_.outputs);
      nodes_.resolve(output, model_.outputs);
      if (output.result == Reference::kEvery) nodes_.count_uses(list, std::ssize(model_.outputs) - before);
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
      at_place(term.field.place(), [&] { nodes_.resolve(term.value, found); });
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
    for (const int64_t p : nodes_.parameters_in_file_order()) note(model_.dense[p]);
  }

  void read_data_keys() {
    if (!options_.most_rows.empty()) {
      // Tables that are cut down no longer suit the data.
      for (size_t i = 0; i < input_count_; ++i) values_.all()[i].field.json().erase("source");
      for (const Declaration& table : tables_.all()) table.field.json().erase("vocabulary");
      root_.json().erase("vocabularies");
    }
    model_.sources = std::make_shared<const Sources>(read_sources(root_, values_, tables_, model_));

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
    nodes_.check_shared();
    Names names;
    std::unordered_map<std::string, const Parameter*> owners;
    const auto claim = [&](const std::string& name, const Parameter* parameter) {
      if (const auto [earlier, is_new] = owners.emplace(name, parameter); !is_new) {
        bad_input(parameter->place, "it has a parameter or slot named {}, and so has {}; rename one of them",
                  quote(name), earlier->second->place);
      }
    };
    int64_t elements = 0;
    for (const Parameter* parameter : model_.parameters()) {
      if (parameter->observations.empty()) names.push_back(parameter->name);
      elements += product(parameter->shape);
      if (elements > kMostParameterElements) {
        bad_input(parameter->place, "the parameters pass the limit of 2^52 elements in all; use smaller sizes");
      }
      for (const StateTensor& tensor : state_tensors(*parameter)) claim(tensor.name, parameter);
    }
    for (const Table& table : model_.tables) {
      for (const std::string& name : companions_of(table)) claim(name, &table);
    }
    optimizers_.check_patterns(names);
  }

  Field root_;
  LoadOptions options_;
  Model model_;
  bool trains_ = read_settings();
  OptimizerChoice optimizers_{root_, model_.batch, trains_};
  Namespace tables_{"table"};
  Namespace values_{"input or node"};  ///< The inputs, and then the nodes.
  NodeBuilder nodes_{model_, values_, tables_, optimizers_, trains_};
  size_t input_count_ = 0;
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
                              "activation_precision",
                              "exchange_precision",
                              "table_precision",
                              "inputs",
                              "tables",
                              "nodes",
                              "outputs",
                              "loss",
                              "optimizer",
                              "parameter_groups",
                              "clip_norm",
                              "data",
                              "vocabularies",
                              "stats"};
  return kKeys;
}

Model load_model(std::string_view text, const std::string& source, const LoadOptions& options) {
  const std::shared_ptr<Json> document = parse_json(text, source);
  return Loader(Field(*document, source), options).load();
}

}  // namespace shardwright
