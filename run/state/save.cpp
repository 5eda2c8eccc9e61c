#include "run/state/save.h"

#include <fmt/format.h>
#include <tbb/parallel_for.h>

#include <cstring>
#include <sstream>

#include "runtime/processes.h"
#include "runtime/storage/state_map.h"

namespace shardwright {
namespace {

/// Reads one device's buffers: in place on CPU devices, and otherwise through one copy at a time.
class DeviceReader {
 public:
  DeviceReader(DeviceSession& session, int64_t device) : session_(session), device_(device) {}

  HostState values(int64_t buffer) {
    if (session_.is_on_host()) return session_.state_on_host(buffer, device_);
    if (std::exchange(buffer_, buffer) != buffer) {
      copy_ = {};
      copy_ = session_.download(buffer, device_);
    }
    return HostState(copy_.data());
  }

 private:
  DeviceSession& session_;
  int64_t device_;
  int64_t buffer_ = -1;
  std::vector<float> copy_;
};

void check_finite(std::span<const float> values, const std::string& tensor, int64_t step) {
  if (all_finite(values)) return;
  fail(ErrorKind::Diverged, "",
       "{} holds NaN or infinite values after step {}, so nothing was saved; lower the learning rate, or look for a "
       "division by zero",
       quote(tensor), step);
}

void write_piece(const StatePiece& piece, HostState values, int64_t step, const Append& append) {
  const int64_t rows = piece.rows(), at_once = std::max<int64_t>(kWindowBytes / 16 / piece.width, 1);
  std::vector<float> window;
  for (int64_t first = 0; first < rows; first += at_once) {
    const int64_t count = std::min(at_once, rows - first);
    window.resize(count * piece.width);
    for (int64_t row = 0; row < count; ++row)
      values.read(piece.row_offset(first + row), piece.width, &window[row * piece.width]);
    check_finite(window, piece.tensor, step);
    append({reinterpret_cast<const char*>(window.data()), window.size() * sizeof(float)});
  }
}

/// Each with its buffer.
std::vector<std::pair<int64_t, const StatePiece*>> saved_pieces(const std::vector<std::vector<StatePiece>>& buffers) {
  std::vector<std::pair<int64_t, const StatePiece*>> pieces;
  for (size_t buffer = 0; buffer < buffers.size(); ++buffer) {
    for (const StatePiece& piece : buffers[buffer]) {
      if (piece.original && piece.rows() > 0) pieces.emplace_back(buffer, &piece);
    }
  }
  return pieces;
}

/// For another process's device, it only lists the entries.
ShardFile write_device(DeviceSession& session, const Path& folder, int64_t device, const std::string& record) {
  const std::vector<std::vector<StatePiece>> buffers = pieces_on(session.compilation(), device);
  const std::vector<std::pair<int64_t, const StatePiece*>> sources = saved_pieces(buffers);
  std::vector<ShardEntry> entries;
  for (const auto& [buffer, piece] : sources) entries.push_back({piece->tensor, "F32", piece->shape, piece->slice});
  if (entries.empty() || !session.has(device)) return {.entries = entries};
  DeviceReader reader(session, device);
  return write_shard_file(
      folder, entries, std::nullopt,
      [&](size_t i, const Append& append) {
        write_piece(*sources[i].second, reader.values(sources[i].first), session.steps_done, append);
      },
      [&](const std::string& /*checksum*/) { return fmt::format("part-{:05}.safetensors", device); }, record);
}

}  // namespace

void save_whole(DeviceSession& session, const Path& path, const Attachments& attachments) {
  const Compilation& compilation = session.compilation();
  const std::string& transforms = attachments.transforms;
  check_one_process(session.runtime(), path);
  std::vector<SafetensorsWriter::Entry> entries;
  for (const Parameter* parameter : compilation.model.parameters()) {
    for (const StateTensor& tensor : state_tensors(*parameter))
      entries.emplace_back(tensor.name, DType::Float32, tensor.shape);
  }
  if (!transforms.empty()) entries.emplace_back(kTransforms, "U8", Sizes{std::ssize(transforms)});
  SafetensorsWriter writer(path, entries,
                           {{"step", std::to_string(session.steps_done)}, {kRecord, attachments.record}});
  if (!transforms.empty()) transforms.copy(writer.data(kTransforms), transforms.size());
  for_each_buffer(compilation, [&](int64_t buffer, int64_t device, const std::vector<StatePiece>& pieces) {
    DeviceReader reader(session, device);
    for (const StatePiece& piece : pieces) {
      if (!piece.original) continue;
      const HostState values = reader.values(buffer);
      std::vector<float> row(piece.width);
      char* tensor = writer.data(piece.tensor);
      piece.for_each_row([&](int64_t to, int64_t from) {
        values.read(from, piece.width, row.data());
        check_finite(row, piece.tensor, session.steps_done);
        std::memcpy(tensor + to * sizeof(float), row.data(), row.size() * sizeof(float));
      });
    }
  });
  writer.commit();
}

void save_slices(DeviceSession& session, const Path& folder, const Attachments& attachments, const RunPosition& run) {
  const int64_t devices = session.compilation().devices();
  Index index{session.steps_done, run, std::vector<ShardFile>(devices)};
  const std::string& transforms = attachments.transforms;
  // One file has the record: that of the first device with anything to save.
  int64_t first = 0;
  while (first + 1 < devices && saved_pieces(pieces_on(session.compilation(), first)).empty()) ++first;
  const auto write = [&](int64_t device) {
    index.parts[device] = write_device(session, folder, device, device == first ? attachments.record : kEmptyRecord);
  };
  const Names written = in_all_processes(session.runtime(), [&] {
    if (session.is_on_host()) tbb::parallel_for(int64_t{0}, devices, write);
    for (int64_t device = 0; device < devices && !session.is_on_host(); ++device) write(device);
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

Path save_checkpoint(DeviceSession& session, const RunFolder* folder, const Attachments& attachments,
                     const RunPosition& run) {
  Runtime& runtime = session.runtime();
  std::optional<StagedFolder> staged;
  const Path target = folder != nullptr ? folder->path_of(session.steps_done) : Path();
  const Path staging = in_all_processes(runtime, [&] {
    return folder != nullptr ? std::filesystem::absolute(staged.emplace(target, target.parent_path()).path()).string()
                             : "";
  })[0];
  std::exception_ptr failure;
  try {
    save_slices(session, staging, attachments, run);
    if (staged) staged->replace();
  } catch (const Error&) {
    failure = std::current_exception();
  }
  return in_all_processes(runtime, [&] {
    if (failure) std::rethrow_exception(failure);
    return target.string();
  })[0];
}

}  // namespace shardwright
