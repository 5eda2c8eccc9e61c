// The page of training runs. However long a run is, the page gets a bounded number of points.

#include <cmath>
#include <span>

#include "codegen/report.h"
#include "driver/pages/metrics_file.h"
#include "shardwright/viewer.h"
#include "support/fail.h"
#include "support/json.h"
#include "viewer/page.h"

namespace shardwright {
namespace {

constexpr int64_t kMostPointsOfALine = 1000;
constexpr int64_t kFewestPointsOfALine = 50;
constexpr int64_t kPointsOfAChart = 8000;
/// Steps are queued, so the time at which a single one is reported says little.
constexpr int64_t kStepsOfASpeed = 10;

using Readings = std::span<const Reading>;

Json stretch_json(int64_t from, const Reading& last) {
  return {{"from", from}, {"step", last.step}, {"samples", last.samples}, {"seconds", rounded(last.seconds)}};
}

/// A point for each stretch of readings, with their extremes, so that no spike is lost. Values that were not numbers
/// are only counted.
Json thinned(Readings all, int64_t most_points) {
  Json points = Json::array();
  const size_t size = ceil_div(std::ssize(all), most_points);
  for (size_t first = 0; first < all.size(); first += size) {
    const Readings stretch = all.subspan(first, std::min(size, all.size() - first));
    double total = 0, low = NAN, high = NAN;
    int64_t numbers = 0;
    for (const Reading& reading : stretch) {
      if (std::isnan(reading.value)) continue;
      total += reading.value;
      low = std::fmin(low, reading.value);
      high = std::fmax(high, reading.value);
      ++numbers;
    }
    points.emplace_back(stretch_json(stretch.front().step, stretch.back()))
        .update({{"weight", numbers},
                 {"mean", numbers > 0 ? total / static_cast<double>(numbers) : NAN},
                 {"low", low},
                 {"high", high},
                 {"broken", std::ssize(stretch) - numbers}});
  }
  return points;
}

/// Samples a second by the clock, so a stretch with an evaluation or a save in it is slower.
Json speeds_of(Readings steps, int64_t most_points) {
  Json points = Json::array();
  const int64_t count = std::ssize(steps);
  const int64_t size = std::max(ceil_div(count, most_points), std::min(count / kStepsOfASpeed + 1, kStepsOfASpeed));
  Reading before;
  for (int64_t first = 0; first < count; first += size) {
    const Reading& last = steps[std::min(first + size, count) - 1];
    const double seconds = last.seconds - before.seconds;
    if (seconds <= 0) continue;
    const double speed = static_cast<double>(last.samples - std::exchange(before, last).samples) / seconds;
    points.emplace_back(stretch_json(steps[first].step, last))
        .update({{"weight", seconds}, {"mean", speed}, {"low", speed}, {"high", speed}, {"broken", 0}});
  }
  return points;
}

Json reading_json(const Reading& reading) { return {{"step", reading.step}, {"value", reading.value}}; }

/// What thinning would blur.
Json totals_json(Readings steps) {
  if (steps.empty()) return nullptr;
  std::vector<double> durations;
  Reading longest, before{steps.front().step - 1};
  const Reading *highest = nullptr, *first_broken = nullptr;
  for (const Reading& reading : steps) {
    // The time of steps that the file lacks is not known to be one step's.
    if (reading.step == before.step + 1 && durations.emplace_back(reading.seconds - before.seconds) >= longest.value)
      longest = {.step = reading.step, .value = durations.back()};
    if (!std::isnan(reading.value) && (highest == nullptr || reading.value > highest->value)) highest = &reading;
    if (std::isnan(reading.value) && first_broken == nullptr) first_broken = &reading;
    before = reading;
  }
  const auto middle = durations.begin() + std::ssize(durations) / 2;
  std::ranges::nth_element(durations, middle);
  return {{"first_step", steps.front().step},
          {"steps", steps.size()},
          {"samples", steps.back().samples},
          {"seconds", steps.back().seconds},
          {"median_seconds", *middle},
          {"longest", reading_json(longest)},
          {"last_loss", reading_json(steps.back())},
          {"highest_loss", highest != nullptr ? reading_json(*highest) : Json()},
          {"first_broken", first_broken != nullptr ? Json(first_broken->step) : Json()}};
}

Json run_json(const RecordedRun& run, const std::string& name, int64_t most_points) {
  Json metrics = Json::array();
  for (const auto& [metric, readings] : run.metrics) {
    if (readings.empty()) continue;
    metrics.push_back(
        {{"name", metric}, {"last", reading_json(readings.back())}, {"points", thinned(readings, most_points)}});
  }
  return {{"name", name},
          {"model", run.model},
          {"batches", run.batches},
          {"ran_on", run.ran_on},
          {"resumed_after", run.resumed_after},
          {"replaced_steps", run.replaced_steps},
          {"torn_lines", run.torn_lines},
          {"totals", totals_json(run.losses)},
          {"loss", thinned(run.losses, most_points)},
          {"speed", speeds_of(run.losses, most_points)},
          {"metrics", metrics}};
}

/// The file's name, with as many of its folders as tell it from the other files.
std::string distinct_name(const Path& file, const std::vector<Path>& all) {
  Path name = file.filename();
  const auto is_alike = [&](const Path& other) {
    return other != file && other.string().ends_with("/" + name.string());
  };
  for (Path above = file.parent_path(); above.has_filename() && std::ranges::any_of(all, is_alike);
       above = above.parent_path())
    name = above.filename() / name;
  return name.string();
}

}  // namespace

std::string runs_page(const std::vector<Path>& files) {
  if (files.empty()) bad_input("", "there is no run to show; give a file that train --metrics wrote");
  const std::vector<Path> whole = collect(files, [](const Path& file) {
    std::error_code ignored;  // It shows as a failure to read.
    return std::filesystem::absolute(file, ignored).lexically_normal();
  });
  const int64_t most_points =
      std::clamp<int64_t>(kPointsOfAChart / std::ssize(files), kFewestPointsOfALine, kMostPointsOfALine);
  Json shown = Json::array();
  for (int64_t i = 0; i < std::ssize(files); ++i) {
    if (position_in(whole, whole[i]) < i) continue;
    const std::vector<RecordedRun> runs = read_metrics_file(files[i]);
    const std::string name = distinct_name(whole[i], whole);
    for (size_t r = 0; r < runs.size(); ++r)
      shown.push_back(run_json(runs[r], runs.size() > 1 ? fmt::format("{}, run {}", name, r + 1) : name, most_points));
  }
  return make_chart_page("runs", one_line(shown));
}

}  // namespace shardwright
