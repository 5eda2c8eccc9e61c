"""Where in the user's code an op was called, and the error that lists what cannot be carried over."""

import linecache
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import FrameType

import torch

from shardwright.errors import BadInputError

_TORCH = f"{Path(torch.__file__).parent}/"
_OURS = f"{Path(__file__).parent.parent}/"


@dataclass(frozen=True)
class Place:
    module: str = ""
    """Its path from the module that is imported, whose own is empty."""
    kind: str = ""
    file: str = ""
    line: int = 0
    within: frozenset[str] = frozenset()
    """The files of PyTorch through which the call came, such as "nn/utils/rnn.py"."""

    def __str__(self) -> str:
        owner = f'"{self.module}" ({self.kind})' if self.module else self.kind
        return ", ".join(filter(None, [owner and f"in {owner}", self.file and f"at {self.file}:{self.line}"]))


def is_ours(file: str) -> bool:
    return file.startswith(_OURS)


def is_users(file: str) -> bool:
    return not file.startswith((_TORCH, _OURS))


def _is_of_function(frame: FrameType) -> bool:
    """Whether it is the `forward` of an autograd.Function, which is called from C++."""
    owner = frame.f_globals.get(frame.f_code.co_qualname.partition(".")[0])
    has_context = any(isinstance(value, torch.autograd.function.FunctionCtx) for value in frame.f_locals.values())
    return has_context or (isinstance(owner, type) and issubclass(owner, torch.autograd.Function))


def find_place(paths: Mapping[int, str]) -> Place:
    """Of the running op. `paths` has those of the modules, by their `id`."""
    module, kind, file, line, within = None, "", "", 0, set()
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code is not enter.__code__:
        code = frame.f_code
        if code.co_filename.startswith(_TORCH):
            within.add(code.co_filename.removeprefix(_TORCH))
        elif not file and is_users(code.co_filename):
            file, line = code.co_filename, frame.f_lineno
        if code.co_name == "forward" and _is_of_function(frame):
            within.add("autograd/function.py")
        if module is None and code.co_varnames[:1] == ("self",) and id(owner := frame.f_locals.get("self")) in paths:
            module, kind = paths[id(owner)], type(owner).__name__
        frame = frame.f_back
    return Place(module or "", kind if module is not None else "the loss", file, line, frozenset(within))


def enter(function: object, /, *args: object, **kwargs: object) -> object:
    """Calls the user's code. No place lies outside this call."""
    assert callable(function)
    return function(*args, **kwargs)


@dataclass(frozen=True)
class Refusal:
    what: str
    reason: str
    place: Place | None = None

    def __str__(self) -> str:
        if self.place is None:
            return f"{self.what}: {self.reason}"
        source = linecache.getline(self.place.file, self.place.line).strip()
        return "\n".join(filter(None, [f"{self.what} {self.place}: {self.reason}", source and f"    {source}"]))


def refuse_all(refusals: Iterable[Refusal], module_kind: str) -> None:
    """Raises one error for all of them, if there are any."""
    lines = list(dict.fromkeys(map(str, refusals)))
    if lines:
        count = "1 place" if len(lines) == 1 else f"{len(lines)} places"
        raise BadInputError("\n  ".join([f"{count} cannot be carried over:", *lines]), module_kind)
