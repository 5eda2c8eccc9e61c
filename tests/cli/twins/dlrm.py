"""DLRM (Naumov et al., 2019)."""

import jax
import jax.numpy as jnp

from .layers import binary_cross_entropy, lookup, mlp
from .optimizers import RowwiseAdagrad, Sgd, schedule


def touched(batch):
    return {f"table{i}": batch[f"ids{i}"] for i in range(8)}


def predict(w, batch):
    bottom = jax.nn.relu(mlp(w, "bottom", batch["dense"], 2))
    features = jnp.stack([bottom, *(lookup(w[table], ids[:, 0]) for table, ids in touched(batch).items())], 1)
    first, second = jnp.triu_indices(features.shape[1], 1)
    pairs = jnp.einsum("bid,bjd->bij", features, features)[:, first, second]
    return {"logit": mlp(w, "logit", jnp.concatenate([bottom, pairs], 1), 3)}


def loss(w, batch, step):
    return binary_cross_entropy(predict(w, batch)["logit"], batch["clicked"]), {}


def optimizer(name):
    if name.startswith("table"):
        return RowwiseAdagrad(0.1, initial_accumulator=1e-8)
    return Sgd(schedule((0, 0.05), (100, 0.5), (5000, 0.5), (10000, 0.005)))
