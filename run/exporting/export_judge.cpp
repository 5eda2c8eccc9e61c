#include "run/exporting/export_judge.h"

#include "graph/loading/load.h"
#include "run/exporting/table_settings.h"
#include "run/state/state_access.h"
#include "run/state/warm_start.h"
#include "run/training/evaluation.h"

namespace shardwright {
namespace {

Model judged_model(const std::string& text, const Path& file, const ExportOptions& options) {
  const Model trained = load_model(text, file.string(), {.outputs = options.outputs});
  if (!trained.loss) {
    bad_input("--eval",
              R"(metrics come from the loss, and {} has no "loss"; export the model that was trained, or leave it out)",
              file.string());
  }
  return model_for_evaluation(trained);
}

WeightOptions as_stored(WeightOptions options) {
  options.table_precision.clear();
  return options;
}

}  // namespace

ExportJudge::ExportJudge(const std::string& text, const Path& file, const ExportOptions& options)
    : options_(options),
      model_(judged_model(text, file, options)),
      weights_(as_stored(options.init), model_, Mode::Predict) {}

TrainResult ExportJudge::measure(const MessageHandler& on_message) const {
  Model model = model_;
  widen_coded_tables(model, weights_);
  pin_for_serving(model, model_, weights_, /*maps_all_large=*/true);
  const Compilation compilation = compile_for_one_device(model);
  TrainOptions options;
  options.eval = options_.eval;
  options.text = options_.text;
  options.on_message = on_message;
  Evaluator evaluator(compilation, options, "correct the data");
  const Learned learned = learned_of(weights_, compilation.model);
  evaluator.prepare(learned);

  DeviceSession session(compilation, find_backend("cpu", compilation.plan().cluster));
  session.filled_rows = learned.filled_rows(compilation.model);
  load_weights(session, weights_);
  session.steps_done = weights_.store().step();
  TrainResult result;
  evaluator.evaluate(session, result, /*may_stop=*/false);
  return result;
}

void ExportJudge::measure_given(ExportResult& result) const {
  TrainResult measured = measure(options_.on_message);
  result.metrics_before = std::move(measured.metrics);
  result.eval_data = std::move(measured.eval_data);
}

void ExportJudge::measure_exported(const Path& weights, ExportResult& result) {
  weights_.read_back(weights);
  result.metrics_after = measure({}).metrics;
}

}  // namespace shardwright
