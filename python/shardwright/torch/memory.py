"""What a module remembers from one call to the next, besides its parameters. A model has no such memory."""

import pickle
import random
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from shardwright.torch.subject import GENERATORS, Subject, items_of

_OF_EVERY_MODULE = frozenset(vars(torch.nn.Module()))


def held_by(subject: Subject) -> dict[str, Any]:
    """The buffers and other attributes by name, and the tensors within those that are lists or dicts."""
    found = {}
    for path, module in subject.modules.items():
        attributes = {key: value for key, value in vars(module).items() if key not in _OF_EVERY_MODULE}
        for key, value in (attributes | module._buffers).items():
            name = f"{path}.{key}" if path else key
            found[name] = value
            found |= {f"{name}[{i!r}]": item for i, item in items_of(value) if isinstance(item, torch.Tensor)}
    return {name: value for name, value in found.items() if not isinstance(value, torch.nn.Parameter)}


def _generator_states(held: dict[str, Any]) -> dict[str, bytes]:
    own = {f'"{name}"': value for name, value in held.items() if isinstance(value, GENERATORS)}
    states = own | {"Python's random": random.getstate(), "numpy.random": np.random.get_state()}
    return {name: pickle.dumps(state) for name, state in states.items()}


def _has_moved(now: torch.Tensor, before: Any) -> bool:
    """Of a constant. One that was not there before, or had another shape, is only a cache."""
    if not isinstance(before, torch.Tensor) or now.shape != before.shape:
        return False
    if any(own.is_meta or own.layout != torch.strided for own in (now, before)):
        return False
    return not ((now == before) | (now.isnan() & before.isnan())).all()


class Memory:
    """Made before a module is borrowed, and asked while it is, after a call."""

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self._before = held_by(subject)
        self._states = _generator_states(self._before)

    def changed_tensors(self, is_computed: Callable[[torch.Tensor], bool]) -> set[str]:
        return {
            name
            for name, now in held_by(self.subject).items()
            if isinstance(now, torch.Tensor)
            and now is not (before := self._before.get(name))
            and (is_computed(now) or _has_moved(now, before))
        }

    def dropped_tensors(self) -> set[str]:
        now = held_by(self.subject)
        return {name for name, own in self._before.items() if isinstance(own, torch.Tensor) and now.get(name) is None}

    def changed_numbers(self) -> list[str]:
        now = held_by(self.subject)
        before = {name: value for name, value in self._before.items() if type(value) in (int, float)}
        return [name for name, value in before.items() if isinstance(now.get(name), int | float) and now[name] != value]

    def used_generators(self) -> list[str]:
        now = _generator_states(held_by(self.subject))
        return [name for name, state in self._states.items() if now.get(name) != state]
