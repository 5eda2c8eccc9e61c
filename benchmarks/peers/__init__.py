"""Training steps in JAX, TorchRec and PyTorch, built from a Shardwright model file, to time Shardwright against."""

import os

PLATFORM_VARIABLE = "PEER_PLATFORM"
PLATFORM = os.environ.get(PLATFORM_VARIABLE, "cpu")
"""Where a peer runs: "cpu" or "cuda"."""
