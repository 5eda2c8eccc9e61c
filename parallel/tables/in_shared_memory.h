// A group on CPU devices that share their memory. Nothing has to travel there: a device pools its bags straight from
// the owners' arenas, and the update reads each gradient where it was made. So the group's exchange is left out, and
// its placement only says where the rows lie. Of a replicated table, the first copy is read and updated, and its rows
// are then copied to the others.
#pragma once

#include <memory>
#include <string_view>

#include "parallel/tables/exchange_lowering.h"
#include "parallel/tables/group_cost.h"

namespace shardwright {

/// Why a group needs its exchange even there, or nothing. `at_owners` says whether the step has a `FirstLayer` there.
std::string_view why_exchanged(const Model& model, const GroupKey& group, bool at_owners);

/// For an `EvenLoad`: what the kernels do of one table's work, on the average device. All cores share that work, so it
/// does not matter whose rows they are.
void add_shared_memory_load(const CostContext& context, const TableDemand& demand, const Placement& placement,
                            EvenLoad& even);
/// It is linear in the load, apart from the latency of `meetings`, which is 1 or 0.
Usage shared_memory_usage(const CostContext& context, const GroupShape& group, const GroupLoad& load, double meetings);

std::unique_ptr<ExchangeLowering> lower_in_shared_memory(const GroupContext& context);

}  // namespace shardwright
