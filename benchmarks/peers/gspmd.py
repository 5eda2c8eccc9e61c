"""What a JAX user writes: large tables split by rows, jax.grad, and the partitioner does the rest."""

from typing import Any

import jax
import jax.numpy as jnp
from numpy.typing import NDArray

from benchmarks.peers import dlrm
from benchmarks.peers.state import REPLICATED, SPLIT, Batch, Parameters, State, Step, pad_rows, place
from benchmarks.workload import DEVICES, Dlrm

MOST_REPLICATED_ROWS = 20_000


def place_tables(tables: list[NDArray[Any]]) -> list[jax.Array]:
    return [
        place(pad_rows(table, DEVICES), SPLIT) if len(table) > MOST_REPLICATED_ROWS else place(table, REPLICATED)
        for table in tables
    ]


def make_step(model: Dlrm) -> Step:
    def loss_of(weights: Parameters, batch: Batch) -> jax.Array:
        embedded = jnp.stack([table[batch.ids[:, i]] for i, table in enumerate(weights.tables)], axis=1)
        return dlrm.loss(model, weights.mlps, embedded, batch)

    def step(state: State, batch: Batch) -> tuple[State, jax.Array]:
        loss, gradients = jax.value_and_grad(loss_of)(state.weights, batch)
        return State(*dlrm.adagrad(model, state.weights, state.accumulators, gradients)), loss

    return step
