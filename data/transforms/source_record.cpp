#include "data/transforms/source_record.h"

#include <algorithm>
#include <cmath>

#include "graph/analysis/input_uses.h"
#include "support/json.h"

namespace shardwright {
namespace {

using Kind = Source::Kind;

constexpr size_t kLongestShown = 120;

std::string digest_of(const Names& values, size_t count) {
  std::uint64_t digest = 0;
  for (size_t i = 0; i < count; ++i) digest = digest * 0x100000001b3 + stable_hash(values[i]);
  return fmt::format("{:016x}", digest);
}

/// In the words of a model file. A vocabulary's listed values are too many to keep.
Json way_of(const Source& source, const Sources& all) {
  Json way = Json::object();
  if (source.modulo > 0) way[source.kind == Kind::Hash ? "hash" : "modulo"] = source.modulo;
  if (source.makes_keys()) way["key"] = true;
  if (source.kind == Kind::Vocabulary) {
    const Vocabulary& vocabulary = all.vocabularies[source.other];
    way["vocabulary"] = vocabulary.name;
    if (const std::optional<Names>& values = vocabulary.values)
      way["values"] = {{"count", values->size()}, {"digest", digest_of(*values, values->size())}};
  }
  if (source.kind == Kind::Buckets)
    way["buckets"] = source.quantiles > 0 ? Json(source.quantiles) : Json(source.boundaries);
  if (source.kind == Kind::Buckets && source.clamp != Interval{}) {
    const auto end = [](double value) { return std::isinf(value) ? Json() : Json(value); };
    way["clamp"] = Json::array({end(source.clamp.low), end(source.clamp.high)});
  }
  if (source.kind == Kind::Labels) way["labels"] = source.labels;
  if (source.kind == Kind::Time) way["time"] = word_for(time_parts(), source.time_part);
  if (source.hexadecimal) way["hexadecimal"] = true;
  if (source.per_column) way["per_column"] = true;
  if (source.log_offset) way["log"] = *source.log_offset;
  if (source.standardizes)
    way["standardize"] =
        source.moments ? Json{{"mean", source.moments->mean}, {"stddev", source.moments->stddev}} : Json(true);
  for (const Source& part : source.crossed) way["cross"].push_back(way_of(part, all));
  return way;
}

Names columns_read_by(const Source& source) {
  Names columns = source.columns;
  for (const Source& part : source.crossed) std::ranges::copy(part.columns, std::back_inserter(columns));
  return columns;
}

struct Recorded {
  Json way;
  Names columns;
  Names tables;
};

using RecordedInputs = std::map<std::string, Recorded>;

RecordedInputs read_record(const Field& record) {
  RecordedInputs all;
  for (const auto& [name, field] : record.members()) {
    if (!field.required("source").is_object()) field.required("source").refuse("it must be an object");
    all[name] = {field.required("source").json(), collect(field.required("columns").items(), &Field::text),
                 collect(field.or_default("tables", Json::array()).items(), &Field::text)};
  }
  return all;
}

/// An input that is new takes the place of one that is gone and read the same columns.
void follow_renames(const Model& model, RecordedInputs& recorded, Learned& learned) {
  std::set<std::string> gone;
  for (const auto& own : recorded) gone.insert(own.first);
  for (const Input& input : model.inputs) gone.erase(input.name);
  for (size_t i = 0; i < model.inputs.size() && !gone.empty(); ++i) {
    const std::string& name = model.inputs[i].name;
    if (recorded.contains(name) || model.sources->inputs[i].follows()) continue;
    const Names columns = columns_read_by(model.sources->inputs[i]);
    const auto former =
        std::ranges::find_if(gone, [&](const std::string& old) { return recorded.at(old).columns == columns; });
    if (former == gone.end()) continue;
    recorded[name] = std::move(recorded.extract(*former).mapped());
    if (auto numbers = learned.inputs.extract(*former)) learned.inputs[name] = std::move(numbers.mapped());
    gone.erase(former);
  }
}

/// The model may list what was learned.
Json with_learned(Json way, const Source& source, const LearnedNumbers& numbers) {
  if (source.learns_numbers()) return way;
  if (way.value("buckets", Json()).is_number() && numbers.boundaries.size() == 1)
    way["buckets"] = numbers.boundaries[0];
  if (way.contains("standardize") && numbers.moments.size() == 1)
    way["standardize"] = {{"mean", numbers.moments[0].mean}, {"stddev", numbers.moments[0].stddev}};
  return way;
}

/// The first of `now` that was not among an input's own, and was another input's.
std::optional<std::string> taken_over(const RecordedInputs& all, const Recorded& own, Names Recorded::* list,
                                      const Names& now) {
  if (std::ranges::all_of(own.*list, [&](const std::string& name) { return contains(now, name); })) return std::nullopt;
  for (const std::string& name : now) {
    if (contains(own.*list, name)) continue;
    for (const auto& [input, other] : all) {
      if (contains(other.*list, name)) return fmt::format("{}, which was that of {}", quote(name), quote(input));
    }
  }
  return std::nullopt;
}

/// A label may be added or dropped, but not given another number.
bool labels_agree(const Json& before, const Source& source) {
  return std::ranges::all_of(source.labels, [&](const auto& label) {
    return !before.contains(label.first) || before[label.first] == label.second;
  });
}

bool is_same_way(Json before, const Source& source, const Sources& all) {
  Json now = way_of(source, all);
  if (before.contains("labels") && now.contains("labels") && labels_agree(before["labels"], source))
    before["labels"] = now["labels"];
  if (now.contains("values")) {
    const Names& values = *all.vocabularies[source.other].values;
    const Json listed = before.value("values", Json());
    const size_t count = listed.is_object() && listed.value("count", Json()).is_number_unsigned()
                             ? listed["count"].get<size_t>()
                             : values.size() + 1;
    if (count <= values.size() && listed.value("digest", Json()) == digest_of(values, count))
      before.update({{"vocabulary", now["vocabulary"]}, {"values", now["values"]}});
    // Values that were learned are stored, and compared as they are read.
    if (listed.is_null()) now.erase("values");
  }
  return before == now;
}

/// What has become of the columns, if it changes ids or moves values to other places.
std::optional<std::string> change_of_columns(const Names& before, const Source& source) {
  const Names now = columns_read_by(source);
  if (before == now) return std::nullopt;
  for (size_t i = 0; i < before.size(); ++i) {
    const bool is_there = contains(now, before[i]);
    if (is_there && (i >= now.size() || now[i] != before[i]))
      return fmt::format("its column {} has moved", quote(before[i]));
    if (!is_there && i < now.size() && source.per_column && source.kind != Kind::Buckets)
      return fmt::format("its column {}, whose name was part of each id, is now {}", quote(before[i]), quote(now[i]));
  }
  return std::nullopt;
}

std::string shown_way(const Json& way) {
  if (way.empty()) return "no transform";
  const std::string text = one_line(way);
  return text.size() > kLongestShown ? text.substr(0, text.rfind(',', kLongestShown)) + ", ..." : text;
}

[[noreturn]] void refuse_source(const std::string& place, const std::string& change) {
  bad_input(place,
            "{}, so its values would mean something else to these weights; use the model that they were trained with, "
            "or give them to --init and pass --allow-other-ids",
            change);
}

/// The inputs that losses take as their labels, targets or weights, and that nothing predicts from.
std::set<NodeId> find_targets(const Model& model) {
  std::set<NodeId> targets;
  std::vector<NodeId> predictions;
  for (const LossNode& loss : model.loss_nodes) {
    for (size_t i = 0; i < loss.operands.size(); ++i) {
      if (i == 0) predictions.push_back(loss.operands[i].node);
      if (i > 0) targets.insert(loss.operands[i].node);
    }
  }
  for (const NodeId id : model.graph.needed_for(predictions)) targets.erase(id);
  return targets;
}

}  // namespace

Json record_sources(const Model& model) {
  const std::vector<InputUse> uses = find_input_uses(model);
  Json all = Json::object();
  for (size_t i = 0; i < model.inputs.size(); ++i) {
    const Source& source = model.sources->inputs[i];
    if (source.follows()) continue;
    Json& own = append_member(all, model.inputs[i].name,
                              {{"source", way_of(source, *model.sources)}, {"columns", columns_read_by(source)}});
    for (const int64_t table : uses[i].tables) own["tables"].push_back(model.tables[table].name);
  }
  return all;
}

void check_sources(const Field& record, const Model& model, const std::set<std::string>& loaded, Learned& learned,
                   const std::string& place) {
  RecordedInputs by_input = read_record(record);
  follow_renames(model, by_input, learned);
  for (size_t i = 0; i < model.inputs.size(); ++i) {
    const auto own = by_input.find(model.inputs[i].name);
    if (own != by_input.end() && learned.inputs.contains(own->first))
      own->second.way = with_learned(own->second.way, model.sources->inputs[i], learned.inputs[own->first]);
  }
  std::multimap<std::string, const Recorded*> by_table;
  for (const auto& [name, own] : by_input) {
    for (const std::string& table : own.tables) by_table.emplace(table, &own);
  }

  const Sources& all = *model.sources;
  const std::vector<InputUse> uses = find_input_uses(model);
  const std::set<NodeId> targets = find_targets(model);
  for (size_t i = 0; i < model.inputs.size(); ++i) {
    const Source& source = all.inputs[i];
    const std::string& name = model.inputs[i].name;
    Names tables;
    for (const int64_t table : uses[i].tables) {
      if (loaded.contains(model.tables[table].name)) tables.push_back(model.tables[table].name);
    }
    if (source.follows() || (tables.empty() && !uses[i].tables.empty())) continue;

    if (const auto found = by_input.find(name); found != by_input.end()) {
      const Json& before = found->second.way;
      const bool is_target = targets.contains(model.inputs[i].node);
      if (is_target ? !labels_agree(before.value("labels", Json::object()), source) : !is_same_way(before, source, all))
        refuse_source(place, fmt::format("the input {} was made with {}, and the model has {}", quote(name),
                                         shown_way(before), shown_way(way_of(source, all))));
      if (const std::optional<std::string> change = change_of_columns(found->second.columns, source))
        refuse_source(place, fmt::format("the input {} has changed: {}", quote(name), *change));
      if (const auto column = is_target
                                  ? std::nullopt
                                  : taken_over(by_input, found->second, &Recorded::columns, columns_read_by(source)))
        refuse_source(place, fmt::format("the input {} now reads the column {}", quote(name), *column));
      if (const auto table = taken_over(by_input, found->second, &Recorded::tables, tables))
        refuse_source(place, fmt::format("the input {} is now looked up in the table {}", quote(name), *table));
    }
    for (const std::string& table : tables) {
      const auto [first, last] = by_table.equal_range(table);
      if (first == last ||
          std::any_of(first, last, [&](const auto& own) { return is_same_way(own.second->way, source, all); }))
        continue;
      refuse_source(place,
                    fmt::format("the ids of the table {} were made with {}, and the input {} has {}", quote(table),
                                shown_way(first->second->way), quote(name), shown_way(way_of(source, all))));
    }
  }
}

}  // namespace shardwright
