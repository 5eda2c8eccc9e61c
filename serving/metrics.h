// What a server counts, in Prometheus's text format.
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <string>

#include "support/integers.h"

namespace shardwright::serving {

/// Any thread may call it.
class ServerMetrics {
 public:
  ServerMetrics();

  void count_request(int status);
  /// A request that got its scores.
  void count_scored(int64_t rows, double seconds);
  void count_batch(int64_t rows, double seconds);

  std::string text(const std::string& model, int64_t version, int64_t step) const;

  std::atomic<int64_t> queued_rows = 0;
  std::atomic<int64_t> refused_reloads = 0;

 private:
  struct Histogram {
    explicit Histogram(std::vector<double> bounds) : bounds(std::move(bounds)), counts(this->bounds.size() + 1) {}

    void add(double value);
    std::string text(const std::string& name, const std::string& labels) const;

    std::vector<double> bounds;
    Sizes counts;
    double sum = 0;
  };

  mutable std::mutex mutex_;
  std::map<int, int64_t> requests_ = {{200, 0}};
  int64_t rows_ = 0;
  Histogram request_seconds_, batch_seconds_, batch_rows_;
};

}  // namespace shardwright::serving
