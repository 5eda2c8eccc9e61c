#include "driver/pages/metrics_file.h"

#include <cerrno>
#include <charconv>
#include <cmath>
#include <cstring>
#include <fstream>

#include "shardwright/viewer.h"
#include "support/interrupt.h"
#include "support/json.h"
#include "support/json_field.h"

namespace shardwright {
namespace {

constexpr int64_t kNewestMetricsFormat = 1;
constexpr int64_t kLongestMetricsLine = 1 << 20;
/// So that the page's numbers, and sums of them, stay exact and finite.
constexpr int64_t kLargestCount = int64_t{1} << 53;
constexpr double kLargestReading = 1e200;

/// Null unless the line is an object. Python spells as words what `train` writes as null.
std::shared_ptr<Json> parse_metrics_line(std::string line) {
  for (const std::string_view word : {"NaN", "-Infinity", "Infinity"}) {
    for (size_t at = line.find(word); at != std::string::npos; at = line.find(word, at + 1)) {
      const std::string_view before(line.data(), at);
      if (before.ends_with("\":") || before.ends_with("\": ")) line.replace(at, word.size(), "null");
    }
  }
  try {
    std::shared_ptr<Json> json = parse_json(line, "", kLongestMetricsLine);
    return json->is_object() ? json : nullptr;
  } catch (const Error&) {
    return nullptr;
  }
}

/// A step's line exactly as `train` writes it, which nearly every line is. The parser takes ten times as long.
std::optional<Reading> parse_usual_step(std::string_view line) {
  const auto take = [&](std::string_view key, auto& number) {
    if (!line.starts_with(key)) return false;
    const auto [end, error] = std::from_chars(line.data() + key.size(), line.data() + line.size(), number);
    line.remove_prefix(end - line.data());
    return error == std::errc() && std::abs(static_cast<double>(number)) < kLargestCount;
  };
  Reading step;
  const bool is_usual = take(R"({"step":)", step.step) && take(R"(,"samples":)", step.samples) &&
                        take(R"(,"loss":)", step.value) && take(R"(,"seconds":)", step.seconds);
  return is_usual && (line == "}" || line == "}\r") ? std::optional(step) : std::nullopt;
}

bool starts_a_run(const Json& line) { return line.contains("format") && line.contains("ran_on"); }

double reading_of(const Field& value) {
  return value.is_null() ? NAN : value.number(-kLargestReading, kLargestReading);
}

/// Returns how many there were.
int64_t drop_from(int64_t step, std::vector<Reading>& readings) {
  const auto first = std::ranges::lower_bound(readings, step, {}, &Reading::step);
  const int64_t dropped = readings.end() - first;
  readings.erase(first, readings.end());
  return dropped;
}

class MetricsReader {
 public:
  explicit MetricsReader(const Path& path) : source_(path.string()) {}

  void add_line(std::string_view line) {
    ++number_;
    if (const std::optional<Reading> step = parse_usual_step(line); step && simply_follows(*step)) {
      written_ = *step;
      return runs_.back().losses.push_back(now(step->value));
    }
    if (line.starts_with("\xEF\xBB\xBF")) line.remove_prefix(3);
    // A resumed run may have begun on the half line that a failed write left.
    if (const size_t start = line.rfind(R"({"format":)"); start != std::string_view::npos && !runs_.empty()) {
      add_record(line.substr(0, start));
      line.remove_prefix(start);
    }
    add_record(line);
  }

  std::vector<RecordedRun> finish() && {
    if (runs_.empty()) bad_input(source_, "it is empty; give a file that train --metrics wrote");
    if (torn_) runs_.back().torn_lines.push_back(*torn_);
    if (start_) take_start(runs_.back());
    return std::move(runs_);
  }

 private:
  struct Start {
    std::string model;
    int64_t batch;
    std::string ran_on;
  };

  std::string place(int64_t line) const { return fmt::format("{}: line {}", source_, line); }

  bool simply_follows(const Reading& step) const {
    return !runs_.empty() && !start_ && !torn_ && step.step > written_.step && step.samples >= written_.samples &&
           step.seconds >= written_.seconds;
  }

  void add_record(std::string_view text) {
    if (text.find_first_not_of(" \t\r") == std::string_view::npos) return;
    const std::shared_ptr<Json> json = parse_metrics_line(std::string(text));
    const bool starts = json && starts_a_run(*json);
    if (runs_.empty() && !starts) {
      bad_input(place(number_),
                "it is {}; give a whole file that train --metrics wrote, in UTF-8, whose first line is an object with "
                "format, model, batch and ran_on",
                quote(text));
    }
    // Only the last line that a process wrote can be cut short.
    if (torn_ && !starts) bad_input(place(*torn_), "it is not one JSON object; mend or remove the line");
    if (torn_) runs_.back().torn_lines.push_back(*torn_);
    torn_ = json ? std::nullopt : std::optional(number_);
    if (!json) return;
    const Field line(*json, place(number_));
    if (starts) {
      add_start(line);
    } else if (json->contains("metrics")) {
      add_evaluation(line);
    } else {
      add_step(line);
    }
  }

