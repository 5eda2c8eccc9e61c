#include "runtime/inspection.h"

#include <algorithm>

#include "codegen/stablehlo.h"
#include "shardwright/error.h"
#include "support/protobuf.h"

namespace shardwright {
namespace {

/// A serialized `HloModuleProto`.
std::string optimized_module(const Plugin& plugin, PJRT_Executable* executable) {
  PJRT_Program program{.struct_size = PJRT_Program_STRUCT_SIZE};
  SHARDWRIGHT_PJRT(plugin, Executable_OptimizedProgram, .executable = executable, .program = &program);
  std::string code(program.code_size, '\0');
  program.code = code.data();
  SHARDWRIGHT_PJRT(plugin, Executable_OptimizedProgram, .executable = executable, .program = &program);
  return std::string_view(program.format, program.format_size) == "hlo_with_config"
             ? std::string(protobuf::one_of(code, 1))
             : code;
}

void read_module(const std::string& module, const std::vector<Sizes>& arenas, Inspection& found) {
  using protobuf::all_of, protobuf::one_of;
  // From XLA's hlo.proto and xla_data.proto.
  enum Fields { Computations = 3, Instructions = 2, Kind = 2, Shape = 3, Metadata = 7, Dimensions = 3, Location = 2 };
  for (const std::string_view computation : all_of(module, Computations)) {
    for (const std::string_view instruction : all_of(computation, Instructions)) {
      const std::string_view kind = one_of(instruction, Kind);
      if (kind == "while" && one_of(one_of(instruction, Metadata), Location).ends_with(kScatterMark))
        ++found.serial_scatters;
      if (kind != "copy" && kind != "copy-done" && kind != "transpose") continue;
      Sizes shape = protobuf::unpack(one_of(one_of(instruction, Shape), Dimensions));
      std::erase(shape, 1);
      const auto has_that_shape = [&](Sizes arena) {
        std::erase(arena, 1);
        return std::ranges::is_permutation(arena, shape);
      };
      if (std::ranges::any_of(arenas, has_that_shape)) ++found.arena_copies;
    }
  }
}

/// Goes through the schedule of each computation.
void read_schedule(const std::string& module, Inspection& found) {
  using protobuf::all_of, protobuf::one_of;
  enum Fields { Computations = 3, Schedule = 7, Sequences = 1, Key = 1, Sequence = 2, Order = 1, ComputationId = 5 };
  enum OfInstructions { Instructions = 2, Kind = 2, CallTarget = 28, Id = 35, Operands = 36 };
  std::map<int64_t, std::string_view> computations;
  for (const std::string_view each : all_of(module, Computations))
    computations[protobuf::number_of(each, ComputationId)] = each;
  // An id's upper half is its computation's, where it has one.
  const auto local = [](int64_t id) { return id & 0xffffffff; };
  for (const std::string_view entry : all_of(one_of(module, Schedule), Sequences)) {
    std::map<int64_t, std::string_view> instructions;
    for (const std::string_view each : all_of(computations[protobuf::number_of(entry, Key)], Instructions))
      instructions[local(protobuf::number_of(each, Id))] = each;
    std::map<int64_t, int64_t> matmuls_before;
    int64_t matmuls = 0;
    for (const int64_t id : protobuf::unpack(one_of(one_of(entry, Sequence), Order))) {
      const std::string_view instruction = instructions[local(id)], kind = one_of(instruction, Kind);
      matmuls_before[local(id)] = matmuls += one_of(instruction, CallTarget).starts_with("__cublas") ? 1 : 0;
      if (!kind.ends_with("-done") || kind == "copy-done") continue;
      ++found.asynchronous_collectives;
      const Sizes starts = protobuf::unpack(one_of(instruction, Operands));
      if (!starts.empty() && matmuls_before[local(starts[0])] < matmuls) ++found.overlapped_collectives;
    }
  }
}

}  // namespace

Inspection inspect_executable(const Plugin& plugin, PJRT_Executable* executable, const std::vector<Sizes>& arenas) {
  Inspection found{plugin.memory_of(executable)};
  try {
    const std::string module = optimized_module(plugin, executable);
    read_module(module, arenas, found);
    read_schedule(module, found);
  } catch (const Error&) {
    return {found.memory};
  }
  found.was_read = true;
  return found;
}

}  // namespace shardwright
