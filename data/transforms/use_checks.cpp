#include "data/transforms/use_checks.h"

#include <algorithm>

#include "graph/loading/load.h"
#include "graph/reference/evaluate.h"

namespace shardwright {
namespace {

using Rule = UseChecks::Rule;
using Use = UseChecks::Use;

/// What the host can know of a node.
enum class Known { Never, FromSample, Always };

NodeMap<Known> find_known(const Model& model, const Batch& shape) {
  const Graph& graph = model.graph;
  NodeMap<Known> known(graph);
  for (size_t i = 0; i < graph.size(); ++i) known[static_cast<NodeId>(i)] = Known::Never;
  for (const int64_t input : shape.inputs()) known[model.inputs[input].node] = Known::FromSample;
  for (size_t i = 0; i < graph.size(); ++i) {
    const auto id = static_cast<NodeId>(i);
    const Node& node = graph[id];
    // A sample's place in its batch is not settled when it is read.
    const bool counts_positions = node.op == Op::Iota && !node.type.has_batch();
    if (node.op == Op::Constant || node.op == Op::Literal || counts_positions) known[id] = Known::Always;
    if (node.inputs.empty()) continue;
    known[id] = Known::Always;
    for (const NodeId input : node.inputs) {
      if (known[id] != Known::Never && known[input] != Known::Always) known[id] = known[input];
    }
    if (known[id] == Known::FromSample && !node.type.is_by_sample()) known[id] = Known::Never;
  }
  return known;
}

/// The inputs that the model has, and the batch lacks, make a loss no part of this program.
bool is_computed(const Model& model, const Batch& shape, NodeId loss) {
  const std::vector<NodeId> needed = model.graph.needed_for({loss});
  return std::ranges::none_of(first_integers(std::ssize(model.inputs)), [&](int64_t input) {
    return !shape.has(input) && std::ranges::binary_search(needed, model.inputs[input].node);
  });
}

std::optional<Use> use_of(const Graph& graph, const LossNode& loss) {
  const std::vector<Output>& operands = loss.operands;
  if (operands.size() < 2) return std::nullopt;
  const std::optional<NodeId> weights = operands.size() > 2 ? std::optional(operands[2].node) : std::nullopt;
  if (loss.op == "bce_with_logits" || loss.op == "bce")
    return Use{Rule::BinaryLabel, operands[1].node, loss.result.name, 0, weights};
  if (loss.op == "softmax_cross_entropy") {
    const TensorType &logits = graph[operands[0].node].type, &labels = graph[operands[1].node].type;
    const int64_t classes = logits.dims.back().size;
    const bool are_classes = labels.dims != logits.dims || (labels.dtype != DType::Float32 && classes == 1);
    return Use{are_classes ? Rule::Class : Rule::ClassProbability, operands[1].node, loss.result.name, classes,
               weights};
  }
  std::optional<NodeId> chances, ids;
  for (size_t i = 2; i < operands.size() && loss.op == "in_batch_softmax"; ++i)
    (graph[operands[i].node].type.dtype == DType::Float32 ? chances : ids) = operands[i].node;
  if (!chances) return std::nullopt;
  return Use{Rule::SamplingProbability, *chances, loss.result.name, 0, ids, -1};
}

bool is_allowed(const Use& use, double value) {
  const auto size = static_cast<double>(use.size);
  switch (use.rule) {
    case Rule::BinaryLabel:
      return value >= 0 && value <= 1;
    case Rule::ClassProbability:
    case Rule::MetricWeight:
      return value >= 0;
    case Rule::Class:
      return value >= -1 && value < size && value == std::floor(value);
    case Rule::SamplingProbability:
      return value > 0;
    case Rule::Index:
      return value >= 0 && value < size;
    case Rule::FloatAsId:
      return std::abs(value) < std::ldexp(1.0, kFloatPrecision);
  }
  return true;
}

std::string fault_of(const Model& model, const Use& use, double value) {
  // As it stood in the file, and not with the digits of a double.
  const std::string shown = fmt::to_string(as_written(value, kDoublePrecision));
  switch (use.rule) {
    case Rule::BinaryLabel:
      return fmt::format(
          R"(the label is {0}, and {1} takes 0 to 1; give the source "labels", as in {{"{0}": 0, "1": 1}})", shown,
          model.ops.at(use.user));
    case Rule::Class:
      return fmt::format(
          R"(the label is {}, and {} has the classes 0 to {}, or -1 for none; number them from 0, as with the source's "labels", or give the logits more)",
          shown, quote(use.user), use.size - 1);
    case Rule::ClassProbability:
      return fmt::format("the label is {}, and {} takes each class's share, which cannot be below 0; correct it", shown,
                         quote(use.user));
    case Rule::MetricWeight:
      return fmt::format("the weight is {}, and the metrics of {} need weights of at least 0; correct it", shown,
                         quote(use.user));
    case Rule::SamplingProbability:
      return fmt::format(
          R"(the sampling probability is {}, and {} takes its logarithm; give one above 0, as with the source's "clamp": [1e-9, null])",
          shown, quote(use.user));
    default:
      return fmt::format(
          "{} makes an id of {}, and float32 rounds whole numbers from 16,777,216 on; declare the input int32 or int64",
          quote(use.user), shown);
  }
}

}  // namespace

/// The values of nodes, for at most a batch of the chunk's samples.
class UseChecks::Values {
 public:
  Values(const Model& model, const Batch& batch, int64_t first, int64_t count)
      : model_(model), batch_(batch), first_(first), count_(count) {}

