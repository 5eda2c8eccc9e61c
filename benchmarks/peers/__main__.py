"""Trains DLRM in one JAX style, and prints `losses` and `step_seconds` as `shardwright train --json` does."""

import argparse
import json
import statistics
import time
from pathlib import Path

import jax
import numpy as np
from jax.sharding import NamedSharding
from safetensors.numpy import load_file

from benchmarks.peers import gspmd, routed
from benchmarks.peers.state import REPLICATED, SPLIT, Batch, State, Step, device_mesh, place_state
from benchmarks.workload import Arrays, Dlrm


def train(model: Dlrm, step: Step, state: State, samples: Arrays, steps: int) -> tuple[list[float], list[float]]:
    """Each step's loss, and its seconds from host arrays in to step finished. Compilation is not timed."""
    mesh = device_mesh()
    split = NamedSharding(mesh, SPLIT)

    def send_batch(index: int) -> Batch:
        window = slice(index * model.batch, (index + 1) * model.batch)
        # One transfer of all ids is faster than one for each table.
        ids = np.concatenate([samples[f"ids_{i}"][window] for i in range(len(model.rows))], axis=1)
        return Batch(*jax.device_put((ids, samples["dense"][window], samples["label"][window]), split))

    result_shardings = (jax.tree.map(lambda array: array.sharding, state), NamedSharding(mesh, REPLICATED))
    compiled = jax.jit(step, donate_argnums=0, out_shardings=result_shardings).lower(state, send_batch(0)).compile()
    jax.block_until_ready(state)

    losses, seconds = [], []
    for index in range(steps):
        start = time.perf_counter()
        state, loss = jax.block_until_ready(compiled(state, send_batch(index)))
        seconds.append(time.perf_counter() - start)
        losses.append(float(loss))
    return losses, seconds


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers", description=__doc__)
    parser.add_argument("style", choices=["gspmd", "routed"])
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--weights", type=Path, required=True, help="parameters and slots that Shardwright saved")
    parser.add_argument("--data", type=Path, required=True, help="a full batch for every step")
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--chunk", type=int, default=512, help="routed: ids for each owner in a round")
    options = parser.parse_args()

    model = Dlrm.read(options.model)
    if options.style == "gspmd":
        step, place_tables = gspmd.make_step(model), gspmd.place_tables
    else:
        step, place_tables = routed.make_step(model, options.chunk), routed.place_tables
    state = place_state(model, load_file(options.weights), place_tables)
    losses, seconds = train(model, step, state, load_file(options.data), options.steps)
    print(json.dumps({"losses": losses, "step_seconds": statistics.median(seconds)}))


if __name__ == "__main__":
    main()
