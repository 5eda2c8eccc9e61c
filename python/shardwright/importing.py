"""Models and plans of HugeCTR and TorchRec, in Shardwright's formats."""

import dataclasses
import enum
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from shardwright import _core
from shardwright._convert import Json, StrPath, to_json


class Imported(NamedTuple):
    result: dict[str, Any]
    """A model, or from a plan, hints."""
    not_carried_over: list[str]


def _text(value: Json | Sequence[Json] | StrPath) -> str:
    return Path(value).read_text(encoding="utf-8") if isinstance(value, str | os.PathLike) else to_json(value)


def import_json(
    source: Json | Sequence[Json] | StrPath, *, batch: int | None = None, model: Json | StrPath | None = None
) -> Imported:
    """What the `import` command does. A plan needs the `model` whose tables it places."""
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else "the input"
    text, left = _core.import_json(_text(source), name, batch, None if model is None else _text(model))
    return Imported(json.loads(text), left)


def _plain(value: object) -> object:
    if isinstance(value, enum.Enum):
        return value.name
    return "<function>" if callable(value) else value


def from_torchrec_tables(tables: Any, *, batch: int | None = None) -> Imported:
    """From EmbeddingBagConfigs or EmbeddingConfigs, or from the collection that has them."""
    for method in ("embedding_bag_configs", "embedding_configs"):
        if hasattr(tables, method):
            tables = getattr(tables, method)()
    entries = [
        {"type": type(table).__name__}
        | {field.name: _plain(getattr(table, field.name)) for field in dataclasses.fields(table)}
        for table in tables
    ]
    return import_json({"tables": entries}, batch=batch)


def from_torchrec_plan(plan: Any, *, model: Json | StrPath | None = None) -> Imported:
    """Hints from a ShardingPlan, or from one module's part of it."""
    modules = [plan] if isinstance(plan, Mapping) else plan.plan.values()
    tables = []
    for name, sharding in (item for module in modules for item in module.items()):
        shards = [
            [
                shard.shard_offsets[0],
                shard.shard_sizes[0],
                shard.shard_offsets[1],
                shard.shard_sizes[1],
                shard.placement.rank(),
            ]
            for shard in (sharding.sharding_spec.shards if sharding.sharding_spec else [])
        ]
        tables.append(
            {
                "name": name,
                "sharding": sharding.sharding_type,
                "compute_kernel": sharding.compute_kernel,
                "shards": shards,
            }
        )
    return import_json(
        {"shard_fields": ["row_offset", "rows", "column_offset", "columns", "rank"], "tables": tables}, model=model
    )
