"""The models that every contender trains, cut down to fit one host, and their samples."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save_file

from benchmarks.model import Model

EXAMPLES = Path(__file__).resolve().parent.parent / "configs/models"


@dataclass(frozen=True)
class Workload:
    """A model of configs/models, with the batch to train it at, a cap on each table's rows, and the steps of a run."""

    name: str
    title: str
    batch: int
    steps: int
    max_rows: int | None = None
    # From an accumulator of 0, a first step follows the gradient's sign alone, and rounding sets the losses apart.
    initial_accumulator: float | None = 0.1

    @property
    def source(self) -> Path:
        return EXAMPLES / f"{self.name}.json"

    def write(self, destination: Path) -> Path:
        model = json.loads(write_capped(self.source, destination, self.max_rows, self.batch).read_text())
        if self.initial_accumulator is not None:
            model["optimizer"]["initial_accumulator"] = self.initial_accumulator
        destination.write_text(json.dumps(model))
        return destination


CRITEO_KAGGLE = Workload("dlrm_criteo_kaggle", "DLRM on Criteo Kaggle", batch=4096, steps=15)
WORKLOADS = {
    each.name: each
    for each in (
        CRITEO_KAGGLE,
        Workload("nvidia_tiny", "NVIDIA tiny", batch=4096, steps=15, max_rows=1_000_000),
        Workload("mlperf_dlrm_dcnv2", "MLPerf DLRM-DCNv2", batch=512, steps=7, max_rows=200_000),
        Workload("multi_field_large", "A large multi-field model", batch=4096, steps=11),
        Workload("long_bags", "Long bags of wide rows", batch=1024, steps=11),
    )
}


def write_capped(source: Path, destination: Path, max_rows: int | None = None, batch: int | None = None) -> Path:
    """Copies a model file, with at most `max_rows` in each table and with another batch."""
    model = json.loads(source.read_text(encoding="utf-8"))
    model["batch"] = batch or model["batch"]
    for table in model["tables"].values():
        table["rows"] = min(table["rows"], max_rows or table["rows"])
    destination.write_text(json.dumps(model))
    return destination


def skewed_ids(random: np.random.Generator, rows: int, shape: tuple[int, ...]) -> NDArray[np.int64]:
    """Log-uniform ranks, which follow Zipf's law with exponent 1, scattered over the table by a multiplicative hash."""
    ranks = np.power(rows + 1, random.random(shape)).astype(np.int64) - 1
    return ranks * 2654435761 % rows


def uniform_ids(random: np.random.Generator, rows: int, shape: tuple[int, ...]) -> NDArray[np.int64]:
    return random.integers(0, rows, shape)


ID_DISTRIBUTIONS = {"skewed": skewed_ids, "uniform": uniform_ids}


def make_samples(model: Model, distribution: str, steps: int) -> dict[str, NDArray[Any]]:
    """Seeded samples for `steps` different batches, as one array for each input. Bags are full."""
    random = np.random.default_rng(0)
    labels = {layer.inputs[1] for layer in model.layers if layer.op == "bce_with_logits"}

    def values(name: str, shape: tuple[int, ...]) -> NDArray[Any]:
        if rows := [model.tables[lookup.table].rows for lookup in model.lookups if name == lookup.ids]:
            return ID_DISTRIBUTIONS[distribution](random, min(rows), shape)
        if fields := [lookup.fields for lookup in model.lookups if name == lookup.field_ids]:
            return random.integers(0, min(fields), shape)
        if name in labels:
            return random.integers(0, 2, shape)
        # Never 0, which as a weight is padding.
        return 1 - random.random(shape)

    return {
        name: values(name, (steps * model.batch, *declared.sample_shape)).astype(declared.dtype)
        for name, declared in model.inputs.items()
    }


def write_samples(model: Path, distribution: str, steps: int) -> Path:
    """Writes the samples beside the model file."""
    path = model.with_name(f"{model.stem}.{distribution}.safetensors")
    save_file(make_samples(Model.read(model), distribution, steps), path)
    return path
