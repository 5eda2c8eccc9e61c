#include "codegen/compilation.h"

#include "codegen/stablehlo.h"

namespace shardwright {

Compilation emit(Model model, Step step, Partitioned partitioned, Provenance provenance) {
  Compilation compilation{std::move(model), std::move(step), std::move(partitioned), std::move(provenance)};
  for (const SizedProgram& sized : compilation.partitioned.programs)
    compilation.stablehlo[sized.program.name] = print_stablehlo(sized.program);
  return compilation;
}

}  // namespace shardwright
