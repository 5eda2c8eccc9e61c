#include "support/free_memory.h"

#include <sys/resource.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <optional>
#include <sstream>
#include <string>

namespace shardwright {
namespace {

/// The number after `label` at the start of a line, or the file's first word.
std::optional<int64_t> number_in(const std::filesystem::path& file, const std::string& label = "") {
  std::ifstream in(file);
  for (std::string line; std::getline(in, line);) {
    if (int64_t number = 0; line.starts_with(label) && std::istringstream(line.substr(label.size())) >> number)
      return number;
  }
  return std::nullopt;
}

int64_t free_in_control_groups() {
  int64_t least = kInt64Max;
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const bool is_unified = line.starts_with("0::");
    if (!is_unified && line.find(":memory:") == std::string::npos) continue;
    const std::filesystem::path root = is_unified ? "/sys/fs/cgroup" : "/sys/fs/cgroup/memory";
    const std::string all = is_unified ? "" : "total_";
    for (std::filesystem::path own = line.substr(line.find(":/") + 2);; own = own.parent_path()) {
      const auto limit = number_in(root / own / (is_unified ? "memory.max" : "memory.limit_in_bytes"));
      if (limit && *limit < kExactInteger) {
        int64_t used = number_in(root / own / (is_unified ? "memory.current" : "memory.usage_in_bytes")).value_or(0);
        for (const char* cached : {"active_file ", "inactive_file "})
          used -= number_in(root / own / "memory.stat", all + cached).value_or(0);
        least = std::min(least, *limit - used);
      }
      if (!own.has_relative_path()) break;
    }
  }
  return least;
}

}  // namespace

int64_t free_memory() {
  constexpr int64_t kKibibyte = 1024;
  int64_t least = free_in_control_groups();
  if (const auto available = number_in("/proc/meminfo", "MemAvailable:"))
    least = std::min(least, *available * kKibibyte);
  for (const auto& [resource, label] : {std::pair(RLIMIT_AS, "VmSize:"), {RLIMIT_DATA, "VmData:"}}) {
    if (rlimit limit{}; getrlimit(resource, &limit) == 0 && limit.rlim_cur < static_cast<rlim_t>(kExactInteger)) {
      least = std::min(
          least, static_cast<int64_t>(limit.rlim_cur) - number_in("/proc/self/status", label).value_or(0) * kKibibyte);
    }
  }
  return least;
}

}  // namespace shardwright
