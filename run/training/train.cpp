#include <deque>
#include <utility>

#include "run/rates.h"
#include "run/state/save.h"
#include "run/training/early_stop.h"
#include "run/training/evaluation.h"
#include "run/training/metrics_log.h"
#include "run/training/options.h"
#include "run/training/place.h"
#include "run/training/profile.h"
#include "run/training/saving.h"
#include "runtime/processes.h"
#include "runtime/random_data.h"

namespace shardwright {
namespace {

/// Shuffling more than this takes long enough for a remark.
constexpr int64_t kSlowToShuffleBytes = 256 << 20;
constexpr int64_t kChunksOfAShare = 4;

class Trainer {
 public:
  /// Finds whatever is wrong with the options and the files' columns, before any long work.
  Trainer(const Compilation& compilation, const TrainOptions& options)
      : compilation_(compilation),
        model_(compilation.model),
        options_(options),
        steps_(count_steps(options)),
        shape_(model_, compilation.partitioned.program("train").program),
        feeding_(feeding_for(options, model_, shape_)) {
    if (!options.data.empty()) data_.emplace(model_, shape_.inputs(), options.data, options.text);
    if (options.holdout) data_->holdout = {*options.holdout, model_.seed};
    if (!options.eval.empty()) evaluator_.emplace(compilation, options);
    check_rate_names(model_, options.rates, steps_ != 0);
    std::vector<Path> read = data_ ? paths_of(*data_) : std::vector<Path>{};
    if (evaluator_) std::ranges::copy(evaluator_->paths(), std::back_inserter(read));
    if (options.metrics) check_metrics_file(*options.metrics, read);
    runtime_ = choose_runtime(options.runtime, options.backend, compilation.plan().cluster);
    if (options.runtime) runtime_->open(compilation.devices());
    if (options.profile && runtime_->processes() > 1)
      bad_input("--profile", "it times one process; leave it out, or run all devices in one");
    check_same_run();
    step_ = state_.emplace(model_, options, read, *runtime_).steps_before();
  }

  /// `original` is the plan as the user has it, without the outputs that evaluation adds.
  TrainResult run(const Compilation& original) && {
    const std::optional<Compilation>& other = state_->other_programs(compilation_);
    DeviceSession session(other ? *other : compilation_, runtime_);
    session.allow_out_of_range = options_.allow_out_of_range || !data_;
    result_.ran_on = session.description();
    find_place(session);
    if (options_.profile && done_ >= 1) bad_input("--profile", "there is no step left to time; ask for more steps");
    in_all_processes(*runtime_, [&] { check_and_start_reading(); });
    if (done_ < 1) session.prepare("train");
    state_->start(session, result_);
    if (done_ < 1 && !data_)
      tell(options_.on_message,
           fmt::format("No data was given, so training repeats {} seeded random batches.", kRandomBatches));
    if (options_.metrics && runtime_->process() == 0)
      log_.emplace(*options_.metrics, state_->is_resumed(), model_, result_.ran_on);

    const std::unique_ptr<PeriodicSaves> checkpoints = state_->checkpoints(session, result_);
    checkpoints_ = checkpoints.get();
    try {
      if (must_judge_start(session) && evaluate(session)) save(session, done_ < 1);
      start_ = last_end_ = Clock::now();
      take_steps(session);
      save(session);
      state_->prune();
      feed_.reset();
      if (evaluator_ && !result_.stopped && judged_step_ != step_) evaluate(session);
    } catch (const Error& error) {
      throw Error(error.kind(), error.place(), error.message() + rescue(session, error.kind()));
    } catch (...) {
      if (const std::string outcome = rescue(session, ErrorKind::Internal); !outcome.empty())
        tell(options_.on_message, "The run was broken off" + outcome);
      throw;
    }
    result_.step = session.steps_done;
    if (early_stop_) early_stop_->report(result_);
    result_.tables = session.table_counts();
    result_.step_seconds = median(std::move(step_seconds_));
    if (tally_) result_.data = tally_->report();
    if (judged_step_ != step_) {
      result_.metrics = {};
      result_.eval_data = {};
    }
    if (options_.profile && !result_.stopped) profile(session, original);
    return std::move(result_);
  }

