"""PyTorch's modules, and models and plans of HugeCTR and TorchRec, in Shardwright's formats."""

import dataclasses
import enum
import importlib.util
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

from shardwright import _core
from shardwright._convert import Json, StrPath, Weights, to_json
from shardwright.errors import BadInputError, MissingBackendError, WriteFailedError
from shardwright.session import Session


class Imported(NamedTuple):
    result: dict[str, Any]
    """A model, or from a plan, hints."""
    not_carried_over: list[str]


def _text(value: Json | Sequence[Json] | StrPath) -> str:
    if not isinstance(value, str | os.PathLike):
        return to_json(value)
    try:
        return Path(value).read_text(encoding="utf-8")
    except (OSError, UnicodeError) as error:
        raise BadInputError(f"it cannot be read ({error}); give a JSON file", os.fspath(value)) from None


def import_json(
    source: Json | Sequence[Json] | StrPath, *, batch: int | None = None, model: Json | StrPath | None = None
) -> Imported:
    """What the `import` command does. A plan needs the `model` whose tables it places."""
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else "the input"
    text, left = _core.import_json(_text(source), name, batch, None if model is None else _text(model))
    return Imported(json.loads(text), left)


def _fields(config: Any) -> dict[str, Any]:
    """Those of a dataclass that are set. What JSON cannot hold stands as its type, so that it is named all the same."""

    def plain(value: object) -> object:
        if isinstance(value, enum.Enum):
            return value.name
        return value if isinstance(value, str | Real | list | tuple) else f"<{type(value).__name__}>"

    values = {field.name: getattr(config, field.name) for field in dataclasses.fields(config)}
    return {name: plain(value) for name, value in values.items() if value is not None}


def _table_entry(table: Any) -> dict[str, Any]:
    entry = _fields(table) | {"type": "EmbeddingBagConfig" if hasattr(table, "pooling") else "EmbeddingConfig"}
    # TorchRec fills in a missing init_fn with partial(uniform_, a=..., b=...).
    start = getattr(table, "init_fn", None)
    if isinstance(start, partial) and getattr(start.func, "__name__", "") == "uniform_" and not start.args:
        del entry["init_fn"]
        entry |= {"weight_init_min": start.keywords.get("a", 0), "weight_init_max": start.keywords.get("b", 1)}
    return entry


def from_torchrec_tables(
    tables: Any, *, batch: int | None = None, bag_length: int | Mapping[str, int] | None = None
) -> Imported:
    """From EmbeddingBagConfigs or EmbeddingConfigs, or their collection. `bag_length` is a number, or by feature."""
    weighted = hasattr(tables, "is_weighted") and tables.is_weighted()
    for method in ("embedding_bag_configs", "embedding_configs"):
        if hasattr(tables, method):
            tables = getattr(tables, method)()
    entries: list[dict[str, Any]] = [_table_entry(table) | {"bag_length": bag_length} for table in tables]
    if isinstance(bag_length, Mapping):
        unknown = set(bag_length)
        for entry in entries:
            features = entry.get("feature_names") or [entry.get("name")]
            entry["bag_length"] = {name: bag_length[name] for name in features if name in bag_length}
            unknown -= set(features)
        if unknown:
            raise BadInputError(f'no table has the feature "{min(unknown)}"; correct its name', "bag_length")
    return import_json({"tables": entries, "is_weighted": weighted}, batch=batch)


def from_torchrec_plan(plan: Any, *, model: Json | StrPath | None = None) -> Imported:
    """Hints from a ShardingPlan, or from one module's part of it."""
    modules = [plan] if isinstance(plan, Mapping) else plan.plan.values()
    tables = []
    for name, sharding in (item for module in modules for item in module.items()):
        shards = [
            [*shard.shard_offsets, *shard.shard_sizes, shard.placement.rank()]
            for shard in (sharding.sharding_spec.shards if sharding.sharding_spec else [])
        ]
        entry = _fields(sharding) | {"name": name, "sharding": sharding.sharding_type, "shards": shards}
        tables.append({key: entry[key] for key in entry if key not in ("sharding_type", "sharding_spec", "ranks")})
    return import_json(
        {"shard_fields": ["row_offset", "column_offset", "rows", "columns", "rank"], "tables": tables}, model=model
    )


@dataclasses.dataclass(frozen=True)
class ImportedModule:
    model: dict[str, Any]
    weights: Weights | None
    """For `init`: the module's as they were at the import, with its optimizer's state. None on the meta device."""
    not_carried_over: list[str]

    def write(self, folder: StrPath) -> None:
        """Writes model.json and, if there are weights, weights.safetensors. Other files there are left alone."""
        text = _core.model_text(to_json(self.model), "the model")
        try:
            Path(folder).mkdir(parents=True, exist_ok=True)
            if self.weights is not None and self.weights.file is not None:
                with tempfile.TemporaryDirectory(dir=folder, prefix=".") as stage:
                    copy = shutil.copyfile(self.weights.file, Path(stage, "weights.safetensors"))
                    copy.replace(Path(folder, copy.name))
        except OSError as error:
            raise WriteFailedError(
                f"it cannot be written ({error.strerror}); choose another", os.fspath(folder)
            ) from None
        _core.write_file(Path(folder, "model.json"), text)


def _expect_torch() -> None:
    for package in ("torch", "safetensors"):
        if importlib.util.find_spec(package) is None:
            raise MissingBackendError(f'it needs {package}; install Shardwright with pip install ".[torch]"')


def from_torch(
    module: Any,
    example: Mapping[str, Any] | Sequence[Any],
    *,
    loss: Callable[[Any, Any], Any] | None = None,
    label: Any = None,
    optimizer: Any = None,
    bag_length: int | Mapping[str, int] | None = None,
    check: bool = True,
) -> ImportedModule:
    """A PyTorch module as a model. `example` has the arguments of `forward`, and its length is the model's batch.

    `loss` is any function of the module's output and the `label`. Without it, the model only predicts. `optimizer` may
    be a list. `bag_length` is the most ids in a bag of a jagged input, as one number or by name. Unless `check` is
    false, the model is run on the example and compared with the module, which is left as it was.
    """
    _expect_torch()
    from shardwright.torch import importer

    return importer.from_torch(module, example, loss, label, optimizer, bag_length, check)


def to_torch(session: Session, module: Any, optimizer: Any = None, *, loss: Any = None) -> None:
    """Copies the session's weights into the module that was imported, and their slots into its optimizer, or a list.

    A `loss` that is a module with parameters gets its own.
    """
    _expect_torch()
    from shardwright.torch import weights

    weights.to_torch(session, module, optimizer, loss)
