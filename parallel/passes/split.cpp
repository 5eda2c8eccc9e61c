#include "parallel/passes/split.h"

#include <algorithm>
#include <map>
#include <set>

#include "parallel/ir/fusion.h"

namespace shardwright {
namespace {

/// Keeps the ports, each with its value, for which `keeps(port, value)` holds.
template <typename Keeps>
void keep_ports(std::vector<Port>& ports, std::vector<ValueId>& values, Keeps keeps) {
  size_t kept = 0;
  for (size_t i = 0; i < ports.size(); ++i) {
    if (!keeps(ports[i], values[i])) continue;
    std::swap(ports[kept], ports[i]);
    values[kept++] = values[i];
  }
  ports.resize(kept);
  values.resize(kept);
}

/// It still has all its instructions.
Program with_results(Program program, std::string name, std::initializer_list<Role> roles) {
  program.name = std::move(name);
  keep_ports(program.results, program.body.results,
             [&](const Port& port, ValueId /*id*/) { return contains(roles, port.role); });
  return program;
}

/// The values that a program needs for its results, and those that come with them from the same kernel.
std::vector<ValueId> values_made(Program program) {
  remove_dead_code(program);
  std::vector<ValueId> made;
  for (const Instruction& each : program.body.instructions) {
    std::ranges::copy(each.results, std::back_inserter(made));
    if (each.shortcut) std::ranges::copy(each.shortcut->replaced, std::back_inserter(made));
  }
  return made;
}

/// Drops what is not needed for the results once the `given` values are there, and returns which values are used.
std::vector<bool> prune(Program& program, const std::vector<bool>& given) {
  std::vector<bool> used(program.types.size());
  for (const ValueId id : program.body.results) used[id] = true;
  std::vector<Instruction> kept;
  for (auto each = program.body.instructions.rbegin(); each != program.body.instructions.rend(); ++each) {
    if (std::ranges::none_of(each->results, [&](ValueId id) { return used[id] && !given[id]; })) continue;
    for (const ValueId id : values_used(*each)) used[id] = true;
    kept.push_back(std::move(*each));
  }
  std::ranges::reverse(kept);
  program.body.instructions = std::move(kept);
  keep_ports(program.arguments, program.body.arguments,
             [&](const Port& /*port*/, ValueId id) { return used[id] && !given[id]; });
  return used;
}

/// A scalar travels as one element for each device.
Port route_port(ValueId id, int64_t index, const Program& program) {
  ArrayType type = program.types[id];
  if (type.shape.empty()) type.shape = {1};
  return {Role::Route, fmt::format("route{}", index), type, Sharding::by_device(std::ssize(type.shape), program.mesh),
          index};
}

void give(ValueId id, const Port& port, Program& from) {
  from.results.push_back(port);
  from.body.results.push_back(id);
  if (port.type == from.types[id]) return;
  from.body.results.back() = static_cast<ValueId>(from.types.size());
  from.types.push_back(port.type);
  from.body.instructions.push_back({Opcode::Reshape, {id}, {from.body.results.back()}});
}

void take(ValueId id, const Port& port, Program& to) {
  to.arguments.push_back(port);
  to.body.arguments.push_back(id);
  if (port.type == to.types[id]) return;
  to.body.arguments.back() = static_cast<ValueId>(to.types.size());
  to.types.push_back(port.type);
  to.body.instructions.insert(to.body.instructions.begin(), {Opcode::Reshape, {to.body.arguments.back()}, {id}});
}

/// The port of each value that is a state buffer, at any stage of its update.
std::map<ValueId, Port> find_state(const Program& whole) {
  std::map<ValueId, Port> state;
  for (size_t i = 0; i < whole.arguments.size(); ++i) {
    if (whole.arguments[i].role == Role::State) state.emplace(whole.body.arguments[i], whole.arguments[i]);
  }
  for (const Instruction& each : whole.body.instructions) {
    size_t in_place = each.opcode == Opcode::Kernel ? each.get<details::Kernel>().in_place : 0;
    if (each.opcode == Opcode::While || each.opcode == Opcode::DynamicUpdateSlice) in_place = each.results.size();
    for (size_t i = 0; i < in_place; ++i) {
      if (state.contains(each.operands[i])) state.emplace(each.results[i], state.at(each.operands[i]));
    }
  }
  for (size_t i = 0; i < whole.results.size(); ++i) {
    if (whole.results[i].role == Role::State) state.emplace(whole.body.results[i], whole.results[i]);
  }
  return state;
}

}  // namespace

std::pair<Program, Program> split_at_gradients(const Program& whole) {
  Program lookup = with_results(whole, "lookup", {Role::Output, Role::OutOfRange});
  Program update = with_results(whole, "update", {Role::State, Role::Applied});

  const std::vector<bool> stored = find_stored(whole);
  std::vector<bool> at_hand(whole.types.size());
  for (size_t i = 0; i < whole.arguments.size(); ++i)
    at_hand[whole.body.arguments[i]] = contains(std::array{Role::Input, Role::DeviceRows}, whole.arguments[i].role);
  for (const ValueId id : values_made(lookup)) at_hand[id] = stored[id];

  const std::vector<bool> used = prune(update, at_hand);
  int64_t passed = 0;
  for (ValueId id = 0; id < std::ssize(used); ++id) {
    if (!used[id] || !at_hand[id]) continue;
    const Port port = route_port(id, passed++, whole);
    give(id, port, lookup);
    take(id, port, update);
  }
  prune(lookup, std::vector<bool>(lookup.types.size()));
  return {std::move(lookup), std::move(update)};
}

std::vector<std::pair<size_t, Program>> split_by_label(const Program& whole, const std::vector<size_t>& labels) {
  const std::vector<Instruction>& instructions = whole.body.instructions;
  const std::vector<bool> stored = find_stored(whole);
  const std::map<ValueId, Port> state = find_state(whole);
  const auto port_of = [&](ValueId id) { return state.contains(id) ? state.at(id) : route_port(id, id, whole); };
  std::vector<bool> earlier(whole.types.size());
  for (const Instruction& instruction : instructions) {
    for (const ValueId id : instruction.results) earlier[id] = stored[instruction.results[0]];
  }
  std::set<ValueId> wanted(whole.body.results.begin(), whole.body.results.end());

  std::vector<std::pair<size_t, Program>> pieces;
  for (size_t end = instructions.size(); end > 0;) {
    const size_t label = labels[end - 1];
    Program piece{fmt::format("piece{}", end),
                  whole.mesh,
                  whole.types,
                  {whole.body.arguments},
                  whole.arguments,
                  {},
                  whole.dialect};
    piece.body.instructions.assign(instructions.begin(), instructions.begin() + static_cast<std::ptrdiff_t>(end));
    for (; end > 0 && labels[end - 1] == label; --end) {
      for (const ValueId id : instructions[end - 1].results) {
        earlier[id] = false;
        if (wanted.contains(id)) give(id, port_of(id), piece);
      }
    }
    if (piece.results.empty()) continue;
    std::vector<bool> given = earlier;
    given.resize(piece.types.size());
    const std::vector<bool> used = prune(piece, given);
    for (ValueId id = 0; id < std::ssize(earlier); ++id) {
      if (!used[id] || !earlier[id]) continue;
      wanted.insert(id);
      take(id, port_of(id), piece);
    }
    pieces.emplace_back(label, std::move(piece));
  }
  std::ranges::reverse(pieces);
  return pieces;
}

}  // namespace shardwright
