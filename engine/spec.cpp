#include "engine/spec.h"

#include <cmath>
#include <set>

#include "graph/layers/attribute.h"
#include "graph/loading/load.h"
#include "support/json.h"

namespace shardwright::embedding {
namespace {

constexpr const char* kSource = "the configuration";

/// With sorted keys, without nulls, and with whole numbers as integers.
Json in_one_spelling(const Json& value) {
  if (value.is_number_float() && std::abs(value.get<double>()) < 1e15 && std::trunc(value.get<double>()) == value)
    return value.get<int64_t>();
  if (value.is_array()) return collect(value, in_one_spelling);
  if (!value.is_object()) return value;
  Json result = Json::object();
  std::set<std::string> keys;
  for (const auto& [key, member] : value.items()) {
    if (!member.is_null()) keys.insert(key);
  }
  for (const std::string& key : keys) result[key] = in_one_spelling(value[key]);
  return result;
}

std::string read_name(const Field& entry, std::map<std::string, size_t>& taken) {
  const Field field = entry.required("name");
  const std::string name = field.text();
  if (name.empty() || name.find("{i}") != std::string::npos) field.refuse("give a name, without {i}");
  if (!taken.emplace(name, taken.size()).second) field.refuse("another one has that name; rename one");
  return name;
}

/// Where TPUEmbedding's defaults are not a model file's. None depends on the batch, since the caller scales the
/// gradients.
void fill_in_defaults(const Field& optimizer) {
  const OptimizerKind kind = optimizer.required("type").choice(optimizer_kinds());
  if (kind == OptimizerKind::Adagrad || kind == OptimizerKind::Ftrl) optimizer.or_default("initial_accumulator", 0.1);
  if (kind == OptimizerKind::Adagrad) optimizer.or_default("epsilon", 0.0);
  if (kind == OptimizerKind::AdagradMomentum) optimizer.or_default("epsilon", 1e-10);
  if (kind == OptimizerKind::Adam || kind == OptimizerKind::RowwiseAdagrad) optimizer.or_default("epsilon", 1e-8);
}

}  // namespace

Spec::Spec(const std::string& serialized) {
  const std::shared_ptr<Json> document = parse_json(serialized, kSource);
  const Field root(*document, kSource);
  root.check_format(kConfigFormat);
  root.allow_keys({"format", "seed", "tables", "features"});
  root.or_default("seed", 0);

  std::map<std::string, size_t> tables, names;
  for (const Field& table : root.required("tables").items()) {
    table.allow_keys(
        {"name", "rows", "keyed", "dim", "combiner", "initializer", "optimizer", "sharding", "quantization"});
    const Field named = table.at("the table " + quote(read_name(table, tables)));
    named.or_default("combiner", "mean").one_of({"sum", "mean", "sqrtn", "max"});
    if (const auto optimizer = named.optional("optimizer")) fill_in_defaults(*optimizer);
    table.or_default("sharding", "auto");
  }
  for (const Field& entry : root.required("features").items()) {
    entry.allow_keys({"name", "table", "max_sequence_length", "output_shape", "max_ids", "weighted"});
    const std::string name = read_name(entry, names);
    const Field feature = entry.at("the feature " + quote(name));
    const auto table = tables.find(feature.required("table").text());
    if (table == tables.end()) feature.required("table").refuse("there is no such table");
    Sizes shape = feature.or_default("output_shape", Json::array()).integers(1, kLargestBatch);
    if (!shape.empty()) {
      if (batch.value_or(shape[0]) != shape[0])
        bad_input(feature.place(),
                  "its output_shape starts with {}, and another's with {}; both must be the global batch", shape[0],
                  *batch);
      batch = shape[0];
      shape.erase(shape.begin());
    }
    const int64_t sequence = feature.or_default("max_sequence_length", 0).integer(0, kLargestWidth);
    const int64_t max_ids = feature.or_default("max_ids", 1).integer(1, kLargestWidth);
    features.push_back({name, table->second, shape, sequence, sequence > 0 ? sequence : max_ids,
                        feature.or_default("weighted", false).boolean()});
  }
  if (features.empty()) bad_input(kSource, "it has no features; give at least one");

  // The loader checks the tables, and fills in their defaults.
  json = one_line(*document);
  const Json loaded = Json::parse(model(1).text)["tables"];
  auto filled = loaded.begin();
  for (Json& table : (*document)["tables"]) {
    for (const char* key : {"optimizer", "initializer", "keyed"}) {
      if (filled->contains(key) && !(*filled)[key].is_null()) table[key] = (*filled)[key];
    }
    ++filled;
  }
  json = one_line(in_one_spelling(*document));
}

Model Spec::model(int64_t batch) const {
  const Json config = Json::parse(json);
  Json inputs, tables, nodes, outputs, loss;
  bool learns = false;
  for (Json table : config["tables"]) {
    const std::string name = table["name"];
    table.erase("name");
    table.erase("combiner");
    table["frozen"] = table["optimizer"].is_null();
    learns = learns || !table["frozen"];
    append_member(tables, name, std::move(table));
  }
  for (const FeatureSpec& feature : features) {
    const Json& table = config["tables"][feature.table];
    Json shape = {"batch"};
    for (const int64_t size : feature.bags) shape.push_back(size);
    shape.push_back(feature.max_ids);
    Json node = {{"name", feature.name}, {"table", table["name"]}};
    const auto add_input = [&](const std::string& name, const char* dtype) {
      append_member(inputs, name, {{"dtype", dtype}, {"shape", shape}});
      node["inputs"].push_back(name);
    };
    add_input(feature.name + "/ids",
              !table.value("keyed", Json()).is_null() || table.value("rows", Json()) > kInt32Max ? "int64" : "int32");
    if (feature.weighted) add_input(feature.name + "/weights", "float32");
    node.update(feature.sequence > 0 ? Json{{"op", "embedding"}, {"max_length", feature.sequence}}
                                     : Json{{"op", "embedding_bag"}, {"combiner", table["combiner"]}});
    nodes.push_back(std::move(node));
    nodes.push_back({{"name", feature.name + "/sum"}, {"op", "reduce_sum"}, {"inputs", {feature.name}}});
    outputs.push_back(feature.name);
    append_member(loss, feature.name + "/sum", 1);
  }
  const Json file = {{"format", kModelFormat}, {"name", "embedding_engine"}, {"batch", batch},
                     {"seed", config["seed"]}, {"inputs", inputs},           {"tables", tables},
                     {"nodes", nodes},         {"outputs", outputs},         {"loss", learns ? loss : Json()}};
  return with_adam_starts(load_model(one_line(file), kSource), adam_starts);
}

}  // namespace shardwright::embedding
