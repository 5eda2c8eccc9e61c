#include <algorithm>
#include <set>

#include "codegen/compilation.h"
#include "codegen/lint.h"
#include "run/common.h"
#include "runtime/client.h"
#include "runtime/tpu_compiler.h"

namespace shardwright {

namespace {

/// Their shapes. Small replicated tables are read whole on purpose.
std::vector<Sizes> large_arenas(const Compilation& compilation) {
  const Layout& layout = compilation.layout();
  std::set<int64_t> read_whole;
  for (const Group& group : layout.groups) {
    if (group.traits().reads_whole) read_whole.insert(group.arena);
  }
  std::vector<Sizes> shapes;
  for (const StateBuffer& buffer : layout.buffers) {
    const bool is_large = ArrayType{buffer.dtype, buffer.shape}.bytes() > compilation.plan().cluster.chip.block_bytes();
    if (buffer.arena && !read_whole.contains(*buffer.arena) && is_large) shapes.push_back(buffer.shape);
  }
  return shapes;
}

void lint_programs(const Compilation& compilation, CheckResult& result) {
  const Chip& chip = compilation.plan().cluster.chip;
  for (ProgramCheck& program : result.programs) {
    const std::string& text = compilation.stablehlo.at(program.name);
    if (!is_whole_program(text)) program.failure = "it is not a whole program; compile the model again";
    for (const auto& [line, op, refusal] : lint_stablehlo(text, chip.refuses))
      program.refused_ops.push_back(fmt::format("line {}: {}, but {} refuses {}", line, quote(op), chip.name, refusal));
    if (program.refused_ops.empty()) continue;
    program.failure = fmt::format("{} ({} in all); compile the model again for this chip", program.refused_ops[0],
                                  counted(std::ssize(program.refused_ops), "finding"));
  }
}

void compile_programs(const Compilation& compilation, const CheckOptions& options, CheckResult& result) {
  const Cluster& cluster = compilation.plan().cluster;
  const Backend backend = find_backend(options.backend, cluster);
  std::optional<Client> client;
  if (backend.platform == Platform::Tpu) {
    if (cluster.chip.topology.empty())
      bad_input("--backend", "{} is not a TPU slice; compile the model for one, such as v5e:2x4", cluster.name());
    result.compiler = "Google's TPU compiler for " + cluster.name();
  } else {
    result.compiler = "XLA for " + client.emplace(backend).open(cluster.devices());
  }
  const Target target = client ? target_of(client->traits()) : target_for(Platform::Tpu);
  result.compiler += remark_on(compilation, target);

  const std::vector<Sizes> arenas = large_arenas(compilation);
  for (ProgramCheck& program : result.programs) {
    tell(options.on_message, fmt::format("Compiling {}.mlir with {}.", program.name, result.compiler));
    try {
      const std::string text = text_for(compilation, program.name, target);
      const auto [memory, was_read, copies, scatters] =
          client ? client->inspect(client->compile(text), arenas) : compile_for_tpu(backend, cluster, text, arenas);
      if (!was_read)
        tell(options.on_message, "The back end does not show its optimized program, so that was not read.");
      program.arena_copies = copies;
      program.serial_scatters = scatters;
      program.compiler_bytes = memory.total();
      program.aliased_bytes = memory.aliased;
      program.temporary_bytes = memory.temporaries;
      if (memory.total() > result.capacity_bytes) {
        program.failure = fmt::format("it needs {}, and a device has {}", format_bytes(memory.total()),
                                      format_bytes(result.capacity_bytes));
      }
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::Backend) throw;
      program.failure = error.message();
    }
  }
}

}  // namespace

CheckResult check(const Compiled& compiled, const CheckOptions& options) {
  const Compilation& compilation = compiled.internals();
  const Cluster& cluster = compilation.plan().cluster;
  CheckResult result{.capacity_bytes = cluster.memory_bytes(), .linted = cluster.chip.refuses.any()};
  for (const SizedProgram& sized : compilation.partitioned.programs)
    result.programs.push_back({sized.program.name, sized.memory.total()});
  if (result.linted) lint_programs(compilation, result);
  if (!result.linted || !options.backend.empty() || !cluster.chip.backend.empty())
    compile_programs(compilation, options, result);
  result.ok = std::ranges::all_of(result.programs, &std::string::empty, &ProgramCheck::failure);
  return result;
}

}  // namespace shardwright
