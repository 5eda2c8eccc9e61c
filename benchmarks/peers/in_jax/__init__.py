"""A training step in JAX, in four styles.

Importing this package confines JAX to CPU devices, which must happen before JAX itself is imported.
"""

import os

os.environ["JAX_PLATFORMS"] = "cpu"
os.environ.pop("TPU_LIBRARY_PATH", None)
# On a busy machine, collectives outlast the default timeout and abort the process.
os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} --xla_cpu_collective_call_terminate_timeout_seconds=600"
