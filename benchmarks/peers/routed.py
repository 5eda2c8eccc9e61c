"""What an expert writes with shard_map: distinct ids go to their owners in rounds, and updates are sparse.

All tables are stacked into one. Stacked row r is local row r // DEVICES of device r % DEVICES, its owner.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import NDArray

from benchmarks.peers import dlrm
from benchmarks.peers.state import AXIS, REPLICATED, SPLIT, Batch, Parameters, State, Step, device_mesh, pad_rows, place
from benchmarks.workload import DEVICES, Dlrm

Carry = TypeVar("Carry")
Shard = tuple[jax.Array, jax.Array]
"""A device's rows of the stacked table, and their accumulators."""


def place_tables(tables: list[NDArray[Any]]) -> list[jax.Array]:
    stacked = pad_rows(np.concatenate(tables), DEVICES)
    return [place(np.concatenate([stacked[owner::DEVICES] for owner in range(DEVICES)]), SPLIT)]


def _distinct(keys: jax.Array, fill: int) -> tuple[jax.Array, jax.Array]:
    """The sorted distinct keys, padded with `fill`, and each key's position among them."""
    ordered, order = lax.sort((keys, jnp.arange(keys.size)), num_keys=1)
    position = jnp.cumsum(jnp.pad(ordered[1:] != ordered[:-1], (1, 0)), dtype=jnp.int32)
    distinct = jnp.full(keys.size, fill).at[position].set(ordered)
    return distinct, jnp.zeros_like(position).at[order].set(position, unique_indices=True)


def _swap(blocks: jax.Array) -> jax.Array:
    """Sends block i to device i."""
    received: jax.Array = lax.all_to_all(blocks, AXIS, 0, 0)
    return received


@dataclass(frozen=True)
class _Route:
    """A device's distinct ids, as sorted keys of the form owner * local_rows + local row."""

    keys: jax.Array
    position: jax.Array  # [samples, tables]: where each id is among the keys
    local_rows: int
    chunk: int

    @staticmethod
    def of(rows: jax.Array, local_rows: int, chunk: int) -> "_Route":
        end = DEVICES * local_rows
        keys, position = _distinct((rows % DEVICES * local_rows + rows // DEVICES).ravel(), end)
        return _Route(
            jnp.pad(keys, (0, chunk + 1), constant_values=end), position.reshape(rows.shape), local_rows, chunk
        )

    def in_rounds(self, body: Callable[[Carry, jax.Array, jax.Array], Carry], initial: Carry) -> Carry:
        """Folds `body(carry, requested, sent)` over the rounds.

        `requested` holds the local rows that each device asks of this one, and `sent` the positions of the keys that
        this one asks of each owner. Both are [DEVICES, chunk], with padding out of range. All senders stop at the same
        row of an owner, so a row's gradients meet in one round.
        """
        first_keys = jnp.arange(DEVICES) * self.local_rows

        def one_round(loop: tuple[jax.Array, jax.Array, Carry]) -> tuple[jax.Array, jax.Array, Carry]:
            _, cursor, carry = loop
            positions = cursor[:, None] + jnp.arange(self.chunk + 1)
            rows = jnp.minimum(self.keys[positions] - first_keys[:, None], self.local_rows)
            stop = lax.pmin(rows[:, -1], AXIS)
            goes = rows[:, :-1] < stop[:, None]
            requested = _swap(jnp.where(goes, rows[:, :-1], self.local_rows))
            sent = jnp.where(goes, positions[:, :-1], self.keys.size)
            return (stop < self.local_rows).any(), cursor + goes.sum(axis=1), body(carry, requested, sent)

        start = (jnp.array(True), jnp.searchsorted(self.keys, first_keys), initial)
        final: Carry = lax.while_loop(lambda loop: loop[0], one_round, start)[2]
        return final


def _lookup(table: jax.Array, route: _Route) -> jax.Array:
    def fetch(fetched: jax.Array, requested: jax.Array, sent: jax.Array) -> jax.Array:
        return fetched.at[sent].set(_swap(table.at[requested].get(mode="clip")), mode="drop")

    return route.in_rounds(fetch, jnp.zeros((route.keys.size, table.shape[1])))[route.position]


def _update(model: Dlrm, shard: Shard, route: _Route, embedded_gradient: jax.Array) -> Shard:
    width = embedded_gradient.shape[-1]
    key_gradients = jnp.zeros((route.keys.size, width)).at[route.position].add(embedded_gradient)

    def apply(shard: Shard, requested: jax.Array, sent: jax.Array) -> Shard:
        table, accumulator = shard
        received = _swap(key_gradients.at[sent].get(mode="fill", fill_value=0)).reshape(-1, width)
        rows, position = _distinct(requested.ravel(), route.local_rows)
        gradient = jnp.zeros_like(received).at[position].add(received)
        accumulator = accumulator.at[rows].add(gradient * gradient, mode="drop")
        change = dlrm.adagrad_step(model, gradient, accumulator.at[rows].get(mode="clip"))
        return table.at[rows].add(change, mode="drop"), accumulator

    return route.in_rounds(apply, shard)


def make_step(model: Dlrm, chunk: int) -> Step:
    """A step in which a device sends each owner at most `chunk` ids a round."""
    first_rows = np.cumsum((0, *model.rows[:-1]), dtype=np.int32)

    def per_device(state: State, batch: Batch) -> tuple[State, jax.Array]:
        ([table], mlps), ([accumulator], mlp_accumulators) = state
        route = _Route.of(batch.ids + first_rows, len(table), chunk)
        loss, (mlp_gradients, embedded_gradient) = jax.value_and_grad(dlrm.loss, argnums=(1, 2))(
            model, mlps, _lookup(table, route), batch
        )
        loss, mlp_gradients = lax.psum((loss, mlp_gradients), AXIS)
        mlps, mlp_accumulators = dlrm.adagrad(model, mlps, mlp_accumulators, mlp_gradients)
        table, accumulator = _update(model, (table, accumulator), route, embedded_gradient)
        return State(Parameters([table], mlps), Parameters([accumulator], mlp_accumulators)), loss

    parameter_specs = Parameters._make((SPLIT, REPLICATED))
    state_specs = State(parameter_specs, parameter_specs)
    step: Step = jax.shard_map(
        per_device,
        mesh=device_mesh(),
        in_specs=(state_specs, SPLIT),
        out_specs=(state_specs, REPLICATED),
        check_vma=False,
    )
    return step
