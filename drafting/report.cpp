// What was decided, for people and as JSON.
#include "drafting/draft.h"
#include "drafting/names.h"

namespace shardwright::drafting {
namespace {

constexpr size_t kMostColumnLines = 100;
constexpr size_t kWidestName = 32;

std::string kind_of(Role role) {
  static const Names kKinds = {"label", "left out", "number", "category", "id",
                               "bag",   "vector",   "time",   "weights",  "fields"};
  return kKinds[static_cast<size_t>(role)];
}

std::string shell_word(const Path& path) {
  std::string word = (path.string().starts_with('-') ? "./" : "") + path.string();
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("_-./=+,:@").find(static_cast<char>(letter)) != std::string::npos;
  };
  if (std::ranges::all_of(word, is_plain)) return word;
  std::string quoted = "'";
  for (const char letter : word) quoted += letter == '\'' ? R"('\'')" : std::string(1, letter);
  return quoted + "'";
}

std::string reading_text(const Draft& draft) {
  const Survey& survey = draft.survey;
  const std::vector<DataFile>& files = draft.layout.files;
  const std::string where = files.size() == 1 ? files[0].path.string() : counted(std::ssize(files), "file");
  std::string text = survey.is_whole
                         ? fmt::format("Read all {} of {}.\n", counted(survey.rows, "row"), where)
                         : fmt::format("Read {} of about {} in {}; a larger --max-bytes reads more.\n",
                                       format_count(survey.rows_read), counted(roughly(survey.rows), "row"), where);
  if (draft.layout.data.contains("columns") && draft.layout.format.columns[0] == "c1")
    text += "There is no header, so the columns are c1, c2 and so on; --columns names them.\n";
  if (survey.decimal == ',') text += "Numbers have decimal commas.\n";
  return text;
}

std::string columns_text(const std::vector<DraftedColumn>& columns) {
  size_t width = 6;
  for (const DraftedColumn& column : columns)
    width = std::max(width, std::min(printable(column.name).size(), kWidestName));
  std::string text = fmt::format("  {:<{}}  {:<9}  why\n", "column", width, "taken for");
  for (size_t i = 0; i < columns.size(); ++i) {
    if (i < kMostColumnLines || columns[i].kind == "label")
      text +=
          fmt::format("  {:<{}}  {:<9}  {}\n", printable(columns[i].name), width, columns[i].kind, columns[i].reason);
  }
  if (columns.size() > kMostColumnLines)
    text += fmt::format("  --json has all {} columns\n", format_count(std::ssize(columns)));
  return text;
}

std::string size_text(const Json& model) {
  const Json tables = model.value("tables", Json::object());
  double bytes = 0;
  for (const Json& table : tables) bytes += table["rows"].get<double>() * table["dim"].get<double>() * 4;
  return fmt::format("The model is a DCN-v2 with {}{}, and a batch of {}.\n", counted(std::ssize(tables), "table"),
                     tables.empty() ? "" : " of " + format_bytes(bytes), format_count(model["batch"].get<int64_t>()));
}

}  // namespace

DraftedModel report_of(const Draft& draft, const Json& model, const DraftOptions& options) {
  DraftedModel result{.model = pretty(model), .warnings = draft.warnings};
  Json columns = Json::array();
  for (const Feature& feature : draft.features) {
    result.columns.push_back({feature.name, kind_of(feature.role), feature.reason});
    columns.push_back({{"name", feature.name}, {"kind", kind_of(feature.role)}, {"reason", feature.reason}});
  }
  const auto task = static_cast<size_t>(draft.label.task);
  const std::string metric = Names{"auc", "log_loss", "mse"}[task];
  const std::string next = fmt::format(
      "shardwright train {} --cluster cpu:1 --data {} --shuffle --holdout 0.2 --early-stop {} --save "
      "weights.safetensors",
      shell_word(options.output.value_or("model.json")), joined(collect(options.data, shell_word), " "), metric);
  result.text = fmt::format("{}\n{}\n{}{}\n", reading_text(draft), columns_text(result.columns), size_text(model),
                            options.output ? fmt::format("Wrote {}. To train it:\n  {}", options.output->string(), next)
                                           : "Nothing was written; -o model.json keeps it.");
  result.json = one_line({{"rows", draft.survey.rows},
                          {"rows_read", draft.survey.rows_read},
                          {"task", Names{"binary", "classes", "number"}[task]},
                          {"columns", columns},
                          {"warnings", draft.warnings},
                          {"output", options.output ? Json(options.output->string()) : Json()},
                          {"next", next},
                          {"model", model}});
  return result;
}

}  // namespace shardwright::drafting
