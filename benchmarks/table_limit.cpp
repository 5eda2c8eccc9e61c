// What a step's table work costs on one thread when nothing else is in the way: no devices, and no exchange.
// It finds the distinct ids with a hash table, pools, sums each row's gradients, and applies Adagrad once.
//
//   shardwright_table_limit skewed 4096 1000000,64,64    # ids, batch, then ROWS,DIM,IDS_OF_A_SAMPLE for each table

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <sstream>
#include <string>
#include <vector>

namespace {

constexpr size_t kBatches = 8;
constexpr size_t kAhead = 12;  // How many rows ahead to prefetch.
constexpr size_t kNarrowest = 8, kWidest = 256;

using Ids = std::vector<std::uint32_t>;

struct Table {
  size_t rows = 0, dim = 0, length = 0;
  float* state = nullptr;  ///< Each row's weights, and then its accumulators, so that one miss brings both.
  std::array<Ids, kBatches> ids;
  Ids distinct, position;
};

float* large_pages(size_t count) {
  constexpr size_t kPage = 2 << 20;
  const size_t bytes = (count * sizeof(float) + kPage - 1) / kPage * kPage;
  auto* data = static_cast<float*>(std::aligned_alloc(kPage, bytes));
  madvise(data, bytes, MADV_HUGEPAGE);
  std::fill_n(data, count, 0.1F);
  return data;
}

void prefetch(const float* row, size_t count) {
  for (size_t i = 0; i < count; i += 16) __builtin_prefetch(row + i);
}

void find_distinct(Table& table, const Ids& ids, Ids& buckets) {
  const auto bits = std::bit_width(2 * std::min(ids.size(), table.rows));
  buckets.assign(size_t{1} << bits, 0);
  table.distinct.clear();
  table.position.resize(ids.size());
  for (size_t i = 0; i < ids.size(); ++i) {
    size_t bucket = ids[i] * 0x9E3779B1U >> (32 - bits);
    while (buckets[bucket] != 0 && table.distinct[buckets[bucket] - 1] != ids[i])
      bucket = (bucket + 1) & (buckets.size() - 1);
    if (buckets[bucket] == 0) {
      table.distinct.push_back(ids[i]);
      buckets[bucket] = table.distinct.size();
    }
    table.position[i] = buckets[bucket] - 1;
  }
}

template <size_t Dim>
void step(Table& table, const Ids& ids, float* __restrict pooled, const float* __restrict gradient,
          std::vector<float>& sums) {
  const auto row = [&](std::uint32_t id) { return table.state + size_t{id} * 2 * Dim; };
  const size_t bags = ids.size() / table.length;
  for (size_t bag = 0, i = 0; bag < bags; ++bag) {
    std::array<float, Dim> total{};
    for (const size_t end = i + table.length; i < end; ++i) {
      if (i + kAhead < ids.size()) prefetch(row(ids[i + kAhead]), Dim);
      for (size_t c = 0; c < Dim; ++c) total[c] += row(ids[i])[c];
    }
    std::ranges::copy(total, pooled + bag * Dim);
  }
  sums.assign(table.distinct.size() * Dim, 0);
  for (size_t bag = 0, i = 0; bag < bags; ++bag) {
    for (const size_t end = i + table.length; i < end; ++i) {
      if (i + kAhead < ids.size()) prefetch(&sums[table.position[i + kAhead] * Dim], Dim);
      float* __restrict sum = &sums[table.position[i] * Dim];
      for (size_t c = 0; c < Dim; ++c) sum[c] += gradient[bag * Dim + c];
    }
  }
  for (size_t d = 0; d < table.distinct.size(); ++d) {
    if (d + kAhead < table.distinct.size()) prefetch(row(table.distinct[d + kAhead]), 2 * Dim);
    float* __restrict weights = row(table.distinct[d]);
    const float* __restrict sum = &sums[d * Dim];
    for (size_t c = 0; c < Dim; ++c) {
      weights[Dim + c] += sum[c] * sum[c];
      weights[c] -= 0.01F * sum[c] / std::sqrt(weights[Dim + c]);
    }
  }
}

/// The ids follow benchmarks/workload.py.
bool read_table(const std::string& words, bool is_skewed, size_t batch, std::mt19937_64& random, Table& table) {
  char comma = 0;
  std::istringstream(words) >> table.rows >> comma >> table.dim >> comma >> table.length;
  if (table.rows == 0 || table.length == 0 || !std::has_single_bit(table.dim) || table.dim < kNarrowest ||
      table.dim > kWidest)
    return false;
  table.state = large_pages(2 * table.rows * table.dim);
  std::uniform_real_distribution<double> unit;
  const auto skewed = [&] { return (static_cast<size_t>(std::pow(table.rows + 1, unit(random))) - 1) * 2654435761; };
  for (Ids& ids : table.ids) {
    for (size_t i = 0; i < batch * table.length; ++i) ids.push_back((is_skewed ? skewed() : random()) % table.rows);
  }
  return true;
}

int usage() {
  std::fputs(
      "usage: shardwright_table_limit skewed|uniform BATCH ROWS,DIM,IDS...; DIM is a power of two from 8 to 256\n",
      stderr);
  return 2;
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  size_t batch = 0;
  if (words.size() < 3 || !(std::istringstream(words[1]) >> batch)) return usage();
  std::mt19937_64 random(0);
  std::vector<Table> tables(words.size() - 2);
  for (size_t t = 0; t < tables.size(); ++t) {
    if (!read_table(words[t + 2], words[0] == "skewed", batch, random, tables[t])) return usage();
  }
  constexpr std::array kSteps = {&step<8>, &step<16>, &step<32>, &step<64>, &step<128>, &step<256>};
  std::vector<float> pooled(batch * kWidest), sums;
  const std::vector<float> gradient(batch * kWidest, 1e-3F);
  Ids buckets;
  std::vector<double> seconds;
  for (size_t s = 0; s < 3 * kBatches; ++s) {
    const auto start = std::chrono::steady_clock::now();
    for (Table& table : tables) {
      find_distinct(table, table.ids[s % kBatches], buckets);
      kSteps[std::countr_zero(table.dim / kNarrowest)](table, table.ids[s % kBatches], pooled.data(), gradient.data(),
                                                       sums);
    }
    seconds.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  std::ranges::sort(seconds);
  std::printf("{\"thread_seconds\": %g, \"pooled\": %g}\n", seconds[seconds.size() / 2], pooled[0]);
}
