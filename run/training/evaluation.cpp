#include "run/training/evaluation.h"

#include <algorithm>

#include "data/ranking.h"
#include "driver/compile.h"
#include "graph/loading/load.h"
#include "runtime/processes.h"
#include "support/interrupt.h"

namespace shardwright {
namespace {

/// A run that is asked to stop still finishes an evaluation that is shorter.
constexpr double kPatienceSeconds = 1;

/// A catalogue that nobody asked for is no larger, since each held-out sample is scored against all of it.
constexpr int64_t kMostUnaskedItems = 1 << 22;

/// Those that have metrics, if the model's loss needs them or they rank a table. One that only predicts has no others.
std::vector<const LossNode*> judged_losses(const Model& model) {
  const std::vector<NodeId> needed = model.forward_nodes();
  std::vector<const LossNode*> losses;
  for (const LossNode& loss : model.loss_nodes) {
    if ((!model.loss || loss.rank || std::ranges::binary_search(needed, loss.result.node)) &&
        make_judge(model, loss, {}))
      losses.push_back(&loss);
  }
  return losses;
}

std::vector<Output> judged_operands(const LossNode& loss) {
  return loss.rank ? std::vector<Output>{{loss.result.name + ":rank", *loss.rank}} : loss.operands;
}

const char* bytes_of(const Model& model, const Prediction& prediction, const Output& operand) {
  return prediction.outputs[std::ranges::find(model.outputs, operand.name, &Output::name) - model.outputs.begin()]
      .data();
}

void add_operand(const Model& model, const Prediction& prediction, const Output& operand, Judged& judged) {
  const char* bytes = bytes_of(model, prediction, operand);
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

/// For each item of an `in_batch_softmax`, of the inputs that it is made from and its query is not. They tell items
/// apart whose vectors are alike.
std::vector<std::uint64_t> marks_of(const Model& model, const Batch& batch, const LossNode& loss) {
  if (loss.op != "in_batch_softmax") return {};
  Sizes inputs = inputs_behind(model, {loss.operands[1].node});
  const Sizes of_queries = inputs_behind(model, {loss.operands[0].node});
  std::erase_if(inputs, [&](int64_t input) { return contains(of_queries, input); });
  const int64_t parts = model.graph[loss.operands[0].node].type.dims[0].per_sample;
  std::vector<std::uint64_t> marks;
  for (int64_t item = 0; item < batch.samples * parts && !inputs.empty(); ++item)
    marks.push_back(mark_of(model, batch, inputs, item / parts, item % parts, parts));
  return marks;
}

/// The columns whose texts evaluation needs.
Names label_columns(const Model& model, const TrainOptions& options) {
  Names columns;
  if (options.group_by) columns.push_back(*options.group_by);
  for (const LossNode* loss : judged_losses(model)) {
    if (const std::optional<Towers> towers = find_towers(model, *loss))
      columns.insert(columns.end(), towers->name_column.begin(), towers->name_column.end());
  }
  return columns;
}

/// Gives the judge the ranks in the catalogue, in the place of the vectors, and counts the items that are `absent`
/// there.
std::optional<int64_t> judge_by_catalog(const Catalog& catalog, const Samples& samples, const Judged& vectors,
                                        Judge& judge, int64_t& absent) {
  const std::vector<float> queries(vectors.operands[0].begin(), vectors.operands[0].end());
  std::vector<double> ranks = catalog.ranks(samples, queries.data());
  for (size_t i = 0; i < queries.size(); ++i) {
    const int64_t sample = vectors.sample_of(i, queries.size());
    if (!vectors.ids.empty() && vectors.ids[sample] == -1) ranks[sample] = 0;
    if (ranks[sample] != 0 && !std::isfinite(queries[i])) return sample;
  }
  absent += std::ranges::count(ranks, -1);
  return judge.add({vectors.samples, {std::move(ranks)}});
}

void output_judged_operands(Model& model) {
  model.outputs.clear();
  for (const LossNode* loss : judged_losses(model)) {
    for (const Output& operand : judged_operands(*loss)) {
      if (std::ranges::count(model.outputs, operand.name, &Output::name) == 0) model.outputs.push_back(operand);
    }
  }
  if (model.outputs.empty())
    bad_input(
        "--eval",
        "metrics come from bce_with_logits, bce, mse, softmax_cross_entropy, bpr, in_batch_softmax or catalog_softmax, "
        "and the loss has none of them; use predict instead");
}

}  // namespace

Compilation compile_for_evaluation(const Compilation& compilation) {
  Model model = load_model(compilation.model.text, "model.json");
  output_judged_operands(model);
  return compile_like(compilation, std::move(model), compilation.plan().tables);
}

Model model_for_evaluation(const Model& trained) {
  const Names judged = collect(judged_losses(trained), [](const LossNode* loss) { return loss->result.name; });
  Model model = load_model(trained.text, "model.json", {.mode = Mode::Predict});
  std::erase_if(model.loss_nodes, [&](const LossNode& loss) { return !contains(judged, loss.result.name); });
  output_judged_operands(model);
  return model;
}

Evaluator::Evaluator(const Compilation& compilation, const TrainOptions& options, std::string way_out)
    : model_(compilation.model),
      options_(options),
      way_out_(std::move(way_out)),
      losses_(judged_losses(model_)),
      shape_(model_, compilation.partitioned.program("predict").program),
      data_(model_, shape_.inputs(), options.eval, options.text, {}, label_columns(model_, options)) {
  if (options.holdout) data_.holdout = {*options.holdout, model_.seed, true};
  const auto has_auc = [](const LossNode* loss) { return loss->op == "bce_with_logits" || loss->op == "bce"; };
  if (options.group_by && std::ranges::none_of(losses_, has_auc))
    bad_input("--group-by", "it gives an AUC for each group, and the loss has no bce_with_logits or bce; leave it out");
  for (const LossNode* loss : losses_) {
    if (std::optional<Towers> towers = find_towers(model_, *loss))
      catalogs_.try_emplace(loss, model_, std::move(*towers));
  }
  if (!options.catalog.empty() && catalogs_.empty()) refuse_catalog();
  for (const auto& [loss, catalog] : catalogs_) {
    if (!options.catalog.empty())
      given_.try_emplace(loss, model_, catalog.towers().item_inputs, options.catalog, options.text, Names{},
                         catalog.towers().name_column);
  }
}

std::vector<Path> Evaluator::paths() const {
  std::vector<Path> all = paths_of(data_);
  for (const auto& [loss, files] : given_) std::ranges::copy(paths_of(files), std::back_inserter(all));
  return all;
}

void Evaluator::prepare(const Learned& learned) {
  check_first_rows(encoder_.emplace(data_, learned, shape_, Purpose::Metrics, options_.allow_out_of_range),
                   model_.graph.needed_for(model_.output_nodes()), options_.allow_out_of_range, way_out_);
  if (!Feed(*encoder_, {}).has_next()) {
    if (options_.holdout)
      bad_input("--holdout", "it is {}, which none of the rows fell into; give a larger share", *options_.holdout);
    bad_input(options_.eval[0].string(), "there are no samples; give data that has some");
  }
  for (const LossNode* loss : losses_) {
    if (catalogs_.contains(loss) && !fill_catalog(*loss, learned)) catalogs_.erase(loss);
  }
}

bool Evaluator::fill_catalog(const LossNode& loss, const Learned& learned) {
  Catalog& catalog = catalogs_.at(&loss);
  if (given_.contains(&loss)) {
    catalog.read_given(given_.at(&loss), learned, options_.allow_out_of_range, options_.on_message);
    return true;
  }
  if (!catalog.add_all_rows(learned, kMostUnaskedItems) && !options_.data.empty()) {
    std::vector<Path> paths = options_.data;
    if (!options_.holdout) paths.insert(paths.end(), options_.eval.begin(), options_.eval.end());
    catalog.read(Dataset(model_, catalog.towers().item_inputs, paths, options_.text, {}, catalog.towers().name_column),
                 learned, options_.allow_out_of_range, kMostUnaskedItems);
  }
  if (catalog.size() > 0 && catalog.size() <= kMostUnaskedItems) return true;
  tell(options_.on_message,
       fmt::format("Without training data, or with more than {} items, {} is ranked among the held-out items alone; "
                   "{} to rank among all.",
                   format_count(kMostUnaskedItems), quote(loss.result.name),
                   model_.loss ? "give --catalog" : "use train --steps 0 with --catalog"));
  return false;
}

std::vector<std::unique_ptr<Judge>> Evaluator::make_judges() const {
  return collect(losses_, [&](const LossNode* loss) {
    return catalogs_.contains(loss) ? judge_of_ranks(options_.recall_at)
                                    : make_judge(model_, *loss, options_.recall_at, options_.group_by.has_value());
  });
}

Metrics Evaluator::metrics_of(const std::vector<std::unique_ptr<Judge>>& judges) const {
  Metrics metrics;
  for (size_t i = 0; i < losses_.size(); ++i) {
    Metrics own = judges[i]->finish();
    if (catalogs_.contains(losses_[i])) own.emplace_back("candidates", catalogs_.at(losses_[i]).size());
    for (const auto& [name, value] : own)
      metrics.emplace_back(losses_.size() > 1 ? losses_[i]->result.name + "." + name : name, value);
  }
  return metrics;
}

Names Evaluator::metric_names() const { return collect(metrics_of(make_judges()), &Metrics::value_type::first); }

void Evaluator::evaluate(DeviceSession& session, TrainResult& result, bool may_stop) {
  const std::vector<std::unique_ptr<Judge>> judges = make_judges();
  for (const LossNode* loss : losses_) {
    if (catalogs_.contains(loss)) catalogs_.at(loss).embed(session, shape_);
  }

  int64_t out_of_range = 0, absent = 0;
  Feed feed(*encoder_, {});
  for (const Clock::time_point start = Clock::now();;) {
    std::optional<FedBatch> fed;
    const Names wishes = in_all_processes(session.runtime(), [&] {
      allow_interrupt();
      fed = feed.next();
      return fed && may_stop && options_.should_stop && seconds_since(start) > kPatienceSeconds &&
                     options_.should_stop()
                 ? "stop"
                 : "";
    });
    result.stopped = contains(wishes, "stop");
    if (result.stopped) return;
    if (!fed) break;
    Prediction prediction = session.predict(fed->samples.batch);
    share_outputs(session.runtime(), prediction);
    out_of_range += prediction.counters.out_of_range;
    if (out_of_range > 0 && !options_.allow_out_of_range)
      refuse_out_of_range(model_.graph.needed_for(model_.output_nodes()), data_, fed->samples, out_of_range, way_out_);
    for (size_t i = 0; i < losses_.size(); ++i) {
      const Batch& batch = fed->samples.batch;
      Judged judged{batch.samples};
      if (options_.group_by) judged.groups = collect(fed->samples.labels.at(*options_.group_by), hash_text);
      for (const Output& operand : judged_operands(*losses_[i])) add_operand(model_, prediction, operand, judged);
      const auto catalog = catalogs_.find(losses_[i]);
      if (catalog == catalogs_.end()) judged.marks = marks_of(model_, batch, *losses_[i]);
      if (const std::optional<int64_t> sample =
              catalog == catalogs_.end()
                  ? judges[i]->add(judged)
                  : judge_by_catalog(catalog->second, fed->samples, judged, *judges[i], absent)) {
        fail(ErrorKind::Diverged, data_.place(fed->samples.origins[*sample]),
             "after step {}, {} gets NaN or an infinite value for this held-out sample, so there are no metrics; look "
             "for very large values in it, or for a division by zero, or lower the learning rate",
             session.steps_done, quote(losses_[i]->result.name));
      }
    }
  }
  if (absent > 0 && !std::exchange(has_told_of_absent_, true)) {
    tell(options_.on_message,
         Remark::warning(fmt::format("the catalogue lacks the item of {}, and each counts as a miss",
                                     counted(absent, "held-out sample"))));
  }
  Tally tally = feed.tally();
  tally.add(Note::OutOfRange, options_.eval[0].string(), out_of_range);
  result.eval_data = tally.report();
  result.metrics = metrics_of(judges);
}

}  // namespace shardwright
