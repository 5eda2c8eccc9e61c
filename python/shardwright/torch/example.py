"""The example batch as the model's inputs, and as arguments of any batch size on which the module can be traced."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from shardwright.errors import BadInputError
from shardwright.torch import formulas as f
from shardwright.torch import layout
from shardwright.torch.graph import Graph, Samples, Value, dtype_name
from shardwright.torch.places import Refusal
from shardwright.torch.runner import tensors_in
from shardwright.torch.survey import Bags
from shardwright.torch.trees import Path, is_jagged, is_keyed_jagged, leaves, mapped, short_names

Bind = Callable[[torch.Tensor, Value], torch.Tensor]


@dataclass
class Column:
    name: str
    values: torch.Tensor
    """With the samples first. Bags of ids are padded with -1, and their weights with 0."""
    source: dict[str, Any] = field(default_factory=dict)
    mean_length: float | None = None

    @property
    def dtype(self) -> str:
        return "int32" if self.values.dtype == torch.bool else dtype_name(self.values.dtype)

    def declaration(self) -> dict[str, Any]:
        stats = None if self.mean_length is None else {"mean_length": round(self.mean_length, 2)}
        keys = {"dtype": self.dtype, "shape": ["batch", *self.values.shape[1:]], "source": self.source, "stats": stats}
        return {key: value for key, value in keys.items() if value}


def own_copy(_: Path, leaf: Any) -> Any:
    """A module may write into its arguments, and those on the meta device have no values."""
    if isinstance(leaf, torch.Tensor):
        return torch.zeros(leaf.shape, dtype=leaf.dtype) if leaf.is_meta else leaf.detach().to("cpu", copy=True)
    return leaf.to(torch.device("cpu")) if is_jagged(leaf) else leaf


def _is_setting(leaf: Any) -> bool:
    """Of a tensor without samples: whether it is one number, or a mask for attention."""
    if not isinstance(leaf, torch.Tensor):
        return False
    is_square = leaf.dim() == 2 and len(leaf) == leaf.shape[1]
    return leaf.dim() == 0 or (is_square and (leaf.dtype == torch.bool or bool(leaf.isneginf().any())))


def expect_visible(tree: Mapping[str, Any]) -> None:
    """A tensor within an object of another kind would be taken for a constant."""
    for path, leaf in leaves(tree).items():
        is_opaque = not isinstance(leaf, torch.Tensor | torch.nn.Module) and not is_jagged(leaf)
        if is_opaque and tensors_in(getattr(leaf, "__dict__", {})):
            message = f"it is a {type(leaf).__name__} that holds tensors; give them in a dict, a dataclass or a tuple"
            raise BadInputError(message, f'the example\'s "{".".join(path)}"')


def _weights_path(path: Path) -> Path:
    return (*path[:-1], f"{path[-1]}_weights")


def _jagged_leaves(given: Mapping[Path, Any]) -> dict[Path, Any]:
    """Each key of a KeyedJaggedTensor is one."""
    found: dict[Path, Any] = {}
    for path, leaf in given.items():
        if is_keyed_jagged(leaf):
            if leaf.variable_stride_per_key():
                raise BadInputError("its keys have different batch sizes; give all the same", ".".join(path))
            found |= {(*path, key): leaf[key] for key in list(leaf.keys())}
        elif is_jagged(leaf):
            found[path] = leaf
    return found


class Example:
    """`tree` has the arguments of `forward`, and the label."""

    def __init__(
        self, tree: Mapping[str, Any], bags: Iterable[Bags], bag_length: int | Mapping[str, int] | None
    ) -> None:
        self.tree = tree
        self.notes: dict[str, str] = {}
        """What was assumed of an input, which matters if the model reads it."""
        self.columns: dict[Path, Column] = {}
        self._ids_of: dict[Path, Path] = {}
        """For the flat values of bags and for their bounds, the ids that they go with."""
        self._bound_kinds: dict[Path, str] = {}
        self._bag_length = bag_length
        self._leaves = leaves(tree)
        jagged = _jagged_leaves(self._leaves)
        tensors = {path: leaf for path, leaf in self._leaves.items() if isinstance(leaf, torch.Tensor)}
        weighted = [_weights_path(path) for path, leaf in jagged.items() if leaf.weights_or_none() is not None]
        self._names = short_names([*tensors, *jagged, *weighted])
        bags = list(bags)
        flat = {path for bag in bags for path in (bag.ids, *bag.weights, bag.bounds)}
        whole = {path: leaf for path, leaf in tensors.items() if path not in flat and leaf.dim()}
        self.batch = self._find_batch(whole, jagged, bags)

        for path, count in Counter(
            own[:-1] for own, leaf in self._leaves.items() if type(leaf) in (int, float)
        ).items():
            if count == self.batch > 4 and (*path, str(count - 1)) in self._leaves:
                raise BadInputError("it is a list with a number for each sample; give a tensor", f'"{".".join(path)}"')
        for path, leaf in whole.items():
            if len(leaf) == self.batch and leaf.numel():
                self.columns[path] = Column(self._names[path], leaf)
        for path, leaf in jagged.items():
            parts = {path: leaf.values(), _weights_path(path): leaf.weights_or_none()}
            self._add_bags(path, parts, leaf.lengths(), {})
        for bag in bags:
            lengths, source = self._read_bounds(bag)
            parts = {path: tensors[path] for path in (bag.ids, *sorted(bag.weights))}
            self._add_bags(bag.ids, parts, lengths, source)
        if isinstance(bag_length, Mapping):
            for name in set(bag_length) - {self._names[path] for path in self._ids_of.values()}:
                raise BadInputError(f'the example has no bags named "{name}"; correct the name', "bag_length")

    def _find_batch(self, whole: Mapping[Path, Any], jagged: Mapping[Path, Any], bags: list[Bags]) -> int:
        labels = [len(leaf) for path, leaf in whole.items() if path[0] == "label"]
        sizes = labels or [len(leaf.lengths()) for leaf in jagged.values()] or [len(leaf) for leaf in whole.values()]
        for bag in [] if sizes else bags:
            bounds, count = self._leaves[bag.bounds], len(self._leaves[bag.ids])
            sizes.append(len(bounds) - bag.includes_last * int(bounds[0] == 0 and bounds[-1] == count))
        if not sizes or not (batch := Counter(sizes).most_common(1)[0][0]):
            raise BadInputError("it has no tensor with samples; give a batch as forward takes it", "the example")
        return batch

    def _read_bounds(self, bag: Bags) -> tuple[torch.Tensor, dict[str, Any]]:
        """The lengths of the bags, and the source that finds them in a batch of the same form."""
        bounds, name, count = self._leaves[bag.bounds].long(), self._names[bag.bounds], len(self._leaves[bag.ids])
        self._ids_of.setdefault(bag.bounds, bag.ids)
        if torch.equal(bounds, bag.offsets.long()) and len(bounds) - self.batch in (0, 1):
            self._bound_kinds[bag.bounds] = "offsets"
            ends = {"include_last_offset": True} if len(bounds) > self.batch else {}
            return torch.diff(bounds[: self.batch], append=torch.tensor([count])), {"offsets": name} | ends
        if len(bounds) == self.batch and torch.equal(bounds.cumsum(0) - bounds, bag.offsets[: self.batch].long()):
            self._bound_kinds[bag.bounds] = "lengths"
            return bounds, {"lengths": name}
        raise BadInputError(
            f'it is neither the offsets nor the lengths of {self.batch} bags of "{self._names[bag.ids]}"; '
            "give each sample one bag of each argument",
            f'the example\'s "{name}"',
        )

    def _add_bags(self, ids: Path, parts: Mapping[Path, Any], lengths: torch.Tensor, source: dict[str, Any]) -> None:
        name, longest = self._names[ids], int(lengths.max())
        if len(lengths) != self.batch or parts[ids].is_floating_point() or parts[ids].dim() != 1:
            raise BadInputError(f"give it one bag of integer ids for each of the {self.batch} samples", f'"{name}"')
        room = self._bag_length.get(name) if isinstance(self._bag_length, Mapping) else self._bag_length
        if room is None:
            # Bags of one length are likely to keep it, and others get room to spare.
            room = max(longest, 1) if longest <= 1 or int(lengths.min()) == longest else 1 << longest.bit_length()
            self.notes[name] = f"{name} ({room})"
        if room < max(longest, 1):
            raise BadInputError(f'it is {room} for "{name}", which has a bag of {longest}; raise it', "bag_length")
        is_real = torch.arange(room) < lengths[:, None]
        for path, flat in parts.items():
            if flat is not None:
                padded = torch.full(is_real.shape, -(path == ids), dtype=flat.dtype).masked_scatter(is_real, flat)
                mean = float(lengths.float().mean()) if path == ids and not is_real.all() else None
                self.columns[path] = Column(self._names[path], padded, source, mean)
                self._ids_of[path] = ids

    def settings(self) -> list[str]:
        """The arguments that stay as they are."""
        plain = {path: leaf for path, leaf in self._leaves.items() if isinstance(leaf, int | float | str)}
        fixed = [path for path, leaf in self._leaves.items() if path not in self.columns and _is_setting(leaf)]
        return [*(f"{'.'.join(path)}={leaf!r}" for path, leaf in plain.items()), *map(".".join, fixed)]

    def flat_sizes(self) -> set[int]:
        """How many ids each argument of bags has."""
        return {int((self.columns[ids].values != -1).sum()) for ids in self._ids_of.values()}

    def traced(self, graph: Graph, bind: Bind) -> dict[str, Any]:
        """With the graph's batch size, and with every bag full. `bind` ties each tensor to its value."""
        traced: dict[str, Any] = mapped(_Feed(self, graph, bind).leaf, self.tree)
        return traced


