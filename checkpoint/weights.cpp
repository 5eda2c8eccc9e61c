#include "checkpoint/weights.h"

#include <tbb/parallel_for.h>
#include <tbb/parallel_for_each.h>

#include <array>

#include "runtime/storage/state_map.h"

namespace shardwright {
namespace {

constexpr size_t kMostNamed = 3;
/// Of the slots of any optimizer.
constexpr std::array kSlotEndings = {"/a", "/m", "/v", "/z"};

/// For each tensor, its pieces, each with its buffer.
using Targets = std::map<std::string, std::vector<std::pair<StatePiece, HostState>>>;

void copy_window(const StoredSlice& slice, const Box& window, const StatePiece& piece, HostState buffer) {
  const int64_t start = slice.start_of(window);
  for_each_run(window, piece.slice, [&](int64_t from, int64_t to, int64_t count) {
    for (from += start; count > 0;) {
      const int64_t part = slice.axes.empty() ? std::min(count, piece.width) : 1;
      const int64_t stored = slice.axes.empty() ? from : slice.stored_at(from);
      buffer.write(
          piece.row_offset(to / piece.width) + to % piece.width, part,
          [&](int64_t first, int64_t size, float* values) { slice.array.read_floats(stored + first, size, values); });
      from += part;
      to += part;
      count -= part;
    }
  });
}

/// Each stored window is read once, for all the pieces that have a share of it.
void copy_into(const Store& store, const Targets& targets) {
  struct Task {
    const StoredSlice* slice;
    Box window;
    const Targets::mapped_type* pieces;
  };
  std::vector<Task> tasks;
  for (const auto& [name, pieces] : targets) {
    for (const StoredSlice& slice : store.tensors.at(name).slices) {
      for (Box& window : windows_of(slice.box, kWindowBytes / slice.array.width))
        tasks.push_back({&slice, std::move(window), &pieces});
    }
  }
  tbb::parallel_for_each(tasks, [](const Task& task) {
    for (const auto& [piece, buffer] : *task.pieces) copy_window(*task.slice, task.window, piece, buffer);
    task.slice->release(task.window);
  });
}

std::string some_of(const Names& names) {
  Names shown;
  for (size_t i = 0; i < std::min(names.size(), kMostNamed); ++i) shown.push_back(quote(names[i]));
  if (names.size() > kMostNamed) shown.push_back(fmt::format("{} more", names.size() - kMostNamed));
  return list_words(shown, "and");
}

}  // namespace

WeightFile::WeightFile(const WeightOptions& options, const Model& model, Mode mode)
    : store_(options.file.empty() && !options.arrays.empty() ? Store() : Store(options.file)),
      mode_(mode),
      allows_other_ids_(options.allow_other_ids) {
  for (const auto& [name, path] : options.arrays) {
    // They belonged to the values that it replaces.
    for (const char* letter : kSlotEndings) {
      if (!options.arrays.contains(name + letter)) store_.tensors.erase(name + letter);
    }
    store_.add_npy(name, path);
    arrays_.insert(name);
  }
  const bool with_slots = mode == Mode::Train && !options.weights_only;
  if (with_slots) steps_done_ = store_.step();

  const Names names = store_.names();
  std::set<std::string> unknown(names.begin(), names.end());
  for (const Table& table : model.tables) match(table, true, false, with_slots, unknown);
  for (const Parameter& parameter : model.dense) match(parameter, false, options.torch_layout, with_slots, unknown);
  unknown.erase(kTransforms);
  report_.ignored.assign(unknown.begin(), unknown.end());
  if (!unknown.empty() && !options.ignore_unknown) {
    Names known;
    for (const Parameter* parameter : model.parameters()) {
      for (const StateTensor& tensor : state_tensors(*parameter)) known.push_back(tensor.name);
    }
    bad_input(place(),
              "the model has no parameter or slot {}; rename it ({}), or start with --init and pass --ignore-unknown{}",
              quote(*unknown.begin()), suggest(*unknown.begin(), known),
              with_slots ? ", or --weights-only if it is another optimizer's slot" : "");
  }
  if (mode == Mode::Train) return;
  NodeMap<bool> needed(model.graph);
  for (const NodeId id : model.graph.needed_for(model.output_nodes())) needed[id] = true;
  for (const Parameter* parameter : model.parameters()) {
    if (needed[parameter->node] && !used_.contains(parameter->name)) {
      bad_input(place(),
                "the parameter {} is missing, and the outputs need it; add it, or use a file that train --save wrote",
                quote(parameter->name));
    }
  }
  report_.initialised.clear();
}

void WeightFile::require_all() const {
  if (report_.initialised.empty()) return;
  bad_input(place(),
            "it lacks {}, so it is another model's; resume with that model, or start a new run from it with --init",
            some_of(report_.initialised));
}

void WeightFile::match(const Parameter& parameter, bool is_table, bool torch_layout, bool with_slots,
                       std::set<std::string>& unknown) {
  if (!with_slots || parameter.optimizer.is_frozen()) {
    for (const char* letter : kSlotEndings) unknown.erase(parameter.name + letter);
  }
  for (const StateTensor& tensor : state_tensors(parameter)) {
    const bool is_slot = tensor.name != parameter.name;
    const auto found = store_.tensors.find(tensor.name);
    if (found == store_.tensors.end() || (is_slot && !with_slots)) {
      report_.initialised.push_back(tensor.name);
      continue;
    }
    StoredTensor& stored = found->second;
    Sizes shape = tensor.shape;
    if (is_table && mode_ == Mode::Train && !stored.shape.empty() && stored.shape[0] < shape[0]) {
      shape[0] = stored.shape[0];
      report_.grown.push_back(tensor.name);
    }
    if (stored.shape != shape) shape = tensor.shape;
    check_shape(stored, shape, parameter.torch_axes, torch_layout);
    used_.insert(tensor.name);
    report_.loaded.push_back(tensor.name);
    parameters_ += is_slot ? 0 : 1;
    unknown.erase(tensor.name);
  }
}

void WeightFile::check_shape(StoredTensor& stored, const Sizes& shape, const Sizes& torch_axes, bool torch_layout) {
  Sizes in_torch = shape;
  for (size_t i = 0; i < torch_axes.size(); ++i) in_torch[i] = shape[torch_axes[i]];
  const Sizes& wanted = torch_layout ? in_torch : shape;
  if (stored.shape != wanted) {
    const bool is_transpose =
        stored.shape == (torch_layout ? shape : in_torch) || stored.shape == Sizes(wanted.rbegin(), wanted.rend());
    bad_input(stored.place, "it has the shape {}, and the model needs {}; {}", format_shape(stored.shape),
              format_shape(wanted),
              is_transpose ? "transpose it, or change --init-layout (torch has dense weights as [out, in])"
                           : "use weights of this model");
  }
  if (!stored.sample().is_float())
    bad_input(stored.place, "its type is {}, and weights are floats; save it as float32", stored.sample().dtype);
  if (!torch_layout || torch_axes.empty()) return;
  for (StoredSlice& slice : stored.slices) {
    const Box theirs = slice.box;
    for (size_t i = 0; i < theirs.size(); ++i) slice.box[torch_axes[i]] = theirs[i];
    if (slice.axes.empty()) slice.axes = first_integers(std::ssize(shape));
    for (int64_t& axis : slice.axes) axis = torch_axes[axis];
  }
  stored.shape = shape;
}

std::string WeightFile::transforms() const {
  std::string text;
  if (const auto found = store_.tensors.find(kTransforms); found != store_.tensors.end())
    found->second.read([&](std::string_view bytes) { text += bytes; });
  return text;
}

std::vector<float> WeightFile::values(const std::string& tensor) const {
  const Sizes& shape = store_.tensors.at(tensor).shape;
  const int64_t width = shape.empty() ? 1 : shape.back();
  std::vector<float> all(product(shape));
  const StatePiece whole{tensor, shape, whole_box(shape), width, true, {width, width}};
  copy_into(store_, {{tensor, {{whole, HostState(all.data())}}}});
  return all;
}

void WeightFile::check_finite() const {
  for (const std::string& name : used_) {
    // Training saves only finite values, and its checkpoints have checksums.
    if (store_.run() && !arrays_.contains(name)) continue;
    const StoredTensor& tensor = store_.tensors.at(name);
    for (const StoredSlice& slice : tensor.slices) {
      const int64_t count = product(slice.array.shape), at_once = 1 << 14;
      tbb::parallel_for(int64_t{0}, count, at_once, [&](int64_t first) {
        std::vector<float> run(std::min(at_once, count - first));
        slice.array.read_floats(first, std::ssize(run), run.data());
        release_pages({slice.array.data + first * slice.array.width, run.size() * slice.array.width});
        if (!all_finite(run))
          bad_input(tensor.place, "it holds NaN or values that are infinite in float32; correct them, or leave it out");
      });
    }
  }
}

std::string WeightFile::describe() const {
  std::string text = fmt::format("Loaded {}", counted(parameters_, "parameter"));
  if (mode_ == Mode::Train)
    text += fmt::format(" and {}, at step {},", counted(std::ssize(used_) - parameters_, "slot"), steps_done_);
  text += fmt::format(" from {}.", place());
  if (!report_.grown.empty())
    text += fmt::format(" Grown, with the old rows kept and new ones initialised: {}.", some_of(report_.grown));
  if (!report_.initialised.empty()) text += fmt::format(" Left as initialised: {}.", some_of(report_.initialised));
  if (!report_.ignored.empty())
    text += fmt::format(" Ignored {}: {}.", counted(std::ssize(report_.ignored), "unknown array"),
                        some_of(report_.ignored));
  return text;
}

void WeightFile::load_into(DeviceSession& session) const {
  const Compilation& compilation = session.compilation();
  if (mode_ == Mode::Train) check_finite();
  const bool partial = !report_.initialised.empty() || !report_.grown.empty();
  if (partial) session.initialize();
  session.steps_done = steps_done_;
  Targets targets;
  for_each_buffer(compilation, [&](int64_t buffer, int64_t device, const std::vector<StatePiece>& pieces) {
    if (!session.has(device)) return;
    const StateBuffer& layout = compilation.layout().buffers[buffer];
    const auto is_stored = [&](const StatePiece& piece) { return used_.contains(piece.tensor); };
    if ((partial && std::ranges::none_of(pieces, is_stored)) || (mode_ == Mode::Predict && layout.tensor > 0)) return;
    std::vector<float> copy;
    if (!session.is_on_host())
      copy = partial ? session.download(buffer, device) : std::vector<float>(product(layout.shape));
    const HostState values = session.is_on_host() ? session.state_on_host(buffer, device) : HostState(copy.data());
    for (const StatePiece& piece : pieces) {
      if (is_stored(piece)) targets[piece.tensor].emplace_back(piece, values);
    }
    if (session.is_on_host()) return;
    copy_into(store_, std::exchange(targets, {}));
    session.upload(buffer, device, copy);
  });
  copy_into(store_, targets);
}

}  // namespace shardwright
