// From the configuration's structs to its JSON.

#include "engine/spec.h"
#include "shardwright/engine.h"
#include "support/json.h"

namespace shardwright::embedding {
namespace {

using Functions = std::vector<std::shared_ptr<const RateFunction>>;

Json with_settings(Json object, const Settings& settings) {
  for (const auto& [key, value] : settings)
    object[key] = std::visit([](const auto& held) { return Json(held); }, value);
  return object;
}

Json rate_json(const LearningRate& rate, Functions& functions) {
  if (!rate.function) return rate.constant;
  const int64_t number = position_in(functions, rate.function);
  if (number == std::ssize(functions)) functions.push_back(rate.function);
  return {{"input", std::to_string(number)}};
}

Json table_json(const TableConfig& table, const std::optional<OptimizerConfig>& usual, Functions& functions) {
  Json json = {{"name", table.name},
               {"rows", table.vocabulary_size},
               {"dim", table.dim},
               {"combiner", table.combiner},
               {"sharding", table.sharding}};
  if (const std::optional<KeyedConfig>& keyed = table.keyed) {
    json["keyed"] = {{"capacity", keyed->capacity}, {"min_count", keyed->min_count}};
    if (keyed->expire_after) json["keyed"]["expire_after"] = *keyed->expire_after;
    if (table.vocabulary_size == 0) json.erase("rows");
  }
  if (table.storage && table.sharding != "auto")
    bad_input("the table " + quote(table.name),
              R"(it has a storage and a sharding; leave the sharding "auto", or give both in the hints)");
  if (table.storage) json["sharding"] = {{"storage", *table.storage}};
  json["quantization"] = with_settings({}, table.quantization);
  if (table.initializer)
    json["initializer"] = with_settings({{"type", table.initializer->type}}, table.initializer->settings);
  if (const std::optional<OptimizerConfig>& optimizer = table.optimizer ? table.optimizer : usual) {
    json["optimizer"] =
        with_settings({{"type", optimizer->type}, {"learning_rate", rate_json(optimizer->learning_rate, functions)}},
                      optimizer->settings);
  }
  return json;
}

}  // namespace

SerializedConfig serialize(const Config& config) {
  Functions functions;
  std::map<std::string, size_t> numbers;
  Json tables = Json::array();
  Json features = Json::array();
  for (const FeatureConfig& feature : config.features) {
    const Json table = table_json(feature.table, config.optimizer, functions);
    const auto [known, is_new] = numbers.emplace(feature.table.name, tables.size());
    if (is_new) tables.push_back(table);
    if (tables[known->second] != table) {
      bad_input("the feature " + quote(feature.name),
                "its table {} differs from another of that name; share one, or rename it", quote(feature.table.name));
    }
    features.push_back({{"name", feature.name},
                        {"table", feature.table.name},
                        {"max_sequence_length", feature.max_sequence_length},
                        {"output_shape", feature.output_shape},
                        {"max_ids", feature.max_ids},
                        {"weighted", feature.weighted}});
  }
  SerializedConfig result{normalize(
      one_line({{"format", kConfigFormat}, {"seed", config.seed}, {"tables", tables}, {"features", features}}))};
  for (const auto& function : functions) result.rates.push_back(*function);
  return result;
}

std::string normalize(const std::string& json) { return Spec(json).json; }

}  // namespace shardwright::embedding
