"""The DLRM that every contender trains, read from a Shardwright model file, and its batches."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

DEVICES = 8

Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Dlrm:
    """The sizes of a model with the names and nodes of configs/models/dlrm_criteo_kaggle.json.

    Table i is `table_i`, and each sample has one id for it, in `ids_i`. The two MLPs are `bottom` and `logit`.
    """

    batch: int
    dense_features: int
    rows: tuple[int, ...]
    bottom_layers: int
    top_layers: int
    learning_rate: float
    epsilon: float

    @staticmethod
    def read(path: Path) -> "Dlrm":
        model = json.loads(path.read_text())
        nodes = {node["name"]: node for node in model["nodes"]}
        return Dlrm(
            batch=model["batch"],
            dense_features=model["inputs"]["dense"]["shape"][1],
            rows=tuple(model["tables"][f"table_{i}"]["rows"] for i in range(len(model["tables"]))),
            bottom_layers=len(nodes["bottom"]["widths"]),
            top_layers=len(nodes["logit"]["widths"]),
            learning_rate=model["optimizer"]["learning_rate"],
            epsilon=model["optimizer"].get("epsilon", 0.0),
        )


def write_with_fewer_rows(source: Path, destination: Path, divisor: int) -> None:
    """Copies a model file, with each table's rows divided by `divisor` and rounded up."""
    model = json.loads(source.read_text())
    for table in model["tables"].values():
        table["rows"] = -(-table["rows"] // divisor)
    destination.write_text(json.dumps(model))


def skewed_ids(random: np.random.Generator, rows: int, count: int) -> NDArray[np.int64]:
    """Log-uniform ranks, which follow Zipf's law with exponent 1, scattered over the table by a multiplicative hash."""
    ranks = np.power(rows, random.random(count)).astype(np.int64) - 1
    return ranks * 2654435761 % rows


def uniform_ids(random: np.random.Generator, rows: int, count: int) -> NDArray[np.int64]:
    return random.integers(0, rows, count)


ID_DISTRIBUTIONS = {"skewed": skewed_ids, "uniform": uniform_ids}


def make_samples(model: Dlrm, distribution: str, steps: int) -> Arrays:
    """Seeded samples for `steps` different batches, as one array for each input."""
    random = np.random.default_rng(0)
    count = steps * model.batch
    samples: Arrays = {
        "dense": random.random((count, model.dense_features), np.float32),
        "label": random.integers(0, 2, (count, 1)).astype(np.float32),
    }
    for i, rows in enumerate(model.rows):
        samples[f"ids_{i}"] = ID_DISTRIBUTIONS[distribution](random, rows, count).astype(np.int32).reshape(count, 1)
    return samples
