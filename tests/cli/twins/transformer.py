"""One pre-norm transformer block over a history."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from .dropout import dropout
from .layers import binary_cross_entropy, layer_norm, lookup, mlp
from .optimizers import Adam, schedule

HEADS = 4


def touched(batch):
    return {"items": np.append(batch["history"], batch["item"])}


def self_attention(w, name, x, real):
    q, k, v = ((x @ w[f"{name}.{part}.weight"]).reshape(*real.shape, HEADS, -1) for part in ("query", "key", "value"))
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) / jnp.sqrt(q.shape[-1])
    seen = real[:, None, None, :]
    shares = jax.nn.softmax(jnp.where(seen, scores, -1e30)) * seen
    return jnp.einsum("bhqk,bkhd->bqhd", shares, v).reshape(x.shape) @ w[f"{name}.output.weight"]


def forward(w, batch, step=None):
    x = lookup(w["items"], batch["history"]) + w["position"]
    x += dropout(self_attention(w, "attended", layer_norm(w, "normal", x), batch["history"] >= 0), 0.1, "dropped", step)
    x += mlp(w, "forward", layer_norm(w, "normal2", x), 2, partial(jax.nn.gelu, approximate=False))
    return jnp.sum(x[:, 0] * lookup(w["items"], batch["item"]), 1)


def predict(w, batch):
    return {"logit": forward(w, batch)}


def loss(w, batch, step):
    return binary_cross_entropy(forward(w, batch, step), batch["clicked"]), {}


def optimizer(name):
    return Adam(schedule((0, 0.0005), (200, 0.002), (20000, 0.0001)), epsilon=1e-6, clip_gradient=(-1, 1))
