#include "checkpoint/weights.h"

#include <tbb/parallel_for.h>

#include <array>
#include <atomic>
#include <bit>
#include <cmath>

#include "checkpoint/whole.h"
#include "graph/loading/keyed.h"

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

bool has_parameter(const Model& model, const std::string& name) {
  return std::ranges::any_of(model.parameters(), [&](const Parameter* parameter) { return parameter->name == name; });
}

bool has_finite_values(const StoredSlice& slice) {
  const StoredArray& array = slice.array;
  const int64_t count = product(array.shape), at_once = 1 << 14;
  std::atomic<bool> is_finite = true;
  tbb::parallel_for(int64_t{0}, count, at_once, [&](int64_t first) {
    std::vector<float> run(std::min(at_once, count - first));
    array.read_floats(first, std::ssize(run), run.data());
    if (slice.is_in_file) release_window(array.data, first * array.width, std::ssize(run) * array.width);
    if (!all_finite(run)) is_finite = false;
  });
  return is_finite;
}

/// A row's greatest code tells, so its own need not be read.
bool has_finite_codes(const StoredSlice& slice) {
  constexpr std::uint8_t kGreatest = 0xff;
  for (const Box& window : windows_of({slice.box[0]}, kWindowBytes / 4)) {
    for (int64_t row = window[0].start; row < window[0].stop; ++row) {
      float value = 0;
      decode_row(slice.codes->bits, &kGreatest, slice.codes->scale_of(row), 0, {&value, 1});
      if (!std::isfinite(value)) return false;
    }
    slice.release(window);
  }
  return true;
}

