#include "driver/reasons.h"

#include <algorithm>

#include "driver/wording.h"

namespace shardwright {

std::string table_pin(const Hints& hints, int64_t table) {
  const auto names_it = [&](const Relation& relation) { return std::ranges::count(relation.tables, table) > 0; };
  if (hints.tables[table].pin.kind != PinKind::Auto) return hints.tables[table].place;
  for (const std::vector<Relation>* relations : {&hints.together, &hints.apart}) {
    if (const auto found = std::ranges::find_if(*relations, names_it); found != relations->end()) return found->place;
  }
  return "";
}

std::string tensor_pin(const Hints& hints, NodeId tensor) {
  const auto found = std::ranges::find(hints.tensors, tensor, &TensorHint::node);
  return found == hints.tensors.end() ? "" : found->place;
}

std::string chosen_by(const Provenance& provenance, const std::string& pinned_at) {
  if (!pinned_at.empty()) return "pinned";
  if (provenance.origin == Provenance::kSearched) return "searched";
  return provenance.origin == Provenance::kGiven ? "given" : shown(provenance.origin);
}

}  // namespace shardwright
