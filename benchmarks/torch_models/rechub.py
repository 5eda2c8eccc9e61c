"""The features and batches that Torch-RecHub's models share. They take a dict with a tensor for each feature."""

from typing import Any

from torch import Tensor
from torch_rechub.basic.features import DenseFeature, SequenceFeature, SparseFeature
from torch_rechub.basic.initializers import RandomNormal

from benchmarks.torch_models.case import Sampler, Sizes


def widths(sizes: Sizes) -> list[int]:
    """The library has no default widths."""
    return list(sizes.hidden or (256, 128))


def mlp(sizes: Sizes, **options: Any) -> dict[str, Any]:
    return {"dims": widths(sizes), **options}


def field(sizes: Sizes, name: str, **options: Any) -> Any:
    shape = {"vocab_size": sizes.rows, "embed_dim": sizes.dim}
    return SparseFeature(name, initializer=RandomNormal(0, sizes.init_std), **(shape | options))


def sequence(sizes: Sizes, name: str, pooling: str, shared_with: str | None = None) -> Any:
    initializer = RandomNormal(0, sizes.init_std)
    return SequenceFeature(name, sizes.rows, sizes.dim, pooling, shared_with, padding_idx=0, initializer=initializer)


def fields(sizes: Sizes, **options: Any) -> list[Any]:
    """f0, f1 and so on. The first two describe the item, and histories share their tables, whose row 0 pads."""
    return [field(sizes, f"f{i}", padding_idx=0 if i < 2 else None, **options) for i in range(sizes.fields)]


def bags(sizes: Sizes) -> list[Any]:
    return [sequence(sizes, "tags", "sum"), sequence(sizes, "clicked", "mean", shared_with="f0")]


def dense(sizes: Sizes) -> list[Any]:
    return [DenseFeature(f"d{i}") for i in range(sizes.dense)]


def columns(features: list[Any], sampler: Sampler, shortest: int = 0) -> dict[str, Tensor]:
    """A tensor for each feature. Pooled sequences have lengths of their own; the others describe the same events."""
    events = sampler.lengths(shortest)
    values: dict[str, Tensor] = {}
    for feature in features:
        if isinstance(feature, DenseFeature):
            values[feature.name] = sampler.reals()
        elif isinstance(feature, SparseFeature):
            values[feature.name] = sampler.ids()
        else:
            values[feature.name] = sampler.history(events if feature.pooling == "concat" else sampler.lengths(shortest))
    return values
