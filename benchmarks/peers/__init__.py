"""DLRM's training step written in JAX, in two styles, to time Shardwright against.

Importing this package confines JAX to CPU devices, which must happen before JAX itself is imported.
"""

import os

from benchmarks.workload import DEVICES

os.environ["JAX_PLATFORMS"] = "cpu"
os.environ.pop("TPU_LIBRARY_PATH", None)
# On a busy machine, collectives outlast the default timeout and abort the process.
os.environ["XLA_FLAGS"] = " ".join(
    [
        os.environ.get("XLA_FLAGS", ""),
        f"--xla_force_host_platform_device_count={DEVICES}",
        "--xla_cpu_collective_call_terminate_timeout_seconds=600",
    ]
).strip()
