#include "run/state/state_access.h"

#include <tbb/parallel_for_each.h>

#include <algorithm>
#include <cmath>

#include "graph/bfloat16.h"
#include "runtime/processes.h"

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

/// Each stored window is read once, for all the slices that have a share of it.
void copy_into(const Store& store, const Slices& slices) {
  std::map<std::string, Slices> by_tensor;
  for (const auto& slice : slices) by_tensor[slice->tensor].push_back(slice);
  std::vector<std::tuple<const StoredSlice*, Box, const Slices*>> tasks;
  for (const auto& [name, targets] : by_tensor) {
    for (const StoredSlice& stored : store.tensors.at(name).slices) {
      for (Box& window : windows_of(stored.box, kWindowBytes / stored.array.width))
        tasks.emplace_back(&stored, std::move(window), &targets);
    }
  }
  tbb::parallel_for_each(tasks, [](const auto& task) {
    const auto& [stored, window, targets] = task;
    const Slice::Source source = [from = stored, start = stored->start_of(window)](int64_t first, int64_t count,
                                                                                   float* to) {
      from->read_floats(start + first, count, to);
    };
    for (const auto& target : *targets) target->write(window, source);
    stored->release(window);
  });
}

void check_new_values(const Parameter& parameter, const std::string& name, const StoredArray& array) {
  constexpr int64_t kAtOnce = 4096;
  const bool is_slot = name != parameter.name;
  const bool sums_squares = std::ranges::any_of(slots_of(parameter.optimizer), [&](const Slot& slot) {
    return slot.sums_squares && name == parameter.name + "/" + slot.letter;
  });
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

}  // namespace

void load_weights(DeviceSession& session, const WeightFile& weights) {
  if (weights.mode() == Mode::Train) weights.check_finite();
  if (!weights.report().initialised.empty() || !weights.report().grown.empty()) session.initialize();
  session.steps_done = weights.steps_done();
  const std::unique_ptr<Storage> storage = session.storage();
  storage->visit([&](const Extent& extent) { return weights.has(extent.tensor); },
                 [&](const Slices& slices) { copy_into(weights.store(), slices); });
  storage->complete(weights.mode());
}

HostArray read_tensor(DeviceSession& session, const std::string& name) {
  HostArray array{"F32", find_tensor(session.compilation().model, name).second};
  if (session.runtime().processes() > 1)
    bad_input(quote(name), "no process has all of it; save a checkpoint, and read that");
  array.bytes.resize(product(array.shape) * sizeof(float));
  auto* values = reinterpret_cast<float*>(array.bytes.data());
  session.storage()->visit_each([&](const Extent& extent) { return extent.tensor == name && extent.original; },
                                [&](Slice& slice) { slice.read(whole_box(array.shape), values); });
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
  });
  const Slice::Source source = [&](int64_t first, int64_t count, float* to) { array.read_floats(first, count, to); };
  session.storage()->visit_each([&](const Extent& extent) { return extent.tensor == name; },
                                [&](Slice& slice) { slice.write(whole_box(array.shape), source); });
}

}  // namespace shardwright
