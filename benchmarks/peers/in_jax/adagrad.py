"""Adagrad, for dense gradients and for some rows of a table."""

import jax
import jax.numpy as jnp
from jax import lax

from benchmarks.peers.in_jax.stacks import Tensors
from benchmarks.peers.in_jax.state import Parameter
from benchmarks.peers.subset import Adagrad


def _squares(parameter: Parameter, gradient: jax.Array) -> jax.Array:
    rowwise = parameter.accumulator.shape != parameter.value.shape
    return jnp.mean(gradient * gradient, -1, keepdims=True) if rowwise else gradient * gradient


def _change(optimizer: Adagrad, gradient: jax.Array, accumulator: jax.Array) -> jax.Array:
    return -optimizer.learning_rate * gradient / (jnp.sqrt(accumulator) + optimizer.epsilon)


def update_all(optimizer: Adagrad, parameters: dict[str, Parameter], gradients: Tensors) -> dict[str, Parameter]:
    def update(parameter: Parameter, gradient: jax.Array) -> Parameter:
        accumulator = parameter.accumulator + _squares(parameter, gradient)
        return Parameter(parameter.value + _change(optimizer, gradient, accumulator), accumulator)

    return {name: update(parameter, gradients[name]) for name, parameter in parameters.items()}


def distinct(keys: jax.Array, fill: int) -> tuple[jax.Array, jax.Array]:
    """The sorted distinct keys, padded with `fill`, and each key's position among them."""
    ordered, order = lax.sort((keys, jnp.arange(keys.size)), num_keys=1, is_stable=False)
    position = jnp.cumsum(jnp.pad(ordered[1:] != ordered[:-1], (1, 0)), dtype=jnp.int32)
    found = jnp.full(keys.size, fill).at[position].set(ordered)
    return found, jnp.zeros_like(position).at[order].set(position, unique_indices=True)


def update_rows(optimizer: Adagrad, table: Parameter, rows: jax.Array, gradients: jax.Array) -> Parameter:
    """`rows` may repeat, and are padded with the table's length."""
    rows, position = distinct(rows, len(table.value))
    summed = jnp.zeros_like(gradients).at[position].add(gradients)
    accumulator = table.accumulator.at[rows].add(_squares(table, summed), mode="drop")
    change = _change(optimizer, summed, accumulator.at[rows].get(mode="clip"))
    return Parameter(table.value.at[rows].add(change, mode="drop"), accumulator)
