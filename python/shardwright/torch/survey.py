"""A first run of the module on the example, which finds its bags, its numbers, and a batch size that stands out."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils.weak import WeakTensorKeyDictionary

from shardwright.torch.counts import Seen, numbers_of
from shardwright.torch.functions import run_both_ways
from shardwright.torch.runner import Runner, tensors_in
from shardwright.torch.subject import Subject
from shardwright.torch.trees import Path, leaves

_LEAST_BATCH = 37


@dataclass(frozen=True)
class Bags:
    """Flat arguments that an EmbeddingBag cuts into bags."""

    ids: Path
    weights: frozenset[Path]
    bounds: Path
    """The argument that says where."""
    offsets: torch.Tensor
    """As the lookup was given them."""
    includes_last: bool


class Survey(Runner):
    def __init__(self, subject: Subject) -> None:
        super().__init__(subject.parameters)
        self.subject = subject
        self.seen = Seen()
        self.numbers: set[int] = set()
        """Every size and whole number that an op was given."""
        self.bags: dict[Path, Bags] = {}
        self._origins = WeakTensorKeyDictionary()

    def watch(self, arguments: Mapping[str, Any]) -> None:
        for path, leaf in leaves(arguments).items():
            if isinstance(leaf, torch.Tensor) and leaf.dim() == 1:
                self._origins[leaf] = frozenset([path])

    def applied(self, function: type, args: Sequence[Any], kwargs: Any, usual: Callable[..., Any]) -> Any:
        run_both_ways(function, args)
        return usual(*args, **kwargs)

    def _origins_of(self, *values: object) -> frozenset[Path]:
        return frozenset().union(*(self._origins.get(tensor, ()) for tensor in tensors_in(values)))

    def __torch_dispatch__(self, op: Any, _types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        result = self.execute(op, args, kwargs or {})
        if numbers := numbers_of(op, args, kwargs or {}):
            place = self.subject.place()
            self.seen.numbers[place.file, place.line].update(numbers)
        if torch.Tag.dynamic_output_shape in op.tags or op is torch.ops.aten.where.default:
            self.seen.chosen.update(len(tensor) for tensor in tensors_in(result) if tensor.dim())
        for leaf in pytree.tree_leaves((args, kwargs, result)):
            if isinstance(leaf, torch.Tensor):
                self.numbers.update(leaf.shape)
            elif isinstance(leaf, int):
                self.numbers.add(leaf)
        if "embedding_bag" in op.__name__:
            ids, bounds, weights = (self._origins_of(args[i : i + 1]) for i in (1, 2, 6))
            if len(ids) == len(bounds - ids) == 1:
                (own,) = ids
                weights = weights - ids - bounds | (self.bags[own].weights if own in self.bags else frozenset())
                self.bags[own] = Bags(own, weights, min(bounds - ids), args[2].clone(), len(args) > 7 and args[7])
        elif origins := self._origins_of(args):
            self._origins.update({tensor: origins for tensor in tensors_in(result) if tensor.dim() == 1})
        return result

    def free_primes(self) -> Iterator[int]:
        """Those that divide none of the numbers, from the least."""
        primes = (n for n in itertools.count(_LEAST_BATCH) if all(n % d for d in range(2, int(n**0.5) + 1)))
        return (prime for prime in primes if all(number % prime for number in self.numbers if number))
