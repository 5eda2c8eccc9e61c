"""Keeps samples off the one point where a relu has no gradient.

An input within float32 rounding of 0 opens the relu in one program and shuts it in another, and both are right. A step
has up to two million such inputs, so random samples do land there.
"""

from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

MARGIN = 1e-5  # As a share of the spread of the relu's inputs.


def away_from_kinks(loss, weights, batch):
    """The batch, with each sample that is near a kink replaced by a copy of another."""
    samples = len(next(iter(batch.values())))

    @jax.jit
    def near_a_kink(weights, batch):
        with mock.patch("jax.nn.relu", wraps=jax.nn.relu) as relu:
            loss(weights, batch)
        near = jnp.zeros(samples, bool)
        for (x,), _ in relu.call_args_list:
            near |= (jnp.abs(x) < MARGIN * x.std()).reshape(samples, -1).any(1)
        return near

    random = np.random.default_rng(0)
    # Through batch statistics, a replacement moves the other samples too.
    while (near := np.asarray(near_a_kink(weights, batch))).any():
        chosen = np.where(near, random.choice(np.flatnonzero(~near), samples), np.arange(samples))
        batch = {name: array[chosen] for name, array in batch.items()}
    return batch
