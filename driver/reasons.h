// Who decided where a table or a tensor is.
#pragma once

#include "parallel/plan/provenance.h"
#include "strategies/hints.h"

namespace shardwright {

/// The place of the pin or the hint that narrows it, or nothing.
std::string table_pin(const Hints& hints, int64_t table);
std::string tensor_pin(const Hints& hints, NodeId tensor);

/// "pinned", "searched", "given", or the name of a baseline.
std::string chosen_by(const Provenance& provenance, const std::string& pinned_at);

}  // namespace shardwright