 private:
  void check_same_run() const {
    if (runtime_->processes() == 1) return;
    check_same(
        *runtime_,
        fmt::format(
            "the program {:x} on {} with the seed {}, from {} weights, for {} steps or {} epochs, saving "
            "every {} with {} deltas, and judging {} every {}{}",
            stable_hash(compilation_.stablehlo.at("train")), order_of(data_ ? &*data_ : nullptr, feeding_).text(),
            model_.seed, options_.init ? "given" : "new", steps_.value_or(0), options_.epochs.value_or(0),
            options_.save ? options_.save_every.value_or(0) : -1, options_.deltas.value_or(0),
            evaluator_ ? describe_files(evaluator_->data()) : "nothing", options_.eval_every.value_or(0),
            options_.early_stop ? fmt::format(" until {} misses {} times", *options_.early_stop, options_.patience)
                                : ""));
  }

  /// Learns what the transforms lack, and finds where in the data the run goes on.
  void find_place(DeviceSession& session) {
    if (data_ && runtime_->processes() > 1) {
      feeding_.share = own_rows(session);
      data_->limit_chunks(std::max<int64_t>(feeding_.share->size() / kChunksOfAShare, 16));
    }
    if (data_) {
      Learned& learned = state_->learned;
      learn(model_, options_.data, options_.text, options_.on_message, learned, data_->holdout);
      encoder_.emplace(*data_, learned, shape_, Purpose::Loss, options_.allow_out_of_range);
    }
    session.filled_rows = state_->learned.filled_rows(model_);
    RunPosition& position = state_->position;
    if (options_.save && !is_safetensors_name(*options_.save)) {
      place_.emplace(position, *runtime_, own_rows(session));
      if (const std::string remark = place_->take_up(encoder_ ? &*encoder_ : nullptr, feeding_); !remark.empty())
        tell(options_.on_message, remark);
    }
    feeding_.first_epoch = position.epoch;
    feeding_.first_sample = position.sample;
    if (steps_) feeding_.batches = *steps_ - step_;
    if (position.epoch == 0 && position.sample == 0 && !steps_) steps_on_other_data_ = step_;
    done_ = (steps_ ? step_ >= *steps_ : position.epoch >= feeding_.epochs) ? 1 : 0;
  }

  void take_up_best() {
    std::optional<BestSoFar>& best = state_->position.best;
    if (options_.early_stop) {
      const std::string share = options_.holdout ? fmt::format("a share of {} of ", *options_.holdout) : "";
      early_stop_.emplace(options_, evaluator_->metric_names(), share + describe_files(evaluator_->data()), best);
      if (early_stop_->is_over()) done_ = 1;
    } else if (best && done_ < 1) {
      tell(options_.on_message,
           fmt::format("This run no longer stops early, so its best so far, after step {}, no longer counts.",
                       best->step));
      best.reset();
    }
  }

  void check_and_start_reading() {
    if (options_.save && done_ < 1 && runtime_->process() == 0) check_room_to_save(model_, *options_.save);
    if (evaluator_) evaluator_->prepare(state_->learned);
    take_up_best();
    if (!data_ || done_ >= 1) return;
    // Ids that a short run never gets to are no fault of that run.
    check_first_rows(*encoder_, model_.forward_nodes(), options_.allow_out_of_range, kCorrectOrAllow,
                     steps_ ? *steps_ * model_.batch : kInt64Max);
    if (options_.shuffle && data_->bytes() > kSlowToShuffleBytes)
      tell(options_.on_message, fmt::format("Reading all {} of the data before the first step, to shuffle it.",
                                            format_bytes(static_cast<double>(data_->bytes()))));
    if (!feed_.emplace(*encoder_, feeding_).has_next())
      bad_input(options_.data[0].string(), "there are no samples{}; give data that has some",
                feeding_.first_sample > 0 ? " after those that the run has had" : "");
  }

  /// A step's batch, and where the run stands once it is done.
  struct Turn {
    std::optional<FedBatch> fed;
    int64_t step;
    double done = 0;
    std::optional<PendingStep> pending = {};
  };

