// The `import` command.
#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <fstream>

#include "cli/commands.h"

namespace shardwright::cli {
namespace {

Outcome outcome_of_import(const Imported& imported, const std::optional<std::filesystem::path>& output) {
  if (!imported.not_carried_over.empty()) remark("Not carried over:");
  for (const std::string& line : imported.not_carried_over) remark("  " + line);
  return {imported.json,
          {{"from", imported.from},
           {"kind", imported.kind},
           {"output", output ? Json(output->string()) : Json()},
           {"not_carried_over", imported.not_carried_over},
           {imported.kind, Json::parse(imported.json)}}};
}

}  // namespace

Outcome run_import(const Arguments& arguments) {
  const Imported imported = import_file(arguments.source, arguments.importing);
  const std::optional<std::filesystem::path>& output = arguments.importing.output;
  Outcome outcome = outcome_of_import(imported, output);
  if (output) {
    const std::string model = arguments.importing.model.value_or("MODEL").string();
    outcome.text = "Wrote " + output->string() + ". To plan with it:\n  shardwright compile " +
                   (imported.kind == "hints" ? model + " --hints " : "") + output->string() + "\n";
  }
  return outcome;
}

bool imports_from_torch(const Arguments& arguments) {
  std::string name = arguments.source.string();
  std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return arguments.command == "import" && name.ends_with(".pt2");
}

Outcome run_torch_import(const Arguments& arguments, const TorchImporter& import_torch) {
  const ImportFileOptions& options = arguments.importing;
  const std::string file = arguments.source.string();
  if (options.model)
    throw Error(ErrorKind::BadInput, "--model", "it is for a plan, and " + file + " holds a model; leave it out");
  if (!options.output || options.output->empty())
    throw Error(ErrorKind::BadInput, "-o", "a .pt2 file gives a model and its weights; name a folder for them");
  if (options.batch && *options.batch < 1)
    throw Error(ErrorKind::BadInput, "--batch", fmt::format("it is {}; give at least 1", *options.batch));
  if (!import_torch) {
    throw Error(
        ErrorKind::MissingBackend, file,
        "a .pt2 file needs PyTorch and the command of the Python package; install both with: pip install \".[torch]\"");
  }
  Imported imported{"torch", "model", "", import_torch(arguments.source, *options.output, options.batch)};
  const std::filesystem::path model = *options.output / "model.json", weights = *options.output / "weights.safetensors";
  std::ifstream written(model);
  std::getline(written, imported.json, '\0');
  Outcome outcome = outcome_of_import(imported, options.output);
  outcome.text = fmt::format(
      "Wrote {0} and {1}. To plan with it, and to run it:\n  shardwright compile {0}\n"
      "  shardwright predict {0} --init {1} --data FILE -o OUT.csv\n",
      model.string(), weights.string());
  return outcome;
}

}  // namespace shardwright::cli
