// TorchRec's table configs as a model, and its plans as hints.

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "graph/loading/load.h"
#include "importers/importers.h"

namespace shardwright::importers {
namespace {

/// An entry of `tables`, as the subject of errors and notes.
struct Entry {
  Field field;
  std::string where;
  std::string name;  ///< Empty where it has none.
};

std::vector<Entry> entries_of(const Field& root) {
  std::vector<Entry> entries;
  std::set<std::string> names;
  for (const Field& item : root.required("tables").items()) {
    std::string where = fmt::format("tables[{}]", entries.size());
    const std::optional<Field> name = item.at(root.place() + ": " + where).optional("name");
    if (name && !names.insert(name->text()).second) name->refuse("an earlier table has that name, so rename one");
    if (name) where += " " + quote(name->text());
    entries.push_back({item.at(root.place() + ": " + where), where, name ? name->text() : ""});
  }
  return entries;
}

bool is_set(const Field& table, const std::string& key) {
  return table.optional(key) && table.required(key).json() != false;
}

/// The combiner, or "none" for a sequence.
std::string read_pooling(const Entry& table, Notes& notes) {
  const Names words = {"SUM", "MEAN", "NONE"};
  if (const auto pooling = table.field.optional("pooling")) return lower_case(words[read_enum(*pooling, words)]);
  if (const auto type = table.field.optional("type"))
    return read_enum(*type, {"EmbeddingConfig", "EmbeddingBagConfig", "EmbeddingTableConfig"}) == 0 ? "none" : "sum";
  notes.add(table.where, R"(without "pooling" or "type", the SUM of an EmbeddingBagConfig is assumed)");
  return "sum";
}

Json read_table(const Entry& entry, Notes& notes) {
  static const Choices<const char*> kRefused = {
      {"need_pos", "position weights are a module of their own, so remove it, set is_weighted and supply the weights"},
      {"has_feature_processor", "it is a module of its own, so remove it, set is_weighted and supply the weights"},
      {"use_virtual_table", "tables here have fixed rows, so remove it and give the rows as num_embeddings"},
      {"num_embeddings_post_pruning", "pruning maps ids anew, so remove it and give the rows as num_embeddings"}};
  const Field& table = entry.field;
  Names read = {"name",      "type",        "num_embeddings",  "embedding_dim",   "feature_names", "pooling",
                "data_type", "is_weighted", "weight_init_min", "weight_init_max", "bag_length",    "init_fn"};
  for (const auto& [key, way_out] : kRefused) {
    if (is_set(table, key)) table.required(key).refuse(way_out);
    read.push_back(key);
  }
  if (!is_set(table, "enable_embedding_update")) read.emplace_back("enable_embedding_update");
  notes.add_unread(entry.where, table, read);
  if (const auto type = table.optional("data_type"); type && read_enum(*type, {"FP32", "FP16", "BF16"}) > 0)
    notes.add(entry.where,
              fmt::format(R"(left out the data_type {}; a table is float32 unless its "precision" is "bfloat16")",
                          quote(type->text())));
  if (table.optional("init_fn"))
    notes.add(entry.where, R"(left out "init_fn"; rows start uniform from weight_init_min to weight_init_max)");

  const int64_t rows = table.required("num_embeddings").integer(1, kMostElements);
  Json initializer = uniform_within(1 / std::sqrt(rows));
  if (const auto low = table.optional("weight_init_min")) initializer["low"] = low->number();
  if (const auto high = table.optional("weight_init_max"))
    initializer["high"] = high->number(initializer["low"].get<double>());
  return {
      {"rows", rows}, {"dim", table.required("embedding_dim").integer(1, kLargestWidth)}, {"initializer", initializer}};
}

Names read_features(const Entry& table) {
  Names features;
  if (const auto names = table.field.optional("feature_names")) {
    for (const Field& name : names->items()) features.push_back(name.text());
  }
  if (features.empty()) features.push_back(table.name);
  if (const auto lengths = table.field.optional("bag_length"); lengths && lengths->is_object())
    lengths->allow_keys(features);
  return features;
}

/// A key of a KeyedJaggedTensor. Several tables may read it.
struct Feature {
  std::optional<int64_t> length;
  bool wide = false;
  bool weighted = false;
};

void read_length(const Field& table, const std::string& name, Feature& feature) {
  std::optional<Field> given = table.optional("bag_length");
  if (given && given->is_object()) given = given->optional(name);
  if (!given) return;
  const int64_t length = given->integer(1, kLargestWidth);
  if (feature.length.value_or(length) != length)
    given->refuse(
        fmt::format("an earlier table gives {} a length of {}, so make them equal", quote(name), *feature.length));
  feature.length = length;
}

/// A start and a size.
using Range = std::pair<int64_t, int64_t>;
/// The rank of each shard, by its rows and its columns.
using Shards = std::map<std::pair<Range, Range>, int64_t>;

Names shard_fields() { return {"row_offset", "rows", "column_offset", "columns", "rank"}; }

/// Where each of `shard_fields` stands in a shard.
Sizes field_positions(const Field& root) {
  const std::optional<Field> given = root.optional("shard_fields");
  if (!given) return first_integers(std::ssize(shard_fields()));
  Sizes order;
  for (const Field& name : given->items()) order.push_back(static_cast<int64_t>(read_enum(name, shard_fields())));
  if (!std::ranges::is_permutation(order, first_integers(std::ssize(shard_fields()))))
    given->refuse("list each of " + list_words(shard_fields(), "and") + " once");
  return inverse_permutation(order);
}

/// Without the empty ones, which TorchRec makes of a table with fewer rows than ranks.
Shards read_shards(const Field& list, const Sizes& at, bool copies) {
  Shards shards;
  for (const Field& item : list.items()) {
    const Sizes shard = item.integers(0, kMostElements);
    if (shard.size() != at.size()) item.refuse("give its " + list_words(shard_fields(), "and"));
    const Range rows = {shard[at[0]], shard[at[1]]}, columns = {shard[at[2]], shard[at[3]]};
    if (rows.second == 0 || columns.second == 0) continue;
    if (!shards.emplace(std::pair(rows, columns), item.items()[at[4]].integer(0, kMostDevices - 1)).second && !copies)
      item.refuse("an earlier shard holds the same part, and only data_parallel tables have copies; remove one");
  }
  return shards;
}

/// The size that the ranges cover, one after the other.
int64_t extent(const std::set<Range>& ranges, const Field& list, std::string_view noun) {
  int64_t end = 0;
  for (const auto& [start, size] : ranges) {
    if (start != end)
      list.refuse(fmt::format("one shard starts at {} {}, and should at {}; cover the table once, as a grid", noun,
                              start, end));
    end += size;
  }
  return end;
}

Json read_placement(const Entry& entry, const Sizes& positions, const Table* table, Notes& notes) {
  const bool copies =
      read_enum(entry.field.required("sharding"), {"data_parallel", "table_wise", "row_wise", "column_wise",
                                                   "table_row_wise", "table_column_wise", "grid_shard"}) == 0;
  if (const auto kernel = entry.field.optional("compute_kernel"))
    notes.add(entry.where, fmt::format("left out the kernel {}; the search decides which tables are in host memory",
                                       quote(kernel->text())));
  notes.add_unread(entry.where, entry.field, {"name", "sharding", "compute_kernel", "shards"});
  if (copies && !entry.field.optional("shards")) return "replicated";

  const Field list = entry.field.required("shards");
  const Shards shards = read_shards(list, positions, copies);
  if (copies && shards.empty()) return "replicated";
  std::set<Range> rows, columns;
  Sizes devices;
  for (const auto& [part, rank] : shards) {
    rows.insert(part.first);
    columns.insert(part.second);
    devices.push_back(rank);
  }
  const Sizes shape = {extent(rows, list, "row"), extent(columns, list, "column")};
  if (shards.empty() || shards.size() != rows.size() * columns.size()) list.refuse("cover the table once, as a grid");
  if (table != nullptr && table->shape != shape) {
    bad_input(entry.field.place(),
              "its shards make a table of {}, and the model's {} is {}; give the model that the "
              "plan was made for{}",
              format_shape(shape), quote(table->name), format_shape(table->shape),
              entry.name.empty() ? ", with its tables in the plan's order" : "");
  }
  if (copies) return "replicated";

  const int64_t row_parts = std::ssize(rows), column_parts = std::ssize(columns);
  if (row_parts > 1)
    notes.add(entry.where,
              "left out the contiguous ranges of rows; on the same ranks, part p of R holds the rows p::R");
  int64_t part = 0;
  for (const Range& range : columns) {
    if (range.second != ceil_div(shape[1] - part++, column_parts))
      notes.add(entry.where, "left out the widths of the column shards; on the same ranks, they are split evenly");
  }
  Json pin = {{"row_parts", row_parts}, {"column_parts", column_parts}, {"devices", devices}};
  read_pin(Field(pin, entry.field.place()));
  return pin;
}

/// The model's table for each entry: that of its name, or else of its position.
std::vector<const Table*> match_tables(const Field& root, const std::vector<Entry>& entries, const Model& model,
                                       Notes& notes) {
  std::map<std::string, const Table*> left;
  for (const Table& table : model.tables) left.emplace(table.name, &table);
  std::vector<const Table*> matched;
  for (const Entry& entry : entries) {
    if (entry.name.empty() && entries.size() != model.tables.size()) {
      bad_input(root.place(), "the plan has {} and the model {}; give the model that the plan was made for",
                counted(std::ssize(entries), "table"), model.tables.size());
    }
    const std::string& name = entry.name.empty() ? model.tables[matched.size()].name : entry.name;
    const auto found = left.extract(name);
    if (found.empty()) {
      const Names known = collect(left, [](const auto& other) { return other.first; });
      bad_input(entry.field.place(), "the model has no table {} left to place; {}", quote(name), suggest(name, known));
    }
    matched.push_back(found.mapped());
  }
  for (const auto& other : left) notes.add("the model's " + quote(other.first), "not in the plan, and so not pinned");
  return matched;
}

}  // namespace

Json read_torchrec_tables(const Field& root, const ImportOptions& options, Notes& notes) {
  notes.add_unread("the file", root, {"tables", "is_weighted"});
  Json model = empty_model(root.place(), options.batch, notes);
  Names order, outputs;
  std::map<std::string, Feature> features;
  for (const Entry& entry : entries_of(root)) {
    if (entry.name.empty()) entry.field.required("name").refuse("give the table a name");
    const bool wide = append_member(model["tables"], entry.name, read_table(entry, notes))["rows"] > kInt32Max;
    const std::string pooling = read_pooling(entry, notes);
    const std::optional<Field> flag =
        (entry.field.optional("is_weighted") ? entry.field : root).optional("is_weighted");
    const bool weighted = flag && flag->boolean();
    if (weighted && pooling != "sum")
      flag->refuse("PyTorch only weights a SUM, so remove it or change the pooling of " + quote(entry.name));
    for (const std::string& name : read_features(entry)) {
      if (!features.contains(name)) order.push_back(name);
      Feature& feature = features[name];
      read_length(entry.field, name, feature);
      feature.wide |= wide;
      feature.weighted |= weighted;
      Json node = {{"name", outputs.emplace_back(name + "@" + entry.name)},
                   {"op", pooling == "none" ? "embedding" : "embedding_bag"},
                   {"inputs", weighted ? Names{name, name + ".weights"} : Names{name}},
                   {"table", entry.name}};
      if (pooling != "none") node["combiner"] = pooling;
      model["nodes"].push_back(std::move(node));
    }
  }
  for (const std::string& name : order) {
    const auto& [length, wide, weighted] = features[name];
    if (!length) notes.add("feature " + quote(name), R"(bags of 1 id are assumed; a table's "bag_length" sets them)");
    const Json shape = {"batch", length.value_or(1)};
    append_member(model["inputs"], name, {{"dtype", wide ? "int64" : "int32"}, {"shape", shape}});
    if (weighted) append_member(model["inputs"], name + ".weights", {{"dtype", "float32"}, {"shape", shape}});
  }
  model["outputs"] = outputs;
  return model;
}

Json read_torchrec_plan(const Field& root, const ImportOptions& options, Notes& notes) {
  notes.add_unread("the file", root, {"tables", "shard_fields"});
  const Sizes positions = field_positions(root);
  const std::vector<Entry> entries = entries_of(root);
  std::optional<Model> model;
  if (options.model_json) model = load_model(*options.model_json, options.model_source);
  const auto tables = model ? match_tables(root, entries, *model, notes) : std::vector<const Table*>(entries.size());
  Json pins = Json::object();
  for (size_t i = 0; i < entries.size(); ++i) {
    if (!model && entries[i].name.empty())
      bad_input(entries[i].field.place(),
                "the table has no name; give the model whose tables the plan places, with --model");
    append_member(pins, model ? tables[i]->name : entries[i].name,
                  read_placement(entries[i], positions, tables[i], notes));
  }
  return {{"format", 1}, {"tables", pins}};
}

}  // namespace shardwright::importers
