#include "serving/watched_folder.h"

#include <sys/stat.h>

#include "checkpoint/run_folder.h"
#include "graph/loading/load.h"
#include "run/state/warm_start.h"
#include "support/interrupt.h"

namespace shardwright::serving {
namespace {

constexpr int kMostReadings = 20;

/// Without the time of its last change of status, which an export's hard links move.
std::string stamp_of(const Path& file) {
  struct stat status = {};
  if (stat(file.c_str(), &status) != 0) return "absent;";
  return fmt::format("{} {} {} {}.{};", status.st_dev, status.st_ino, status.st_size, status.st_mtim.tv_sec,
                     status.st_mtim.tv_nsec);
}

/// The process may change its directory later. Links stay, so that one can be pointed at the next export.
Path from_anywhere(const Path& path) {
  std::error_code ignored;
  return path.empty() ? path : std::filesystem::absolute(path, ignored);
}

}  // namespace

WatchedFolder::WatchedFolder(const Path& folder, const ServerOptions& options)
    : folder_(from_anywhere(folder)),
      weights_{.file = options.init ? from_anywhere(*options.init) : folder_ / "weights.safetensors",
               // A run also has the parameters that only training needs.
               .ignore_unknown = options.init.has_value(),
               .table_precision = options.table_precision},
      has_own_weights_(!options.init) {}

bool WatchedFolder::follows_checkpoints() const {
  std::error_code ignored;
  return std::filesystem::is_directory(weights_.file, ignored);
}

std::string WatchedFolder::stamp() const {
  std::string of_model = stamp_of(folder_ / "model.json") + stamp_of(folder_ / "transforms.json");
  if (!follows_checkpoints()) return of_model + stamp_of(weights_.file);
  try {
    return of_model + stamp_of(newest_checkpoint(weights_.file).value_or(weights_.file) / kIndexName);
  } catch (const std::filesystem::filesystem_error&) {
    return of_model;
  }
}

OpenExport WatchedFolder::read() const {
  if (std::error_code ignored; !std::filesystem::exists(folder_ / "transforms.json", ignored)) {
    bad_input(folder_.string(),
              "it has no transforms.json, so it is not an exported folder; make one with: shardwright export MODEL "
              "--init WEIGHTS -o DIR");
  }
  const Path file = folder_ / "model.json";
  OpenExport opened{load_model(read_text(file), file.string(), {.mode = Mode::Predict})};
  opened.weights = std::make_unique<WeightFile>(weights_, opened.model, Mode::Predict);
  widen_coded_tables(opened.model, *opened.weights);
  return opened;
}

OpenExport WatchedFolder::open(std::string& stamp) const {
  const auto has_changed = [&] {
    finish_update(folder_);
    return this->stamp() != stamp;
  };
  for (int reading = 0; reading < kMostReadings; ++reading) {
    allow_interrupt();
    finish_update(folder_);
    stamp = this->stamp();
    try {
      OpenExport opened = read();
      // A run's checkpoint is whole by itself, and the next may come sooner than one can be read.
      if (!has_own_weights_ || !has_changed()) return opened;
    } catch (const Error&) {
      if (!has_changed()) throw;
    }
  }
  bad_input(folder_.string(), "it was replaced {} times in a row while it was read; export less often", kMostReadings);
}

}  // namespace shardwright::serving
