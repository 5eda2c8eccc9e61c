#include "shardwright/import.h"

#include <algorithm>

#include "graph/loading/load.h"
#include "importers/importers.h"
#include "support/files.h"

namespace shardwright {
namespace importers {

void Notes::add(const std::string& where, const std::string& remark) {
  auto found = std::ranges::find_if(places_, [&](const auto& entry) { return entry.first == remark; });
  if (found == places_.end()) found = places_.insert(found, {remark, {}});
  if (found->second.empty() || found->second.back() != where) found->second.push_back(where);
}

void Notes::add_unread(const std::string& where, const Field& object, const Names& read) {
  Names unread;
  for (const auto& [key, value] : object.members()) {
    if (!value.is_null() && !contains(read, key)) unread.push_back(quote(key));
  }
  if (!unread.empty()) add(where, "left out " + list_words(unread, "and"));
}

Names Notes::lines() const {
  constexpr size_t kMostShown = 4;
  Names lines;
  for (auto [remark, places] : places_) {
    if (places.size() > kMostShown) {
      places[kMostShown - 1] = fmt::format("{} more", places.size() - kMostShown + 1);
      places.resize(kMostShown);
    }
    lines.push_back(list_words(places, "and") + ": " + remark);
  }
  return lines;
}

size_t read_enum(const Field& field, const Names& words) {
  const std::string text = field.is_text() ? lower_case(field.text()) : "";
  const auto found = std::ranges::find(words, text.substr(text.rfind('.') + 1), lower_case);
  if (found == words.end()) field.refuse("what can be imported is " + list_words(words));
  return found - words.begin();
}

Json empty_model(const std::string& source, std::optional<int64_t> batch, Notes& notes) {
  constexpr int64_t kAssumedBatch = 4096;
  if (!batch) notes.add("batch", fmt::format("the file gives none, so {} is assumed; --batch sets it", kAssumedBatch));
  return {{"format", kModelFormat},
          {"name", Path(source).stem().string()},
          {"batch", batch.value_or(kAssumedBatch)},
          {"inputs", Json::object()},
          {"tables", Json::object()},
          {"nodes", Json::array()}};
}

Json uniform_within(double limit) { return {{"type", "uniform"}, {"low", -limit}, {"high", limit}}; }

Json normal_with(double deviation) { return {{"type", "normal"}, {"stddev", deviation}}; }

}  // namespace importers

namespace {

std::string recognise(const Field& root) {
  const Json& json = root.json();
  if (json.contains("layers")) return "hugectr";
  if (json.contains("format") && !json.contains("shard_fields"))
    bad_input(root.place(), "it has \"format\", as Shardwright's own files do; give it to compile as it is");
  const Json& tables = json.contains("tables") ? json["tables"] : json;
  if (!tables.is_array() || tables.empty()) {
    bad_input(root.place(),
              "it is of no kind that can be imported; give a HugeCTR model, with \"layers\", or TorchRec's table "
              "configs or plan, with at least one table in a list \"tables\"");
  }
  return json.contains("shard_fields") || tables[0].contains("shards") ? "torchrec_plan" : "torchrec_tables";
}

}  // namespace

Imported import_json(std::string_view text, const std::string& source, const ImportOptions& options) {
  const std::shared_ptr<Json> document = parse_json(text, source);
  if (document->is_array()) *document = Json{{"tables", std::move(*document)}};
  const Field root(*document, source);
  Imported imported{.from = recognise(root)};
  importers::Notes notes;
  if (imported.from == "torchrec_plan") {
    if (options.batch)
      bad_input("--batch", "{} is a plan, and hints have no batch; give it to compile instead", source);
    imported.kind = "hints";
    imported.json = pretty(importers::read_torchrec_plan(root, options, notes));
  } else {
    if (options.model_json) bad_input("--model", "it is for a plan, and {} describes a model; leave it out", source);
    if (Json batch = options.batch.value_or(1); options.batch) Field(batch, "--batch").integer(1, kLargestBatch);
    const auto read = imported.from == "hugectr" ? importers::read_hugectr : importers::read_torchrec_tables;
    imported.kind = "model";
    imported.json = pretty(read(root, options, notes));
    load_model(imported.json, source + ", as imported");
  }
  imported.not_carried_over = notes.lines();
  return imported;
}

Imported import_file(const Path& file, const ImportFileOptions& options) {
  std::error_code ignored;
  ImportOptions given{.batch = options.batch};
  Path model = options.model.value_or("");
  if (options.model) {
    if (std::filesystem::is_directory(model, ignored)) model /= "model.json";
    given.model_json = read_text(model);
    given.model_source = model.string();
  }
  for (const Path& input : {file, model}) {
    if (options.output && std::filesystem::equivalent(*options.output, input, ignored))
      bad_input(options.output->string(), "writing it would replace a file that is read; choose another name");
  }
  Imported imported = import_json(read_text(file), file.string(), given);
  if (options.output) write_text(*options.output, imported.json);
  return imported;
}

std::string model_text(std::string_view json, const std::string& source) {
  std::string text = pretty(*parse_json(json, source));
  load_model(text, source);
  return text;
}

void write_file(const Path& file, std::string_view text) { write_text(file, text); }

}  // namespace shardwright
