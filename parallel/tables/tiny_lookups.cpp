#include "parallel/tables/tiny_lookups.h"

#include <algorithm>
#include <array>

#include "parallel/tables/demand.h"

namespace shardwright {

std::optional<int64_t> rows_of_matmul(const Model& model, const Graph& graph, const Node& lookup,
                                      const FusedLookups& fusion, const Chip& chip, int64_t local_batch) {
  // Each size, and each length of a bag, makes a stack of its own.
  constexpr std::array<int64_t, 3> kSizes = {16, 128, 1024};
  // The prices of a row are estimates on most chips.
  constexpr double kWorthAStack = 2;
  // The program has ops for each entry of a bag.
  constexpr int64_t kLongestBag = 32;
  const auto& settings = lookup.get<attributes::Lookup>();
  const Table& table = model.tables[settings.table];
  const auto size = std::ranges::lower_bound(kSizes, table.rows());
  const bool is_plain = !fusion.keeps_rows() && !fusion.quantization && fusion.touches &&
                        (settings.pooling == Pooling::Bag || settings.pooling == Pooling::None);
  if (size == kSizes.end() || !is_plain || table.is_indexed() || chip.dialect().for_cpu) return std::nullopt;

  // A block has the weights of at least one sample.
  const int64_t length = bag_length(graph, lookup), own_entries = graph[lookup.inputs[1]].type.sample_elements();
  if (length > kLongestBag || own_entries / length * *size * 4 > chip.round_bytes / 16) return std::nullopt;

  const auto entries = static_cast<double>(local_batch * own_entries);
  const double bags = entries / static_cast<double>(length);
  const auto rows = static_cast<double>(*size), width = static_cast<double>(table.width());
  const double row_seconds = 2 * (chip.gather_row_seconds + chip.scatter_row_seconds);
  // Comparing an id with a row's number is taken to cost as much as moving a byte.
  const double by_matmul =
      rows * (row_seconds + bags * 4 * width / chip.float32_flops + (16 * bags + entries) / chip.memory_bandwidth);
  return kWorthAStack * by_matmul < entries * row_seconds ? std::optional(*size) : std::nullopt;
}

}  // namespace shardwright
