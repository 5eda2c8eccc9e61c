"""Times reading made-up rows like Criteo's in each format beside its usual reader, and measures waiting and memory."""

import argparse
import json
import math
import multiprocessing
import os
import statistics
import subprocess
import tempfile
from concurrent.futures import Executor, ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from benchmarks.reading import ENTRIES, FILES, Timing, in_module, run

CRITEO = Path("configs/models/criteo_raw.json")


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

    def timings(self, name: str, model: Path, file: Path, peers_file: Path) -> dict[str, Timing]:
        """The medians of each reader. They take turns, and all must make the same batches."""
        turns: list[dict[str, Timing]] = []
        for _ in range(self.repeats):
            printed = subprocess.check_output([self.binaries / "shardwright_read_benchmark", model, file]).split()
            ours = Timing(int(printed[0]), float(printed[1]), float(printed[2]))
            peers = self.worker.submit(in_module, "peers", "time_readers", name, peers_file).result()
            turns.append({"Shardwright": ours} | peers)
            for reader, own in turns[-1].items():
                if own.rows != self.rows or not math.isclose(own.total, ours.total, rel_tol=1e-10):
                    raise SystemExit(f"of {self.rows} rows of {name}, {reader} made {own}, and Shardwright {ours}")
        return {
            reader: own._replace(
                seconds=statistics.median(turn[reader].seconds for turn in turns),
                load_seconds=statistics.median(turn[reader].load_seconds for turn in turns),
            )
            for reader, own in turns[0].items()
        }

    def measure(self, name: str, folder: Path) -> list[str]:
        """The cells of its line in the table."""
        model, command = CRITEO, self.binaries / "shardwright"
        if name in ("libsvm", "libffm"):
            model = folder / "model.json"
            write_sparse_model(model, has_fields=name == "libffm")
        short = self.write(name, folder / "short", 1)
        # No library reads libffm, so scikit-learn gets the same samples without their fields.
        peers_file = self.write("libsvm", folder / "peers", 1) if name == "libffm" else short
        peers = self.timings(name, model, short, peers_file)
        ours = peers.pop("Shardwright").seconds
        ratios = "; ".join(f"{own.seconds / ours:.2f} × {reader}" for reader, own in peers.items())
        loading = "; ".join(f"{own.load_seconds / ours:.2f}" for own in peers.values())

        trained, _ = run(command, "train", model, "--cluster", self.cluster, "--data", short)
        waiting = trained["input_wait_seconds"] / trained["seconds"]
        long = self.write(name, folder / "long", 10)
        memory = [run(command, "stats", model, "--data", file)[1] for file in (short, long)]
        return [
            name,
            f"{self.rows / ours:,.0f}",
            ratios,
            loading,
            f"{waiting:.2%}",
            "{:.0f} and {:.0f} MiB".format(*memory),
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, default=Path("build/bin"))
    parser.add_argument("--formats", nargs="+", choices=FILES, default=list(FILES))
    parser.add_argument("--rows", type=int, default=100_000, help="of the shorter file")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--cluster", default="cpu:8", help="that `train` runs on")
    arguments = parser.parse_args()

    print(f"Speeds are medians of {arguments.repeats} turns on {arguments.rows:,} rows. Both sides end in the")
    print("same batches of a model's inputs, which NumPy makes from the columns that the usual readers give.\n")
    print(
        "| format | rows a second | as fast as (target: 1) | and as that reader when it only loads columns "
        "| `train` waits for input (target: under 2%) "
        "| peak memory of `stats`, and on 10 times the rows |\n|---|---|---|---|---|---|"
    )
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "2"
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
        trial = Trial(arguments.bin, worker, arguments.rows, arguments.repeats, arguments.cluster)
        for name in arguments.formats:
            with tempfile.TemporaryDirectory() as folder:
                print("|", " | ".join(trial.measure(name, Path(folder))), "|", flush=True)


if __name__ == "__main__":
    main()
