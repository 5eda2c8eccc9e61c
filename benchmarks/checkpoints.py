"""Times saving a checkpoint, and loading it into another plan, beside copying its files."""

import argparse
import json
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.reading import run

TABLES, DIM = 8, 64


def write_model(path: Path, rows: int) -> None:
    """With Adagrad, the state is twice the tables."""
    lookup = {"op": "embedding_bag", "table": "t{i}", "inputs": ["ids{i}"], "combiner": "sum", "count": TABLES}
    model = {
        "format": 1,
        "batch": 64,
        "inputs": {"ids{i}": {"dtype": "int32", "shape": ["batch", 1], "count": TABLES}},
        "tables": {
            "t{i}": {
                "rows": rows,
                "dim": DIM,
                "count": TABLES,
                "initializer": {"type": "uniform", "low": -1, "high": 1},
            }
        },
        "nodes": [
            {"name": "e{i}", **lookup},
            {"name": "all", "op": "concat", "inputs": ["e{i}"], "axis": 1},
            {"name": "loss", "op": "reduce_mean", "inputs": ["all"]},
        ],
        "loss": "loss",
        "optimizer": {"type": "adagrad", "learning_rate": 0.1},
    }
    path.write_text(json.dumps(model))


def time_copy(source: Path, target: Path) -> tuple[float, float]:
    """The seconds until `cp` returns, and until its files are on the disk, as a save's are."""
    start = time.perf_counter()
    subprocess.check_call(["cp", "-r", "--reflink=never", source, target])
    copied = time.perf_counter() - start
    subprocess.check_call(["sync", *target.iterdir()])
    synced = time.perf_counter() - start
    shutil.rmtree(target)
    return copied, synced


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, default=Path("build/bin/shardwright"))
    parser.add_argument("--gigabytes", type=float, default=8)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--scratch", type=Path, help="a folder on the disk to measure (default: the system's)")
    arguments = parser.parse_args()

    rows = round(arguments.gigabytes * 1e9 / (2 * TABLES * DIM * 4))
    state = 2 * TABLES * rows * DIM * 4 / 2**20
    runs = []
    with tempfile.TemporaryDirectory(dir=arguments.scratch) as scratch:
        model, saves = Path(scratch, "model.json"), Path(scratch, "saves")
        write_model(model, rows)
        train = [arguments.binary, "train", model, "--steps", "0", "--strategy", "row_wise", "--memory", "1000GiB"]
        for _ in range(arguments.repeats):
            saved, save_memory = run(*train, "--cluster", "cpu:8", "--save", saves)
            loaded, load_memory = run(*train, "--cluster", "cpu:12", "--init", saves)
            copied, synced = time_copy(Path(saved["saved"]), Path(scratch, "copy"))
            runs.append((saved["save_seconds"], synced, save_memory, loaded["load_seconds"], copied, load_memory))
            shutil.rmtree(saves)

    save, synced, save_memory, load, copied, load_memory = map(statistics.median, zip(*runs, strict=True))
    print(f"Run with {arguments.gigabytes:g} GB of state, split by rows: medians of {arguments.repeats} runs.\n")
    print("| | time | copying | ratio (at most 2) | memory beyond the state (at most 488 MiB) |\n|---|---|---|---|---|")
    for name, seconds, copy, how, memory in (
        ("saving from 8 CPU devices", save, synced, "`cp` and `sync`", save_memory),
        ("loading into 12", load, copied, "`cp`", load_memory),
    ):
        print(f"| {name} | {seconds:.1f} s | {copy:.1f} s, {how} | {seconds / copy:.2f} | {memory - state:.0f} MiB |")


if __name__ == "__main__":
    main()