  /// Those of the real samples come first.
  std::vector<double> of(NodeId id) {
    if (const std::optional<int64_t> input = unchanged_input(id)) return read(*input, count_);
    if (!evaluation_) evaluation_.emplace(model_.graph, Moment{.samples = count_, .training = true});
    for (const NodeId needed : model_.graph.needed_for({id})) {
      if (model_.graph[needed].op == Op::Argument)
        evaluation_->bind(needed, {read(*plain_input(model_, needed), model_.batch)});
    }
    evaluation_->compute({id});
    return (*evaluation_)[id].values;
  }

  ConversionCheck::Leaves leaves() const {
    const auto input_of = [this](NodeId leaf) { return *plain_input(model_, leaf); };
    return {.has = [=, this](NodeId leaf) { return batch_.has(input_of(leaf)); },
            .largest = [=, this](NodeId leaf) { return largest(input_of(leaf)); },
            .values = [=, this](NodeId leaf) { return read(input_of(leaf), count_); },
            .samples = count_};
  }

 private:
  /// Of an input of integers.
  double largest(int64_t input) const {
    const auto width = static_cast<size_t>(batch_.width(input));
    double most = 0;
    const auto scan = [&]<typename T>(T /*type*/) {
      for (int64_t row = first_; row < first_ + count_; ++row)
        most = std::max(most, largest_integer(std::span(batch_.row<T>(input, row), width)));
    };
    batch_.dtype(input) == DType::Int32 ? scan(std::int32_t{}) : scan(int64_t{});
    return most;
  }

  std::optional<int64_t> unchanged_input(NodeId id) const {
    const std::optional<int64_t> input = plain_input(model_, id);
    return input && model_.input_type(*input).dtype == model_.graph[id].type.dtype ? input : std::nullopt;
  }

  std::vector<double> read(int64_t input, int64_t rows) const {
    const int64_t width = batch_.width(input);
    std::vector<double> values(rows * width);
    const auto copy = [&]<typename T>(T /*type*/) {
      for (int64_t row = 0; row < count_; ++row)
        std::copy_n(batch_.row<T>(input, first_ + row), width, &values[row * width]);
    };
    const DType dtype = batch_.dtype(input);
    dtype == DType::Float32 ? copy(float{}) : (dtype == DType::Int32 ? copy(std::int32_t{}) : copy(int64_t{}));
    return values;
  }

