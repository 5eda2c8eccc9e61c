"""Two towers with in-batch negatives, corrected for how often an item is sampled (Yi et al., 2019)."""

import jax
import jax.numpy as jnp
import numpy as np

from .layers import lookup, mlp
from .optimizers import Adagrad


def touched(batch):
    return {"users": batch["user"], "items": np.concatenate([batch["history"], batch["item"]], 1)}


def unit(x):
    return x / jnp.linalg.norm(x, axis=1, keepdims=True)


def predict(w, batch):
    lengths = (batch["history"] >= 0).sum(1, keepdims=True)
    past = lookup(w["items"], batch["history"]).sum(1) / jnp.maximum(lengths, 1)
    user = jnp.concatenate([lookup(w["users"], batch["user"][:, 0]), past], 1)
    item = lookup(w["items"], batch["item"][:, 0])
    return {"query": unit(mlp(w, "user_tower", user, 2)), "candidate": unit(mlp(w, "item_tower", item, 2))}


def loss(w, batch, step):
    towers = predict(w, batch)
    scores = towers["query"] @ towers["candidate"].T / 0.2 - jnp.log(batch["chance"]).T
    accidental_hits = (batch["item"] == batch["item"].T) & ~jnp.eye(len(scores), dtype=bool)
    return -jnp.diagonal(jax.nn.log_softmax(jnp.where(accidental_hits, -jnp.inf, scores))).mean(), {}


def optimizer(name):
    return Adagrad(0.05, initial_accumulator=1e-5)
