"""Makes the model's batches from what the usual readers give, as a careful user of NumPy and Arrow would."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.reading import ENTRIES
from benchmarks.reading.files import COUNTS, IDS, IDS_OF_A_FIELD

# As in Criteo's model.
BATCH = 2048
MODULO = 100_003
# So many rows are converted at once, which stay in the cache and make up for the cost of a call.
PART = 8 * BATCH
Batch = list[np.ndarray]


def cut(inputs: Batch) -> Iterator[Batch]:
    """Rows that are left over make a short batch, which spares the usual readers a copy."""
    for first in range(0, len(inputs[0]), BATCH):
        yield [array[first : first + BATCH] for array in inputs]


def from_arrays(columns: dict[str, np.ndarray]) -> Iterator[Batch]:
    """A missing count is NaN, and a missing id -1."""
    for first in range(0, len(columns["label"]), PART):
        part = {name: values[first : first + PART] for name, values in columns.items()}
        counts = np.log1p(np.fmax(np.stack([part[name] for name in COUNTS], axis=1, dtype=np.float32), 0))
        ids = [np.fmod(part[name], MODULO).astype(np.int32) for name in IDS]
        yield from cut([part["label"].astype(np.float32, copy=False), counts, *ids])


def as_ids(column: pa.Array) -> np.ndarray:
    if not pa.types.is_integer(column.type):
        column = pc.binary_join_element_wise("0x", column.cast(pa.string()), "").cast(pa.int64())
    return np.asarray(column.fill_null(-1))


def from_arrow(parts: Iterable[pa.RecordBatch]) -> Iterator[Batch]:
    for part in parts:
        numbers = {name: part[name].to_numpy(zero_copy_only=False) for name in ["label", *COUNTS]}
        yield from from_arrays(numbers | {name: as_ids(part[name]) for name in IDS})


def from_tensors(parts: Iterable[dict[str, Any]]) -> Iterator[Batch]:
    for part in parts:
        yield from from_arrays({name: tensor.numpy() for name, tensor in part.items()})


def from_matrix(loaded: Iterable[Any], has_fields: bool) -> Iterator[Batch]:
    """Pads the rows of a sparse matrix, which comes with its labels."""
    matrix, labels = loaded
    is_real = np.arange(ENTRIES) < np.diff(matrix.indptr)[:, None]

    def padded(values: np.ndarray, padding: int) -> np.ndarray:
        bags = np.full(is_real.shape, padding, values.dtype)
        bags[is_real] = values
        return bags

    ids = matrix.indices.astype(np.int32)
    inputs = [labels.astype(np.float32), padded(ids, -1), padded(matrix.data, 0)]
    if has_fields:
        inputs.append(padded(np.where(ids < len(COUNTS), ids, len(COUNTS) + (ids - len(COUNTS)) // IDS_OF_A_FIELD), -1))
    return cut(inputs)
