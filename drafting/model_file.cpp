// The model for what has been decided: a DCN-v2, with cross layers beside a deep network.
#include "drafting/draft.h"
#include "drafting/names.h"
#include "graph/loading/load.h"

namespace shardwright::drafting {
namespace {

constexpr double kLargestDeviation = 5;
constexpr int64_t kWidestFullCross = 128, kCrossRank = 32;
constexpr size_t kMostPairedIds = 8;
constexpr double kLearningRate = 0.05;
constexpr const char* kNone = "(no label)";

/// To a few digits, and without a fraction if it has none.
Json short_number(double number, int digits = 4) {
  const double rounded = *parse_number(fmt::format("{:.{}g}", number, digits), '.');
  return rounded == std::floor(rounded) && std::abs(rounded) < 1e9 ? Json(static_cast<int64_t>(rounded))
                                                                   : Json(rounded);
}

Json adagrad(double rate) { return {{"type", "adagrad"}, {"learning_rate", short_number(rate, 1)}}; }

Json merged(Json first, const Json& second) {
  first.update(second);
  return first;
}

/// Columns that one input reads, because their sources are the same.
struct ColumnGroup {
  Json source;
  Names columns = {};
};

void join_group(std::vector<ColumnGroup>& groups, const Json& source, const Feature& feature) {
  auto found = std::ranges::find(groups, source, &ColumnGroup::source);
  if (found == groups.end()) found = groups.insert(found, {source});
  found->columns.push_back(feature.name);
}

class ModelWriter {
 public:
  explicit ModelWriter(const Draft& draft) : draft_(draft), sizing_(draft.sizing) {
    // So that an input has its column's name where it can, and no output has.
    for (const Feature& feature : draft.features) names_[&feature] = namer_.take(feature.name);
  }

  Json write(const std::string& name) && {
    add_categories();
    add_numbers();
    for (const Feature& feature : draft_.features) {
      if (feature.role == Role::Time) add_time(feature);
    }
    for (const IdTable& table : draft_.tables) add_id_table(table);
    if (pooled_.size() > 1 && pooled_.size() <= kMostPairedIds)
      add_feature(node("pairs", "dot_interaction", pooled_), std::ssize(pooled_) * (std::ssize(pooled_) - 1) / 2);
    for (const Match& match : draft_.matches) add_match(match);
    const auto [output, loss] = add_head(add_network());

    Json model = {{"format", kModelFormat},
                  {"name", name},
                  {"description", fmt::format("A DCN-v2 that predicts {}.", draft_.layout.label)},
                  {"batch", sizing_.batch}};
    if (const Json data = data_keys(); !data.empty()) model["data"] = data;
    model["inputs"] = inputs_;
    if (!vocabularies_.empty()) model["vocabularies"] = vocabularies_;
    if (!tables_.empty()) model["tables"] = tables_;
    model["nodes"] = nodes_;
    model["outputs"] = Names{output};
    model["loss"] = loss;
    model["optimizer"] = adagrad(kLearningRate);
    // Adagrad's first steps move every weight by the whole rate, which adds up over a wide layer.
    const Json slower = adagrad(4 / static_cast<double>(width_));
    if (slower["learning_rate"] < kLearningRate)
      model["parameter_groups"].push_back({{"parameters", layers_}, {"optimizer", slower}});
    return model;
  }

 private:
  Json data_keys() const {
    Json data = draft_.layout.data;
    Names missing = draft_.layout.format.missing;
    for (const Feature& feature : draft_.features) {
      if (feature.is_used()) missing.insert(missing.end(), feature.marks.begin(), feature.marks.end());
    }
    sort_distinct(missing);
    if (!missing.empty()) data["missing"] = missing;
    return data;
  }

  std::string input(const std::string& name, const char* dtype, const Sizes& sizes, const Names& columns,
                    const Json& keys) {
    Json shape = Json::array({"batch"}), source = Json::object();
    for (const int64_t size : sizes) shape.push_back(size);
    if (const Json list = columns_json(columns); columns.size() > 1) {
      source["columns"] = list;
    } else if (!columns.empty() && columns[0] != name) {
      source["column"] = list[0];
    }
    source.update(keys);
    Json& own = append_member(inputs_, name, {{"dtype", dtype}, {"shape", shape}});
    if (!source.empty()) own["source"] = source;
    return name;
  }

  std::string node(const std::string& wish, const char* op, const Json& inputs, const Json& keys = Json::object()) {
    std::string name = namer_.take(wish);
    Json own = {{"name", name}, {"op", op}};
    if (!inputs.empty()) own["inputs"] = inputs;
    nodes_.push_back(merged(own, keys));
    if (contains(Names{"cross", "mlp", "linear"}, op)) layers_.push_back(name + ".*");
    return name;
  }

