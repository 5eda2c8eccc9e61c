// Leaving the rows of tables in host memory in their files, where a model only predicts.
#pragma once

#include "checkpoint/weights.h"
#include "runtime/session.h"

namespace shardwright {

/// For a session that has just been initialized. It keeps the files open. Returns the names of the tables.
std::set<std::string> map_host_tables(DeviceSession& session, const WeightFile& weights);

}  // namespace shardwright
