#include "codegen/compilation.h"

#include "codegen/stablehlo.h"
#include "parallel/sparsecore/portable.h"
#include "support/fail.h"

namespace shardwright {

std::string text_for_backend(const Compilation& compilation, const std::string& name, bool has_sparsecore,
                             int64_t room) {
  const Program& program = compilation.partitioned.program(name).program;
  const std::string& text = compilation.stablehlo.at(name);
  if (!uses_sparsecore(program) || (has_sparsecore && room == 1)) return text;
  if (text != print_stablehlo(program))
    bad_input(name + ".mlir",
              "it has been changed since it was compiled, so its SparseCore calls cannot be replaced; compile the "
              "model again");
  Program larger = with_limits(
      program, [&](PartitionLimits limits) { return PartitionLimits{room * limits.ids, room * limits.distinct}; });
  return print_stablehlo(has_sparsecore ? larger : with_portable_calls(larger));
}

Compilation emit(Model model, Step step, Partitioned partitioned, Provenance provenance) {
  Compilation compilation{std::move(model), std::move(step), std::move(partitioned), std::move(provenance)};
  for (const SizedProgram& sized : compilation.partitioned.programs)
    compilation.stablehlo[sized.program.name] = print_stablehlo(sized.program);
  return compilation;
}

}  // namespace shardwright
