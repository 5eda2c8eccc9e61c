#include "codegen/compilation.h"

#include "codegen/stablehlo.h"
#include "parallel/passes/ordering.h"
#include "parallel/tables/exchanges/sparsecore/portable.h"
#include "support/fail.h"

namespace shardwright {

std::string text_for_backend(const Compilation& compilation, const std::string& name, Platform platform, int64_t room) {
  const Program& emitted = compilation.partitioned.program(name).program;
  const std::string& text = compilation.stablehlo.at(name);
  const bool changes_calls = uses_sparsecore(emitted) && (platform != Platform::Tpu || room > 1);
  if (!changes_calls && platform != Platform::Cpu) return text;
  if (text != print_stablehlo(emitted)) {
    if (!changes_calls) return text;
    bad_input(name + ".mlir",
              "it has been changed since it was compiled, so its SparseCore calls cannot be replaced; compile the "
              "model again");
  }
  Program program = with_limits(
      emitted, [&](PartitionLimits limits) { return PartitionLimits{room * limits.ids, room * limits.distinct}; });
  if (changes_calls && platform != Platform::Tpu) program = with_portable_calls(std::move(program));
  if (platform == Platform::Cpu) program = with_ordered_collectives(std::move(program));
  return print_stablehlo(program);
}

std::string sparsecore_remark(const Compilation& compilation, Platform platform) {
  if (!compilation.layout().uses_sparsecore()) return "";
  return platform == Platform::Tpu ? fmt::format(", with SparseCore ({} by us)", kSparseCoreCaveat)
                                   : ", with portable ops in the place of SparseCore";
}

Compilation emit(Model model, Step step, Partitioned partitioned, Provenance provenance) {
  Compilation compilation{std::move(model), std::move(step), std::move(partitioned), std::move(provenance)};
  for (const SizedProgram& sized : compilation.partitioned.programs)
    compilation.stablehlo[sized.program.name] = print_stablehlo(sized.program);
  return compilation;
}

}  // namespace shardwright
