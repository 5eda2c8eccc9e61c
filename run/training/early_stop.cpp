#include "run/training/early_stop.h"

#include <cmath>

namespace shardwright {
namespace {

std::string without_node(const std::string& metric) { return metric.substr(metric.rfind('.') + 1); }

}  // namespace

EarlyStop::EarlyStop(const TrainOptions& options, const Names& names, const std::string& data,
                     std::optional<BestSoFar>& best)
    : options_(options), best_(best), name_(*options.early_stop) {
  Names choices = names;
  std::erase_if(choices, [](const std::string& name) {
    return contains(Names{"calibration", "candidates"}, without_node(name));
  });
  if (!contains(choices, name_)) name_ = lower_case(name_);
  if (!contains(choices, name_)) {
    bad_input("--early-stop",
              "it is {}, and this run has no such metric that is better when higher or lower; choose {}{}",
              quote(*options.early_stop), list_words(choices),
              name_.find('@') == std::string::npos ? "" : ", or add its k to --recall-at");
  }
  if (contains(Names{"log_loss", "mse", "mae"}, without_node(name_))) sign_ = -1;
  goal_ = fmt::format("{} on {}", name_, data);
  if (!best_ || best_->goal == goal_) return;
  tell(options.on_message,
       fmt::format("This run was judged by {}, and is now by {}. So its best so far, after step {}, no longer counts.",
                   best_->goal, goal_, best_->step));
  best_.reset();
  has_forgotten_ = true;
}

double EarlyStop::merit(const Metrics& metrics) const {
  return sign_ * std::ranges::find(metrics, name_, &Metrics::value_type::first)->second;
}

bool EarlyStop::note(int64_t step, const Metrics& metrics) {
  if (has_judged(step)) return false;
  if (std::isnan(merit(metrics))) {
    bad_input("--early-stop",
              "{} is undefined on the held-out data, as when all its labels are the same; hold out other data, or "
              "choose another metric",
              name_);
  }
  const bool gains = !best_ || merit(metrics) > merit(best_->metrics);
  if (gains) best_ = {goal_, step, metrics};
  best_->misses += gains ? 0 : 1;
  best_->last_step = step;
  return gains;
}

void EarlyStop::report(TrainResult& result) const {
  if (best_) result.best = {best_->step, best_->metrics};
  result.stopped_early = is_over();
}

}  // namespace shardwright
