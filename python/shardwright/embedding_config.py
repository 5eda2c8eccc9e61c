"""The tables and features of an embedding engine, in the shape of TensorFlow's TPUEmbedding."""

import json
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from shardwright import _core
from shardwright._convert import Json, to_json
from shardwright.errors import BadInputError
from shardwright.runs import Rate


class Optimizer:
    """`settings` are the keys of its type in a model file, such as `epsilon`. A rate may be a function.

    As in TPUEmbedding, the accumulators of `Adagrad` and `FTRL` start at 0.1.
    """

    type: ClassVar[str]

    def __init__(self, learning_rate: Rate = 0.01, **settings: object) -> None:
        self.learning_rate = learning_rate
        self.settings = settings

    def __repr__(self) -> str:
        given = [repr(self.learning_rate), *(f"{key}={value!r}" for key, value in self.settings.items())]
        return f"{type(self).__name__}({', '.join(given)})"


class SGD(Optimizer):
    type = "sgd"


class Adagrad(Optimizer):
    type = "adagrad"


class RowwiseAdagrad(Optimizer):
    type = "rowwise_adagrad"


class AdagradMomentum(Optimizer):
    type = "adagrad_momentum"


class Adam(Optimizer):
    type = "adam"


class FTRL(Optimizer):
    type = "ftrl"


@dataclass(frozen=True, eq=False)
class TableConfig:
    """Features share a table by having the same object, or an equal one of the same name."""

    vocabulary_size: int | None = None
    dim: int | None = None
    initializer: Json | ArrayLike | Callable[[tuple[int, int]], ArrayLike] | None = None
    """As in a model file. An array, or a function from the shape to one, is made on the host."""
    optimizer: Optimizer | None = None
    """By default the engine's. A table with neither never changes."""
    combiner: str = "mean"
    name: str | None = None
    """By default table_0, table_1, ... in order of first use."""
    sharding: str | Json = "auto"
    quantization: Json | None = None
    keyed: Json | None = None
    """As in a model file, in the place of a `vocabulary_size`. Ids are then any int64."""
    storage: str | None = None
    """Either "device" or "host", with the sharding "auto". By default the search decides."""

    @property
    def is_pinned_to_host(self) -> bool:
        return self.storage == "host" or (isinstance(self.sharding, Mapping) and self.sharding.get("storage") == "host")

    @property
    def is_made_on_host(self) -> bool:
        return self.initializer is not None and not isinstance(self.initializer, Mapping)


@dataclass(frozen=True, eq=False)
class FeatureConfig:
    table: TableConfig
    max_sequence_length: int = 0
    """Above 0, the ids are not pooled: the first so many get a row each, and the rest of the rows are zero."""
    output_shape: Sequence[int] | None = None
    """Where a sample has several bags: the global batch, and then their shape."""
    name: str | None = None
    """By default its place in the structure of features."""
    max_ids: int = 1
    """What the search plans for. A longer bag, or weights, only make the programs compile again."""
    weighted: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.table, TableConfig):
            raise TypeError(f"a feature's table is a TableConfig, not {type(self.table).__name__}")


Features: TypeAlias = "FeatureConfig | Mapping[Any, Features] | Sequence[Features]"


def _walk(features: Features, values: Any, path: str) -> Iterator[tuple[str, FeatureConfig, Any]]:
    """Each feature with its place and its value. None stands for all that is below it."""
    if isinstance(features, FeatureConfig):
        yield path or "feature", features, values
        return
    if not isinstance(features, Mapping | list | tuple):
        raise TypeError(
            f"features are FeatureConfigs, alone or in dicts, lists and tuples, not {type(features).__name__}"
        )
    children = features if isinstance(features, Mapping) else dict(enumerate(features))
    given = {} if values is None else dict(enumerate(values)) if isinstance(values, list | tuple) else values
    is_short = isinstance(values, list | tuple) and len(values) < len(children)
    if not isinstance(given, Mapping) or given.keys() - children.keys() or is_short:
        found = f"the keys {list(given)}" if isinstance(given, Mapping) else f"one {type(given).__name__}"
        raise BadInputError(f"it has {found}, and the features have {list(children)}; give it their structure", path)
    for key, child in children.items():
        yield from _walk(child, given.get(key), f"{path}/{key}" if path else str(key))


