#include "parallel/ir/program.h"

#include <algorithm>
#include <unordered_set>

#include "parallel/ir/composite.h"

namespace shardwright {
namespace {

void sweep(Region& region, std::vector<bool>& live) {
  const auto is_dead = [&](const Instruction& each) {
    return std::ranges::none_of(each.results, [&](ValueId id) -> bool { return live[id]; });
  };
  for (const ValueId result : region.results) live[result] = true;
  for (auto instruction = region.instructions.rbegin(); instruction != region.instructions.rend(); ++instruction) {
    if (is_dead(*instruction)) continue;
    for (Region& inner : instruction->regions) sweep(inner, live);
    for (const ValueId operand : instruction->operands) live[operand] = true;
    if (!instruction->shortcut) continue;
    for (const ValueId operand : instruction->shortcut->operands) live[operand] = true;
  }
  std::erase_if(region.instructions, is_dead);
}

}  // namespace

std::string to_string(Role role) {
  static const Choices<Role> kWords = {{"state", Role::State},
                                       {"constant", Role::Constant},
                                       {"step", Role::Step},
                                       {"seed", Role::Seed},
                                       {"rate", Role::Rate},
                                       {"live_rows", Role::LiveRows},
                                       {"sample_count", Role::SampleCount},
                                       {"input", Role::Input},
                                       {"loss", Role::Loss},
                                       {"output", Role::Output},
                                       {"out_of_range", Role::OutOfRange},
                                       {"rounds", Role::Rounds},
                                       {"gradient", Role::Gradient},
                                       {"route", Role::Route},
                                       {"staged", Role::Staged},
                                       {"device_rows", Role::DeviceRows},
                                       {"swapped", Role::Swapped},
                                       {"allow_out_of_range", Role::AllowOutOfRange},
                                       {"applied", Role::Applied},
                                       {"next_step", Role::NextStep}};
  return word_for(kWords, role);
}

std::vector<ValueId> values_used(const Instruction& instruction) {
  std::vector<ValueId> used = instruction.operands;
  if (instruction.shortcut) std::ranges::copy(instruction.shortcut->operands, std::back_inserter(used));
  for (const Region& region : instruction.regions) {
    std::unordered_set<ValueId> known(region.arguments.begin(), region.arguments.end());
    const auto note = [&](const std::vector<ValueId>& values) {
      for (const ValueId value : values) {
        if (known.insert(value).second) used.push_back(value);
      }
    };
    for (const Instruction& inner : region.instructions) {
      note(values_used(inner));
      known.insert(inner.results.begin(), inner.results.end());
    }
    note(region.results);
  }
  return used;
}

void for_each_instruction(const Region& region, const std::function<void(const Instruction&, double)>& visit,
                          double times) {
  for (const Instruction& instruction : region.instructions) {
    visit(instruction, times);
    for (const Region& inner : instruction.regions)
      for_each_instruction(inner, visit, times * instruction.get<details::Loop>().expected_trips);
  }
}

std::vector<CollectiveUse> list_collectives(const Program& program, const Instruction& instruction) {
  std::vector<CollectiveUse> uses;
  const auto note = [&](const Instruction& each, double times) {
    if (is_collective(each.opcode)) {
      const ArrayType& type = program.types[each.operands[0]];
      uses.push_back({each.opcode, each.get<details::Collective>().mesh_axes, type, type.bytes(), times, each.cause});
    }
    if (each.opcode != Opcode::Composite || program.mesh.devices() == 1) return;
    for (const ArrayType& type : each.composite().all_to_alls())
      uses.push_back({Opcode::AllToAll, program.mesh.all_axes(), type, type.bytes(), times, each.cause});
  };
  note(instruction, 1);
  for (const Region& inner : instruction.regions)
    for_each_instruction(inner, note, instruction.get<details::Loop>().expected_trips);
  return uses;
}

std::vector<CollectiveUse> list_collectives(const Program& program) {
  std::vector<CollectiveUse> uses;
  for (const Instruction& instruction : program.body.instructions)
    std::ranges::move(list_collectives(program, instruction), std::back_inserter(uses));
  return uses;
}

void remove_dead_code(Program& program) {
  std::vector<bool> live(program.types.size());
  sweep(program.body, live);
}

}  // namespace shardwright
