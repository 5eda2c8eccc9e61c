"""Sharded by hand: every device sees every id, pools the rows that it owns, and updates them sparsely."""

import jax
import jax.numpy as jnp
from jax import lax

from benchmarks.peers.in_jax import adagrad
from benchmarks.peers.in_jax.per_device import PerDevice, Update
from benchmarks.peers.in_jax.stacks import Stack, Tensors
from benchmarks.peers.in_jax.state import AXIS, Parameter
from benchmarks.peers.subset import Adagrad


class Manual(PerDevice):
    def look_up(self, stack: Stack, table: Parameter, batch: Tensors) -> tuple[jax.Array, Update]:
        devices = jax.device_count()
        whole = {name: lax.all_gather(batch[name], AXIS, tiled=True) for name in (stack.name, *stack.side_inputs)}
        ids = whole[stack.name] + stack.entry_offsets
        rows = jnp.where(ids % devices == lax.axis_index(AXIS), ids // devices, len(table.value))

        def update(gradient: jax.Array) -> Parameter:
            gradients = stack.spread(lax.all_gather(gradient, AXIS, tiled=True), whole).reshape(-1, stack.width)
            return adagrad.update_rows(Adagrad.of(self.model), table, rows.ravel(), gradients)

        own_share = stack.pool(table.value.at[rows].get(mode="fill", fill_value=0), whole)
        return lax.psum_scatter(own_share, AXIS, tiled=True), update
