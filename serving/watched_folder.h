// The files that a server follows: an exported folder, and any weights that replace its own.
#pragma once

#include "checkpoint/weights.h"
#include "serving/private_copies.h"
#include "serving/read_lease.h"
#include "shardwright/serving.h"

namespace shardwright::serving {

/// A model and weights that belong together.
struct OpenExport {
  Model model;
  std::unique_ptr<WeightFile> weights;
};

class WatchedFolder {
 public:
  WatchedFolder(const Path& folder, const ServerOptions& options, MessageHandler warn);

  /// It differs whenever there may be something new. It is quick, and never fails.
  std::string stamp() const;
  /// Whether its weights appear whole. A single file may instead be written over in place, bit by bit.
  bool follows_checkpoints() const;
  /// Of any of its files.
  Writers writers() const;
  /// Both are of one export, even if the folder is replaced meanwhile. `stamp` becomes that of what it has read, or has
  /// failed to read.
  OpenExport open(std::string& stamp);

 private:
  std::vector<Path> files() const;
  OpenExport read();

  Path folder_;
  WeightOptions weights_;
  bool has_own_weights_;
  PrivateCopies copies_;
};

}  // namespace shardwright::serving