  std::string flat(const std::string& name) {
    return node(name + "_flat", "reshape", Names{name}, {{"shape", Json::array({"batch", -1})}});
  }

  std::string side_by_side(const std::string& wish, const Names& parts) {
    return parts.size() == 1 ? parts[0] : node(wish, "concat", parts, {{"axis", 1}});
  }

  void table(const std::string& name, int64_t rows, int64_t dim) {
    append_member(tables_, name,
                  {{"rows", rows}, {"dim", dim}, {"initializer", {{"type", "normal"}, {"stddev", 0.01}}}});
  }

  void add_feature(const std::string& name, int64_t width) {
    features_.push_back(name);
    width_ += width;
  }

  /// Where a column is a list that may be empty, each needs a bag of its own to keep its place.
  bool has_lists(const Names& columns) const {
    return std::ranges::any_of(columns, [&](const std::string& name) {
      const Census& census = draft_.survey.columns.at(name).census;
      return census.is_list && !census.is_always_list;
    });
  }

  /// One id from each column, in a table of their own.
  void add_small_ids(const std::string& name, const Names& columns, const Json& source, int64_t rows) {
    const int64_t count = std::ssize(columns);
    const bool are_bags = count == 1 || has_lists(columns);
    input(name, "int32", are_bags && count > 1 ? Sizes{count, 1} : Sizes{count}, columns, source);
    table(name, rows, sizing_.small_dim);
    const std::string found =
        are_bags ? node(name + "_rows", "embedding_bag", Names{name}, {{"table", name}, {"combiner", "sum"}})
                 : node(name + "_rows", "embedding", Names{name}, {{"table", name}});
    add_feature(count == 1 ? found : flat(found), count * sizing_.small_dim);
  }

  void add_categories() {
    Names columns;
    for (const Feature& feature : draft_.features) {
      if (feature.role == Role::Category || (feature.role == Role::Number && feature.has_telling_values))
        columns.push_back(feature.name);
    }
    if (columns.empty()) return;
    const std::string name = namer_.take("categories");
    vocabularies_[name] = {{"min_count", sizing_.min_count}};
    add_small_ids(name, columns, {{"vocabulary", name}, {"per_column", true}}, sizing_.category_rows);
  }

  /// A number comes in twice: standardized, and as a row for its quantile, which also tells whether it is missing.
  void add_numbers() {
    std::vector<ColumnGroup> ranges, numbers;
    Names parts;
    int64_t width = 0;
    for (const Feature& feature : draft_.features) {
      if (feature.role != Role::Number && feature.role != Role::Vector) continue;
      const Census& census = feature.census();
      Json limits = Json::object(), source = {{"default", short_number(feature.fallback, 6)}};
      if (census.has_huge) limits["clamp"] = {std::min(census.lowest, 0.0), std::max(census.highest, 0.0)};
      source.update(limits);
      if (feature.is_skewed)
        source.update({{"clamp", {0, census.has_huge ? Json(census.highest) : Json()}}, {"log", true}});
      source["standardize"] = true;
      width += feature.length;
      if (feature.role == Role::Vector) {
        parts.push_back(
            input(names_[&feature], "float32", {feature.length}, {feature.name}, merged(cells_of(feature), source)));
        continue;
      }
      join_group(numbers, source, feature);
      if (sizing_.buckets > 0)
        join_group(ranges, merged(limits, {{"buckets", sizing_.buckets}, {"per_column", true}}), feature);
    }
    for (const auto& [source, columns] : ranges)
      add_small_ids(namer_.take("ranges"), columns, source, sizing_.buckets * std::ssize(columns));
    for (const auto& [source, columns] : numbers) {
      const int64_t count = std::ssize(columns);
      const bool are_bags = count > 1 && has_lists(columns);
      const std::string name = input(namer_.take(source.contains("log") ? "skewed_numbers" : "numbers"), "float32",
                                     are_bags ? Sizes{count, 1} : Sizes{count}, columns, source);
      parts.push_back(are_bags ? flat(name) : name);
    }
    if (parts.empty()) return;
    const Names all = {side_by_side("all_numbers", parts)};
    add_feature(node("clipped_numbers", "clip", all,
                     {{"min", short_number(-kLargestDeviation)}, {"max", short_number(kLargestDeviation)}}),
                width);
  }

  void add_time(const Feature& feature) {
    for (const auto& [part, rows] : {std::pair<std::string, int64_t>("hour", 24), {"weekday", 7}}) {
      if (part == "hour" && !feature.has_hours) continue;
      Json source = {{"time", part}};
      if (!feature.time_unit.empty()) source["time_unit"] = feature.time_unit;
      add_small_ids(namer_.take(names_[&feature] + "_" + part), {feature.name}, source, rows);
    }
  }

