// Compiled folders. Only model.json and plan.json are promised to later releases; the rest follows from them.

#include <tbb/parallel_for.h>

#include <mutex>

#include "codegen/device_files.h"
#include "codegen/manifest.h"
#include "driver/options.h"
#include "graph/load.h"
#include "shardwright/compiler.h"
#include "strategies/stored_plan.h"
#include "support/files.h"
#include "viewer/page.h"

namespace shardwright {
namespace {

bool present(const Path& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

void check_replaceable(const Path& folder) {
  if (folder.empty()) bad_input("-o", "the folder's name is empty; give one");
  if (present(folder) && !std::filesystem::is_directory(folder))
    bad_input(folder.string(), "it exists and is not a folder; choose another name");
  if (present(folder / "plan.json") && present(folder / "manifest.json")) return;
  for (const char* name : {"model.json", "plan.json", "plan.html", "manifest.json", "devices", "init.mlir",
                           "train.mlir", "predict.mlir"}) {
    if (present(folder / name)) {
      bad_input(folder.string(),
                "it is not a compiled folder, and its {} would be overwritten; choose a new or empty folder", name);
    }
  }
}

bool programs_are_current(const Path& folder, const Compilation& compilation) {
  for (const auto& program : compilation.stablehlo) {
    if (!present(folder / (program.first + ".mlir"))) return false;
  }
  return present(folder / "manifest.json") &&
         read_text(folder / "manifest.json", kLargestStoredBytes) == manifest_document(compilation);
}

}  // namespace

void Compiled::write(const Path& folder) const {
  const Compilation& compilation = internals();
  check_replaceable(folder);
  StagedFolder staged(folder);
  staged.write("model.json", compilation.model.text);
  const std::string plan_text = plan();
  staged.write("plan.json", plan_text);
  staged.write("plan.html", make_page({plan_text}, false));
  for (const auto& [name, text] : compilation.stablehlo) staged.write(name + ".mlir", text);
  if (!compilation.model.loss) staged.drop("train.mlir");
  const DeviceFiles files(compilation);
  std::mutex writing;
  tbb::parallel_for(int64_t{0}, compilation.devices(), [&](int64_t device) {
    const std::string text = files.document(device);
    const std::scoped_lock lock(writing);
    staged.write(fmt::format("devices/{}.json", device), text);
  });
  // Last, since it vouches for the programs.
  staged.write("manifest.json", manifest_document(compilation));
  staged.commit();
}

Compiled open_compiled(const Path& folder, const MessageHandler& on_message) {
  const Path model_path = folder / "model.json";
  const Path plan_path = folder / "plan.json";
  for (const Path& path : {plan_path, model_path}) {
    if (!present(path)) {
      bad_input(folder.string(),
                "it has no {}, so it is not a compiled folder; make one with: shardwright compile MODEL -o DIR",
                path.filename().string());
    }
  }
  const Document file(plan_path, kLargestStoredBytes);
  Model model = load_model(read_text(model_path), model_path.string(), {.mode = read_plan_mode(file.root)});
  Step step = make_step(model);
  Partitioned partitioned = partition(model, step, read_plan(file.root, model, step, read_plan_cluster(file.root)));
  Provenance provenance = read_provenance(file.root, partitioned.cost.seconds());
  Compilation compilation = emit(std::move(model), std::move(step), std::move(partitioned), std::move(provenance));
  if (programs_are_current(folder, compilation)) {
    for (auto& [name, text] : compilation.stablehlo) text = read_text(folder / (name + ".mlir"), kLargestStoredBytes);
  } else if (on_message) {
    on_message(
        fmt::format("The programs in {} are not the ones that this release emits for its model.json and plan.json, so "
                    "they were emitted again in memory.",
                    folder.string()));
  }
  if (!compilation.partitioned.fits() && on_message)
    on_message("This plan is predicted not to fit its cluster's memory.");
  return Compiled(std::make_shared<const Compilation>(std::move(compilation)));
}

}  // namespace shardwright
