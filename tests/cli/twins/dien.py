"""The Deep Interest Evolution Network (Zhou et al., 2019), without its auxiliary loss."""

import jax
import jax.numpy as jnp
import numpy as np

from .layers import binary_cross_entropy, gru, lookup, mlp
from .optimizers import Adagrad


def touched(batch):
    return {"users": batch["user"], "items": np.append(batch["history"], batch["item"])}


def forward(w, batch):
    user, item, real = lookup(w["users"], batch["user"]), lookup(w["items"], batch["item"]), batch["history"] >= 0
    _, interests = gru(w, "interests", lookup(w["items"], batch["history"]), real)
    scores = jnp.einsum("btd,bd->bt", interests, item @ w["query.weight"])
    evolved, _ = gru(w, "evolved", interests, jax.nn.softmax(jnp.where(real, scores, -1e9)) * real)
    return mlp(w, "logit", jnp.concatenate([user, item, evolved], 1), 3)


def predict(w, batch):
    return {"logit": forward(w, batch)}


def loss(w, batch, step):
    return binary_cross_entropy(forward(w, batch), batch["clicked"]), {}


def optimizer(name):
    return Adagrad(0.05, initial_accumulator=1e-5)
