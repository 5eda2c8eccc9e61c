"""An embedding engine as pure functions of its state."""

import logging
import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec
from numpy.typing import NDArray

from shardwright._convert import Json, StrPath, Weights
from shardwright.compiler import Compiled
from shardwright.embedding import Engine
from shardwright.embedding_config import Features, Optimizer
from shardwright.errors import BadInputError, DivergedError
from shardwright.jax.ids import check_form, check_range, narrowed, on_host
from shardwright.jax.pacing import watch
from shardwright.jax.program import Port, Program
from shardwright.jax.runtime import first_devices
from shardwright.jax.state import Route, State
from shardwright.runs import of_the_step


@contextmanager
def _without_callers_mesh() -> Iterator[None]:
    """Under a mesh with explicit axes, JAX refuses to compute with arrays of any other, such as ours."""
    with jax.sharding.use_abstract_mesh(AbstractMesh((), ())):
        yield


class Tables:
    """Takes what `Engine` does, and builds at once on JAX's devices. On CPU, the default cluster is all of them."""

    def __init__(
        self,
        features: Features,
        optimizer: Optimizer | None = None,
        *,
        batch: int | None = None,
        cluster: str | None = None,
        memory: str | int | None = None,
        hints: Json | StrPath | None = None,
        strategy: str | None = None,
        seed: int = 0,
    ) -> None:
        if cluster is None and jax.default_backend() != "cpu":
            raise BadInputError("it is needed to plan for accelerators; give one, such as v5e:2x4", "cluster")
        cluster = cluster or f"cpu:{jax.device_count()}"
        self._engine = Engine(
            features,
            optimizer,
            cluster=cluster,
            backend="jax",
            memory=memory,
            host_memory=0,
            hints=hints,
            strategy=strategy,
            seed=seed,
        )
        self._config = self._engine._config
        self._programs: dict[tuple[str, str], Program] = {}
        self._seed = seed
        self._lending = threading.RLock()
        try:
            for name, table in self._config.tables.items():
                if table.keyed is not None or table.is_pinned_to_host:
                    raise BadInputError(
                        "it is keyed or in host memory, so the host must see each batch, and inside jax.jit it cannot; "
                        'use an Engine with the back end "jax"',
                        f'the table "{name}"',
                    )
            self._engine.build(batch)
            self._devices = first_devices(len(self.compiled.report["devices"]))
            self._batch = self.compiled.model["batch"]
            if self._batch % len(self._devices):
                raise BadInputError(
                    f"it is {self._batch}; JAX needs a multiple of the {len(self._devices)} devices", "batch"
                )
        except BaseException:
            self.close()
            raise
        self._init = self._program("init")
        watch(self.mesh.local_devices)
        self._fresh: State | None = self._take_state()

    @property
    def compiled(self) -> Compiled:
        return self._engine.compiled

    @property
    def mesh(self) -> Mesh:
        """One axis, "data", over the devices."""
        return self._init.mesh

    @property
    def by_sample(self) -> NamedSharding:
        """That of ids and activations."""
        return NamedSharding(self.mesh, PartitionSpec(self.mesh.axis_names))

    def init(self) -> State:
        fresh, self._fresh = self._fresh, None
        if fresh is not None:
            return fresh
        self._engine._core.forget_load()
        self._init = self._program("init")
        constants = self._take_state(empty=True).constants
        given = iter(constants)
        seed = np.array([self._seed], np.uint64).view(np.uint32)
        arguments = [next(given) if port.role == "constant" else seed for port in self._init.arguments]
        with jax.set_mesh(None):
            self._engine._core.swap_state(self._shards(self._init.call(*arguments)), 0)
        self._engine._initialize()
        return self._take_state()

    def put_ids(self, ids: Any, *, allow_out_of_range: bool = False) -> Any:
        """Checks ids on the host, where they have all their bits, and puts them on the devices for `lookup`.

        With several processes, each gives its own samples.
        """
        placed = {}
        for name, given, lead, rows, place in self._features(ids):
            own = on_host(given, place)
            check_form(own, (lead[0] // jax.process_count(), *lead[1:]), rows, place)
            if not allow_out_of_range:
                check_range(own, rows, place)
            # A copy, since CPU devices may share an array's memory, and the caller may fill it again.
            placed[name] = jax.make_array_from_process_local_data(self.by_sample, np.array(narrowed(own, rows)))
        return self._config.unflatten(placed)

    @_without_callers_mesh()
    def lookup(
        self, state: State, ids: Any, weights: Any = None, *, samples: Any = None, training: bool = True
    ) -> tuple[Any, Route]:
        """The activations of ids that are padded with -1. Only the first `samples` of the batch are real."""
        inputs = self._bags(ids, weights)
        count = self._count(self._batch if samples is None else samples)
        self._engine._core.reserve(
            {name: inputs[f"{name}/ids"].shape[-1] for name in self._config.features},
            [name for name in self._config.features if f"{name}/weights" in inputs],
        )
        trains = training and "lookup" in self.compiled.report["programs"]
        program = self._program("lookup" if trains else "predict")
        results = self._call(
            program, state, {"sample_count": lambda _: count, "input": lambda port: self._pack(port, inputs)}
        )
        activations = {port.entry["name"]: array for port, array in results if port.role == "output"}
        missed = next(array for port, array in results if port.role == "out_of_range").sum()
        arrays = tuple(array for port, array in results if port.role == "route")
        return self._config.unflatten(activations), Route(
            missed, arrays, count, self._program("update") if trains else None
        )

    @_without_callers_mesh()
    def update(self, state: State, route: Route, gradients: Any, rates: Sequence[Any] | None = None) -> State:
        """One update of the state that was looked up in. `rates` replace the functions, in order of first use.

        One that would not give finite weights changes nothing. Inside `jax.jit`, it is counted in `held_back`.
        """
        if route.update is None:
            raise BadInputError("its lookup was not for training, or no table has an optimizer", "route")
        if rates is None:
            rates = [of_the_step(rate)(state.step) for rate in self._config.rates]
        if len(rates) != len(self._config.rates):
            raise BadInputError(
                f"there are {len(rates)}; give one for each of {len(self._config.rates)} functions", "rates"
            )
        given = self._config.flatten(gradients)
        arrays = iter(route.arrays)

        def gradient(port: Port) -> jax.Array:
            name = port.entry["name"]
            array = jnp.asarray(given[name], jnp.float32) if name in given else jnp.zeros(port.shape, jnp.float32)
            if array.shape != port.shape:
                raise BadInputError(
                    f"it has the shape {array.shape}; give that of the activation, {port.shape}",
                    f'the gradient of "{name}"',
                )
            return array

        makers = {
            "sample_count": lambda _: route.samples,
            "step": lambda _: state.step,
            "rate": lambda port: jnp.array([rates[int(number)] for number in port.entry["rates"]], jnp.float32),
            "route": lambda _: next(arrays),
            "gradient": gradient,
        }
        results = self._call(route.update, state, makers)
        applied = next(array for port, array in results if port.role == "applied")
        if not isinstance(applied, jax.core.Tracer) and not applied:
            raise DivergedError(
                "one is NaN or too large for float32, or a rate is NaN or too low, so nothing was changed; "
                "go on from the state that you gave",
                "the gradients",
            )
        buffers = tuple(array for port, array in results if port.role == "state")
        return replace(state, buffers=buffers, step=state.step + applied, held_back=state.held_back + 1 - applied)

    def save(self, state: State, path: StrPath, *, keep: int | None = None) -> Path:
        """As `Engine.save`. With several processes all call it, and each writes its own slices."""
        with self._lent(state) as engine:
            if count := int(state.held_back):
                logging.getLogger("shardwright").warning(
                    "%d of the tables' updates changed nothing, for a gradient that was NaN or too large.", count
                )
            return engine.save(path, keep=keep)

    def load(self, weights: StrPath | Weights) -> State:
        self._fresh = None
        self._engine.load(weights)
        self._init = self._program("init")
        return self._take_state()

    def weights(self, state: State, name: str) -> NDArray[Any]:
        """A whole table or slot, on the host. With several processes, read a checkpoint instead."""
        with self._lent(state) as engine:
            return engine.weights(name)

    def close(self) -> None:
        self._fresh = None
        self._engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _program(self, name: str) -> Program:
        """The same object for the same text, so that `jax.jit` knows it again."""
        emitted = self._engine._core.program(name)
        if emitted not in self._programs:
            self._programs[emitted] = Program(*emitted, self._devices)
        return self._programs[emitted]

    def _call(self, program: Program, state: State, makers: dict[str, Any]) -> list[tuple[Port, jax.Array]]:
        self._check(state)
        names = [port.entry["name"] for port in self._init.arguments if port.role == "constant"]
        own = {
            "state": lambda port: state.buffers[port.entry["buffer"]],
            "constant": lambda port: state.constants[names.index(port.entry["name"])],
        }
        results = program.call(*((own | makers)[port.role](port) for port in program.arguments))
        if self._devices[0].platform == "cpu" and not isinstance(results[0], jax.core.Tracer):
            jax.block_until_ready(results)  # Outside jit, nothing else paces the caller.
        return list(zip(program.results, results, strict=True))

    def _check(self, state: State) -> None:
        shapes = [port.shape for port in self._init.results]
        if not isinstance(state, State) or [each.shape for each in state.buffers] != shapes:
            raise BadInputError("it is not one of these tables; give that from init, load or update", "state")

    def _count(self, samples: Any) -> jax.Array:
        is_integer = jnp.ndim(samples) == 0 and jnp.issubdtype(jnp.result_type(samples), jnp.integer)
        if not is_integer or not (isinstance(samples, jax.Array) or 0 <= samples <= self._batch):
            raise BadInputError(f"it is {samples}; give one integer from 0 to {self._batch}", "samples")
        return jnp.asarray(samples, jnp.int32)

    def _features(self, ids: Any) -> Iterator[tuple[str, Any, tuple[int, ...], int, str]]:
        """For each, its name, its ids, the shape of its bags, its table's rows, and its place in a message."""
        all_ids = self._config.flatten(ids)
        for name, feature in self._config.features.items():
            place = f'the ids of "{name}"'
            if name not in all_ids:
                raise BadInputError("they are missing; give every feature", place)
            lead = tuple(feature.output_shape or [self._batch])
            yield name, all_ids[name], lead, feature.table.vocabulary_size or 0, place

    def _bags(self, ids: Any, weights: Any) -> dict[str, jax.Array]:
        """By the names of the programs' inputs, each with an axis for the bags."""
        all_weights = self._config.flatten(weights)
        inputs = {}
        for name, given, lead, rows, place in self._features(ids):
            check_form(given, lead, rows, place)
            bags = jnp.asarray(narrowed(on_host(given, place) if np.ma.isMaskedArray(given) else given, rows))
            inputs[f"{name}/ids"] = bags.reshape(*lead, math.prod(given.shape[len(lead) :]))
            if name in all_weights:
                if jnp.shape(all_weights[name]) != given.shape:
                    raise BadInputError(
                        f"they have the shape {given.shape}, and their weights another; give one for each id", place
                    )
                inputs[f"{name}/weights"] = jnp.reshape(all_weights[name], inputs[f"{name}/ids"].shape)
        return inputs

    def _pack(self, port: Port, inputs: dict[str, jax.Array]) -> jax.Array:
        """The inputs of one type side by side, each padded to the bags that the program has."""
        features = {f"{name}/{kind}": (name, kind) for name in self._config.features for kind in ("ids", "weights")}
        parts = []
        for column in port.entry["columns"]:
            name, kind = features[column["input"]]
            ids = inputs[f"{name}/ids"]
            given = inputs.get(column["input"], jnp.ones(ids.shape)).astype(port.dtype)
            room = (column["stop"] - column["start"]) // math.prod(ids.shape[1:-1])
            widths = [(0, 0)] * (ids.ndim - 1) + [(0, room - ids.shape[-1])]
            parts.append(jnp.pad(given, widths, constant_values=-1 if kind == "ids" else 0).reshape(self._batch, -1))
        return jnp.concatenate(parts, axis=1)

    def _shards(self, buffers: Sequence[jax.Array]) -> list[list[jax.Array]]:
        return [
            port.split(jax.device_put(array, port.sharding))
            for port, array in zip(self._init.results, buffers, strict=True)
        ]

    def _take_state(self, *, empty: bool = False) -> State:
        """Out of the engine. The constants are copies, since the caller may donate them."""
        buffers, constants, step = self._engine._core.swap_state([], 0)
        ports = [port for port in self._init.arguments if port.role == "constant"]
        with jax.set_mesh(None):
            copies = [[shard.copy() for shard in shards] for shards in constants]
        whole = NamedSharding(self.mesh, PartitionSpec())
        return State(
            () if empty else tuple(port.join(shards) for port, shards in zip(self._init.results, buffers, strict=True)),
            tuple(port.join(shards) for port, shards in zip(ports, copies, strict=True)),
            jax.make_array_from_process_local_data(whole, np.asarray(step, np.int32)),
            jax.make_array_from_process_local_data(whole, np.asarray(0, np.int32)),
        )

    @contextmanager
    def _lent(self, state: State) -> Iterator[Engine]:
        self._check(state)
        with self._lending:
            self._engine._core.swap_state(self._shards(state.buffers), int(state.step))
            try:
                yield self._engine
            finally:
                self._engine._core.swap_state([], 0)
