#include "runtime/weights.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstring>

#include "runtime/state_map.h"

namespace shardwright {
namespace {

constexpr const char* kTransforms = "__transforms__";

int64_t metadata_number(const SafetensorsFile& file, const std::string& key, int64_t most, std::string_view way_out) {
  const std::string text = file.metadata(key).value_or("0");
  int64_t value = -1;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, value).ptr != end || value < 0 || value > most) {
    bad_input(file.place(), "its metadata gives {} as {}, and this release reads from 0 to {}; {}", key, quote(text),
              most, way_out);
  }
  return value;
}

}  // namespace

WeightFile::WeightFile(const WeightOptions& options, const Model& model, Mode mode) : file_(options.file), mode_(mode) {
  metadata_number(file_, "shardwright_format", kArrayFileFormat, "use a newer Shardwright");
  const bool with_slots = mode == Mode::Train && !options.weights_only;
  if (with_slots) steps_done_ = metadata_number(file_, "step", kInt32Max, "correct it, or pass --weights-only");

  const Names names = file_.names();
  std::set<std::string> unknown(names.begin(), names.end());
  for (const Table& table : model.tables) match(table, false, with_slots, unknown);
  for (const Parameter& parameter : model.dense) match(parameter, options.torch_layout, with_slots, unknown);
  unknown.erase(kTransforms);
  ignored_ = std::ssize(unknown);
  if (!unknown.empty() && !options.ignore_unknown) {
    Names known;
    for (const Parameter* parameter : model.parameters()) {
      for (const StateTensor& tensor : state_tensors(*parameter)) known.push_back(tensor.name);
    }
    bad_input(file_.place(), "the model has no parameter or slot {}; rename it ({}), or pass --ignore-unknown{}",
              quote(*unknown.begin()), suggest(*unknown.begin(), known),
              with_slots ? ", or --weights-only if it is another optimizer's slot" : "");
  }
  if (mode == Mode::Train) return;
  NodeMap<bool> needed(model.graph);
  for (const NodeId id : model.graph.needed_for(model.output_nodes())) needed[id] = true;
  for (const Parameter* parameter : model.parameters()) {
    if (needed[parameter->node] && !sources_.contains(parameter->name)) {
      bad_input(file_.place(),
                "the parameter {} is missing, and the outputs need it; add it, or use a file that train --save wrote",
                quote(parameter->name));
    }
  }
  missing_.clear();
}

void WeightFile::match(const Parameter& parameter, bool torch_layout, bool with_slots, std::set<std::string>& unknown) {
  std::vector<StateTensor> tensors = state_tensors(parameter);
  if (!with_slots) {
    missing_slots_ += std::ssize(tensors) - 1;
    tensors.resize(1);
  }
  if (!with_slots || parameter.optimizer.is_frozen()) {
    for (const char* letter : {"/a", "/m", "/v", "/z"}) unknown.erase(parameter.name + letter);
  }
  for (const StateTensor& tensor : tensors) {
    const bool is_slot = tensor.name != parameter.name;
    const StoredArray* array = file_.find(tensor.name);
    if (array == nullptr) {
      if (is_slot) ++missing_slots_;
      if (!is_slot) missing_.push_back(tensor.name);
      continue;
    }
    Sizes in_torch = tensor.shape;
    for (size_t i = 0; i < parameter.torch_axes.size(); ++i) in_torch[i] = tensor.shape[parameter.torch_axes[i]];
    const Sizes& wanted = torch_layout ? in_torch : tensor.shape;
    if (array->shape != wanted) {
      const bool is_transpose = array->shape == (torch_layout ? tensor.shape : in_torch) ||
                                array->shape == Sizes(wanted.rbegin(), wanted.rend());
      bad_input(array->place, "it has the shape {}, and the model needs {}; {}", format_shape(array->shape),
                format_shape(wanted),
                is_transpose ? "transpose it, or change --init-layout (torch has dense weights as [out, in])"
                             : "use weights of this model");
    }
    if (!array->is_float())
      bad_input(array->place, "its type is {}, and weights are floats; save it as float32", array->dtype);
    sources_[tensor.name] = {array, tensor.shape, torch_layout ? parameter.torch_axes : Sizes{}};
    parameters_ += is_slot ? 0 : 1;
    unknown.erase(tensor.name);
  }
}

