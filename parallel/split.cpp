#include "parallel/split.h"

#include <fmt/format.h>

#include <algorithm>

#include "parallel/fusion.h"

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

Program with_results(Program program, std::string name, std::initializer_list<Role> roles) {
  program.name = std::move(name);
  keep_ports(program.results, program.body.results,
             [&](const Port& port, ValueId /*id*/) { return std::ranges::count(roles, port.role) > 0; });
  remove_dead_code(program);
  return program;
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
void pass_on(ValueId id, int64_t index, Program& from, Program& to) {
  ArrayType type = from.types[id];
  ValueId sent = id;
  ValueId received = id;
  if (type.shape.empty()) {
    type.shape = {1};
    sent = static_cast<ValueId>(from.types.size());
    received = static_cast<ValueId>(to.types.size());
    from.types.push_back(type);
    to.types.push_back(type);
    from.body.instructions.push_back({Opcode::Reshape, {id}, {sent}});
    to.body.instructions.insert(to.body.instructions.begin(), {Opcode::Reshape, {received}, {id}});
  }
  const Port port{Role::Route, fmt::format("route{}", index), type,
                  Sharding::by_device(std::ssize(type.shape), from.mesh), index};
  from.results.push_back(port);
  from.body.results.push_back(sent);
  to.arguments.push_back(port);
  to.body.arguments.push_back(received);
}

}  // namespace

std::pair<Program, Program> split_at_gradients(const Program& whole) {
  Program lookup = with_results(whole, "lookup", {Role::Output, Role::OutOfRange});
  Program update = with_results(whole, "update", {Role::State});

  const std::vector<bool> stored = find_stored(whole);
  std::vector<bool> at_hand(whole.types.size());
  for (size_t i = 0; i < whole.arguments.size(); ++i)
    at_hand[whole.body.arguments[i]] = whole.arguments[i].role == Role::Input;
  for (const Instruction& instruction : lookup.body.instructions) {
    for (const ValueId id : instruction.results) at_hand[id] = stored[instruction.results[0]];
  }

  const std::vector<bool> used = prune(update, at_hand);
  int64_t passed = 0;
  for (ValueId id = 0; id < std::ssize(used); ++id) {
    if (used[id] && at_hand[id]) pass_on(id, passed++, lookup, update);
  }
  prune(lookup, std::vector<bool>(lookup.types.size()));
  return {std::move(lookup), std::move(update)};
}

}  // namespace shardwright
