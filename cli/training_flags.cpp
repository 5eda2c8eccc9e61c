#include "cli/training_flags.h"

namespace shardwright::cli {
namespace {

void add_rates(CLI::App& app, TrainOptions& options) {
  const auto read = [&options](const std::vector<std::string>& pairs) {
    for (const std::string& pair : pairs) {
      const size_t equals = std::min(pair.rfind('='), pair.size());
      const char* end = pair.data() + pair.size();
      double rate = 0;
      const auto [stop, error] = std::from_chars(std::min(pair.data() + equals + 1, end), end, rate);
      if (error != std::errc() || stop != end)
        throw Error(ErrorKind::BadInput, "--rate", "it is \"" + pair + "\"; write it as in main=0.01");
      if (!options.rates.emplace(pair.substr(0, equals), [rate](std::int64_t) { return rate; }).second)
        throw Error(ErrorKind::BadInput, "--rate", "\"" + pair.substr(0, equals) + "\" is given twice; give it once");
    }
  };
  app.add_option_function<std::vector<std::string>>("--rate", read, "A learning rate that the model names as an input")
      ->allow_extra_args(false)
      ->type_name("NAME=VALUE");
}

}  // namespace

void add_training(CLI::App& train, TrainOptions& options) {
  add_number(train, "--steps", options.steps, "Steps to take, repeating the data as needed (default: one epoch)");
  add_number(train, "--epochs", options.epochs, "Passes over the data");
  CLI::Option* shuffle =
      train.add_flag("--shuffle", options.shuffle, "Shuffle all samples in each epoch, by the model's seed")
          ->needs("--data");
  add_number(train, "--shuffle-buffer", options.shuffle_buffer,
             "Samples to keep in memory; the rest wait in TMPDIR (default: 262144, within 64 MiB)")
      ->needs(shuffle);
  add_rates(train, options);
  add_files(train, "--eval", options.eval, "Held-out data, for metrics such as AUC, log loss, recall and NDCG");
  train.add_option("--holdout", options.holdout, "The share of --data to hold out instead, such as 0.2")
      ->type_name("SHARE");
  add_number(train, "--eval-every", options.eval_every,
             "Steps between evaluations (default: each of --epochs, and at the end)");
  add_list(train, "--recall-at", options.recall_at, "The k of recall@k and ndcg@k (default: 1,10,100)")
      ->allow_extra_args(false)
      ->type_name("K,K");
  add_path(train, "--group-by", options.group_by, "A column for whose values grouped_auc is averaged")
      ->type_name("COLUMN");
  add_files(train, "--catalog", options.catalog, "The items that an in_batch_softmax is ranked among (default: all)");
  CLI::Option* early_stop = add_path(train, "--early-stop", options.early_stop,
                                     "Stop once this metric gains no more, and save the best weights")
                                ->type_name("METRIC");
  add_number(train, "--patience", options.patience, "Evaluations without a gain before that (default: 3)")
      ->needs(early_stop);
  add_path(train, "--metrics", options.metrics, "A .jsonl file for each step's loss and each evaluation");
  add_path(train, "--save", options.save, "A folder for checkpoints, or one .safetensors file")->type_name("DIR");
  add_number(train, "--save-every", options.save_every, "Steps between checkpoints (default: only at the end)");
  add_number(train, "--deltas", options.deltas, "Checkpoints of only the changed rows after each whole one");
  add_number(train, "--keep", options.keep, "Checkpoints of this run to keep (default: all)");
  train.add_flag("--profile", options.profile, "Time the parts of a step, and keep that in DIR for the viewer");
  train.add_flag("--resume", options.resume, "Go on from the folder's newest checkpoint, if it has one");
}

void add_hosts(CLI::App& train, Hosts& hosts) {
  CLI::Option* coordinator =
      add_path(train, "--coordinator", hosts.coordinator, "The address of process 0, or auto to let JAX find all three")
          ->type_name("HOST:PORT");
  for (CLI::Option* flag : {add_number<int>(train, "--processes", hosts.processes, "How many there are"),
                            add_number<int>(train, "--process", hosts.process, "The number of this one, from 0")})
    flag->needs(coordinator)->group("Several hosts");
  coordinator->group("Several hosts");
}

}  // namespace shardwright::cli
