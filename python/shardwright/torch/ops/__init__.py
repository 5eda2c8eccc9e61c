"""One small function for each of PyTorch's ops that we carry over. Importing a module enters its ops in the table."""

from shardwright.torch.ops import (  # noqa: F401
    derived,
    elementwise,
    indexing,
    layers,
    lookups,
    losses,
    masks,
    recurrent,
    reductions,
    sampling,
    shapes,
    sources,
)
