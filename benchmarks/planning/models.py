"""Reads the tables of a model file, and writes models that are not kept in configs/models."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.model import expanded
from benchmarks.planning.command import REPOSITORY, Json

EXAMPLES = REPOSITORY / "configs/models"


@dataclass(frozen=True)
class Table:
    """`bags` holds the ids in a sample, for each lookup that reads the table."""

    rows: int
    dim: int
    bags: tuple[int, ...]


def example(name: str) -> Path:
    return EXAMPLES / f"{name}.json"


def read(path: Path) -> Json:
    model: Json = json.loads(path.read_text(encoding="utf-8"))
    return model


def _by_name(section: Json) -> dict[str, Json]:
    return {entry["name"]: entry for entry in expanded(entry | {"name": name} for name, entry in section.items())}


def tables_of(model: Json) -> list[Table]:
    """The tables of a model whose lookups take their ids straight from inputs of shape [batch, length]."""
    inputs, tables = _by_name(model["inputs"]), _by_name(model["tables"])
    bags: dict[str, list[int]] = {name: [] for name in tables}
    for lookup in expanded(node for node in model["nodes"] if "table" in node):
        _, length = inputs[lookup["inputs"][0]]["shape"]
        bags[lookup["table"]].append(length)
    return [Table(table["rows"], table["dim"], tuple(bags[name])) for name, table in tables.items()]


def write_with_optimizer(source: Path, optimizer: str, destination: Path) -> Path:
    """Copies a model, with another type of optimizer."""
    model = read(source)
    model["optimizer"] = {"type": optimizer, "learning_rate": model["optimizer"]["learning_rate"]}
    destination.write_text(json.dumps(model))
    return destination


def write_bags_into_mlp(tables: Sequence[Table], destination: Path) -> Path:
    """Writes a model that concatenates summed bags into an MLP of 1024, 1024 and 1, with row-wise Adagrad."""
    inputs: Json = {"label": {"dtype": "float32", "shape": ["batch", 1]}}
    lookups: list[Json] = []
    for i, table in enumerate(tables):
        for k, length in enumerate(table.bags):
            ids = f"ids_{i}_{k}"
            inputs[ids] = {"dtype": "int32" if table.rows <= 2**31 else "int64", "shape": ["batch", length]}
            lookup = {"op": "embedding_bag", "table": f"table_{i}", "inputs": [ids], "combiner": "sum"}
            lookups.append({"name": f"pooled_{i}_{k}", **lookup})
    model = {
        "format": 1,
        "name": destination.stem,
        "batch": 65_536,
        "inputs": inputs,
        "tables": {f"table_{i}": {"rows": table.rows, "dim": table.dim} for i, table in enumerate(tables)},
        "nodes": [
            *lookups,
            {"name": "features", "op": "concat", "inputs": [lookup["name"] for lookup in lookups], "axis": 1},
            {"name": "logit", "op": "mlp", "inputs": ["features"], "widths": [1024, 1024, 1]},
            {"name": "loss", "op": "bce_with_logits", "inputs": ["logit", "label"]},
        ],
        "outputs": ["logit"],
        "loss": "loss",
        "optimizer": {"type": "rowwise_adagrad", "learning_rate": 0.01},
    }
    destination.write_text(json.dumps(model))
    return destination
