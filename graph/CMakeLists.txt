shardwright_part(graph
  SOURCES
    autodiff.cpp declarations.cpp evaluate.cpp expr.cpp graph.cpp initializer.cpp load.cpp model.cpp optimizer.cpp
    pin.cpp reference.cpp step.cpp ties.cpp type.cpp
    layers/dense.cpp layers/embeddings.cpp layers/layer.cpp layers/tensors.cpp
    ops/contractions.cpp ops/elementwise.cpp ops/leaves.cpp ops/lookups.cpp ops/movement.cpp ops/plain_lookup.cpp
    ops/primitive.cpp
  USES support
  PRIVATE Boost::headers)
