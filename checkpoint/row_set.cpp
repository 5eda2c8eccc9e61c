#include "checkpoint/row_set.h"

#include "support/json.h"

namespace shardwright {
namespace {

InitialRows read_initial(const Field& field) {
  InitialRows initial;
  initial.initializer = {field.required("center").number(), field.required("scale").number(),
                         field.required("mass").number(0, 1)};
  initial.seed = static_cast<std::uint64_t>(field.required("seed").integer(0, kInt64Max));
  initial.name_hash = static_cast<std::uint64_t>(field.required("name_hash").integer(-kInt64Max - 1, kInt64Max));
  initial.bfloat16 = field.required("bfloat16").boolean();
  if (const auto divisor = field.optional("divisor"))
    initial.inverse = FtrlInverse{divisor->number(), field.required("l1").number()};
  return initial;
}

Json initial_json(const InitialRows& initial) {
  Json pieces = Json::array();
  for (const InitialRows* own = &initial; own != nullptr; own = own->beyond.get()) {
    Json& piece = pieces.emplace_back(Json{{"center", own->initializer.center},
                                           {"scale", own->initializer.scale},
                                           {"mass", own->initializer.mass},
                                           {"seed", own->seed},
                                           {"name_hash", static_cast<int64_t>(own->name_hash)},
                                           {"bfloat16", own->bfloat16}});
    if (own->inverse) piece.update({{"divisor", own->inverse->divisor}, {"l1", own->inverse->l1}});
    if (own->beyond) piece["end"] = own->end;
  }
  return pieces;
}

InitialRows read_initial_pieces(const Field& list) {
  constexpr size_t kMostPieces = 10'000;
  const auto pieces = list.items();
  if (pieces.empty() || pieces.size() > kMostPieces) list.refuse("it must have 1 to 10,000 entries");
  InitialRows initial = read_initial(pieces.back());
  for (size_t i = pieces.size() - 1; i-- > 0;) {
    InitialRows earlier = read_initial(pieces[i]);
    earlier.end = pieces[i].required("end").integer(1, initial.end);
    earlier.beyond = std::make_shared<const InitialRows>(std::move(initial));
    initial = std::move(earlier);
  }
  return initial;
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
      if (initial) member["initial"] = initial_json(*initial);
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
      if (const auto initial = field.optional("initial")) member.initial = read_initial_pieces(*initial);
    }
    return set;
  });
}

}  // namespace shardwright
