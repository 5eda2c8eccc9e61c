// Writing a session's parameters, slots and step. Values that are not finite are refused: the loss does not show what
// the last update did.
#pragma once

#include "checkpoint/index.h"
#include "runtime/session.h"

namespace shardwright {

/// One file of whole tensors.
void save_whole(Session& session, const Path& path, std::string_view transforms);

/// Fills an empty folder with a file for each device, and an index.
void save_slices(Session& session, const Path& folder, std::string_view transforms, const RunPosition& run);

}  // namespace shardwright
