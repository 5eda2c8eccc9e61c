#include <fmt/format.h>
#include <tbb/parallel_for_each.h>

#include "checkpoint/weights.h"
#include "data/id_stats.h"
#include "graph/loading/load.h"
#include "run/common.h"
#include "run/state/warm_start.h"
#include "support/interrupt.h"
#include "support/json.h"

namespace shardwright {
namespace {

constexpr size_t kMostLines = 60;

double rounded(double value) { return std::round(value * 1e4) / 1e4; }

Json json_of(const MeasuredIds& measured) {
  Json hottest = Json::array();
  for (const auto& [id, share] : measured.hottest) hottest.push_back({id, std::round(share * 1e6) / 1e6});
  return {{"mean_length", rounded(measured.mean_length)},
          {"zipf", measured.zipf},
          {"longest", measured.longest},
          {"ids_per_batch", rounded(measured.ids_per_batch)},
          {"distinct_per_batch", rounded(measured.distinct_per_batch)},
          {"out_of_range", measured.out_of_range},
          {"hottest", hottest}};
}

std::string line_of(const std::string& name, size_t width, const MeasuredIds& measured) {
  Names hottest;
  for (size_t i = 0; i < std::min<size_t>(measured.hottest.size(), 3); ++i)
    hottest.push_back(fmt::format("{} ({:.1f}%)", measured.hottest[i].first, 100 * measured.hottest[i].second));
  return fmt::format("  {:<{}}{:>13.2f}{:>9}{:>13}{:>10.0f}%{:>7.2f}  {}\n", name, width, measured.mean_length,
                     measured.longest, format_count(std::llround(measured.ids_per_batch)),
                     100 * measured.distinct_per_batch / std::max(measured.ids_per_batch, 1e-9), measured.zipf,
                     fmt::join(hottest, ", "));
}

void add_warnings(const std::string& name, const MeasuredIds& measured, Names& warnings) {
  if (const std::optional<BusiestOwner> load = measured.overloaded) {
    warnings.push_back(fmt::format(
        R"({0}: {1:.0f}% of its distinct ids leave {2} when divided by {3}, so with rows split {3} ways one device would serve them. Give its source a "hash" or a "vocabulary", or pin the table to "table" or "column".)",
        quote(name), 100 * load->share, load->part, load->parts));
  }
  if (measured.out_of_range > 0)
    warnings.push_back(fmt::format("{}: {} out of range. Training will stop there, unless the table gets more rows.",
                                   quote(name), counted(measured.out_of_range, "id")));
}

}  // namespace

StatsResult measure_ids(const Path& model_path, const StatsOptions& options) {
  const Path file = model_file(model_path);
  const Model model = load_model(read_text(file), file.string(), {.batch = options.batch});
  const std::vector<InputUse> uses = find_input_uses(model);
  Sizes inputs = first_integers(std::ssize(model.inputs));
  std::erase_if(inputs, [&](int64_t i) { return !uses[i].is_id || model.input_type(i).dtype == DType::Float32; });
  if (inputs.empty()) bad_input(file.string(), "no input goes to a lookup as its ids, so there is nothing to measure");
  const Dataset data(model, inputs, options.data, options.text);
  if (options.output) {
    std::vector<Path> read = paths_of(data);
    read.insert(read.end(), {file, options.init.value_or(file)});
    check_output_file(*options.output, read);
  }

  Learned learned;
  if (options.init) {
    const WeightFile weights({.file = *options.init, .weights_only = true}, model, Mode::Train);
    learned = learned_of(weights, model);
  }
  learn(model, options.data, options.text, options.on_message, learned);
  const Encoder encoder(data, learned, Batch(model, inputs), Purpose::Counting, true);
  std::vector<IdMeter> meters;
  for (const int64_t input : inputs) meters.emplace_back(model, input, uses[input]);
  StatsResult result;
  Feed feed(encoder, {});
  while (const std::optional<FedBatch> fed = feed.next()) {
    allow_interrupt();
    tbb::parallel_for_each(meters, [&](IdMeter& meter) { meter.add(fed->samples.batch); });
  }
  result.data = feed.tally().report();
  if (result.data.rows == 0) bad_input(options.data[0].string(), "there are no samples; give data that has some");

  size_t width = 5;
  for (const int64_t input : inputs) width = std::max(width, quote(model.inputs[input].name).size() - 2);
  result.text = fmt::format("Measured on {}, in batches of {}.\n\n  {:<{}}{:>13}{:>9}{:>13}{:>11}{:>7}  hottest ids\n",
                            counted(result.data.rows, "sample"), format_count(model.batch), "input", width,
                            "mean length", "longest", "ids a batch", "distinct", "zipf");
  Json json = {
      {"format", kStatsFormat}, {"batch", model.batch}, {"samples", result.data.rows}, {"inputs", Json::object()}};
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::string& name = model.inputs[inputs[i]].name;
    const MeasuredIds measured = meters[i].finish();
    append_member(json["inputs"], name, json_of(measured));
    add_warnings(name, measured, result.warnings);
    if (i < kMostLines) result.text += line_of(quote(name).substr(1, quote(name).size() - 2), width, measured);
  }
  if (inputs.size() > kMostLines)
    result.text += fmt::format("  and {} more, which the file and --json have\n", inputs.size() - kMostLines);
  result.json = pretty(json);
  if (options.output) write_text(*options.output, result.json);
  return result;
}

}  // namespace shardwright
