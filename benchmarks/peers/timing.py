"""What every peer's program has in common: its flags, its timed span and its output."""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.model import Json, Model
from benchmarks.peers.arrays import Arrays, map_arrays
from benchmarks.peers.subset import require_supported

FEWEST_TIMED_STEPS = 2


def parse_options(parser: argparse.ArgumentParser) -> tuple[argparse.Namespace, Model]:
    add = parser.add_argument
    add("--model", type=Path, required=True)
    add("--weights", type=Path, required=True, help="the initial parameters, as Shardwright saves them")
    add("--data", type=Path, nargs="+", required=True, help="a run for each, with a full batch for every step")
    add("--devices", type=int, required=True)
    add("--steps", type=int, required=True, help="the most in a run")
    add("--seconds", type=float, default=float("inf"), help="a run ends once its timed steps have taken this long")
    options = parser.parse_args()
    try:
        model = Model.read(options.model)
        require_supported(model)
    except ValueError as error:
        parser.error(str(error))
    if options.devices < 1 or model.batch % options.devices:
        parser.error(f"--devices is {options.devices}, and must divide the batch of {model.batch}")
    return options, model


def read_batches(data: Path, batch: int, steps: int, part: slice = slice(None)) -> list[Arrays]:
    """That part of each step's batch, in memory."""
    samples = map_arrays(data)
    return [
        {name: array[step * batch : (step + 1) * batch][part].copy() for name, array in samples.items()}
        for step in range(steps)
    ]


def time_steps(
    step: Callable[[Arrays], float],
    batches: list[Arrays],
    budget: float,
    warm_up: int,
    mean_over_ranks: Callable[[float], float] = float,
) -> Json:
    """`losses` and `step_seconds`, as `shardwright train --json` has them, but without the time of the first steps.

    `step` takes host arrays, and returns the loss once it has finished.
    """
    losses, seconds = [], []
    for batch in batches:
        start = time.perf_counter()
        loss = step(batch)
        seconds.append(mean_over_ranks(time.perf_counter() - start))
        losses.append(mean_over_ranks(loss))
        if len(seconds) >= warm_up + FEWEST_TIMED_STEPS and sum(seconds[warm_up:]) > budget:
            break
    return {"losses": losses, "step_seconds": statistics.median(seconds[warm_up:] or seconds[-1:])}


def print_runs(runs: list[Json]) -> None:
    print(json.dumps({"runs": runs}), flush=True)
