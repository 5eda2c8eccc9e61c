#include "run/rates.h"

#include <algorithm>

namespace shardwright {

void check_rate_names(const Model& model, const RateFunctions& given, bool all_needed) {
  for (const auto& [name, value] : given) {
    if (contains(model.rates, name)) continue;
    bad_input("--rate", "the model has no learning rate named {}; {}", quote(name),
              model.rates.empty() ? R"(name one with "learning_rate": {"input": NAME})" : suggest(name, model.rates));
  }
  for (const std::string& name : model.rates) {
    if (all_needed && !given.contains(name))
      bad_input("--rate", "the learning rate {} is given at run time; pass it as in --rate {}", quote(name),
                quote(name + "=0.01"));
  }
}

std::vector<float> rates_at(const Model& model, const RateFunctions& given, int64_t steps_done) {
  std::vector<float> rates;
  for (const std::string& name : model.rates) {
    const double rate = given.at(name)(steps_done);
    const auto divides = [&](const Parameter* parameter) {
      return parameter->optimizer.kind == OptimizerKind::Ftrl && parameter->optimizer.learning_rate.input == name;
    };
    if (!(rate >= 0 && rate <= Field::kLargestNumber) ||
        (rate == 0 && std::ranges::any_of(model.parameters(), divides))) {
      bad_input("--rate", "{} is {} at step {}; give a number that is not negative, and for ftrl above 0", quote(name),
                rate, steps_done + 1);
    }
    rates.push_back(static_cast<float>(rate));
  }
  return rates;
}

}  // namespace shardwright
