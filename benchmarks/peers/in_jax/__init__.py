"""A training step in JAX, in four styles.

Importing this package confines JAX to the peers' platform, which must happen before JAX itself is imported.
"""

import os

from benchmarks.peers import PLATFORM

os.environ["JAX_PLATFORMS"] = PLATFORM
# A GPU's float32 matmuls would otherwise keep only 10 bits of their operands.
os.environ["JAX_DEFAULT_MATMUL_PRECISION"] = "highest"
os.environ.pop("TPU_LIBRARY_PATH", None)
# On a busy machine, collectives outlast the default timeout and abort the process.
os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} --xla_cpu_collective_call_terminate_timeout_seconds=600"
