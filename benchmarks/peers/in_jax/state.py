"""The values that a step takes and gives, and their places on the devices."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from numpy.typing import NDArray

from benchmarks.model import Model
from benchmarks.peers.arrays import Arrays
from benchmarks.peers.in_jax.stacks import Stack, Tensors
from benchmarks.peers.subset import Adagrad, dense_parameters

AXIS = "devices"
SPLIT = PartitionSpec(AXIS)
REPLICATED = PartitionSpec()


class Parameter(NamedTuple):
    value: jax.Array
    accumulator: jax.Array


class State(NamedTuple):
    tables: dict[str, Parameter]
    dense: dict[str, Parameter]


Step = Callable[[State, Tensors], tuple[State, jax.Array]]
"""Gives the new state, and the loss before the update."""


class Style(Protocol):
    """One way to write the step. Styles that are equal have the same program."""

    def place_tables(self, weights: Arrays) -> Tensors: ...

    def host_batch(self, batch: Arrays) -> Arrays: ...

    def step(self) -> Step: ...


def sharding(spec: PartitionSpec) -> NamedSharding:
    return NamedSharding(Mesh(np.array(jax.devices()), (AXIS,)), spec)


def place(value: NDArray[Any], spec: PartitionSpec) -> jax.Array:
    placed: jax.Array = jax.device_put(value, sharding(spec), may_alias=False)
    return placed


def place_parts(part: Callable[[int], NDArray[Any]]) -> jax.Array:
    """An array split by rows, of which device i has `part(i)`. Only one part at a time is on the host."""
    parts = [
        jax.block_until_ready(jax.device_put(part(i), device, may_alias=False))
        for i, device in enumerate(jax.devices())
    ]
    shape = (len(parts) * len(parts[0]), *parts[0].shape[1:])
    return jax.make_array_from_single_device_arrays(shape, sharding(SPLIT), parts)


def stacked_batch(model: Model, stacks: list[Stack], batch: Arrays) -> Arrays:
    """One transfer of a stack's ids is faster than one for each lookup."""
    others = [*model.dense_inputs, *(name for stack in stacks for name in stack.side_inputs)]
    return {stack.name: stack.ids(batch) for stack in stacks} | {name: batch[name] for name in others}


def initial_state(model: Model, style: Style, weights: Arrays) -> State:
    """Dense parameters are replicated."""
    optimizer = Adagrad.of(model)

    def parameter(value: jax.Array, rowwise: bool) -> Parameter:
        shape = (*value.shape[:-1], 1) if rowwise else value.shape
        return Parameter(value, jnp.full(shape, optimizer.initial_accumulator, jnp.float32, device=value.sharding))

    return State(
        {name: parameter(table, optimizer.rowwise) for name, table in style.place_tables(weights).items()},
        {name: parameter(place(weights[name], REPLICATED), False) for name in dense_parameters(model, list(weights))},
    )


def values_of(parameters: dict[str, Parameter]) -> Tensors:
    return {name: parameter.value for name, parameter in parameters.items()}
