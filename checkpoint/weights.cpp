#include "checkpoint/weights.h"

#include <tbb/parallel_for.h>

#include <array>
#include <bit>

namespace shardwright {
namespace {

constexpr size_t kMostNamed = 3;
/// Of the slots of any optimizer.
constexpr std::array kSlotEndings = {"/a", "/m", "/v", "/z"};

std::string some_of(const Names& names) {
  Names shown;
  for (size_t i = 0; i < std::min(names.size(), kMostNamed); ++i) shown.push_back(quote(names[i]));
  if (names.size() > kMostNamed) shown.push_back(fmt::format("{} more", names.size() - kMostNamed));
  return list_words(shown, "and");
}

}  // namespace

/// Without a branch, so that it is vectorized.
bool all_finite(std::span<const float> values) {
  constexpr std::uint32_t kExponent = 0x7f800000;
  std::uint32_t faults = 0;
  for (const float value : values) faults |= (std::bit_cast<std::uint32_t>(value) & kExponent) == kExponent ? 1 : 0;
  return faults == 0;
}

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
  const StoredTensor& stored = store_.tensors.at(tensor);
  std::vector<float> all(product(stored.shape));
  for (const StoredSlice& slice : stored.slices) {
    for_each_run(slice.box, whole_box(stored.shape),
                 [&](int64_t from, int64_t to, int64_t count) { slice.read_floats(from, count, &all[to]); });
  }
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

}  // namespace shardwright
