"""The user's module and loss, and how they are run without being changed."""

import copy
import inspect
import random
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch.utils import checkpoint

from shardwright.errors import BadInputError
from shardwright.torch.graph import Stored
from shardwright.torch.places import Place, enter, find_place
from shardwright.torch.runner import Runner, storage_of

GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)


def unwrapped(module: torch.nn.Module) -> torch.nn.Module:
    """From within `torch.compile`, `DataParallel` and `DistributedDataParallel`."""
    if isinstance(module, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        return unwrapped(module.module)
    return unwrapped(module._orig_mod) if hasattr(module, "_orig_mod") else module


def path_of_loss(module: torch.nn.Module) -> str:
    """For a loss with parameters of its own."""
    return "loss_function" if "loss" in module._modules else "loss"


@contextmanager
def _without_checkpoints() -> Iterator[None]:
    """They change what is kept for the backward pass, and not what is computed."""
    keepers = [name for name in vars(checkpoint) if name.startswith("_checkpoint_without_reentrant_generator")]
    idle: dict[str, Any] = dict.fromkeys(keepers, lambda *_, **__: (None for _ in range(1)))
    with (
        mock.patch.object(checkpoint.CheckpointFunction, "apply", lambda function, _, *args: function(*args)),
        mock.patch.multiple(checkpoint, **idle),
    ):
        yield


class _SwitchingMode(Runner):
    def changes(self, parameter: Stored) -> None:
        message = f'its train() changes the parameter "{parameter.name}"; leave that to forward, as a new tensor'
        raise BadInputError(message, "module")


@dataclass
class Subject:
    module: torch.nn.Module
    loss: Callable[[Any, Any], torch.Tensor] | None = None
    kind: str = ""
    argument_names: Sequence[str] = ()
    way_out: str = (
        "take the batch size from the shapes of the arguments or, if an argument's first size only happens to be the "
        "batch's, give an example of another size"
    )
    """For one that runs only on batches of the example's size."""
    modules: dict[str, torch.nn.Module] = field(init=False)
    """By path, with those of the loss."""
    parameters: dict[int, Stored] = field(init=False)
    """By `id`. Of tied weights, the first name counts."""
    own_buffers: dict[str, Stored] = field(init=False)
    """By name, also while it is borrowed."""

    def __post_init__(self) -> None:
        self.kind = self.kind or type(self.module).__name__
        seen: set[torch.nn.Module] = set()
        self.modules = dict(self.module.named_modules(seen))
        self._paths = {id(module): path for path, module in self.modules.items()}
        if isinstance(self.loss, torch.nn.Module):
            self.modules |= dict(self.loss.named_modules(seen, path_of_loss(self.module)))
        self.parameters = self._stored(is_parameter=True)
        self.own_buffers = {own.name: own for own in self.buffers().values()}
        for path in (path for path, own in self.modules.items() if isinstance(own, torch.jit.ScriptModule)):
            raise BadInputError(f'"{path}" is scripted; give the module that it was made from', self.kind)
        for own in [*self.parameters.values(), *self.own_buffers.values()]:
            if torch.nn.parameter.is_lazy(own.tensor):
                raise BadInputError(f'"{own.name}" has no shape yet; run the module once first', self.kind)
            if own.tensor.device.type not in ("cpu", "meta"):
                raise BadInputError(f'"{own.name}" is on {own.tensor.device}; call module.cpu() first', self.kind)

    def _stored(self, is_parameter: bool) -> dict[int, Stored]:
        found: dict[int, Stored] = {}
        for path, module in self.modules.items():
            for name, own in (module.named_parameters if is_parameter else module.named_buffers)(path, recurse=False):
                found.setdefault(id(own), Stored(name, own, is_parameter))
        return found

    def buffers(self) -> dict[int, Stored]:
        """By `id`, as they are now."""
        return self._stored(is_parameter=False)

    def named_arguments(self, example: Any) -> dict[str, Any]:
        """A `forward` that takes one dict or named tuple of features may be given just that."""
        signature = inspect.signature(self.module.forward)
        single = [own for own in signature.parameters.values() if own.kind not in (own.VAR_POSITIONAL, own.VAR_KEYWORD)]
        required = [own.name for own in single if own.default is own.empty]
        try:
            if isinstance(example, Mapping):
                _bound(signature, example)
                return dict(example)
            return dict(signature.bind(*example if isinstance(example, tuple | list) else [example]).arguments)
        except TypeError as error:
            is_features = hasattr(example, "_asdict") or (isinstance(example, Mapping) and len(example) > 1)
            if is_features and len(required) == 1 and required[0] not in getattr(example, "keys", tuple)():
                return {required[0]: example}
            raise BadInputError(f"{error}; give the arguments of forward{signature}", "the example") from None

    def forward(self, arguments: Mapping[str, Any]) -> Any:
        args, kwargs = _bound(inspect.signature(self.module.forward), arguments)
        return enter(self.module, *args, **kwargs)

    def place(self) -> Place:
        return find_place(self._paths)

    @contextmanager
    def borrowed(self, training: bool) -> Iterator[None]:
        """Meanwhile the module has copies of all but its parameters, and so have the generators of random numbers."""
        expendable = _Copier({storage_of(own.tensor) for own in self.parameters.values()})
        with ExitStack() as stack:
            stack.callback(random.setstate, random.getstate())
            stack.callback(np.random.set_state, np.random.get_state())
            stack.enter_context(torch.random.fork_rng(devices=[]))
            for own in self.parameters.values():
                stack.callback(setattr, own.tensor, "requires_grad", own.tensor.requires_grad)
            for module in self.modules.values():
                stack.callback(_restore, module, dict(vars(module)))
                vars(module).update({key: expendable(value) for key, value in vars(module).items()})
            # In a module that trains, the parts in eval() are so on purpose.
            if not (training and self.module.training):
                with _SwitchingMode(self.parameters).watching():
                    self.set_mode(training)
            stack.enter_context(_without_checkpoints())
            stack.enter_context(torch.enable_grad())
            yield

    def set_mode(self, training: bool) -> None:
        self.module.train(training)


def _bound(signature: inspect.Signature, arguments: Mapping[str, Any]) -> tuple[Any, Any]:
    """By position where possible, as hooks expect them. What `*args` takes is a list under that name."""
    names = [name for name, own in signature.parameters.items() if own.kind != own.VAR_KEYWORD and name in arguments]
    bound = signature.bind_partial()
    bound.arguments.update({name: arguments[name] for name in names})
    kwargs = bound.kwargs | {name: value for name, value in arguments.items() if name not in names}
    signature.bind(*bound.args, **kwargs)
    return bound.args, kwargs


def _restore(module: torch.nn.Module, attributes: Mapping[str, Any]) -> None:
    vars(module).clear()
    vars(module).update(attributes)


class _Copier:
    """Copies what a module could change in place. Parameters and their views stay, and what was shared stays so."""

    def __init__(self, storages: set[int]) -> None:
        self.storages = storages
        self.copies: dict[int, Any] = {}

    def __call__(self, value: Any) -> Any:
        if id(value) not in self.copies:
            self.copies[id(value)] = self._copy(value)
        return self.copies[id(value)]

    def _copy(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            stays = isinstance(value, torch.nn.Parameter) or storage_of(value) in self.storages
            return value if stays else value.detach().clone().requires_grad_(value.is_leaf and value.requires_grad)
        if isinstance(value, GENERATORS):
            return copy.deepcopy(value)
        if isinstance(value, torch.Generator):
            return value.clone_state()
        if not isinstance(value, np.ndarray | list | deque | dict | set):
            return value
        other: Any = copy.copy(value)
        for key, item in items_of(value):
            if isinstance(item, torch.Tensor):
                other[key] = self(item)
        return other


def items_of(value: Any) -> list[tuple[Any, Any]]:
    """Those of a dict or a sequence. Anything else has none."""
    if isinstance(value, dict):
        return list(value.items())
    return list(enumerate(value)) if isinstance(value, list | tuple | deque) else []
