#include "run/state/checkpoint_writer.h"

#include <tbb/parallel_for.h>

#include <sstream>

#include "runtime/processes.h"

namespace shardwright {

CheckpointWriter::CheckpointWriter(DeviceSession& session, CheckpointOptions options)
    : session_(session),
      options_(std::move(options)),
      step_(session.steps_done),
      is_alone_(session.runtime().processes() == 1),
      staging_(in_all_processes(session.runtime(),
                                [&] {
                                  if (session.runtime().process() > 0) return std::string();
                                  return std::filesystem::absolute(
                                             staged_.emplace(options_.target, options_.target.parent_path()).path())
                                      .string();
                                })[0]),
      snapshot_(session, options_.changes, options_.starts_delta) {}

std::string CheckpointWriter::write_files(bool in_parallel) {
  const Sizes devices = keys_of(snapshot_.files);
  Names lines(devices.size());
  const auto write = [&](size_t i) {
    std::vector<SavedArray>& arrays = snapshot_.files.at(devices[i]);
    // Each array is dropped once it is written, and with it any copy that it needed.
    const ShardFile part = write_shard_file(
        staging_, collect(arrays, &SavedArray::entry), std::nullopt,
        [&](size_t array, const Append& append) { std::exchange(arrays[array].write, {})(append); },
        [&](const std::string& /*checksum*/) { return fmt::format("part-{:05}.safetensors", devices[i]); },
        i == 0 ? options_.attachments.record : kEmptyRecord);
    lines[i] = fmt::format("{} {}\n", part.file, part.checksum);
  };
  if (in_parallel) tbb::parallel_for(size_t{0}, devices.size(), write);
  for (size_t i = 0; i < devices.size() && !in_parallel; ++i) write(i);
  return joined(lines, "");
}

void CheckpointWriter::complete(const Names& written) {
  Index index{step_, options_.run, {}, snapshot_.row_sets, options_.parent};
  std::istringstream lines(joined(written, ""));
  for (std::string file, checksum; lines >> file >> checksum;) {
    if (std::error_code ignored; !std::filesystem::exists(staging_ / file, ignored))
      fail(ErrorKind::WriteFailed, "",
           "the first process cannot see what another one wrote; save to a shared file system");
    index.parts.emplace_back(read_shard_file(SafetensorsFile(staging_ / file), file)).checksum = checksum;
  }
  const std::string& transforms = options_.attachments.transforms;
  if (const Sizes shape = {std::ssize(transforms)}; !transforms.empty()) {
    index.parts.push_back(write_shard_file(
        staging_, {{kTransforms, "U8", shape, whole_box(shape)}}, std::nullopt,
        [&](size_t /*i*/, const Append& append) { append(transforms); },
        [](const std::string& /*checksum*/) { return "transforms.safetensors"; }));
  }
  saved_.checksum = write_index(staging_, index);
  staged_->replace();
  saved_.seconds = seconds_since(start_);
  if (options_.on_saved) options_.on_saved();
}

void CheckpointWriter::start_in_background() {
  in_background_ = std::async(std::launch::async, [this] {
    std::string written;
    try {
      written = write_files(false);
    } catch (...) {
      snapshot_.rows.close();
      throw;
    }
    snapshot_.rows.close();
    // Several processes can tell each other only between steps.
    if (is_alone_) complete({written});
    return written;
  });
}

bool CheckpointWriter::is_written() {
  const bool is_busy =
      in_background_.valid() && in_background_.wait_for(std::chrono::seconds(0)) != std::future_status::ready;
  return greatest_of_all(session_.runtime(), {is_busy ? 1 : 0})[0] == 0;
}

SavedCheckpoint CheckpointWriter::finish() {
  const bool was_in_background = in_background_.valid();
  const Names written = in_all_processes(session_.runtime(), [&] {
    return was_in_background ? in_background_.get() : write_files(session_.holds_state_in_place());
  });
  saved_.path = in_all_processes(session_.runtime(), [&] {
    if (staged_ && !(was_in_background && is_alone_)) complete(written);
    return options_.target.string();
  })[0];
  if (!staged_) saved_.seconds = seconds_since(start_);
  return saved_;
}

}  // namespace shardwright
