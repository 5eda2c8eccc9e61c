"""What both styles share: the layers after the lookups, and Adagrad. Matmuls are true float32."""

from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.peers.state import Batch, Layer, Mlps
from benchmarks.workload import Dlrm

Tree = TypeVar("Tree")


def _mlp(layers: list[Layer], x: jax.Array) -> jax.Array:
    for i, layer in enumerate(layers):
        x = jnp.matmul(jax.nn.relu(x) if i else x, layer.weight, precision="highest") + layer.bias
    return x


def _dot_interaction(vectors: jax.Array) -> jax.Array:
    """The lower triangle of each sample's Gram matrix. On a CPU, one gather beats concatenating the rows' slices."""
    samples, count, _ = vectors.shape
    gram = jnp.einsum("bfd,bgd->bfg", vectors, vectors, precision="highest").reshape(samples, -1)
    lower = np.flatnonzero(np.tri(count, k=-1))
    return gram.at[:, lower].get(indices_are_sorted=True, unique_indices=True, mode="promise_in_bounds")


def loss(model: Dlrm, mlps: Mlps, embedded: jax.Array, batch: Batch) -> jax.Array:
    """These samples' share of the global batch's mean loss. `embedded` is [samples, tables, width]."""
    bottom = jax.nn.relu(_mlp(mlps.bottom, batch.dense))
    dots = _dot_interaction(jnp.concatenate([bottom[:, None], embedded], axis=1))
    logit = _mlp(mlps.top, jnp.concatenate([bottom, dots], axis=1))
    return jnp.sum(jax.nn.softplus(logit) - batch.label * logit) / model.batch


def adagrad_step(model: Dlrm, gradient: jax.Array, accumulator: jax.Array) -> jax.Array:
    """The change in a weight, given an accumulator that already includes the gradient."""
    return -model.learning_rate * gradient / (jnp.sqrt(accumulator) + model.epsilon)


def adagrad(model: Dlrm, weights: Tree, accumulators: Tree, gradients: Tree) -> tuple[Tree, Tree]:
    """The new weights and accumulators, for dense gradients."""
    accumulators = jax.tree.map(lambda a, g: a + g * g, accumulators, gradients)
    return jax.tree.map(lambda w, a, g: w + adagrad_step(model, g, a), weights, accumulators, gradients), accumulators