  const Model& model_;
  const Batch& batch_;
  int64_t first_, count_;
  std::optional<Evaluation> evaluation_;
};

UseChecks::UseChecks(const Dataset& data, const Batch& shape, Purpose purpose, Spelling spelling)
    : data_(data), purpose_(purpose), checks_conversions_(spelling != Spelling::AsStored) {
  find_uses(shape);
  const auto must_compute = [&](const Use& use) {
    return !plain_input(model(), use.value) || (use.guard && !plain_input(model(), *use.guard));
  };
  if (model().batch <= data.wanted().chunk_rows || (conversions_.empty() && std::ranges::none_of(uses_, must_compute)))
    return;
  try {
    smaller_ = std::make_shared<const Model>(
        load_model(model().text, "model.json", {.batch = data.wanted().chunk_rows, .mode = model().mode()}));
  } catch (const Error&) {
    return;  // It spells its batch out, so each chunk is computed as a whole batch.
  }
  find_uses(shape);
}

void UseChecks::find_uses(const Batch& shape) {
  const Graph& graph = model().graph;
  const NodeMap<Known> known = find_known(model(), shape);
  std::vector<NodeId> results;
  if (purpose_ == Purpose::Outputs) results = model().output_nodes();
  if ((purpose_ == Purpose::Loss || purpose_ == Purpose::Metrics) && model().loss) results = {*model().loss};
  const std::vector<NodeId> needed = graph.needed_for(results);

  if (checks_conversions_) conversions_ = ConversionCheck(graph, results, collect(model().inputs, &Input::node));

  uses_.clear();
  for (const LossNode& loss : model().loss_nodes) {
    if (!std::ranges::binary_search(needed, loss.result.node) || !is_computed(model(), shape, loss.result.node))
      continue;
    if (const std::optional<Use> use = use_of(graph, loss)) uses_.push_back(*use);
    // Training may well have weights below 0, as a policy's gradient does.
    if (purpose_ == Purpose::Metrics && loss.op != "in_batch_softmax" && loss.operands.size() > 2)
      uses_.push_back({Rule::MetricWeight, loss.operands[2].node, loss.result.name});
  }
  for (const NodeId id : needed) {
    const Node& node = graph[id];
    if (node.op == Op::Take)
      uses_.push_back({Rule::Index, node.inputs[1], node.scope, node.get<attributes::Indexed>().size});
    if (node.op != Op::Cast || node.type.dtype == DType::Float32 || graph[node.inputs[0]].type.dtype != DType::Float32)
      continue;
    if (known[id] == Known::FromSample && std::ranges::any_of(graph.needed_for({id}), [&](NodeId leaf) {
          return graph[leaf].op == Op::Argument && data_.use(*plain_input(model(), leaf)).limit;
        }))
      uses_.push_back({Rule::FloatAsId, node.inputs[0], node.scope});
  }
  std::erase_if(uses_, [&](const Use& use) { return known[use.value] != Known::FromSample; });
  for (Use& use : uses_) {
    if (use.guard && known[*use.guard] != Known::FromSample) use.guard.reset();
  }
}

void UseChecks::check(const Batch& batch, Chunk& chunk) const {
  for (int64_t first = 0; first < batch.samples; first += model().batch) {
    const int64_t count = std::min(model().batch, batch.samples - first);
    Values values(model(), batch, first, count);
    if (const auto fault = conversions_.find(values.leaves())) {
      const DataFile& file = data_.files()[chunk.file];
      bad_input(fault->sample ? file.place(chunk.lines[first + *fault->sample], "") : file.path.string(), "{}",
                fault->message);
    }
    for (const Use& use : uses_) {
      const std::vector<double> own = values.of(use.value);
      const int64_t width = model().graph[use.value].type.sample_elements();
      std::vector<double> guards;
      for (int64_t i = 0; i < count * width; ++i) {
        if (is_allowed(use, own[i])) continue;
        if (use.rule == Rule::Index) {
          chunk.tally.add(Note::NoSuchIndex, use.user, 1);
          continue;
        }
        if (use.guard && guards.empty()) guards = values.of(*use.guard);
        if (use.guard && guards[i * model().graph[*use.guard].type.sample_elements() / width] == use.ignored) continue;
        refuse(use, own[i], {chunk.file, chunk.lines[first + i / width]}, i % width);
      }
    }
  }
}

void UseChecks::refuse(const Use& use, double value, Origin origin, int64_t position) const {
  if (const std::optional<int64_t> input = plain_input(model(), use.value))
    bad_input(data_.place(origin, *input, position), "{}", fault_of(model(), use, value));
  Names inputs;
  for (const NodeId id : model().graph.needed_for({use.value})) {
    if (model().graph[id].op == Op::Argument) inputs.push_back(quote(model().inputs[*plain_input(model(), id)].name));
  }
  bad_input(fmt::format("{}, in {} of {}", data_.place(origin), quote(model().graph[use.value].scope),
                        list_words(inputs, "and")),
            "{}", fault_of(model(), use, value));
}

}  // namespace shardwright
