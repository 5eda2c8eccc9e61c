#include "shardwright/session.h"

#include <atomic>

#include "run/call_guard.h"
#include "run/column_reader.h"
#include "run/rates.h"
#include "run/state/save.h"
#include "run/state/state_access.h"
#include "run/state/warm_start.h"
#include "run/step_queue.h"
#include "runtime/processes.h"
#include "support/interrupt.h"

namespace shardwright {
namespace {

/// From a caller's columns to the batches of one program.
class BatchReader {
 public:
  BatchReader(const Compilation& compilation, const std::string& program, const Learned& learned,
              bool allow_out_of_range, MessageHandler on_message)
      : trains_(program == "train"),
        batch_(compilation.model, compilation.partitioned.program(program).program),
        columns_(compilation.model, batch_, learned, trains_ ? Purpose::Loss : Purpose::Outputs, allow_out_of_range,
                 std::move(on_message)) {}

  Samples read(const BatchColumns& columns) { return columns_.read(columns); }

  /// A batch with those of `samples` as this process's share. It lasts until the next call.
  const Batch& cut(DeviceSession& session, const Samples& samples, Range rows) {
    batch_.samples = count_samples(session, rows.size(), /*may_be_empty=*/!trains_);
    if (rows.size() > 0) batch_.copy_rows(samples.batch, rows.start, rows.size(), own_rows(session).start);
    return batch_;
  }

 private:
  bool trains_;
  Batch batch_;
  ColumnReader columns_;
};

Compiled suited_to(const Compiled& compiled, const WeightFile* weights) {
  std::optional<Compilation> adjusted;
  if (weights != nullptr) adjusted = suited_to_weights(compiled.internals(), *weights);
  return adjusted ? Compiled(std::make_shared<const Compilation>(std::move(*adjusted))) : compiled;
}

}  // namespace

class Session::State {
 public:
  State(const Compiled& given, const SessionOptions& options, const WeightFile* weights)
      : compiled(suited_to(given, weights)),
        model(compiled.internals().model),
        devices(compiled.internals(),
                choose_runtime(options.runtime, options.backend, compiled.internals().plan().cluster)),
        on_message(options.on_message) {
    devices.allow_out_of_range = options.allow_out_of_range;
    if (weights != nullptr) learned = learned_of(*weights, model, options.on_message);
    if (weights != nullptr && !options.learn_from.empty())
      check_may_learn(*weights, model, learned, options.on_message);
    if (!options.learn_from.empty()) learn(model, options.learn_from, {}, options.on_message, learned);
    devices.filled_rows = learned.filled_rows(model);
    if (weights == nullptr) {
      devices.initialize();
      return;
    }
    load_weights(devices, *weights);
    ftrl.add(model, *weights);
    ftrl.apply(devices);
    tell(options.on_message, weights->describe());
  }

  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() {
    try {
      try {
        settle();
      } catch (const Error& error) {
        tell(on_message,
             Remark::warning(fmt::format("a step was refused, and nobody read its loss: {}", error.what())));
      }
    } catch (...) {
      steps.give_up();
    }
  }

  /// Before a call that needs the queued steps to be over.
  void settle(size_t left = 0) {
    steps.wait(left);
    steps.report();
    if (left == 0) is_behind = false;
  }

  /// For the counts, which never fail. Any failure is left for the next call.
  void catch_up() {
    if (!is_behind || calls.has_this_thread()) return;
    const OneAtATime call(calls);
    steps.wait();
    is_behind = false;
  }

  std::shared_ptr<StepOutcome> begin_step(const BatchColumns& batch, const std::map<std::string, double>& rates) {
    check_trains(model);
    RateFunctions functions;
    for (const auto& [name, rate] : rates) functions[name] = [rate = rate](int64_t /*steps_done*/) { return rate; };
    for (const std::string& name : model.rates) {
      if (!rates.contains(name))
        bad_input("rates", "the learning rate {} is given at run time; pass its value", quote(name));
    }
    check_rate_names(model, functions, true);
    devices.set_rates(rates_at(model, functions, devices.steps_begun()));
    if (ftrl.is_waiting()) settle();
    ftrl.apply(devices);
    const auto [reader, samples] = read("train", batch);
    settle(devices.can_queue() ? 1 : 0);
    return steps.add(devices.start(reader.cut(devices, samples, {0, samples.batch.samples})));
  }

  /// A fault in one process's columns is thrown in all.
  std::pair<BatchReader&, Samples> read(const std::string& program, const BatchColumns& columns) {
    if (!readers_.contains(program)) check_learned(program);
    BatchReader& reader =
        readers_.try_emplace(program, devices.compilation(), program, learned, devices.allow_out_of_range, on_message)
            .first->second;
    std::optional<Samples> samples;
    in_all_processes(devices.runtime(), [&] { samples = reader.read(columns); });
    return {reader, std::move(*samples)};
  }

