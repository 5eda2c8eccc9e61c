#include "driver/wording.h"

#include <algorithm>
#include <cmath>

namespace shardwright {

std::string shown(const std::string& name) {
  const std::string in_quotes = quote(name);
  return in_quotes.size() == name.size() + 2 ? name : in_quotes;
}

std::string printable(const std::string& phrase) {
  const bool plain = std::none_of(phrase.begin(), phrase.end(), [](unsigned char c) { return std::iscntrl(c) != 0; });
  return plain ? phrase : quote(phrase);
}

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

std::string tabulate_some(std::vector<Names> rows, std::string_view alignment) {
  constexpr size_t kMostRows = 41;
  const size_t unshown = rows.size() - std::min(rows.size(), kMostRows);
  rows.resize(rows.size() - unshown);
  return tabulate(rows, alignment) +
         (unshown == 0 ? "" : fmt::format("  and {} more; --json has them all\n", format_count(unshown)));
}

std::string describe_change(double before, double after, std::string (*format)(double)) {
  const double change = after - before;
  if (std::abs(change) <= 1e-9 * before) return "the same";
  const std::string amount = (change > 0 ? "+" : "-") + format(std::abs(change));
  return before > 0 ? fmt::format("{} ({:+.1f}%)", amount, 100 * change / before) : amount;
}

std::string describe(const Table& table, const Placement& placement, int64_t devices) {
  const std::string words = describe(placement, devices);
  return table.is_on_host() ? fmt::format("on the host, with {} cached: {}", counted(table.cache_rows, "row"), words)
                            : words;
}

std::string describe(const Savings& savings) {
  Names parts;
  if (savings.micro_batches > 1)
    parts.push_back(fmt::format("the dense layers take {} micro-batches", format_count(savings.micro_batches)));
  if (const int64_t nodes = std::ssize(savings.recompute); nodes > 0)
    parts.push_back(fmt::format("the backward pass computes {} again", counted(nodes, "node")));
  return joined(parts, ", and ");
}

}  // namespace shardwright
