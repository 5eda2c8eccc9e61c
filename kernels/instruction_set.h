// Compiling one function for several instruction sets, so that a build runs on any processor of its architecture.
#pragma once

namespace shardwright {

enum class InstructionSet { Baseline, Avx2 };

#ifdef __x86_64__
#define SHARDWRIGHT_AVX2 gnu::target("avx2")
inline InstructionSet best_instruction_set() {
  return __builtin_cpu_supports("avx2") ? InstructionSet::Avx2 : InstructionSet::Baseline;
}
#else
#define SHARDWRIGHT_AVX2
inline InstructionSet best_instruction_set() { return InstructionSet::Baseline; }
#endif

/// For a function that `run_with` is given, and for all that it calls in its loops.
#define SHARDWRIGHT_IN_KERNEL [[gnu::always_inline]] inline

template <auto Function, typename... Arguments>
[[SHARDWRIGHT_AVX2]] void run_with_avx2(const Arguments&... arguments) {
  Function(arguments...);
}

template <auto Function, typename... Arguments>
void run_with(InstructionSet set, const Arguments&... arguments) {
  set == InstructionSet::Avx2 ? run_with_avx2<Function>(arguments...) : Function(arguments...);
}

}  // namespace shardwright
