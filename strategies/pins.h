// What a pin leaves open for a table.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "parallel/tables/exchange_rules.h"
#include "strategies/hints.h"

namespace shardwright {

/// The placements that the search may still give one table. An absent value, or an empty list of devices, is open.
struct Candidates {
  std::vector<Placement> even_forms;  ///< Those that it may take under the exchanges that have one form.
  bool may_shard = true;              ///< As a grid, under the other exchanges.
  std::optional<int64_t> row_parts;
  std::optional<int64_t> column_parts;
  std::optional<Exchange> exchange;
  Sizes devices;  ///< One for each cell.
  /// The only devices that it may use, in order, and whether it must use them all.
  Sizes within;
  bool fills = false;
  TableLimits limits;
  bool stays_split = false;  ///< Its results go into a layer that is applied at the owners.

  auto operator<=>(const Candidates&) const = default;
};

/// A pin that leaves nothing is refused with the reason, at `place`.
Candidates find_candidates(const Table& table, const TableLimits& limits, const Pin& pin, const Cluster& cluster,
                           const std::string& place);
std::vector<Candidates> find_candidates(const Model& model, const Hints& hints, const Cluster& cluster);

std::vector<Candidates> unpinned_candidates(const Model& model, const Cluster& cluster);

/// Leaves the tables of a layer that is applied at the owners only the forms that allow it.
std::vector<Candidates> keep_split(std::vector<Candidates> candidates, const Graph& graph,
                                   const std::optional<FirstLayer>& at_owners);

/// A form is a placement whose devices are yet to be chosen.
bool allows(const Table& table, const Candidates& candidates, const Placement& form, int64_t devices);

bool same_form(const Placement& a, const Placement& b);

/// The forms that are worth trying. Parts are counted one by one up to 16, and in growing steps above.
std::vector<Placement> list_forms(const Table& table, const Candidates& candidates, int64_t devices);

/// For each width that a cell can have, the fewest column parts that give it, up to `most`.
Sizes column_counts(int64_t width, int64_t most);
/// From 1 to `most`.
Sizes row_counts(int64_t most);

/// The form on those devices, one for each cell.
Placement place_on(const Placement& form, Sizes chosen, int64_t devices);

}  // namespace shardwright