class _Feed:
    def __init__(self, example: Example, graph: Graph, bind: Bind) -> None:
        self.example, self.graph, self.bind = example, graph, bind
        self.samples = torch.arange(graph.batch) % example.batch

    def leaf(self, path: Path, leaf: Any) -> Any:
        if is_keyed_jagged(leaf):
            return self._keyed_jagged(path, leaf, list(leaf.keys()))
        if is_jagged(leaf):
            return self._jagged(path, type(leaf))
        if not isinstance(leaf, torch.Tensor):
            return leaf
        if kind := self.example._bound_kinds.get(path):
            ids = self.example._ids_of[path]
            bounds = self._lengths(ids) if kind == "lengths" else self._offsets([ids], len(leaf) - self.example.batch)
            return self.bind(bounds[0].to(leaf.dtype), bounds[1])
        if path in self.example._ids_of:
            return self._flat(path)
        if path in self.example.columns:
            return self.bind(leaf[self.samples], f.cast(self._input(path), dtype_name(leaf.dtype)))
        if _is_setting(leaf):
            return leaf.clone()
        reason = (
            f"its shape is {list(leaf.shape)}, and the batch has {self.example.batch} samples; give it the samples as "
            "its first axis or, if it is the same in every step, make it a buffer of the module"
        )
        refusal = Refusal(f'the argument "{".".join(path)}"', reason)
        return self.bind(leaf.clone(), self.graph.refused(refusal, [], tuple(leaf.shape), dtype_name(leaf.dtype)))

    def _input(self, path: Path) -> Value:
        column = self.example.columns[path]
        return self.graph.input(column.name, (self.graph.batch, *column.values.shape[1:]), column.dtype)

    def _is_real(self, ids: Path) -> Value:
        return f.binary("not_equal", self._input(ids), -1)

    def _flat_value(self, path: Path) -> Value:
        ids = self.example._ids_of[path]
        shape = [self.graph.batch * self.example.columns[ids].values.shape[1]]
        size = Samples(shape[0], 1, layout.reshape(self._is_real(ids), shape))
        return layout.reshape(self._input(path), shape).seen_as([size])

    def _flat(self, path: Path) -> torch.Tensor:
        tensor = self.example.columns[path].values[self.samples].flatten()
        return self.bind(tensor.clamp(min=0) if path == self.example._ids_of[path] else tensor, self._flat_value(path))

    def _lengths(self, ids: Path) -> tuple[torch.Tensor, Value]:
        room = self.example.columns[ids].values.shape[1]
        return torch.full((self.graph.batch,), room), f.reduce("reduce_sum", self._is_real(ids), [1])

    def _offsets(self, paths: Sequence[Path], more: int) -> tuple[torch.Tensor, Value]:
        """Of these ids, one after the other."""
        lengths = torch.cat([torch.zeros(1, dtype=torch.int64), *(self._lengths(ids)[0] for ids in paths)])
        tensor = lengths.cumsum(0)[: len(lengths) - 1 + more]
        names = ", ".join(f'"{self.example.columns[ids].name}"' for ids in paths)
        refusal = Refusal(f"the offsets of {names}", "only a lookup can use them; give the module the lengths too")
        return tensor, self.graph.refused(refusal, list(map(self._flat_value, paths)), tensor.shape, "int64", "offsets")

    def _jagged(self, path: Path, kind: type) -> Any:
        weights = self._flat(_weights_path(path)) if _weights_path(path) in self.example._ids_of else None
        lengths, offsets = self.bind(*self._lengths(path)), self.bind(*self._offsets([path], 1))
        return kind(values=self._flat(path), weights=weights, lengths=lengths, offsets=offsets)

    def _keyed_jagged(self, path: Path, given: Any, keys: Sequence[str]) -> Any:
        """It hands out its features ready made, since cutting them out would depend on the data."""
        parts = {key: self._jagged((*path, key), type(given[key])) for key in keys}
        with_keys = partial(self._keyed_jagged, path, given)
        paths = [(*path, key) for key in parts]

        def joined(member: str, own: Sequence[Path]) -> torch.Tensor | None:
            if own[0] not in self.example.columns:
                return None
            reason = "they are those of all its keys together; take each key's own, as in features[key]"
            refusal = Refusal(f'{member}() of "{".".join(path)}"', reason)
            tensor = torch.cat([getattr(part, member)() for part in parts.values()])
            return self.bind(tensor, layout.laid_end_to_end(list(map(self._flat_value, own)), refusal))

        tensors, values = zip(*map(self._lengths, paths), strict=True)

        class ByKey(type(given)):  # type: ignore[misc]
            def __getitem__(self, key: str) -> Any:
                return parts[key]

            def to_dict(self, *_how: object, **_more: object) -> dict[str, Any]:
                return dict(parts)

            def permute(self, indices: Sequence[int], *_how: object, **_more: object) -> Any:
                with _disable_current_modes():
                    return with_keys([keys[index] for index in indices])

            def split(self, segments: Sequence[int]) -> list[Any]:
                starts = itertools.accumulate(segments, initial=0)
                return [self.permute(range(start, start + size)) for start, size in zip(starts, segments, strict=False)]

        return ByKey(
            keys=list(parts),
            values=joined("values", paths),
            weights=joined("weights", list(map(_weights_path, paths))),
            lengths=self.bind(torch.cat(tensors), layout.concat(values, 0)),
            offsets=self.bind(*self._offsets(paths, 1)),
            stride=self.graph.batch,
            length_per_key=[len(part.values()) for part in parts.values()],
            jt_dict=parts,
        )