  /// Whatever is thrown, the steps that have begun are finished first, and the earliest fault wins.
  void take_steps(DeviceSession& session) {
    try {
      while (done_ < 1 && !result_.stopped) step(session);
    } catch (...) {
      finish_steps(session);
      throw;
    }
    finish_steps(session);
  }

  void finish_steps(DeviceSession& session, size_t left = 0) {
    while (running_.size() > left) {
      const Turn turn = std::move(running_.front());
      running_.pop_front();
      StepResult outcome;
      try {
        outcome = turn.pending->wait(blame(turn.fed));
      } catch (...) {
        // The program has held back those behind it.
        for (const Turn& behind : std::exchange(running_, {})) behind.pending->outcome();
        throw;
      }
      finish(session, turn, outcome);
    }
  }

  bool is_save_due(const Turn& turn) const { return options_.save_every && turn.step % *options_.save_every == 0; }
  bool is_evaluation_due(int64_t step, bool ends_epoch) const {
    if (!evaluator_) return false;
    return options_.eval_every ? step % *options_.eval_every == 0 : (options_.epochs || early_stop_) && ends_epoch;
  }
  bool is_evaluation_due(const Turn& turn) const {
    return is_evaluation_due(turn.step, turn.fed && turn.fed->ends_epoch());
  }
  /// Weights that a run is given compete for the best, and so do those whose evaluation a signal cut short.
  bool must_judge_start(const DeviceSession& session) const {
    if (!early_stop_ || done_ >= 1 || early_stop_->has_judged(session.steps_done)) return false;
    if (step_ == 0 ? options_.init.has_value() : early_stop_->has_forgotten()) return true;
    return step_ > 0 && is_evaluation_due(step_, data_ && state_->position.sample == 0);
  }

  void read_batch(const DeviceSession& session, Turn& turn) {
    if (!data_) {
      fill_randomly(model_, session.steps_begun() % kRandomBatches * model_.batch, model_.batch, RandomIds::AsDeclared,
                    shape_);
    } else {
      const Clock::time_point start = Clock::now();
      turn.fed = feed_->next();
      if (!turn.fed)
        bad_input(options_.data[0].string(), "it has no samples any more; do not change the files during a run");
      result_.input_wait_seconds += seconds_since(start);
    }
    turn.done = steps_ ? static_cast<double>(turn.step) / static_cast<double>(*steps_)
                       : turn.fed->epochs_done / static_cast<double>(options_.epochs.value_or(1));
  }

  /// Begins a step, while the one before may still run. What may fail in one process alone runs through
  /// `in_all_processes`, so all stop at one step, and can save.
  void step(DeviceSession& session) {
    Turn turn{std::nullopt, step_ + std::ssize(running_) + 1};
    std::optional<UploadedBatch> uploaded;
    const auto upload = [&] {
      return session.upload_batch(session.program("train"), turn.fed ? &turn.fed->samples.batch : &shape_);
    };
    if (!running_.empty()) {
      read_batch(session, turn);
      uploaded = upload();
      if (!options_.callbacks_only_watch && (options_.on_step || !options_.rates.empty())) finish_steps(session);
    }
    std::vector<float> rates;
    const Names wishes = in_all_processes(*runtime_, [&] {
      if (unshared_fault_) std::rethrow_exception(unshared_fault_);
      if (options_.should_stop && options_.should_stop()) return "stop";
      rates = rates_at(model_, options_.rates, session.steps_begun());
      if (!uploaded) read_batch(session, turn);
      return "";
    });
    result_.stopped = contains(wishes, "stop");
    if (result_.stopped) return;
    session.set_rates(std::move(rates));
    turn.pending.emplace(session.start(uploaded ? std::move(*uploaded) : upload()));
    const bool goes_on = turn.done < 1 && !is_save_due(turn) && !is_evaluation_due(turn) && session.can_queue();
    running_.push_back(std::move(turn));
    finish_steps(session, goes_on ? 1 : 0);
  }

