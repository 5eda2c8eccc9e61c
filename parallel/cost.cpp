#include "parallel/cost.h"

#include <algorithm>
#include <array>
#include <functional>
#include <map>

#include "parallel/fusion.h"

namespace shardwright {
namespace {

/// Published timings of collectives reach about this much of the links' bandwidth.
constexpr double kLinkEfficiency = 0.8;

/// Calls `visit` for every instruction, with the number of times that it is expected to run.
void walk(const Region& region, double times, const std::function<void(const Instruction&, double)>& visit) {
  for (const Instruction& instruction : region.instructions) {
    visit(instruction, times);
    for (const Region& inner : instruction.regions)
      walk(inner, times * instruction.get<details::Loop>().expected_trips, visit);
  }
}

/// The bytes that the busiest link carries for a collective among `devices`, each with an operand of `bytes`.
double link_bytes(Opcode opcode, double bytes, int64_t devices, const Cluster& cluster) {
  const Chip& chip = cluster.chip;
  const auto n = static_cast<double>(devices);
  const double whole = opcode == Opcode::AllGather ? bytes * n : (opcode == Opcode::AllReduce ? 2 * bytes : bytes);
  double load = whole * (n - 1) / n;
  if (chip.network == Network::Torus) {
    const Sizes& shape = cluster.shape;
    const bool wraps =
        std::all_of(shape.begin(), shape.end(), [&](int64_t size) { return size % chip.wraparound == 0; });
    const auto axes = static_cast<double>(
        std::max<int64_t>(1, std::count_if(shape.begin(), shape.end(), [](int64_t size) { return size > 1; })));
    const auto longest = static_cast<double>(*std::max_element(shape.begin(), shape.end()));
    if (opcode == Opcode::AllToAll) {
      load = whole * longest / (wraps ? 8 : 4);
    } else {
      load = (wraps ? whole / 2 : load) / axes;
    }
  }
  if (devices <= chip.host_devices) return load;
  // In an all-to-all each device sends its own data out of the host. In the others, a host's devices share that work.
  const auto per_host = static_cast<double>(chip.host_devices);
  const double leaving = whole * (1 - per_host / n) / (opcode == Opcode::AllToAll ? 1 : per_host);
  return std::max(load, leaving * chip.link_bandwidth / chip.host_bandwidth);
}

}  // namespace

std::string_view to_string(Resource resource) {
  constexpr std::array kNames = {"float32_flops",  "bfloat16_flops", "memory_bytes", "gathered_rows",
                                 "scattered_rows", "sorted_keys",    "link_bytes",   "collectives"};
  return kNames.at(static_cast<size_t>(resource));
}

std::vector<Work> list_work(const Program& program, const Cluster& cluster) {
  const std::vector<bool> stored = find_stored(program);
  std::map<std::pair<std::string, Resource>, double> totals;
  walk(program.body, 1, [&](const Instruction& instruction, double times) {
    const auto add = [&](Resource resource, double amount) { totals[{instruction.cause, resource}] += amount * times; };
    const auto operand = [&](size_t i) -> const ArrayType& { return program.types[instruction.operands[i]]; };
    const auto elements = [](const ArrayType& type) { return static_cast<double>(type.elements()); };
    const Opcode opcode = instruction.opcode;
    const ArrayType& result = program.types[instruction.results[0]];
    if (opcode == Opcode::While || opcode == Opcode::Reshape || !stored[instruction.results[0]]) return;

    // What is stored is written once and read once. An update in place touches only its own part.
    const bool updates = opcode == Opcode::Scatter || opcode == Opcode::DynamicUpdateSlice;
    add(Resource::MemoryBytes,
        2 * compact_bytes(updates ? operand(opcode == Opcode::Scatter ? 2 : 1) : result, cluster.chip));
    if (opcode == Opcode::Dot) {
      const auto& dot = instruction.get<details::Dot>();
      double flops = 2 * elements(result);
      for (const int64_t axis : dot.left_inner) flops *= static_cast<double>(operand(0).shape[axis]);
      add(dot.bfloat16 ? Resource::Bfloat16Flops : Resource::Float32Flops, flops);
    } else if (opcode == Opcode::Gather) {
      add(Resource::GatheredRows, elements(operand(1)));
    } else if (opcode == Opcode::Scatter) {
      add(Resource::ScatteredRows, elements(operand(1)));
    } else if (opcode == Opcode::Sort) {
      add(Resource::SortedKeys, elements(result));
    } else if (is_collective(opcode)) {
      add(Resource::Collectives, 1);
      add(Resource::LinkBytes,
          link_bytes(opcode, operand(0).bytes(), program.mesh.size(instruction.get<details::Collective>().mesh_axes),
                     cluster));
    }
  });
  std::vector<Work> work;
  work.reserve(totals.size());
  for (const auto& [key, amount] : totals) work.push_back({key.second, amount, key.first});
  return work;
}

double price(const Work& work, const Cluster& cluster) {
  const Chip& chip = cluster.chip;
  const double amount = work.amount * static_cast<double>(chip.shared_host ? cluster.devices() : 1);
  switch (work.resource) {
    case Resource::Float32Flops:
      return amount / chip.float32_flops;
    case Resource::Bfloat16Flops:
      return amount / chip.bfloat16_flops;
    case Resource::MemoryBytes:
      return amount / chip.memory_bandwidth;
    case Resource::GatheredRows:
      return amount * chip.gather_row_seconds;
    case Resource::ScatteredRows:
      return amount * chip.scatter_row_seconds;
    case Resource::SortedKeys:
      return amount * chip.sort_key_seconds;
    case Resource::LinkBytes:
      return amount / (kLinkEfficiency * chip.link_bandwidth);
    case Resource::Collectives:
      break;
  }
  return amount * chip.collective_seconds;
}

std::vector<CollectiveUse> list_collectives(const Program& program) {
  std::vector<CollectiveUse> uses;
  walk(program.body, 1, [&](const Instruction& instruction, double times) {
    if (is_collective(instruction.opcode))
      uses.push_back({instruction.opcode, program.types[instruction.operands[0]].bytes(), times, instruction.cause});
  });
  return uses;
}

}  // namespace shardwright
