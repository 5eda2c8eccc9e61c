"""From what a caller would pass to a PyTorch module to the columns that a model reads."""

import dataclasses
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardwright import _core
from shardwright._arrays import Ragged, arrow_array, as_numpy, is_numeric_array, is_tensor, numbers
from shardwright.errors import BadInputError

# It stands for a column that is not read, so that an error can still name it.
_UNREAD = np.zeros(0, np.int8)

_Leaf = tuple[str, str, Any]
"""Its whole name, that name from its last key on, and its value."""


def _is_jagged(value: object) -> bool:
    """TorchRec's JaggedTensor, or its KeyedJaggedTensor."""
    return hasattr(value, "weights_or_none")


def _keyed_bags(jagged: Any, place: str) -> dict[str, Ragged]:
    if jagged.variable_stride_per_key() if hasattr(jagged, "variable_stride_per_key") else False:
        raise BadInputError("its keys have batches of their own; give every key a bag for each sample", place)
    keys = jagged.keys()
    values, lengths = numbers(jagged.values(), place), numbers(jagged.lengths(), place)
    if not keys:
        return {}
    if lengths.size % len(keys) or lengths.sum() != len(values):
        raise BadInputError(f"its lengths do not count the {len(values)} values of its {len(keys)} keys", place)
    lengths = lengths.reshape(len(keys), lengths.size // len(keys))
    ends = [0, *lengths.sum(axis=1).cumsum().tolist()]
    parts = {"": values}
    if (weights := jagged.weights_or_none()) is not None:
        parts["_weights"] = numbers(weights, place)
    return {
        key + suffix: Ragged(flat[ends[i] : ends[i + 1]], lengths[i])
        for suffix, flat in parts.items()
        for i, key in enumerate(keys)
    }


def _members(value: Any, place: str) -> Mapping[Any, Any] | None:
    """Of what has its parts by name."""
    if isinstance(value, Mapping):
        return value
    if _is_jagged(value):
        return _keyed_bags(value, place) if hasattr(value, "keys") else None
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return value._asdict() if hasattr(value, "_asdict") and not isinstance(value, Ragged) else None


def _on_host(column: Any, place: str) -> Any:
    """With NumPy's arrays in the place of PyTorch's tensors."""
    if isinstance(column, Ragged):
        return Ragged(as_numpy(column.values, place), as_numpy(column.lengths, place))
    if isinstance(column, list | tuple) and column and is_tensor(column[0]):
        return [as_numpy(each, place)[()] if is_tensor(each) else each for each in column]
    return as_numpy(column, place)


def _lengths_between(offsets: NDArray[Any], values: int, has_end: bool, place: str) -> NDArray[Any]:
    if offsets.ndim == 1 and offsets.dtype.kind in "iu":
        bounds = np.append(offsets.astype(np.int64), np.full(0 if has_end else 1, values))
        if bounds.size and bounds[0] == 0 and bounds[-1] == values and np.all(np.diff(bounds) >= 0):
            return np.diff(bounds)
    end = "and end with" if has_end else "to at most"
    raise BadInputError(f"give where each bag starts: integers that ascend from 0 {end} {values}", place)


class BatchReader:
    """Finds one model's columns in its batches."""

    def __init__(self, reader: _core.Compiled | _core.Transforms) -> None:
        columns = reader.columns()
        self._bounds = {name: bounds for name, bounds in columns.items() if bounds[0] or bounds[1]}
        self._columns = {*columns, *(re.sub(r"\[\d+\]$", "", name) for name in columns)}
        self._read = self._columns | {name + part for name in columns for part in (".values", ".lengths")}
        self._read |= {offsets or lengths for offsets, lengths, _ in self._bounds.values()}
        # Arrow's reader, like those of files, finds a column in any letter case.
        self._by_lower_case = {name.lower(): name for name in columns}
        self._lists = {name[: item.start()] for name in self._read for item in re.finditer(r"\.\d+(?![^.[_])", name)}

    def columns(self, batch: Any) -> object:
        """A dict of arrays, or where the model reads text or a list, the capsule of an Arrow stream."""
        if hasattr(batch, "__arrow_c_stream__") and not isinstance(batch, Mapping):
            return pa.table(batch).__arrow_c_stream__()
        read, unread = self._sort(batch)
        if not (self._read.issuperset(read) and all(map(is_numeric_array, read.values()))):
            return self._table(read, unread).__arrow_c_stream__()
        arrays = dict.fromkeys(unread, _UNREAD)
        for name, column in read.items():
            if isinstance(column, Ragged):
                arrays[name + ".values"] = numbers(column.values, f'"{name}"')
                arrays[name + ".lengths"] = numbers(column.lengths, f'"{name}"')
            else:
                arrays[name] = numbers(column, f'"{name}"')
        return arrays

    def table(self, batch: Any) -> Any:
        return pa.table(batch) if hasattr(batch, "__arrow_c_stream__") else self._table(*self._sort(batch))

    def _sort(self, batch: Any) -> tuple[dict[str, Any], list[str]]:
        """The columns that the model reads, and the names of the others."""
        members = _members(batch, "the batch")
        if members is None:
            raise TypeError(f"a batch is a dict of arrays or an Arrow table, not {type(batch).__name__}")
        offered, nested = {}, []
        for key, value in members.items():
            name = str(key)
            if isinstance(value, np.ndarray):
                offered[name] = value
                continue
            for whole, last, leaf in self._leaves(name, name, value):
                offered[whole] = leaf
                if last != whole:
                    nested.append((last, leaf))
        if nested:
            uses = Counter(last for last, _ in nested)
            offered = {last: leaf for last, leaf in nested if uses[last] == 1 and last in self._read} | offered
        read, unread = {}, []
        for name, column in offered.items():
            if name in self._read or self._by_lower_case.get(name.strip().lower(), name) not in offered:
                read[name] = column if isinstance(column, np.ndarray) else _on_host(column, f'"{name}"')
            else:
                unread.append(name)
        return read, unread

    def _leaves(self, whole: str, last: str, value: Any) -> Iterator[_Leaf]:
        if value is None or (last != whole and isinstance(value, int | float | str | bytes)):
            return
        if isinstance(value, Ragged) or hasattr(value, "__array__"):
            yield whole, last, value
            return
        members = _members(value, f'"{whole}"')
        for key, member in (members or {}).items():
            yield from self._leaves(f"{whole}.{key}", str(key), member)
        if isinstance(value, list | tuple) and self._has_items(whole, last, value):
            for i, item in enumerate(value):
                yield from self._leaves(f"{whole}.{i}", f"{last}.{i}", item)
        elif members is None and _is_jagged(value):
            yield whole, last, Ragged(value.values(), value.lengths())
            if (weights := value.weights_or_none()) is not None:
                yield whole + "_weights", last + "_weights", Ragged(weights, value.lengths())
        elif members is None:
            yield whole, last, value

    def _has_items(self, whole: str, last: str, items: list[Any] | tuple[Any, ...]) -> bool:
        """Whether a list's items are columns, and not the samples of one."""
        if whole in self._lists or last in self._lists:
            return True
        is_read = whole in self._read or last in self._read
        return not is_read and bool(items) and (isinstance(items[0], Mapping) or _is_jagged(items[0]))

    def _table(self, read: dict[str, Any], unread: list[str]) -> Any:
        columns = {name: column for name, column in read.items() if name in self._columns or name not in self._read}
        for name, (offsets, lengths, has_end) in self._bounds.items():
            if name not in read or (offsets or lengths) not in read or isinstance(read[name], Ragged):
                continue
            is_array = is_numeric_array(read[name])
            values = read[name] if is_array else arrow_array(read[name], f'"{name}"')
            if np.ndim(values) != 1 if is_array else pa.types.is_nested(values.type):
                continue
            place = f'the batch: "{offsets or lengths}", for "{name}"'
            given = numbers(read[offsets or lengths], place)
            columns[name] = Ragged(values, _lengths_between(given, len(values), has_end, place) if offsets else given)
        for name in self._columns:
            if name + ".values" in read and name + ".lengths" in read:
                columns.setdefault(name, Ragged(read[name + ".values"], read[name + ".lengths"]))
        arrays = {name: arrow_array(column, f'"{name}"') for name, column in columns.items()}
        if len(sizes := {len(array) for array in arrays.values()}) > 1:
            raise BadInputError(f"its columns have {sorted(sizes)} samples; give all the same number", "the batch")
        return pa.table(arrays | dict.fromkeys(unread, pa.nulls(max(sizes, default=0))))
