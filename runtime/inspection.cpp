#include "runtime/inspection.h"

#include <algorithm>

#include "codegen/stablehlo.h"
#include "runtime/protobuf.h"
#include "shardwright/error.h"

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

}  // namespace

Inspection inspect_executable(const Plugin& plugin, PJRT_Executable* executable, const std::vector<Sizes>& arenas) {
  Inspection found{plugin.memory_of(executable)};
  try {
    read_module(optimized_module(plugin, executable), arenas, found);
  } catch (const Error&) {
    return {found.memory};
  }
  found.was_read = true;
  return found;
}

}  // namespace shardwright
