shardwright_part(parallel
  SOURCES
    partition.cpp
    analysis/cost.cpp analysis/count_usage.cpp analysis/memory.cpp analysis/profile_regions.cpp analysis/timeline.cpp
    analysis/buffers/assignment.cpp analysis/buffers/dataflow.cpp analysis/buffers/fused.cpp
    analysis/buffers/liveness.cpp analysis/buffers/packing.cpp
    blocks/columns.cpp blocks/kernel_calls.cpp blocks/pooling.cpp blocks/random.cpp blocks/runs.cpp
    blocks/scanning.cpp blocks/sorting.cpp
    dense/choices.cpp dense/dense_cost.cpp dense/primitives.cpp dense/reshard.cpp dense/tensors.cpp dense/unsharded.cpp
    dense/micro_batches.cpp dense/recomputation.cpp dense/tensor_savings.cpp
    ir/builder.cpp ir/decompositions.cpp ir/fusion.cpp ir/network.cpp ir/opcode.cpp ir/program.cpp ir/sharding.cpp
    passes/column_kernels.cpp passes/matmul_kernels.cpp passes/ordering.cpp passes/prepare.cpp passes/rewriter.cpp
    passes/legalize.cpp passes/shared_collectives.cpp passes/shortcuts.cpp passes/split.cpp
    plan/arena.cpp plan/constants.cpp plan/context.cpp plan/first_layer.cpp plan/host_bytes.cpp plan/layout.cpp plan/legality.cpp
    plan/placement.cpp plan/state_bytes.cpp
    step/init.cpp step/micro_batch_loop.cpp step/step.cpp step/swap.cpp
    tables/at_owners.cpp tables/cache_model.cpp tables/demand.cpp tables/device_loads.cpp tables/group_cost.cpp tables/group_load.cpp
    tables/in_shared_memory.cpp tables/rounding.cpp
    tables/stack.cpp tables/stacked_lowering.cpp tables/table_cost.cpp tables/table_lowering.cpp tables/tiny_lookups.cpp tables/update.cpp
    tables/scans/cost.cpp tables/scans/lowering.cpp
    tables/exchanges/list.cpp
    tables/exchanges/fetch/lowering.cpp tables/exchanges/fetch/route.cpp tables/exchanges/fetch/rules.cpp
    tables/exchanges/pool/lowering.cpp tables/exchanges/pool/owner_pooling.cpp tables/exchanges/pool/pool_layout.cpp
    tables/exchanges/pool/rules.cpp
    tables/exchanges/replicated/matmul_pooling.cpp
    tables/exchanges/replicated/rules.cpp
    tables/exchanges/sparsecore/call.cpp tables/exchanges/sparsecore/lowering.cpp tables/exchanges/sparsecore/rules.cpp
    tables/exchanges/sparsecore/stack.cpp
    target/cluster.cpp target/usage.cpp
  USES graph
  PRIVATE $<BUILD_INTERFACE:Boost::headers>)

# The chip profiles are built into the library, as a list of raw strings.
file(GLOB profiles CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/configs/chips/*.json")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${profiles})
set(literals "")
foreach(profile IN LISTS profiles)
  file(READ "${profile}" text)
  string(APPEND literals "R\"json(${text})json\",\n")
endforeach()
file(CONFIGURE OUTPUT generated/chip_profiles.inc CONTENT "@literals@" @ONLY)
target_include_directories(shardwright_parallel PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/generated")
