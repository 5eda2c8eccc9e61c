"""The dense layers alone, as if lookups cost nothing. Its losses are not the model's."""

import jax
import numpy as np

from benchmarks.peers.arrays import Arrays
from benchmarks.peers.in_jax.per_device import PerDevice, Update
from benchmarks.peers.in_jax.stacks import Stack, Tensors
from benchmarks.peers.in_jax.state import SPLIT, Parameter, place
from benchmarks.peers.subset import Adagrad


class Floor(PerDevice):
    """The pooled vectors are parameters, so that their gradient is still computed."""

    def place_tables(self, weights: Arrays) -> Tensors:
        random = np.random.default_rng(0)

        def pooled(stack: Stack) -> jax.Array:
            values = random.normal(0, stack.width**-0.5, (self.model.batch, stack.slots, stack.width))
            return place(values.astype(np.float32), SPLIT)

        return {stack.name: pooled(stack) for stack in self.stacks}

    def host_batch(self, batch: Arrays) -> Arrays:
        return {name: batch[name] for name in self.model.dense_inputs}

    def look_up(self, stack: Stack, table: Parameter, batch: Tensors) -> tuple[jax.Array, Update]:
        rate = Adagrad.of(self.model).learning_rate
        return table.value, lambda gradient: table._replace(value=table.value - rate * gradient)
