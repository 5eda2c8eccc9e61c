#include "run/evaluation.h"

#include <algorithm>

#include "data/metrics.h"
#include "driver/compile.h"
#include "graph/load.h"
#include "support/interrupt.h"

namespace shardwright {
namespace {

/// Those that the model's loss needs, and that have metrics.
std::vector<const LossNode*> judged_losses(const Model& model) {
  const std::vector<NodeId> needed = model.forward_nodes();
  std::vector<const LossNode*> losses;
  for (const LossNode& loss : model.loss_nodes) {
    if (std::ranges::binary_search(needed, loss.result.node) && make_judge(model, loss, {})) losses.push_back(&loss);
  }
  return losses;
}

std::vector<double> real_samples(const Model& model, const Prediction& prediction, const Output& operand,
                                 int64_t samples) {
  const char* bytes =
      prediction.outputs[std::ranges::find(model.outputs, operand.name, &Output::name) - model.outputs.begin()].data();
  const TensorType& type = model.graph[operand.node].type;
  const auto as = [&]<typename T>(const T* values) {
    return std::vector<double>(values, values + type.elements() / model.batch * samples);
  };
  if (type.dtype == DType::Float32) return as(reinterpret_cast<const float*>(bytes));
  if (type.dtype == DType::Bool) return as(bytes);
  return type.dtype == DType::Int32 ? as(reinterpret_cast<const std::int32_t*>(bytes))
                                    : as(reinterpret_cast<const int64_t*>(bytes));
}

/// Gives each process the rows of all. They are zero where they are another's, so any that is not zero is right.
void share_outputs(Runtime& runtime, Prediction& prediction) {
  if (runtime.processes() == 1) return;
  for (std::vector<char>& output : prediction.outputs) {
    for (const std::string& theirs : runtime.share({output.begin(), output.end()}))
      std::ranges::transform(output, theirs, output.begin(), std::bit_or<char>());
  }
}

}  // namespace

Compilation compile_for_evaluation(const Compilation& compilation) {
  Names outputs;
  for (const LossNode* loss : judged_losses(compilation.model)) {
    for (const Output& operand : loss->operands) {
      if (std::ranges::count(outputs, operand.name) == 0) outputs.push_back(operand.name);
    }
  }
  if (outputs.empty())
    bad_input("--eval",
              "metrics come from bce_with_logits, mse, softmax_cross_entropy or in_batch_softmax, and the loss has "
              "none of them; use predict instead");
  return compile_like(compilation, load_model(compilation.model.text, "model.json", {.outputs = outputs}),
                      compilation.plan().tables);
}

Evaluator::Evaluator(const Compilation& compilation, const TrainOptions& options)
    : model_(compilation.model),
      options_(options),
      shape_(model_, compilation.partitioned.program("predict").program),
      data_(model_, shape_.inputs(), options.eval, options.text) {
  if (options.eval_every.value_or(1) < 1)
    bad_input("--eval-every", "it is {}; give a number of steps above 0", *options.eval_every);
  if (std::ranges::any_of(options.recall_at, [](int64_t k) { return k < 1; }))
    bad_input("--recall-at", "give numbers above 0");
}

void Evaluator::prepare(const Learned& learned) {
  if (!Feed(encoder_.emplace(data_, learned, shape_, options_.allow_out_of_range), {}).has_next())
    bad_input(options_.eval[0].string(), "there are no samples; give data that has some");
}

void Evaluator::evaluate(DeviceSession& session, TrainResult& result) const {
  const std::vector<const LossNode*> losses = judged_losses(model_);
  std::vector<std::unique_ptr<Judge>> judges;
  for (const LossNode* loss : losses) judges.push_back(make_judge(model_, *loss, options_.recall_at));

  int64_t out_of_range = 0;
  Feed feed(*encoder_, {});
  while (const std::optional<FedBatch> fed = feed.next()) {
    allow_interrupt();
    Prediction prediction = session.predict(fed->samples.batch);
    share_outputs(session.runtime(), prediction);
    out_of_range += prediction.counters.out_of_range;
    if (out_of_range > 0 && !options_.allow_out_of_range)
      refuse_out_of_range(model_.graph.needed_for(model_.output_nodes()), data_, fed->samples, out_of_range);
    for (size_t i = 0; i < losses.size(); ++i) {
      std::vector<std::vector<double>> operands;
      for (const Output& operand : losses[i]->operands)
        operands.push_back(real_samples(model_, prediction, operand, fed->samples.batch.samples));
      judges[i]->add(operands);
    }
  }
  Tally tally = feed.tally();
  tally.add(Note::OutOfRange, options_.eval[0].string(), out_of_range);
  result.eval_data = tally.report();
  result.metrics.clear();
  for (size_t i = 0; i < losses.size(); ++i) {
    for (const auto& [name, value] : judges[i]->finish())
      result.metrics.emplace_back(losses.size() > 1 ? losses[i]->result.name + "." + name : name, value);
  }
}

}  // namespace shardwright
