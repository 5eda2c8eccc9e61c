#include "serving/scorer.h"

#include <array>
#include <cmath>
#include <numeric>

#include "graph/analysis/input_uses.h"
#include "graph/source.h"
#include "run/common.h"

namespace shardwright::serving {
namespace {

void add_source_columns(const Sources& sources, const Source& source, Names& columns) {
  if (source.follows()) add_source_columns(sources, sources.inputs[source.other], columns);
  for (const Source& part : source.crossed) add_source_columns(sources, part, columns);
  columns.insert(columns.end(), source.columns.begin(), source.columns.end());
}

/// Those from which the model computes ids. Ids that it looks up as they are have been checked on the host.
Names columns_behind_ids(const Model& model) {
  std::vector<NodeId> computed;
  for (const NodeId id : model.graph.needed_for(model.output_nodes())) {
    const Node& node = model.graph[id];
    for (size_t i = 1; node.op == Op::Lookup && i < node.inputs.size(); ++i) {
      if (is_integer(model.graph[node.inputs[i]].type.dtype) && !plain_input(model, node.inputs[i]))
        computed.push_back(node.inputs[i]);
    }
  }
  Names columns;
  for (const int64_t input : inputs_behind(model, computed))
    add_source_columns(*model.sources, model.sources->inputs[input], columns);
  sort_distinct(columns);
  return columns;
}

std::string place_of_row(int64_t row) { return fmt::format("the request: row {}", row); }

}  // namespace

Scorer::Scorer(const BatchSizes& sizes, std::shared_ptr<Runtime> runtime, BatchHandler on_batch)
    : sizes_(sizes),
      model_(sizes.largest().model),
      session_(sizes.largest(), std::move(runtime)),
      on_batch_(std::move(on_batch)) {
  for (const Compilation& each : sizes.compilations)
    batches_.emplace_back(each.model, each.partitioned.program("predict").program);
  for (const Output& output : model_.outputs) {
    const TensorType& type = model_.graph[output.node].type;
    row_bytes_.push_back(type.sample_elements() * byte_width(type.dtype));
  }
}

int64_t Scorer::bytes_of_a_row() const {
  return std::accumulate(row_bytes_.begin(), row_bytes_.end(), shape().row_bytes());
}

Job Scorer::job_for(Batch inputs) const {
  Job job{std::move(inputs)};
  for (const int64_t bytes : row_bytes_) job.outputs.emplace_back(job.inputs.samples * bytes);
  return job;
}

void Scorer::prepare() {
  for (const Compilation& each : sizes_.compilations) {
    session_.alternate(each);
    for (const SizedProgram& sized : each.partitioned.programs) {
      const bool moves_rows = !session_.holds_state_in_place() && sized.program.name != "init";
      if (sized.program.name == "predict" || moves_rows) session_.prepare(sized.program.name);
    }
  }
}

double Scorer::warm_up() {
  constexpr std::array kValues = {1.0, 0.0, 0.5, 2.0};
  Job made_up{shape().with_rows(model_.batch)};
  for (const int64_t input : shape().inputs()) {
    for (int64_t row = 0; row < model_.batch; ++row) {
      for (int64_t i = 0; i < shape().width(input); ++i)
        made_up.inputs.set(input, row, i, kValues[row % kValues.size()]);
    }
  }
  const BatchHandler on_batch = std::exchange(on_batch_, {});
  Prediction prediction;
  for (const int64_t size : sizes_.sizes()) prediction = predict(std::array{JobRows{&made_up, 0, size}});
  on_batch_ = on_batch;
  const int64_t distinct = std::min<int64_t>(model_.batch, kValues.size());
  int64_t faults = 0;
  for (int64_t row = 0; row < distinct; ++row) faults += find_nan(prediction, {row, row + 1}) ? 1 : 0;
  return static_cast<double>(faults) / static_cast<double>(distinct);
}

Prediction Scorer::predict(std::span<const JobRows> all) {
  int64_t count = 0;
  for (const JobRows& rows : all) count += rows.count;
  size_t size = 0;
  while (sizes_.compilations[size].model.batch < count) ++size;
  Batch& batch = batches_[size];
  // Such a model may read the filler too, which must not be what an earlier request has left.
  if (!sizes_.why_apart.empty()) batch = batch.with_rows(batch.rows());
  batch.samples = 0;
  for (const JobRows& rows : all) {
    batch.copy_rows(rows.job->inputs, rows.first, rows.count, batch.samples);
    batch.samples += rows.count;
  }
  const Clock::time_point start = Clock::now();
  session_.alternate(sizes_.compilations[size]);
  Prediction prediction = session_.predict(batch);
  if (on_batch_) on_batch_(count, seconds_since(start));
  return prediction;
}

bool Scorer::has_bad_ids(const Prediction& prediction) const {
  return prediction.counters.out_of_range > 0 && !session_.allow_out_of_range;
}

std::optional<std::pair<size_t, int64_t>> Scorer::find_nan(const Prediction& prediction, Range samples) const {
  for (size_t i = 0; i < model_.outputs.size(); ++i) {
    if (model_.graph[model_.outputs[i].node].type.dtype != DType::Float32) continue;
    const int64_t width = row_bytes_[i] / byte_width(DType::Float32);
    const auto* values = reinterpret_cast<const float*>(prediction.outputs[i].data());
    const float* end = values + samples.stop * width;
    const float* found = std::find_if(values + samples.start * width, end, [](float x) { return std::isnan(x); });
    if (found != end) return std::pair(i, (found - values) / width);
  }
  return std::nullopt;
}

void Scorer::run(std::span<const JobRows> all) {
  const Prediction prediction = predict(all);
  int64_t count = 0;
  for (const JobRows& rows : all) count += rows.count;
  const auto nan = find_nan(prediction, {0, count});
  if (!nan && !has_bad_ids(prediction)) {
    int64_t at = 0;
    for (const JobRows& rows : all) {
      for (size_t i = 0; i < row_bytes_.size(); ++i) {
        std::copy_n(prediction.outputs[i].begin() + at * row_bytes_[i], rows.count * row_bytes_[i],
                    rows.job->outputs[i].begin() + rows.first * row_bytes_[i]);
      }
      at += rows.count;
    }
    return;
  }
  if (all.size() > 1) {
    run(all.first(all.size() / 2));
    run(all.subspan(all.size() / 2));
    return;
  }
  try {
    if (has_bad_ids(prediction)) refuse_ids(all[0]);
    fail(ErrorKind::Diverged, place_of_row(all[0].first + nan->second),
         "the output {} is NaN; look for very large values in this row, or for one that the model divides by or takes "
         "the logarithm of",
         quote(model_.outputs[nan->first].name));
  } catch (const Error&) {
    all[0].job->fault = std::current_exception();
  }
}

void Scorer::refuse_ids(JobRows rows) {
  // The devices only count such ids. Where rows stand alone, halving them finds the first.
  while (rows.count > 1 && sizes_.why_apart.empty()) {
    const JobRows half{rows.job, rows.first, rows.count / 2};
    rows =
        has_bad_ids(predict({&half, 1})) ? half : JobRows{rows.job, rows.first + half.count, rows.count - half.count};
  }
  const Names columns = columns_behind_ids(model_);
  bad_input(rows.count == 1 ? place_of_row(rows.first)
                            : fmt::format("the request: rows {} to {}", rows.first, rows.first + rows.count - 1),
            "an id that the model computes{} is out of range; correct it, or serve with --allow-out-of-range to treat "
            "such entries as padding",
            columns.empty() ? "" : " from " + some_of("column", "columns", columns));
}

}  // namespace shardwright::serving
