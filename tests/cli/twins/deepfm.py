"""DeepFM (Guo et al., 2017), with batch normalization and dropout in the deep part."""

import jax
import jax.numpy as jnp
import numpy as np

from .dropout import dropout
from .layers import binary_cross_entropy, lookup, mlp, standardize
from .optimizers import Adagrad


def touched(batch):
    return dict.fromkeys(["first", "factors"], np.where(batch["values"] != 0, batch["ids"], -1))


def forward(w, batch, step=None):
    values = batch["values"][..., None]
    first_order = (lookup(w["first"], batch["ids"]) * values).sum(1)
    factors = lookup(w["factors"], batch["ids"]) * values
    second_order = jnp.triu(jnp.einsum("bid,bjd->bij", factors, factors), 1).sum((1, 2))[:, None]

    x = factors.reshape(len(factors), -1) @ w["hidden.weight"]
    x, running = standardize(w, "normal", x, training=step is not None, eps=1e-5)
    x = dropout(jax.nn.relu(x * w["normal.weight"] + w["normal.bias"]), 0.2, "dropped", step)
    return first_order + second_order + mlp(w, "deep", x, 2), running


def predict(w, batch):
    return {"logit": forward(w, batch)[0]}


def loss(w, batch, step):
    logit, running = forward(w, batch, step)
    return binary_cross_entropy(logit, batch["clicked"]), running


def optimizer(name):
    return Adagrad(0.05, initial_accumulator=1e-5)
