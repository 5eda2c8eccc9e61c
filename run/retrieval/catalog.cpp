#include "run/retrieval/catalog.h"

#include <tbb/task_arena.h>

#include <cmath>
#include <cstring>

#include "graph/ops/scans.h"
#include "kernels/kernel.h"
#include "runtime/processes.h"
#include "support/interrupt.h"

namespace shardwright {
namespace {

constexpr int64_t kMostCatalogBytes = int64_t{8} << 30;
/// Of an item's name and its place in the index.
constexpr int64_t kBytesBesideAnItem = 96;
/// Between two checks for an interrupt.
constexpr int64_t kItemsAtOnce = 1 << 16;

template <typename T>
KernelArray array_of(const T* elements, Sizes shape) {
  return {const_cast<T*>(elements), sizeof(T), std::move(shape)};
}

/// Calls a kernel of kernels/scanning.cpp on all the vectors, with all cores. `last` is its last operand, which by
/// default is the block's first id.
void scan_on_host(void (*kernel)(const KernelCall&), const std::vector<float>& vectors, const KernelArray& queries,
                  const std::vector<KernelArray>& state, const KernelArray& left_out,
                  const std::optional<KernelArray>& last = {}) {
  const int64_t width = queries.shape[1], items = std::ssize(vectors) / width;
  const auto count = static_cast<std::int32_t>(queries.shape[0]);
  const Workers workers{tbb::this_task_arena::max_concurrency(),
                        [](std::function<void()> job) { tbb::this_task_arena::enqueue(std::move(job)); }};
  for (std::int32_t start = 0; start < items; start += kItemsAtOnce) {
    allow_interrupt();
    const auto rows = static_cast<std::int32_t>(std::min(kItemsAtOnce, items - start));
    KernelCall call{state, state, {{"step", 1}}, best_instruction_set(), workers};
    call.operands.insert(call.operands.end(),
                         {array_of(&vectors[start * width], {rows, width}), array_of(&rows, {}), queries,
                          array_of(&count, {}), left_out, array_of(&start, {}), last.value_or(array_of(&start, {}))});
    kernel(call);
  }
}

}  // namespace

void refuse_catalog() {
  bad_input("--catalog",
            "it is for a model with an in_batch_softmax whose queries and items come from different inputs, one of "
            "each for a sample; leave it out, or for an exported folder, which has no loss, give the model itself");
}

Catalog::Catalog(const Model& model, Towers towers)
    : model_(model),
      towers_(std::move(towers)),
      width_(model.graph[towers_.items.node].type.dims[1].size),
      items_{Batch(model, towers_.item_inputs).with_rows(0)} {}

std::string Catalog::usual_name_column() const {
  const Source& source = model_.sources->inputs[towers_.ids.value_or(towers_.item_inputs[0])];
  if (source.columns.size() != 1 || !source.split.empty())
    bad_input("--catalog", "no one column is known to name the items; give it with --item");
  return source.columns[0];
}

bool Catalog::is_padding(const Batch& batch, int64_t sample) const {
  return towers_.ids && batch.integer(*towers_.ids, sample, 0) == -1;
}

std::optional<std::uint64_t> Catalog::key_of(const Samples& samples, int64_t sample) const {
  const Batch& batch = samples.batch;
  if (is_padding(batch, sample)) return std::nullopt;
  const int64_t first = towers_.ids.value_or(towers_.item_inputs[0]);
  const bool is_unknown = model_.sources->inputs[first].kind == Source::Kind::Vocabulary && batch.width(first) == 1 &&
                          batch.integer(first, sample, 0) == 0;
  if (is_unknown && towers_.item_inputs.size() == 1) return std::nullopt;
  if (!name_column_.empty()) return hash_text(samples.labels.at(name_column_)[sample]);
  return mark_of(model_, batch, towers_.ids && !is_unknown ? Sizes{first} : towers_.item_inputs, sample);
}

void Catalog::make_room() {
  if (size() == items_.batch.rows()) items_.batch.resize(size() + size() / 2 + 1);
}

bool Catalog::add_all_rows(const Learned& learned, int64_t most) {
  const int64_t input = towers_.item_inputs[0];
  const InputUse use = find_input_uses(model_)[input];
  const Source& source = model_.sources->inputs[input];
  const bool names_rows =
      source.kind == Source::Kind::Vocabulary || (source.kind == Source::Kind::Plain && source.modulo == 0);
  if (towers_.item_inputs.size() > 1 || model_.input_width(input) > 1 || !names_rows || use.tables.empty() ||
      use.keys || use.enters_arithmetic)
    return false;
  const auto [first, stop] = live_rows(model_, use.tables[0], learned.filled_rows(model_));
  for (int64_t id = first; id < std::min(stop, *use.limit) && stop - first <= most; ++id) {
    make_room();
    items_.batch.set(input, size(), 0, static_cast<double>(id));
    if (const std::optional<std::uint64_t> key = key_of(items_, size())) numbers_[*key] = items_.batch.samples++;
  }
  return true;
}

int64_t Catalog::read(const Dataset& data, const Learned& learned, bool allow_out_of_range, int64_t most) {
  const Encoder encoder(data, learned, Batch(model_, towers_.item_inputs), Purpose::Counting, allow_out_of_range);
  const std::vector<NodeId> nodes = model_.graph.needed_for({towers_.items.node});
  if (!data.label_columns().empty()) name_column_ = data.label_columns()[0];
  int64_t unknown = 0;
  data.scan([&](Chunk chunk) {
    Samples samples = encoder.encode(chunk);
    if (!allow_out_of_range) check_in_range(nodes, data, samples, kCorrectOrAllow);
    return [&, all = std::move(samples)] {
      for (int64_t row = 0; row < all.batch.samples; ++row) {
        const std::optional<std::uint64_t> key = key_of(all, row);
        unknown += key ? 0 : 1;
        if (!key || !numbers_.emplace(*key, size()).second) continue;
        make_room();
        items_.append(all, row, 1);
      }
      return size() <= most;
    };
  });
  return unknown;
}

void Catalog::read_given(const Dataset& data, const Learned& learned, bool allow_out_of_range,
                         const MessageHandler& on_message) {
  const int64_t most = kMostCatalogBytes / (items_.batch.row_bytes() + 4 * width_ + kBytesBesideAnItem);
  const int64_t unknown = read(data, learned, allow_out_of_range, most);
  if (size() == 0) bad_input("--catalog", "it has no item that the model knows; give files with a row for each item");
  if (size() > most) {
    bad_input("--catalog",
              "it has more than the limit of {} of this model, which take {}; write their vectors with predict, and "
              "give those to a table for top_k",
              counted(most, "item"), format_bytes(kMostCatalogBytes));
  }
  if (!name_column_.empty() && contains(names(), "")) {
    bad_input(data.place(items_.origins[position_in(names(), "")]),
              "the item has no name in the column {}; give it one", quote(name_column_));
  }
  if (unknown > 0) {
    tell(on_message, Remark::warning(fmt::format(
                         "the catalogue has {} without an id that the model knows, which cannot be recommended",
                         counted(unknown, "row"))));
  }
}

void Catalog::embed(DeviceSession& session, const Batch& shape) {
  Batch batch = shape.with_rows(shape.rows());
  const size_t output = std::ranges::find(model_.outputs, towers_.items.name, &Output::name) - model_.outputs.begin();
  vectors_.resize(size() * width_);
  for (int64_t first = 0; first < size(); first += model_.batch) {
    in_all_processes(session.runtime(), allow_interrupt);
    batch.samples = std::min(model_.batch, size() - first);
    for (const int64_t input : towers_.item_inputs) {
      for (int64_t row = 0; row < batch.samples && batch.has(input); ++row) {
        for (int64_t column = 0; column < batch.width(input); ++column) {
          if (batch.dtype(input) == DType::Int64) {
            batch.row<int64_t>(input, row)[column] = items_.batch.integer(input, first + row, column);
          } else {
            batch.set(input, row, column, items_.batch.get(input, first + row, column));
          }
        }
      }
    }
    Prediction prediction = session.predict(batch);
    session.check_ids(prediction.counters);
    share_outputs(session.runtime(), prediction);
    std::memcpy(&vectors_[first * width_], prediction.outputs[output].data(), batch.samples * width_ * sizeof(float));
  }
  const auto bad = std::ranges::find_if(vectors_, [](float value) { return !std::isfinite(value); });
  if (bad == vectors_.end()) return;
  const int64_t item = (bad - vectors_.begin()) / width_;
  fail(ErrorKind::Diverged,
       name_column_.empty() ? fmt::format("item {} of the catalogue", item + 1) : "the item " + quote(names()[item]),
       "after step {}, its vector {} has NaN or an infinite value; look for very large values in it, or for a division "
       "by zero, or lower the learning rate",
       session.steps_done, quote(towers_.items.name));
}

std::vector<double> Catalog::ranks(const Samples& samples, const float* queries) const {
  const Batch& batch = samples.batch;
  const int64_t count = batch.samples;
  std::vector<std::int32_t> own(count, -1), ahead(count);
  std::vector<float> thresholds(count);
  for (int64_t sample = 0; sample < count; ++sample) {
    const std::optional<std::uint64_t> key = key_of(samples, sample);
    if (!key || !numbers_.contains(*key)) continue;
    own[sample] = static_cast<std::int32_t>(numbers_.at(*key));
    double threshold = 0;
    for (int64_t column = 0; column < width_; ++column) {
      const double term =
          static_cast<double>(queries[sample * width_ + column]) * vectors_[own[sample] * width_ + column];
      threshold += term - std::abs(term) * kTieRounding;
    }
    thresholds[sample] = static_cast<float>(threshold);
  }
  scan_on_host(count_above, vectors_, array_of(queries, {count, width_}), {array_of(ahead.data(), {count})},
               array_of(own.data(), {count, 1}), array_of(thresholds.data(), {count}));
  return collect(first_integers(count), [&](int64_t sample) -> double {
    if (is_padding(batch, sample)) return 0;
    return own[sample] < 0 ? -1 : 1 + ahead[sample];
  });
}

std::vector<std::vector<char>> Catalog::best(const float* queries, int64_t count, int64_t k) const {
  std::vector<std::vector<char>> outputs(2, std::vector<char>(count * k * 4));
  auto* scores = reinterpret_cast<float*>(outputs[0].data());
  auto* numbers = reinterpret_cast<std::int32_t*>(outputs[1].data());
  std::fill_n(scores, count * k, -INFINITY);
  std::fill_n(numbers, count * k, -1);
  scan_on_host(keep_best, vectors_, array_of(queries, {count, width_}),
               {array_of(scores, {count, k}), array_of(numbers, {count, k})}, array_of(numbers, {}));
  return outputs;
}

}  // namespace shardwright
