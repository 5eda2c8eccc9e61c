"""What an expert writes with shard_map: distinct ids go to their owners in rounds, and updates are sparse."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from benchmarks.peers.arrays import Arrays
from benchmarks.peers.in_jax import adagrad
from benchmarks.peers.in_jax.per_device import PerDevice, Update
from benchmarks.peers.in_jax.stacks import Stack, Tensors
from benchmarks.peers.in_jax.state import AXIS, Parameter
from benchmarks.peers.subset import Adagrad

Carry = TypeVar("Carry")

# Larger rounds leave the cache.
ROUND_BYTES = 4 << 20
# A round ends where the first sender's chunk is full, so the others send a little less.
SLACK = 1.05


def fitted_chunk(stack: Stack, batches: list[Arrays]) -> int:
    """The smallest chunk that takes these batches in as few rounds as ROUND_BYTES allows."""
    devices = jax.device_count()
    senders = (ids for batch in batches for ids in np.split(stack.ids(batch) + stack.entry_offsets, devices))
    most = max(int(np.bincount(np.unique(ids) % devices).max()) for ids in senders)
    rounds = math.ceil(devices * most * stack.width * np.dtype(np.float32).itemsize / ROUND_BYTES)
    return min(most, math.ceil(SLACK * most / rounds))


def _swap(blocks: jax.Array) -> jax.Array:
    """Sends block i to device i."""
    received: jax.Array = lax.all_to_all(blocks, AXIS, 0, 0)
    return received


@dataclass(frozen=True)
class _Route:
    """A device's distinct ids, as sorted keys of the form owner * local_rows + local row."""

    keys: jax.Array
    position: jax.Array  # [samples, entries]: where each id is among the keys
    local_rows: int
    chunk: int

    @staticmethod
    def of(rows: jax.Array, local_rows: int, chunk: int) -> "_Route":
        devices = jax.device_count()
        end = devices * local_rows
        keys, position = adagrad.distinct((rows % devices * local_rows + rows // devices).ravel(), end)
        return _Route(
            jnp.pad(keys, (0, chunk + 1), constant_values=end), position.reshape(rows.shape), local_rows, chunk
        )

    def in_rounds(self, body: Callable[[Carry, jax.Array, jax.Array], Carry], initial: Carry) -> Carry:
        """Folds `body(carry, requested, sent)` over the rounds.

        `requested` holds the local rows that each device asks of this one, and `sent` the positions of the keys that
        this one asks of each owner. Both are [devices, chunk], with padding out of range. All senders stop at the same
        row of an owner, so a row's gradients meet in one round.
        """
        first_keys = jnp.arange(jax.device_count()) * self.local_rows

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


@dataclass(frozen=True)
class Routed(PerDevice):
    """`chunks` holds, for each stack, the most ids that a device sends each owner in a round."""

    chunks: dict[str, int]

    def look_up(self, stack: Stack, table: Parameter, batch: Tensors) -> tuple[jax.Array, Update]:
        route = _Route.of(batch[stack.name] + stack.entry_offsets, len(table.value), self.chunks[stack.name])
        for_each_key = jnp.zeros((route.position.size, stack.width))

        def fetch(fetched: jax.Array, requested: jax.Array, sent: jax.Array) -> jax.Array:
            return fetched.at[sent].set(_swap(table.value.at[requested].get(mode="clip")), mode="drop")

        def update(gradient: jax.Array) -> Parameter:
            key_gradients = for_each_key.at[route.position].add(stack.spread(gradient, batch))

            def apply(shard: Parameter, requested: jax.Array, sent: jax.Array) -> Parameter:
                received = _swap(key_gradients.at[sent].get(mode="fill", fill_value=0)).reshape(-1, stack.width)
                return adagrad.update_rows(Adagrad.of(self.model), shard, requested.ravel(), received)

            return route.in_rounds(apply, table)

        return stack.pool(route.in_rounds(fetch, for_each_key)[route.position], batch), update
