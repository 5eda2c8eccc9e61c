"""Asks whether replicating a table's hottest rows would pay, on 8 CPU devices.

The table is written as two, a replicated head and a sharded tail, and the ids come already divided between them. That
is the most that such a placement could gain, since finding and dividing the ids costs nothing here.
"""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from benchmarks.contenders import REPOSITORY, CommandError, Shardwright, write_stats
from benchmarks.model import Json
from benchmarks.planning.markdown import cores, milliseconds, table

ROWS, WIDTH, BATCH, BAG, STEPS, REPEATS = 2_000_000, 64, 4096, 32, 9, 3


def model_with(hot: int) -> Json:
    tables: Json = {"tail": {"rows": ROWS - hot, "dim": WIDTH, "sharding": "row"}}
    if hot:
        tables["head"] = {"rows": hot, "dim": WIDTH, "sharding": "replicated"}
    bags = [{"name": f"{t}_sum", "op": "embedding_bag", "table": t, "inputs": [t], "combiner": "sum"} for t in tables]
    return {
        "format": 1,
        "batch": BATCH,
        "inputs": {name: {"dtype": "int32", "shape": ["batch", BAG]} for name in tables},
        "tables": tables,
        "nodes": [
            *bags,
            {"name": "pooled", "op": "add", "inputs": ["tail_sum", "head_sum" if hot else 0]},
            {"name": "square", "op": "mul", "inputs": ["pooled", "pooled"]},
            {"name": "loss", "op": "reduce_mean", "inputs": ["square"]},
        ],
        "loss": "loss",
        "optimizer": {"type": "adagrad", "learning_rate": 0.01},
    }


def prepare(binary: Path, folder: Path, zipf: float, hot: int) -> tuple[Shardwright, Path]:
    folder.mkdir()
    weights = np.arange(1, ROWS + 1) ** -zipf
    ids = np.random.default_rng(0).choice(ROWS, (STEPS * BATCH, BAG), p=weights / weights.sum()).astype(np.int32)
    data, model = folder / "data.safetensors", folder / "model.json"
    save_file({"tail": np.maximum(ids - hot, -1)} | ({"head": np.where(ids < hot, ids, -1)} if hot else {}), data)
    model.write_text(json.dumps(model_with(hot)))
    stats = write_stats(binary, model, data)
    return Shardwright.compile(binary, model, folder / "plan", "cpu:8", "--stats", stats), data


def measure(binary: Path, scratch: Path, zipf: float, sizes: list[int]) -> list[str]:
    plans = [prepare(binary, scratch / f"{zipf}-{hot}", zipf, hot) for hot in sizes]
    runs = [[plan.train(data, STEPS).step_seconds for plan, data in plans] for _ in range(REPEATS)]
    return [str(zipf), *(milliseconds(statistics.median(times)) for times in zip(*runs, strict=True))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, default=REPOSITORY / "build/bin/shardwright")
    binary, sizes = parser.parse_args().binary.resolve(), [0, 100, 3000]
    try:
        with tempfile.TemporaryDirectory(prefix="benchmark-") as scratch:
            rows = [measure(binary, Path(scratch), zipf, sizes) for zipf in (1.05, 1.4)]
    except (CommandError, OSError) as error:
        sys.exit(f"error: {error}")
    print(f"A step, run on 8 CPU devices and {cores()}.\n")
    print(table(["Zipf's exponent", *(f"{hot:,} hot rows" for hot in sizes)], rows))


if __name__ == "__main__":
    main()
