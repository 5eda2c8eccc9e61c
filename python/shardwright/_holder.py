"""What sessions and engines share: weights that stay on the devices."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

from numpy.typing import ArrayLike, NDArray

from shardwright import _core
from shardwright._arrays import numbers
from shardwright._convert import StrPath
from shardwright._signals import deferred_ctrl_c
from shardwright.errors import OutOfOrderError

Core = TypeVar("Core", _core.Session, _core.Engine)


class Holder(Generic[Core]):
    def __init__(self, core: Core, backend: str | None) -> None:
        self._open: Core | None = core
        self._backend = backend

    @property
    def _core(self) -> Core:
        if self._open is None:
            raise OutOfOrderError("it is closed; make a new one")
        return self._open

    def _updating(self) -> AbstractContextManager[object]:
        """JAX's runtime is Python code, where Ctrl-C would lose the new weights after the old ones were donated."""
        return deferred_ctrl_c() if self._backend == "jax" else nullcontext()

    def weights(self, name: str) -> NDArray[Any]:
        """A copy of a whole parameter, of a slot such as "items/a", or of a keyed table's "items/keys"."""
        return self._core.weights(name)

    def set_weights(self, name: str, values: ArrayLike) -> None:
        self._core.set_weights(name, numbers(values, f'"{name}"'))

    def save(self, path: StrPath, *, keep: int | None = None) -> Path:
        """To a .safetensors file, or to a new checkpoint in a folder, of which it keeps the last few."""
        return self._core.save(path, keep)

    @property
    def steps_done(self) -> int:
        return self._core.steps_done()

    @property
    def out_of_range(self) -> int:
        """The ids that have been counted as padding."""
        return self._core.out_of_range()

    @property
    def table_counts(self) -> dict[str, dict[str, dict[str, int]]]:
        """By table: the `cache`'s hits and misses, and how many `keys` are live, admitted, expired and evicted."""
        return self._core.table_counts()

    def close(self) -> None:
        """Frees the devices now."""
        self._open = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
