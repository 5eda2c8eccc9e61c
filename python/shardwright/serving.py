"""An exported folder at work: its transforms alone, or its scores over HTTP."""

import weakref
from typing import Any, Self

from numpy.typing import NDArray

from shardwright import _core
from shardwright._batches import BatchReader
from shardwright._convert import StrPath, tell
from shardwright.session import Batch


class Transforms:
    """From raw columns to the inputs of an exported model, exactly as training made them. It loads no XLA."""

    def __init__(self, folder: StrPath) -> None:
        self._core = _core.Transforms(folder, tell)
        self._reader = BatchReader(self._core)

    def __call__(self, batch: Batch) -> dict[str, NDArray[Any]]:
        """By name, as model.onnx takes them."""
        return self._core.apply(self._reader.columns(batch))


class Server:
    """Answers requests on threads of its own, until `stop` or the end of a `with` block."""

    def __init__(self, core: _core.Server) -> None:
        self._core = core
        self.address = core.address()
        self.model_name = core.model_name()

    def stop(self) -> None:
        """Takes no more requests, and waits for those that have begun."""
        self._core.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


def serve(
    folder: StrPath,
    *,
    host: str | None = None,
    port: int | None = None,
    cluster: str | None = None,
    memory: str | int | None = None,
    backend: str | None = None,
    init: StrPath | None = None,
    table_precision: str | None = None,
    allow_out_of_range: bool = False,
    max_request_bytes: int | None = None,
    max_rows: int | None = None,
    max_queue: int | None = None,
) -> Server:
    """What the `serve` command does. It returns once the server answers."""
    options = {
        "host": host,
        "port": port,
        "cluster": cluster,
        "memory": None if memory is None else str(memory),
        "backend": backend,
        "init": init,
        "table_precision": table_precision,
        "allow_out_of_range": allow_out_of_range,
        "max_request_bytes": max_request_bytes,
        "max_rows": max_rows,
        "max_queue": max_queue,
        "on_message": tell,
    }
    server = Server(_core.Server(folder, options))
    # Its threads log through Python, so they must end while that still runs, and without the GIL.
    weakref.finalize(server, server._core.stop)
    return server
