#include "checkpoint/opening.h"

#include <utility>

namespace shardwright {
namespace {

thread_local OpeningScope::Open open_of_this_thread;

}  // namespace

OpeningScope::OpeningScope(Open open) : outer_(std::exchange(open_of_this_thread, std::move(open))) {}

OpeningScope::~OpeningScope() { open_of_this_thread = std::move(outer_); }

OpenedFile open_stored(const Path& path) {
  return open_of_this_thread ? open_of_this_thread(path) : OpenedFile{SafetensorsFile(path)};
}

}  // namespace shardwright
