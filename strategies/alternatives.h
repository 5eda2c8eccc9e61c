// What else could have been done with one table or one tensor, while the rest of a plan stays as it is.
#pragma once

#include "parallel/partition.h"
#include "strategies/tables/search_state.h"

namespace shardwright {

/// Something that was never a candidate.
struct Illegal {
  std::string what;
  std::string reason;
};

struct OtherPlacement {
  Placement placement;
  double seconds;            ///< Of the whole step.
  bool seems_to_fit;         ///< Only the lowered programs can tell for sure.
  std::string ruled_out_by;  ///< The place of a pin or a hint that forbids it, if one does.
};

/// The arguments must outlive it.
class TableAlternatives {
 public:
  /// The tables of `thorough` are also tried in the usual forms, however poor.
  TableAlternatives(const Model& model, const Step& step, const Partitioned& chosen, const Hints& hints,
                    const Sizes& thorough);

  /// Other forms, each on its best devices. Those that seem to fit come first, and then the fastest.
  std::vector<OtherPlacement> others(int64_t table);
  /// Replicated, whole, by row or by column.
  bool is_usual(int64_t table, const Placement& placement) const;
  std::vector<Illegal> illegal(int64_t table) const;
  /// Where that exchange may be used: why it cannot serve the table, or nothing.
  std::string refusal_of(const Trial& trial, int64_t table) const;

 private:
  std::vector<std::pair<int64_t, Placement>> forms_to_try(const Sizes& thorough) const;
  std::string forbidding_hint(int64_t table, const Placement& placement) const;
  double budget() const;

  const Model& model_;
  const Partitioned& chosen_;
  const Hints& hints_;
  const Cluster& cluster_;
  std::optional<FirstLayer> at_owners_;
  TableCost cost_;
  std::vector<Candidates> open_;
  TableSpace space_;
  SearchState state_;
};

struct OtherSharding {
  Sharding sharding;
  Plan plan;
  std::string ruled_out_by;
};

Sharding sharding_in(const Step& step, const Plan& plan, NodeId tensor);

/// Every other sharding of the tensor on the plan's mesh. The other parameters stay, and the ops are chosen anew.
std::vector<OtherSharding> other_shardings(const Model& model, const Step& step, const Plan& plan, const Hints& hints,
                                           const NamedTensor& tensor);

std::vector<Illegal> illegal_shardings(const TensorType& type, const Mesh& mesh);

}  // namespace shardwright