  /// How a source finds the entries of a cell. A history has its newest last.
  Json cells_of(const Feature& feature) const {
    Json keys = Json::object();
    if (!feature.split.empty()) keys["split"] = feature.split;
    const bool is_history =
        std::ranges::any_of(draft_.matches, [&](const Match& match) { return match.other == &feature; });
    if (feature.role != Role::Id || feature.census().is_list)
      keys["truncate"] = is_history || name_says(feature.name, Hint::Bag) ? "keep_last" : "keep_first";
    return keys;
  }

  void add_id_table(const IdTable& own) {
    const std::string& name = names_[own.features[0]];
    table(name, own.rows, sizing_.id_dim);
    if (!own.is_hashed) vocabularies_[name] = {{"min_count", sizing_.min_count}};
    for (const Feature* feature : own.features)
      add_lookup(*feature, name, own.is_hashed ? Json{{"hash", own.rows}} : Json{{"vocabulary", name}});
  }

  void add_lookup(const Feature& feature, const std::string& table_name, const Json& conversion) {
    const std::string& name = names_[&feature];
    const int64_t lists = feature.census().lists, dim = sizing_.id_dim;
    Json source = merged(cells_of(feature), conversion);
    if (feature.has_inner_weights) source["weight_separator"] = ":";
    if (feature.weights != nullptr) source["weight_columns"] = columns_json({feature.weights->name});
    const Sizes shape = lists > 1 ? Sizes{lists, feature.length} : Sizes{feature.length};
    Names operands = {input(name, "int32", shape, {feature.name}, source)};
    if (feature.has_inner_weights || feature.weights != nullptr) operands.push_back(add_weights(feature));
    const char* combiner = feature.role == Role::Id || feature.weights != nullptr ? "sum" : "mean";
    const Json keys = {{"table", table_name}, {"combiner", combiner}};

    if (feature.fields != nullptr) {
      const std::string& fields = names_[feature.fields];
      const int64_t count = std::llround(values_in_all(*feature.fields, draft_.survey)) + 1;
      vocabularies_[fields] = {{"size", count}};
      operands.push_back(
          input(fields, "int32", shape, {feature.fields->name}, merged(cells_of(feature), {{"vocabulary", fields}})));
      add_feature(flat(node(name + "_rows", "multi_field_embedding", operands, merged(keys, {{"fields", count}}))),
                  count * dim);
    } else if (feature.keeps_positions) {
      add_feature(flat(node(name + "_rows", "embedding", operands, {{"table", table_name}})), feature.length * dim);
    } else {
      const std::string rows = node(name + "_row", "embedding_bag", operands, keys);
      add_feature(lists > 1 ? flat(rows) : rows, lists * dim);
      if (lists == 1) pooled_.push_back(rows);
    }
  }

  /// Large ones become sign(w) log(1 + |w|).
  std::string add_weights(const Feature& feature) {
    const std::string& ids = names_[&feature];
    std::string name = feature.weights != nullptr ? names_[feature.weights] : namer_.take(ids + "_weights");
    input(name, "float32", {feature.length}, Names{}, {{"weights_of", ids}});
    if (feature.weights == nullptr) return name;
    const Census& census = feature.weights->census();
    if (std::max(census.highest, -census.lowest) <= kLargestDeviation) return name;
    const std::string size = node(name + "_log", "log1p", Names{node(name + "_size", "abs", Names{name})});
    const std::string negative = node(name + "_negative_log", "negative", Names{size});
    return node(name + "_scaled", "select", Names{node(name + "_below_zero", "less", {name, 0}), negative, size});
  }

  /// By hashes, since a vocabulary would give all rare ids one row.
  void add_match(const Match& match) {
    for (const Feature* feature : {match.one, match.other}) {
      if (hashes_.contains(feature)) continue;
      Json source = merged(cells_of(*feature), {{"hash", kInt32Max}});
      // Or a missing id would match padding.
      if (feature->role == Role::Id) source["default"] = fmt::format("(no {})", names_[feature]);
      hashes_[feature] =
          input(namer_.take(names_[feature] + "_hash"), "int32", {feature->length}, {feature->name}, source);
    }
    const std::string stem = names_[match.one] + "_in_" + names_[match.other];
    const std::string same = node(stem + "_at", "equal", Names{hashes_[match.other], hashes_[match.one]});
    const std::string ones = node(stem + "_ones", "cast", Names{same}, {{"dtype", "float32"}});
    add_feature(node(stem, "reduce_max", Names{ones}, {{"axes", Sizes{1}}, {"keepdims", true}}), 1);
  }

