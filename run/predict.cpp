#include "driver/compile.h"
#include "graph/loading/load.h"
#include "run/call_guard.h"
#include "run/common.h"
#include "run/state/state_access.h"
#include "run/state/warm_start.h"
#include "support/interrupt.h"

namespace shardwright {
namespace {

PredictResult predict_outputs(const Compilation& compilation, const PredictOptions& options) {
  const Model& model = compilation.model;
  const std::vector<OutputColumn> columns = output_columns(model);
  const Batch shape(model, compilation.partitioned.program("predict").program);
  const Dataset data(model, shape.inputs(), options.data, options.text, options.keep);
  const WeightFile weights(options.init, model, Mode::Predict);
  const Learned learned = learned_of(weights, model);
  const Encoder encoder(data, learned, shape, Purpose::Outputs, options.allow_out_of_range);
  std::vector<Path> read = paths_of(data);
  read.push_back(options.init.file);
  check_output_file(options.output, read);
  const std::unique_ptr<PredictionWriter> writer = open_writer(options.output, columns, options.keep);

  const Backend backend = find_backend(options.backend, compilation.plan().cluster);
  Feed feed(encoder, {});
  DeviceSession session(compilation, backend);
  session.allow_out_of_range = options.allow_out_of_range;
  load_weights(session, weights);

  PredictResult result{.ran_on = session.description()};
  session.prepare("predict");
  std::vector<double> seconds;
  while (const std::optional<FedBatch> fed = feed.next()) {
    allow_interrupt();
    const Clock::time_point start = Clock::now();
    const Prediction prediction = session.predict(fed->samples.batch);
    seconds.push_back(seconds_since(start));
    session.check_ids(prediction.counters, {[&](int64_t count) {
                        refuse_out_of_range(model.graph.needed_for(model.output_nodes()), data, fed->samples, count);
                      }});
    result.out_of_range += prediction.counters.out_of_range;
    check_scores(model, prediction, fed->samples.batch.samples,
                 [&](int64_t sample) { return data.place(fed->samples.origins[sample]); });
    writer->write(fed->samples.batch.samples, prediction.outputs, fed->kept);
    result.samples += fed->samples.batch.samples;
  }
  result.batch_seconds = median(std::move(seconds));
  Tally tally = feed.tally();
  writer->commit(tally);
  result.data = tally.report();
  tell(options.on_message, weights.describe());
  result.outputs = collect(model.outputs, &Output::name);
  return result;
}

}  // namespace

PredictResult predict(const Compiled& compiled, const PredictOptions& options) {
  const Compilation& compilation = compiled.internals();
  if (options.outputs.empty()) return predict_outputs(compilation, options);
  Model model = load_model(compilation.model.text, "model.json", {.mode = Mode::Predict, .outputs = options.outputs});
  return predict_outputs(compile_like(compilation, std::move(model), compilation.plan().tables), options);
}

}  // namespace shardwright
