#include "run/training/options.h"

namespace shardwright {
namespace {

constexpr int64_t kDefaultRandomSteps = 20;
constexpr int64_t kEpochsUntilStopped = 100;
constexpr int64_t kShuffledSamples = 1 << 18;
constexpr int64_t kShuffledBytes = 64 << 20;

}  // namespace

TrainOptions settled(TrainOptions options) {
  if (options.holdout) {
    if (!(*options.holdout > 0 && *options.holdout < 1))
      bad_input("--holdout", "it is {}; give a share between 0 and 1, such as 0.2", *options.holdout);
    if (!options.eval.empty()) bad_input("--holdout", "it cannot be combined with --eval; give one of them");
    if (options.data.empty()) bad_input("--holdout", "it takes its rows from --data; give that too");
    options.eval = options.data;
  }
  for (const auto& [flag, is_given] : {std::pair("--eval-every", options.eval_every.has_value()),
                                       {"--early-stop", options.early_stop.has_value()},
                                       {"--group-by", options.group_by.has_value()},
                                       {"--catalog", !options.catalog.empty()}}) {
    if (is_given && options.eval.empty()) bad_input(flag, "it needs held-out data; give --eval or --holdout too");
  }
  if (options.eval_every.value_or(1) < 1)
    bad_input("--eval-every", "it is {}; give a number of steps above 0", *options.eval_every);
  if (std::ranges::any_of(options.recall_at, [](int64_t k) { return k < 1; }))
    bad_input("--recall-at", "give numbers above 0");
  if (options.patience < 1) bad_input("--patience", "it is {}; give a number of evaluations above 0", options.patience);
  if (options.group_by == "") bad_input("--group-by", "it is empty; name a column");
  if (options.shuffle_buffer.value_or(1) < 1)
    bad_input("--shuffle-buffer", "it is {}; give a number of samples above 0", *options.shuffle_buffer);
  if (options.early_stop && !options.data.empty() && !options.steps && !options.epochs)
    options.epochs = kEpochsUntilStopped;
  return options;
}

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

FeedOptions feeding_for(const TrainOptions& options, const Model& model, const Batch& shape) {
  FeedOptions feeding{options.steps ? kInt64Max : options.epochs.value_or(1), 0, model.seed};
  if (options.shuffle) {
    feeding.shuffle_buffer =
        options.shuffle_buffer.value_or(std::clamp<int64_t>(kShuffledBytes / shape.row_bytes(), 2, kShuffledSamples));
  }
  return feeding;
}

}  // namespace shardwright
