"""Training and predicting on the caller's own batches."""

import os
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, ClassVar, Protocol, TypeAlias

from numpy.typing import NDArray

from shardwright import _core
from shardwright._batches import BatchReader
from shardwright._convert import Files, StrPath, Weights, device_options, file_list, tell, weight_options
from shardwright._holder import Holder
from shardwright.compiler import Compiled, core_of
from shardwright.errors import BadInputError


class ArrowTable(Protocol):
    """Such as pyarrow's tables, and the data frames of pandas and Polars."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


class KeyedJagged(Protocol):
    """TorchRec's KeyedJaggedTensor."""

    def keys(self) -> list[str]: ...
    def weights_or_none(self) -> Any: ...


class Dataclass(Protocol):
    __dataclass_fields__: ClassVar[dict[str, Any]]


Batch: TypeAlias = Mapping[str, Any] | ArrowTable | KeyedJagged | Dataclass | tuple[Any, ...]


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

    Columns may be PyTorch's tensors or TorchRec's jagged ones, and may lie within dicts and lists: `{"x": {"f0": ids}}`
    has the column "x.f0", and also "f0" if nothing else has that name. What the model does not read is ignored.
    """

    def __init__(
        self,
        compiled: Compiled,
        *,
        backend: str | None = None,
        init: StrPath | Weights | None = None,
        learn_from: Files | Batch | None = None,
        allow_out_of_range: bool = False,
        table_precision: str | None = None,
    ) -> None:
        core = core_of(compiled)
        self._compiled = compiled
        self._reader = BatchReader(core)
        options = device_options(backend) | {"allow_out_of_range": allow_out_of_range, "on_message": tell}
        if table_precision is not None and init is None:
            raise BadInputError("it rounds the weights of init; give those too", "table_precision")
        options["init"] = None if init is None else weight_options(init) | {"table_precision": table_precision}
        with ExitStack() as stack:
            if learn_from is not None and not isinstance(learn_from, str | os.PathLike | list | tuple):
                from pyarrow import parquet

                file = Path(stack.enter_context(tempfile.TemporaryDirectory()), "learn_from.parquet")
                parquet.write_table(self._reader.table(learn_from), file)
                learn_from = file
            super().__init__(_core.Session(core, options | {"learn_from": file_list(learn_from)}), backend)
        self._steps_given_back = self.steps_done
        """Those that the module of `to_torch` has counted already."""

    @property
    def compiled(self) -> Compiled:
        """What the session was made from."""
        return self._compiled

    def train(self, batch: Batch, rates: Mapping[str, float] | None = None) -> float:
        """One update, from at most the model's batch of samples. Returns the loss before it.

        A call that is refused changes nothing, also where the loss or a gradient is not finite.
        """
        with self._updating():
            return self._core.train(self._reader.columns(batch), _as_floats(rates))

    def submit(self, batch: Batch, rates: Mapping[str, float] | None = None) -> PendingLoss:
        """As `train`, without waiting for the step. The batch has been copied when this returns.

        If a step is refused, one that is queued behind it changes nothing either. If nobody has read its loss, the next
        call that waits for it raises its error.
        """
        with self._updating():
            return PendingLoss(self._core.submit(self._reader.columns(batch), _as_floats(rates)))

    def predict(self, batch: Batch) -> dict[str, NDArray[Any]]:
        """The model's outputs, for any number of samples. A NaN among them is an error."""
        return self._core.predict(self._reader.columns(batch))
