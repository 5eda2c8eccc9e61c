"""Numbers that Python works out from sizes, such as `len(x) - 1`, as values that follow the real samples.

An op shows only the number. But the module runs on two batch sizes, the example's and the traced one. A number that
differs between them is no constant, and its two values tell its formula.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from shardwright.torch import formulas as f
from shardwright.torch.graph import Graph, Unsupported, Value, arrangement, mask_of
from shardwright.torch.places import Place

_POLYNOMIALS = [(0, 1, 0), (0, 1, -1), (0, 1, 1), (0, 2, -1), (1, 0, 0), (1, -1, 0)]
_POWERS = [1, -1, 0.5, -0.5, 0]
"""0 stands for the logarithm."""


def numbers_of(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[float]:
    """Those that an op is given by themselves, and that of `torch.tensor(number)`."""
    if op is torch.ops.aten.lift_fresh.default and args[0].numel() == 1 and not args[0].is_meta:
        args = [args[0].item()]
    return [x for x in (*args, *kwargs.values()) if type(x) in (int, float) and math.isfinite(x)]


@dataclass
class Seen:
    """In the run on the example."""

    numbers: defaultdict[tuple[str, int], set[float]] = field(default_factory=lambda: defaultdict(set))
    """By file and line."""
    chosen: set[int] = field(default_factory=set)
    """The numbers of rows that masks chose, and of the ids in bags."""


@dataclass(frozen=True)
class _Formula:
    """A power of a polynomial in the count."""

    coefficients: tuple[int, int, int]
    power: float

    def at(self, count: int) -> float:
        square, linear, fixed = self.coefficients
        base = (square * count + linear) * count + fixed
        return 0 if base <= 0 else float(base**self.power if self.power else math.log(base))

    def of(self, count: Value, factor: float, is_whole: bool) -> Value:
        square, linear, fixed = self.coefficients
        count = f.cast(count, "int64") if is_whole else count
        base = f.add(f.mul(count, f.add(f.mul(count, square), linear) if square else linear), fixed)
        if is_whole:
            return f.binary("floor_divide", f.mul(base, round(2 * factor)), 2)
        base = base if abs(self.power) == 1 else f.unary("sqrt" if self.power else "log", base)
        return f.div(factor, base) if self.power < 0 else f.mul(base, factor)

    def gives_whole_numbers(self, factor: float) -> bool:
        """So that `n // 2` is not taken for (n - 1) / 2."""
        return self.power == 1 and (factor * (2 if self.coefficients == (1, -1, 0) else 1)).is_integer()


class Counts:
    def __init__(self, graph: Graph, example_batch: int, seen: Seen) -> None:
        self.graph, self.example_batch, self.seen = graph, example_batch, seen
        self._measured: defaultdict[str, dict[object, int]] = defaultdict(dict)
        """By file, the axes with a mask whose sizes it asked for."""

    def measure(self, x: Value, place: Place) -> None:
        self._measured[place.file] |= {arrangement(size): size for size in x.shape if mask_of(size)}

    def varies(self, number: float, place: Place) -> bool:
        return number not in self.seen.numbers[place.file, place.line]

    def _fits(self, number: float, place: Place, traced: int, counts: set[int]) -> Iterator[tuple[_Formula, float]]:
        others = self.seen.numbers[place.file, place.line]
        is_rounded = float(torch.tensor(float(number))) == number and not float(number).is_integer()
        for formula in itertools.starmap(_Formula, itertools.product(_POLYNOMIALS, _POWERS)):
            factor = number / formula.at(traced)
            expected = [factor * formula.at(count) for count in counts if formula.at(count)]
            if (isinstance(number, float) or formula.gives_whole_numbers(factor)) and any(
                math.isclose(a, b, rel_tol=3e-7 if is_rounded else 1e-13) for a in expected for b in others
            ):
                yield formula, factor

    def value(self, number: float, place: Place) -> Value:
        """Of one that varies."""
        sizes = [(self.graph.batch, {self.example_batch})]
        sizes += [(size, self.seen.chosen) for size in self._measured[place.file].values()]
        fits = [(size, fit) for size, counts in sizes if (fit := next(self._fits(number, place, size, counts), None))]
        if len(fits) != 1:
            raise Unsupported(
                f"Python works out its number from {'one of several sizes' if fits else 'a size or a random draw'}, "
                "and it would not follow the batch; count with a tensor, such as mask.sum() or x.new_ones(len(x)).sum()"
            )
        ((size, (formula, factor)),) = fits
        return formula.of(f.count_of(self.graph, size), factor, isinstance(number, int))

    def within_pytorch(self, number: float) -> Value | None:
        """For PyTorch's decompositions, which were not seen on the example. They divide by numbers of elements."""
        graph = self.graph
        if abs(number) < 2**48 and graph.is_batch(number):
            return f.mul(f.cast(f.sample_count(graph), f.common_dtype([number])), number // graph.batch)
        if 1e-9 < abs(number) < 1 and graph.is_batch(whole := round(1 / number)):
            is_inverse = math.isclose(whole * number, 1, rel_tol=1e-14)
            return f.div(graph.batch / whole, f.sample_count(graph)) if is_inverse else None
        return None
