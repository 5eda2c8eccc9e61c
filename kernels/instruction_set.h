// Compiling one function for several instruction sets, so that a build runs on any processor of its architecture.
#pragma once

namespace shardwright {

/// A processor that has one has those before it.
enum class InstructionSet { Baseline, Avx2, Avx512 };

#ifdef __x86_64__
#define SHARDWRIGHT_AVX2 gnu::target("avx2,fma")
#define SHARDWRIGHT_AVX512 gnu::target("avx2,fma,avx512f")
inline InstructionSet best_instruction_set() {
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return InstructionSet::Baseline;
  return __builtin_cpu_supports("avx512f") ? InstructionSet::Avx512 : InstructionSet::Avx2;
}
#else
#define SHARDWRIGHT_AVX2
#define SHARDWRIGHT_AVX512
inline InstructionSet best_instruction_set() { return InstructionSet::Baseline; }
#endif

/// For a function that `run_with` is given, and for all that it calls in its loops.
#define SHARDWRIGHT_IN_KERNEL [[gnu::always_inline]] inline

template <auto Function, typename... Arguments>
[[SHARDWRIGHT_AVX2]] void run_with_avx2(const Arguments&... arguments) {
  Function(arguments...);
}

template <auto Function, typename... Arguments>
[[SHARDWRIGHT_AVX512]] void run_with_avx512(const Arguments&... arguments) {
  Function(arguments...);
}

/// For work that waits for memory, and so gains nothing from vectors wider than AVX2's.
template <auto Function, typename... Arguments>
void run_with(InstructionSet set, const Arguments&... arguments) {
  set == InstructionSet::Baseline ? Function(arguments...) : run_with_avx2<Function>(arguments...);
}

}  // namespace shardwright
