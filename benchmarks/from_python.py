"""Times a training step of DLRM on Criteo Kaggle on CPU devices: driven by the command, and from Python.

All three have the same compiled folder and batches. Each run has a process of its own, and they take turns, so that a
change in the machine's load falls on each. The exit status is 1 if a run fails or the losses disagree; a missed target
is only reported.
"""

import argparse
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

import shardwright as sw
from benchmarks.contenders import REPOSITORY, CommandError, Run, Shardwright
from benchmarks.model import Model
from benchmarks.results import LOSS_TOLERANCE
from benchmarks.step_time import positive
from benchmarks.workload import CRITEO_KAGGLE, write_capped, write_samples

COMMAND = "shardwright train"
DEVICES = 8
TARGET = 1.05


def with_train(folder: Path, data: Path, steps: int) -> Run:
    """From one call of `on_step` to the next, so that the way through Python counts."""
    ends: list[float] = []
    result = sw.train(sw.open_compiled(folder), data, steps=steps, on_step=lambda *_: ends.append(time.perf_counter()))
    return Run(result.losses, float(np.median(np.diff(ends))))


def with_session(folder: Path, data: Path, steps: int) -> Run:
    arrays = load_file(data)
    batch = len(arrays["label"]) // steps
    losses, seconds = [], []
    with sw.Session(sw.open_compiled(folder)) as session:
        for first in range(0, steps * batch, batch):
            start = time.perf_counter()
            losses.append(session.train({name: array[first : first + batch] for name, array in arrays.items()}))
            seconds.append(time.perf_counter() - start)
    return Run(losses, statistics.median(seconds))


def in_new_process(train: Callable[[Path, Path, int], Run], folder: Path, data: Path, steps: int) -> Run:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(train, folder, data, steps).result()


def compare(source: Path, compiled: Shardwright, steps: int, repeats: int) -> bool:
    """Prints the figures, and returns whether the losses agree."""
    data = write_samples(source, "skewed", steps)
    contenders: dict[str, Callable[[Path, int], Run]] = {
        COMMAND: compiled.train,
        "sw.train": partial(in_new_process, with_train, compiled.directory),
        "a loop over Session.train": partial(in_new_process, with_session, compiled.directory),
    }
    runs: dict[str, list[Run]] = {name: [] for name in contenders}
    for _ in range(repeats):
        for name, train in contenders.items():
            runs[name].append(train(data, steps))
            print(f"{name}: {runs[name][-1].step_seconds * 1e3:.1f} ms", file=sys.stderr)

    model = Model.read(source)
    print(f"\nDLRM on Criteo Kaggle: {model.rows:,} rows, batch {model.batch:,}, skewed ids")
    print(f"Run on {DEVICES} CPU devices that share {len(os.sched_getaffinity(0))} cores, not on an accelerator.")
    print(f"Medians of {repeats} runs of {steps} steps.\n")
    median = {}
    for name, each in runs.items():
        times = [run.step_seconds * 1e3 for run in each]
        median[name] = statistics.median(times)
        print(f"  {name:<34}{median[name]:>8.1f} ms a step ({min(times):.1f} to {max(times):.1f})")
    print("\n  time over the command's")
    for name in list(runs)[1:]:
        ratio = median[name] / median[COMMAND]
        print(f"  {name:<34}{ratio:>8.3f}x   target at most {TARGET}x: {'met' if ratio <= TARGET else 'MISSED'}")

    losses = np.array([run.losses for each in runs.values() for run in each])
    difference = float(np.abs(losses - losses[0]).max())
    agree = difference <= LOSS_TOLERANCE
    print(f"\n  losses {'agree' if agree else 'DISAGREE'}: the largest difference is {difference:.1e}")
    return agree


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add = parser.add_argument
    add("--binary", type=Path, default=REPOSITORY / "build/bin/shardwright", help="the command to time")
    add("--steps", type=positive, default=30, help="steps in a run, at least 2")
    add("--repeats", type=positive, default=5, help="runs of each contender")
    add("--max-rows", type=positive, help="caps every table, for a quick trial")
    add("--scratch", type=Path, default=REPOSITORY / "build", help="a folder for the compiled model and its data")
    options = parser.parse_args()
    if options.steps < 2:
        parser.error("--steps must be at least 2")
    return options


def main() -> None:
    options = parse_options()
    try:
        with tempfile.TemporaryDirectory(prefix="benchmark-", dir=options.scratch.resolve()) as scratch:
            model = write_capped(CRITEO_KAGGLE.source, Path(scratch, "model.json"), options.max_rows)
            compiled = Shardwright.compile(options.binary.resolve(), model, Path(scratch, "compiled"), f"cpu:{DEVICES}")
            agree = compare(model, compiled, options.steps, options.repeats)
    except (CommandError, sw.Error, OSError) as error:
        sys.exit(f"error: {error}")
    if not agree:
        sys.exit(f"error: losses differ by more than {LOSS_TOLERANCE}, so the times cannot be compared")


if __name__ == "__main__":
    main()
