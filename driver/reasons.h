// Who decided where a table or a tensor is.
#pragma once

#include "driver/wording.h"
#include "parallel/plan/provenance.h"
#include "strategies/hints.h"

namespace shardwright {

/// The place of the pin or the hint that narrows it, or nothing.
inline std::string table_pin(const Hints& hints, int64_t table) {
  const auto names_it = [&](const Relation& relation) { return contains(relation.tables, table); };
  if (!hints.tables[table].pin.is_open()) return hints.tables[table].place;
  for (const std::vector<Relation>* relations : {&hints.together, &hints.apart}) {
    if (const auto found = std::ranges::find_if(*relations, names_it); found != relations->end()) return found->place;
  }
  return "";
}

inline std::string tensor_pin(const Hints& hints, NodeId tensor) {
  const auto found = std::ranges::find(hints.tensors, tensor, &TensorHint::node);
  return found == hints.tensors.end() ? "" : found->place;
}

/// "pinned", "searched", "given", or the name of a baseline.
inline std::string chosen_by(const Provenance& provenance, const std::string& pinned_at) {
  if (!pinned_at.empty()) return "pinned";
  if (provenance.origin == Provenance::kSearched) return "searched";
  return provenance.origin == Provenance::kGiven ? "given" : shown(provenance.origin);
}

}  // namespace shardwright
