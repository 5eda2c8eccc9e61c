#include "checkpoint/row_set.h"

#include "support/json.h"

namespace shardwright {
namespace {

InitialRows read_initial(const Field& field, const std::string& name) {
  const Initializer how{field.required("center").number(), field.required("scale").number(),
                        field.required("mass").number(0, 1)};
  return {{name, {}, how},
          static_cast<std::uint64_t>(field.required("seed").integer(0, kInt64Max)),
          field.required("bfloat16").boolean()};
}

}  // namespace

Json row_sets_json(const std::vector<RowSet>& sets) {
  Json list = Json::array();
  for (const RowSet& set : sets) {
    Json& entry = list.emplace_back(Json{{"keys", set.keys}});
    if (set.rows) entry["rows"] = *set.rows;
    if (!set.removed.empty()) entry["removed"] = set.removed;
    Json& members = entry["tensors"] = Json::object();
    for (const auto& [name, dtype, row_shape, initial] : set.members) {
      Json& member = append_member(members, name, {{"dtype", dtype}, {"row_shape", row_shape}});
      if (!initial) continue;
      member["initial"] = {{"center", initial->initializer.center},
                           {"scale", initial->initializer.scale},
                           {"mass", initial->initializer.mass},
                           {"seed", initial->seed},
                           {"bfloat16", initial->bfloat16}};
    }
  }
  return list;
}

std::vector<RowSet> read_row_sets(const Field& list) {
  return collect(list.items(), [](const Field& entry) {
    RowSet set{entry.required("keys").text()};
    if (const auto rows = entry.optional("rows")) set.rows = rows->integer(1, kMostElements);
    if (const auto removed = entry.optional("removed")) set.removed = removed->text();
    for (const auto& [name, field] : entry.required("tensors").members()) {
      RowSet::Member& member = set.members.emplace_back(
          RowSet::Member{name, field.required("dtype").text(), field.required("row_shape").integers(1, kInt32Max)});
      if (member.dtype != "F32" && member.dtype != "I32") field.required("dtype").refuse("it is F32 or I32");
      if (member.row_shape.size() > 1) field.required("row_shape").refuse("a row has at most one axis");
      if (const auto initial = field.optional("initial")) member.initial = read_initial(*initial, name);
    }
    return set;
  });
}

}  // namespace shardwright
