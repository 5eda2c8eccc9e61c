#include "parallel/ir/fusion.h"

#include <algorithm>
#include <bit>

namespace shardwright {
namespace {

/// Cheap enough to compute again for every user.
bool is_free(Opcode opcode) {
  return opcode == Opcode::Constant || opcode == Opcode::Iota || opcode == Opcode::Broadcast || opcode == Opcode::Slice;
}

bool computes_operands_inline(Opcode opcode) {
  return is_elementwise(opcode) || is_free(opcode) || opcode == Opcode::Reduce || opcode == Opcode::Concatenate ||
         opcode == Opcode::Dot || opcode == Opcode::DynamicUpdateSlice || opcode == Opcode::Reshape;
}

/// Marks what is computed from positions and scalars alone, such as a hash. XLA fuses all of that into its user.
void mark_generated(const Program& program, const Region& region, std::vector<bool>& generated) {
  for (const Instruction& instruction : region.instructions) {
    for (const Region& inner : instruction.regions) mark_generated(program, inner, generated);
    const auto is_light = [&](ValueId id) { return generated[id] || program.types[id].elements() == 1; };
    generated[instruction.results[0]] = (is_elementwise(instruction.opcode) || is_free(instruction.opcode)) &&
                                        std::all_of(instruction.operands.begin(), instruction.operands.end(), is_light);
  }
}

void mark(const Region& region, const std::vector<bool>& generated, std::vector<int>& users,
          std::vector<bool>& stored) {
  for (const ValueId result : region.results) stored[result] = true;
  for (const ValueId argument : region.arguments) stored[argument] = true;
  for (auto instruction = region.instructions.rbegin(); instruction != region.instructions.rend(); ++instruction) {
    const Opcode opcode = instruction->opcode;
    for (const Region& inner : instruction->regions) mark(inner, generated, users, stored);
    for (const ValueId result : instruction->results) {
      const bool fuses = is_elementwise(opcode) || opcode == Opcode::DynamicSlice;
      if (!is_free(opcode) && (!fuses || (users[result] > 1 && !generated[result]))) stored[result] = true;
      if (instruction->shortcut) stored[result] = true;
    }
    std::vector<ValueId> used = values_used(*instruction);
    sort_distinct(used);
    for (const ValueId value : used) {
      ++users[value];
      if (!computes_operands_inline(opcode)) stored[value] = true;
    }
  }
}

double padded(int64_t minor, int64_t second, const Chip& chip) {
  const int64_t tile_rows = std::min<int64_t>(chip.sublanes, std::bit_ceil(static_cast<std::uint64_t>(second)));
  return static_cast<double>(round_up(minor, chip.lanes)) / static_cast<double>(minor) *
         static_cast<double>(round_up(second, tile_rows)) / static_cast<double>(second);
}

}  // namespace

std::vector<bool> find_stored(const Program& program) {
  std::vector<int> users(program.types.size());
  std::vector<bool> stored(program.types.size());
  std::vector<bool> generated(program.types.size());
  mark_generated(program, program.body, generated);
  mark(program.body, generated, users, stored);
  return stored;
}

double tiled_bytes(const ArrayType& type, const Chip& chip) {
  const Sizes& shape = type.shape;
  if (chip.sublanes == 1 || type.elements() == 0) return type.bytes();
  if (shape.size() < 2) return static_cast<double>(round_up(type.elements(), chip.lanes) * byte_width(type.dtype));
  return type.bytes() * padded(shape.back(), shape[shape.size() - 2], chip);
}

double compact_bytes(const ArrayType& type, const Chip& chip) {
  double least = tiled_bytes(type, chip);
  for (size_t minor = 0; least > 0 && minor < type.shape.size(); ++minor) {
    for (size_t second = 0; second < type.shape.size(); ++second) {
      if (minor != second) least = std::min(least, type.bytes() * padded(type.shape[minor], type.shape[second], chip));
    }
  }
  return least;
}

}  // namespace shardwright
