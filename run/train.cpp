#include <algorithm>
#include <chrono>
#include <cmath>

#include "run/common.h"
#include "runtime/random_data.h"
#include "runtime/weights.h"

namespace shardwright {
namespace {

constexpr int64_t kDefaultRandomSteps = 20;
/// Random batches repeat, so that there is something to learn.
constexpr int64_t kRandomBatches = 8;

int64_t count_steps(const TrainOptions& options, int64_t batches) {
  if (options.steps && options.epochs) bad_input("--steps", "it cannot be combined with --epochs; give one of them");
  const int64_t asked = options.steps.value_or(options.epochs.value_or(1));
  const int64_t steps = options.steps ? asked : product({std::max<int64_t>(asked, 0), batches});
  if (asked < 0 || steps > kInt32Max)
    bad_input(options.steps ? "--steps" : "--epochs", "it is {}; ask for 0 to {} steps", asked, kInt32Max);
  return options.data.empty() && !options.steps && !options.epochs ? kDefaultRandomSteps : steps;
}

void check_rate_names(const Model& model, const TrainOptions& options, bool all_needed) {
  for (const auto& [name, value] : options.rates) {
    if (std::ranges::count(model.rates, name) > 0) continue;
    bad_input("--rate", "the model has no learning rate named {}; {}", quote(name),
              model.rates.empty() ? R"(name one with "learning_rate": {"input": NAME})" : suggest(name, model.rates));
  }
  for (const std::string& name : model.rates) {
    if (all_needed && !options.rates.contains(name))
      bad_input("--rate", "the learning rate {} is given at run time; pass it as in --rate {}", quote(name),
                quote(name + "=0.01"));
  }
}

std::vector<float> rates_at(const Model& model, const TrainOptions& options, int64_t steps_done) {
  std::vector<float> rates;
  for (const std::string& name : model.rates) {
    const double rate = options.rates.at(name)(steps_done);
    const auto divides = [&](const Parameter* parameter) {
      return parameter->optimizer.kind == OptimizerKind::Ftrl && parameter->optimizer.learning_rate.input == name;
    };
    if (!(rate >= 0 && rate <= Field::kLargestNumber) ||
        (rate == 0 && std::ranges::any_of(model.parameters(), divides))) {
      bad_input("--rate", "{} is {} at step {}; give a number that is not negative, and for ftrl above 0", quote(name),
                rate, steps_done + 1);
    }
    rates.push_back(static_cast<float>(rate));
  }
  return rates;
}

double median(std::vector<double> values) {
  if (values.empty()) return 0;
  std::sort(values.begin(), values.end());
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

}  // namespace

TrainResult train(const Compiled& compiled, const TrainOptions& options) {
  const Compilation& compilation = compiled.internals();
  const Model& model = compilation.model;
  if (!model.loss) {
    bad_input("",
              "{} only predicts: it has no \"loss\", or was compiled with --mode predict; give it a loss, and compile "
              "it for training",
              quote(model.name));
  }
  Batch batch(model, compilation.partitioned.program("train").program);
  std::optional<Dataset> data;
  if (!options.data.empty()) data.emplace(model, batch.inputs(), options.data, options.allow_out_of_range);
  if (data && data->size() == 0) bad_input(options.data[0].string(), "there are no samples; give data that has some");
  const int64_t batches = data ? ceil_div(data->size(), model.batch) : kRandomBatches;
  const int64_t steps = count_steps(options, batches);
  check_rate_names(model, options, steps > 0);
  std::optional<WeightFile> weights;
  if (options.init) weights.emplace(*options.init, model, Mode::Train);
  if (options.save) check_output_file(*options.save, options.data);

  const Backend backend = find_backend(options.backend, compilation.plan().cluster);
  Session session(compilation, backend);
  if (steps > 0) session.prepare("train");
  if (weights) {
    weights->load_into(session);
    tell(options.on_message, weights->describe());
  } else {
    session.initialize();
  }
  if (steps > 0 && !data)
    tell(options.on_message,
         fmt::format("No data was given, so training repeats {} seeded random batches.", kRandomBatches));

  TrainResult result{.ran_on = describe_devices(backend, compilation.devices())};
  std::vector<double> seconds;
  for (int64_t step = 0; step < steps; ++step) {
    const int64_t first = (data ? step : session.steps_done) % batches * model.batch;
    if (!data) fill_randomly(model, first, model.batch, RandomIds::AsDeclared, batch);
    session.rates = rates_at(model, options, session.steps_done);
    const auto start = std::chrono::steady_clock::now();
    if (data) data->read(first, batch);
    const auto [loss, counters] = session.train(batch);
    seconds.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());

    if (data && counters.out_of_range > 0 && !options.allow_out_of_range) {
      refuse_out_of_range(model, model.forward_nodes(), *data, batch, first, counters.out_of_range);
    }
    if (!std::isfinite(loss)) {
      fail(ErrorKind::Diverged, fmt::format("step {}", step + 1),
           "the loss is {}, so training stopped and nothing was saved; lower the learning rate, or look for NaN and "
           "infinite values in samples {} to {}",
           std::isnan(loss) ? "NaN" : "infinite", first, first + batch.samples - 1);
    }
    result.losses.push_back(loss);
    result.samples += batch.samples;
    result.out_of_range += counters.out_of_range;
    for (const Sizes* rounds : {&counters.lookup_rounds, &counters.update_rounds}) {
      for (const int64_t count : *rounds) result.most_rounds = std::max(result.most_rounds, count);
    }
    if (options.on_step) options.on_step(step + 1, steps, loss);
  }
  result.step_seconds = median(std::move(seconds));
  if (options.save) save_weights(session, *options.save);
  return result;
}

}  // namespace shardwright
