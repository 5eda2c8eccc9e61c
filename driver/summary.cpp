// A plan in words.

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "codegen/documents.h"
#include "driver/no_fit.h"
#include "shardwright/compiler.h"

namespace shardwright {
namespace {

constexpr size_t kMostDevicesShown = 16;
constexpr size_t kMostTablesShown = 30;

/// Plain names as they are, and others in quotes.
std::string shown(const std::string& name) {
  const std::string in_quotes = quote(name);
  return in_quotes.size() == name.size() + 2 ? name : in_quotes;
}

/// Columns two spaces apart. `alignment` has '<' or '>' for each.
std::string tabulate(const std::vector<Names>& rows, std::string_view alignment) {
  std::vector<size_t> widths(alignment.size());
  for (const Names& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const Names& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      text +=
          alignment[i] == '>' ? fmt::format("  {:>{}}", row[i], widths[i]) : fmt::format("  {:<{}}", row[i], widths[i]);
    }
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

std::string time_shares(const PricedProgram& step, const Cluster& cluster) {
  const auto kind = [](Resource resource) {
    if (resource == Resource::Float32Flops || resource == Resource::Bfloat16Flops) return "matmuls";
    if (resource == Resource::LinkBytes || resource == Resource::Collectives) return "network";
    return resource == Resource::MemoryBytes ? "memory traffic" : "gathers, scatters and sorts";
  };
  std::map<std::string, double> seconds;
  for (const Work& work : step.work) seconds[kind(work.resource)] += price(work, cluster);
  Names parts;
  for (const auto& [name, amount] : seconds)
    parts.push_back(fmt::format("{} {:.0f}%", name, 100 * amount / step.seconds));
  return fmt::format("{}", fmt::join(parts, "; "));
}

std::string device_table(const Compilation& compilation) {
  const Sizes bytes = table_bytes_by_device(compilation);
  std::vector<Names> rows = {{"device", "peak memory", "table rows held"}};
  for (size_t device = 0; device < std::min(bytes.size(), kMostDevicesShown); ++device) {
    rows.push_back(
        {std::to_string(device), format_bytes(compilation.partitioned.peak().total()), format_bytes(bytes[device])});
  }
  std::string text = tabulate(rows, ">>>");
  if (bytes.size() > kMostDevicesShown) {
    const auto [least, most] = std::minmax_element(bytes.begin() + kMostDevicesShown, bytes.end());
    text += fmt::format("  and {} more with the same peak, holding from {} to {}\n", bytes.size() - kMostDevicesShown,
                        format_bytes(*least), format_bytes(*most));
  }
  return text;
}

std::string table_table(const Compilation& compilation) {
  const std::vector<Table>& tables = compilation.model.tables;
  Sizes order = first_integers(std::ssize(tables));
  std::stable_sort(order.begin(), order.end(),
                   [&](int64_t a, int64_t b) { return product(tables[a].shape) > product(tables[b].shape); });
  std::vector<Names> rows = {{"table", "rows", "dim", "size", "placement"}};
  size_t replicated_unshown = 0;
  for (const int64_t t : order) {
    const Placement& placement = compilation.plan().tables[t];
    if (rows.size() > kMostTablesShown) {
      replicated_unshown += placement.replicated ? 1 : 0;
      continue;
    }
    rows.push_back(
        {shown(tables[t].name), format_count(tables[t].rows()), format_count(tables[t].width()),
         format_bytes(4.0 * product(tables[t].shape)),
         describe(placement, compilation.devices()) + (tables[t].pin.kind == PinKind::Auto ? "" : " (pinned)")});
  }
  std::string text = tabulate(rows, "<>>><");
  if (const size_t unshown = tables.size() + 1 - rows.size(); unshown > 0) {
    text += fmt::format("  and {} more, none larger: {} sharded and {} replicated; plan.json has them all\n",
                        format_count(unshown), format_count(unshown - replicated_unshown),
                        format_count(replicated_unshown));
  }
  return text;
}

}  // namespace

std::string Compiled::summary() const {
  const Compilation& compilation = internals();
  const Partitioned& partitioned = compilation.partitioned;
  const Cluster& cluster = compilation.plan().cluster;
  const Model& model = compilation.model;
  std::string text =
      fmt::format("{} {} {}: {}, global batch {}\n\n", shown(model.name), partitioned.fits() ? "fits" : "does not fit",
                  shown(cluster.name()), counted(cluster.devices(), "device"), format_count(model.batch));
  text +=
      tabulate({{"step", fmt::format("{} to {}, predicted", format_seconds(partitioned.step().seconds),
                                     word_for(modes(), model.mode()))},
                {"", time_shares(partitioned.step(), cluster)},
                {"memory", fmt::format("{} of {} on each device, predicted for full bags and any ids",
                                       format_bytes(partitioned.peak().total()), format_bytes(cluster.memory_bytes()))},
                {"", describe_memory(partitioned.peak())}},
               "<<");
  text += "\n" + device_table(compilation);
  if (!model.tables.empty()) text += "\n" + table_table(compilation);
  if (!model.dense.empty()) text += "\n  Dense layers are data-parallel.\n";
  return text;
}

}  // namespace shardwright
