#include "run/training/evaluation.h"

#include <algorithm>

#include "data/metrics.h"
#include "driver/compile.h"
#include "graph/loading/load.h"
#include "runtime/processes.h"
#include "support/interrupt.h"

namespace shardwright {
namespace {

/// A run that is asked to stop still finishes an evaluation that is shorter.
constexpr double kPatienceSeconds = 1;

/// Those that the model's loss needs, and that have metrics.
std::vector<const LossNode*> judged_losses(const Model& model) {
  const std::vector<NodeId> needed = model.forward_nodes();
  std::vector<const LossNode*> losses;
  for (const LossNode& loss : model.loss_nodes) {
    if (std::ranges::binary_search(needed, loss.result.node) && make_judge(model, loss, {})) losses.push_back(&loss);
  }
  return losses;
}

void add_operand(const Model& model, const Prediction& prediction, const Output& operand, Judged& judged) {
  const char* bytes =
      prediction.outputs[std::ranges::find(model.outputs, operand.name, &Output::name) - model.outputs.begin()].data();
  const TensorType& type = model.graph[operand.node].type;
  std::vector<double>& values = judged.operands.emplace_back(type.elements() / model.batch * judged.samples);
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = element_at(bytes, type.dtype, i);
  if (type.dtype == DType::Float32) return;
  judged.ids.resize(values.size());
  if (type.dtype == DType::Int64) {
    std::copy_n(bytes, sizeof(int64_t) * values.size(), reinterpret_cast<char*>(judged.ids.data()));
  } else {
    std::ranges::transform(values, judged.ids.begin(), [](double id) { return static_cast<int64_t>(id); });
  }
}

/// The inputs that a loss's items are made from, and its queries are not. They tell items apart whose vectors are
/// alike.
Sizes inputs_of_items(const Model& model, const LossNode& loss) {
  Sizes inputs;
  if (loss.op != "in_batch_softmax") return inputs;
  const std::vector<NodeId> queries = model.graph.needed_for({loss.operands[0].node}),
                            items = model.graph.needed_for({loss.operands[1].node});
  for (int64_t input = 0; input < std::ssize(model.inputs); ++input) {
    const NodeId node = model.inputs[input].node;
    if (std::ranges::binary_search(items, node) && !std::ranges::binary_search(queries, node)) inputs.push_back(input);
  }
  return inputs;
}

/// Where a sample has several items, an input counts if it has a part for each along its first axis.
std::vector<std::uint64_t> marks_of(const Model& model, const Batch& batch, const Sizes& inputs, int64_t per_sample) {
  std::vector<std::uint64_t> marks;
  Sizes values;
  for (int64_t item = 0; item < batch.samples * per_sample && !inputs.empty(); ++item) {
    values.clear();
    for (const int64_t input : inputs) {
      const Dims& dims = model.input_type(input).dims;
      if (!batch.has(input) || (per_sample > 1 && (dims.size() < 2 || dims[1].size != per_sample))) continue;
      const int64_t width = batch.width(input) / per_sample;
      for (int64_t i = item % per_sample * width, end = i + width; i < end; ++i) {
        values.push_back(batch.dtype(input) == DType::Int64
                             ? batch.integer(input, item / per_sample, i)
                             : std::bit_cast<int64_t>(batch.get(input, item / per_sample, i)));
      }
    }
    marks.push_back(stable_hash({reinterpret_cast<const char*>(values.data()), values.size() * sizeof(double)}));
  }
  return marks;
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
      if (!contains(outputs, operand.name)) outputs.push_back(operand.name);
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
  check_first_rows(encoder_.emplace(data_, learned, shape_, Purpose::Metrics, options_.allow_out_of_range),
                   model_.graph.needed_for(model_.output_nodes()), options_.allow_out_of_range);
  if (!Feed(*encoder_, {}).has_next())
    bad_input(options_.eval[0].string(), "there are no samples; give data that has some");
}

void Evaluator::evaluate(DeviceSession& session, TrainResult& result) const {
  const std::vector<const LossNode*> losses = judged_losses(model_);
  std::vector<std::unique_ptr<Judge>> judges;
  std::vector<Sizes> item_inputs;
  for (const LossNode* loss : losses) {
    judges.push_back(make_judge(model_, *loss, options_.recall_at));
    item_inputs.push_back(inputs_of_items(model_, *loss));
  }

  int64_t out_of_range = 0;
  Feed feed(*encoder_, {});
  for (const Clock::time_point start = Clock::now();;) {
    std::optional<FedBatch> fed;
    const Names wishes = in_all_processes(session.runtime(), [&] {
      allow_interrupt();
      fed = feed.next();
      return fed && options_.should_stop && seconds_since(start) > kPatienceSeconds && options_.should_stop() ? "stop"
                                                                                                              : "";
    });
    result.stopped = contains(wishes, "stop");
    if (result.stopped) return;
    if (!fed) break;
    Prediction prediction = session.predict(fed->samples.batch);
    share_outputs(session.runtime(), prediction);
    out_of_range += prediction.counters.out_of_range;
    if (out_of_range > 0 && !options_.allow_out_of_range)
      refuse_out_of_range(model_.graph.needed_for(model_.output_nodes()), data_, fed->samples, out_of_range);
    for (size_t i = 0; i < losses.size(); ++i) {
      const Batch& batch = fed->samples.batch;
      Judged judged{batch.samples};
      for (const Output& operand : losses[i]->operands) add_operand(model_, prediction, operand, judged);
      judged.marks =
          marks_of(model_, batch, item_inputs[i], model_.graph[losses[i]->operands[0].node].type.dims[0].per_sample);
      if (const std::optional<int64_t> sample = judges[i]->add(judged)) {
        fail(ErrorKind::Diverged, data_.place(fed->samples.origins[*sample]),
             "after step {}, {} gets NaN or an infinite value for this held-out sample, so there are no metrics; look "
             "for very large values in it, or for a division by zero, or lower the learning rate",
             session.steps_done, quote(losses[i]->result.name));
      }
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
