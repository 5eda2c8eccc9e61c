"""Times reading made-up rows like Criteo's in each format beside its usual reader, and measures waiting and memory."""

import argparse
import json
import multiprocessing
import os
import statistics
import subprocess
import tempfile
from concurrent.futures import Executor, ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from benchmarks.reading import FILES, in_module, run

CRITEO = Path("configs/models/criteo_raw.json")
ENTRIES = 39


def write_sparse_model(path: Path, has_fields: bool) -> None:
    """For the columns of libsvm and libffm, with as many rows as Criteo's model has, and about as much arithmetic."""
    model = json.loads(CRITEO.read_text())
    bag = ["batch", ENTRIES]
    inputs = {
        "ids": {"dtype": "int32", "shape": bag},
        "weights": {"dtype": "float32", "shape": bag},
        "label": model["inputs"]["label"],
    }
    lookup: dict[str, object] = {"name": "rows", "op": "embedding", "table": "all", "inputs": ["ids", "weights"]}
    if has_fields:
        inputs["fields"] = {"dtype": "int32", "shape": bag}
        lookup |= {"op": "multi_field_embedding", "inputs": ["ids", "weights", "fields"]}
        lookup |= {"fields": ENTRIES, "combiner": "sum"}
    table = model["tables"]["t{i}"]
    table["rows"] *= table.pop("count")
    flat = {"name": "flat", "op": "reshape", "inputs": ["rows"], "shape": ["batch", -1]}
    logit, loss = model["nodes"][-2:]
    nodes = [lookup, flat, logit | {"inputs": ["flat"]}, loss]
    path.write_text(json.dumps(model | {"data": {}, "inputs": inputs, "tables": {"all": table}, "nodes": nodes}))


@dataclass(frozen=True)
class Trial:
    """`worker` writes the files and has the usual readers, since a child's peak memory includes its parent's."""

    binaries: Path
    worker: Executor
    rows: int
    repeats: int
    cluster: str

    def write(self, name: str, folder: Path, copies: int) -> Path:
        folder.mkdir()
        self.worker.submit(in_module, "files", "write", name, folder / FILES[name], self.rows, copies).result()
        return folder / FILES[name]

    def speeds(self, name: str, model: Path, file: Path, peers_file: Path) -> dict[str, float]:
        """Rows a second, ours first. The readers take turns, and the first turn only warms them up."""
        turns: list[dict[str, tuple[int, float]]] = []
        for _ in range(self.repeats + 1):
            count, seconds = subprocess.check_output(
                [self.binaries / "shardwright_read_benchmark", model, file]
            ).split()
            peers = self.worker.submit(in_module, "peers", "time_readers", name, peers_file).result()
            turns.append({"Shardwright": (int(count), float(seconds))} | peers)
            for reader, (rows, _) in turns[-1].items():
                if rows != self.rows:
                    raise SystemExit(f"{reader} read {rows} of {self.rows} rows of {name}")
        return {reader: self.rows / statistics.median(turn[reader][1] for turn in turns[1:]) for reader in turns[0]}

    def measure(self, name: str, folder: Path) -> list[str]:
        """The cells of its line in the table."""
        model, command = CRITEO, self.binaries / "shardwright"
        if name in ("libsvm", "libffm"):
            model = folder / "model.json"
            write_sparse_model(model, has_fields=name == "libffm")
        short = self.write(name, folder / "short", 1)
        # No library reads libffm, so scikit-learn gets the same samples without their fields.
        peers_file = self.write("libsvm", folder / "peers", 1) if name == "libffm" else short
        speeds = self.speeds(name, model, short, peers_file)
        ours = speeds.pop("Shardwright")
        ratios = "; ".join(f"{ours / speed:.2f} × {reader}" for reader, speed in speeds.items())

        trained, _ = run(command, "train", model, "--cluster", self.cluster, "--data", short)
        waiting = trained["input_wait_seconds"] / trained["seconds"]
        long = self.write(name, folder / "long", 10)
        memory = [run(command, "stats", model, "--data", file)[1] for file in (short, long)]
        return [name, f"{ours:,.0f}", ratios, f"{waiting:.2%}", "{:.0f} and {:.0f} MiB".format(*memory)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, default=Path("build/bin"))
    parser.add_argument("--formats", nargs="+", choices=FILES, default=list(FILES))
    parser.add_argument("--rows", type=int, default=100_000, help="of the shorter file")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--cluster", default="cpu:8", help="that `train` runs on")
    arguments = parser.parse_args()

    print(f"Speeds are medians of {arguments.repeats} turns on {arguments.rows:,} rows. Shardwright makes checked")
    print("batches of a model's inputs, and the usual readers only parse the file into columns.\n")
    print(
        "| format | rows a second | as fast as (target: 1) | `train` waits for input (target: under 2%) "
        "| peak memory of `stats`, and on 10 times the rows |\n|---|---|---|---|---|"
    )
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "2"
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
        trial = Trial(arguments.bin, worker, arguments.rows, arguments.repeats, arguments.cluster)
        for name in arguments.formats:
            with tempfile.TemporaryDirectory() as folder:
                print("|", " | ".join(trial.measure(name, Path(folder))), "|", flush=True)


if __name__ == "__main__":
    main()
