#include "graph/loading/keyed.h"

#include "graph/analysis/host_ids.h"
#include "graph/analysis/live_rows.h"
#include "support/text.h"

namespace shardwright {
namespace {

constexpr int64_t kLargestCapacity = int64_t{1} << 40;
/// One runs, and one is queued behind it.
constexpr int64_t kStepsInFlight = 2;

}  // namespace

std::optional<Keyed> read_keyed(const Field& table) {
  const std::optional<Field> field = table.optional("keyed");
  if (!field) return std::nullopt;
  if (const auto rows = table.optional("rows"))
    rows->refuse(R"(a keyed table has a "capacity" in the place of rows; leave one of the two out)");
  if (!field->is_object()) field->refuse(R"(give the most keys that it may hold, as in {"capacity": 1000000})");
  field->allow_keys({"capacity", "min_count", "expire_after"});
  Keyed keyed{field->required("capacity").integer(1, kLargestCapacity),
              field->or_default("min_count", 1).integer(1, kInt32Max)};
  if (const auto steps = field->optional("expire_after")) keyed.expire_after = steps->integer(1, kInt32Max);
  return keyed;
}

void finish_keyed_tables(Model& model) {
  if (std::ranges::none_of(model.tables, &Table::is_indexed)) return;
  const Names reasons = why_hidden_from_host(model);
  const Sizes ids = most_ids_of_a_batch(model);
  for (size_t t = 0; t < model.tables.size(); ++t) {
    Table& table = model.tables[t];
    if (!table.keyed) continue;
    if (tables_of_items(model).contains(static_cast<int64_t>(t)))
      bad_input(table.place, R"(it cannot be keyed, since {}; give it "rows", and number them by a vocabulary)",
                reasons[t]);
    if (!reasons[t].empty()) {
      bad_input(table.place, "it cannot be keyed, since {}; {}, or give it \"rows\"", reasons[t],
                table.optimizer.lazy ? "look up an input as it is" : R"(set "lazy": true)");
    }
    if (!model.loss || !table.learns()) continue;
    if (table.keyed->capacity < ids[t]) {
      bad_input(table.place,
                "its capacity is {}, and a batch can bring {}; raise the capacity, lower the batch, or if it is not to "
                "train, give --mode predict",
                format_count(table.keyed->capacity), counted(ids[t], "key"));
    }
    table.keyed->spare_rows = kStepsInFlight * ids[t];
  }
}

Names companions_of(const Table& table) {
  if (!table.keyed) return {};
  Names names = collect(unknown_tensors(table), &StateTensor::name);
  const KeyTensors live(table.name, false), waiting(table.name, true);
  names.insert(names.end(), {live.keys, live.last_seen, live.removed});
  names.insert(names.end(), {waiting.keys, waiting.last_seen, waiting.removed, waiting.counts});
  return names;
}

}  // namespace shardwright
