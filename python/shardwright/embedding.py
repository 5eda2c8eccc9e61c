"""Sharded embedding tables for a dense model of the caller's own."""

import gc
import weakref
from collections.abc import Container
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardwright import _core
from shardwright._arrays import Ragged, bags, numbers
from shardwright._convert import Json, StrPath, Weights, device_options, plan_options, weight_options
from shardwright._holder import Holder
from shardwright.compiler import Compiled
from shardwright.embedding_config import (
    FTRL,
    SGD,
    Adagrad,
    AdagradMomentum,
    Adam,
    Config,
    FeatureConfig,
    Features,
    Optimizer,
    RowwiseAdagrad,
    TableConfig,
    serialize,
)
from shardwright.errors import BadInputError, OutOfOrderError
from shardwright.runs import on_host

__all__ = [
    "FTRL",
    "SGD",
    "Adagrad",
    "AdagradMomentum",
    "Adam",
    "Engine",
    "FeatureConfig",
    "Optimizer",
    "Ragged",
    "RowwiseAdagrad",
    "TableConfig",
    "serialize",
]

_Arrays = dict[str, NDArray[Any]]


class Engine(Holder[_core.Engine]):
    """Ids, weights, activations and gradients all come in the structure of `features`.

    With the back end "none" it has no devices, and can only `load` and `lookup`. Each plan counts on its devices'
    memory, so a second engine on the same devices is refused until the first is closed or gone.
    """

    def __init__(
        self,
        features: Features,
        optimizer: Optimizer | None = None,
        *,
        cluster: str | None = None,
        backend: str | None = None,
        memory: str | int | None = None,
        host_memory: str | int | None = None,
        hints: Json | StrPath | None = None,
        strategy: str | None = None,
        seed: int = 0,
        allow_out_of_range: bool = False,
    ) -> None:
        self._config = Config(features, optimizer, seed)
        self._shapes: dict[str, tuple[int, ...]] = {}
        options = plan_options(cluster, memory, host_memory, hints, strategy=strategy)
        options |= device_options(backend) | {"allow_out_of_range": allow_out_of_range}
        # A rate may refer to the engine, and the collector cannot see a cycle that passes through C++.
        self._rates = [on_host(rate) for rate in self._config.rates]
        rates = [weakref.proxy(rate) for rate in self._rates]
        try:
            core = _core.Engine(self._config.json, rates, options)
        except OutOfOrderError:
            gc.collect()  # The engine that has the devices may be garbage.
            core = _core.Engine(self._config.json, rates, options)
        super().__init__(core, backend)

    def build(self, batch: int | None = None) -> None:
        """Plans for a global batch, which an `output_shape` tells too, and gives the tables their initial values."""
        self._core.build(batch)
        self._initialize()

    def _initialize(self, tables: Container[str] | None = None) -> None:
        """If an initializer fails, the engine closes, so that no table goes on with other values than it was given."""
        try:
            for name, values in self._config.initial_arrays(tables):
                self.set_weights(name, values)
        except BaseException:
            self.close()
            raise

    @property
    def compiled(self) -> Compiled:
        """The plan. A notebook shows its page."""
        return Compiled(self._core.compiled())

    def serialize(self) -> bytes:
        return self._config.json.encode()

    def enqueue(self, features: Any, weights: Any = None, training: bool = True) -> None:
        """Takes each feature's ids: an array padded with -1, a list of lists, an Arrow list array or a `Ragged`."""
        self._core.enqueue(*self._inputs(features, weights), bool(training))

    def dequeue(self) -> Any:
        """The activations: for each feature, [samples, ..., dim]."""
        activations = self._core.dequeue()
        self._shapes = {name: activation.shape for name, activation in activations.items()}
        return self._config.unflatten(activations)

    def apply_gradients(self, gradients: Any) -> None:
        """One update in place. None stands for a gradient of zeros. One that is NaN is refused, and changes nothing."""
        given = {
            name: numbers(each, f'the gradient of "{name}"') for name, each in self._config.flatten(gradients).items()
        }
        zeros = {name: np.zeros(shape, np.float32) for name, shape in self._shapes.items() if name not in given}
        with self._updating():
            self._core.apply_gradients(given | zeros)

    def discard(self) -> None:
        """Forgets a step that has begun."""
        self._core.discard()

    def lookup(self, features: Any, weights: Any = None) -> Any:
        """The activations at once, and without training."""
        return self._config.unflatten(self._core.lookup(*self._inputs(features, weights)))

    def load(self, weights: StrPath | Weights) -> list[str]:
        """From any engine or model with these tables. Returns the tables and slots that it lacked, which start anew."""
        lacking = self._core.load(weight_options(weights))
        self._initialize(() if self._backend == "none" else lacking)
        return lacking

    def _inputs(self, features: Any, weights: Any) -> tuple[_Arrays, _Arrays, _Arrays]:
        shapes = {
            name: () if feature.output_shape is None else tuple(feature.output_shape)[1:]
            for name, feature in self._config.features.items()
        }
        ids = {
            name: bags(each, f'the ids of "{name}"', shapes[name])
            for name, each in self._config.flatten(features).items()
        }
        flat_weights = {}
        for name, each in self._config.flatten(weights).items():
            place = f'the weights of "{name}"'
            own, lengths = bags(each, place, shapes[name], padding=0)
            values, id_lengths = ids.get(name, (own, lengths))
            if lengths is not None:
                expected = np.broadcast_to(values.shape[-1:], values.shape[:-1]) if id_lengths is None else id_lengths
                if not np.array_equal(lengths.flat, expected.flat):
                    raise BadInputError("their bags are not as long as those of the ids; give one for each id", place)
            is_ragged = lengths is not None or id_lengths is not None
            flat_weights[name] = own.reshape(values.shape) if is_ragged and own.size == values.size else own
        ragged = {name: lengths for name, (_, lengths) in ids.items() if lengths is not None}
        return {name: values for name, (values, _) in ids.items()}, ragged, flat_weights
