#include <chrono>
#include <cmath>
#include <fstream>

#include "run/evaluation.h"
#include "run/rates.h"
#include "runtime/random_data.h"
#include "runtime/weights.h"
#include "support/json.h"

namespace shardwright {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int64_t kDefaultRandomSteps = 20;
/// Random batches repeat, so that there is something to learn.
constexpr int64_t kRandomBatches = 8;
constexpr int64_t kShuffledSamples = 1 << 18;
constexpr int64_t kShuffledBytes = 64 << 20;
constexpr int64_t kMetricsFormat = 1;

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

double median(std::vector<double> values) {
  if (values.empty()) return 0;
  std::sort(values.begin(), values.end());
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

/// Nothing where only the data can tell.
std::optional<int64_t> count_steps(const TrainOptions& options) {
  if (options.steps && options.epochs) bad_input("--steps", "it cannot be combined with --epochs; give one of them");
  const int64_t asked = options.steps.value_or(options.epochs.value_or(1));
  const int64_t steps =
      options.steps || !options.data.empty() ? asked : product({std::max<int64_t>(asked, 0), kRandomBatches});
  if (asked < 0 || steps > kInt32Max)
    bad_input(options.steps ? "--steps" : "--epochs", "it is {}; ask for 0 to {} steps", asked, kInt32Max);
  if (options.steps || steps == 0) return steps;
  if (!options.data.empty()) return std::nullopt;
  return options.epochs ? steps : kDefaultRandomSteps;
}

class Trainer {
 public:
  /// Finds whatever is wrong with the options and the files' columns, before any long work.
  Trainer(const Compilation& compilation, const TrainOptions& options)
      : compilation_(compilation),
        model_(compilation.model),
        options_(options),
        steps_(count_steps(options)),
        shape_(model_, compilation.partitioned.program("train").program) {
    if (!options.data.empty()) data_.emplace(model_, shape_.inputs(), options.data, options.text);
    if (!options.eval.empty()) evaluator_.emplace(compilation, options);
    if (options.shuffle_buffer.value_or(1) < 1)
      bad_input("--shuffle-buffer", "it is {}; give a number of samples above 0", *options.shuffle_buffer);
    check_rate_names(model_, options, steps_ != 0);
    if (options.init) {
      weights_.emplace(*options.init, model_, Mode::Train);
      learned_ = read_learned(weights_->transforms(), weights_->place(), model_);
    }
    check_outputs();
  }

  TrainResult run() && {
    const Backend backend = find_backend(options_.backend, compilation_.plan().cluster);
    result_.ran_on = describe_devices(backend, compilation_.devices());
    Session session(compilation_, backend);
    if (data_) start_feed();
    if (evaluator_) evaluator_->prepare(learned_);
    if (steps_ != 0) session.prepare("train");
    if (weights_) {
      weights_->load_into(session);
      tell(options_.on_message, weights_->describe());
    } else {
      session.initialize();
    }
    if (steps_ != 0 && !data_)
      tell(options_.on_message,
           fmt::format("No data was given, so training repeats {} seeded random batches.", kRandomBatches));
    if (options_.metrics) metrics_.open(*options_.metrics);
    log({{"format", kMetricsFormat}, {"model", model_.name}, {"batch", model_.batch}, {"ran_on", result_.ran_on}});

    start_ = Clock::now();
    for (bool goes_on = steps_ != 0; goes_on;) goes_on = step(session);
    feed_.reset();
    result_.step_seconds = median(std::move(step_seconds_));
    if (tally_) result_.data = tally_->report();
    // A bad row among the held-out ones must not cost the weights.
    if (options_.save) save_weights(session, *options_.save, learned_.json());
    if (evaluator_) evaluate(session);
    return std::move(result_);
  }

 private:
  void check_outputs() const {
    std::vector<Path> read = data_ ? paths_of(*data_) : std::vector<Path>{};
    if (evaluator_) std::ranges::copy(paths_of(evaluator_->data()), std::back_inserter(read));
    if (options_.save) {
      if (lower_case(options_.save->extension().string()) != ".safetensors")
        bad_input(options_.save->string(), "this release writes safetensors files only; end the name in .safetensors");
      check_output_file(*options_.save, read);
    }
    if (!options_.metrics) return;
    if (lower_case(options_.metrics->extension().string()) != ".jsonl")
      bad_input(options_.metrics->string(), "it gets lines of JSON; end the name in .jsonl");
    check_output_file(*options_.metrics, read);
    if (std::error_code ignored; options_.metrics->has_parent_path())
      std::filesystem::create_directories(options_.metrics->parent_path(), ignored);
  }

  void start_feed() {
    const Sizes& inputs = shape_.inputs();
    if (weights_ && std::ranges::any_of(inputs, [&](int64_t input) { return learned_.lacks(model_, input); }))
      tell(options_.on_message, fmt::format("{} lacks vocabularies, buckets or moments that the model needs. They are "
                                            "learned anew, and may not suit its weights.",
                                            weights_->place()));
    learn(model_, options_.data, options_.text, options_.on_message, learned_);
    FeedOptions feeding{.epochs = options_.steps ? kInt64Max : options_.epochs.value_or(1), .seed = model_.seed};
    if (options_.shuffle)
      feeding.shuffle_buffer = options_.shuffle_buffer.value_or(
          std::clamp<int64_t>(kShuffledBytes / shape_.row_bytes(), 2, kShuffledSamples));
    if (steps_ != 0 &&
        !feed_.emplace(encoder_.emplace(*data_, learned_, shape_, options_.allow_out_of_range), feeding).has_next())
      bad_input(options_.data[0].string(), "there are no samples; give data that has some");
  }

  /// Tells whether another follows.
  bool step(Session& session) {
    if (!data_)
      fill_randomly(model_, session.steps_done % kRandomBatches * model_.batch, model_.batch, RandomIds::AsDeclared,
                    shape_);
    session.rates = rates_at(model_, options_, session.steps_done);
    const Clock::time_point start = Clock::now();
    const std::optional<FedBatch> fed = data_ ? feed_->next() : std::nullopt;
    if (data_ && !fed)
      bad_input(options_.data[0].string(), "it has no samples any more; do not change the files during a run");
    result_.input_wait_seconds += seconds_since(start);
    const Batch& batch = fed ? fed->samples.batch : shape_;
    const auto [loss, counters] = session.train(batch);
    result_.seconds += step_seconds_.emplace_back(seconds_since(start));

    const int64_t step = std::ssize(step_seconds_);
    if (fed && counters.out_of_range > 0 && !options_.allow_out_of_range)
      refuse_out_of_range(model_.forward_nodes(), *data_, fed->samples, counters.out_of_range);
    if (!std::isfinite(loss)) {
      fail(ErrorKind::Diverged, fmt::format("step {}", step),
           "the loss is {}, so training stopped and nothing was saved; lower the learning rate{}",
           std::isnan(loss) ? "NaN" : "infinite",
           fed ? ", or look for NaN and very large values " + describe_span(*data_, fed->samples) : "");
    }
    record(loss, counters, batch.samples);
    if (fed) tally_ = fed->tally;

    const double done = steps_ ? static_cast<double>(step) / static_cast<double>(*steps_)
                               : fed->epochs_done / static_cast<double>(options_.epochs.value_or(1));
    const Progress progress{step, steps_, result_.samples, loss, seconds_since(start_), done};
    log({{"step", session.steps_done}, {"samples", progress.samples}, {"loss", loss}, {"seconds", progress.seconds}});
    if (options_.on_step) options_.on_step(progress);
    const bool is_due =
        options_.eval_every ? step % *options_.eval_every == 0 : options_.epochs && fed && fed->ends_epoch;
    if (evaluator_ && is_due && done < 1) evaluate(session);
    return done < 1;
  }

  void record(double loss, const Counters& counters, int64_t samples) {
    result_.losses.push_back(loss);
    result_.samples += samples;
    result_.out_of_range += counters.out_of_range;
    for (const Sizes* rounds : {&counters.lookup_rounds, &counters.update_rounds}) {
      for (const int64_t count : *rounds) result_.most_rounds = std::max(result_.most_rounds, count);
    }
  }

  void evaluate(Session& session) {
    evaluator_->evaluate(session, result_);
    Json metrics = Json::object();
    for (const auto& [name, value] : result_.metrics) metrics[name] = value;
    log({{"step", session.steps_done}, {"metrics", metrics}});
    if (options_.on_eval) options_.on_eval(std::ssize(result_.losses), result_.metrics);
  }

  void log(const Json& line) {
    if (options_.metrics && !(metrics_ << one_line(line) << '\n' << std::flush))
      fail(ErrorKind::WriteFailed, options_.metrics->string(), "cannot write it; choose another place, or make room");
  }

  const Compilation& compilation_;
  const Model& model_;
  const TrainOptions& options_;
  std::optional<int64_t> steps_;
  Batch shape_;  ///< It also holds the random batches.
  std::optional<WeightFile> weights_;
  Learned learned_;
  std::optional<Dataset> data_;
  std::optional<Encoder> encoder_;
  std::optional<Evaluator> evaluator_;
  std::optional<Feed> feed_;
  std::shared_ptr<const Tally> tally_;
  std::ofstream metrics_;
  Clock::time_point start_;
  std::vector<double> step_seconds_;
  TrainResult result_;
};

}  // namespace

TrainResult train(const Compiled& compiled, const TrainOptions& options) {
  const Compilation& compilation = compiled.internals();
  if (!compilation.model.loss) {
    bad_input("",
              "{} only predicts: it has no \"loss\", or was compiled with --mode predict; give it a loss, and compile "
              "it for training",
              quote(compilation.model.name));
  }
  if (options.eval.empty()) return Trainer(compilation, options).run();
  const Compilation judged = compile_for_evaluation(compilation);
  return Trainer(judged, options).run();
}

}  // namespace shardwright
