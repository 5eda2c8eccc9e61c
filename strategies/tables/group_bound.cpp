#include "strategies/tables/group_bound.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "support/interrupt.h"

namespace shardwright {
namespace {

constexpr size_t kLoads = LoadSeconds::Each().size();
constexpr int kAscents = 200;
/// The most by which the logarithm of a weight moves in the first ascent, and in the last.
constexpr double kFirstStride = 1.5;
constexpr double kLastStride = 0.05;
/// Of the tables' time, for all of a device's memory.
constexpr double kFirstMemoryPrice = 0.01;

double sum_of_loads(const LoadSeconds::Each& each) { return std::accumulate(each.begin(), each.end(), 0.0); }

/// Under any weights, a form costs at least its fixed part, and at most that and its peaks.
void drop_never_chosen(std::vector<FormInGroup>& forms) {
  const auto most = [](const FormInGroup& form) { return form.fixed + sum_of_loads(form.loads.peak); };
  const FormInGroup best = *std::ranges::min_element(forms, {}, most);
  std::erase_if(forms,
                [&](const FormInGroup& form) { return form.fixed > most(best) && form.mean_bytes >= best.mean_bytes; });
}

/// Of one load of one group. Weights are divided by their total where they are used.
struct LoadWeights {
  double of_mean = 0;
  double total = 0;  ///< With those of the peaks.
  // Under the forms that were last chosen.
  double mean = 0;
  double highest = 0;
};

class GroupBound {
 public:
  GroupBound(std::vector<LikeTables> kinds, double capacity, double scale)
      : kinds_(std::move(kinds)),
        capacity_(capacity),
        per_byte_(kFirstMemoryPrice * scale / capacity),
        chosen_(kinds_.size()) {
    for (LikeTables& kind : kinds_) {
      drop_never_chosen(kind.forms);
      std::map<int64_t, size_t> by_group;
      std::vector<size_t>& own = peak_of_form_.emplace_back();
      for (const FormInGroup& form : kind.forms) {
        const auto [found, is_new] = by_group.emplace(form.group, of_peaks_.size());
        own.push_back(found->second);
        if (is_new) add_peak(form);
      }
    }
  }

  double ascend() && {
    double best = 0;
    for (int ascent = 0; ascent < kAscents; ++ascent) {
      allow_interrupt();
      best = std::max(best, choose_forms());
      shift_weights(kFirstStride * std::pow(kLastStride / kFirstStride, static_cast<double>(ascent) / kAscents));
    }
    return best;
  }

 private:
  LoadWeights& weights_of(const FormInGroup& form, size_t load) { return weights_[form.group * kLoads + load]; }

  /// The mean starts with as much weight as all the peaks together.
  void add_peak(const FormInGroup& form) {
    of_peaks_.emplace_back().fill(1);
    weights_.resize(std::max(weights_.size(), (form.group + 1) * kLoads));
    for (size_t load = 0; load < kLoads; ++load) {
      weights_of(form, load).of_mean += 1;
      weights_of(form, load).total += 2;
    }
  }

  double price(size_t k, size_t f) {
    const FormInGroup& form = kinds_[k].forms[f];
    const LoadSeconds::Each& of_peak = of_peaks_[peak_of_form_[k][f]];
    const double count = kinds_[k].count;
    double seconds = count * (form.fixed + per_byte_ * form.mean_bytes);
    for (size_t load = 0; load < kLoads; ++load) {
      const LoadWeights& own = weights_of(form, load);
      seconds += (own.of_mean * count * form.loads.mean[load] + of_peak[load] * form.loads.peak[load]) / own.total;
    }
    return seconds;
  }

  const FormInGroup& chosen(size_t k) const { return kinds_[k].forms[chosen_[k]]; }

  /// It returns the bound under the present weights.
  double choose_forms() {
    double bound = -per_byte_ * capacity_;
    for (size_t k = 0; k < kinds_.size(); ++k) {
      std::pair<double, size_t> least(INFINITY, 0);
      for (size_t f = 0; f < kinds_[k].forms.size(); ++f) least = std::min(least, {price(k, f), f});
      bound += least.first;
      chosen_[k] = least.second;
    }
    return bound;
  }

  void shift_weights(double stride) {
    double bytes = 0;
    for (LoadWeights& own : weights_) own.mean = own.highest = 0;
    for (size_t k = 0; k < kinds_.size(); ++k) {
      bytes += kinds_[k].count * chosen(k).mean_bytes;
      for (size_t load = 0; load < kLoads; ++load) {
        LoadWeights& own = weights_of(chosen(k), load);
        own.mean += kinds_[k].count * chosen(k).loads.mean[load];
        own.highest = std::max({own.highest, own.mean, chosen(k).loads.peak[load]});
      }
    }
    const auto raise = [&](LoadWeights& own, double& weight, double seconds) {
      if (seconds <= 0) return;
      const double added = weight * std::expm1(stride * seconds / own.highest);
      weight += added;
      own.total += added;
    };
    for (LoadWeights& own : weights_) raise(own, own.of_mean, own.mean);
    for (size_t k = 0; k < kinds_.size(); ++k) {
      for (size_t load = 0; load < kLoads; ++load) {
        LoadWeights& own = weights_of(chosen(k), load);
        raise(own, of_peaks_[peak_of_form_[k][chosen_[k]]][load], chosen(k).loads.peak[load]);
      }
    }
    per_byte_ *= std::exp(stride * std::clamp(2 * (bytes / capacity_ - 1), -1.0, 1.0));
  }

  std::vector<LikeTables> kinds_;
  double capacity_;
  double per_byte_;
  std::vector<size_t> chosen_;
  std::vector<LoadWeights> weights_;
  std::vector<LoadSeconds::Each> of_peaks_;  ///< For each kind, and each group in which it has a form.
  std::vector<std::vector<size_t>> peak_of_form_;
};

}  // namespace

double bound_by_groups(std::vector<LikeTables> kinds, double capacity, double scale) {
  return GroupBound(std::move(kinds), capacity, scale).ascend();
}

}  // namespace shardwright