  void finish(DeviceSession& session, const Turn& turn, const StepResult& outcome) {
    const std::optional<FedBatch>& fed = turn.fed;
    const Batch& batch = fed ? fed->samples.batch : shape_;
    result_.seconds += step_seconds_.emplace_back(seconds_since(std::exchange(last_end_, Clock::now())));

    ++step_;
    record(outcome.loss, outcome.counters, batch.samples);
    if (fed) {
      if (options_.profile && (!timed_ || batch.samples == model_.batch)) timed_ = batch;
      tally_ = fed->tally;
      if (place_) place_->advance(*fed);
    }
    done_ = turn.done;
    try {
      if (!outcome.remark.empty()) tell(options_.on_message, outcome.remark);
      report_progress(session.steps_done);
    } catch (...) {
      if (runtime_->processes() == 1) throw;
      unshared_fault_ = std::current_exception();
    }

    if (is_saving_) return;  // A save has failed, and this step was already running.
    // A run that stops early is judged first, so that its checkpoint says how it fared.
    const bool is_judged = done_ >= 1 || is_evaluation_due(turn);
    const bool is_best = early_stop_ && is_judged && evaluate(session);
    if (is_save_due(turn) || is_best) {
      save(session, done_ < 1);
      last_end_ = Clock::now();
    } else if (checkpoints_ != nullptr) {
      is_saving_ = true;
      checkpoints_->poll();
      is_saving_ = false;
    }
    if (!is_judged) return;
    share_fault();
    if (done_ < 1 && !early_stop_) evaluate(session);
    last_end_ = Clock::now();
  }

  void share_fault() const {
    in_all_processes(*runtime_, [&] {
      if (unshared_fault_) std::rethrow_exception(unshared_fault_);
    });
  }

  /// Random batches may have any ids, so only data's are refused.
  Blame blame(const std::optional<FedBatch>& fed) const {
    return {[&](int64_t count) { refuse_out_of_range(model_.forward_nodes(), *data_, fed->samples, count); },
            [&](std::string_view cause) {
              fail(ErrorKind::Diverged, fmt::format("step {}", step_ + 1),
                   "{}, so the step changed nothing and training stopped; lower the learning rate{}", cause,
                   fed ? ", or look for NaN and very large values " + describe_span(*data_, fed->samples) : "");
            }};
  }

  void save(DeviceSession& session, bool goes_on = false) {
    is_saving_ = true;
    if (place_) place_->settle();
    state_->save(session, checkpoints_, goes_on, result_);
    is_saving_ = false;
  }

  /// Saves the finished steps of a run that has failed. Returns what became of them, as the end of a message.
  std::string rescue(DeviceSession& session, ErrorKind cause) {
    feed_.reset();
    if (!options_.save || result_.losses.empty()) return "";
    if (const std::optional<BestSoFar>& best = state_->position.best; best && !place_ && !is_saving_)
      return fmt::format(". The best weights, of step {}, are saved in {}.", best->step, options_.save->string());
    // Weights that were about to diverge must not push out the sound ones.
    const bool may_be_unsound = cause == ErrorKind::Diverged;
    if (may_be_unsound) state_->spare_earlier_file();
    std::optional<Path> earlier;
    std::string lost;
    try {
      // Processes that have lost each other cannot save.
      if (is_saving_ || (runtime_->processes() > 1 && (session.is_in_step() || cause == ErrorKind::Backend))) {
        lost = ".";
      } else {
        is_saving_ = true;
        if (checkpoints_ != nullptr) checkpoints_->finish();
        earlier = result_.saved;
        save(session);
        if (!may_be_unsound) state_->prune();
      }
    } catch (const std::exception& error) {
      if (is_saving_) lost = fmt::format(". Saving failed too: {}.", error.what());
    }
    if (!lost.empty())
      return lost + (result_.saved ? fmt::format(" The last checkpoint is {}.", result_.saved->string())
                                   : " Nothing was saved.");
    std::string text = fmt::format(". All up to step {} is saved in {}{}.", step_, result_.saved->string(),
                                   place_ ? ", and --resume goes on from there" : "");
    if (may_be_unsound && place_ && earlier && earlier != result_.saved)
      text += fmt::format(" If those weights have grown too large, remove that checkpoint to go on from {}.",
                          earlier->string());
    return text;
  }

