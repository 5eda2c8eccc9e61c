"""The part of the model format that the peers implement."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from benchmarks.model import Model, Node

LAYERS = {"mlp", "cross", "dot_interaction", "concat", "reshape", "bce_with_logits"}
OPTIMIZER_DEFAULTS = {
    "adagrad": {"initial_accumulator": 0.0, "epsilon": 1e-10},
    "rowwise_adagrad": {"initial_accumulator": 0.0, "epsilon": 1e-8},
}


@dataclass(frozen=True)
class Adagrad:
    """`rowwise` is for tables. Dense parameters have an accumulator for each element."""

    rowwise: bool
    learning_rate: float
    initial_accumulator: float
    epsilon: float

    @staticmethod
    def of(model: Model) -> "Adagrad":
        keys = dict(model.optimizer)
        kind = keys.pop("type")
        return Adagrad(kind == "rowwise_adagrad", **(OPTIMIZER_DEFAULTS[kind] | keys))


def require_supported(model: Model) -> None:
    if model.optimizer["type"] not in OPTIMIZER_DEFAULTS:
        raise ValueError(f'the peers lack the optimizer "{model.optimizer["type"]}"; use adagrad or rowwise_adagrad')
    for layer in model.layers:
        if layer.op not in LAYERS:
            raise ValueError(
                f'"{layer.name}": the peers lack the op "{layer.op}"; they have {", ".join(sorted(LAYERS))}'
            )
    for lookup in model.lookups:
        alone = sum(other.table == lookup.table for other in model.lookups) == 1
        summed_bag = lookup.op == "embedding_bag" and lookup.combiner == "sum" and not lookup.weights
        fielded = lookup.op == "multi_field_embedding" and lookup.combiner in ("sum", "mean") and alone
        if not (summed_bag or fielded):
            raise ValueError(
                f'"{lookup.name}": the peers have sums of unweighted bags, and multi-field sums and means of a table '
                "that no other lookup reads"
            )


def activations(mlp: Node) -> list[str]:
    """What follows each layer."""
    between = [mlp.attributes.get("activation", "relu")] * (len(mlp.attributes["widths"]) - 1)
    return [*between, mlp.attributes.get("final_activation", "none")]


def pairs(interaction: Node, features: int) -> NDArray[np.int64]:
    """Where a dot interaction's results lie in a flattened Gram matrix."""
    below = np.tri(features, k=-1)
    return np.flatnonzero(below if interaction.attributes.get("triangle") == "lower" else below.T)


def reshaped(reshape: Node, samples: int) -> list[int]:
    return [samples if size == "batch" else size for size in reshape.attributes["shape"]]


def dense_parameters(model: Model, names: list[str]) -> list[str]:
    """Those of `names` that belong to a layer."""
    prefixes = tuple(f"{layer.name}." for layer in model.layers)
    return [name for name in names if name.startswith(prefixes)]