std::optional<TablePrecision> precision_of(const WeightOptions& options, Mode mode) {
  if (options.table_precision.empty()) return std::nullopt;
  const Names words = words_of(table_precisions());
  const int64_t found = position_in(words, lower_case(options.table_precision));
  if (found == std::ssize(words))
    bad_input("--table-precision", "it is {}; choose {}", quote(options.table_precision), list_words(words));
  if (mode == Mode::Train)
    bad_input("--table-precision",
              "it is for predicting, and this model trains; leave it out, or compile with --mode predict");
  return table_precisions()[found].second;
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
    : precision_(precision_of(options, mode)),
      store_(options.file.empty() && !options.arrays.empty() ? std::make_shared<Store>()
                                                             : std::make_shared<Store>(options.file)),
      mode_(mode),
      allows_other_ids_(options.allow_other_ids) {
  for (const auto& [name, path] : options.arrays) {
    // They belonged to the values that it replaces.
    for (const char* letter : kSlotEndings) {
      if (!options.arrays.contains(name + letter)) store_->tensors.erase(name + letter);
    }
    for (const Table& table : model.tables) {
      if (!table.keyed || name != KeyTensors(table.name).keys) continue;
      for (const std::string& other : companions_of(table)) {
        if (!options.arrays.contains(other)) store_->tensors.erase(other);
      }
    }
    store_->add_npy(name, path);
    arrays_.insert(name);
  }
  const bool with_slots = mode == Mode::Train && !options.weights_only;
  if (with_slots) steps_done_ = store_->step();

  const Names names = store_->names();
  std::set<std::string> unknown(names.begin(), names.end());
  for (const Table& table : model.tables) {
    if (table.keyed) {
      match_keyed(table, with_slots, unknown);
    } else if (const std::string keys = KeyTensors(table.name).keys;
               store_->tensors.contains(keys) && !has_parameter(model, keys)) {
      bad_input(store_->tensors.at(keys).place,
                R"(the rows of {} go by keys, and the model's table has "rows"; make it "keyed")", quote(table.name));
    } else {
      match(table, state_tensors(table), mode == Mode::Train, false, with_slots, unknown);
    }
  }
  for (const Parameter& parameter : model.dense)
    match(parameter, state_tensors(parameter), false, options.torch_layout, with_slots, unknown);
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
  if (precision_) round_tables(model);
}

void WeightFile::round_tables(const Model& model) {
  for (const Table& table : model.tables) {
    if (!has(table.name)) continue;
    StoredTensor& tensor = store_->tensors.at(table.name);
    const bool is_smaller =
        stored_row_bytes(*precision_, table.width()) < stored_row_bytes(TablePrecision::Float32, table.width());
    const TablePrecision own = is_smaller ? *precision_ : TablePrecision::Float32;
    if (std::exchange(tensor.precision, own) == own) continue;
    tensor.is_rounded_on_reading = own != TablePrecision::Float32;
    if (tensor.initial && tensor.is_bfloat16()) tensor.initial = tensor.initial->in_bfloat16();
    // A file has no codes for the rows that it leaves out.
    tensor.rounds_initial_rows = tensor.initial && tensor.is_coded() && !stays_sparse(*store_, table.name);
    // On the devices it is a row of the table, which an export keeps in bfloat16.
    if (const std::string unknown = unknown_tensors(table)[0].name;
        table.keyed && tensor.is_bfloat16() && has(unknown)) {
      std::vector<float> row = values(unknown);
      round_row(own, row);
      store_->replace_values(unknown, std::move(row));
    }
  }
}

void WeightFile::require_all() const {
  if (report_.initialised.empty()) return;
  bad_input(place(),
            "it lacks {}, so it is another model's; resume with that model, or start a new run from it with --init",
            some_of(report_.initialised));
}

void WeightFile::match_keyed(const Table& table, bool with_slots, std::set<std::string>& unknown) {
  const KeyTensors live(table.name);
  std::vector<StateTensor> tensors = state_tensors(table);
  const auto keys = store_->tensors.find(live.keys);
  if (keys == store_->tensors.end() && store_->tensors.contains(table.name)) {
    bad_input(store_->tensors.at(table.name).place,
              "the table is keyed, and these rows have no keys; add {}, with an int64 for each row", quote(live.keys));
  }
  if (keys != store_->tensors.end()) {
    const Sizes& shape = keys->second.shape;
    if (shape.size() != 1)
      bad_input(keys->second.place, "it has the shape {}; give one key for each row", format_shape(shape));
    if (shape[0] > table.keyed->capacity) {
      bad_input(keys->second.place, "it has {}, and the table's capacity is {}; raise the capacity",
                counted(shape[0], "key"), format_count(table.keyed->capacity));
    }
    if (const auto rows = store_->tensors.find(table.name);
        rows != store_->tensors.end() && rows->second.shape.size() == 2 && rows->second.shape[0] != shape[0]) {
      bad_input(rows->second.place, "it has {}, and {} has {}; give one key for each row",
                counted(rows->second.shape[0], "row"), quote(live.keys), counted(shape[0], "key"));
    }
    for (StateTensor& tensor : tensors) tensor.shape[0] = shape[0];
  }
  match(table, tensors, false, false, with_slots, unknown);
  const int64_t parameters = parameters_;
  const std::vector<StateTensor> shared = unknown_tensors(table);
  for (const StateTensor& tensor : shared) {
    const auto found = store_->tensors.find(tensor.name);
    if (found != store_->tensors.end() && found->second.slices.size() == 1 && !found->second.precision &&
        product(found->second.shape) == tensor.shape[0]) {
      StoredArray array = found->second.slices[0].array;
      array.shape = tensor.shape;
      found->second = StoredTensor(array);
    }
  }
  match(table, shared, false, false, with_slots, unknown);
  parameters_ = parameters;
  for (const std::string& name : companions_of(table)) unknown.erase(name);
  if (keys == store_->tensors.end()) return;

  Names with_keys;
  for (const StateTensor& tensor : tensors) {
    if (has(tensor.name)) with_keys.push_back(tensor.name);
  }
  if (const auto seen = store_->tensors.find(live.last_seen); seen != store_->tensors.end()) {
    if (seen->second.shape != keys->second.shape)
      bad_input(seen->second.place, "it has the shape {}; give one step for each key, or leave it out",
                format_shape(seen->second.shape));
    with_keys.push_back(live.last_seen);
  }
  store_->sort_by_keys(live.keys, with_keys);
  if (std::ranges::binary_search(store_->tensors.at(live.keys).integers(), -1))
    bad_input(keys->second.place, "it has the key -1, which is padding; leave that row out");
}

void WeightFile::match(const Parameter& parameter, const std::vector<StateTensor>& tensors, bool may_grow,
                       bool torch_layout, bool with_slots, std::set<std::string>& unknown) {
  if (!with_slots || parameter.optimizer.is_frozen()) {
    for (const char* letter : kSlotEndings) unknown.erase(tensors[0].name + letter);
  }
  for (const StateTensor& tensor : tensors) {
    const bool is_slot = tensor.name != tensors[0].name;
    const auto found = store_->tensors.find(tensor.name);
    if (found == store_->tensors.end() || (is_slot && !with_slots)) {
      report_.initialised.push_back(tensor.name);
      continue;
    }
    StoredTensor& stored = found->second;
    Sizes shape = tensor.shape;
    if (may_grow && !stored.shape.empty() && stored.shape[0] < shape[0]) {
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
  if (!stored.like.is_float())
    bad_input(stored.place, "its type is {}, and weights are floats; save it as float32", stored.like.dtype);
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
  if (const auto found = store_->tensors.find(kTransforms); found != store_->tensors.end())
    found->second.read([&](std::string_view bytes) { text += bytes; });
  return text;
}

std::vector<float> WeightFile::values(const std::string& tensor) const {
  const StoredTensor& stored = store_->tensors.at(tensor);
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
    if (store_->run() && !arrays_.contains(name)) continue;
    const StoredTensor& tensor = store_->tensors.at(name);
    std::vector<StoredSlice> slices = tensor.slices;
    for (const StoredTensor& layer : tensor.layers) std::ranges::copy(layer.slices, std::back_inserter(slices));
    for (const StoredSlice& slice : slices) {
      if (!(slice.codes ? has_finite_codes(slice) : has_finite_values(slice)))
        bad_input(tensor.place, "it holds NaN or values that are infinite in float32; correct them, or leave it out");
    }
  }
}

std::string WeightFile::describe() const {
  std::string text = fmt::format("Loaded {}", counted(parameters_, "parameter"));
  if (mode_ == Mode::Train)
    text += fmt::format(" and {}, at step {},", counted(std::ssize(used_) - parameters_, "slot"), steps_done_);
  text += fmt::format(" from {}", place());
  if (precision_) text += fmt::format(", with the tables in {}", word_for(table_precisions(), *precision_));
  text += ".";
  if (!report_.grown.empty())
    text += fmt::format(" Grown, with the old rows kept and new ones initialised: {}.", some_of(report_.grown));
  if (!report_.initialised.empty()) text += fmt::format(" Left as initialised: {}.", some_of(report_.initialised));
  if (!report_.ignored.empty())
    text += fmt::format(" Ignored {}: {}.", counted(std::ssize(report_.ignored), "unknown array"),
                        some_of(report_.ignored));
  return text;
}

}  // namespace shardwright
