#include "data/transforms/learned.h"

#include <cmath>
#include <set>

#include "support/json.h"

namespace shardwright {
namespace {

constexpr int64_t kFormat = 1;

LearnedNumbers read_numbers(const Field& field) {
  LearnedNumbers numbers;
  for (const Field& item : field.or_default("moments", Json::array()).items())
    numbers.moments.push_back({item.required("mean").number(), item.required("stddev").positive_number()});
  for (const Field& list : field.or_default("boundaries", Json::array()).items()) {
    std::vector<double>& own = numbers.boundaries.emplace_back();
    for (const Field& item : list.items())
      own.push_back(item.number(own.empty() ? -Field::kLargestNumber : own.back()));
  }
  return numbers;
}

/// A quantile is one of the values, and must be read as that value now is, or the value would fall short of it.
double boundary_as_written(double boundary, std::optional<double> log_offset) {
  if (!log_offset) return as_written(boundary, kDoublePrecision);
  const double value = static_cast<float>(std::exp(boundary) - *log_offset);
  return std::log(value + *log_offset) == boundary ? std::log(as_written(value, kDoublePrecision) + *log_offset)
                                                   : boundary;
}

}  // namespace

void Learned::check_against(const Model& model, const std::string& place) const {
  for (const Vocabulary& vocabulary : model.sources->vocabularies) {
    const auto found = vocabularies.find(vocabulary.name);
    if (found == vocabularies.end()) continue;
    const auto is_listed = [&](const std::string& value, const std::string& listed) {
      return value == listed || value == as_read(listed, model.sources->text.decimal, spelling);
    };
    if (std::ssize(found->second) >= vocabulary.size ||
        (vocabulary.values &&
         !std::equal(found->second.begin(), found->second.end(), vocabulary.values->begin(), is_listed))) {
      bad_input(place,
                "these weights were trained with {} in the vocabulary {}, and the model {}; use the model that they "
                "were trained with",
                counted(std::ssize(found->second), "value"), quote(vocabulary.name),
                vocabulary.values ? "lists others" : fmt::format("has room for {}", format_count(vocabulary.size - 1)));
    }
  }
  for (size_t i = 0; i < model.inputs.size(); ++i) {
    const Source& source = model.sources->inputs[i];
    const auto found = inputs.find(model.inputs[i].name);
    if (found == inputs.end() || !source.learns_numbers()) continue;
    const auto& [moments, boundaries] = found->second;
    const auto suits = [&](const std::vector<double>& list) { return std::ssize(list) < source.quantiles; };
    if (source.quantiles > 0 ? boundaries.size() != source.columns.size() || !std::ranges::all_of(boundaries, suits)
                             : std::ssize(moments) != model.input_width(i))
      bad_input(place,
                "what was learned for the input {} does not suit its source; use the model that these weights were "
                "trained with",
                quote(found->first));
  }
}

void Learned::spell_by_value(const Model& model) {
  spelling = Spelling::ByValue;
  for (size_t i = 0; i < model.inputs.size(); ++i) {
    const auto found = inputs.find(model.inputs[i].name);
    if (found == inputs.end()) continue;
    for (std::vector<double>& list : found->second.boundaries) {
      for (double& boundary : list) boundary = boundary_as_written(boundary, model.sources->inputs[i].log_offset);
    }
  }
  std::set<size_t> done;
  for (const Source& source : model.sources->inputs) {
    if (source.kind != Source::Kind::Vocabulary || !done.insert(source.other).second) continue;
    const auto found = vocabularies.find(model.sources->vocabularies[source.other].name);
    if (found == vocabularies.end()) continue;
    for (std::string& value : found->second)
      value = as_read(value, model.sources->text.decimal, spelling, source.per_column);
  }
}

const Names* Learned::values_of(const Model& model, int64_t table) const {
  const Vocabulary* vocabulary = vocabulary_of(model, table);
  if (vocabulary == nullptr) return nullptr;
  if (vocabulary->values) return &*vocabulary->values;
  return vocabularies.contains(vocabulary->name) ? &vocabularies.at(vocabulary->name) : nullptr;
}

FilledRows Learned::filled_rows(const Model& model) const {
  FilledRows filled;
  for (const auto& [table, vocabulary] : model.sources->of_tables) {
    if (const Names* values = values_of(model, table)) filled[table] = std::ssize(*values);
  }
  return filled;
}

bool Learned::has_grown(const Model& model, int64_t input) const {
  const Source& source = model.sources->inputs[input];
  if (source.kind != Source::Kind::Vocabulary) return false;
  const Vocabulary& vocabulary = model.sources->vocabularies[source.other];
  return !vocabulary.values && vocabularies.contains(vocabulary.name) && sizes.at(vocabulary.name) < vocabulary.size;
}

bool Learned::lacks(const Model& model, int64_t input) const {
  const Source& source = model.sources->inputs[input];
  if (source.kind != Source::Kind::Vocabulary)
    return source.learns_numbers() && !inputs.contains(model.inputs[input].name);
  const Vocabulary& vocabulary = model.sources->vocabularies[source.other];
  return !vocabulary.values && !vocabularies.contains(vocabulary.name);
}

void Learned::require(const Model& model, const Sizes& needed) const {
  for (const int64_t input : needed) {
    if (!lacks(model, input)) continue;
    bad_input("--init",
              "the input {} needs what training learns from the data, and these weights do not have it; use a file "
              "that train --save wrote, or give its values in the model",
              quote(model.inputs[input].name));
  }
}

std::string Learned::json(bool always) const {
  if (!always && vocabularies.empty() && inputs.empty()) return "";
  Json file = {{"format", kFormat}, {"vocabularies", vocabularies}, {"inputs", Json::object()}};
  for (const auto& [name, numbers] : inputs) {
    Json& own = append_member(file["inputs"], name, Json::object());
    for (const auto& [mean, stddev] : numbers.moments) own["moments"].push_back({{"mean", mean}, {"stddev", stddev}});
    if (!numbers.boundaries.empty()) own["boundaries"] = numbers.boundaries;
  }
  if (always && spelling == Spelling::AsStored) file["spelling"] = 1;
  return one_line(file);
}

Learned read_learned(std::string_view json, const std::string& place) {
  Learned learned;
  if (json.empty()) return learned;
  const std::string own_place = place + ": __transforms__";
  const std::shared_ptr<Json> file = parse_json(json, own_place, kInt64Max);
  const Field root(*file, own_place);
  root.check_format(kFormat);
  if (const auto own = root.optional("spelling"); own && own->integer(1, 2) == 1) learned.spelling = Spelling::AsStored;
  for (const auto& [name, list] : root.required("vocabularies").members()) {
    // A Field for each of millions of values would take several times their memory.
    if (!list.is_list() || !std::ranges::all_of(list.json(), &Json::is_string))
      list.refuse("it must be a list of texts");
    learned.vocabularies[name] = list.json().get<Names>();
  }
  for (const auto& [name, field] : root.required("inputs").members()) learned.inputs[name] = read_numbers(field);
  return learned;
}

}  // namespace shardwright
