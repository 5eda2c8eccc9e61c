"""The nested arguments and results of a module."""

import copy
import dataclasses
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
import torch

Path: TypeAlias = tuple[str, ...]


def is_keyed_jagged(value: object) -> bool:
    return all(hasattr(value, name) for name in ("keys", "lengths", "length_per_key"))


def is_jagged(value: object) -> bool:
    return all(hasattr(value, name) for name in ("values", "lengths", "weights_or_none"))


def mapped(function: Callable[[Path, Any], Any], tree: Any, path: Path = ()) -> Any:
    """The same tree with other leaves. TorchRec's jagged tensors are leaves."""
    if isinstance(tree, np.ndarray) and tree.dtype.kind in "biuf":
        return function(path, torch.tensor(tree))
    if isinstance(tree, Mapping):
        items = {key: mapped(function, item, (*path, str(key))) for key, item in tree.items()}
        if not isinstance(tree, dict) or type(tree) is dict:
            return items
        # It may give its items as attributes too.
        same_kind = copy.copy(tree)
        for key, item in items.items():
            same_kind[key] = item
        return same_kind
    if isinstance(tree, tuple) and hasattr(tree, "_asdict"):
        return type(tree)(**mapped(function, tree._asdict(), path))
    if isinstance(tree, list | tuple):
        listed = [mapped(function, item, (*path, str(i))) for i, item in enumerate(tree)]
        return listed if isinstance(tree, list) else tuple(listed)
    if dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        other = copy.copy(tree)
        for own in dataclasses.fields(tree):
            object.__setattr__(other, own.name, mapped(function, getattr(tree, own.name), (*path, own.name)))
        return other
    return function(path, tree)


def leaves(tree: Any) -> dict[Path, Any]:
    found: dict[Path, Any] = {}
    mapped(found.setdefault, tree)
    return found


def short_names(paths: Iterable[Path]) -> dict[Path, str]:
    """The last part of each where that is a word that no other has, as a session names the columns of a batch."""
    listed = list(paths)
    uses = Counter(path[-1] for path in listed)
    return {path: path[-1] if uses[path[-1]] == 1 and not path[-1].isdigit() else ".".join(path) for path in listed}


def named_outputs(output: Any) -> dict[str, torch.Tensor]:
    """One tensor is "output", those of a tuple "output:0", "output:1", ..., and those of a dict have their keys."""
    found = {}
    for path, leaf in leaves(output).items():
        # TorchRec's KeyedTensor.
        for own, tensor in leaves(leaf.to_dict() if hasattr(leaf, "key_dim") else leaf).items():
            name = ".".join(path + own)
            if isinstance(tensor, torch.Tensor):
                found[f"output:{name}" if name[:1].isdigit() else name or "output"] = tensor
            elif is_jagged(tensor):
                found[name or "output"] = tensor
    return found
