#include "driver/compile.h"
#include "graph/loading/load.h"
#include "run/call_guard.h"
#include "run/common.h"
#include "run/retrieval/catalog.h"
#include "run/state/state_access.h"
#include "run/state/warm_start.h"
#include "support/interrupt.h"

namespace shardwright {
namespace {

/// The ids of a `top_k` have the values of its table's vocabulary.
std::vector<OutputColumn> with_names(std::vector<OutputColumn> columns, const Model& model, const Learned& learned) {
  for (size_t i = 0; i < columns.size(); ++i) {
    const std::optional<NodeId> ranking = ranking_behind(model, model.outputs[i].node);
    if (!ranking) continue;
    columns[i].values = learned.values_of(model, model.graph[*ranking].get<attributes::Scan>().table);
    columns[i].first_id = 1;
  }
  return columns;
}

std::vector<OutputColumn> columns_of_best(const Catalog& catalog, int64_t k) {
  if (k < 1 || k > catalog.size())
    bad_input("--top", "it is {}, and the catalogue has {}; ask for 1 to that many", k,
              counted(catalog.size(), "item"));
  return {{"best:0", DType::Float32, {k}, 1}, {"best:1", DType::Int32, {k}, 1, &catalog.names()}};
}

/// With `towers`, the model's outputs are theirs, the queries first.
PredictResult predict_outputs(const Compilation& compilation, const PredictOptions& options,
                              const std::optional<Towers>& towers = {}) {
  const Model& model = compilation.model;
  std::vector<OutputColumn> columns = output_columns(model);
  const Batch shape(model, compilation.partitioned.program("predict").program);
  const Dataset data(model, towers ? towers->query_inputs : shape.inputs(), options.data, options.text, options.keep);
  const WeightFile weights(options.init, model, Mode::Predict);
  const Learned learned = learned_of(weights, model);
  const Encoder encoder(data, learned, shape, Purpose::Outputs, options.allow_out_of_range);
  std::vector<Path> read = paths_of(data);
  read.push_back(options.init.file);
  std::optional<Catalog> catalog;
  if (towers) {
    catalog.emplace(model, *towers);
    const Dataset items(model, towers->item_inputs, options.catalog, options.text, {},
                        {options.item.value_or("").empty() ? catalog->usual_name_column() : *options.item});
    std::ranges::copy(paths_of(items), std::back_inserter(read));
    catalog->read_given(items, learned, options.allow_out_of_range, options.on_message);
  }
  columns = catalog ? columns_of_best(*catalog, options.top) : with_names(columns, model, learned);
  check_output_file(options.output, read);
  const std::unique_ptr<PredictionWriter> writer = open_writer(options.output, columns, options.keep);

  const Backend backend = find_backend(options.backend, compilation.plan().cluster);
  Feed feed(encoder, {});
  const std::optional<Compilation> suited = suited_to_weights(compilation, weights);
  DeviceSession session(suited ? *suited : compilation, backend);
  session.allow_out_of_range = options.allow_out_of_range;
  session.filled_rows = learned.filled_rows(model);
  load_weights(session, weights);
  if (catalog) catalog->embed(session, shape);

  PredictResult result{.ran_on = session.description()};
  session.prepare("predict");
  std::vector<double> seconds;
  while (const std::optional<FedBatch> fed = feed.next()) {
    allow_interrupt();
    const Clock::time_point start = Clock::now();
    const int64_t samples = fed->samples.batch.samples;
    Prediction prediction = session.predict(fed->samples.batch);
    // Those of the items, whose inputs these samples lack, mean nothing.
    if (catalog) std::ranges::fill(prediction.outputs[1], 0);
    seconds.push_back(seconds_since(start));
    session.check_ids(prediction.counters, {[&](int64_t count) {
                        refuse_out_of_range(model.graph.needed_for(model.output_nodes()), data, fed->samples, count);
                      }});
    result.out_of_range += prediction.counters.out_of_range;
    check_scores(model, prediction, samples, [&](int64_t sample) { return data.place(fed->samples.origins[sample]); });
    if (catalog)
      prediction.outputs =
          catalog->best(reinterpret_cast<const float*>(prediction.outputs[0].data()), samples, options.top);
    writer->write(samples, prediction.outputs, fed->kept);
    result.samples += samples;
  }
  result.batch_seconds = median(std::move(seconds));
  Tally tally = feed.tally();
  writer->commit(tally);
  result.data = tally.report();
  tell(options.on_message, weights.describe());
  result.outputs = collect(columns, &OutputColumn::name);
  return result;
}

PredictResult retrieve(const Compilation& compilation, const PredictOptions& options) {
  if (!options.outputs.empty())
    bad_input("--outputs", "with --catalog, the outputs are the best items; leave one of the two out");
  Model model = load_model(compilation.model.text, "model.json", {.mode = Mode::Predict});
  std::vector<Towers> all;
  for (const LossNode& loss : model.loss_nodes) {
    if (std::optional<Towers> towers = find_towers(model, loss)) all.push_back(std::move(*towers));
  }
  if (all.empty()) refuse_catalog();
  if (all.size() > 1)
    bad_input("--catalog", "the model has {} pairs of towers; predict with a copy that has one in_batch_softmax",
              all.size());
  model.outputs = {all[0].queries, all[0].items};
  return predict_outputs(compile_like(compilation, std::move(model), compilation.plan().tables), options, all[0]);
}

}  // namespace

PredictResult predict(const Compiled& compiled, const PredictOptions& options) {
  const Compilation& compilation = compiled.internals();
  if (!options.catalog.empty()) return retrieve(compilation, options);
  if (options.outputs.empty()) return predict_outputs(compilation, options);
  Model model = load_model(compilation.model.text, "model.json", {.mode = Mode::Predict, .outputs = options.outputs});
  return predict_outputs(compile_like(compilation, std::move(model), compilation.plan().tables), options);
}

}  // namespace shardwright
