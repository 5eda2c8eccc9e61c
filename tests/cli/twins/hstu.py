"""Two HSTU blocks (Zhai et al., 2024), whose gradients are clipped by their norm."""

import jax
import jax.numpy as jnp

from .layers import layer_norm, linear
from .next_item import best_scores, last_real, placed_items, whole_softmax
from .optimizers import Adam

CLIP_NORM = 1


def touched(batch):
    return {}


def standard(x):
    return (x - x.mean(-1, keepdims=True)) / jnp.sqrt(x.var(-1, keepdims=True) + 1e-6)


def block(w, name, x, real, times):
    length, x = x.shape[1], x * real[..., None]
    u, *parts = jnp.split(jax.nn.silu(standard(x) @ w[f"{name}.uvqk.weight"]), 4, -1)
    v, q, k = (part.reshape(*real.shape, 2, -1) for part in parts)
    back = jnp.arange(length)[:, None] - jnp.arange(length)
    digits = jnp.frexp(jnp.abs(times[:, :, None] - times[:, None]).astype(float))[1]
    bias = w[f"{name}.position_bias"][back] + w[f"{name}.time_bias"][digits]
    shares = jax.nn.silu(jnp.einsum("bqhd,bkhd->bhqk", q, k) + bias[:, None]) / length
    attended = jnp.einsum("bhqk,bkhd->bqhd", shares * (real[:, None, None] & (back >= 0)), v).reshape(x.shape)
    return (x + linear(w, f"{name}.output", standard(attended) * u)) * real[..., None]


def forward(w, batch, step=None):
    x = placed_items(w, batch, step)
    for name in ("block1", "block2"):
        x = block(w, name, x, batch["history"] >= 0, batch["times"])
    return layer_norm(w, "states", x)


def predict(w, batch):
    return best_scores(w, last_real(forward(w, batch), batch["history"]), batch["history"])


def loss(w, batch, step):
    return whole_softmax(w, forward(w, batch, step), batch["next"]), {}


def optimizer(name):
    return Adam(lambda step: 0.003, beta2=0.98, epsilon=1e-4)
