"""The models of these benchmarks, and training runs that take turns."""

import copy
import json
import statistics
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.contenders import report_of
from benchmarks.model import Json
from benchmarks.workload import CRITEO_KAGGLE

BATCH, BAG = 4096, 16
LARGE_ROWS = 200_000
"""Tables from this size on go to the host, or get keys."""


def bags(rows: int, dim: int, optimizer: str = "adagrad") -> Json:
    """One table under a small network, so that a step is nearly all table work."""
    return {
        "format": 1,
        "batch": BATCH,
        "inputs": {
            "ids": {"dtype": "int64", "shape": ["batch", BAG]},
            "label": {"dtype": "float32", "shape": ["batch", 1]},
        },
        "tables": {"items": {"rows": rows, "dim": dim}},
        "nodes": [
            {"name": "bag", "op": "embedding_bag", "table": "items", "inputs": ["ids"], "combiner": "sum"},
            {"name": "logit", "op": "mlp", "inputs": ["bag"], "widths": [64, 1]},
            {"name": "loss", "op": "bce_with_logits", "inputs": ["logit", "label"]},
        ],
        "outputs": ["logit"],
        "loss": "loss",
        "optimizer": {"type": optimizer, "learning_rate": 0.01, "initial_accumulator": 0.1},
    }


def compared_models(scratch: Path) -> dict[str, Json]:
    kaggle: Json = json.loads(replace(CRITEO_KAGGLE, max_rows=2_000_000).write(scratch / "kaggle.json").read_text())
    kaggle["inputs"]["ids_{i}"]["dtype"] = "int64"
    return {"DLRM on Criteo Kaggle": kaggle, "Bags of 16 in one table": bags(4_000_000, 64)}


def with_large_tables(model: Json, change: Callable[[Json], Json]) -> Json:
    changed = copy.deepcopy(model)
    for name, table in model["tables"].items():
        if table["rows"] >= LARGE_ROWS:
            changed["tables"][name] = change(table)
    return changed


def cached(table: Json) -> Json:
    return table | {"sharding": {"storage": "host", "cache_rows": table["rows"] // 20}}


def keyed(table: Json) -> Json:
    return table | {"rows": None, "keyed": {"capacity": table["rows"]}}


@dataclass(frozen=True)
class Bench:
    binary: Path
    scratch: Path
    repeats: int

    def write(self, name: str, model: Json) -> Path:
        path = self.scratch / f"{name}.json"
        path.write_text(json.dumps(model))
        return path

    def compile(self, name: str, model: Json, *flags: object) -> tuple[Path, Json]:
        folder = self.scratch / name
        command = (self.binary, "compile", self.write(name, model), "--cluster", "cpu:8", *flags)
        return folder, report_of(*command, "-o", folder, "--json")

    def train(self, folder: Path, *flags: object) -> Json:
        report = report_of(self.binary, "train", folder, *flags, "--json")
        print(f"{folder.name}: {report['step_seconds'] * 1e3:.1f} ms a step", file=sys.stderr)
        return report

    def in_turns(self, runs: Mapping[str, Callable[[], float]]) -> dict[str, float]:
        """The median of each."""
        rounds = [{name: run() for name, run in runs.items()} for _ in range(self.repeats)]
        return {name: statistics.median(each[name] for each in rounds) for name in runs}
