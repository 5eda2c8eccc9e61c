"""Batches and ids, as the extension module takes them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from shardwright.errors import BadInputError


class Ragged(NamedTuple):
    """Bags of any length: their entries one after the other, and how many each bag has."""

    values: ArrayLike
    lengths: ArrayLike


def numbers(values: object, place: str) -> NDArray[Any]:
    """In row-major order and the machine's own byte order. It copies only where it must."""
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise BadInputError(f"it is not one array ({error}); give lists of one length", place) from None
    if array.dtype.name == "bfloat16" or array.dtype == np.longdouble:
        array = array.astype(np.float32)
    if array.dtype.kind not in "biuf":
        raise BadInputError(f"its type is {array.dtype}; give numbers", place)
    return np.asarray(array, dtype=array.dtype.newbyteorder("="), order="C")


def bags(given: Any, place: str) -> tuple[NDArray[Any], NDArray[Any] | None]:
    """The values, and unless they are padded, the lengths. Lists and Arrow's lists are ragged in their last axis."""
    if isinstance(given, Ragged):
        return numbers(given.values, place), numbers(given.lengths, place)
    if isinstance(given, list) or getattr(given, "dtype", None) == np.dtype(object):
        given = arrow_array(given, place)
    if isinstance(given, pa.ChunkedArray):
        given = given.combine_chunks()
    if not isinstance(given, pa.Array):
        return numbers(given, place), None
    lengths = None
    while hasattr(given, "value_lengths"):
        lengths = given.value_lengths().fill_null(0).to_numpy()
        given = given.flatten()
    if pa.types.is_null(given.type):
        given = given.cast(pa.int64())
    return numbers(
        given.fill_null(0 if pa.types.is_floating(given.type) else -1) if given.null_count else given, place
    ), lengths


def arrow_array(column: Any, place: str) -> Any:
    try:
        if isinstance(column, Ragged):
            lengths = numbers(column.lengths, place)
            array = pa.LargeListArray.from_arrays(
                np.concatenate([[0], lengths.cumsum(dtype=np.int64)]), pa.array(column.values)
            )
            inner = lengths.shape[1:]
        elif isinstance(column, np.ndarray):
            array, inner = pa.array(column.reshape(-1)), column.shape[1:]
        else:
            return column if isinstance(column, pa.Array | pa.ChunkedArray) else pa.array(column)
        for size in reversed(inner):
            array = pa.FixedSizeListArray.from_arrays(array, size)
        return array
    except (pa.ArrowException, TypeError, OverflowError) as error:
        raise BadInputError(
            f"it cannot be read as a column ({error}); give numbers, text, or lists of one of them", place
        ) from None


def _is_numeric_array(column: Any) -> bool:
    if isinstance(column, Ragged):
        column = np.asarray(column.values)
    is_array = hasattr(column, "__array__") and not isinstance(column, pa.Array | pa.ChunkedArray)
    return is_array and np.asarray(column).dtype.kind in "biufV"


def arrow_table(batch: Any) -> Any:
    if not isinstance(batch, Mapping):
        return pa.table(batch)
    columns = {name: arrow_array(column, f'"{name}"') for name, column in batch.items()}
    if len(sizes := {len(column) for column in columns.values()}) > 1:
        raise BadInputError(f"its columns have {sorted(sizes)} samples; give all the same number", "the batch")
    return pa.table(columns)


def columns(batch: Any) -> object:
    """A dict of arrays, or where there is text or a list, the capsule of an Arrow stream."""
    if isinstance(batch, Mapping) and all(map(_is_numeric_array, batch.values())):
        arrays: dict[str, NDArray[Any]] = {}
        for name, column in batch.items():
            values, lengths = bags(column, f'"{name}"')
            arrays |= {name: values} if lengths is None else {f"{name}.values": values, f"{name}.lengths": lengths}
        return arrays
    if not isinstance(batch, Mapping) and not hasattr(batch, "__arrow_c_stream__"):
        raise TypeError(f"a batch is a dict of arrays or an Arrow table, not {type(batch).__name__}")
    return arrow_table(batch).__arrow_c_stream__()
