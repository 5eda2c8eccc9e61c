// Any plan that the search could return, and not only a good one.
#pragma once

#include "codegen/compilation.h"
#include "parallel/tables/exchanges/sparsecore/stack.h"
#include "tests/runtime/random_model.h"

namespace shardwright {

/// A legal one: exchanges, a mesh, and a strategy for each dense op.
Plan random_plan(const Model& model, const Step& step, const Cluster& cluster, std::uint64_t seed);

/// The model of `random_case(seed)` under such a plan.
Compilation random_compilation(std::uint64_t seed, const Refusals& refuses = {}, bool sparsecore = false);

/// The same as a GPU is given it, with the small lines and rounds that were drawn.
Compilation random_gpu_compilation(std::uint64_t seed);
/// The same with every table that may be so keyed, in host memory with the least cache, or both.
Compilation random_indexed_compilation(std::uint64_t seed);
/// With micro-batches, recomputation, or both.
Compilation with_random_savings(const Compilation& compilation, std::uint64_t seed);
/// For a built-in chip, at a batch whose temporaries outweigh the state.
Compilation large_random_compilation(std::uint64_t seed, const std::string& chip);

inline const SparseCoreStack& stack_of(const Port& port) { return dynamic_cast<const SparseCoreStack&>(*port.staging); }

/// With those limits for all partitions on SparseCore.
Compilation limited_to(Compilation compilation, PartitionLimits limits);

}  // namespace shardwright
