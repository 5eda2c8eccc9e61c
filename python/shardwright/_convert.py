"""From what callers pass to what the extension module takes."""

import json
import logging
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from shardwright.errors import BadInputError, with_keywords

StrPath: TypeAlias = str | os.PathLike[str]
Json: TypeAlias = Mapping[str, Any]
Files: TypeAlias = StrPath | Sequence[StrPath]


@dataclass(frozen=True)
class Weights:
    """Where starting values come from: a safetensors file or a checkpoint, and .npy files by parameter."""

    file: StrPath | None = None
    weights_only: bool = False
    torch_layout: bool = False
    ignore_unknown: bool = False
    arrays: Mapping[str, StrPath] = field(default_factory=dict)
    allow_other_ids: bool = False


def weight_options(init: StrPath | Weights) -> dict[str, Any]:
    return asdict(init if isinstance(init, Weights) else Weights(init))


def tell(message: tuple[str, bool]) -> None:
    text, is_warning = message
    level = logging.WARNING if is_warning else logging.INFO
    logging.getLogger("shardwright").log(level, "%s", with_keywords(text.removeprefix("warning: ")))


def to_json(value: object) -> str:
    """NumPy's numbers and arrays count as Python's."""

    def plain(item: Any) -> Any:
        if hasattr(item, "tolist"):
            return item.tolist()
        if isinstance(item, Mapping):
            return dict(item)
        raise BadInputError(f"{item!r} cannot be part of JSON; give numbers, text, lists and dicts")

    try:
        return json.dumps(value, default=plain, allow_nan=False)
    except BadInputError:
        raise
    except ValueError as error:
        raise BadInputError(f"it cannot be JSON ({error}); give finite numbers, text, lists and dicts") from None


def file_list(files: Files | None) -> list[StrPath]:
    return [files] if isinstance(files, str | os.PathLike) else list(files or [])


@contextmanager
def as_file(value: Json | StrPath | None, name: str) -> Iterator[StrPath | None]:
    """A path as it is, and a dict as a temporary file of that name."""
    if not isinstance(value, Mapping):
        yield value
        return
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, name)
        path.write_text(to_json(value))
        yield path


def plan_options(
    cluster: str | None,
    memory: str | int | None,
    host_memory: str | int | None,
    hints: Json | StrPath | None,
    **others: object,
) -> dict[str, Any]:
    given = {"hints_json": to_json(hints)} if isinstance(hints, Mapping) else {"hints": hints}
    sizes = {name: str(size) for name, size in [("memory", memory), ("host_memory", host_memory)] if size is not None}
    return {"cluster": cluster, **sizes, **given, **others}


def device_options(backend: str | None) -> dict[str, Any]:
    if backend != "jax":
        return {"backend": backend, "runtime": None}
    from shardwright.jax.runtime import JaxRuntime

    return {"runtime": JaxRuntime()}
