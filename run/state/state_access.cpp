#include "run/state/state_access.h"

#include <algorithm>
#include <cmath>

#include "run/state/save.h"
#include "checkpoint/store.h"
#include "run/common.h"
#include "runtime/processes.h"
#include "runtime/storage/state_map.h"

namespace shardwright {
namespace {

/// The parameter that a tensor is or is a slot of, and the tensor's shape.
std::pair<const Parameter*, Sizes> find_tensor(const Model& model, const std::string& name) {
  Names known;
  for (const Parameter* parameter : model.parameters()) {
    for (const StateTensor& tensor : state_tensors(*parameter)) {
      if (tensor.name == name) return {parameter, tensor.shape};
      known.push_back(tensor.name);
    }
  }
  bad_input("", "there is no parameter or slot {}; {}", quote(name), suggest(name, known));
}

/// Calls `visit(piece, its buffer's values)` for this process's pieces of the tensor.
template <typename Visit>
void for_each_piece(DeviceSession& session, const std::string& name, bool changes, Visit visit) {
  for_each_buffer(session.compilation(), [&](int64_t buffer, int64_t device, const std::vector<StatePiece>& pieces) {
    if (!session.has(device) || std::ranges::count(pieces, name, &StatePiece::tensor) == 0) return;
    std::vector<float> copy = session.is_on_host() ? std::vector<float>{} : session.download(buffer, device);
    for (const StatePiece& piece : pieces) {
      if (piece.tensor == name)
        visit(piece, session.is_on_host() ? session.state_on_host(buffer, device) : HostState(copy.data()));
    }
    if (changes && !session.is_on_host()) session.upload(buffer, device, copy);
  });
}

void check_new_values(const Parameter& parameter, const std::string& name, const StoredArray& array) {
  constexpr int64_t kAtOnce = 4096;
  const bool is_slot = name != parameter.name;
  const bool sums_squares = is_slot && (name.ends_with("/a") || name.ends_with("/v"));
  const bool is_rounded = !is_slot && parameter.bfloat16;
  const int64_t count = product(array.shape);
  std::vector<float> run;
  for (int64_t first = 0; first < count; first += kAtOnce) {
    run.resize(std::min(kAtOnce, count - first));
    array.read_floats(first, std::ssize(run), run.data());
    const auto bad = std::ranges::find_if(run, [&](float value) {
      return !std::isfinite(is_rounded ? from_bfloat16(to_bfloat16(value)) : value) || (sums_squares && value < 0);
    });
    if (bad == run.end()) continue;
    const int64_t index = first + (bad - run.begin());
    bad_input(array.place, "element {} is {}, so nothing was changed; give finite numbers that {} holds{}", index,
              std::isnan(*bad) ? "NaN" : fmt::format("{:g}", array.real(index)), is_rounded ? "bfloat16" : "float32",
              sums_squares ? ", and none below 0" : "");
  }
}

void check_score(const std::string& output, const void* floats, int64_t samples, int64_t width,
                 const SamplePlace& place) {
  const std::span values(static_cast<const float*>(floats), samples * width);
  const auto found = std::ranges::find_if(values, [](float value) { return std::isnan(value); });
  if (found == values.end()) return;
  fail(ErrorKind::Diverged, place((found - values.begin()) / width),
       "the output {} is NaN; look for NaN or very large values in this sample and in the weights, or for a division "
       "by zero or a logarithm of a negative number",
       quote(output));
}

}  // namespace

Path Saver::save(DeviceSession& session, const Path& path, const Attachments& attachments,
                 std::optional<int64_t> keep) {
  if (keep && (*keep < 1 || is_safetensors_name(path)))
    bad_input("keep", "it is {}; it is for a folder of checkpoints, and must be above 0", *keep);
  return at_place(path.string(), [&] {
    if (is_safetensors_name(path)) {
      save_whole(session, path, attachments);
      return path;
    }
    const Path whole = std::filesystem::absolute(path).lexically_normal() / "";
    std::optional<RunFolder> folder;
    in_all_processes(session.runtime(), [&] {
      if (session.runtime().process() > 0) return "";
      if (folder.emplace(path, true).run() != runs_[whole] || folder->is_past(session.steps_done))
        folder.emplace(path, false);
      return "";
    });
    Path saved = save_checkpoint(session, folder ? &*folder : nullptr, attachments, {});
    if (folder) runs_[whole] = folder->run();
    if (keep && folder) folder->keep_last(*keep);
    return saved;
  });
}

HostArray read_tensor(DeviceSession& session, const std::string& name) {
  HostArray array{"F32", find_tensor(session.compilation().model, name).second};
  if (session.runtime().processes() > 1)
    bad_input(quote(name), "no process has all of it; save a checkpoint, and read that");
  array.bytes.resize(product(array.shape) * sizeof(float));
  for_each_piece(session, name, false, [&](const StatePiece& piece, HostState values) {
    if (!piece.original) return;
    piece.for_each_row([&](int64_t to, int64_t from) {
      values.read(from, piece.width, reinterpret_cast<float*>(array.bytes.data()) + to);
    });
  });
  return array;
}

void write_tensor(DeviceSession& session, const std::string& name, const ArrayView& values) {
  StoredArray array{};
  in_all_processes(session.runtime(), [&] {
    array = stored_array(values, quote(name));
    const auto [parameter, shape] = find_tensor(session.compilation().model, name);
    if (shape != array.shape)
      bad_input(array.place, "its shape is {}, and the values have {}; give all of it", format_shape(shape),
                format_shape(array.shape));
    check_new_values(*parameter, name, array);
    return "";
  });
  for_each_piece(session, name, true, [&](const StatePiece& piece, HostState buffer) {
    piece.for_each_row([&](int64_t from, int64_t to) {
      buffer.write(to, piece.width,
                   [&](int64_t first, int64_t size, float* run) { array.read_floats(from + first, size, run); });
    });
  });
}

int64_t count_samples(DeviceSession& session, int64_t own) {
  const std::vector<Sizes> all = share_numbers(session.runtime(), {own, own_rows(session).size()});
  int64_t total = 0;
  int64_t room_before = 0;
  for (size_t process = 0; process < all.size(); ++process) {
    const auto [samples, room] = std::pair(all[process][0], all[process][1]);
    const std::string place = all.size() == 1 ? "the batch" : fmt::format("the batch of process {}", process);
    if (samples > room) {
      bad_input(place, "it has {}, and there is room for {}; cut it up, or plan for a larger batch",
                counted(samples, "sample"), format_count(room));
    }
    if (samples > 0 && total < room_before)
      bad_input(place, "it has samples, and an earlier process's is not full; fill the processes' batches in order");
    total += samples;
    room_before += room;
  }
  return total;
}

void check_has_samples(int64_t samples) {
  if (samples == 0) bad_input("the batch", "it has no samples; give at least one");
}

void check_scores(const Model& model, const Prediction& prediction, int64_t samples, const SamplePlace& place) {
  for (size_t i = 0; i < model.outputs.size(); ++i) {
    const TensorType& type = model.graph[model.outputs[i].node].type;
    if (type.dtype == DType::Float32 && type.has_batch_first())
      check_score(model.outputs[i].name, prediction.outputs[i].data(), samples, type.sample_elements(), place);
  }
}

void check_scores(const HostArrays& outputs, int64_t samples) {
  const auto place = [](int64_t sample) { return fmt::format("sample {}", sample); };
  for (const auto& [name, array] : outputs) {
    if (array.dtype == "F32" && samples > 0)
      check_score(name, array.bytes.data(), samples, product(array.shape) / samples, place);
  }
}

void append_rows(const Model& model, const Output& output, const std::vector<char>& bytes, Range rows, HostArray& to) {
  const TensorType& type = model.graph[output.node].type;
  if (to.shape.empty()) {
    to = {stored_name(type.dtype), type.shape()};
    to.shape[0] = 0;
  }
  const int64_t row_bytes = type.sample_elements() * byte_width(type.dtype);
  const auto part = std::as_bytes(std::span(bytes)).subspan(rows.start * row_bytes, rows.size() * row_bytes);
  to.bytes.insert(to.bytes.end(), part.begin(), part.end());
  to.shape[0] += rows.size() * type.dims[0].per_sample;
}

}  // namespace shardwright
