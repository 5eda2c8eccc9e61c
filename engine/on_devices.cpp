#include "engine/on_devices.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "arrays/safetensors.h"
#include "engine/programs.h"
#include "graph/optimizers/gradient_limit.h"
#include "kernels/lookup_rules.h"
#include "run/call_guard.h"
#include "run/common.h"
#include "runtime/processes.h"

namespace shardwright::embedding {
namespace {

/// `values` of the bags go to the start of their places in the batch, and the rest is `padding`.
template <typename T, typename Values>
void fill_input(Batch& batch, int64_t input, int64_t first_row, const FeatureSpec& feature, const Bags& bags,
                const Values& values, T padding) {
  const int64_t per_sample = product(feature.bags);
  for (int64_t bag = 0; bag < bags.count(); ++bag) {
    T* place = batch.row<T>(input, first_row + bag / per_sample) + bag % per_sample * feature.max_ids;
    std::fill(std::copy(values.begin() + bags.starts[bag], values.begin() + bags.starts[bag + 1], place),
              place + feature.max_ids, padding);
  }
}

/// The devices have found that these would not give numbers. It names the largest element that this process has.
[[noreturn]] void refuse_gradients(const std::vector<StoredArray>& gradients, int64_t processes) {
  std::string place = "the gradients";
  std::string found = "they are zero";
  double largest = 0;
  for (const StoredArray& gradient : gradients) {
    const int64_t count = product(gradient.shape);
    for (int64_t i = 0; i < count && !std::isnan(largest); ++i) {
      const double value = gradient.real(i);
      if (std::abs(value) <= largest) continue;
      largest = std::abs(value);
      place = gradient.place;
      found = fmt::format("sample {} has {}", i / (count / gradient.shape[0]),
                          std::isnan(value) ? "NaN" : fmt::format("{:g}", value));
    }
  }
  fail(ErrorKind::Diverged, place,
       "{}{}, and the update would not be finite in float32, so nothing was changed; give other gradients, or go on to "
       "the next batch",
       found, processes > 1 && std::isfinite(largest) ? " here, another process may have larger ones" : "");
}

double most_gain(const FeatureBags& bags) {
  double most = 0;
  for (const Bags& feature : bags.all) {
    float weight = 1;  // A mean's gains are no larger.
    for (const float own : feature.weights) weight = std::max(weight, std::abs(own));
    most = std::max(most, static_cast<double>(weight) * static_cast<double>(feature.longest));
  }
  return most;
}

/// Whether the program's verdict is certain, for gradients whose terms have at most that magnitude together.
bool is_surely_applied(const Model& model, double magnitude, const std::vector<float>& rates) {
  constexpr double kRoomForRounding = 1e3;
  const double rate = rates.empty() ? 0 : std::ranges::max(rates);
  const bool is_any_rate_zero = std::ranges::any_of(rates, [](float own) { return flushed(own) == 0; });
  return !is_any_rate_zero && std::ranges::all_of(model.tables, [&](const Table& table) {
    return magnitude * kRoomForRounding < gradient_limit(table.optimizer, rate);
  });
}

}  // namespace

OnDevices::OnDevices(Spec spec, Compiled compiled, std::shared_ptr<Runtime> runtime)
    : spec_(std::move(spec)),
      compiled_(std::move(compiled)),
      in_use_(compiled_),
      session_(in_use_.internals(), std::move(runtime)) {}

void OnDevices::use(const Compiled& compiled) {
  if (&compiled.internals() == &in_use_.internals()) return;
  session_.switch_to(compiled.internals());
  in_use_ = compiled;
}

const EmittedProgram& OnDevices::program(const std::string& name) {
  if (!prepared_.contains(name)) {
    std::string signature = compiled_.program(name).signature;
    Target target = session_.target();
    target.shares_memory = false;  // The caller may make it a part of another program.
    prepared_[name] = {text_for(compiled_.internals(), name, target), std::move(signature)};
  }
  return prepared_[name];
}

void OnDevices::reserve(const std::vector<std::pair<int64_t, bool>>& ids_and_weights) {
  std::optional<Spec> wider;
  for (size_t f = 0; f < spec_.features.size(); ++f) {
    const auto [ids, weighted] = ids_and_weights[f];
    FeatureSpec feature = spec_.features[f];
    // Doubling keeps the compiles few.
    if (ids > feature.max_ids) feature.max_ids = static_cast<int64_t>(std::bit_ceil(static_cast<std::uint64_t>(ids)));
    feature.weighted = feature.weighted || weighted;
    if (feature != spec_.features[f]) (wider ? *wider : wider.emplace(spec_)).features[f] = feature;
  }
  if (!wider) return;
  compiled_ = widen_engine(*wider, compiled_);
  prepared_.clear();
  spec_ = std::move(*wider);
}

void OnDevices::admit(const FeatureBags& bags, bool may_be_empty) {
  count_samples(session_, bags.samples, may_be_empty);
  Sizes own;
  for (const Bags& feature : bags.all) own.insert(own.end(), {feature.longest, feature.weighted ? 1 : 0});
  const Sizes most = greatest_of_all(session_.runtime(), own);
  std::vector<std::pair<int64_t, bool>> needs;
  for (size_t f = 0; f < bags.all.size(); ++f) needs.emplace_back(most[2 * f], most[2 * f + 1] > 0);
  reserve(needs);
}

Batch OnDevices::pack(const Program& program, const FeatureBags& bags) {
  Batch batch(compiled_.internals().model, program);
  batch.samples = count_samples(session_, bags.samples);
  const int64_t first = own_rows(session_).start;
  int64_t input = 0;
  for (size_t f = 0; f < spec_.features.size(); ++f) {
    const FeatureSpec& feature = spec_.features[f];
    const Bags& own = bags.all[f];
    batch.dtype(input) == DType::Int32 ? fill_input<std::int32_t>(batch, input, first, feature, own, own.ids, -1)
                                       : fill_input<int64_t>(batch, input, first, feature, own, own.ids, -1);
    if (feature.weighted) fill_input<float>(batch, ++input, first, feature, own, own.weights, 0);
    ++input;
  }
  return batch;
}

OnDevices::Lookup OnDevices::begin_lookup(const FeatureBags& bags, bool trains) {
  use(compiled_);
  const Program& program = session_.program(trains ? "lookup" : "predict");
  const Batch batch = pack(program, bags);
  UploadedBatch uploaded = session_.upload_batch(program, &batch);
  Route route{compiled_, {}, bags.samples, batch.samples, most_gain(bags), false, uploaded.step};
  return {std::move(route), trains, &program, session_.launch(std::move(uploaded))};
}

HostArrays OnDevices::finish_lookup(const Lookup& lookup, std::optional<Route>& route) {
  const Model& model = lookup.route.compiled.internals().model;
  const Prediction prediction = session_.read_outputs(*lookup.program, lookup.results);
  HostArrays activations;
  const int64_t first = own_rows(session_).start;
  for (size_t f = 0; f < spec_.features.size(); ++f)
    append_rows(model, model.outputs[f], prediction.outputs[f], {first, first + lookup.route.own_samples},
                activations[spec_.features[f].name]);
  if (!lookup.trains) return activations;
  route = lookup.route;
  for (size_t i = 0; i < lookup.results.size(); ++i) {
    if (lookup.program->results[i].role == Role::Route) route->arrays.push_back(lookup.results[i]);
  }
  return activations;
}

void OnDevices::update(Route& route, const ArrayViews& gradients, std::vector<float> rates) {
  const Compilation& compilation = route.compiled.internals();
  const Model& model = compilation.model;
  std::vector<StoredArray> checked;
  in_all_processes(session_.runtime(), [&] {
    for (const Output& output : model.outputs) {
      const auto found = gradients.find(output.name);
      if (found == gradients.end() || gradients.size() > model.outputs.size()) {
        for (const auto& given : gradients) check_feature_name(spec_, given.first, "the gradients");
        bad_input("the gradients",
                  "that of {} is missing; give one for every activation, with zeros where it is not used",
                  quote(output.name));
      }
      const StoredArray& array =
          checked.emplace_back(stored_array(found->second, "the gradient of " + quote(output.name)));
      Sizes shape = model.graph[output.node].type.shape();
      shape[0] = route.own_samples;
      if (array.shape != shape)
        bad_input(array.place, "it has the shape {}; give that of the activation, {}", format_shape(array.shape),
                  format_shape(shape));
    }
  });

  double magnitude = 0;
  const auto argument = [&](const Port& port) {
    if (port.role == Role::Route) return route.arrays[port.index];
    const StoredArray& gradient = checked[port.index];
    std::vector<float> values(port.type.elements() * session_.devices().size());
    if (route.own_samples > 0) gradient.read_floats(0, product(gradient.shape), values.data());
    magnitude +=
        std::transform_reduce(values.begin(), values.end(), 0.0F, std::plus(), [](float x) { return std::abs(x); });
    return session_.upload(
        port.type, [&](int64_t device) { return &values[(device - session_.devices().start) * port.type.elements()]; });
  };
  use(route.compiled);
  const Program& program = session_.program("update");
  Batch count(model, program);
  count.samples = route.samples;
  session_.set_rates(std::move(rates));
  UploadedBatch uploaded = session_.upload_batch(program, &count, argument);
  uploaded.step = route.on_host;
  const PendingStep step = session_.start(std::move(uploaded));
  if (session_.runtime().processes() == 1 &&
      is_surely_applied(model, magnitude * std::max(route.most_gain, 1.0), session_.rates()))
    return step.trust();
  step.wait({.numbers = [&](std::string_view /*cause*/) {
    route.was_refused = true;
    refuse_gradients(checked, session_.runtime().processes());
  }});
}

}  // namespace shardwright::embedding