int64_t WeightFile::Source::offset_of(int64_t element) const {
  std::array<int64_t, kMostAxes> index{};
  for (size_t axis = shape.size(); axis-- > 0; element /= shape[axis]) index[axis] = element % shape[axis];
  int64_t offset = 0;
  for (const int64_t axis : axes) offset = offset * shape[axis] + index[axis];
  return offset;
}

std::string_view WeightFile::transforms() const {
  const StoredArray* array = file_.find(kTransforms);
  return array == nullptr ? "" : std::string_view(array->data, product(array->shape) * array->width);
}

std::string WeightFile::describe() const {
  std::string text = fmt::format("Loaded {}", counted(parameters_, "parameter"));
  if (mode_ == Mode::Train)
    text += fmt::format(" and {}, at step {},", counted(std::ssize(sources_) - parameters_, "slot"), steps_done_);
  text += fmt::format(" from {}.", file_.place());
  if (!missing_.empty())
    text += fmt::format(" Left as initialised: {}, such as {}.", counted(std::ssize(missing_), "parameter"),
                        quote(missing_[0]));
  if (ignored_ > 0) text += fmt::format(" Ignored {}.", counted(ignored_, "unknown array"));
  return text;
}

void WeightFile::load_into(Session& session) const {
  const Compilation& compilation = session.compilation();
  const bool partial = mode_ == Mode::Train && (!missing_.empty() || missing_slots_ > 0);
  if (partial) session.initialize();
  session.steps_done = steps_done_;
  for_each_buffer(compilation, [&](int64_t buffer, int64_t device, const std::vector<StatePiece>& pieces) {
    const StateBuffer& layout = compilation.layout().buffers[buffer];
    const bool untouched = std::none_of(pieces.begin(), pieces.end(),
                                        [&](const StatePiece& piece) { return sources_.contains(piece.tensor); });
    if ((partial && untouched) || (mode_ == Mode::Predict && layout.tensor > 0)) return;
    std::vector<float> values = partial ? session.download(buffer, device) : std::vector<float>(product(layout.shape));
    for (const StatePiece& piece : pieces) {
      const auto source = sources_.find(piece.tensor);
      if (source == sources_.end()) continue;
      const StoredArray& array = *source->second.array;
      piece.for_each_row([&](int64_t from, int64_t to) {
        if (source->second.axes.empty()) return array.read_floats(from, piece.columns.size(), &values[to]);
        for (int64_t i = 0; i < piece.columns.size(); ++i)
          array.read_floats(source->second.offset_of(from + i), 1, &values[to + i]);
      });
    }
    session.upload(buffer, device, values);
  });
}

void save_weights(const Session& session, const Path& path, std::string_view transforms) {
  const Compilation& compilation = session.compilation();
  std::vector<SafetensorsWriter::Entry> entries;
  for (const Parameter* parameter : compilation.model.parameters()) {
    for (const StateTensor& tensor : state_tensors(*parameter))
      entries.push_back({tensor.name, DType::Float32, tensor.shape});
  }
  if (!transforms.empty()) entries.push_back({kTransforms, DType::Bool, {std::ssize(transforms)}, true});
  SafetensorsWriter writer(path, entries, {{"step", std::to_string(session.steps_done)}});
  if (!transforms.empty()) transforms.copy(writer.data(kTransforms), transforms.size());
  for_each_buffer(compilation, [&](int64_t buffer, int64_t device, const std::vector<StatePiece>& pieces) {
    std::vector<float> values;
    for (const StatePiece& piece : pieces) {
      if (!piece.original) continue;
      if (values.empty()) values = session.download(buffer, device);
      char* tensor = writer.data(piece.tensor);
      piece.for_each_row([&](int64_t to, int64_t from) {
        if (!std::all_of(&values[from], &values[from] + piece.columns.size(),
                         [](float value) { return std::isfinite(value); })) {
          fail(ErrorKind::Diverged, path.string(),
               "{} holds NaN or infinite values after step {}, so nothing was saved; lower the learning rate, or look "
               "for a division by zero",
               quote(piece.tensor), session.steps_done);
        }
        std::memcpy(tensor + to * sizeof(float), &values[from], piece.columns.size() * sizeof(float));
      });
    }
  });
  writer.commit();
}

}  // namespace shardwright
