"""Batches and ids, as the extension module takes them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from shardwright.errors import BadInputError

_PLAIN_TYPES = frozenset(map(np.dtype, (np.int32, np.int64, np.float32, np.float64)))


class Ragged(NamedTuple):
    """Bags of any length: their entries one after the other, and how many each bag has."""

    values: ArrayLike
    lengths: ArrayLike


def is_tensor(value: object) -> bool:
    """Whether it is one of PyTorch's, which is never imported here."""
    return hasattr(value, "requires_grad") and hasattr(value, "numpy")


def as_numpy(value: Any, place: str) -> Any:
    """A tensor of PyTorch's, from whatever device and without its gradient. Anything else stays as it is."""
    if not is_tensor(value):
        return value
    try:
        # NumPy has no bfloat16, and no floats of 8 bits.
        is_narrow = value.is_floating_point() and value.element_size() < 4
        return (value.float() if is_narrow else value).numpy(force=True)
    except (TypeError, RuntimeError) as error:
        raise BadInputError(f"it cannot be read as an array ({error}); give a dense tensor", place) from None


def numbers(values: object, place: str) -> NDArray[Any]:
    """In row-major order and the machine's own byte order. It copies only where it must."""
    if type(values) is np.ndarray and values.dtype in _PLAIN_TYPES and values.flags.c_contiguous:
        return values
    values = as_numpy(values, place)
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise BadInputError(f"it is not one array ({error}); give lists of one length", place) from None
    if array.dtype.name == "bfloat16" or array.dtype == np.longdouble:
        array = array.astype(np.float32)
    if array.dtype.kind not in "biuf":
        raise BadInputError(f"its type is {array.dtype}; give numbers", place)
    return np.asarray(array, dtype=array.dtype.newbyteorder("="), order="C")


def unmasked(given: np.ma.MaskedArray[Any, Any], place: str, padding: int = -1) -> NDArray[Any]:
    values = numbers(given, place)
    if values.dtype == np.uint64:
        # No signed type holds the largest unsigned ids, and they are out of range either way.
        values = np.minimum(values, np.iinfo(np.int64).max).astype(np.int64)
    return np.where(np.ma.getmaskarray(given), np.int8(padding), values)


def bags(
    given: Any, place: str, per_sample: Sequence[int] = (), padding: int = -1
) -> tuple[NDArray[Any], NDArray[Any] | None]:
    """The values, and unless they are padded, the lengths. `per_sample` is the shape of a sample's bags."""
    if isinstance(given, Ragged):
        lengths = numbers(given.lengths, place)
        if lengths.shape[1:] not in ((), tuple(per_sample)):
            raise BadInputError(f"the lengths have the shape {list(lengths.shape)}; give one for each bag", place)
        return bags(given.values, place, padding=padding)[0], lengths
    if isinstance(given, np.ma.MaskedArray):
        return unmasked(given, place, padding), None
    if isinstance(given, list | tuple) or getattr(given, "dtype", None) == np.dtype(object):
        given = arrow_array(given, place)
    if isinstance(given, pa.ChunkedArray):
        given = given.combine_chunks()
    if not isinstance(given, pa.Array):
        return numbers(given, place), None
    if len(given) == 0:
        return np.zeros((0, *per_sample), np.int64), None
    levels = []
    while hasattr(given, "value_lengths"):
        levels.append(given.value_lengths().fill_null(0).to_numpy())
        given = given.flatten()
    outer = levels[: len(per_sample)]
    if len(levels) - len(per_sample) not in (0, 1) or any(map(np.any, map(np.not_equal, outer, per_sample))):
        wanted = f"bags in the shape {list(per_sample)}" if per_sample else "one bag"
        raise BadInputError(f"give every sample {wanted}, or change output_shape", place)
    if pa.types.is_dictionary(given.type):
        given = given.dictionary_decode()
    if pa.types.is_null(given.type) or (given.null_count and pa.types.is_integer(given.type)):
        given = given.cast(pa.int64())
    if given.null_count and (pa.types.is_integer(given.type) or pa.types.is_floating(given.type)):
        given = given.fill_null(padding)
    values = numbers(given, place)
    return (values, levels[-1]) if len(levels) > len(outer) else (values.reshape(-1, *per_sample), None)


def arrow_array(column: Any, place: str) -> Any:
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return column
    if isinstance(column, Ragged):
        values, lengths = _flat_array(column.values, place), numbers(column.lengths, place)
        if np.any(lengths < 0) or np.any(lengths % 1) or lengths.sum() != len(values):
            raise BadInputError(f"its lengths do not count its {len(values)} values; give that of each bag", place)
        values = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
        offsets = np.concatenate([[0], lengths.cumsum(dtype=np.int64)])
        return _nested(pa.LargeListArray.from_arrays(offsets, values), lengths.shape)
    if is_numeric_array(column):
        column = numbers(column, place)
        if column.ndim == 1 and column.dtype.kind == "i" and np.any(column == -1):
            column = column[:, None]  # In an array it is padding, and so it is in a list.
    if isinstance(column, np.ma.MaskedArray) and column.ndim > 1:
        # What is masked at a bag's end only fills it up. Within the bag, it is a gap.
        is_kept = np.logical_or.accumulate(~np.ma.getmaskarray(column)[..., ::-1], axis=-1)[..., ::-1]
        return arrow_array(Ragged(column[is_kept], is_kept.sum(axis=-1)), place)
    try:
        if isinstance(column, np.ndarray):
            flat = column.reshape(-1)
            # Arrow would end each of NumPy's byte strings at its first zero.
            return _nested(
                pa.array(flat.tolist(), pa.binary()) if flat.dtype.kind == "S" else pa.array(flat), column.shape
            )
        if isinstance(column, str | bytes | Mapping):
            raise TypeError(f"it is one {type(column).__name__}")
        if isinstance(column, list | tuple) and column and getattr(column[0], "ndim", 0) > 1:
            column = [each.tolist() for each in column]
        return pa.array(column)
    except (pa.ArrowException, TypeError, OverflowError) as error:
        raise BadInputError(
            f"it cannot be read as a column ({error}); give numbers, text, or lists of one of them", place
        ) from None


def _flat_array(values: Any, place: str) -> Any:
    is_flat = is_numeric_array(values) and np.ndim(values) == 1
    return pa.array(numbers(values, place)) if is_flat else arrow_array(values, place)


def _nested(flat: Any, shape: tuple[int, ...]) -> Any:
    for axis in range(len(shape) - 1, 0, -1):
        flat = pa.LargeListArray.from_arrays(np.arange(math.prod(shape[:axis]) + 1) * shape[axis], flat)
    return flat


def is_numeric_array(column: Any) -> bool:
    if isinstance(column, Ragged):
        column = column.values
    is_array = hasattr(column, "__array__") and not isinstance(column, pa.Array | pa.ChunkedArray | np.ma.MaskedArray)
    return is_array and np.asarray(column).dtype.kind in "biufV"
