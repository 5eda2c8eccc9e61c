// Keeping the large blocks that XLA's CPU plugin frees, so that the next step finds their pages in place.
//
// The plugin asks the C library for a step's temporaries anew each time, and that returns large blocks to the system at
// once. Neither has a setting that prevents it. So the plugin's own calls for aligned memory are pointed at a small
// cache, and the rest of the process is left as it is. The cache also asks for large pages, without which most rows of
// an arena would miss the TLB.
#pragma once

#include <memory>

#include "support/files.h"

namespace shardwright {

/// `plugin` has been loaded.
void cache_allocations_of(const Path& plugin);

/// Blocks are kept only for as long as any of the results lives.
std::shared_ptr<void> keep_freed_blocks();

}  // namespace shardwright