  void report_progress(int64_t steps_done) {
    const double seconds = seconds_since(start_), steps = static_cast<double>(result_.losses.size());
    const double steps_left = static_cast<double>(step_ - steps_on_other_data_) * (1 - done_) / done_;
    const Progress progress{
        step_, steps_, result_.samples, result_.losses.back(), seconds, steps_left * seconds / steps, done_};
    if (log_) log_->add(steps_done, progress);
    if (options_.on_step) options_.on_step(progress);
  }

  void record(double loss, const Counters& counters, int64_t samples) {
    result_.losses.push_back(loss);
    result_.samples += samples;
    result_.out_of_range += counters.out_of_range;
    for (const Sizes* rounds : {&counters.lookup_rounds, &counters.update_rounds}) {
      for (const int64_t count : *rounds) result_.most_rounds = std::max(result_.most_rounds, count);
    }
  }

  /// Tells whether the weights are the best so far.
  bool evaluate(DeviceSession& session) {
    evaluator_->evaluate(session, result_, /*may_stop=*/!early_stop_ || done_ < 1);
    if (result_.stopped) return false;
    judged_step_ = step_;
    in_all_processes(*runtime_, [&] {
      if (log_) log_->add(session.steps_done, result_.metrics);
      if (options_.on_eval) options_.on_eval(step_, result_.metrics);
    });
    const bool is_best = early_stop_ && early_stop_->note(session.steps_done, result_.metrics);
    if (early_stop_ && early_stop_->is_over()) done_ = 1;
    return is_best;
  }

  void profile(DeviceSession& session, Compilation measured) {
    tell(options_.on_message, "Timing the parts of a step, one by one.");
    measured.provenance.measured = time_parts(session, timed_.value_or(shape_));
    if (const Cluster& cluster = measured.plan().cluster;
        !cluster.chip.is_cpu() && runtime_->traits().platform == "cpu") {
      tell(options_.on_message,
           Remark::warning(fmt::format("times on {} say nothing of the predictions, which are for {}", result_.ran_on,
                                       cluster.name())));
    }
    result_.profiled.emplace(std::make_shared<const Compilation>(std::move(measured)));
  }

  const Compilation& compilation_;
  const Model& model_;
  const TrainOptions& options_;
  std::optional<int64_t> steps_;
  Batch shape_;  ///< It also holds the random batches.
  FeedOptions feeding_;
  std::optional<Batch> timed_;
  std::shared_ptr<Runtime> runtime_;
  std::optional<RunState> state_;
  PeriodicSaves* checkpoints_ = nullptr;  ///< They end with the session.
  int64_t step_ = 0;                      ///< From the run's start.
  int64_t steps_on_other_data_ = 0;
  std::optional<int64_t> judged_step_;  ///< That of the result's metrics.
  double done_ = 0;
  bool is_saving_ = false;  ///< It stays set where that fails.
  /// Of reporting a step. The others hear of it when the processes next talk anyway.
  std::exception_ptr unshared_fault_;
  std::optional<PlaceKeeper> place_;  ///< Where checkpoints are written.
  std::optional<Dataset> data_;
  std::optional<Encoder> encoder_;
  std::optional<Evaluator> evaluator_;
  std::optional<EarlyStop> early_stop_;
  std::optional<Feed> feed_;
  std::shared_ptr<const Tally> tally_;
  std::optional<MetricsLog> log_;
  std::deque<Turn> running_;
  Clock::time_point start_;
  Clock::time_point last_end_;
  std::vector<double> step_seconds_;
  TrainResult result_;
};

}  // namespace

TrainResult train(const Compiled& compiled, const TrainOptions& given) {
  const TrainOptions options = settled(given);
  const Compilation& compilation = compiled.internals();
  check_trains(compilation.model);
  if (options.eval.empty()) return Trainer(compilation, options).run(compilation);
  const Compilation judged = compile_for_evaluation(compilation);
  return Trainer(judged, options).run(compilation);
}

}  // namespace shardwright
