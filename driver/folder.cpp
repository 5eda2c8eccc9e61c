// Compiled folders. Only model.json and plan.json are promised to later releases; the rest follows from them.

#include "driver/folder.h"

#include <tbb/parallel_for.h>

#include <mutex>
#include <regex>

#include "codegen/device_files.h"
#include "codegen/manifest.h"
#include "codegen/report.h"
#include "driver/advice/advice.h"
#include "driver/options.h"
#include "graph/loading/load.h"
#include "strategies/stored_plan.h"
#include "support/json.h"
#include "viewer/page.h"

namespace shardwright {
namespace {

bool present(const Path& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

/// The folder devices/ is replaced as a whole, so what the user has put there goes along.
void carry_over_others(const Path& devices, const Path& staged) {
  namespace fs = std::filesystem;
  static const std::regex kOwn(R"(\d+\.json)");
  std::error_code absent, error;
  for (const fs::directory_entry& entry : fs::directory_iterator(devices, absent)) {
    const Path name = entry.path().filename();
    if (std::regex_match(name.string(), kOwn)) continue;
    fs::copy(entry, staged / name, fs::copy_options::recursive | fs::copy_options::copy_symlinks, error);
    if (error) fail(ErrorKind::WriteFailed, entry.path().string(), "cannot keep it: {}; move it away", error.message());
  }
}

bool programs_are_current(const Path& folder, const Compilation& compilation) {
  for (const auto& program : compilation.stablehlo) {
    if (!present(folder / (program.first + ".mlir"))) return false;
  }
  return present(folder / "manifest.json") &&
         read_text(folder / "manifest.json", kLargestStoredBytes) == manifest_document(compilation);
}

void stage_files(const Compilation& compilation, Patience patience, const Path& folder, StagedFolder& staged) {
  staged.write("model.json", compilation.model.text);
  const std::string plan_text = plan_document(compilation, advise(compilation, patience));
  staged.write("plan.json", plan_text);
  staged.write("plan.html", make_page({plan_text}));
  for (const auto& [name, text] : compilation.stablehlo) staged.write(name + ".mlir", text);
  for (const std::string name : {"train", "swap_out", "swap_in"}) {
    if (!compilation.stablehlo.contains(name)) staged.drop(name + ".mlir");
  }
  const DeviceFiles files(compilation);
  std::mutex writing;
  tbb::parallel_for(int64_t{0}, compilation.devices(), [&](int64_t device) {
    const std::string text = files.document(device);
    const std::scoped_lock lock(writing);
    staged.write(fmt::format("devices/{}.json", device), text);
  });
  carry_over_others(folder / "devices", staged.path() / "devices");
  staged.write("manifest.json", manifest_document(compilation));
}

}  // namespace

void check_compiled_target(const Path& folder) {
  if (folder.empty()) bad_input("-o", "the folder's name is empty; give one");
  if (present(folder) && !std::filesystem::is_directory(folder))
    bad_input(folder.string(), "it exists and is not a folder; choose another name");
  finish_update(folder);
  if (present(folder / "plan.json") && present(folder / "manifest.json")) return;
  for (const char* name : {"model.json", "plan.json", "plan.html", "manifest.json", "devices", "init.mlir",
                           "train.mlir", "predict.mlir", "swap_out.mlir", "swap_in.mlir"}) {
    if (present(folder / name)) {
      bad_input(folder.string(),
                "it is not a compiled folder, and its {} would be overwritten; choose a new or empty folder", name);
    }
  }
}

void stage_compiled(const Compiled& compiled, const Path& folder, StagedFolder& staged) {
  stage_files(compiled.internals(), Patience::None, folder, staged);
}

std::string plan_with_stored_advice(const Compilation& compilation, const Path& folder) {
  const Document file(folder / "plan.json", kLargestStoredBytes);
  const Json::json_pointer advice("/report/advice"), step("/report/predicted/step_seconds");
  const bool holds = file.json->contains(advice) && file.json->contains(step) &&
                     file.json->at(step) == rounded(compilation.partitioned.cost.seconds());
  return plan_document(compilation, holds ? file.json->at(advice) : advise(compilation, Patience::None));
}

void Compiled::write(const Path& folder) const {
  check_compiled_target(folder);
  StagedFolder staged(folder);
  stage_files(internals(), usual_patience(), folder, staged);
  staged.commit();
}

Compiled open_compiled(const Path& folder, const MessageHandler& on_message) {
  finish_update(folder);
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
  read_caches(file.root, model);
  Partitioned partitioned = partition(model, step, read_plan(file.root, model, step, read_plan_cluster(file.root)));
  read_compiled_memory(file.root, partitioned);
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
