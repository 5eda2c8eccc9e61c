"""Times cached eager ops beside the same in JAX, in turns. Tensors are small, so the time is that of dispatch."""

import argparse
import json
import os
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ["JAX_PLATFORMS"] = "cpu"

import jax
import jax.numpy as jnp

CALLS = 20_000


def jax_ops() -> dict[str, Callable[[], Any]]:
    """Those of eager_ops.cpp."""
    x = jnp.full((16, 16), 0.5)
    table = jnp.ones((100_000, 16))
    ids = jnp.full(64, 7)
    fused = jax.jit(lambda a: jnp.tanh(a @ a + a))
    return {
        "add": lambda: jnp.add(x, x),
        "times a number": lambda: jnp.multiply(x, 2.0),
        "matmul": lambda: jnp.matmul(x, x),
        "sum over an axis": lambda: jnp.sum(x, axis=1),
        "lookup": lambda: jnp.take(table, ids, axis=0),
        "a jitted function": lambda: fused(x),
    }


def seconds_of(call: Callable[[], Any]) -> float:
    call().block_until_ready()
    start = time.perf_counter()
    for _ in range(CALLS - 1):
        call()
    call().block_until_ready()
    return (time.perf_counter() - start) / CALLS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, default=Path("build/bin/shardwright_eager_benchmark"))
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()

    ops = jax_ops()
    ours, theirs = [], []
    for _ in range(arguments.repeats):
        ours.append(json.loads(subprocess.check_output([arguments.binary, str(CALLS)])))
        theirs.append({name: seconds_of(call) for name, call in ops.items()})

    print(
        f"Run on one CPU device beside JAX {jax.__version__}: medians of {arguments.repeats} runs of {CALLS:,} calls."
    )
    print("\n| op | Shardwright | JAX | ratio | at most 1× |\n|---|---|---|---|---|")
    for name in ops:
        own, peer = (statistics.median(run[name] for run in runs) * 1e6 for runs in (ours, theirs))
        print(f"| {name} | {own:.1f} µs | {peer:.1f} µs | {own / peer:.2f}× | {'met' if own <= peer else 'MISSED'} |")


if __name__ == "__main__":
    main()
