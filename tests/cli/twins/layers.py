"""What several twins use. `w` is all the weights by name, and `name` is the prefix of a layer's."""

import jax
import jax.numpy as jnp


def lookup(table, ids):
    """Rows, with zeros for padding."""
    return table[ids] * (ids >= 0)[..., None]


def linear(w, name, x):
    return x @ w[f"{name}.weight"] + w[f"{name}.bias"]


def mlp(w, name, x, layers, activation=None):
    """The activation, by default relu, does not follow the last layer."""
    activation = activation or jax.nn.relu
    for layer in range(layers - 1):
        x = activation(linear(w, f"{name}.{layer}", x))
    return linear(w, f"{name}.{layers - 1}", x)


def standardize(w, name, x, training, eps):
    """Batch normalization without weight and bias, and the running statistics after it."""
    mean, variance = w[f"{name}.running_mean"], w[f"{name}.running_var"]
    if not training:
        return (x - mean) / jnp.sqrt(variance + eps), {}
    running = {
        f"{name}.running_mean": 0.9 * mean + 0.1 * x.mean(0),
        f"{name}.running_var": 0.9 * variance + 0.1 * x.var(0, ddof=1),
    }
    return (x - x.mean(0)) / jnp.sqrt(x.var(0) + eps), running


def binary_cross_entropy(logits, labels):
    logits = logits.reshape(labels.shape)
    return -jnp.mean(labels * jax.nn.log_sigmoid(logits) + (1 - labels) * jax.nn.log_sigmoid(-logits))


def layer_norm(w, name, x):
    standard = (x - x.mean(-1, keepdims=True)) / jnp.sqrt(x.var(-1, keepdims=True) + 1e-5)
    return standard * w[f"{name}.weight"] + w[f"{name}.bias"]


def gru(w, name, x, shares):
    """The last state, and all of them."""

    def step(state, given):
        own, share = given
        ours = jnp.split(own @ w[f"{name}.weight_ih"] + w[f"{name}.bias_ih"], 3, 1)
        theirs = jnp.split(state @ w[f"{name}.weight_hh"] + w[f"{name}.bias_hh"], 3, 1)
        reset, kept = jax.nn.sigmoid(ours[0] + theirs[0]), jax.nn.sigmoid(ours[1] + theirs[1])
        taken = share[:, None] * (1 - kept)
        state = (1 - taken) * state + taken * jnp.tanh(ours[2] + reset * theirs[2])
        return state, state

    last, states = jax.lax.scan(step, jnp.zeros((len(x), len(w[f"{name}.weight_hh"]))), (x.swapaxes(0, 1), shares.T))
    return last, states.swapaxes(0, 1)
