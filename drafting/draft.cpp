#include "drafting/draft.h"

#include "drafting/names.h"
#include "graph/loading/load.h"
#include "support/json_field.h"

namespace shardwright {
namespace {

void check_draft_options(const DraftOptions& options) {
  if (options.data.empty()) bad_input("DATA", "no file was given; name at least one");
  if (trimmed(options.label).empty()) bad_input("--label", "it is empty; name the column to predict");
  if (Json task = options.task.value_or(""); options.task) Field(task, "--task").one_of({"classes", "number"});
  if (Json batch = options.batch.value_or(1); options.batch) Field(batch, "--batch").integer(1, kLargestBatch);
  if (options.max_bytes < 1) bad_input("--max-bytes", "it is {}; give at least 1", options.max_bytes);
}

void check_draft_output(const Path& output, bool force, const std::vector<DataFile>& files) {
  std::error_code ignored;
  for (const DataFile& file : files) {
    const auto is_output = [&](const Path& path) { return std::filesystem::equivalent(output, path, ignored); };
    if (is_output(file.path) ||
        std::ranges::any_of(file.arrays, [&](const auto& own) { return is_output(own.second); }))
      bad_input(output.string(), "it is one of the data files, and would be lost; choose another name");
  }
  if (!force && std::filesystem::is_regular_file(output, ignored))
    bad_input(output.string(), "it exists, and may have edits; choose another name, or pass --force to replace it");
  check_writable(output);
}

void check_any_feature(const drafting::Draft& draft) {
  if (std::ranges::any_of(draft.features, &drafting::Feature::is_used)) return;
  std::string reasons;
  for (const drafting::Feature& feature : draft.features) {
    if (feature.role == drafting::Role::LeftOut && reasons.size() < 2000)
      reasons += fmt::format("\n  {}: {}", drafting::printable(feature.name), feature.reason);
  }
  bad_input(draft.layout.files[0].path.string(), "no column is left to predict {} from; give data that has one{}",
            quote(draft.layout.label), reasons);
}

}  // namespace

DraftedModel draft_model(const DraftOptions& options) {
  using namespace drafting;
  check_draft_options(options);
  Draft draft{.layout = find_layout(options)};
  if (options.output) check_draft_output(*options.output, options.force, draft.layout.files);
  draft.survey = survey_data(draft.layout, options.max_bytes);
  judge_label(options.task ? std::optional(lower_case(*options.task)) : std::nullopt, draft);
  judge_columns(draft);
  check_any_feature(draft);
  find_leaks(options.trust, draft);
  share_tables(draft);
  find_leaking_matches(options.trust, draft);
  choose_sizes(options.batch, draft);

  const std::string name = Namer().take(options.output ? options.output->stem().string() : "model");
  DraftedModel result = report_of(draft, model_of(draft, name), options);
  load_model(result.model, "the drafted model");
  if (options.output) write_text(*options.output, result.model);
  return result;
}

}  // namespace shardwright
