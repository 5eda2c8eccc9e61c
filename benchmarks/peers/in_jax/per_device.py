"""What the styles written with shard_map share: stacks split by rows, and data-parallel dense layers.

Row r of a stack is local row r // devices of device r % devices, its owner.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import lax
from numpy.typing import NDArray

from benchmarks.model import Model
from benchmarks.peers.arrays import Arrays
from benchmarks.peers.in_jax import adagrad, layers
from benchmarks.peers.in_jax.stacks import Stack, Tensors
from benchmarks.peers.in_jax.state import (
    AXIS,
    REPLICATED,
    SPLIT,
    Parameter,
    State,
    Step,
    place_parts,
    sharding,
    stacked_batch,
    values_of,
)
from benchmarks.peers.subset import Adagrad

Update = Callable[[jax.Array], Parameter]
"""Gives a device's new part of a stack, from the gradient of its samples' pooled vectors."""


def _owned_rows(stack: Stack, weights: Arrays, owner: int) -> NDArray[Any]:
    devices = jax.device_count()
    parts = [weights[name][(owner - first) % devices :: devices] for name, first in stack.first_rows.items()]
    padding = np.zeros((stack.local_rows(devices) - sum(map(len, parts)), stack.width), np.float32)
    return np.concatenate([*parts, padding])


@dataclass(frozen=True)
class PerDevice(ABC):
    model: Model
    stacks: list[Stack]

    @abstractmethod
    def look_up(self, stack: Stack, table: Parameter, batch: Tensors) -> tuple[jax.Array, Update]:
        """The pooled vectors of this device's samples, and the way back."""

    def place_tables(self, weights: Arrays) -> Tensors:
        return {stack.name: place_parts(partial(_owned_rows, stack, weights)) for stack in self.stacks}

    def host_batch(self, batch: Arrays) -> Arrays:
        return stacked_batch(self.model, self.stacks, batch)

    def step(self) -> Step:
        specs = State._make((SPLIT, REPLICATED))
        step: Step = jax.shard_map(
            self._on_device,
            mesh=sharding(SPLIT).mesh,
            in_specs=(specs, SPLIT),
            out_specs=(specs, REPLICATED),
            check_vma=False,
        )
        return step

    def _on_device(self, state: State, batch: Tensors) -> tuple[State, jax.Array]:
        pooled, updates = {}, {}
        for stack in self.stacks:
            pooled[stack.name], updates[stack.name] = self.look_up(stack, state.tables[stack.name], batch)
        with_gradients = jax.value_and_grad(partial(layers.loss, self.model, self.stacks), (0, 1))
        loss, (dense_gradients, pooled_gradients) = with_gradients(values_of(state.dense), pooled, batch)
        loss, dense_gradients = lax.psum((loss, dense_gradients), AXIS)
        tables = {name: update(pooled_gradients[name]) for name, update in updates.items()}
        return State(tables, adagrad.update_all(Adagrad.of(self.model), state.dense, dense_gradients)), loss
