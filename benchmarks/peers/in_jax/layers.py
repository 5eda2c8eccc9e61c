"""The layers after the lookups. On a CPU, matmuls are true float32."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from benchmarks.model import Model, Node
from benchmarks.peers import subset
from benchmarks.peers.in_jax.stacks import Stack, Tensors

ACTIVATIONS: dict[str, Callable[[jax.Array], Any]] = {
    "relu": jax.nn.relu,
    "sigmoid": jax.nn.sigmoid,
    "tanh": jnp.tanh,
    "none": lambda x: x,
}


@dataclass(frozen=True)
class _Slots:
    """A range of the slots of one stack."""

    stack: str
    start: int
    stop: int


class _Values:
    """Inputs and results by name. Lookups that lie side by side are taken in one piece, and not joined again."""

    def __init__(self, stacks: Sequence[Stack], pooled: Tensors, batch: Tensors) -> None:
        self.named = dict(batch)
        self._pooled = pooled
        self._bags: dict[str, _Slots] = {}
        for stack in stacks:
            for slot, lookup in enumerate(stack.lookups):
                if lookup.field_ids:
                    self.named[lookup.name] = pooled[stack.name]
                else:
                    self._bags[lookup.name] = _Slots(stack.name, slot, slot + 1)
                    self.named[lookup.name] = pooled[stack.name][:, slot]

    def pieces(self, names: Sequence[str]) -> list[jax.Array]:
        """The values, with each run of neighbouring bags as one [samples, bags, width]."""
        runs: list[_Slots | str] = []
        for name in names:
            last, bag = runs[-1] if runs else None, self._bags.get(name)
            if bag and isinstance(last, _Slots) and (last.stack, last.stop) == (bag.stack, bag.start):
                runs[-1] = _Slots(bag.stack, last.start, bag.stop)
            else:
                runs.append(bag or name)
        return [
            self._pooled[run.stack][:, run.start : run.stop] if isinstance(run, _Slots) else self.named[run]
            for run in runs
        ]


def _mlp(node: Node, weights: Tensors, x: jax.Array) -> jax.Array:
    for i, activation in enumerate(subset.activations(node)):
        x = ACTIVATIONS[activation](x @ weights[f"{node.name}.{i}.weight"] + weights[f"{node.name}.{i}.bias"])
    return x


def _cross(node: Node, weights: Tensors, first: jax.Array) -> jax.Array:
    x = first
    for i in range(node.attributes["layers"]):
        product = x
        for factor in ("v", "u") if "rank" in node.attributes else ("weight",):
            product = product @ weights[f"{node.name}.{i}.{factor}"]
        x = first * (product + weights[f"{node.name}.{i}.bias"]) + x
    return x


def _dot_interaction(node: Node, pieces: list[jax.Array]) -> jax.Array:
    """On a CPU, one gather from the Gram matrix beats concatenating slices of its rows."""
    vectors = jnp.concatenate([piece.reshape(len(piece), -1, piece.shape[-1]) for piece in pieces], axis=1)
    gram = jnp.einsum("bfd,bgd->bfg", vectors, vectors).reshape(len(vectors), -1)
    pairs = subset.pairs(node, vectors.shape[1])
    return gram.at[:, pairs].get(indices_are_sorted=True, unique_indices=True, mode="promise_in_bounds")


def _apply(node: Node, weights: Tensors, values: _Values, global_batch: int) -> jax.Array:
    operands = [values.named[name] for name in node.inputs]
    x = operands[0]
    match node.op:
        case "mlp":
            return _mlp(node, weights, x)
        case "cross":
            return _cross(node, weights, x)
        case "dot_interaction":
            return _dot_interaction(node, values.pieces(node.inputs))
        case "concat" if x.ndim == 2:
            return jnp.concatenate([piece.reshape(len(x), -1) for piece in values.pieces(node.inputs)], axis=1)
        case "concat":
            return jnp.concatenate(operands, node.attributes["axis"])
        case "reshape":
            return x.reshape(subset.reshaped(node, len(x)))
        case "bce_with_logits":
            logits, labels = operands
            return jnp.mean(jax.nn.softplus(logits) - labels * logits) * (len(x) / global_batch)
    raise NotImplementedError(node.op)


def loss(model: Model, stacks: Sequence[Stack], weights: Tensors, pooled: Tensors, batch: Tensors) -> jax.Array:
    """These samples' share of the global batch's mean loss. `pooled` has an array for each stack."""
    values = _Values(stacks, pooled, batch)
    for node in model.layers:
        values.named[node.name] = _apply(node, weights, values, model.batch)
    return values.named[model.loss]
