// The order of an engine's calls, and its claim on the devices.

#include "shardwright/engine.h"

#include <atomic>
#include <mutex>

#include "driver/options.h"
#include "engine/on_devices.h"
#include "engine/programs.h"
#include "engine/serving.h"
#include "run/call_guard.h"
#include "run/rates.h"
#include "run/state/save.h"
#include "run/state/state_access.h"
#include "runtime/processes.h"

namespace shardwright::embedding {
namespace {

/// Held for as long as an engine has these devices. Every plan starts at a runtime's first device.
std::shared_ptr<void> claim_devices(const Runtime& runtime) {
  static std::mutex mutex;
  static std::map<std::string, std::weak_ptr<void>> claims;
  const std::string identity = runtime.traits().identity;
  const std::scoped_lock lock(mutex);
  std::weak_ptr<void>& claim = claims[identity];
  if (!claim.expired()) {
    fail(ErrorKind::OutOfOrder, "",
         "another engine has these devices, and its plan counts on their memory; destroy or close it first, or give "
         "one engine all the features");
  }
  std::shared_ptr<void> own = std::make_shared<char>();
  claim = own;
  return own;
}

}  // namespace

class Engine::State {
 public:
  State(SerializedConfig config, const EngineOptions& given) : spec(config.json), model(spec.model(1)), options(given) {
    for (size_t i = 0; i < config.rates.size(); ++i) rates[std::to_string(i)] = std::move(config.rates[i]);
    if (options.plan.plan || options.plan.stats || options.plan.batch || options.plan.predict_only)
      bad_input("",
                "an engine takes no plan file, statistics, batch or mode among its options; give the batch to build");
    for (const Exchange on_trial : requested_by(options.plan))
      bad_input(to_string(on_trial), "an engine cannot use it; compile a whole model instead");
    if (options.backend == "none" && !options.runtime) return;
    check_rate_names(model, rates, true);
    cluster = choose_cluster(options.plan, parse_cluster("v5e:2x4", ""));
    runtime = choose_runtime(options.runtime, options.backend, *cluster);
    claim = claim_devices(*runtime);
  }

  void need_devices(std::string_view call) const {
    if (runtime) return;
    fail(ErrorKind::OutOfOrder, std::string(call),
         "this engine has no devices; give it a back end, or serve with load and lookup");
  }

  OnDevices& built(std::string_view call) {
    need_devices(call);
    if (!devices)
      fail(ErrorKind::OutOfOrder, std::string(call), "the engine is not built; call build with the global batch first");
    return *devices;
  }

  /// Refuses a call that would come between the halves of a step.
  OnDevices& at_rest(std::string_view call) {
    OnDevices& own = built(call);
    if (queued) fail(ErrorKind::OutOfOrder, std::string(call), "a batch is waiting; call dequeue first, or discard");
    if (route && route->was_refused) route.reset();
    if (route) {
      fail(ErrorKind::OutOfOrder, std::string(call),
           "the last batch was for training, and has no gradients yet; call apply_gradients first, or discard");
    }
    return own;
  }

  /// An engine without devices is alone.
  void in_all(const std::function<void()>& work) const { runtime ? in_all_processes(*runtime, work) : work(); }

  FeatureBags admit(const Features& features, const ArrayViews& weights, bool may_be_empty = true) {
    FeatureBags bags;
    in_all([&] { bags = read_bags(spec, model.tables, features, weights, options.allow_out_of_range); });
    if (devices) devices->admit(bags, may_be_empty);
    out_of_range += bags.out_of_range;
    return bags;
  }

  /// The state is given up, since tables whose counts differ may need arenas of their own.
  void start_adam_at(AdamStarts starts) {
    Spec own = devices->spec();
    own.adam_starts = std::move(starts);
    Compiled compiled = widen_engine(own, devices->compiled());
    devices.emplace(std::move(own), std::move(compiled), runtime);
  }

