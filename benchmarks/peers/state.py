"""The values that a step takes and gives, and their places on the devices."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from numpy.typing import NDArray

from benchmarks.workload import Arrays, Dlrm

AXIS = "devices"
SPLIT = PartitionSpec(AXIS)
REPLICATED = PartitionSpec()


class Layer(NamedTuple):
    weight: jax.Array
    bias: jax.Array


class Mlps(NamedTuple):
    bottom: list[Layer]
    top: list[Layer]


class Parameters(NamedTuple):
    tables: list[jax.Array]
    mlps: Mlps


class State(NamedTuple):
    weights: Parameters
    accumulators: Parameters


class Batch(NamedTuple):
    ids: jax.Array  # [samples, tables]
    dense: jax.Array  # [samples, features]
    label: jax.Array  # [samples, 1]


Step = Callable[[State, Batch], tuple[State, jax.Array]]
"""Gives the new state, and the loss before the update."""

PlaceTables = Callable[[list[NDArray[Any]]], list[jax.Array]]


def device_mesh() -> Mesh:
    return Mesh(np.array(jax.devices()), (AXIS,))


def place(value: NDArray[Any], spec: PartitionSpec) -> jax.Array:
    placed: jax.Array = jax.device_put(value, NamedSharding(device_mesh(), spec))
    return placed


def pad_rows(table: NDArray[Any], multiple: int) -> NDArray[Any]:
    """Pads with ones, so that a padded accumulator never gives 0/0."""
    return np.pad(table, ((0, -len(table) % multiple), (0, 0)), constant_values=1)


def place_state(model: Dlrm, saved: Arrays, place_tables: PlaceTables) -> State:
    """Puts the parameters and Adagrad slots that Shardwright saved on the devices. MLPs are replicated."""

    def parameters(suffix: str) -> Parameters:
        def mlp(name: str, layers: int) -> list[Layer]:
            return [
                Layer(*(place(saved[f"{name}.{i}.{field}{suffix}"], REPLICATED) for field in Layer._fields))
                for i in range(layers)
            ]

        tables = place_tables([saved[f"table_{i}{suffix}"] for i in range(len(model.rows))])
        return Parameters(tables, Mlps(mlp("bottom", model.bottom_layers), mlp("logit", model.top_layers)))

    return State(parameters(""), parameters("/a"))
