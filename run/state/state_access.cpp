#include "run/state/state_access.h"

#include <tbb/parallel_for.h>
#include <tbb/parallel_for_each.h>

#include <algorithm>
#include <cmath>

#include "graph/bfloat16.h"
#include "run/state/mapped_tables.h"
#include "runtime/processes.h"
#include "runtime/storage/indexed.h"
#include "support/free_memory.h"

namespace shardwright {
namespace {

/// The parameter that a tensor is or is a slot of, and the tensor's shape.
std::pair<const Parameter*, Sizes> find_tensor(const DeviceSession& session, const std::string& name) {
  const Model& model = session.compilation().model;
  Names known;
  for (int64_t i = 0; const Parameter* parameter : model.parameters()) {
    std::vector<StateTensor> tensors = state_tensors(*parameter);
    if (const int64_t t = i++; t < std::ssize(model.tables) && model.tables[t].keyed) {
      for (StateTensor& tensor : tensors) tensor.shape[0] = session.indexed()->find(t)->keys->counts().live;
      std::ranges::copy(unknown_tensors(model.tables[t]), std::back_inserter(tensors));
      known.push_back(KeyTensors(parameter->name).keys);
    }
    for (const StateTensor& tensor : tensors) {
      if (tensor.name == name) return {parameter, tensor.shape};
      known.push_back(tensor.name);
    }
  }
  bad_input("", "there is no parameter or slot {}; {}", quote(name), suggest(name, known));
}

const KeyIndex* find_keys(const DeviceSession& session, const std::string& name) {
  const std::vector<Table>& tables = session.compilation().model.tables;
  for (int64_t t = 0; t < std::ssize(tables); ++t) {
    if (tables[t].keyed && KeyTensors(tables[t].name).keys == name) return &*session.indexed()->find(t)->keys;
  }
  return nullptr;
}

/// Keys keep their ages, also where the step is not loaded.
std::vector<SeenKey> stored_keys(const WeightFile& weights, const KeyTensors& names, int64_t most_count) {
  const Store& store = weights.store();
  if (!store.tensors.contains(names.keys)) return {};
  const Sizes keys = store.tensors.at(names.keys).integers();
  const auto beside = [&](const std::string& name, int64_t otherwise) {
    if (!store.tensors.contains(name)) return Sizes(keys.size(), otherwise);
    const StoredTensor& tensor = store.tensors.at(name);
    if (tensor.shape != Sizes{std::ssize(keys)} || std::ranges::adjacent_find(keys, std::greater_equal()) != keys.end())
      bad_input(tensor.place, "it must have a number for each of {}, which must ascend; leave both out",
                quote(names.keys));
    return tensor.integers();
  };
  const bool has_steps = weights.mode() == Mode::Train && store.tensors.contains(names.last_seen);
  const int64_t saved_at = has_steps ? store.step() : 0;
  const Sizes steps = beside(names.last_seen, saved_at), counts = beside(names.counts, 0);
  std::vector<SeenKey> seen;
  for (size_t i = 0; i < keys.size(); ++i) {
    if (i > 0 && keys[i] <= keys[i - 1])
      bad_input(store.tensors.at(names.keys).place, "its keys do not ascend; sort them, or leave it out");
    const int64_t age = saved_at - std::clamp(steps[i], saved_at - kInt32Max, saved_at);
    seen.push_back({keys[i], static_cast<std::int32_t>(weights.steps_done() - age),
                    static_cast<std::int32_t>(std::clamp<int64_t>(counts[i], 0, most_count))});
  }
  return seen;
}

/// What the rows of indexed tables need before they get their values: their keys, or the initial values of those that
/// are not stored.
void prepare_indexed(DeviceSession& session, const WeightFile& weights) {
  const Model& model = session.compilation().model;
  for (int64_t t = 0; t < std::ssize(model.tables); ++t) {
    const Table& table = model.tables[t];
    if (table.keyed) {
      const bool counts = weights.mode() == Mode::Train && table.keyed->min_count > 1;
      session.indexed()->restore_keys(
          t, stored_keys(weights, KeyTensors(table.name), 0),
          counts ? stored_keys(weights, KeyTensors(table.name, true), table.keyed->min_count - 1)
                 : std::vector<SeenKey>{});
    }
    if (table.keyed || !table.is_on_host()) continue;
    for (size_t i = 0; const StateTensor& tensor : state_tensors(table)) {
      InitialRows& own = session.indexed()->find(t)->format.initial[i++];
      const StoredTensor* stored = weights.has(tensor.name) ? &weights.store().tensors.at(tensor.name) : nullptr;
      if (stored == nullptr || !stored->initial) continue;
      const InitialRows former = own.bfloat16 ? stored->initial->in_bfloat16() : *stored->initial;
      own = stored->shape[0] < table.rows() ? former.followed_by(stored->shape[0], own) : former;
    }
  }
}

void write_initial(const StoredTensor& stored, const InitialRows& initial, Slice& slice) {
  const int64_t width = stored.row_elements();
  const Range columns = slice.columns();
  Range rows = slice.box[0];
  rows.stop = std::max(rows.start, std::min(rows.stop, stored.shape[0]));
  tbb::parallel_for(tbb::blocked_range<int64_t>(0, rows.size()), [&](const tbb::blocked_range<int64_t>& some) {
    std::vector<float> row(width);
    for (int64_t i = some.begin(); i < some.end(); ++i) {
      initial.fill(rows.start + i * rows.step, row);
      slice.row(rows.start + i * rows.step, Access::Write)
          .write(0, std::span(row).subspan(columns.start, columns.size()));
    }
  });
}

void write_layered(const StoredTensor& stored, const Slices& slices) {
  const int64_t width = stored.row_elements();
  stored.for_each_layered([&](std::span<const int64_t> targets, const float* values) {
    for (const auto& slice : slices) {
      const Range columns = slice->columns();
      for (size_t i = 0; i < targets.size(); ++i) {
        if (const RowElements row = slice->row(targets[i], Access::Write); row.first != nullptr)
          row.write(0, {values + i * width + columns.start, static_cast<size_t>(columns.size())});
      }
    }
  });
}

void write_rounded(const StoredTensor& stored, const Slices& slices) {
  stored.read_rounded([&](const Box& window, const float* values) {
    for (const auto& slice : slices)
      slice->write(window, [&](int64_t first, int64_t count, float* to) { std::copy_n(values + first, count, to); });
  });
}

/// Each stored window is read once, for all the slices that have a share of it.
void copy_into(const Store& store, const Slices& slices) {
  std::map<std::string, Slices> by_tensor;
  for (const auto& slice : slices) by_tensor[slice->tensor].push_back(slice);
  std::erase_if(by_tensor, [&](const auto& own) {
    const StoredTensor& tensor = store.tensors.at(own.first);
    if (tensor.is_rounded_on_reading) write_rounded(tensor, own.second);
    return tensor.is_rounded_on_reading;
  });
  std::vector<std::tuple<const StoredSlice*, Box, const Slices*>> tasks, in_turn;
  for (const auto& [name, targets] : by_tensor) {
    const StoredTensor& tensor = store.tensors.at(name);
    for (const auto& target : targets) {
      if (tensor.initial && !target->is_indexed) write_initial(tensor, *tensor.initial, *target);
    }
    for (const StoredSlice& stored : tensor.slices) {
      for (Box& window : windows_of(stored.box, kWindowBytes / stored.array.width))
        (targets[0]->is_indexed ? in_turn : tasks).emplace_back(&stored, std::move(window), &targets);
    }
  }
  const auto copy = [](const auto& task) {
    const auto& [stored, window, targets] = task;
    const Slice::Source source = [from = stored, start = stored->start_of(window)](int64_t first, int64_t count,
                                                                                   float* to) {
      from->read_floats(start + first, count, to);
    };
    for (const auto& target : *targets) target->write(window, source);
    stored->release(window);
  };
  tbb::parallel_for_each(tasks, copy);
  std::ranges::for_each(in_turn, copy);
  for (const auto& [name, targets] : by_tensor) {
    if (store.tensors.at(name).places) write_layered(store.tensors.at(name), targets);
  }
}

void check_new_values(const Parameter& parameter, const std::string& name, const StoredArray& array) {
  constexpr int64_t kAtOnce = 4096;
  const std::string stem = name.starts_with(parameter.name + "/unknown") ? parameter.name + "/unknown" : parameter.name;
  const bool is_slot = name != stem;
  const bool sums_squares = std::ranges::any_of(slots_of(parameter.optimizer), [&](const Slot& slot) {
    return slot.sums_squares && name == stem + "/" + slot.letter;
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
  const bool has_indexed = session.compilation().layout().has_indexed();
  if (has_indexed || !weights.report().initialised.empty() || !weights.report().grown.empty()) session.initialize();
  const std::set<std::string> mapped =
      weights.mode() == Mode::Predict ? map_host_tables(session, weights) : std::set<std::string>{};
  if (has_indexed) prepare_indexed(session, weights);
  session.steps_done = weights.steps_done();
  const std::unique_ptr<Storage> storage = session.storage();
  // Only one of the processes may run out of memory for its rows.
  in_all_processes(session.runtime(), [&] {
    storage->visit([&](const Extent& extent) { return weights.has(extent.tensor) && !mapped.contains(extent.tensor); },
                   [&](const Slices& slices) { copy_into(weights.store(), slices); });
  });
  storage->complete(weights.mode());
}

HostArray read_tensor(DeviceSession& session, const std::string& name) {
  if (const KeyIndex* index = find_keys(session, name)) {
    const Sizes keys = collect(sorted_keys(*index), &NumberedKey::key);
    const auto bytes = std::as_bytes(std::span(keys));
    return {"I64", {std::ssize(keys)}, {bytes.begin(), bytes.end()}};
  }
  HostArray array{"F32", find_tensor(session, name).second};
  if (session.runtime().processes() > 1)
    bad_input(quote(name), "no process has all of it; save a checkpoint, and read that");
  if (const double bytes = 4 * static_cast<double>(product(array.shape)); bytes > static_cast<double>(free_memory())) {
    fail(ErrorKind::NoFit, quote(name),
         "all of it takes {}, and {} are free; look up the rows that you need, or save a checkpoint",
         format_bytes(bytes), format_bytes(free_memory()));
  }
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
    if (find_keys(session, name) != nullptr)
      bad_input(array.place, "keys come only with training or with loaded weights; load a file that has these");
    const auto [parameter, shape] = find_tensor(session, name);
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
