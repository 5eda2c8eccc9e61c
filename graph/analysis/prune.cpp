#include "graph/analysis/prune.h"

#include <functional>
#include <map>
#include <set>

#include "graph/analysis/live_rows.h"
#include "graph/source.h"
#include "support/json.h"
#include "support/json_field.h"

namespace shardwright {
namespace {

/// The entries of one namespace of a file that is known to load, by each name that stands for them.
class Entries {
 public:
  void add(const std::string& pattern, const Json& entry) {
    by_name_[pattern] = &entry;
    for (int64_t i = 0; i < count_of(entry); ++i) by_name_[with_index(pattern, i)] = &entry;
  }

  const Json* find(const std::string& name) const {
    auto found = by_name_.find(name);
    if (found == by_name_.end()) found = by_name_.find(name.substr(0, name.rfind(':')));
    return found == by_name_.end() ? nullptr : found->second;
  }

  /// Returns the entry if it was not needed before.
  const Json* need(const std::string& name) {
    const Json* entry = find(name);
    return entry != nullptr && needed_.insert(entry).second ? entry : nullptr;
  }

  bool is_needed(const std::string& name) const {
    return by_name_.contains(name) && needed_.contains(by_name_.at(name));
  }

  static int64_t count_of(const Json& entry) {
    return entry.value("count", Json()).is_number() ? entry["count"].get<int64_t>() : 0;
  }

