// Reading weight files through copies that have no name, so that nobody can write over what a version has mapped.
#pragma once

#include <array>

#include "checkpoint/opening.h"
#include "serving/http/descriptor.h"
#include "shardwright/serving.h"

namespace shardwright::serving {

class PrivateCopies {
 public:
  /// `warn` hears of files that there is no room to copy.
  explicit PrivateCopies(MessageHandler warn);

  /// Before each version. If it `is_a_chain`, the next may have some of its files, whose copies are then shared.
  void start_version(bool is_a_chain);
  /// As an `OpeningScope::Open`. It refuses a file that is being written.
  OpenedFile open(const Path& path);

 private:
  /// A file's device, inode, size and time.
  using State = std::array<int64_t, 5>;

  MessageHandler warn_;
  bool is_on_;
  bool keeps_ = false;
  bool has_warned_ = false;
  std::map<State, Descriptor> recent_, earlier_;
};

}  // namespace shardwright::serving
