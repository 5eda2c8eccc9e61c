"""Training and predicting on the caller's own batches."""

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol, TypeAlias

from numpy.typing import NDArray

from shardwright import _core
from shardwright._arrays import arrow_table, columns
from shardwright._convert import Files, StrPath, Weights, device_options, file_list, tell, weight_options
from shardwright._holder import Holder
from shardwright.compiler import Compiled, core_of


class ArrowTable(Protocol):
    """Such as pyarrow's tables, and the data frames of pandas and Polars."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


Batch: TypeAlias = Mapping[str, Any] | ArrowTable


class PendingLoss:
    """The loss of a step that `Session.submit` has queued. `float(loss)` is `loss.result()`."""

    def __init__(self, core: _core.PendingLoss) -> None:
        self._core = core

    def result(self) -> float:
        """Waits for the step. If that was refused, this raises what `train` would have."""
        return self._core.result()

    def __float__(self) -> float:
        return self.result()


def _as_floats(rates: Mapping[str, float] | None) -> dict[str, float]:
    return {name: float(rate) for name, rate in (rates or {}).items()}


class Session(Holder[_core.Session]):
    """A model's weights on their devices.

    A batch has the columns that a data file would, and goes through the model's sources in the same way. Vocabularies,
    buckets and moments come from `init`, or are learned from `learn_from`: files, or one large batch.
    """

    def __init__(
        self,
        compiled: Compiled,
        *,
        backend: str | None = None,
        init: StrPath | Weights | None = None,
        learn_from: Files | Batch | None = None,
        allow_out_of_range: bool = False,
    ) -> None:
        core = core_of(compiled)
        options = device_options(backend) | {"allow_out_of_range": allow_out_of_range, "on_message": tell}
        options["init"] = None if init is None else weight_options(init)
        if learn_from is None or isinstance(learn_from, str | os.PathLike | list | tuple):
            super().__init__(_core.Session(core, options | {"learn_from": file_list(learn_from)}), backend)
            return
        from pyarrow import parquet

        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "learn_from.parquet")
            parquet.write_table(arrow_table(learn_from), file)
            super().__init__(_core.Session(core, options | {"learn_from": [file]}), backend)

    def train(self, batch: Batch, rates: Mapping[str, float] | None = None) -> float:
        """One update, from at most the model's batch of samples. Returns the loss before it.

        A call that is refused changes nothing, also where the loss or a gradient is not finite.
        """
        with self._updating():
            return self._core.train(columns(batch), _as_floats(rates))

    def submit(self, batch: Batch, rates: Mapping[str, float] | None = None) -> PendingLoss:
        """As `train`, without waiting for the step. The batch has been copied when this returns.

        If a step is refused, one that is queued behind it changes nothing either. If nobody has read its loss, the next
        call that waits for it raises its error.
        """
        with self._updating():
            return PendingLoss(self._core.submit(columns(batch), _as_floats(rates)))

    def predict(self, batch: Batch) -> dict[str, NDArray[Any]]:
        """The model's outputs, for any number of samples. A NaN among them is an error."""
        return self._core.predict(columns(batch))
