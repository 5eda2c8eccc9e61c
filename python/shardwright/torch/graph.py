"""The nodes of a model file while a module is traced, and the values that flow between them.

Shapes are plain numbers. The module is traced on a batch whose size is a prime that divides no other size in it, so an
axis is the batch's exactly if that prime divides it.
"""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import torch

from shardwright.torch.places import Place, Refusal

Shape: TypeAlias = tuple[int, ...]

LARGEST_WHOLE = 2**53
LARGEST_FLOAT = 3e38
"""Of the numbers in a model file. Larger ones, such as `finfo.min`, are computed."""


class Unsupported(Exception):
    """Why one use of an op cannot be carried over, and what to do about it."""


class Samples(int):
    """The size of a batch axis whose positions are not simply those of one sample after the other.

    In the model, an axis always has each sample's positions together. PyTorch may instead have `outer` blocks, each
    with all samples: [T, batch] flattened has T, and two tensors joined along the batch have 2. With a `mask`, PyTorch
    has only the positions where that holds, as in `x[mask]`, and the model keeps the others too.
    """

    outer: int
    mask: Value | None

    def __new__(cls, size: int, outer: int = 1, mask: Value | None = None) -> Samples:
        self = super().__new__(cls, size)
        self.outer, self.mask = outer, mask
        return self


def outer_of(size: int) -> int:
    return size.outer if isinstance(size, Samples) else 1


def mask_of(size: int) -> Value | None:
    return size.mask if isinstance(size, Samples) else None


def is_plain(size: int) -> bool:
    return outer_of(size) == 1 and mask_of(size) is None


def arrangement(size: int) -> tuple[int, int, Hashable]:
    """Equal for two axes whose positions mean the same."""
    mask = mask_of(size)
    return int(size), outer_of(size), mask and mask.key


def dtype_name(dtype: torch.dtype) -> str:
    if dtype.is_complex:
        raise Unsupported("it computes with complex numbers; use real ones")
    if dtype.is_floating_point:
        return "float32"
    return "bool" if dtype == torch.bool else "int64" if dtype in (torch.int64, torch.uint32) else "int32"


@dataclass(frozen=True, eq=False)
class Stored:
    """A parameter or buffer, under its name in the module's `state_dict`."""

    name: str
    tensor: torch.Tensor
    is_parameter: bool


@dataclass(eq=False)
class Node:
    """Besides those of a model file, `op` may be "input", or "refused" for what must not be needed in the end."""

    op: str
    inputs: Sequence[Value]
    attributes: Mapping[str, Any]
    place: Place
    holds: Mapping[str, Stored]
    """Its parameters, by their suffixes. A lookup's is "table"."""
    meaning: Hashable = None
    """Equal for nodes that predict the same, whatever dropout lies before them."""
    constant: torch.Tensor | None = None
    refusal: Refusal | None = None
    learns: bool = False
    """Whether a gradient can flow from it to a parameter."""


@dataclass(frozen=True, eq=False)
class Value:
    graph: Graph = field(repr=False)
    node: Node
    shape: Shape
    dtype: str
    result: int | None = None
    stored: Stored | None = None
    stretched: Value | None = None
    """What it is a broadcast of."""

    @property
    def key(self) -> Hashable:
        return self.node, self.result

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def constant(self) -> torch.Tensor | None:
        return self.node.constant

    @property
    def batch_axes(self) -> list[int]:
        return [axis for axis, size in enumerate(self.shape) if self.graph.is_batch(size)]

    def parts(self, role: str) -> Sequence[Value]:
        """Those of a refused value with that role. Any other has none."""
        return self.node.inputs if self.node.refusal and self.node.attributes["role"] == role else []

    def seen_as(self, shape: Iterable[int]) -> Value:
        """With other `Samples` for the same sizes."""
        return replace(self, shape=tuple(shape))

    def bare(self) -> Value:
        """As the model has it: with every position, and sample after sample."""
        return self.seen_as(map(int, self.shape))