  /// Refuses a NaN.
  HostArrays checked(HostArrays activations, int64_t samples) const {
    in_all([&] { check_scores(activations, samples); });
    return activations;
  }

  Spec spec;
  Model model;  ///< For its tables and rates.
  EngineOptions options;
  RateFunctions rates;
  std::optional<Cluster> cluster;
  std::shared_ptr<void> claim;
  std::shared_ptr<Runtime> runtime;
  std::optional<OnDevices> devices;
  std::unique_ptr<StoredTables> stored;  ///< Without devices.
  std::optional<OnDevices::Lookup> queued;
  std::optional<OnDevices::Route> route;
  Saver saver;
  std::atomic<int64_t> out_of_range = 0;
  CallQueue calls;
};

Engine::Engine(SerializedConfig config, const EngineOptions& options)
    : state_(std::make_unique<State>(std::move(config), options)) {}
Engine::Engine(Engine&& other) noexcept = default;
Engine& Engine::operator=(Engine&& other) noexcept = default;
Engine::~Engine() = default;

void Engine::build(std::optional<int64_t> batch) {
  State& state = *state_;
  const OneAtATime call(state.calls);
  state.need_devices("build");
  if (state.devices)
    fail(ErrorKind::OutOfOrder, "build", "the engine is built already; for another batch, save it and load a new one");
  if (!batch && !state.spec.batch) bad_input("build", "the batch is not known; give the global batch");
  if (batch && state.spec.batch && batch != state.spec.batch)
    bad_input("build", "the batch is {}, and an output_shape starts with {}; make them equal", *batch,
              *state.spec.batch);
  const Compiled compiled =
      plan_engine(state.spec, batch ? *batch : *state.spec.batch, *state.cluster, state.options.plan);
  try {
    state.devices.emplace(state.spec, compiled, state.runtime).session().initialize();
  } catch (...) {
    state.devices.reset();
    throw;
  }
}

Compiled Engine::compiled() const {
  const OneAtATime call(state_->calls);
  return state_->built("compiled").compiled();
}

void Engine::enqueue(const Features& features, const ArrayViews& weights, bool training) {
  const OneAtATime call(state_->calls);
  OnDevices& devices = state_->at_rest("enqueue");
  if (training && !state_->model.loss)
    bad_input("enqueue", "no table has an optimizer; give one, or enqueue without training");
  state_->queued = devices.begin_lookup(state_->admit(features, weights, /*may_be_empty=*/false), training);
}

HostArrays Engine::dequeue() {
  const OneAtATime call(state_->calls);
  OnDevices& devices = state_->built("dequeue");
  if (!state_->queued) fail(ErrorKind::OutOfOrder, "dequeue", "no batch is waiting; call enqueue first");
  std::optional<OnDevices::Route> route;
  HostArrays activations = devices.finish_lookup(*state_->queued, route);
  activations = state_->checked(std::move(activations), std::exchange(state_->queued, {})->route.own_samples);
  state_->route = std::move(route);
  return activations;
}

void Engine::apply_gradients(const ArrayViews& gradients) {
  const OneAtATime call(state_->calls);
  OnDevices& devices = state_->built("apply_gradients");
  if (!state_->route) {
    fail(ErrorKind::OutOfOrder, "apply_gradients", "no activations wait for gradients; {}",
         state_->queued && state_->queued->trains ? "call dequeue first"
                                                  : "call enqueue for training, and then dequeue");
  }
  devices.update(*state_->route, gradients, rates_at(state_->model, state_->rates, devices.session().steps_done));
  state_->route.reset();
}

void Engine::discard() {
  const OneAtATime call(state_->calls);
  state_->queued.reset();
  state_->route.reset();
}

HostArrays Engine::lookup(const Features& features, const ArrayViews& weights) {
  const OneAtATime call(state_->calls);
  if (state_->runtime) {
    OnDevices& devices = state_->built("lookup");
    const FeatureBags bags = state_->admit(features, weights);
    std::optional<OnDevices::Route> none;
    return state_->checked(devices.finish_lookup(devices.begin_lookup(bags, false), none), bags.samples);
  }
  if (!state_->stored)
    fail(ErrorKind::OutOfOrder, "lookup", "the engine has no tables yet; call load with a checkpoint first");
  const FeatureBags bags = state_->admit(features, weights);
  return state_->checked(state_->stored->look_up(state_->spec, bags), bags.samples);
}

HostArray Engine::weights(const std::string& name) {
  const OneAtATime call(state_->calls);
  return read_tensor(state_->built("weights").session(), name);
}

void Engine::set_weights(const std::string& name, const ArrayView& values) {
  const OneAtATime call(state_->calls);
  write_tensor(state_->at_rest("set_weights").session(), name, values);
}

Path Engine::save(const Path& path, std::optional<int64_t> keep) {
  const OneAtATime call(state_->calls);
  DeviceSession& session = state_->built("save").session();
  return state_->saver.save(session, path, attachments_of_tables(session.compilation().model), keep);
}

LoadReport Engine::load(const WeightOptions& weights) {
  const OneAtATime call(state_->calls);
  if (!state_->runtime) {
    state_->stored = std::make_unique<StoredTables>(weights, state_->model);
    return state_->stored->report();
  }
  const OnDevices& devices = state_->at_rest("load");
  const WeightFile file(weights, state_->model, state_->model.mode());
  if (AdamStarts starts = adam_starts_for(state_->model, file); starts != devices.spec().adam_starts) {
    file.check_finite();
    state_->start_adam_at(std::move(starts));
  }
  load_weights(state_->devices->session(), file);
  return file.report();
}

void Engine::forget_load() {
  const OneAtATime call(state_->calls);
  if (!state_->at_rest("forget_load").spec().adam_starts.empty()) state_->start_adam_at({});
}

int64_t Engine::steps_done() const { return state_->devices ? state_->devices->session().steps_done : 0; }

TableCounts Engine::table_counts() const {
  const OneAtATime call(state_->calls);
  return state_->built("table_counts").session().table_counts();
}

int64_t Engine::out_of_range() const { return state_->out_of_range; }

void Engine::reserve(const std::map<std::string, int64_t>& ids, const Names& weighted) {
  const OneAtATime call(state_->calls);
  OnDevices& devices = state_->built("reserve");
  const std::set<std::string> with_weights(weighted.begin(), weighted.end());
  std::vector<std::pair<int64_t, bool>> needs;
  for (const FeatureSpec& feature : state_->spec.features)
    needs.emplace_back(ids.contains(feature.name) ? ids.at(feature.name) : 0, with_weights.contains(feature.name));
  devices.reserve(needs);
}

EmittedProgram Engine::program(const std::string& name) const {
  const OneAtATime call(state_->calls);
  return state_->built("program").program(name);
}

void Engine::swap_state(DeviceState& state) {
  const OneAtATime call(state_->calls);
  DeviceSession& session = state_->at_rest("swap_state").session();
  for (const Table& table : session.compilation().model.tables) {
    if (table.is_indexed())
      bad_input("the table " + quote(table.name),
                "it is keyed or in host memory, so the host must see each batch before the step; use "
                "enqueue and dequeue, or give it rows on the devices");
  }
  if (state.buffers.empty()) state.buffers.assign(session.state().size(), Handles(session.devices().size()));
  const auto suits = [&](const Handles& handles) { return std::ssize(handles) == session.devices().size(); };
  if (state.buffers.size() != session.state().size() || !std::ranges::all_of(state.buffers, suits))
    bad_input("swap_state", "this state is another engine's");
  std::swap(state.buffers, session.state());
  std::swap(state.steps_done, session.steps_done);
  state.constants = session.constants();
}

}  // namespace shardwright::embedding
