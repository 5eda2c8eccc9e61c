#include "runtime/verifier.h"

#include <algorithm>
#include <cmath>

#include <functional>

#include "graph/bfloat16.h"
#include "runtime/storage/indexed.h"

namespace shardwright {
namespace {

constexpr double kValueRounding = 4 * 0x1p-24;
/// Rounding in a gradient, relative to the largest of its tensor and to the largest of any.
constexpr double kOwnGradientRounding = 1e-5;
constexpr double kAnyGradientRounding = 1e-6;
/// A last bit of float32 can tip the rounding of a matmul's operand, and the reference has no tensorfloat32.
constexpr double kCoarseGradientRounding = 0x1p-7;
/// Rows of a `top_k` may swap if their scores differ by this share of the largest.
constexpr double kScoreRounding = 1e-5;
constexpr double kKink = 1e-6;
/// Within this factor of a gradient's limit, a step may be held back or not.
constexpr double kNearLimit = 2;

/// Notes one element's error, as a multiple of `scale`.
void compare(double actual, double expected, double scale, std::string_view what, int64_t index, Difference& worst) {
  if (actual == expected || (std::isnan(actual) && std::isnan(expected))) return;
  double error = std::abs(actual - expected) / scale;
  if (std::isnan(error)) error = INFINITY;
  if (error > worst.error)
    worst = {error, fmt::format("{}, element {}: {:.9g} instead of {:.9g}", what, index, actual, expected)};
}

/// The value nearest to `actual` between the roundings of `expected` ± `slack`.
double once_rounded(double actual, double expected, double slack, const std::function<double(double)>& round) {
  return std::min(round(expected + slack), std::max(round(expected - slack), actual));
}

Difference compare_counts(int64_t actual, int64_t expected) {
  return actual == expected
             ? Difference{}
             : Difference{INFINITY, fmt::format("{} ids counted as out of range instead of {}", actual, expected)};
}

/// For each element of a tensor with `batch_rows` in place of the batch: whether it belongs to real samples only.
std::vector<bool> real_elements(const TensorType& type, int64_t batch_rows, int64_t samples) {
  Sizes shape;
  for (const Dim& dim : type.dims) shape.push_back(dim.is_batch() ? batch_rows * dim.per_sample : dim.size);
  std::vector<bool> real(product(shape), true);
  for (int64_t axis = 0; axis < type.rank(); ++axis) {
    if (!type.dims[axis].is_batch()) continue;
    const Sizes position = offsets_along(shape, {axis});
    for (size_t i = 0; i < real.size(); ++i) real[i] = real[i] && position[i] < samples * type.dims[axis].per_sample;
  }
  return real;
}

}  // namespace

Difference Verifier::compare_keys() const {
  for (const auto& [t, expected] : keyed_.dictionaries()) {
    const KeyIndex& index = *session_.indexed()->find(t)->keys;
    const KeyCounts counts = index.counts();
    if (collect(sorted_keys(index), &NumberedKey::key) != expected.keys() || counts.admitted != expected.admitted ||
        counts.expired != expected.expired || counts.evicted != expected.evicted)
      return {INFINITY, fmt::format("the keys of {} after step {}", quote(model_.tables[t].name), session_.steps_done)};
  }
  return {};
}

Difference Verifier::adopt_state() {
  state_.clear();
  for (const Parameter* parameter : model_.parameters()) {
    for (const StateTensor& tensor : state_tensors(*parameter)) state_[tensor.name].resize(product(tensor.shape));
  }
  // Where a tensor of the storage starts in one of ours, if that is not at its beginning.
  std::map<std::string, std::pair<std::string, int64_t>> moved;
  for (const auto& [t, dictionary] : keyed_.dictionaries()) {
    for (size_t i = 0; const StateTensor& unknown : unknown_tensors(model_.tables[t])) {
      const std::string name = state_tensors(model_.tables[t])[i++].name;
      moved.insert({{unknown.name, {name, 0}}, {name, {name, unknown.shape[0]}}});
    }
  }
  Difference copies = compare_keys();
  for (const bool originals : {true, false}) {
    const auto adopt = [&](Slice& slice) {
      const auto& [name, start] = moved.try_emplace(slice.tensor, slice.tensor, 0).first->second;
      double* whole = state_.at(name).data() + start;
      const auto for_each = [&](auto visit) { for_each_run(slice.box, whole_box(slice.shape), visit); };
      // A keyed table's slice fills in only some of its rows.
      std::vector<float> values(product(sizes_of(slice.box)));
      for_each([&](int64_t own, int64_t at, int64_t count) { std::copy_n(whole + at, count, &values[own]); });
      slice.read(slice.box, values.data());
      const std::string what = fmt::format("the copy of {} on device {}", quote(slice.tensor), slice.device);
      for_each([&](int64_t own, int64_t at, int64_t count) {
        if (originals) std::copy_n(&values[own], count, whole + at);
        for (int64_t i = 0; i < count; ++i) compare(values[own + i], whole[at + i], 0, what, at + i, copies);
      });
    };
    session_.storage()->visit_each([&](const Extent& extent) { return extent.original == originals; }, adopt);
  }
  return copies;
}

Difference Verifier::check_init() {
  session_.initialize();
  keyed_ = KeyedReference(model_);
  Difference worst = adopt_state();
  ReferenceState initial = initial_state(model_);
  for (const auto& [t, dictionary] : keyed_.dictionaries()) {
    for (size_t i = 0; const StateTensor& unknown : unknown_tensors(model_.tables[t])) {
      std::vector<double>& values = initial.at(state_tensors(model_.tables[t])[i++].name);
      std::ranges::fill(values, 0);
      std::fill_n(values.begin(), unknown.shape[0], unknown.initializer.center);
    }
  }
  for (const Parameter* parameter : model_.parameters()) {
    for (const StateTensor& tensor : state_tensors(*parameter)) {
      const std::vector<double>& expected = initial.at(tensor.name);
      const std::vector<double>& actual = state_.at(tensor.name);
      const double scale = largest_magnitude(expected);
      const bool is_rounded = parameter->bfloat16 && tensor.name == parameter->name;
      const std::string what = "the initial " + quote(tensor.name);
      for (size_t i = 0; i < expected.size(); ++i) {
        const double wanted =
            is_rounded ? once_rounded(actual[i], expected[i], scale * tolerance_, nearest_bfloat16) : expected[i];
        compare(actual[i], wanted, scale, what, i, worst);
      }
    }
  }
  return worst;
}

ReferenceBatch Verifier::reference_batch(const Batch& batch) const {
  ReferenceBatch result{batch.samples, std::vector<std::vector<double>>(model_.inputs.size()), session_.steps_done};
  for (const int64_t input : batch.inputs()) {
    const int64_t width = batch.width(input);
    result.inputs[input].resize(model_.batch * width);
    for (int64_t i = 0; i < batch.samples * width; ++i)
      result.inputs[input][i] = batch.get(input, i / width, i % width);
  }
  keyed_.find_rows(batch, result);
  result.filled = session_.filled_rows;
  return result;
}

Difference Verifier::compare_update(const Parameter& parameter, const ReferenceState& before, const Array& gradient,
                                    double rounding, const Sizes& keys) const {
  const auto updated = [&](double shift, double lost = 0) {
    Array shifted = gradient;
    for (double& value : shifted.values) value = std::abs(value) < lost ? 0 : value + shift;
    const Rate& rate = parameter.optimizer.learning_rate;
    return reference_update(parameter, before, shifted, session_.steps_done - 1,
                            rate.input.empty() ? 0 : session_.rates()[model_.rate_number(rate)]);
  };
  const ReferenceState exact = updated(0);
  const ReferenceState above = updated(rounding);
  const ReferenceState below = updated(-rounding);
  // A gradient that is all rounding may come out as exactly 0, and FTRL then keeps a weight that it would replace.
  const ReferenceState cancelled = updated(0, rounding);
  const std::uint64_t rounding_hash = stable_hash(parameter.rounding_name());
  std::vector<bool> touched(parameter.rows());
  for (const int64_t row : gradient.ids) touched[row] = true;

  Difference worst;
  for (const auto& [name, expected] : exact) {
    const std::vector<double>& old = before.at(name);
    const std::vector<double>& actual = state_.at(name);
    const std::vector<double>& high = above.at(name);
    const std::vector<double>& low = below.at(name);
    const std::vector<double>& none = cancelled.at(name);
    double largest_change = 0;
    for (size_t i = 0; i < expected.size(); ++i)
      largest_change = std::max(largest_change, std::abs(expected[i] - old[i]));
    const std::string what = fmt::format("{} after step {}", quote(name), session_.steps_done);
    const size_t width = expected.size() / touched.size();
    for (size_t i = 0; i < expected.size(); ++i) {
      const double allowance =
          kValueRounding * std::max(std::abs(expected[i]), std::abs(old[i])) +
          std::max({std::abs(high[i] - expected[i]), std::abs(low[i] - expected[i]), std::abs(none[i] - expected[i])});
      const double scale = touched[i / width] ? largest_change + allowance / tolerance_ : 0;
      const auto round = [&](double value) {
        const std::uint64_t id = keys.empty() ? i / width : keys[std::min(i / width, keys.size() - 1)];
        const std::uint64_t row = id + (static_cast<std::uint64_t>(session_.steps_done - 1) << 32);
        return from_bfloat16(to_bfloat16(value, RandomRow(model_.seed, rounding_hash, row).word(i % width)));
      };
      const bool is_rounded = parameter.bfloat16 && name == parameter.name;
      const double wanted = is_rounded ? once_rounded(actual[i], expected[i], scale * tolerance_, round) : expected[i];
      compare(actual[i], wanted, scale, what, i, worst);
    }
  }
  return worst;
}

Difference Verifier::compare_unchanged(const ReferenceState& before) const {
  Difference worst;
  for (const auto& [name, old] : before) {
    const std::vector<double>& actual = state_.at(name);
    const std::string what = quote(name) + " after a step that was held back";
    for (size_t i = 0; i < old.size(); ++i) compare(actual[i], old[i], 0, what, i, worst);
  }
  return worst;
}

StepComparison Verifier::check_step(const Batch& batch) {
  // Rates that are given at run time differ from each other, and from step to step.
  std::vector<float> rates(model_.rates.size());
  for (int64_t i = 0; i < std::ssize(rates); ++i) rates[i] = 0.1F / static_cast<float>(2 + i + session_.steps_done % 2);
  session_.set_rates(std::move(rates));
  const ReferenceState unchanged = std::move(state_);
  const KeyedReference unchanged_keys = keyed_;
  std::optional<ReferenceState> with_new_keys;
  if (!keyed_.dictionaries().empty()) keyed_.step(batch, session_.steps_done + 1, with_new_keys.emplace(unchanged));
  const ReferenceState& before = with_new_keys ? *with_new_keys : unchanged;
  const ReferenceGradients expected =
      reference_gradients(model_, session_.compilation().step, before, reference_batch(batch));
  if (!std::isfinite(expected.loss)) {
    fail(ErrorKind::Diverged, "",
         "the reference evaluator's loss is {} at step {}, so there is nothing to compare; lower the learning rate, or "
         "look for a division by zero",
         expected.loss, session_.steps_done + 1);
  }
  const int64_t step = session_.steps_done + 1;
  StepComparison comparison{.result = session_.start(batch).outcome(), .on_a_kink = expected.nearest_kink < kKink};
  Difference& worst = comparison.difference;
  if (!comparison.result.applied) keyed_ = unchanged_keys;
  worst = adopt_state();
  compare(comparison.result.loss, expected.loss, std::max(1.0, std::abs(expected.loss)),
          fmt::format("the loss of step {}", step), 0, worst);
  worst.merge(compare_counts(comparison.result.counters.out_of_range, expected.out_of_range));
  const bool applied = comparison.result.applied;
  if (const double excess = gradient_excess(model_, expected, session_.rates());
      applied ? excess > kNearLimit : excess < 1 / kNearLimit) {
    worst.merge({INFINITY, fmt::format("step {}, which was {}, with a gradient of {:.3g} times its limit", step,
                                       applied ? "applied" : "held back", excess)});
  }
  if (!applied) worst.merge(compare_unchanged(unchanged));
  // A kink moves gradients, and cannot excuse any of the above.
  if (worst.error > tolerance_) comparison.on_a_kink = false;
  comparison.overflows = worst.error <= tolerance_ && (!applied || expected.largest_term * expected.largest_term >
                                                                       std::numeric_limits<float>::max());
  if (!applied) return comparison;

  const std::vector<const Parameter*> parameters = model_.parameters();
  const double own_rounding =
      has_coarse_matmuls(model_, session_.target().platform) ? kCoarseGradientRounding : kOwnGradientRounding;
  for (size_t i = 0; i < parameters.size(); ++i) {
    const double rounding = std::max(
        own_rounding * largest_magnitude(expected.rows[i].values) + kAnyGradientRounding * expected.largest_term,
        kValueRounding * expected.largest_parts[i]);
    Sizes keys;
    if (const auto own = keyed_.dictionaries().find(static_cast<int64_t>(i)); own != keyed_.dictionaries().end()) {
      keys = own->second.keys();
      keys.insert(keys.begin(), -1);
    }
    worst.merge(compare_update(*parameters[i], before, expected.rows[i], rounding, keys));
  }
  return comparison;
}

Difference Verifier::check_predict(const Batch& batch) {
  const Prediction prediction = session_.predict(batch);
  std::vector<Array> found(model_.outputs.size());
  for (size_t output = 0; output < found.size(); ++output) {
    const TensorType& type = model_.graph[model_.outputs[output].node].type;
    const std::vector<bool> real = real_elements(type, batch.rows(), batch.samples);
    for (size_t i = 0; i < real.size(); ++i) {
      if (real[i]) found[output].values.push_back(element_at(prediction.outputs[output].data(), type.dtype, i));
    }
  }
  const double rounding =
      has_coarse_matmuls(model_, session_.target().platform) ? kCoarseGradientRounding : kScoreRounding;
  const std::vector<Array> expected = reference_outputs(model_, state_, reference_batch(batch), found, rounding);
  Difference worst;
  for (size_t output = 0; output < expected.size(); ++output) {
    const NodeId node = model_.outputs[output].node;
    const std::vector<bool> real = real_elements(model_.graph[node].type, model_.batch, batch.samples);
    const std::vector<double>& got = found[output].values;
    std::vector<double> wanted;
    for (size_t i = 0; i < real.size(); ++i) {
      if (real[i]) wanted.push_back(expected[output].values[i]);
    }
    const double scale = ranking_behind(model_, node) ? 0 : std::max(1.0, largest_magnitude(wanted));
    const std::string what = "the output " + quote(model_.outputs[output].name);
    for (size_t i = 0; i < wanted.size(); ++i) compare(got[i], wanted[i], scale, what, i, worst);
  }
  return worst;
}

}  // namespace shardwright
