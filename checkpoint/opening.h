// How a `Store` opens its safetensors files.
#pragma once

#include <functional>

#include "arrays/safetensors.h"

namespace shardwright {

struct OpenedFile {
  SafetensorsFile file;
  bool is_private = false;  ///< Whether its bytes stay as they are, whatever is written to its path.
};

/// While it lives, the stores of this thread open their files with `open`.
class OpeningScope {
 public:
  using Open = std::function<OpenedFile(const Path&)>;

  explicit OpeningScope(Open open);
  OpeningScope(const OpeningScope&) = delete;
  OpeningScope& operator=(const OpeningScope&) = delete;
  ~OpeningScope();

 private:
  Open outer_;
};

OpenedFile open_stored(const Path& path);

}  // namespace shardwright
