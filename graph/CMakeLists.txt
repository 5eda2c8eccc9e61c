shardwright_part(graph
  SOURCES
    autodiff.cpp expr.cpp graph.cpp initializer.cpp model.cpp pin.cpp source.cpp step.cpp ties.cpp type.cpp
    analysis/conversions.cpp analysis/host_ids.cpp analysis/input_uses.cpp analysis/live_rows.cpp
    analysis/prune.cpp
    layers/attention.cpp layers/attribute.cpp layers/blocks.cpp layers/dense.cpp layers/einsum.cpp layers/embeddings.cpp
    layers/indexing.cpp layers/integers.cpp layers/interactions.cpp layers/layer.cpp layers/losses.cpp layers/math.cpp
    layers/normalization.cpp layers/ordering.cpp layers/reductions.cpp layers/retrieval.cpp layers/sampling.cpp
    layers/sequences.cpp layers/shapes.cpp layers/sources.cpp layers/windows.cpp
    loading/declarations.cpp loading/keyed.cpp loading/load.cpp loading/nodes.cpp loading/warnings.cpp
    ops/contractions.cpp ops/elementwise.cpp ops/indexing.cpp ops/leaves.cpp ops/lookups.cpp ops/movement.cpp
    ops/plain_lookup.cpp ops/primitive.cpp ops/rows.cpp ops/scans.cpp
    optimizers/optimizer.cpp optimizers/optimizer_choice.cpp optimizers/rate.cpp optimizers/update.cpp
    reference/evaluate.cpp reference/key_dictionary.cpp reference/reference.cpp
  USES support
  PRIVATE $<BUILD_INTERFACE:Boost::headers>)
