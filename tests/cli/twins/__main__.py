"""usage: python -m twins MODEL BATCH FOLDER

Trains a twin in float64, so that any rounding is Shardwright's. FOLDER has safetensors files: the twin starts from the
weights in `start`, trains for an epoch of `drawn` and predicts on `test`. It writes the samples that it really trained
on (see kinks.py) to `train`, and its results to `twin_losses`, `twin_state` and `twin_outputs`.
"""

import importlib
import sys
from functools import partial
from pathlib import Path

import jax
import numpy as np
from safetensors.numpy import load_file, save_file

from .kinks import away_from_kinks


def load(path):
    arrays = load_file(path)
    return {name: array.astype(np.float64) if array.dtype.kind == "f" else array for name, array in arrays.items()}


def save(path, arrays):
    save_file({name: np.ascontiguousarray(array) for name, array in arrays.items()}, path)


def batches(data, size):
    """The last one may be shorter."""
    samples = len(next(iter(data.values())))
    for start in range(0, samples, size):
        yield {name: array[start : start + size] for name, array in data.items()}


def on_rows(ids, new, old):
    """`old`, but for the rows that `ids` name."""
    rows = np.unique(ids[ids >= 0])
    merged = old.copy()
    merged[rows] = new[rows]
    return merged


def train(twin, weights, data, batch_size):
    """The samples that were used, the loss before each step, and the weights and slots after the last."""
    weights, slots, used, losses = dict(weights), {}, [], []
    loss_and_gradients = jax.jit(jax.value_and_grad(twin.loss, has_aux=True), static_argnames="step")
    for step, drawn in enumerate(batches(data, batch_size)):
        batch = away_from_kinks(partial(twin.loss, step=step), weights, drawn)
        used.append(batch)
        (loss, statistics), gradients = jax.device_get(loss_and_gradients(weights, batch, step=step))
        losses.append(loss)
        if limit := getattr(twin, "CLIP_NORM", None):
            scale = min(1, limit / np.sqrt(sum(np.sum(each**2) for each in gradients.values())))
            gradients = {name: each * scale for name, each in gradients.items()}
        touched = twin.touched(batch | {"step": step})
        for name in weights.keys() - statistics.keys():
            optimizer = twin.optimizer(name)
            old = weights[name], slots.get(name) or optimizer.slots(weights[name])
            new = optimizer.update(weights[name], gradients[name], step, **old[1])
            if name in touched:
                new = jax.tree.map(lambda new, old, ids=touched[name]: on_rows(ids, new, old), new, old)
            weights[name], slots[name] = new
        weights |= statistics
    samples = {name: np.concatenate([batch[name] for batch in used]) for name in data}
    named_slots = {f"{name}/{slot}": array for name in slots for slot, array in slots[name].items()}
    return samples, losses, weights, named_slots


def main(model, batch_size, folder):
    jax.config.update("jax_enable_x64", True)
    twin, folder = importlib.import_module(f"twins.{model}"), Path(folder)
    start, data, test = (load(folder / f"{name}.safetensors") for name in ("start", "drawn", "test"))
    samples, losses, weights, slots = train(twin, start, data, int(batch_size))
    save(folder / "train.safetensors", samples)
    save(folder / "twin_losses.safetensors", {"losses": losses})
    save(folder / "twin_state.safetensors", weights | slots)
    save(folder / "twin_outputs.safetensors", jax.jit(twin.predict)(weights, test))


if __name__ == "__main__":
    main(*sys.argv[1:])
