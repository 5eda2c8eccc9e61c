"""What the models of the next item share."""

import jax
import jax.numpy as jnp

from .dropout import dropout
from .layers import layer_norm, lookup


def placed_items(w, batch, step):
    return dropout(layer_norm(w, "scaled", lookup(w["items"], batch["history"]) + w["position"]), 0.5, "block0", step)


def last_real(states, history):
    last = jnp.max(jnp.where(history >= 0, jnp.arange(history.shape[1]), -1), 1)
    return states[jnp.arange(len(states)), last] * (last >= 0)[:, None]


def best_scores(w, queries, history):
    """The scores of the ten best items that are not in the history."""
    seen = (history[:, :, None] == jnp.arange(len(w["items"]))).any(1)
    return {"best:0": jax.lax.top_k(jnp.where(seen, -jnp.inf, queries @ w["items"].T), 10)[0]}


def mean_over_targets(losses, targets):
    return jnp.sum(losses * (targets >= 0)) / jnp.sum(targets >= 0)


def whole_softmax(w, states, targets):
    own = jnp.sum(states * lookup(w["items"], targets), -1)
    return mean_over_targets(jax.nn.logsumexp(states @ w["items"].T, -1) - own, targets)
