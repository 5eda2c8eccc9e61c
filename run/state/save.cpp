#include "run/state/save.h"

#include <fmt/format.h>
#include <tbb/parallel_for.h>

#include <sstream>

#include "checkpoint/weights.h"
#include "runtime/processes.h"

namespace shardwright {
namespace {

void check_finite(std::span<const float> values, const std::string& tensor, int64_t step) {
  if (all_finite(values)) return;
  fail(ErrorKind::Diverged, "",
       "{} holds NaN or infinite values after step {}, so nothing was saved; lower the learning rate, or look for a "
       "division by zero",
       quote(tensor), step);
}

void append_slice(Slice& slice, int64_t step, const Append& append) {
  std::vector<float> values;
  for (const Box& window : windows_of(slice.box, kWindowBytes / 16)) {
    values.resize(product(sizes_of(window)));
    slice.read(window, values.data());
    check_finite(values, slice.tensor, step);
    append({reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)});
  }
}

Slices saved_slices(Storage& storage, int64_t device) {
  Slices slices = storage.slices_on(device);
  std::erase_if(slices, [](const auto& slice) { return !slice->original || product(sizes_of(slice->box)) == 0; });
  return slices;
}

/// For another process's device, it only lists the entries.
ShardFile write_device(const DeviceSession& session, Slices slices, const Path& folder, int64_t device,
                       const std::string& record) {
  std::vector<ShardEntry> entries;
  for (const auto& slice : slices) entries.push_back({slice->tensor, "F32", slice->shape, slice->box});
  if (entries.empty() || device < session.devices().start || device >= session.devices().stop)
    return {.entries = entries};
  // Each slice is dropped once it is written, and with it any copy that it needed.
  return write_shard_file(
      folder, entries, std::nullopt,
      [&](size_t i, const Append& append) { append_slice(*std::exchange(slices[i], {}), session.steps_done, append); },
      [&](const std::string& /*checksum*/) { return fmt::format("part-{:05}.safetensors", device); }, record);
}

Path save_whole(DeviceSession& session, const Path& path, const Attachments& attachments) {
  const std::string& transforms = attachments.transforms;
  check_one_process(session.runtime(), path);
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
  return path;
}

Path save_checkpoint(DeviceSession& session, const std::optional<RunFolder>& folder, const Attachments& attachments,
                     const RunPosition& run) {
  Runtime& runtime = session.runtime();
  std::optional<StagedFolder> staged;
  const Path target = folder ? folder->path_of(session.steps_done) : Path();
  const Path staging = in_all_processes(runtime, [&] {
    return folder ? std::filesystem::absolute(staged.emplace(target, target.parent_path()).path()).string() : "";
  })[0];
  return in_all_processes(runtime, [&] {
    save_slices(session, staging, attachments, run);
    if (staged) staged->replace();
    return target.string();
  })[0];
}

}  // namespace

void check_room_to_save(const Model& model, const Path& save) {
  int64_t bytes = 0;
  for (const Parameter* parameter : model.parameters()) {
    for (const StateTensor& tensor : state_tensors(*parameter)) bytes += product(tensor.shape) * 4;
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

void save_slices(DeviceSession& session, const Path& folder, const Attachments& attachments, const RunPosition& run) {
  const int64_t devices = session.compilation().devices();
  Index index{session.steps_done, run, std::vector<ShardFile>(devices)};
  const std::string& transforms = attachments.transforms;
  const std::unique_ptr<Storage> storage = session.storage();
  // One file has the record: that of the first device with anything to save.
  int64_t first = 0;
  while (first + 1 < devices && saved_slices(*storage, first).empty()) ++first;
  const auto write = [&](int64_t device) {
    index.parts[device] = write_device(session, saved_slices(*storage, device), folder, device,
                                       device == first ? attachments.record : kEmptyRecord);
  };
  const Names written = in_all_processes(session.runtime(), [&] {
    if (storage->is_in_place()) tbb::parallel_for(int64_t{0}, devices, write);
    for (int64_t device = 0; device < devices && !storage->is_in_place(); ++device) write(device);
    std::string lines;
    for (int64_t device = 0; device < devices; ++device) {
      const ShardFile& part = index.parts[device];
      if (!part.file.empty()) lines += fmt::format("{} {} {} {}\n", device, part.file, part.bytes, part.checksum);
    }
    return lines;
  });
  if (session.runtime().process() > 0) return;
  std::istringstream lines(fmt::format("{}", fmt::join(written, "")));
  for (int64_t device = 0; lines >> device;) {
    ShardFile& part = index.parts.at(device);
    lines >> part.file >> part.bytes >> part.checksum;
    if (std::error_code ignored; !std::filesystem::exists(folder / part.file, ignored))
      fail(ErrorKind::WriteFailed, "",
           "the first process cannot see what another one wrote; save to a shared file system");
  }
  std::erase_if(index.parts, [](const ShardFile& part) { return part.entries.empty(); });
  if (const Sizes shape = {std::ssize(transforms)}; !transforms.empty()) {
    index.parts.push_back(write_shard_file(
        folder, {{kTransforms, "U8", shape, whole_box(shape)}}, std::nullopt,
        [&](size_t /*i*/, const Append& append) { append(transforms); },
        [](const std::string& /*checksum*/) { return "transforms.safetensors"; }));
  }
  write_index(folder, index);
}

Path save_state(DeviceSession& session, const Path& path, const std::optional<RunFolder>& folder,
                const Attachments& attachments, const RunPosition& run) {
  return at_place(path.string(), [&] {
    return is_safetensors_name(path) ? save_whole(session, path, attachments)
                                     : save_checkpoint(session, folder, attachments, run);
  });
}

Path Saver::save(DeviceSession& session, const Path& path, const Attachments& attachments,
                 std::optional<int64_t> keep) {
  if (keep && (*keep < 1 || is_safetensors_name(path)))
    bad_input("keep", "it is {}; it is for a folder of checkpoints, and must be above 0", *keep);
  if (is_safetensors_name(path)) return save_state(session, path, {}, attachments, {});
  const Path whole = std::filesystem::absolute(path).lexically_normal() / "";
  std::optional<RunFolder> folder;
  in_all_processes(session.runtime(), [&] {
    if (session.runtime().process() > 0) return;
    if (folder.emplace(path, true).run() != runs_[whole] || folder->is_past(session.steps_done))
      folder.emplace(path, false);
  });
  Path saved = save_state(session, path, folder, attachments, {});
  if (folder) runs_[whole] = folder->run();
  if (keep && folder) folder->keep_last(*keep);
  return saved;
}

}  // namespace shardwright
