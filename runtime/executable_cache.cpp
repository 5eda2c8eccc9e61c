#include "runtime/executable_cache.h"

#define XXH_INLINE_ALL
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include <fstream>
#include <map>
#include <mutex>

#include "runtime/backend.h"
#include "shardwright/error.h"
#include "support/text.h"

namespace shardwright {
namespace {

namespace fs = std::filesystem;

constexpr int kCacheFormat = 1;
constexpr std::string_view kEntryExtension = ".executable";
constexpr int64_t kMostCachedBytes = int64_t{1} << 30;

std::string digest(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

std::string header_of(std::string_view executable) {
  return fmt::format("shardwright executable, format {}, {}\n", kCacheFormat, digest(executable));
}

/// Code is compiled for this processor, and machines may share a home.
std::string processor_features() {
  std::ifstream file("/proc/cpuinfo");
  std::string line;
  while (std::getline(file, line) && !line.starts_with("flags") && !line.starts_with("Features")) {
  }
  return line;
}

std::optional<std::string> describe_plugin(const Path& plugin) {
  struct stat file{};
  if (stat(plugin.c_str(), &file) != 0) return std::nullopt;
  // The time of the last change cannot be set back, as that of the last write can.
  return fmt::format("{} {} {} {}.{}\n{}\n{}", plugin.string(), file.st_size, file.st_ino, file.st_ctim.tv_sec,
                     file.st_ctim.tv_nsec, environment("XLA_FLAGS").value_or(""),
                     environment("LIBTPU_INIT_ARGS").value_or(""));
}

std::optional<Path> cache_folder() {
  if (const auto chosen = environment("SHARDWRIGHT_CACHE"))
    return lower_case(*chosen) == "off" ? std::nullopt : std::optional<Path>(*chosen);
  if (const auto caches = environment("XDG_CACHE_HOME")) return Path(*caches) / "shardwright";
  if (const auto home = environment("HOME")) return Path(*home) / ".cache/shardwright";
  return std::nullopt;
}

/// An entry is machine code, so it must be nobody else's.
bool is_private(const Path& path) {
  struct stat facts{};
  return stat(path.c_str(), &facts) == 0 && facts.st_uid == geteuid() && (facts.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

void drop_oldest(const Path& folder) {
  std::multimap<fs::file_time_type, fs::directory_entry, std::greater<>> newest_first;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.path().extension() == kEntryExtension) newest_first.emplace(entry.last_write_time(), entry);
  }
  int64_t bytes = 0;
  for (const auto& [time, entry] : newest_first) {
    bytes += static_cast<int64_t>(entry.file_size());
    if (bytes > kMostCachedBytes) fs::remove(entry.path());
  }
}

}  // namespace

std::optional<ExecutableCache> ExecutableCache::open(const Path& plugin, const std::string& back_end) {
  const std::optional<Path> folder = cache_folder();
  // A process loads a plugin, and XLA reads its flags, only once. What changes later has no effect on it.
  static std::mutex mutex;
  static std::map<Path, std::optional<std::string>> as_loaded;
  const std::scoped_lock lock(mutex);
  const auto& loaded = as_loaded.try_emplace(plugin, describe_plugin(plugin)).first->second;
  if (!folder || !loaded) return std::nullopt;
  return ExecutableCache(*folder, fmt::format("{}\n{}\n{}\n", *loaded, back_end, processor_features()));
}

Path ExecutableCache::file_for(const std::string& request) const {
  return folder_ / (digest(surroundings_ + request) + std::string(kEntryExtension));
}

std::optional<std::string> ExecutableCache::find(const std::string& request) const {
  const Path file = file_for(request);
  if (!is_private(folder_) || !is_private(file)) return std::nullopt;
  try {
    const MappedFile entry(file);
    const std::string_view executable = entry.bytes().substr(entry.bytes().find('\n') + 1);
    if (!entry.bytes().starts_with(header_of(executable))) return std::nullopt;
    std::error_code ignored;
    fs::last_write_time(file, fs::file_time_type::clock::now(), ignored);
    return std::string(executable);
  } catch (const Error&) {
    return std::nullopt;
  }
}

void ExecutableCache::keep(const std::string& request, std::string_view executable) const {
  try {
    if (fs::create_directories(folder_)) fs::permissions(folder_, fs::perms::owner_all);
    if (!is_private(folder_)) return;
    StagedFile file(file_for(request));
    file.append(header_of(executable));
    file.append(executable);
    fs::permissions(file.path(), fs::perms::owner_read | fs::perms::owner_write);
    file.commit();
    drop_oldest(folder_);
  } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): it is compiled again next time.
  }
}

}  // namespace shardwright
