// How many values the whole data has, and from that the sizes of the tables, the layers and the batch.
#include <bit>

#include "drafting/draft.h"

namespace shardwright::drafting {
namespace {

/// Learning a larger one would take gigabytes.
constexpr int64_t kLargestLearnedVocabulary = 1 << 20;
/// Of all tables of ids. With their slots, they then fit one device.
constexpr double kMostTableBytes = 512 << 20;

bool is_counted_whole(const Feature& feature, const Survey& survey) {
  return feature.split.empty() ? survey.is_whole && feature.census().distinct.is_exact()
                               : feature.entries.rows() == survey.rows;
}

/// With room for the values of later data, and for the error of an estimate.
int64_t rows_for(double values) { return roughly(1.25 * values + 10); }

double values_of_table(const IdTable& table, const Draft& draft) {
  if (table.features.size() == 1) return values_in_all(*table.features[0], draft.survey, draft.sizing.min_count);
  // Each member adds the share of its values that those before it lack.
  double values = 0;
  Counts seen;
  for (const Feature* feature : table.features) {
    Counts own = counts_of(feature->entries.values);
    const double all = values_in_all(*feature, draft.survey), before = static_cast<double>(own.size());
    seen.merge(own);
    values = std::max(values + all * (1 - static_cast<double>(own.size()) / std::max(before, 1.0)), all);
  }
  return values;
}

void size_id_tables(Draft& draft) {
  for (IdTable& table : draft.tables) table.rows = rows_for(values_of_table(table, draft));
  int64_t most = int64_t{1} << 30;
  const auto bytes = [&] {
    double rows = 0;
    for (const IdTable& table : draft.tables) rows += static_cast<double>(std::min(table.rows, most));
    return rows * static_cast<double>(draft.sizing.id_dim) * 4;
  };
  while (bytes() > kMostTableBytes) most = roughly(0.8 * static_cast<double>(most));
  for (IdTable& table : draft.tables) {
    const bool is_cut = table.rows > most;
    table.rows = std::min(table.rows, most);
    table.is_hashed = table.rows > kLargestLearnedVocabulary;
    if (is_cut || table.is_hashed)
      table.features[0]->reason += fmt::format("; {} {} rows", table.is_hashed ? "hashed into" : "the most common get",
                                               format_count(table.rows));
  }
}

}  // namespace

int64_t roughly(double count) {
  const double unit = std::pow(10, std::max(std::floor(std::log10(std::max(count, 1.0))) - 1, 0.0));
  return std::llround(std::round(count / unit) * unit);
}

Counts counts_of(const std::vector<std::string_view>& values) {
  Counts counts;
  for (const std::string_view value : values) {
    if (!value.empty()) ++counts[value];
  }
  return counts;
}

double values_in_all(const Feature& feature, const Survey& survey, int64_t times) {
  // The census knows whole cells, and only the sample their parts.
  const Counts counts = feature.split.empty() ? Counts{} : counts_of(feature.entries.values);
  const auto seen = [&](int64_t least) {
    if (feature.split.empty()) return feature.census().distinct.count(least);
    return static_cast<double>(std::ranges::count_if(counts, [&](const auto& own) { return own.second >= least; }));
  };
  const int64_t rows = feature.split.empty() ? survey.rows_read : feature.entries.rows();
  if (rows == survey.rows || seen(1) == 0) return seen(times);
  // Heaps' law. Its exponent is the share of the values that came once, and only falls with more data.
  const double growth = static_cast<double>(survey.rows) / static_cast<double>(rows);
  const double all = seen(1) * std::pow(growth, 1 - seen(2) / seen(1));
  const double entries =
      static_cast<double>(std::max(feature.census().values * survey.rows / survey.rows_read,
                                   std::ssize(feature.entries.values) * survey.rows / feature.entries.rows()));
  return std::min(all, entries / static_cast<double>(times));
}

std::string values_text(const Feature& feature, const Survey& survey) {
  const double values = values_in_all(feature, survey);
  return is_counted_whole(feature, survey) ? counted(std::llround(values), "value")
                                           : "about " + counted(roughly(values), "value");
}

void choose_sizes(std::optional<int64_t> batch, Draft& draft) {
  Sizing& sizing = draft.sizing;
  const int64_t rows = draft.survey.rows;
  const auto power_of_two = [&](int64_t rows_for_each, int64_t least, int64_t most) {
    return std::clamp(static_cast<int64_t>(std::bit_floor(static_cast<std::uint64_t>(rows / rows_for_each))), least,
                      most);
  };
  sizing.batch = batch.value_or(power_of_two(128, 16, 4096));
  sizing.min_count = rows < 50'000 ? 2 : 5;
  sizing.id_dim = rows < 50'000 ? 8 : 16;
  sizing.widths = rows < 1'000'000 ? Sizes{64, 32} : Sizes{256, 128};

  int64_t numbers = 0, small = 0;
  double categories = 0;
  for (const Feature& feature : draft.features) {
    numbers += feature.role == Role::Number ? 1 : 0;
    small += feature.role == Role::Number || feature.role == Role::Category ? 1 : 0;
    if (feature.role == Role::Category || (feature.role == Role::Number && feature.has_telling_values))
      categories += values_in_all(feature, draft.survey, sizing.min_count);
  }
  sizing.small_dim = small > 64 ? 4 : 8;
  sizing.buckets = numbers > 256 ? 0 : power_of_two(1000, 4, 64);
  sizing.category_rows = std::min(rows_for(categories), kLargestLearnedVocabulary);
  size_id_tables(draft);
}

}  // namespace shardwright::drafting
