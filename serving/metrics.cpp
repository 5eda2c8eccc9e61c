#include "serving/metrics.h"

#include <fmt/format.h>

#include <algorithm>

namespace shardwright::serving {
namespace {

std::vector<double> bounds_of_seconds() {
  return {0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10};
}

std::string escaped_label(const std::string& value) {
  std::string text;
  for (const char letter : value) {
    if (letter == '\\' || letter == '"' || letter == '\n') text += '\\';
    text += letter == '\n' ? 'n' : letter;
  }
  return text;
}

}  // namespace

void ServerMetrics::Histogram::add(double value) {
  ++counts[std::ranges::lower_bound(bounds, value) - bounds.begin()];
  sum += value;
}

std::string ServerMetrics::Histogram::text(const std::string& name, const std::string& labels) const {
  std::string lines;
  int64_t count = 0;
  for (size_t i = 0; i < counts.size(); ++i) {
    count += counts[i];
    lines += fmt::format("{}_bucket{{{},le=\"{}\"}} {}\n", name, labels,
                         i < bounds.size() ? fmt::to_string(bounds[i]) : "+Inf", count);
  }
  return lines + fmt::format("{0}_sum{{{1}}} {2}\n{0}_count{{{1}}} {3}\n", name, labels, sum, count);
}

ServerMetrics::ServerMetrics()
    : request_seconds_(bounds_of_seconds()),
      batch_seconds_(bounds_of_seconds()),
      batch_rows_({1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 2048, 8192}) {}

void ServerMetrics::count_request(int status) {
  const std::scoped_lock lock(mutex_);
  ++requests_[status];
}

void ServerMetrics::count_scored(int64_t rows, double seconds) {
  const std::scoped_lock lock(mutex_);
  ++requests_[200];
  rows_ += rows;
  request_seconds_.add(seconds);
}

void ServerMetrics::count_batch(int64_t rows, double seconds) {
  const std::scoped_lock lock(mutex_);
  batch_rows_.add(static_cast<double>(rows));
  batch_seconds_.add(seconds);
}

std::string ServerMetrics::text(const std::string& model, int64_t version, int64_t step) const {
  const std::string labels = fmt::format("model=\"{}\"", escaped_label(model));
  std::string all;
  const auto declare = [&](const char* stem, const char* type, const char* help) {
    std::string name = std::string("shardwright_") + stem;
    all += fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name, help, type);
    return name;
  };
  const auto add = [&](const char* stem, const char* type, const char* help, int64_t value) {
    const std::string name = declare(stem, type, help);
    all += fmt::format("{}{{{}}} {}\n", name, labels, value);
  };
  const auto add_histogram = [&](const char* stem, const char* help, const Histogram& histogram) {
    const std::string name = declare(stem, "histogram", help);
    all += histogram.text(name, labels);
  };

  const std::scoped_lock lock(mutex_);
  const std::string requests =
      declare("requests_total", "counter", "Requests that were scored or refused, by HTTP status.");
  for (const auto& [status, count] : requests_)
    all += fmt::format("{}{{{},status=\"{}\"}} {}\n", requests, labels, status, count);
  add("rows_total", "counter", "Rows of the requests that were scored.", rows_);
  add_histogram("request_seconds", "From a request's first byte to its scores.", request_seconds_);
  add_histogram("batch_seconds", "The devices' time for a batch.", batch_seconds_);
  add_histogram("batch_rows", "The real rows of a batch.", batch_rows_);
  add("queue_rows", "gauge", "Rows that wait for the devices or are on them.", queued_rows);
  add("reloads_total", "counter", "Moves to a new version.", version - 1);
  add("refused_reloads_total", "counter", "New exports or checkpoints that were refused.", refused_reloads);
  add("model_version", "gauge", "The version that is served.", version);
  add("weights_step", "gauge", "The training step of its weights.", step);
  return all;
}

}  // namespace shardwright::serving
