#include "parallel/ir/opcode.h"

#include <array>
#include <utility>

namespace shardwright {
namespace {

enum class Family { Elementwise, Comparison, Collective, Other };

struct OpcodeEntry {
  std::string_view name;
  Family family;
};

constexpr auto kOpcodes = [] {
  using enum Opcode;
  std::array<OpcodeEntry, 55> table{};
  const auto add = [&](Family family, std::initializer_list<std::pair<Opcode, std::string_view>> members) {
    for (const auto& [opcode, name] : members) table.at(static_cast<size_t>(opcode)) = {name, family};
  };
  // clang-format off
  add(Family::Elementwise, {{Add, "add"}, {Subtract, "subtract"}, {Multiply, "multiply"}, {Divide, "divide"},
      {Remainder, "remainder"}, {Power, "power"}, {Maximum, "maximum"}, {Minimum, "minimum"}, {And, "and"},
      {Or, "or"}, {Xor, "xor"}, {ShiftRight, "shift_right_logical"}, {Negate, "negate"}, {Abs, "abs"}, {Sign, "sign"},
      {Floor, "floor"}, {Sqrt, "sqrt"}, {Exp, "exponential"}, {Expm1, "exponential_minus_one"}, {Log, "log"},
      {Log1p, "log_plus_one"}, {Logistic, "logistic"}, {Tanh, "tanh"}, {Sine, "sine"}, {Cosine, "cosine"},
      {Select, "select"}, {Clamp, "clamp"}, {Bitcast, "bitcast_convert"}, {Convert, "convert"}});
  add(Family::Comparison, {{Equal, "compare"}, {NotEqual, "compare"}, {Less, "compare"}, {LessEqual, "compare"}});
  add(Family::Collective, {{AllReduce, "all_reduce"}, {ReduceScatter, "reduce_scatter"}, {AllGather, "all_gather"},
      {AllToAll, "all_to_all"}});
  add(Family::Other, {{Constant, "constant"}, {Iota, "iota"}, {Broadcast, "broadcast_in_dim"}, {Reshape, "reshape"},
      {Transpose, "transpose"}, {Slice, "slice"}, {Concatenate, "concatenate"}, {DynamicSlice, "dynamic_slice"},
      {DynamicUpdateSlice, "dynamic_update_slice"}, {Gather, "gather"}, {Scatter, "scatter"}, {Reduce, "reduce"},
      {CumulativeSum, "reduce_window"}, {Dot, "dot_general"}, {Sort, "sort"}, {While, "while"},
      {Composite, "custom_call"}, {Kernel, "custom_call"}});
  // clang-format on
  return table;
}();

const OpcodeEntry& entry_of(Opcode opcode) { return kOpcodes.at(static_cast<size_t>(opcode)); }

}  // namespace

std::string_view stablehlo_name(Opcode opcode) { return entry_of(opcode).name; }
bool is_elementwise(Opcode opcode) { return entry_of(opcode).family == Family::Elementwise || is_comparison(opcode); }
bool is_comparison(Opcode opcode) { return entry_of(opcode).family == Family::Comparison; }
bool is_collective(Opcode opcode) { return entry_of(opcode).family == Family::Collective; }

}  // namespace shardwright
