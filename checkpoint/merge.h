// Where appended parts wait to be merged.
#pragma once

#include "checkpoint/shard_file.h"

namespace shardwright {

/// `NAME.parts`, beside the checkpoint.
Path waiting_folder(const Path& name);

/// In an order that does not depend on that of the appends. Their checksums hold.
std::vector<ShardFile> waiting_parts(const Path& name);

}  // namespace shardwright
