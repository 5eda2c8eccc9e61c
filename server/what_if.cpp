#include "server/what_if.h"

#include <charconv>

#include "driver/compile.h"
#include "driver/options.h"
#include "driver/report/sections.h"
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

}  // namespace

std::string plan_again(const Compilation& original, std::string_view changes) {
  const Document document(changes, "the request");
  const Field& request = document.root;
  request.allow_keys({"cluster", "memory", "batch", "hints"});
  const auto given = [&](const char* key) -> std::optional<std::string> {
    const std::optional<Field> field = request.optional(key);
    return field && !(field->is_text() && field->json().get_ref<const std::string&>().empty())
               ? std::optional(field->text())
               : std::nullopt;
  };

  Cluster cluster = read_cluster(given("cluster").value_or(original.plan().cluster.name()), original.plan().cluster);
  cluster.memory_override = given("memory") ? std::optional(parse_bytes(*given("memory"), "memory")) : std::nullopt;
  cluster.host_memory_override = original.plan().cluster.host_memory_override;
  cluster.requested = original.plan().cluster.requested;
  CompileOptions options{.hints_json = given("hints")};
  if (given("batch")) options.batch = read_batch(*given("batch"));
  const Model model = load_with(original.model.text, "model", options, original.model.mode());
  const Step step = make_step(model);
  const Hints hints = hints_with(options, model, step, cluster);
  return plan_document(compile_model(model, step, cluster, hints));
}

}  // namespace shardwright
