"""What a JAX user writes: large tables split by rows, jax.grad, and the partitioner does the rest."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from benchmarks.model import Model
from benchmarks.peers.arrays import Arrays
from benchmarks.peers.in_jax import adagrad, layers
from benchmarks.peers.in_jax.stacks import Stack, Tensors
from benchmarks.peers.in_jax.state import REPLICATED, State, Step, place, place_parts, stacked_batch, values_of
from benchmarks.peers.subset import Adagrad

MOST_REPLICATED_ROWS = 20_000


def _place_table(table: NDArray[Any]) -> jax.Array:
    if len(table) <= MOST_REPLICATED_ROWS:
        return place(table, REPLICATED)
    rows = -(-len(table) // jax.device_count())

    def part(device: int) -> NDArray[Any]:
        own = table[device * rows : (device + 1) * rows]
        return np.pad(own, ((0, rows - len(own)), (0, 0)))

    return place_parts(part)


def _pooled(stack: Stack, tables: Tensors, batch: Tensors) -> jax.Array:
    ids = jax.lax.split(batch[stack.name], [lookup.length for lookup in stack.lookups], axis=1)
    rows = [tables[lookup.table][each] for lookup, each in zip(stack.lookups, ids, strict=True)]
    return stack.pool(rows[0], batch) if stack.side_inputs else jnp.stack([bag.sum(1) for bag in rows], axis=1)


@dataclass(frozen=True)
class Gspmd:
    model: Model
    stacks: list[Stack]

    def place_tables(self, weights: Arrays) -> Tensors:
        return {name: _place_table(weights[name]) for name in self.model.tables}

    def host_batch(self, batch: Arrays) -> Arrays:
        return stacked_batch(self.model, self.stacks, batch)

    def step(self) -> Step:
        optimizer = Adagrad.of(self.model)

        def loss_of(tables: Tensors, dense: Tensors, batch: Tensors) -> jax.Array:
            pooled = {stack.name: _pooled(stack, tables, batch) for stack in self.stacks}
            return layers.loss(self.model, self.stacks, dense, pooled, batch)

        def step(state: State, batch: Tensors) -> tuple[State, jax.Array]:
            loss, gradients = jax.value_and_grad(loss_of, (0, 1))(*map(values_of, state), batch)
            return State(*(adagrad.update_all(optimizer, *each) for each in zip(state, gradients, strict=True))), loss

        return step
