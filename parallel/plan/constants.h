// The small int32 arrays in which devices differ: who they are, and what they own.
#pragma once

#include <string>
#include <vector>

#include "parallel/plan/layout.h"

namespace shardwright {

/// The columns of the constant "groups", which has a row for each group.
namespace group_fields {
enum Field { FirstLine, FirstRowLine, FirstShard, EndShard, Count };
}

/// The columns of the constant "shards". `Member` is the table's position in its group, and `FirstRow` is within the
/// group; `RowStart` and `ColumnStart` are within the table.
namespace shard_fields {
enum Field { Member, FirstRow, Rows, RowStart, ColumnStart, Count };
}

struct ConstantType {
  std::string name;
  Sizes shape;
};

/// Of those tables, on any one device.
int64_t most_shards(const Plan& plan, const Sizes& tables);

/// "device", and where the model has tables, "groups" and "shards".
std::vector<ConstantType> constant_types(const Plan& plan, const Layout& layout);

/// Their values, in row-major order. `shards` is what `shards_on` gives for the device.
std::vector<Sizes> device_constants(const std::vector<ConstantType>& types, const Layout& layout,
                                    const std::vector<Shard>& shards, int64_t device);

}  // namespace shardwright
