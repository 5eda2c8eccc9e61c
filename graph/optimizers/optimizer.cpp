#include "graph/optimizers/optimizer.h"

#include <algorithm>

namespace shardwright {
namespace {

/// Up to this batch, an epsilon of 1e-8 hardly slows a row that one sample names.
constexpr double kPlainBatch = 4096;

double read_beta(const Field& field) {
  const double beta = field.number(0, 1);
  if (beta == 1) field.refuse("it must be below 1");
  return beta;
}

/// The keys that an optimizer of this kind takes in a model file.
Names optimizer_keys(OptimizerKind kind) {
  Names keys = {"type", "learning_rate", "lazy", "clip_gradient", "weight_decay", "clip_weight"};
  const auto add = [&](const Names& more) { keys.insert(keys.end(), more.begin(), more.end()); };
  if (kind != OptimizerKind::Sgd && kind != OptimizerKind::Adam) add({"initial_accumulator"});
  if (kind != OptimizerKind::Sgd && kind != OptimizerKind::Ftrl) add({"epsilon"});
  if (kind == OptimizerKind::Sgd) add({"momentum", "nesterov"});
  if (kind == OptimizerKind::Adagrad || kind == OptimizerKind::RowwiseAdagrad) add({"learning_rate_decay"});
  if (kind == OptimizerKind::AdagradMomentum) add({"momentum", "nesterov", "exponent", "beta2"});
  if (kind == OptimizerKind::Adam)
    add({"beta1", "beta2", "bias_correction", "sum_inside_sqrt", "epsilon_after_correction", "decoupled_weight_decay"});
  if (kind == OptimizerKind::Ftrl) add({"learning_rate_power", "l1", "l2", "beta"});
  return keys;
}

void read_momentum(const Field& field, Optimizer& optimizer) {
  const std::optional<Field> momentum = field.optional("momentum");
  const std::optional<Field> nesterov = field.optional("nesterov");
  if (momentum) optimizer.beta1 = read_beta(*momentum);
  if (optimizer.beta1 > 0) optimizer.kind = OptimizerKind::SgdMomentum;
  optimizer.nesterov = nesterov && nesterov->boolean() && optimizer.beta1 > 0;
}

/// A row's gradient shrinks with the batch, so no default may be large beside it: accumulators start at 0.
void read_own_keys(const Field& field, int64_t batch, Optimizer& optimizer) {
  const double scaled_epsilon = 1e-8 * std::min(1.0, kPlainBatch / static_cast<double>(batch));
  const auto number = [&](const std::string& key, double usual) { return field.or_default(key, usual).number(0); };
  switch (optimizer.kind) {
    case OptimizerKind::Adagrad:
    case OptimizerKind::RowwiseAdagrad:
      optimizer.initial_accumulator = number("initial_accumulator", 0);
      optimizer.epsilon = number("epsilon", has_row_state(optimizer) ? scaled_epsilon : 1e-10);
      if (const auto decay = field.optional("learning_rate_decay")) optimizer.rate_decay = decay->number(0);
      break;
    case OptimizerKind::AdagradMomentum:
      optimizer.initial_accumulator = number("initial_accumulator", 0);
      optimizer.epsilon = number("epsilon", 1e-20);
      optimizer.beta1 = read_beta(field.or_default("momentum", 0.0));
      optimizer.beta2 = field.or_default("beta2", 1.0).number(0, 1);
      optimizer.nesterov = field.or_default("nesterov", false).boolean();
      optimizer.power = 1 / field.or_default("exponent", 2.0).positive_number();
      break;
    case OptimizerKind::Adam:
      optimizer.beta1 = read_beta(field.or_default("beta1", 0.9));
      optimizer.beta2 = read_beta(field.or_default("beta2", 0.999));
      optimizer.epsilon = number("epsilon", scaled_epsilon);
      optimizer.bias_correction = field.or_default("bias_correction", true).boolean();
      optimizer.sum_inside_sqrt = field.or_default("sum_inside_sqrt", false).boolean();
      if (const auto after = field.optional("epsilon_after_correction"); after && after->boolean()) {
        if (optimizer.sum_inside_sqrt)
          after->refuse(R"("sum_inside_sqrt" puts epsilon in another place; leave one out)");
        optimizer.epsilon_after_correction = optimizer.bias_correction;
      }
      break;
    case OptimizerKind::Ftrl:
      optimizer.initial_accumulator = number("initial_accumulator", 0);
      optimizer.power = -field.or_default("learning_rate_power", -0.5).number(-Field::kLargestNumber, 0);
      optimizer.l1 = number("l1", 0);
      optimizer.l2 = number("l2", 0);
      optimizer.beta = number("beta", 0);
      break;
    case OptimizerKind::Sgd:
    case OptimizerKind::SgdMomentum:
      read_momentum(field, optimizer);
      break;
    case OptimizerKind::Frozen:
      break;
  }
}

bool moves_without_gradient(const Optimizer& optimizer) {
  using enum OptimizerKind;
  return (optimizer.kind != Sgd && optimizer.kind != Adagrad && optimizer.kind != RowwiseAdagrad) ||
         optimizer.weight_decay > 0 || !optimizer.clip_gradient.holds_zero() || optimizer.clip_weight != Interval{};
}

}  // namespace

Interval read_interval(const std::optional<Field>& field) {
  if (!field) return {};
  const std::vector<Field> ends = field->items();
  if (ends.size() != 2) field->refuse("it must be [low, high], where null leaves an end open");
  Interval interval;
  if (!ends[0].is_null()) interval.low = ends[0].number();
  if (!ends[1].is_null()) interval.high = ends[0].is_null() ? ends[1].number() : ends[1].number(interval.low);
  return interval;
}

const Choices<OptimizerKind>& optimizer_kinds() {
  static const Choices<OptimizerKind> kKinds = {{"sgd", OptimizerKind::Sgd},
                                                {"adagrad", OptimizerKind::Adagrad},
                                                {"rowwise_adagrad", OptimizerKind::RowwiseAdagrad},
                                                {"adagrad_momentum", OptimizerKind::AdagradMomentum},
                                                {"adam", OptimizerKind::Adam},
                                                {"ftrl", OptimizerKind::Ftrl}};
  return kKinds;
}

Optimizer read_optimizer(const Field& field, int64_t batch) {
  Optimizer optimizer{.kind = field.required("type").choice(optimizer_kinds())};
  field.allow_keys(optimizer_keys(optimizer.kind));
  optimizer.learning_rate = read_rate(field.required("learning_rate"), optimizer.kind == OptimizerKind::Ftrl);
  read_own_keys(field, batch, optimizer);
  optimizer.clip_gradient = read_interval(field.optional("clip_gradient"));
  if (const auto decay = field.optional("weight_decay")) optimizer.weight_decay = decay->number(0);
  if (const auto decoupled = field.optional("decoupled_weight_decay")) {
    optimizer.decouples_decay = decoupled->boolean() && optimizer.weight_decay > 0;
    if (decoupled->boolean() && !field.optional("weight_decay"))
      decoupled->refuse(R"(it says how "weight_decay" is applied; give that too, as in PyTorch's AdamW with 0.01)");
  }
  optimizer.clip_weight = read_interval(field.optional("clip_weight"));
  optimizer.lazy = field.or_default("lazy", true).boolean() || !moves_without_gradient(optimizer);
  return optimizer;
}

Optimizer for_dense(Optimizer optimizer) {
  if (has_row_state(optimizer)) optimizer.kind = OptimizerKind::Adagrad;
  return optimizer;
}

Optimizer for_table(Optimizer optimizer) {
  if (has_row_state(optimizer) && !optimizer.lazy) {
    bad_input("",
              "rowwise_adagrad cannot decay or clip the rows that were not looked up; make it lazy, or use adagrad");
  }
  return optimizer;
}

std::vector<Slot> slots_of(const Optimizer& optimizer) {
  const OptimizerKind kind = optimizer.kind;
  if (kind == OptimizerKind::Sgd || kind == OptimizerKind::Frozen) return {};
  if (kind == OptimizerKind::SgdMomentum) return {{"m", 0, false}};
  if (kind == OptimizerKind::Adam) return {{"m", 0, false}, {"v", 0, false, true}};
  std::vector<Slot> slots = {{"a", optimizer.initial_accumulator, has_row_state(optimizer), true}};
  if (kind == OptimizerKind::AdagradMomentum) slots.push_back({"m", 0, false});
  if (kind == OptimizerKind::Ftrl) slots.push_back({"z", 0, false});
  return slots;
}

bool has_row_state(const Optimizer& optimizer) { return optimizer.kind == OptimizerKind::RowwiseAdagrad; }

}  // namespace shardwright
