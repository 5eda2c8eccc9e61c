"""Tables of one width, laid end to end so that one gather serves all their lookups."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, groupby
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from benchmarks.model import Lookup, Model, Table
from benchmarks.peers.arrays import Arrays

Tensors = dict[str, jax.Array]


@dataclass(frozen=True)
class Stack:
    """Either summed bags, or one multi-field lookup.

    A sample's ids are its entries, [samples, entries]. Pooling gives [samples, slots, width], with a slot for each bag
    or field.
    """

    name: str
    width: int
    tables: dict[str, Table]
    lookups: tuple[Lookup, ...]

    @cached_property
    def first_rows(self) -> dict[str, int]:
        return dict(zip(self.tables, accumulate((each.rows for each in self.tables.values()), initial=0), strict=False))

    @property
    def slots(self) -> int:
        return sum(lookup.fields for lookup in self.lookups)

    @property
    def side_inputs(self) -> list[str]:
        """What pooling reads besides the rows."""
        return [name for lookup in self.lookups for name in (lookup.weights, lookup.field_ids) if name]

    @property
    def entry_offsets(self) -> NDArray[np.int32]:
        """Added to an id, gives its row in the stack."""
        firsts = np.array([self.first_rows[lookup.table] for lookup in self.lookups], np.int32)
        return np.repeat(firsts, [lookup.length for lookup in self.lookups])

    def local_rows(self, devices: int) -> int:
        return -(-sum(table.rows for table in self.tables.values()) // devices)

    def ids(self, batch: Arrays) -> NDArray[Any]:
        return np.concatenate([batch[lookup.ids] for lookup in self.lookups], axis=1)

    def pool(self, rows: jax.Array, batch: Tensors) -> jax.Array:
        """From [samples, entries, width] to [samples, slots, width]."""
        if self.side_inputs:
            return jnp.einsum("bef,bed->bfd", self._shares(batch), rows)
        runs = [(len(list(run)), length) for length, run in groupby(lookup.length for lookup in self.lookups)]
        parts = jax.lax.split(rows, [bags * length for bags, length in runs], axis=1)
        pooled = [part.reshape(len(rows), *run, self.width).sum(2) for part, run in zip(parts, runs, strict=True)]
        return jnp.concatenate(pooled, axis=1)

    def spread(self, gradient: jax.Array, batch: Tensors) -> jax.Array:
        """The transpose of `pool`."""
        if self.side_inputs:
            return jnp.einsum("bef,bfd->bed", self._shares(batch), gradient)
        slots = np.repeat(np.arange(self.slots), [lookup.length for lookup in self.lookups])
        return gradient if len(slots) == self.slots else gradient.at[:, slots].get(mode="promise_in_bounds")

    def _shares(self, batch: Tensors) -> jax.Array:
        """Each entry's factor in each field."""
        (lookup,) = self.lookups
        weights, field_ids = (batch[name][..., None] for name in self.side_inputs)
        shares = jnp.where(field_ids == jnp.arange(lookup.fields), weights, 0)
        if lookup.combiner == "sum":
            return shares
        total = jnp.abs(shares).sum(1, keepdims=True)
        return shares / jnp.where(total > 0, total, 1)


def stacks_of(model: Model) -> list[Stack]:
    groups: dict[str, list[Lookup]] = {}
    for lookup in model.lookups:
        name = f"ids of {lookup.name}" if lookup.field_ids else f"ids of width {model.tables[lookup.table].dim}"
        groups.setdefault(name, []).append(lookup)
    return [
        Stack(name, model.tables[each[0].table].dim, {one.table: model.tables[one.table] for one in each}, tuple(each))
        for name, each in groups.items()
    ]