class Config:
    """A structure of features, by name and as the extension module takes it."""

    def __init__(self, features: Features, optimizer: Optimizer | None, seed: int) -> None:
        self.structure = features
        leaves = [(feature.name or place, feature) for place, feature, _ in _walk(features, None, "")]
        self.features = dict(leaves)
        self.rates: list[Rate] = []
        self.tables: dict[str, TableConfig] = {}
        names = {
            table: table.name or f"table_{i}"
            for i, table in enumerate(dict.fromkeys(feature.table for _, feature in leaves))
        }
        entries: dict[str, Json] = {}
        for table, name in names.items():
            entry = self._table_entry(table, name, optimizer)
            first = self.tables.setdefault(name, table)
            starts: Any = first.initializer, table.initializer
            same_start = starts[0] is starts[1] or np.array_equal(*starts)
            if json.loads(to_json(entries.setdefault(name, entry))) != json.loads(to_json(entry)) or not same_start:
                raise BadInputError(f'two tables that differ are named "{name}"; share one, or rename it')
        keys = ("max_sequence_length", "output_shape", "max_ids", "weighted")
        listed = [
            {"name": name, "table": names[feature.table]} | {key: getattr(feature, key) for key in keys}
            for name, feature in leaves
        ]
        self.json = _core.normalize_config(
            to_json({"format": 1, "seed": seed, "tables": list(entries.values()), "features": listed})
        )

    def _table_entry(self, table: TableConfig, name: str, usual: Optimizer | None) -> Json:
        entry = {
            "name": name,
            "rows": table.vocabulary_size,
            "dim": table.dim,
            "combiner": table.combiner,
            "sharding": table.sharding,
            "quantization": table.quantization,
        }
        if table.keyed is not None:
            entry |= {"keyed": table.keyed, "rows": table.vocabulary_size or None}
            if table.is_made_on_host:
                raise BadInputError(
                    "it is keyed, so no array has its rows; give its initializer as a dict, or load rows with keys",
                    f'the table "{name}"',
                )
        if table.storage is not None:
            if table.sharding != "auto":
                raise BadInputError(
                    'it has a storage and a sharding; put "storage" into the dict of its sharding',
                    f'the table "{name}"',
                )
            entry["sharding"] = {"storage": table.storage}
        if isinstance(table.initializer, Mapping):
            entry["initializer"] = table.initializer
        given: Any = table.initializer
        if table.is_made_on_host and not callable(given) and np.shape(given) != (table.vocabulary_size, table.dim):
            raise BadInputError(
                f"its initializer has the shape {list(np.shape(given))}; give the table's, or a function or a dict",
                f'the table "{name}"',
            )
        if optimizer := table.optimizer or usual:
            if not isinstance(optimizer, Optimizer) or not hasattr(optimizer, "type"):
                raise TypeError(f"an optimizer is such as SGD(0.1) or Adam(0.001), not {optimizer!r}")
            entry["optimizer"] = {
                "type": optimizer.type,
                "learning_rate": self._rate_entry(optimizer.learning_rate),
                **optimizer.settings,
            }
        return entry

    def _rate_entry(self, rate: Rate) -> object:
        if not callable(rate):
            return rate
        if rate not in self.rates:
            self.rates.append(rate)
        return {"input": str(self.rates.index(rate))}

    def initial_arrays(self, among: Container[str] | None = None) -> Iterator[tuple[str, Any]]:
        """The tables whose values are made on the host."""
        for name, table in self.tables.items():
            given: Any = table.initializer
            if table.is_made_on_host and (among is None or name in among):
                yield name, given((table.vocabulary_size, table.dim)) if callable(given) else given

    def flatten(self, values: Any) -> dict[str, Any]:
        """By the features' names, from values in their structure. What is None or absent is left out."""
        if isinstance(values, pa.Table | pa.RecordBatch) and isinstance(self.structure, Mapping):
            values = {name: values[name] for name in values.column_names if name in self.structure}
        found = (value for _, _, value in _walk(self.structure, values, ""))
        return {name: value for name, value in zip(self.features, found, strict=True) if value is not None}

    def unflatten(self, by_name: Mapping[str, Any]) -> Any:
        values = (by_name[name] for name in self.features)

        def fill(features: Features) -> Any:
            if isinstance(features, FeatureConfig):
                return next(values)
            if isinstance(features, Mapping):
                return {key: fill(child) for key, child in features.items()}
            children = [fill(child) for child in features]
            make: Any = getattr(features, "_make", type(features))
            return make(children)

        return fill(self.structure)


def serialize(features: Features, optimizer: Optimizer | None = None, *, seed: int = 0) -> bytes:
    """Equal configurations give equal bytes. A rate that is a function stands as its number, in order of first use."""
    return Config(features, optimizer, seed).json.encode()
