#include "server/what_if.h"

#include <charconv>
#include "shardwright/interrupt.h"

#include "driver/compile.h"
#include "driver/options.h"
#include "graph/loading/warnings.h"
#include "support/json.h"

namespace shardwright {
namespace {

Cluster read_cluster(const std::string& text, const Cluster& original) {
  if (text == original.name()) return original;
  const size_t colon = text.rfind(':');
  if (colon == std::string::npos) bad_input("cluster", "it is {}; write it as in v5e:2x4", quote(text));
  const std::string chip = text.substr(0, colon);
  if (chip == original.chip.name) return make_cluster(original.chip, text.substr(colon + 1), "cluster");
  Names known;
  for (const Chip& each : built_in_chips()) {
    if (each.name == lower_case(chip) || contains(each.aliases, lower_case(chip)))
      return make_cluster(each, text.substr(colon + 1), "cluster");
    known.push_back(each.name);
  }
  bad_input("cluster", "there is no built-in chip {}; choose {}", quote(chip), list_words(known));
}

/// With or without commas between its thousands.
int64_t read_batch(const std::string& text) {
  std::string digits = text;
  std::erase(digits, ',');
  int64_t batch = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), batch);
  if (batch < 1 || batch > kLargestBatch || (text != std::to_string(batch) && text != format_count(batch)))
    bad_input("batch", "it is {}; give a whole number from 1 to {}", quote(text), format_count(kLargestBatch));
  return batch;
}

class Changes {
 public:
  explicit Changes(std::string_view request) : document_(request, "the request") {
    document_.root.allow_keys({"cluster", "memory", "batch", "hints", "model"});
  }

  bool is_empty() const { return document_.json->empty(); }

  std::optional<std::string> given(const char* key) const {
    const std::optional<Field> field = document_.root.optional(key);
    return field && !(field->is_text() && field->json().get_ref<const std::string&>().empty())
               ? std::optional(field->text())
               : std::nullopt;
  }

  Model model_from(const Model& original) const {
    CompileOptions options;
    if (const auto batch = given("batch")) options.batch = read_batch(*batch);
    std::string text = original.text;
    if (const auto keys = given("model")) {
      const Document patch(*keys, "the model's keys"), file(text, "model");
      if (!patch.json->is_object()) patch.root.refuse("give an object with the keys to replace");
      if (const auto batch = patch.root.optional("batch")) batch->refuse("set the batch in its own field");
      file.json->merge_patch(*patch.json);
      text = one_line(*file.json);
    }
    Model model = load_with(text, "model", options, original.mode());
    // The original may be of a release that had no such doubts.
    if (given("model")) refuse_doubts(model, "model");
    return model;
  }

 private:
  Document document_;
};

Compilation compile_with(const Compilation& original, const Changes& asked, const MemoryJudge& judge) {
  const Cluster& former = original.plan().cluster;
  Cluster cluster = read_cluster(asked.given("cluster").value_or(former.name()), former);
  const std::optional<std::string> memory = asked.given("memory");
  cluster.memory_override = memory ? std::optional(parse_bytes(*memory, "memory")) : std::nullopt;
  cluster.host_memory_override = former.host_memory_override;
  cluster.requested = former.requested;
  const Model model = asked.model_from(original.model);
  const Step step = make_step(model);
  const Hints hints = hints_with({.hints_json = asked.given("hints")}, model, step, cluster);
  return compile_model(model, step, cluster, hints, std::nullopt, judge);
}

}  // namespace

std::string plan_again(const Compilation& original, std::string_view changes, const MemoryJudge& judge) {
  const Compilation compilation = compile_with(original, Changes(changes), judge);
  return plan_document(compilation, advise(compilation, Patience::None));
}

std::string advise_again(const Compilation& original, std::string_view changes, const MemoryJudge& judge,
                         Patience patience, const std::function<void()>& check) {
  const InterruptScope scope(check);
  const Changes asked(changes);
  return one_line(asked.is_empty() ? advise(original, patience, check)
                                   : advise(compile_with(original, asked, judge), patience, check));
}

std::string changed_model(const Compilation& original, std::string_view changes) {
  return Changes(changes).model_from(original.model).text;
}

}  // namespace shardwright
