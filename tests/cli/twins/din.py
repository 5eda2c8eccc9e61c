"""The Deep Interest Network (Zhou et al., 2018)."""

import jax
import jax.numpy as jnp
import numpy as np

from .layers import binary_cross_entropy, linear, lookup, mlp, standardize
from .optimizers import Adagrad


def touched(batch):
    return {"users": batch["user"], "items": np.append(batch["history"], batch["item"])}


def forward(w, batch, training):
    user, item = lookup(w["users"], batch["user"]), lookup(w["items"], batch["item"])
    keys = lookup(w["items"], batch["history"])
    query = jnp.broadcast_to(item[:, None], keys.shape)
    scores = mlp(w, "interest", jnp.concatenate([query, keys, query - keys, query * keys], 2), 2, jax.nn.sigmoid)
    interest = jnp.sum(scores * keys, 1, where=batch["history"][..., None] >= 0)

    x = linear(w, "hidden", jnp.concatenate([user, item, interest], 1))
    standard, running = standardize(w, "gated", x, training, eps=1e-8)
    p = jax.nn.sigmoid(standard)
    x = linear(w, "narrow", p * x + (1 - p) * w["gated.alpha"] * x)
    return linear(w, "logit", jax.nn.relu(x) - w["active.weight"] * jax.nn.relu(-x)), running


def predict(w, batch):
    return {"logit": forward(w, batch, training=False)[0]}


def loss(w, batch, step):
    logit, running = forward(w, batch, training=True)
    return binary_cross_entropy(logit, batch["clicked"]), running


def optimizer(name):
    return Adagrad(0.05, initial_accumulator=1e-5)