  void add_start(const Field& line) {
    line.check_format(kNewestMetricsFormat);
    start_ = {line.required("model").text(), line.required("batch").integer(1, kLargestCount),
              line.required("ran_on").text()};
    if (runs_.empty()) runs_.emplace_back();
    written_ = {};
  }

  void take_start(RecordedRun& run) {
    run.model = start_->model;
    if (!contains(run.batches, start_->batch)) run.batches.push_back(start_->batch);
    if (!contains(run.ran_on, start_->ran_on)) run.ran_on.push_back(start_->ran_on);
    start_.reset();
  }

  /// The first line after a start tells which step's weights the process began with.
  void go_on_after(int64_t step) {
    if (step == 0 && !runs_.back().losses.empty()) runs_.emplace_back();
    RecordedRun& run = runs_.back();
    if (!run.losses.empty()) run.resumed_after.push_back(step);
    run.replaced_steps += drop_from(step + 1, run.losses);
    for (auto& [name, readings] : run.metrics) drop_from(step + 1, readings);
    before_ = run.losses.empty() ? Reading{} : run.losses.back();
    written_.step = step;
    take_start(run);
  }

  void add_step(const Field& line) {
    const Field step = line.required("step");
    const int64_t number = step.integer(1, kLargestCount);
    if (start_) go_on_after(number - 1);
    if (number <= written_.step) refuse_order(step);
    written_ = {number, line.required("samples").integer(written_.samples, kLargestCount),
                line.required("seconds").number(written_.seconds)};
    const bool is_null = line.json().contains("loss") && !line.optional("loss");
    runs_.back().losses.push_back(now(is_null ? NAN : reading_of(line.required("loss"))));
  }

  void add_evaluation(const Field& line) {
    const Field step = line.required("step");
    const int64_t number = step.integer(0, kLargestCount);
    if (start_) go_on_after(number);
    if (number < written_.step) refuse_order(step);
    written_.step = number;
    auto& metrics = runs_.back().metrics;
    for (const auto& [name, value] : line.required("metrics").members()) {
      const auto known = std::ranges::find(metrics, name, [](const auto& metric) -> auto& { return metric.first; });
      std::vector<Reading>& readings = (known == metrics.end() ? metrics.emplace_back(name, 0) : *known).second;
      drop_from(number, readings);
      readings.push_back(now(reading_of(value)));
    }
  }

  [[noreturn]] void refuse_order(const Field& step) const {
    step.refuse(
        fmt::format("it comes after step {}, so keep the lines in the order in which train wrote them, and "
                    "give each run a file of its own",
                    written_.step));
  }

  Reading now(double value) const {
    return {written_.step, before_.samples + written_.samples, before_.seconds + written_.seconds, value};
  }

  std::string source_;
  int64_t number_ = 0;  ///< Of the line.
  std::vector<RecordedRun> runs_;
  std::optional<Start> start_;  ///< Until a line shows where it belongs.
  std::optional<int64_t> torn_;
  Reading before_;   ///< The run's totals when the process began.
  Reading written_;  ///< The process's own, since each counts from 0.
};

}  // namespace

bool is_metrics_file(const Path& path) {
  std::error_code ignored;
  if (std::filesystem::is_directory(path, ignored)) return false;
  if (lower_case(path.extension().string()) == ".jsonl") return true;
  if (!std::filesystem::is_regular_file(path, ignored)) return false;
  const std::string head = read_text(path, 0);
  const std::shared_ptr<Json> first = parse_metrics_line(head.substr(0, head.find('\n', head.find('{'))));
  return first && starts_a_run(*first);
}

std::vector<RecordedRun> read_metrics_file(const Path& path) {
  std::ifstream file(path, std::ios::binary);
  MetricsReader reader(path);
  std::vector<char> line(kLongestMetricsLine);
  // The end of the file ends the reading, even if the run has written more since.
  while (!file.eof() && file.getline(line.data(), std::ssize(line))) {
    allow_interrupt();
    reader.add_line({line.data(), static_cast<size_t>(file.gcount() - (file.eof() ? 0 : 1))});
  }
  if (!file.eof() && file.gcount() > 0) {
    bad_input(path.string(), "a line is longer than the limit of {}; give a file that train --metrics wrote",
              format_bytes(kLongestMetricsLine));
  }
  if (!file.eof()) bad_input(path.string(), "cannot read it: {}; check the path", std::strerror(errno));
  return std::move(reader).finish();
}

}  // namespace shardwright
