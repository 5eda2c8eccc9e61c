// HugeCTR's optimizers and learning rates.

#include <bit>
#include <cmath>
#include <set>

#include "importers/importers.h"

namespace shardwright::importers {
namespace {

/// A linear warm-up, a level stretch and a polynomial decay. HugeCTR counts updates from 1.
Json read_rate(const Field& settings, const std::string& where, Notes& notes) {
  constexpr int64_t kDecayLines = 64;
  const auto steps = [&](const std::string& key, int64_t least) {
    return settings.optional(key) ? settings.required(key).integer(least, kInt32Max / 2) : least;
  };
  const double base = settings.required(settings.optional("alpha") ? "alpha" : "learning_rate").number(0);
  const int64_t warm_up = steps("warmup_steps", 0), start = steps("decay_start", 0), length = steps("decay_steps", 1);
  const double power = settings.optional("decay_power") ? settings.required("decay_power").number(1) : 2;
  const double last = settings.optional("end_lr") ? settings.required("end_lr").number(0) : 0;
  if (warm_up <= 1 && start == 0) return base;

  const auto share = [](int64_t part, int64_t whole) { return static_cast<double>(part) / static_cast<double>(whole); };
  const auto rate = [&](int64_t update) {
    if (update <= warm_up) return base * share(update, warm_up);
    if (start == 0 || update <= start) return base;
    return std::max(last, base * std::pow(share(std::max<int64_t>(start + length - update, 0), length), power));
  };
  std::set<int64_t> corners = {1, std::max<int64_t>(warm_up, 1)};
  if (start > 0) corners.insert({warm_up + 1, start + 1});
  for (int64_t i = 0; start > 0 && i <= kDecayLines; ++i) corners.insert(start + length * i / kDecayLines);
  if (start > 0 && last > 0 && last < base) {
    const auto level_steps = static_cast<int64_t>(static_cast<double>(length) * std::pow(last / base, 1 / power));
    corners.insert({std::max(start + length - level_steps - 1, start), start + length - level_steps});
  }
  if (start > 0 && length > kDecayLines && power != 1)
    notes.add(where, fmt::format("the curve of the learning rate's decay became {} straight lines", kDecayLines));
  Json points = Json::array();
  for (const int64_t update : corners) points.push_back({update - 1, rate(update)});
  return {{"schedule", points}};
}

/// HugeCTR fills its accumulators with cudaMemsetAsync, so each of their bytes is the value's whole part.
double read_accumulator(const Field& field, const std::string& where, Notes& notes) {
  const double given = field.number(0, 127);
  const double start = std::bit_cast<float>(static_cast<std::uint32_t>(given) * 0x01010101U);
  if (start != given) {
    notes.add(where,
              fmt::format(
                  "HugeCTR makes an accumulator of {:g} from an \"initial_accu_value\" of {:g}, and so does the model",
                  start, given));
  }
  return start;
}

bool updates_every_row(const Field& field) {
  if (const auto type = field.optional("update_type")) return read_enum(*type, {"Local", "Global"}) == 1;
  return field.optional("global_update") && field.required("global_update").boolean();
}

}  // namespace

Json read_hugectr_optimizer(const Field& field, const std::string& where, const Json* shared_rate, Notes& notes) {
  const Names kinds = {"SGD", "Adam", "AdaGrad", "MomentumSGD", "Nesterov"};
  const std::string& kind = kinds[read_enum(field.required("type"), kinds)];
  const std::string key = (kind == "MomentumSGD" ? "momentum_sgd" : lower_case(kind)) + "_hparam";
  const Field settings = field.required(key);
  Names read = {"learning_rate", "alpha", "warmup_steps", "decay_start", "decay_steps", "decay_power", "end_lr"};
  const auto number = [&](const std::string& name, double usual) {
    read.push_back(name);
    return settings.optional(name) ? settings.required(name).number(0) : usual;
  };

  const Json rate = shared_rate != nullptr ? *shared_rate : read_rate(settings, where, notes);
  const bool has_rate = settings.optional("learning_rate") || settings.optional("alpha");
  if (Notes unused; shared_rate != nullptr && has_rate && read_rate(settings, where, unused) != rate)
    notes.add(where, "left out its own learning rate, which HugeCTR replaces with the model's at every step");

  Json optimizer = {{"type", "sgd"}, {"learning_rate", rate}};
  if (kind == "Adam") {
    optimizer.update({{"type", "adam"},
                      {"beta1", number("beta1", 0.9)},
                      {"beta2", number("beta2", 0.999)},
                      {"epsilon", number("epsilon", 1e-7)}});
  } else if (kind == "AdaGrad") {
    const std::optional<Field> start = settings.optional(read.emplace_back("initial_accu_value"));
    optimizer.update({{"type", "adagrad"},
                      {"initial_accumulator", start ? read_accumulator(*start, where, notes) : 0.0},
                      {"epsilon", number("epsilon", 1e-7)}});
  } else if (const double momentum = kind == "SGD" ? 0 : number("momentum_factor", 0); momentum > 0) {
    if (rate.is_object()) {
      settings.required("momentum_factor")
          .refuse("HugeCTR's momentum holds past rates and ours does not, so remove it, or the warm-up and decay");
    }
    // (a + 1)^(-1/k) is exactly 1 for so large a k, which leaves plain momentum.
    optimizer.update({{"type", "adagrad_momentum"},
                      {"momentum", momentum},
                      {"nesterov", kind == "Nesterov"},
                      {"exponent", 1e30},
                      {"epsilon", 1}});
    notes.add(where, "momentum became adagrad_momentum without its scaling: the same steps, with one more slot");
  }
  optimizer["lazy"] = !updates_every_row(field);
  notes.add_unread(where, field, {"type", "update_type", "global_update", key});
  notes.add_unread(where, settings, read);
  return optimizer;
}

}  // namespace shardwright::importers