 private:
  std::map<std::string, const Json*> by_name_;
  std::set<const Json*> needed_;
};

/// The names that a member of a node gives, for all its copies.
Names names_in(const Json& node, const Json& member) {
  Names names;
  for (const Json& name : member) {
    if (name.is_string() && Entries::count_of(node) == 0) names.push_back(name);
    for (int64_t i = 0; name.is_string() && i < Entries::count_of(node); ++i) names.push_back(with_index(name, i));
  }
  return names;
}

Json without_training(Json entry) {
  for (const char* key : {"optimizer", "sharding"}) entry.erase(key);
  return entry;
}

void add_columns(const Source& source, Names& columns) {
  for (const Source& part : source.crossed) add_columns(part, columns);
  for (const Names* own : {&source.columns, &source.weight_columns})
    columns.insert(columns.end(), own->begin(), own->end());
}

Names columns_of(const Model& model, const std::function<bool(const Input&)>& is_meant) {
  Names columns;
  for (size_t i = 0; i < model.inputs.size(); ++i) {
    if (is_meant(model.inputs[i])) add_columns(model.sources->inputs[i], columns);
  }
  return columns;
}

/// Adds the set of those of `columns` that files have and that are not `read`, if it is a new one.
void add_spared(const Model& model, const Names& columns, const Names& read, std::vector<Names>& sets) {
  std::set<std::string> unread;
  for (const std::string& name : columns) unread.insert(lower_case(name));
  for (const std::string& name : read) unread.erase(lower_case(name));
  Names set = model.sources->text.columns;
  std::erase_if(set, [&](const std::string& name) { return !unread.contains(lower_case(name)); });
  if (!set.empty() && !contains(sets, set)) sets.push_back(std::move(set));
}

/// So that the pruned model takes the files that the whole one does, and those without the columns that it needs not.
void describe_lost_inputs(const Model& model, const Entries& values, Json& data) {
  const Names read = columns_of(model, [&](const Input& input) { return values.is_needed(input.name); });
  std::vector<Names> sets = columns_to_spare(model, read);
  add_spared(model, columns_of(model, [](const Input& /*input*/) { return true; }), read, sets);
  add_spared(model, columns_of(model, [](const Input& input) { return !input.is_label; }), read, sets);
  add_spared(model, model.sources->text.columns, read, sets);
  if (!sets.empty()) data["may_lack"] = sets;

  std::string marks = model.sources->text.inner_marks;
  for (size_t i = 0; i < model.inputs.size(); ++i) {
    const std::string& split = model.sources->inputs[i].split;
    if (!values.is_needed(model.inputs[i].name) && marks.find(split) == std::string::npos) marks += split;
  }
  if (!marks.empty()) data["inner_marks"] = marks;
}

/// A table that is ranked keeps its vocabulary, even if it loses the inputs that tie the two together.
void name_vocabularies(const Model& model, Json& file) {
  const auto pattern_of = [&](const char* section, const std::string& name) {
    for (const auto& [pattern, entry] : file[section].items()) {
      for (int64_t i = 0; i < Entries::count_of(entry); ++i) {
        if (with_index(pattern, i) == name) return pattern;
      }
    }
    return name;
  };
  for (const auto& [table, least_rows] : tables_of_items(model)) {
    const Vocabulary* vocabulary = vocabulary_of(model, table);
    if (vocabulary == nullptr) continue;
    const std::string& name = model.tables[table].name;
    const std::string own = pattern_of("tables", name);
    const std::string numbering = own == name ? vocabulary->name : pattern_of("vocabularies", vocabulary->name);
    file["tables"][own]["vocabulary"] = numbering;
  }
}

}  // namespace

std::vector<Names> columns_to_spare(const Model& model, const Names& read) {
  std::vector<Names> sets;
  const auto is_for_a_loss = [&](const Input& input) {
    return input.is_label || std::ranges::any_of(model.loss_nodes, [&](const LossNode& loss) {
             return std::ranges::count(loss.operands, input.node, &Output::node) > 0;
           });
  };
  if (model.sources->text.columns.empty()) return sets;
  add_spared(model, columns_of(model, &Input::is_label), read, sets);
  add_spared(model, columns_of(model, is_for_a_loss), read, sets);
  for (const Names& set : model.sources->text.may_lack) add_spared(model, set, read, sets);
  return sets;
}

std::string prune_model(const Model& model) {
  Json file = Json::parse(model.text);
  name_vocabularies(model, file);
  const Json all_vocabularies = file.value("vocabularies", Json::object()),
             all_stats = file.value("stats", Json::object());
  Entries values, tables, vocabularies;
  for (const auto& [name, entry] : file["inputs"].items()) values.add(name, entry);
  for (const Json& node : file["nodes"]) values.add(node["name"], node);
  for (const auto& [name, entry] : file["tables"].items()) tables.add(name, entry);
  for (const auto& [name, entry] : all_vocabularies.items()) vocabularies.add(name, entry);

  const auto member = [](const Json& object, const char* key) {
    return object.is_object() ? object.value(key, Json()) : Json();
  };
  std::map<const Json*, Names> followers;
  for (const auto& [name, input] : file["inputs"].items()) {
    for (const char* key : {"weights_of", "fields_of"}) {
      const Names leaders = names_in(input, member(member(input, "source"), key));
      if (!leaders.empty()) followers[values.find(leaders[0])].push_back(name);
    }
  }
  Names waiting = file["outputs"];
  while (!waiting.empty()) {
    const Json* entry = values.need(waiting.back());
    waiting.pop_back();
    if (entry == nullptr) continue;
    const Json source = member(*entry, "source");
    for (const Json& uses : {member(*entry, "inputs"), member(*entry, "share"), member(*entry, "exclude"),
                             member(source, "weights_of"), member(source, "fields_of"), member(source, "length_of")})
      std::ranges::copy(names_in(*entry, uses), std::back_inserter(waiting));
    for (const std::string& name : names_in(*entry, member(*entry, "table"))) {
      const Json* table = tables.need(name);
      for (const std::string& own : table == nullptr ? Names{} : names_in(*table, member(*table, "vocabulary")))
        vocabularies.need(own);
    }
    for (const std::string& name : names_in(*entry, member(source, "vocabulary"))) vocabularies.need(name);
    // An input's source may depend on those that follow it.
    if (!source.is_null()) std::ranges::copy(followers[entry], std::back_inserter(waiting));
  }

  const auto needed = [](const Json& all, const Entries& entries) {
    Json kept = Json::object();
    for (const auto& [name, entry] : all.items()) {
      if (entries.is_needed(name)) append_member(kept, name, without_training(entry));
    }
    return kept;
  };
  Json pruned = file;
  for (const char* key : {"loss", "optimizer", "parameter_groups", "clip_norm"}) pruned.erase(key);
  pruned.update({{"inputs", needed(file["inputs"], values)},
                 {"tables", needed(file["tables"], tables)},
                 {"nodes", Json::array()},
                 {"vocabularies", needed(all_vocabularies, vocabularies)},
                 {"stats", needed(all_stats, values)}});
  for (const Json& node : file["nodes"]) {
    if (values.is_needed(node["name"])) pruned["nodes"].push_back(without_training(node));
  }
  if (!model.sources->text.columns.empty()) describe_lost_inputs(model, values, pruned["data"]);
  return pretty(pruned);
}

}  // namespace shardwright
