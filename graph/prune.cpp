#include "graph/prune.h"

#include <map>
#include <set>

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

}  // namespace

std::string prune_model(const Model& model) {
  const Json file = Json::parse(model.text);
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
    for (const Json& uses : {member(*entry, "inputs"), member(*entry, "share"), member(source, "weights_of"),
                             member(source, "fields_of"), member(source, "length_of")})
      std::ranges::copy(names_in(*entry, uses), std::back_inserter(waiting));
    for (const std::string& name : names_in(*entry, member(*entry, "table"))) tables.need(name);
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
  for (const char* key : {"loss", "optimizer", "parameter_groups"}) pruned.erase(key);
  pruned.update({{"inputs", needed(file["inputs"], values)},
                 {"tables", needed(file["tables"], tables)},
                 {"nodes", Json::array()},
                 {"vocabularies", needed(all_vocabularies, vocabularies)},
                 {"stats", needed(all_stats, values)}});
  for (const Json& node : file["nodes"]) {
    if (values.is_needed(node["name"])) pruned["nodes"].push_back(without_training(node));
  }
  return pretty(pruned);
}

}  // namespace shardwright
