"""SASRec (Kang and McAuley, 2018), with a softmax over all items."""

import jax
import jax.numpy as jnp

from .dropout import dropout
from .layers import layer_norm, mlp
from .next_item import best_scores, last_real, placed_items, whole_softmax
from .optimizers import Adam


def touched(batch):
    return {}


def causal_attention(w, name, x):
    q, k, v = ((x @ w[f"{name}.{part}.weight"]).reshape(*x.shape[:2], 2, -1) for part in ("query", "key", "value"))
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) / jnp.sqrt(q.shape[-1])
    shares = jax.nn.softmax(jnp.where(jnp.tri(x.shape[1], dtype=bool), scores, -jnp.inf))
    return jnp.einsum("bhqk,bkhd->bqhd", shares, v).reshape(x.shape) @ w[f"{name}.output.weight"]


def forward(w, batch, step=None):
    x = placed_items(w, batch, step)
    for i in (1, 2):
        x += dropout(causal_attention(w, f"attend{i}", layer_norm(w, f"normal{i}", x)), 0.5, f"heard{i}", step)
        x += dropout(mlp(w, f"forward{i}", layer_norm(w, f"level{i}", x), 2), 0.5, f"kept{i}", step)
    return layer_norm(w, "states", x)


def predict(w, batch):
    return best_scores(w, last_real(forward(w, batch), batch["history"]), batch["history"])


def loss(w, batch, step):
    return whole_softmax(w, forward(w, batch, step), batch["next"]), {}


def optimizer(name):
    return Adam(lambda step: 0.003, beta2=0.98, epsilon=1e-4)
