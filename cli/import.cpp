// The `import` command.

#include "shardwright/import.h"

#include "cli/commands.h"

namespace shardwright::cli {

Outcome run_import(const Arguments& arguments) {
  using Json = nlohmann::ordered_json;
  const Imported imported = import_file(arguments.source, arguments.importing);
  const std::optional<std::filesystem::path>& output = arguments.importing.output;
  if (!imported.not_carried_over.empty()) remark("Not carried over:");
  for (const std::string& line : imported.not_carried_over) remark("  " + line);

  Outcome outcome{imported.json,
                  {{"from", imported.from},
                   {"kind", imported.kind},
                   {"output", output ? Json(output->string()) : Json()},
                   {"not_carried_over", imported.not_carried_over},
                   {imported.kind, Json::parse(imported.json)}}};
  if (output) {
    const std::string model = arguments.importing.model.value_or("MODEL").string();
    outcome.text = "Wrote " + output->string() + ". To plan with it:\n  shardwright compile " +
                   (imported.kind == "hints" ? model + " --hints " : "") + output->string() + "\n";
  }
  return outcome;
}

}  // namespace shardwright::cli
