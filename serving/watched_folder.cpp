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

WatchedFolder::WatchedFolder(const Path& folder, const ServerOptions& options, MessageHandler warn)
    : folder_(from_anywhere(folder)),
      weights_{.file = options.init ? from_anywhere(*options.init) : folder_ / "weights.safetensors",
               // A run also has the parameters that only training needs.
               .ignore_unknown = options.init.has_value(),
               .table_precision = options.table_precision},
      has_own_weights_(!options.init),
      copies_(std::move(warn)) {}

bool WatchedFolder::follows_checkpoints() const {
  std::error_code ignored;
  return std::filesystem::is_directory(weights_.file, ignored);
}

std::vector<Path> WatchedFolder::files() const {
  std::vector<Path> all = {folder_ / "model.json", folder_ / "transforms.json"};
  if (!follows_checkpoints()) {
    all.push_back(weights_.file);
    return all;
  }
  try {
    // Where a checkpoint is copied in, its index need not come last.
    const Path newest = newest_checkpoint(weights_.file).value_or(weights_.file);
    std::set<Path> own = {newest / kIndexName};
    for (const auto& entry : std::filesystem::directory_iterator(newest)) {
      if (is_safetensors_name(entry.path())) own.insert(entry.path());
    }
    all.insert(all.end(), own.begin(), own.end());
  } catch (const std::filesystem::filesystem_error&) {  // NOLINT(bugprone-empty-catch): it has just been removed.
  }
  return all;
}

std::string WatchedFolder::stamp() const {
  std::string all;
  for (const Path& file : files()) all += stamp_of(file);
  return all;
}

Writers WatchedFolder::writers() const {
  Writers most = Writers::None;
  for (const Path& file : files()) {
    if (const ReadLease lease(file); lease.file.is_open()) most = std::max(most, lease.writers);
  }
  return most;
}

OpenExport WatchedFolder::read() {
  if (std::error_code ignored; !std::filesystem::exists(folder_ / "transforms.json", ignored)) {
    bad_input(folder_.string(),
              "it has no transforms.json, so it is not an exported folder; make one with: shardwright export MODEL "
              "--init WEIGHTS -o DIR");
  }
  const Path file = folder_ / "model.json";
  OpenExport opened{load_model(read_text(file), file.string(), {.mode = Mode::Predict})};
  copies_.start_version(follows_checkpoints());
  const OpeningScope scope(std::bind_front(&PrivateCopies::open, &copies_));
  opened.weights = std::make_unique<WeightFile>(weights_, opened.model, Mode::Predict);
  widen_coded_tables(opened.model, *opened.weights);
  return opened;
}

OpenExport WatchedFolder::open(std::string& stamp) {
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
