"""A multi-gate mixture of experts (Ma et al., 2018)."""

import jax
import jax.numpy as jnp

from .layers import binary_cross_entropy, lookup, mlp
from .optimizers import Adagrad, AdagradMomentum


def touched(batch):
    return {f"table{i}": batch[f"ids{i}"] for i in range(4)}


def predict(w, batch):
    rows = [lookup(w[table], ids[:, 0]) for table, ids in touched(batch).items()]
    x = jnp.concatenate([*rows, batch["dense"]], 1)
    experts = jnp.stack([jax.nn.relu(mlp(w, f"mixed.experts.{i}", x, 2)) for i in range(4)], 1)
    outputs = {}
    for i, task in enumerate(["click", "time"]):
        gate = jax.nn.softmax(x @ w[f"mixed.gates.{i}.weight"])
        outputs[task] = mlp(w, task, jnp.einsum("be,bed->bd", gate, experts), 2)
    return outputs


def loss(w, batch, step):
    outputs = predict(w, batch)
    time_loss = jnp.mean((outputs["time"] - batch["minutes"]) ** 2)
    return binary_cross_entropy(outputs["click"], batch["clicked"]) + 0.3 * time_loss, {}


def optimizer(name):
    if name.startswith("mixed.experts.") and name.endswith(".weight"):
        return Adagrad(0.05, initial_accumulator=1e-5, weight_decay=1e-4)
    return AdagradMomentum(0.01, momentum=0.9, initial_accumulator=1e-5)
