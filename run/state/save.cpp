#include "run/state/save.h"

#include "checkpoint/whole.h"
#include "run/state/checkpoint_writer.h"
#include "runtime/processes.h"

namespace shardwright {
namespace {

void save_tensors(DeviceSession& session, const Path& path, const Attachments& attachments) {
  const std::string& transforms = attachments.transforms;
  std::vector<SafetensorsWriter::Entry> entries;
  for (const Parameter* parameter : session.compilation().model.parameters()) {
    for (const StateTensor& tensor : state_tensors(*parameter))
      entries.emplace_back(tensor.name, DType::Float32, tensor.shape);
  }
  if (!transforms.empty()) entries.emplace_back(kTransforms, "U8", Sizes{std::ssize(transforms)});
  SafetensorsWriter writer(path, entries,
                           {{"step", std::to_string(session.steps_done)}, {kRecord, attachments.record}});
  if (!transforms.empty()) transforms.copy(writer.data(kTransforms), transforms.size());
  const auto values_of = [&](const std::string& tensor) { return reinterpret_cast<float*>(writer.data(tensor)); };
  session.storage()->visit_each(&Extent::original,
                                [&](Slice& slice) { slice.read(whole_box(slice.shape), values_of(slice.tensor)); });
  for (const SafetensorsWriter::Entry& entry : entries) {
    if (entry.name != kTransforms)
      check_finite(std::span(values_of(entry.name), product(entry.shape)), entry.name, session.steps_done);
  }
  writer.commit();
}

/// The rows of indexed tables are in no order, so they are sorted from a checkpoint.
void save_by_way_of_checkpoint(DeviceSession& session, const Path& path, const Attachments& attachments) {
  const Path whole = std::filesystem::absolute(path);
  const StagedFolder scratch(whole, whole.parent_path());
  const Store store(CheckpointWriter(session, {scratch.path() / "rows", attachments}).finish().path);
  write_whole_file(store, path, store.names());
}

}  // namespace

void check_room_to_save(const Model& model, const Path& save) {
  int64_t bytes = 0;
  const auto add = [&](const Parameter& parameter) {
    for (const StateTensor& tensor : state_tensors(parameter)) bytes += product(tensor.shape) * 4;
  };
  std::ranges::for_each(model.dense, add);
  for (const Table& table : model.tables) {
    if (!table.is_indexed()) add(table);
  }
  if (is_safetensors_name(save)) return check_free_space(save, bytes, bytes);
  check_writable(save / kIndexName);
  check_free_space(save, bytes, 0);
}

void check_one_process(const Runtime& runtime, const Path& file) {
  if (runtime.processes() == 1) return;
  bad_input(file.string(),
            "no process has all the weights; save to a folder, and make one file of that with: "
            "shardwright checkpoint merge FOLDER -o FILE");
}

void save_file(DeviceSession& session, const Path& path, const Attachments& attachments) {
  check_one_process(session.runtime(), path);
  at_place(path.string(), [&] {
    (session.indexed() != nullptr ? save_by_way_of_checkpoint : save_tensors)(session, path, attachments);
  });
}

Path Saver::save(DeviceSession& session, const Path& path, const Attachments& attachments,
                 std::optional<int64_t> keep) {
  if (keep && (*keep < 1 || is_safetensors_name(path)))
    bad_input("keep", "it is {}; it is for a folder of checkpoints, and must be above 0", *keep);
  if (is_safetensors_name(path)) {
    save_file(session, path, attachments);
    return path;
  }
  const Path whole = std::filesystem::absolute(path).lexically_normal() / "";
  std::optional<RunFolder> folder;
  in_all_processes(session.runtime(), [&] {
    if (session.runtime().process() > 0) return;
    if (folder.emplace(path, true).run() != runs_[whole] || folder->is_past(session.steps_done))
      folder.emplace(path, false);
  });
  const Path target = folder ? folder->path_of(session.steps_done) : Path();
  Path saved = at_place(path.string(), [&] { return CheckpointWriter(session, {target, attachments}).finish().path; });
  if (folder) runs_[whole] = folder->run();
  if (keep && folder) folder->keep_last(*keep);
  return saved;
}

}  // namespace shardwright
