#include "run/training/metrics_log.h"

#include "support/json.h"

namespace shardwright {
namespace {

constexpr int64_t kMetricsFormat = 1;

}  // namespace

void check_metrics_file(const Path& path, const std::vector<Path>& read) {
  if (lower_case(path.extension().string()) != ".jsonl")
    bad_input(path.string(), "it gets lines of JSON; end the name in .jsonl");
  check_output_file(path, read);
  if (std::error_code ignored; path.has_parent_path()) std::filesystem::create_directories(path.parent_path(), ignored);
}

MetricsLog::MetricsLog(const Path& path, bool appends, const Model& model, const std::string& ran_on) : path_(path) {
  // A write that failed may have left half a line.
  const bool is_torn = appends && [&] {
    std::ifstream old(path);
    return old.seekg(-1, std::ios::end) && old.get() != '\n';
  }();
  file_.open(path, appends ? std::ios::app : std::ios::out);
  if (is_torn) file_ << '\n';
  write({{"format", kMetricsFormat}, {"model", model.name}, {"batch", model.batch}, {"ran_on", ran_on}});
}

void MetricsLog::add(int64_t step, const Progress& progress) {
  write({{"step", step}, {"samples", progress.samples}, {"loss", progress.loss}, {"seconds", progress.seconds}});
}

void MetricsLog::add(int64_t step, const Metrics& metrics) {
  Json values = Json::object();
  for (const auto& [name, value] : metrics) values[name] = value;
  write({{"step", step}, {"metrics", values}});
}

void MetricsLog::write(const Json& line) {
  if (!(file_ << one_line(line) << '\n' << std::flush))
    fail(ErrorKind::WriteFailed, path_.string(), "cannot write it; choose another place, or make room");
}

}  // namespace shardwright
