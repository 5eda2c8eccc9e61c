"""Times a training step on one NVIDIA GPU: Shardwright beside JAX and PyTorch, and beside its own prediction.

Run it with a Python that has jax[cuda13] or jax[cuda12], torch and safetensors. Shardwright uses that JAX's plugin. All
have the same layers, optimizer, initial weights and batches, in true float32, and time the same span: from a batch's
arrays on the host to the finished step. The exit status is 1 if a run fails or the losses disagree.
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, replace
from importlib import metadata
from pathlib import Path

from benchmarks.contenders import (
    FLOOR,
    GSPMD,
    MANUAL,
    PYTORCH,
    REPOSITORY,
    SHARDWRIGHT,
    CommandError,
    Peer,
    Run,
    Shardwright,
    write_initial_weights,
    write_stats,
)
from benchmarks.model import Json
from benchmarks.planning.markdown import paragraph, table
from benchmarks.results import LOSS_TOLERANCE, Entry, Results
from benchmarks.step_time import positive
from benchmarks.workload import ID_DISTRIBUTIONS, WORKLOADS, write_samples

BATCHES = {"dlrm_criteo_kaggle": 65_536, "nvidia_tiny": 65_536, "mlperf_dlrm_dcnv2": 8192, "multi_field_large": 16_384}
PEERS = {FLOOR: "the floor", MANUAL: "JAX, sparse updates", GSPMD: "JAX, `jax.grad`", PYTORCH: "PyTorch"}


def cuda_plugin() -> tuple[str, str]:
    """Its path, and its wheel's name and version."""
    for major in (13, 12):
        for wheel in metadata.distributions(name=f"jax-cuda{major}-pjrt"):
            path = wheel.locate_file(f"jax_plugins/xla_cuda{major}/xla_cuda_plugin.so")
            return str(path), f"{wheel.name} {wheel.version}"
    raise ValueError(f"{sys.executable} has no CUDA plugin; install jax[cuda13], torch and safetensors into it")


def describe_gpu() -> str:
    query = ["nvidia-smi", "--id=0", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    return subprocess.run(query, capture_output=True, text=True).stdout.strip().replace(", ", ", driver ")


def measure(options: argparse.Namespace, name: str, plugin: str, scratch: Path) -> tuple[Results, dict[str, float]]:
    """The runs, and the predicted step for each distribution of ids."""
    workload = replace(WORKLOADS[name], batch=options.batch or BATCHES[name], steps=options.steps)
    model, cluster = workload.write(scratch / "model.json"), f"{options.chip}:1"
    data = {ids: write_samples(model, ids, workload.steps) for ids in options.ids}
    weights = write_initial_weights(options.binary, model, cluster, plugin)
    runs: dict[Entry, list[Run]] = {}

    def record(contender: str, ids: str, run: Run) -> None:
        runs[Entry(contender, ids, 1)] = [run]
        print(f"{name}, {ids} ids, {contender}: {run.step_seconds * 1e3:.2f} ms a step", file=sys.stderr)

    predicted = {}
    for ids, path in data.items():
        stats = write_stats(options.binary, model, path)
        plan = Shardwright.compile(options.binary, model, scratch / ids, cluster, "--stats", stats)
        predicted[ids] = plan.report["predicted"]["step_seconds"]
        record(SHARDWRIGHT, ids, plan.train(path, workload.steps, "--init", weights, backend=plugin))
    for peer in options.peers:
        each = Peer(peer, 1, model, weights, "cuda").train(list(data.values()), workload.steps, math.inf)
        for ids, run in zip(data, each, strict=True):
            record(peer, ids, run)
    return Results(workload, runs), predicted


def rows(results: Results, predicted: dict[str, float], peers: list[str]) -> Iterator[list[str]]:
    for ids, prediction in predicted.items():
        seconds = {name: results.seconds(Entry(name, ids, 1)) for name in (SHARDWRIGHT, *peers)}
        best = min((seconds[name] for name in peers if name != FLOOR), default=None)
        yield [
            f"{results.workload.title}, {ids}",
            f"{results.workload.batch:,}",
            *(f"{each * 1e3:.2f}" for each in (prediction, *seconds.values())),
            f"{best / seconds[SHARDWRIGHT]:.2f}" if best else "",
            f"{results.loss_difference:.0e}",
        ]


def as_json(results: Results, predicted: dict[str, float]) -> Json:
    runs = [asdict(entry) | asdict(run) for entry, (run,) in results.runs.items()]
    return asdict(results.workload) | {"predicted_seconds": predicted, "runs": runs}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--binary", type=Path, default=REPOSITORY / "build/bin/shardwright", help="the program to time")
    add("--chip", default="h100", help="the chip or profile file that Shardwright plans for (default: h100)")
    add("--models", nargs="+", choices=BATCHES, default=list(BATCHES), help="default: all")
    add("--ids", nargs="+", choices=ID_DISTRIBUTIONS, default=list(ID_DISTRIBUTIONS), help="default: both")
    add("--peers", nargs="*", choices=PEERS, default=list(PEERS), help="default: all")
    add("--steps", type=positive, default=20, help="steps in a run (default: 20)")
    add("--batch", type=positive, help="default: one that suits the model")
    add("--json", type=Path, metavar="FILE", help="also writes every run there")
    add("--scratch", type=Path, default=REPOSITORY / "build", help="a folder with room for 4 GB of weights and samples")
    options = parser.parse_args()
    options.binary = options.binary.resolve()
    options.peers = list(dict.fromkeys(options.peers))
    if Path(options.chip).is_file():
        options.chip = str(Path(options.chip).resolve())
    return options


def main() -> None:
    options = parse_options()
    measured = []
    try:
        plugin, wheel = cuda_plugin()
        ran_on = f"one {describe_gpu()}, with {wheel}"
        if PYTORCH in options.peers:
            ran_on += f" and PyTorch {metadata.version('torch')}"
        for name in dict.fromkeys(options.models):
            with tempfile.TemporaryDirectory(prefix="benchmark-", dir=options.scratch.resolve()) as scratch:
                measured.append(measure(options, name, plugin, Path(scratch)))
            if options.json:
                options.json.write_text(json.dumps({"ran_on": ran_on, "models": [as_json(*each) for each in measured]}))
    except (CommandError, OSError, ValueError, metadata.PackageNotFoundError) as error:
        sys.exit(f"error: {error}")
    print(paragraph(f"**Run** on {ran_on}. Milliseconds a step, as the median of {options.steps}."), end="\n\n")
    contenders = ["Shardwright", *(PEERS[name] for name in options.peers)]
    headings = ["", "batch", "predicted", *contenders, "our speed over the best", "losses differ by"]
    print(table(headings, [row for each in measured for row in rows(*each, options.peers)]))
    if not all(results.losses_agree for results, _ in measured):
        sys.exit(f"error: losses differ by more than {LOSS_TOLERANCE}, so the times cannot be compared")


if __name__ == "__main__":
    main()
