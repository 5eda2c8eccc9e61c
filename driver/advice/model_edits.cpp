// Proposals that change the model file: its precision, its tables' optimizer, and its statistics.

#include <map>
#include <set>
#include <span>

#include "driver/advice/limit.h"
#include "driver/advice/proposals.h"
#include "driver/no_fit.h"

namespace shardwright {
namespace {

/// Of a step. Rounding in one more place is not proposed for less.
constexpr double kWorthRounding = 0.005;
constexpr double kAssumedZipf = 1.05;
constexpr size_t kMostOptimizersTold = 3;

double seconds_saved_on_matmuls(const Partitioned& plan) {
  const Prices prices(plan.plan.cluster);
  double saved = 0;
  for (const Work& work : plan.cost.work) {
    if (work.resource == Resource::Float32Flops || work.resource == Resource::TensorFloat32Flops)
      saved += prices.seconds(work.resource, work.amount) - prices.seconds(Resource::Bfloat16Flops, work.amount);
  }
  return saved;
}

/// With every table left where it is.
double seconds_saved_on_tables(const Compilation& compilation, const Model& variant) {
  const auto seconds = [&](const Model& model) {
    const Layout layout = make_layout(model, compilation.step, compilation.plan());
    const StepCost cost = price_tables(model, compilation.step, compilation.plan(), layout);
    return cost.table_seconds + cost.host_seconds;
  };
  return seconds(compilation.model) - seconds(variant);
}

/// The keys of the model file that are worth setting to bfloat16, each with what it rounds.
Choices<std::string> places_to_round(const Compilation& compilation) {
  const Model& model = compilation.model;
  const Partitioned& plan = compilation.partitioned;
  const double worth = kWorthRounding * plan.cost.seconds();
  const bool rounds_activations = !model.bfloat16_activations && plan.plan.savings != Savings{};
  Choices<std::string> places;
  if (seconds_saved_on_matmuls(plan) > worth || (rounds_activations && model.matmuls != Precision::Bfloat16))
    places.emplace_back("matmul_precision", "matmuls");
  if (rounds_activations) places.emplace_back("activation_precision", "activations");
  if (!model.bfloat16_exchanges) {
    Model variant = model;
    variant.bfloat16_exchanges = true;
    if (seconds_saved_on_tables(compilation, variant) > worth) places.emplace_back("exchange_precision", "exchanges");
  }
  if (plan.plan.cluster.chip.refuses.integer_scatters || plan.layout.trial() != nullptr) return places;
  const std::optional<LeanerModel> halved = in_bfloat16(model);
  if (halved && (is_short_of_memory(compilation) || seconds_saved_on_tables(compilation, halved->model) > worth))
    places.emplace_back("table_precision", "tables");
  return places;
}

/// For each member of the file's `tables`, the tables that it declares.
std::vector<std::pair<Json*, std::span<const Table>>> table_declarations(Json& file, const Model& model) {
  std::vector<std::pair<Json*, std::span<const Table>>> found;
  auto next = model.tables.begin();
  for (const auto& member : file["tables"].items()) {
    found.emplace_back(&member.value(), std::span(next, declared_names(member.key(), member.value()).size()));
    next += std::ssize(found.back().second);
  }
  return found;
}

/// One step down in what an optimizer costs.
struct Lightening {
  bool (*applies)(const Optimizer&);
  std::string_view type;  ///< Empty where it only becomes lazy.
  const char* title;
  const char* caveat;
};

constexpr std::array<Lightening, 3> kLightenings = {{
    {[](const Optimizer& own) { return !own.lazy; }, "", "Update the tables lazily",
     "This changes what the model learns: a row no longer moves in a step that does not look it up."},
    {[](const Optimizer& own) { return !slots_of(own).empty() && !has_row_state(own); }, "rowwise_adagrad",
     "Train the tables with rowwise_adagrad",
     "This changes what the model learns. Tune the learning rate again, and compare the metrics."},
    {[](const Optimizer& own) { return has_row_state(own); }, "sgd", "Train the tables with sgd",
     "This changes what the model learns: rare ids learn more slowly, and sgd needs a far higher learning rate. "
     "Tune it again, and compare the metrics."},
}};

/// An optimizer of the model file, after that step. It is absent where the step is not for it.
std::optional<Json> lightened(Json optimizer, const Lightening& lightening) {
  Json read = optimizer;
  if (!lightening.applies(read_optimizer(Field(read, "")))) return std::nullopt;
  if (lightening.type.empty()) {
    optimizer["lazy"] = true;
    return optimizer;
  }
  Json lighter = {{"type", lightening.type}};
  for (const char* key : {"learning_rate", "clip_gradient", "weight_decay", "clip_weight"}) {
    if (has_member(optimizer, key)) lighter[key] = optimizer[key];
  }
  return lighter;
}

/// The dense parameters keep their optimizers, so the model's own and that of a mixed group stay as they are.
void lighten_tables(Json& file, const Model& model, const Lightening& lightening) {
  for (const auto& [declaration, tables] : table_declarations(file, model)) {
    const Json& owner = has_member(*declaration, "optimizer") ? *declaration : file;
    const auto applies = [&](const Table& table) { return lightening.applies(table.optimizer); };
    if (!has_member(owner, "optimizer") || std::ranges::none_of(tables, applies)) continue;
    if (const auto lighter = lightened(owner.at("optimizer"), lightening)) (*declaration)["optimizer"] = *lighter;
  }
  if (!has_member(file, "parameter_groups")) return;
  for (Json& group : file["parameter_groups"]) {
    const auto is_in_group = [&](const Parameter& parameter) {
      return std::ranges::any_of(group.at("parameters").get<Names>(),
                                 [&](const std::string& pattern) { return matches_pattern(pattern, parameter.name); });
    };
    if (!has_member(group, "optimizer") || std::ranges::any_of(model.dense, is_in_group)) continue;
    if (const auto lighter = lightened(group["optimizer"], lightening)) group["optimizer"] = *lighter;
  }
}

std::string how_to_lighten(const Json& after, const Json& patch, const Lightening& lightening) {
  std::map<std::string, Names> by_optimizer;
  Names edited, ways;
  const Json tables = patch.value("tables", Json::object());
  for (const auto& member : tables.items()) {
    edited.push_back(member.key());
    by_optimizer[one_line(after.at("tables").at(member.key()).at("optimizer"))].push_back(member.key());
  }
  const auto named = [&](const Names& some) {
    return some.size() == after.at("tables").size() ? "every table" : some_of("table", "tables", some);
  };
  if (by_optimizer.size() > kMostOptimizersTold) {
    ways.push_back(
        fmt::format("give {} an optimizer with {} and the learning rate that it has now", named(edited),
                    lightening.type.empty() ? R"("lazy": true)" : fmt::format(R"("type": "{}")", lightening.type)));
  } else {
    for (const auto& [optimizer, some] : by_optimizer)
      ways.push_back(fmt::format(R"(set "optimizer": {} for {})", optimizer, named(some)));
  }
  if (patch.contains("parameter_groups"))
    ways.emplace_back(R"(change the optimizer of the "parameter_groups" that hold only tables)");
  return fmt::format("In the model, {}.", joined(ways, ", and "));
}

/// Of the inputs from which a step computes the ids that it looks up.
std::set<std::string> names_of_id_inputs(const Model& model) {
  std::vector<NodeId> ids;
  for (const NodeId id : model.forward_nodes()) {
    if (model.graph[id].op == Op::Lookup) ids.push_back(model.graph[id].inputs[1]);
  }
  NodeMap<bool> is_needed(model.graph);
  for (const NodeId id : model.graph.needed_for(ids)) is_needed[id] = true;
  std::set<std::string> names;
  for (const Input& input : model.inputs) {
    if (is_needed[input.node] && model.graph[input.node].type.dtype != DType::Float32) names.insert(input.name);
  }
  return names;
}

}  // namespace

std::optional<Proposal> propose_bfloat16(const Compilation& compilation) {
  const Json before = Json::parse(compilation.model.text);
  Json after = before;
  Names places, settings;
  for (const auto& [key, place] : places_to_round(compilation)) {
    // A table that has its own precision keeps it.
    if (before.value(key, Json()) == "bfloat16") continue;
    after[key] = "bfloat16";
    places.push_back(place);
    settings.push_back(fmt::format(R"("{}": "bfloat16")", key));
  }
  if (places.empty()) return std::nullopt;
  std::string how = fmt::format("In the model, set {}.", joined(settings));
  const auto is_eager = [](const Table& table) { return !table.optimizer.lazy; };
  if (contains(places, "tables") && std::ranges::any_of(compilation.model.tables, is_eager)) {
    for (const auto& [declaration, tables] : table_declarations(after, compilation.model)) {
      if (std::ranges::any_of(tables, is_eager)) (*declaration)["precision"] = "float32";
    }
    how += R"( Give each table whose optimizer is not lazy "precision": "float32".)";
  }
  return Proposal{"bfloat16", "Use bfloat16 for " + list_words(places, "and"),
                  fmt::format("This rounds the numbers of {}, so compare the metrics with those of float32.",
                              compilation.model.loss ? "training" : "each prediction"),
                  how, merge_patch_between(before, after)};
}

std::vector<Proposal> propose_optimizers(const Compilation& compilation) {
  std::vector<Proposal> proposals;
  const Model& model = compilation.model;
  for (const Lightening& lightening : kLightenings) {
    if (std::ranges::none_of(model.tables, lightening.applies, &Table::optimizer)) continue;
    const Json before = Json::parse(model.text);
    Json after = before;
    lighten_tables(after, model, lightening);
    const Json patch = merge_patch_between(before, after);
    if (!patch.empty())
      proposals.push_back(
          {"optimizer", lightening.title, lightening.caveat, how_to_lighten(after, patch, lightening), patch});
  }
  return proposals;
}

std::optional<Proposal> propose_statistics(const Compilation& compilation) {
  const Json file = Json::parse(compilation.model.text);
  std::set<std::string> unknown = names_of_id_inputs(compilation.model);
  if (has_member(file, "stats")) {
    for (const auto& measured : file.at("stats").items()) unknown.erase(measured.key());
  }
  Json inputs = Json::object();
  int64_t count = 0;
  for (const auto& [key, declaration] : file.at("inputs").items()) {
    if (has_member(declaration, "stats")) continue;
    const int64_t own = std::ranges::count_if(declared_names(key, declaration),
                                              [&](const auto& name) { return unknown.contains(name); });
    if (own > 0) append_member(inputs, key, {{"stats", {{"zipf", kAssumedZipf}}}});
    count += own;
  }
  if (count == 0) return std::nullopt;
  return Proposal{"statistics", "Measure the statistics of the ids",
                  fmt::format("This is priced on an assumption: that ids without statistics ({}) are skewed, "
                              "with a Zipf exponent of {}. Your data may gain more, or nothing.",
                              counted(count, "input"), kAssumedZipf),
                  "Run shardwright stats MODEL --data FILES -o stats.json, and compile with --stats stats.json.",
                  Json{{"inputs", inputs}}};
}

}  // namespace shardwright
