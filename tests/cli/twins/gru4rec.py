"""GRU4Rec (Hidasi et al., 2016), with a softmax over sampled items."""

import jax
import jax.numpy as jnp
import numpy as np

from .dropout import dropout, random_words
from .layers import gru, lookup
from .next_item import best_scores, mean_over_targets
from .optimizers import Adam

SAMPLES, ROWS = 512, 2_000


def negatives(step):
    """Two words are the digits of a fraction of the rows."""
    words = random_words((2 * SAMPLES,), 0, "loss", step).reshape(SAMPLES, 2).tolist()
    return np.array([(high << 32 | low) * ROWS >> 64 for high, low in words])


def touched(batch):
    step = int(batch["step"])
    return {"items": np.concatenate([batch["history"].ravel(), batch["next"].ravel(), negatives(step)])}


def forward(w, batch, step=None):
    real = batch["history"] >= 0
    last, states = gru(w, "states", dropout(lookup(w["items"], batch["history"]), 0.3, "dropped", step), real)
    return last, states * real[..., None]


def predict(w, batch):
    return best_scores(w, forward(w, batch)[0], batch["history"])


def loss(w, batch, step):
    states, targets, drawn = forward(w, batch, step)[1], batch["next"], negatives(step)
    own = jnp.sum(states * lookup(w["items"], targets), -1, keepdims=True)
    others = jnp.where(targets[..., None] == drawn, -jnp.inf, states @ w["items"][drawn].T)
    return mean_over_targets(-jax.nn.log_softmax(jnp.concatenate([own, others], -1))[..., 0], targets), {}


def optimizer(name):
    return Adam(lambda step: 0.005, epsilon=1e-4)