class Graph:
    """A module is traced into one graph for training and then for predicting, and the two share what they can."""

    def __init__(self, batch: int, plain: frozenset[str], trains: bool) -> None:
        self.batch = batch
        self.trains = trains
        self.plain = plain
        """The parameters that are used in several ways, and so belong to no layer or table."""
        self.nodes: list[Node] = []
        self.place = Place()
        self.training = False
        self.notes: dict[str, None] = {}
        self.fixed_statistics: set[str] = set()
        """The running means that training reads and does not move."""
        self.moving_statistics: list[Value] = []
        """The results of the batch norms that move theirs."""
        self.traced_masks: dict[Hashable, torch.Tensor] = {}
        """By the arrangement of the rows that a mask chose, what it is for the samples that are traced."""
        self._known: dict[Hashable, Node] = {}
        self._by_meaning: dict[Hashable, Node] = {}
        self._repeats: Counter[Hashable] = Counter()

    def start(self, training: bool) -> None:
        self.training = training
        self._repeats.clear()

    def is_batch(self, size: float) -> bool:
        return size != 0 and size % self.batch == 0

    def note(self, line: str) -> None:
        self.notes[line] = None

    def can_hold(self, *values: Value | None) -> bool:
        """Whether a layer may take these as its own parameters."""
        return all(
            value is None or (value.stored and value.stored.is_parameter and value.stored.name not in self.plain)
            for value in values
        )

    def add(
        self,
        op: str,
        inputs: Sequence[Value],
        shape: Iterable[int],
        dtype: str,
        holds: Mapping[str, Value | None] | None = None,
        /,
        **attributes: Any,
    ) -> Value:
        shape = tuple(shape)
        kept = {arrangement(size) for size in shape}
        for size in (size for value in inputs for size in value.shape):
            if not is_plain(size) and arrangement(size) not in kept:
                raise Unsupported(
                    "it works along an axis that was chosen by a mask, or joined from several batches; "
                    "keep the batch as an axis of its own, and use torch.where for the mask"
                )
        held = {suffix: value.stored for suffix, value in (holds or {}).items() if value and value.stored}
        return Value(self, self._find(Node(op, inputs, attributes, self.place, held)), shape, dtype)

    def _find(self, node: Node) -> Node:
        """An equal node that is already there, or else this one."""
        kind = node.op, json.dumps(node.attributes), tuple((key, own.name) for key, own in node.holds.items())
        exact: Hashable = kind, tuple(value.key for value in node.inputs)
        meaning: Hashable = kind, tuple((value.node.meaning, value.result) for value in node.inputs)
        # Each call of these draws anew, or moves its statistics again.
        if node.op == "random" or (self.training and node.op in ("dropout", "batch_norm")):
            self._repeats[exact] += 1
            exact = exact, self._repeats[exact]
            meaning = exact if node.op == "random" else meaning
        if found := self._known.get(exact) or (None if self.training else self._by_meaning.get(meaning)):
            return found
        self._known[exact] = node
        node.meaning = self._by_meaning.setdefault(meaning, node).meaning or node
        if node.op == "dropout" and node.inputs[0].result is None:
            node.meaning = node.inputs[0].node.meaning
        holds_parameter = any(own.is_parameter for own in node.holds.values())
        reads_learner = any(value.node.learns and value.dtype == "float32" for value in node.inputs)
        node.learns = node.op != "stop_gradient" and (holds_parameter or reads_learner)
        self.nodes.append(node)
        return node

    def input(self, name: str, shape: Shape, dtype: str) -> Value:
        return self.add("input", [], shape, dtype, name=name)

    def parameter(self, stored: Stored) -> Value:
        shape = tuple(stored.tensor.shape)
        node = self._find(Node("parameter", [], {"shape": shape}, self.place, {"": stored}))
        return Value(self, node, shape, "float32", stored=stored)

    def constant(self, tensor: torch.Tensor) -> Value:
        dtype = dtype_name(tensor.dtype)
        tensor = tensor.detach().to(getattr(torch, dtype)).contiguous()
        if dtype == "int64" and bool(((tensor > LARGEST_WHOLE) | (tensor < -LARGEST_WHOLE)).any()):
            high = self.add(
                "mul", [self.constant(tensor >> 32), self.constant(torch.tensor(2**32))], tensor.shape, dtype
            )
            return self.add("add", [high, self.constant(tensor % 2**32)], tensor.shape, dtype)
        if dtype == "float32" and bool((is_large := tensor.isfinite() & (tensor.abs() > LARGEST_FLOAT)).any()):
            factors = torch.where(is_large, 2.0, 1.0)
            return self.add("mul", [self.constant(tensor / factors), self.constant(factors)], tensor.shape, dtype)
        key = dtype, tuple(tensor.shape), hashlib.sha256(tensor.numpy().data).digest()
        if key not in self._known:
            node = Node("constant", [], {}, self.place, {}, constant=tensor.clone())
            self._known[key] = node.meaning = node
            self.nodes.append(node)
        return Value(self, self._known[key], tuple(tensor.shape), dtype)

    def refused(self, refusal: Refusal, inputs: Sequence[Value], shape: Shape, dtype: str, role: str = "") -> Value:
        """A few ops can still use one with a role: its inputs "joined" along the batch, or their "offsets"."""
        node = Node("refused", inputs, {"role": role}, self.place, {}, refusal=refusal, learns=True)
        node.meaning = node
        self.nodes.append(node)
        return Value(self, node, shape, dtype)

    def needed_for(self, values: Iterable[Value]) -> list[Node]:
        needed = {value.node for value in values}
        for node in reversed(self.nodes):
            if node in needed:
                needed.update(value.node for value in node.inputs)
        return [node for node in self.nodes if node in needed]