  std::string add_network() {
    const Names all = {side_by_side("features", features_)};
    Json cross = {{"layers", 2}};
    if (width_ > kWidestFullCross) cross["rank"] = kCrossRank;
    const std::string crossed = node("crossed", "cross", all, cross);
    const std::string deep = node("deep", "mlp", all, {{"widths", sizing_.widths}, {"final_activation", "relu"}});
    return side_by_side("both", {crossed, deep});
  }

  /// Gives the class, or -1 for a row without one.
  std::string add_classes(const Feature& feature) {
    const Label& label = draft_.label;
    const std::string& name = names_[&feature];
    const bool is_binary = label.task == Task::Binary;
    const Sizes shape = is_binary ? Sizes{1} : Sizes{};
    const char* dtype = is_binary ? "float32" : "int32";
    Json source = Json::object();
    if (draft_.survey.is_whole) {
      for (const auto& [text, number] : label.spellings) source["labels"][text] = number;
      if (label.has_gaps && !label.spellings.empty()) source["labels"][kNone] = -1;
      if (label.has_gaps) source["default"] = label.spellings.empty() ? Json(-1) : Json(kNone);
      return input(name, dtype, shape, {feature.name}, source);
    }
    // The rows that were not read may have other labels, which a vocabulary counts as unknown.
    Sizes classes = {-1};
    for (const auto& [text, number] : label.spellings) classes.push_back(number);
    // In an array, -1 is padding, which takes the last element.
    const auto minus_one = std::ranges::find(label.spellings, "-1", [](const auto& own) { return own.first; });
    classes.push_back(minus_one == label.spellings.end() ? -1 : minus_one->second);
    vocabularies_[name] = {{"values", keys_of(label.spellings)}};
    input(name, "int32", shape, {feature.name}, {{"vocabulary", name}, {"default", kNone}});
    const std::string all = node("classes", "constant", Json::array(), {{"value", classes}, {"dtype", dtype}});
    return node("class", "take", Names{all, name}, {{"axis", 0}});
  }

  /// Returns the output and the loss. It starts out by predicting the mean label.
  std::pair<std::string, std::string> add_head(const std::string& top) {
    const Label& label = draft_.label;
    const Feature& feature = *std::ranges::find(draft_.features, Role::Label, &Feature::role);
    const auto loss = [&](const char* op, Names operands, const Json& none) {
      if (label.has_gaps && label.task != Task::Classes) {
        const std::string known = node("has_label", "greater", {operands[1], none});
        operands.push_back(node("weight", "cast", Names{known}, {{"dtype", "float32"}}));
      }
      return node("loss", op, operands);
    };
    if (label.task == Task::Number) {
      const Json none = short_number(-10 * (std::abs(feature.census().lowest) + 100 * label.stddev + 1), 1);
      const std::string target = input(names_[&feature], "float32", {1}, {feature.name},
                                       label.has_gaps ? Json{{"default", none}} : Json::object());
      const std::string standard = node("standardized", "linear", Names{top}, {{"units", 1}});
      const std::string scaled = node("deviation", "mul", {standard, short_number(label.stddev)});
      const std::string output = node("prediction", "add", {scaled, short_number(label.mean, 7)});
      return {output, loss("mse", {output, target}, none)};
    }
    const std::string target = add_classes(feature);
    if (label.task == Task::Classes) {
      const std::string logits = node("logits", "linear", Names{top}, {{"units", label.classes}});
      const std::string output = node("scores", "softmax", Names{logits});
      return {output, loss("softmax_cross_entropy", {logits, target}, -1)};
    }
    const Json bias = {{"type", "constant"}, {"value", short_number(std::log(label.mean / (1 - label.mean)), 2)}};
    const std::string logit = node("logit", "linear", Names{top}, {{"units", 1}, {"bias_initializer", bias}});
    const std::string output = node("score", "sigmoid", Names{logit});
    return {output, loss("bce_with_logits", {logit, target}, -1)};
  }

  const Draft& draft_;
  const Sizing& sizing_;
  Namer namer_;
  std::map<const Feature*, std::string> names_, hashes_;
  Json inputs_ = Json::object(), vocabularies_ = Json::object(), tables_ = Json::object(), nodes_ = Json::array();
  Names layers_;       ///< Patterns for the dense parameters.
  Names features_;     ///< What the network reads,
  int64_t width_ = 0;  ///< and its width.
  Names pooled_;       ///< Those of them that are one row of a table of ids.
};

}  // namespace

Json model_of(const Draft& draft, const std::string& name) { return ModelWriter(draft).write(name); }

}  // namespace shardwright::drafting