  Compiled compiled;
  const Model& model;
  DeviceSession devices;
  MessageHandler on_message;
  Learned learned;
  FtrlStart ftrl;
  Saver saver;
  std::atomic<int64_t> out_of_range = 0;
  CallQueue calls;
  std::atomic<bool> is_behind = false;  ///< Steps may have been submitted that are not yet counted.
  StepQueue steps{[this](const StepResult& result) {
    ftrl.note_step();
    out_of_range += result.counters.out_of_range;
    if (!result.remark.empty()) tell(on_message, result.remark);
  }};

 private:
  void check_learned(const std::string& program) const {
    const Batch shape(model, devices.compilation().partitioned.program(program).program);
    for (const int64_t input : shape.inputs()) {
      if (!learned.lacks(model, input)) continue;
      bad_input("",
                "the input {} needs a vocabulary, buckets or moments; give the session training data as learn_from, "
                "or weights that have them as init",
                quote(model.inputs[input].name));
    }
  }

  std::map<std::string, BatchReader> readers_;
};

Session::Session(const Compiled& compiled, const SessionOptions& options) {
  const Model& model = compiled.internals().model;
  const auto weights = options.init ? std::make_unique<WeightFile>(*options.init, model, model.mode()) : nullptr;
  state_ = std::make_shared<State>(compiled, options, weights.get());
}

Session::Session(Session&& other) noexcept = default;
Session& Session::operator=(Session&& other) noexcept = default;
Session::~Session() = default;

double Session::train(const BatchColumns& batch, const std::map<std::string, double>& rates) {
  const OneAtATime call(state_->calls);
  const std::shared_ptr<StepOutcome> outcome = state_->begin_step(batch, rates);
  outcome->was_reported = true;
  state_->settle();
  return outcome->get();
}

PendingLoss Session::submit(const BatchColumns& batch, const std::map<std::string, double>& rates) {
  const OneAtATime call(state_->calls);
  const std::shared_ptr<StepOutcome> outcome = state_->begin_step(batch, rates);
  state_->is_behind = true;
  // Processes must wait for their steps at the same points, whichever of them reads a loss.
  if (state_->devices.runtime().processes() > 1) state_->steps.wait();
  return PendingLoss([outcome, session = std::weak_ptr(state_)] {
    const std::shared_ptr<State> state = session.lock();
    if (!state) return outcome->get();
    const OneAtATime own_call(state->calls);
    state->steps.wait_for(*outcome);
    return outcome->get();
  });
}

HostArrays Session::predict(const BatchColumns& samples) {
  const OneAtATime call(state_->calls);
  state_->settle();
  DeviceSession& devices = state_->devices;
  const Model& model = state_->model;
  output_columns(model);
  const auto [reader, all] = state_->read("predict", samples);
  const Range own = own_rows(devices);
  const int64_t count = all.batch.samples;
  const int64_t at_once = devices.runtime().processes() == 1 ? own.size() : std::max<int64_t>(count, 1);

  HostArrays outputs;
  for (int64_t first = 0; first == 0 || first < count; first += at_once) {
    allow_interrupt();
    const Range rows{first, std::min(first + at_once, count)};
    const Prediction prediction = devices.predict(reader.cut(devices, all, rows));
    devices.check_ids(prediction.counters);
    state_->out_of_range += prediction.counters.out_of_range;
    for (size_t i = 0; i < model.outputs.size(); ++i)
      append_rows(model, model.outputs[i], prediction.outputs[i], {own.start, own.start + rows.size()},
                  outputs[model.outputs[i].name]);
  }
  in_all_processes(devices.runtime(), [&] { check_scores(outputs, count); });
  return outputs;
}

HostArray Session::weights(const std::string& name) {
  const OneAtATime call(state_->calls);
  state_->settle();
  return read_tensor(state_->devices, name);
}

void Session::set_weights(const std::string& name, const ArrayView& values) {
  const OneAtATime call(state_->calls);
  state_->settle();
  write_tensor(state_->devices, name, values);
  state_->ftrl.add(state_->model, name, values);
  state_->ftrl.apply(state_->devices);
}

Path Session::save(const Path& path, std::optional<int64_t> keep) {
  const OneAtATime call(state_->calls);
  state_->settle();
  return state_->saver.save(state_->devices, path, attachments_of(state_->model, state_->learned), keep);
}

int64_t Session::steps_done() const {
  state_->catch_up();
  return state_->devices.steps_done;
}

TableCounts Session::table_counts() const {
  const OneAtATime call(state_->calls);
  state_->steps.wait();
  return state_->devices.table_counts();
}

int64_t Session::out_of_range() const {
  state_->catch_up();
  return state_->out_of_range;
}

}  // namespace shardwright
