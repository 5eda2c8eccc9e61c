"""A model with its batches and its loss, at sizes that suit a test or a benchmark."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

# The arguments of `forward` by parameter name, and the label.
Batch = tuple[dict[str, Any], Tensor]


@dataclass(frozen=True)
class Sizes:
    """The defaults suit a test. A benchmark might take:

    Sizes(batch=4096, rows=1_000_000, dim=16, fields=26, dense=13, length=50, hidden=None, init_std=0.01)
    """

    batch: int = 24
    rows: int = 50  # of each table
    dim: int = 8  # a multiple of 8, for the heads of attention
    fields: int = 4  # of one id each, at least 4; most models add bags or histories to them
    dense: int = 3
    length: int = 6  # of a history, and the most ids in a bag
    hidden: tuple[int, ...] | None = (16, 12)  # None for the library's own widths
    negatives: int = 3  # sampled for each example
    init_std: float = 0.2  # with the libraries' 1e-4, every example has nearly the same output


class Sampler:
    """Draws the columns of one batch."""

    def __init__(self, sizes: Sizes, batch: int, seed: int) -> None:
        self.sizes = sizes
        self.batch = batch
        self.generator = torch.Generator().manual_seed(seed)

    def integers(self, low: int, high: int, *shape: int) -> Tensor:
        """[batch, *shape] integers from `low` up to, but without, `high`."""
        return torch.randint(low, high, (self.batch, *shape), generator=self.generator)

    def reals(self, *shape: int) -> Tensor:
        return torch.rand((self.batch, *shape), generator=self.generator)

    def clicks(self, *shape: int) -> Tensor:
        return self.integers(0, 2, *shape).float()

    def ids(self, *shape: int) -> Tensor:
        """Ids other than 0, which pads."""
        return self.integers(1, self.sizes.rows, *shape)

    def lengths(self, shortest: int) -> Tensor:
        """Lengths of which the first is the longest possible and the last is `shortest`."""
        lengths = self.integers(shortest, self.sizes.length + 1)
        lengths[-1], lengths[0] = shortest, self.sizes.length
        return lengths

    def present(self, lengths: Tensor) -> Tensor:
        """Which of [batch, length] places are not padding."""
        return torch.arange(self.sizes.length) < lengths[:, None]

    def history(self, lengths: Tensor) -> Tensor:
        """[batch, length] ids, padded at the end with 0."""
        return self.ids(self.sizes.length) * self.present(lengths)


@dataclass(frozen=True)
class Case:
    """A step is `case.loss(case.module(**arguments), label)`, where `arguments, label = case.batch(seed)`.

    The loss is the one that the library's own trainer takes, without penalties on the weights.
    """

    sizes: Sizes
    module: nn.Module
    draw: Callable[[Sampler], Batch]
    loss: Callable[[Any, Tensor], Tensor]

    def batch(self, seed: int, size: int | None = None) -> Batch:
        return self.draw(Sampler(self.sizes, self.sizes.batch if size is None else size, seed))


Builder = Callable[[Sizes], Case]


def redraw_tiny_weights(module: nn.Module, std: float) -> None:
    """Draws again the weights that a constructor gave a deviation of 1e-4, with no argument to say otherwise."""
    for parameter in module.parameters():
        if 0 < parameter.detach().abs().max() < 1e-3:
            nn.init.normal_(parameter, std=std)
