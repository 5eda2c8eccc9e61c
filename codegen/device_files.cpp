#include "codegen/device_files.h"

#include <fmt/compile.h>

#include "codegen/report.h"
#include "support/json.h"

namespace shardwright {
namespace {

constexpr int64_t kDeviceFormat = 1;

std::string range_text(const Range& range) {
  return fmt::format(FMT_COMPILE("[{}, {}, {}]"), range.start, range.stop, range.step);
}

/// A member of the file, with each entry on a line between the two `brackets`.
std::string section(std::string_view key, std::string_view brackets, const Names& entries) {
  if (entries.empty()) return fmt::format("\"{}\": {}", key, brackets);
  return fmt::format("\"{}\": {}\n    {}\n  {}", key, brackets[0], fmt::join(entries, ",\n    "), brackets[1]);
}

}  // namespace

DeviceFiles::DeviceFiles(const Compilation& compilation)
    : compilation_(compilation), constants_(constant_types(compilation.plan(), compilation.layout())) {
  for (const Table& table : compilation.model.tables) table_names_.push_back(one_line(table.name));
  for (const GroupTraffic& traffic : compilation.partitioned.cost.traffic)
    rows_by_owner_.push_back(fmt::format("[{:.0f}]", fmt::join(traffic.rows_per_owner, ", ")));
  for (const Json& collective : collectives_json(compilation)) collectives_.push_back(one_line(collective));
}

std::string DeviceFiles::exchange(size_t group, int64_t device) const {
  const Group& layout = compilation_.layout().groups[group];
  const GroupTraffic& traffic = compilation_.partitioned.cost.traffic[group];
  const auto member = [](std::string_view key, const auto& value) { return fmt::format("\"{}\": {}", key, value); };
  const auto listed = [&](const std::vector<Message>& messages) {
    Names parts;
    for (const auto& [what, rows] : messages)
      parts.push_back(member(what, rows ? fmt::format("{:.0f}", *rows) : rows_by_owner_[group]));
    return parts;
  };
  Names members = {member("group", group), member("exchange", one_line(to_string(layout.exchange)))};
  if (const Trial* trial = layout.traits().trial) members.push_back(member(trial->word(), one_line(trial->caveat)));
  if (layout.traits().has_rounds)
    members.insert(members.end(),
                   {member("chunk_rows", traffic.rounds.chunk), member("predicted_rounds", traffic.rounds.count)});
  const auto [sends, receives] =
      rules_of(layout.exchange).messages(traffic, traffic.rows_per_owner[device % std::ssize(traffic.rows_per_owner)]);
  return fmt::format(R"({{{}, "sends": {{{}}}, "receives": {{{}}}}})", fmt::join(members, ", "),
                     fmt::join(listed(sends), ", "), fmt::join(listed(receives), ", "));
}

std::string DeviceFiles::document(int64_t device) const {
  const Layout& layout = compilation_.layout();
  const std::vector<Shard> shards = shards_on(compilation_.model, compilation_.plan(), layout, device);
  Names tables, tensors, exchanges, constants;
  for (const Shard& shard : shards) {
    tables.push_back(
        fmt::format(FMT_COMPILE(R"({{"table": {}, "rows": {}, "columns": {}, "group": {}, "first_row": {}}})"),
                    table_names_[shard.table], range_text(shard.cell.rows), range_text(shard.cell.columns),
                    layout.tables[shard.table].group, shard.first_row));
  }
  for (const StateBuffer& buffer : layout.buffers) {
    if (buffer.arena || buffer.tensor > 0) continue;
    const Names slices = collect(dense_slices(buffer, compilation_.plan().mesh, device), range_text);
    tensors.push_back(fmt::format("{}: [{}]", one_line(buffer.name), fmt::join(slices, ", ")));
  }
  for (size_t group = 0; group < layout.groups.size(); ++group) exchanges.push_back(exchange(group, device));
  const std::vector<Sizes> values = device_constants(constants_, layout, shards, device);
  for (size_t i = 0; i < values.size(); ++i)
    constants.push_back(fmt::format("\"{}\": [{}]", constants_[i].name, fmt::join(values[i], ", ")));
  return fmt::format("{{\n  \"format\": {},\n  \"device\": {},\n  {},\n  {},\n  {},\n  {},\n  {}\n}}\n", kDeviceFormat,
                     device, section("tables", "[]", tables), section("tensors", "{}", tensors),
                     section("exchanges", "[]", exchanges), section("collectives", "[]", collectives_),
                     section("constants", "{}", constants));
}

}  // namespace shardwright
