// Running and checking a compiled model on a PJRT back end. Failures are `shardwright::Error`s.
//
// A `backend` is "cpu", "tpu" or the path of a PJRT plugin. If it is empty, the cluster's own is meant. Programs that
// were compiled for any chip run unchanged on "cpu".
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "shardwright/compiler.h"

namespace shardwright {

/// Where starting values come from: a safetensors file of whole tensors.
struct WeightOptions {
  std::filesystem::path file;
  bool weights_only = false;    ///< Skip the optimizer's slots and the step.
  bool torch_layout = false;    ///< Dense weights are [out, in].
  bool ignore_unknown = false;  ///< Skip arrays that the model does not have, instead of failing.
};

struct TrainOptions {
  /// Safetensors files, read in order. Without any, the batches are seeded and random.
  std::vector<std::filesystem::path> data;
  /// At most one of these. The default is one epoch, or 20 steps of random batches.
  std::optional<std::int64_t> steps;
  std::optional<std::int64_t> epochs;
  /// For each learning rate that the model names as an input: its value after that many finished updates.
  std::map<std::string, std::function<double(std::int64_t steps_done)>> rates;
  std::optional<WeightOptions> init;
  /// A .safetensors file for the weights, slots and step.
  std::optional<std::filesystem::path> save;
  std::string backend;
  /// Count ids that are out of range as padding, instead of stopping.
  bool allow_out_of_range = false;
  MessageHandler on_message;
  /// Called after each step, which is counted from 1.
  std::function<void(std::int64_t step, std::int64_t steps, double loss)> on_step;
};

struct TrainResult {
  std::vector<double> losses;  ///< One for each step, before its update.
  std::int64_t samples = 0;
  std::int64_t out_of_range = 0;
  std::int64_t most_rounds = 0;  ///< Of any exchange in any step.
  double step_seconds = 0;       ///< The median, measured, with reading and transferring the batch.
  std::string ran_on;            ///< Such as "8 CPU devices".
};

TrainResult train(const Compiled& compiled, const TrainOptions& options = {});

struct PredictOptions {
  std::vector<std::filesystem::path> data;
  WeightOptions init;
  /// A .safetensors file, which gets an array for each output with a row for each sample, in order.
  std::filesystem::path output;
  /// Nodes to compute instead of the model's outputs.
  std::vector<std::string> outputs;
  std::string backend;
  bool allow_out_of_range = false;
  MessageHandler on_message;
};

struct PredictResult {
  std::vector<std::string> outputs;
  std::int64_t samples = 0;
  std::int64_t out_of_range = 0;
  std::string ran_on;
};

PredictResult predict(const Compiled& compiled, const PredictOptions& options);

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
  /// Arguments + results - aliased + temporaries. Absent if the compiler refused the program.
  std::optional<std::int64_t> compiler_bytes;
  std::int64_t aliased_bytes = 0;  ///< What is updated in place.
  std::int64_t temporary_bytes = 0;
  std::string failure;  ///< Empty if the program was accepted and fits.
};

struct CheckResult {
  bool ok = false;
  std::string compiler;  ///< Such as "Google's TPU compiler for v5e:2x4".
  std::int64_t capacity_bytes = 0;
  std::vector<ProgramCheck> programs;
};

/// Has the target's own compiler compile the programs. Nothing is run, and for a TPU no device is needed.
CheckResult check(const Compiled& compiled, const CheckOptions& options = {});

}  // namespace shardwright
