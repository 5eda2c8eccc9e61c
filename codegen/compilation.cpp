#include "codegen/compilation.h"

#include "codegen/stablehlo.h"

namespace shardwright {

Compilation emit(Model model, Step step, Partitioned partitioned) {
  Compilation compilation{std::move(model), std::move(step), std::move(partitioned), {}};
  for (const PricedProgram& priced : compilation.partitioned.programs)
    compilation.stablehlo[priced.program.name] = print_stablehlo(priced.program);
  return compilation;
}

}  // namespace shardwright
