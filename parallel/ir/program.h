// The per-device program: SSA with regions, close to StableHLO. Every device runs the same one on its own data.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "graph/analysis/host_ids.h"
#include "graph/cause.h"
#include "parallel/ir/opcode.h"
#include "parallel/ir/sharding.h"
#include "parallel/target/dialect.h"

namespace shardwright {

struct ArrayType {
  DType dtype = DType::Float32;
  Sizes shape;

  int64_t elements() const { return product(shape); }
  double bytes() const { return static_cast<double>(elements()) * static_cast<double>(byte_width(dtype)); }
  bool operator==(const ArrayType&) const = default;
};

enum class Reduction { Sum, Max, Min, Replace };

using ValueId = std::int32_t;

class Composite;
class Staging;

namespace details {

/// A float's bits, or an integer. One element stands for all.
struct Literal {
  Sizes elements;
};
/// The axis of Iota, Concatenate and Gather; Broadcast's axes; Transpose's permutation; Slice's starts.
/// A Gather with two axes reads windows, and a Scatter whose indices are pairs writes them.
struct Axes {
  Sizes axes;
};
struct Reduce {
  Reduction reduction;
  Sizes axes;
};
/// Along the first axis. Indices that are out of bounds are dropped.
struct Scatter {
  Reduction reduction;
  bool sorted = false;
  bool unique = false;
};
/// The result has the batch axes, then the left's others, then the right's.
struct Dot {
  Sizes left_batch;
  Sizes right_batch;
  Sizes left_inner;
  Sizes right_inner;
  Precision precision = Precision::Float32;
  bool rounds_result = false;  ///< To bfloat16, in which an accelerator then stores it.
};
/// Along the last axis and ascending, by the first `keys` operands in turn.
struct Sort {
  int64_t keys;
  bool stable;
};
struct Loop {
  double expected_trips;
};
/// ReduceScatter and AllToAll cut along `split`, and AllGather and AllToAll join along `joined`.
struct Collective {
  Sizes mesh_axes;
  Reduction reduction = Reduction::Sum;
  int64_t joined = 0;
  int64_t split = 0;
};
/// One of our own, for CPU devices.
struct Kernel {
  std::string_view name;
  size_t in_place = 0;  ///< So many of its first results take over the memory of its first operands.
  std::map<std::string, int64_t> attributes = {};
  bool together = false;  ///< All devices make the call together, and it sees the arrays of each.
};

}  // namespace details

using Details =
    std::variant<std::monostate, details::Literal, details::Axes, details::Reduce, details::Scatter, details::Dot,
                 details::Sort, details::Loop, details::Collective, details::Kernel, std::shared_ptr<const Composite>>;

struct Instruction;

/// It may also use the values of the regions around it.
struct Region {
  std::vector<ValueId> arguments;
  std::vector<Instruction> instructions;
  std::vector<ValueId> results;
};

/// A faster way to some values, for a target that has our kernels. It is neither printed nor priced, but it keeps its
/// operands alive.
struct Shortcut {
  std::vector<ValueId> replaced;  ///< One for each result of `region`.
  Region region;
  std::vector<ValueId> operands;  ///< What `region` uses from around it.
};

struct Instruction {
  Opcode opcode;
  std::vector<ValueId> operands;
  std::vector<ValueId> results;
  Details details;
  std::vector<Region> regions;  ///< A loop's condition and body.
  Cause cause;
  std::shared_ptr<const Shortcut> shortcut = {};  ///< To some of its results.

  template <typename T>
  const T& get() const {
    return std::get<T>(details);
  }
  const Composite& composite() const { return *get<std::shared_ptr<const Composite>>(); }
};

enum class Role {
  State,        ///< `Layout::buffers[index]`. An argument and a result of one index share their memory.
  Constant,     ///< `device_constants(...)[index]`.
  Step,         ///< The number of finished updates.
  Seed,         ///< Its low and high 32 bits.
  Rate,         ///< `Model::rates`.
  LiveRows,     ///< For each of `tables_of_items`, its first live row and the one after its last.
  SampleCount,  ///< The real samples in the global batch.
  Input,        ///< The model's inputs of one dtype, side by side: [samples, columns].
  Loss,
  Output,           ///< `Model::outputs[index]`.
  OutOfRange,       ///< The entries that this device found out of range.
  Rounds,           ///< For each group, the rounds of its lookups and of its update.
  Gradient,         ///< Of `Model::outputs[index]`.
  Route,            ///< What `lookup` passes on to `update`, under one index.
  Staged,           ///< The buffer with that index of the port's `Staging`.
  DeviceRows,       ///< The port's `ids` side by side, as rows on the devices. Its index is 1 if the step trains.
  Swapped,          ///< Rows on their way to or from the host, as `SwapPorts` numbers them.
  AllowOutOfRange,  ///< 1 if a step may go on with entries out of range, and else 0.
  Applied,          ///< 1 if the state was updated, and 0 if it is as it was.
  /// The `Step` of the step after this one, or -1 if this one was not applied. A step that is given -1 changes nothing,
  /// so it can be queued before the verdict on this one is known.
  NextStep,
};

std::string to_string(Role role);

/// One input's place in a prepared buffer.
struct InputColumns {
  int64_t input;
  int64_t start;
  int64_t width;
};

/// An argument or a result.
struct Port {
  Role role;
  std::string name;
  ArrayType type;  ///< On one device.
  Sharding sharding;
  int64_t index = 0;
  std::vector<InputColumns> columns = {};
  std::shared_ptr<const Staging> staging = {};
  /// Unless it is 0, the rows lie one after another in tiles of that many elements, and not in the chip's usual tiles.
  int64_t row_tile = 0;
  std::vector<TableIds> ids = {};

  /// That, in XLA's notation.
  std::string layout() const { return "{1,0:T(" + std::to_string(row_tile) + ")}"; }
};

struct Program {
  std::string name;
  Mesh mesh;
  std::deque<ArrayType> types;  ///< By `ValueId`. References to them last while it grows.
  Region body;
  std::vector<Port> arguments;
  std::vector<Port> results;
  Dialect dialect = {};
};

/// The values from outside that an instruction needs: its operands, and whatever its regions and its shortcut use.
std::vector<ValueId> values_used(const Instruction& instruction);

void remove_dead_code(Program& program);

/// Calls `visit` for every instruction, with the number of times that it is expected to run.
void for_each_instruction(const Region& region, const std::function<void(const Instruction&, double)>& visit,
                          double times = 1);

struct CollectiveUse {
  Opcode opcode;
  Sizes mesh_axes;
  ArrayType operand;  ///< On one device.
  double bytes;
  double times;  ///< Expected, in one run of the program.
  Cause cause;
};

/// With those that happen inside composites.
std::vector<CollectiveUse> list_collectives(const Program& program, const Instruction& instruction);
std::vector<CollectiveUse> list_collectives(const Program& program);

}  // namespace shardwright
