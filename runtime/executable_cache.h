// Executables that a back end has compiled before, kept on disk.
#pragma once

#include <optional>
#include <string>

#include "support/files.h"

namespace shardwright {

/// It only saves time, so nothing here fails: an entry that is damaged, or cannot be read or written, is a miss.
class ExecutableCache {
 public:
  /// In the folder that SHARDWRIGHT_CACHE names, or else among the user's caches. There is none if it says "off".
  /// `back_end` describes the plugin's version and devices.
  static std::optional<ExecutableCache> open(const Path& plugin, const std::string& back_end);

  /// `request` is all that was given to the compiler.
  std::optional<std::string> find(const std::string& request) const;
  /// It makes room by dropping the entries that were used longest ago.
  void keep(const std::string& request, std::string_view executable) const;

 private:
  ExecutableCache(Path folder, std::string surroundings)
      : folder_(std::move(folder)), surroundings_(std::move(surroundings)) {}

  Path file_for(const std::string& request) const;

  Path folder_;
  std::string surroundings_;  ///< Whatever else decides what the compiler makes.
};

}  // namespace shardwright
