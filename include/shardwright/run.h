// Running and checking a compiled model on a PJRT back end. Failures are `shardwright::Error`s.
//
// A `backend` is "cpu", "tpu", "cuda" or the path of a PJRT plugin. If it is empty, the cluster's own is meant.
// Programs that were compiled for any chip run unchanged on "cpu".
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "shardwright/compiler.h"
#include "shardwright/reports.h"
#include "shardwright/runtime.h"

namespace shardwright {

/// Where starting values come from.
struct WeightOptions {
  /// A safetensors file of whole tensors, a checkpoint, or the folder of a run, for its newest checkpoint, or with
  /// `early_stop` its best.
  std::filesystem::path file;
  bool weights_only = false;    ///< Skip the optimizer's slots and the step.
  bool torch_layout = false;    ///< Dense weights are [out, in].
  bool ignore_unknown = false;  ///< Skip arrays that the model does not have, instead of failing.
  /// .npy files by parameter, such as pretrained tables. They come before those of `file`, which may then be empty.
  std::map<std::string, std::filesystem::path> arrays = {};
  /// Load them although the model makes its ids otherwise than the one that trained them, and spell values as today.
  bool allow_other_ids = false;
  /// "bfloat16", "int8" or "int4" rounds the tables so, for an export or for predicting. The integers have a scale and
  /// an offset for each row. If it is empty, they stay as they are stored.
  std::string table_precision = {};
};

/// Parameters and slots, by name.
struct LoadReport {
  std::vector<std::string> loaded;
  std::vector<std::string> grown;  ///< Loaded into the first rows of a larger table.
  std::vector<std::string> initialised;
  std::vector<std::string> ignored;
};

/// How data files are read. These replace the keys of the model's `data`.
struct TextOptions {
  std::optional<std::string> separator;
  std::optional<std::string> decimal;
  std::optional<std::int64_t> skip_rows;
  std::optional<std::string> format = {};  ///< Such as "tfrecord", for files whose endings name none.
};

struct DataCount {
  std::string kind;   ///< Such as "truncated" or "empty_rows".
  std::string where;  ///< An input, or a file.
  std::int64_t count = 0;
};

/// Whatever was skipped, filled in, clamped or cut, among the rows that were read. Each row counts once.
struct DataReport {
  std::int64_t rows = 0;
  std::vector<DataCount> counts;
  std::string text;  ///< For people: a line for each kind.
};

/// By name, such as "auc", or "NODE.auc" in a model with several losses. One that is undefined is NaN.
using Metrics = std::vector<std::pair<std::string, double>>;

/// Of the ids of training steps. One misses if its row has to be brought, so an id that a batch repeats misses only
/// once.
struct CacheCounts {
  std::int64_t hits = 0;
  std::int64_t misses = 0;
};

/// `live` are the keys that have a row now. The others count from when the weights were made or loaded.
struct KeyCounts {
  std::int64_t live = 0;
  std::int64_t admitted = 0;
  std::int64_t expired = 0;
  std::int64_t evicted = 0;
};

/// By table.
struct TableCounts {
  std::map<std::string, CacheCounts> cache;
  std::map<std::string, KeyCounts> keys;
};

struct Progress {
  std::int64_t step = 0;              ///< Counted from 1, and on through a resumed run.
  std::optional<std::int64_t> steps;  ///< In all, where that is known.
  std::int64_t samples = 0;
  double loss = 0;
  double seconds = 0;       ///< Since the first step began.
  double seconds_left = 0;  ///< An estimate.
  double done = 0;  ///< The share of the run. In the first epoch it is an estimate, and it is 1 only at the end.
};

struct TrainOptions {
  /// Files, folders and patterns, read in order. Without any, the batches are seeded and random.
  std::vector<std::filesystem::path> data;
  TextOptions text;
  /// Gives each epoch a new order of all samples, by the model's seed.
  bool shuffle = false;
  /// The samples that this keeps in memory: by default 262,144, or as many as 64 MiB hold. The others wait on disk.
  std::optional<std::int64_t> shuffle_buffer;
  /// Held-out files. They are judged at the end, and after every `eval_every` steps, or else each of `epochs`.
  std::vector<std::filesystem::path> eval;
  std::optional<std::int64_t> eval_every;
  std::vector<std::int64_t> recall_at = {1, 10, 100};
  /// A file that gets a line of JSON for each step and each evaluation, as they happen.
  std::optional<std::filesystem::path> metrics;
  /// At most one of these. The default is one epoch, or 20 steps of random batches.
  std::optional<std::int64_t> steps;
  std::optional<std::int64_t> epochs;
  /// For each learning rate that the model names as an input: its value after that many finished updates.
  std::map<std::string, std::function<double(std::int64_t steps_done)>> rates;
  std::optional<WeightOptions> init;
  /// For the weights, slots, step and learned transforms: a .safetensors file, or else a folder of checkpoints.
  std::optional<std::filesystem::path> save;
  /// These three are for a folder. It is saved to at the end, and after every so many steps.
  std::optional<std::int64_t> save_every;
  std::optional<std::int64_t> keep;  ///< Of this run's checkpoints. By default all.
  /// Goes on from its newest checkpoint, if it has one, instead of `init`. Steps and epochs count from the run's start.
  bool resume = false;
  /// Asked before each step, and in a long evaluation. Once it says so, the run saves and returns.
  std::function<bool()> should_stop;
  std::string backend;
  /// Count ids that are out of range as padding, instead of stopping.
  bool allow_out_of_range = false;
  MessageHandler on_message;
  std::function<void(const Progress&)> on_step;
  std::function<void(std::int64_t step, const Metrics&)> on_eval;
  /// Instead of `backend`. Its processes must share the file system, and can save only to a folder.
  std::shared_ptr<Runtime> runtime;
  /// After the run has saved, times the parts of a step on its last full batch.
  bool profile = false;
  /// A step is queued while the one before it runs, unless `on_step` or `rates` are given, since those may steer it.
  /// This says that they do not: a rate is then asked for one step early, and a stop may come one step later.
  bool callbacks_only_watch = false;
  /// With `save_every`: after each whole checkpoint, so many have only what has changed since the one before.
  std::optional<std::int64_t> deltas;
  /// Instead of `eval`: this share of the rows of `data` is held out, by a hash of the model's seed and the row's
  /// number.
  std::optional<double> holdout;
  /// A metric. The run ends once `patience` evaluations in a row have not bettered it, and `save` gets the best
  /// weights. Unless they are given, there are then up to 100 epochs, with an evaluation after each.
  std::optional<std::string> early_stop;
  std::int64_t patience = 3;
  /// A column of the held-out data, for the metric "grouped_auc".
  std::optional<std::string> group_by;
  /// For an `in_batch_softmax`: files with a row for each item to rank among, instead of all that the run knows of.
  std::vector<std::filesystem::path> catalog;
};

/// The evaluation at which `early_stop`'s metric was best.
struct BestEvaluation {
  std::int64_t step = 0;
  Metrics metrics;
};

struct TrainResult {
  std::vector<double> losses;  ///< One for each step, before its update.
  std::int64_t samples = 0;
  std::int64_t out_of_range = 0;
  std::int64_t most_rounds = 0;   ///< Of any exchange in any step.
  double step_seconds = 0;        ///< The median time between finished steps, without saving and evaluating.
  double seconds = 0;             ///< Of all steps, of which
  double input_wait_seconds = 0;  ///< this much went on waiting for batches.
  DataReport data;
  DataReport eval_data;
  Metrics metrics;        ///< Of the final weights. A run that is stopped may have none.
  std::int64_t step = 0;  ///< The finished updates, with those that were loaded.
  bool stopped = false;   ///< By `should_stop`.
  LoadReport init;
  std::optional<std::filesystem::path> saved;  ///< The file, or the last checkpoint.
  double load_seconds = 0;
  double save_seconds = 0;  ///< Of the last save.
  std::string ran_on;       ///< Such as "8 CPU devices".
  /// With `profile`: the same plan, whose report has `measured`, and whose page shows that beside the prediction.
  std::optional<Compiled> profiled;
  TableCounts tables;
  /// Of all the checkpoints that were written while training went on: the time until they were whole, and the time for
  /// which they held it up.
  double background_save_seconds = 0;
  double save_wait_seconds = 0;
  std::optional<BestEvaluation> best;
  bool stopped_early = false;  ///< Its `patience` ran out.
};

/// With `save`, the finished steps are saved before any exception comes out of it, a callback's too.
TrainResult train(const Compiled& compiled, const TrainOptions& given = {});

struct PredictOptions {
  std::vector<std::filesystem::path> data;
  TextOptions text;
  WeightOptions init;
  /// A .csv, .tsv, .parquet or .safetensors file, which gets a row for each sample, in order.
  std::filesystem::path output;
  /// Columns of the data to write beside the outputs.
  std::vector<std::string> keep;
  /// Nodes to compute instead of the model's outputs.
  std::vector<std::string> outputs;
  std::string backend;
  bool allow_out_of_range = false;
  MessageHandler on_message;
  /// For a model with an `in_batch_softmax`: files with a row for each item. The outputs are then each sample's `top`
  /// items: their scores "best:0", and as "best:1" their values in the column `item`, by default that of their ids.
  std::vector<std::filesystem::path> catalog;
  std::int64_t top = 10;
  std::optional<std::string> item;
};

struct PredictResult {
  std::vector<std::string> outputs;
  std::int64_t samples = 0;
  std::int64_t out_of_range = 0;
  std::string ran_on;
  DataReport data;
  double batch_seconds = 0;  ///< The median, measured, from a batch on the host to its outputs there.
};

PredictResult predict(const Compiled& compiled, const PredictOptions& options);

struct ExportOptions {
  WeightOptions init;
  std::filesystem::path output;  ///< A folder.
  /// Nodes to compute instead of the model's outputs.
  std::vector<std::string> outputs;
  std::optional<std::int64_t> batch;
  MessageHandler on_message;
  bool onnx = false;  ///< Also write model.onnx.
  /// Held-out data, on which the metrics are measured with the given weights and with the exported ones.
  std::vector<std::filesystem::path> eval = {};
  TextOptions text = {};
};

struct ExportResult {
  std::vector<std::string> outputs;
  std::vector<std::string> parameters;
  std::int64_t table_bytes = 0;
  std::int64_t float32_table_bytes = 0;
  Metrics metrics_before = {};
  Metrics metrics_after = {};
  DataReport eval_data = {};
};

/// Writes a compiled folder that predicts on one device, with only what the outputs need, and beside it their whole
/// weights and the learned transforms. `model` is a model file or a compiled folder. Without `eval` it needs no device.
ExportResult export_model(const std::filesystem::path& model, const ExportOptions& options);

struct StatsOptions {
  std::vector<std::filesystem::path> data;
  TextOptions text;
  std::optional<std::int64_t> batch;
  /// Weights whose vocabularies and buckets to use, instead of learning them.
  std::optional<std::filesystem::path> init;
  /// A file for `CompileOptions::stats`.
  std::optional<std::filesystem::path> output;
  MessageHandler on_message;
};

struct StatsResult {
  std::string text;
  std::string json;  ///< What `output` gets.
  std::vector<std::string> warnings;
  DataReport data;
};

/// Measures the ids that a model file, or a compiled folder's model, would get from the data. It needs no device.
StatsResult measure_ids(const std::filesystem::path& model, const StatsOptions& options);

struct VerifyOptions {
  std::int64_t steps = 3;
  std::string backend = "cpu";
  MessageHandler on_message;
};

struct VerifyResult {
  bool ok = false;
  double max_error = 0;  ///< Infinite if something that must be exact is not.
  double tolerance = 0;
  std::string worst;  ///< Where the largest error is.
  std::int64_t steps = 0;
  /// Set where the model was too large for the reference evaluator, and was verified at this size.
  std::optional<std::int64_t> rows_cut_to;
  std::optional<std::int64_t> batch_cut_to;
  std::string ran_on;
};

/// Runs all the programs on seeded random batches, and compares them with a plain one-device evaluator.
VerifyResult verify(const Compiled& compiled, const VerifyOptions& options = {});

struct CheckOptions {
  std::string backend;
  MessageHandler on_message;
};

/// Bytes are one device's.
struct ProgramCheck {
  std::string name;
  std::int64_t predicted_bytes = 0;
  /// Arguments + results - aliased + temporaries. Absent if the compiler refused the program, or none was asked.
  std::optional<std::int64_t> compiler_bytes;
  std::int64_t aliased_bytes = 0;  ///< What is updated in place.
  std::int64_t temporary_bytes = 0;
  std::string failure;  ///< Empty if the program was accepted and fits.
  /// In the optimized program. Either makes a step slow: copies and transposes of the buffers that hold large tables,
  /// and scatters that became loops over their rows.
  std::int64_t arena_copies = 0;
  std::int64_t serial_scatters = 0;
  /// Where the compiler lets collectives run beside other work, as a GPU's does: how many it does that for, and how
  /// many of those have a matmul beside them.
  std::int64_t asynchronous_collectives = 0;
  std::int64_t overlapped_collectives = 0;
  /// What the lint found, each with its line. The first is also the `failure`.
  std::vector<std::string> refused_ops;
};

struct CheckResult {
  bool ok = false;
  std::string compiler;  ///< Such as "Google's TPU compiler for v5e:2x4".
  std::int64_t capacity_bytes = 0;
  std::vector<ProgramCheck> programs;
  bool linted = false;
};

/// Has the target's own compiler compile the programs. Nothing is run, and for a TPU or GPU no device is needed.
/// Where the chip's profile lists what its compiler refuses, they are linted against that list. A chip without a back
/// end of its own gets the lint alone, unless `backend` names one, and `compiler` is then empty.
CheckResult check(const Compiled& compiled, const CheckOptions& options = {});

/// For `CompileOptions::judge`: the compiler that `check` uses.
std::optional<Judgement> ask_compiler(const Compiled& compiled, const std::string& program);

struct CalibrateOptions {
  /// The devices to measure. Its chip gives the figures that are not measured.
  std::string cluster;
  std::string backend;
  /// A file for `CompileOptions::cluster`.
  std::optional<std::filesystem::path> output;
  MessageHandler on_message;
};

/// Times matmuls, memory, gathers, scatters, sorts and collectives on all devices at once. The JSON is the profile.
Report calibrate(const CalibrateOptions& options);

}  // namespace shardwright
