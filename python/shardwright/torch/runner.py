"""Sees the ops that a module calls, and keeps them from changing its parameters."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from shardwright.torch.graph import Stored

_LOOKUPS = {"embedding", "embedding_bag", "_embedding_bag", "_embedding_bag_forward_only"}
_EXPORTS = {"numpy", "tolist", "__array__", "__dlpack__"}
_TO_NUMBERS = {"__float__", "__int__", "__index__"}
_FROM_LISTS = {"tensor", "as_tensor", "asarray", "new_tensor"}
_MEASURES = {"__len__", "size", "numel"}


def tensors_in(*trees: object) -> list[torch.Tensor]:
    return [leaf for leaf in pytree.tree_leaves(trees) if isinstance(leaf, torch.Tensor)]


def storage_of(tensor: torch.Tensor) -> int:
    """Equal for tensors that are views of one another."""
    return id(tensor.untyped_storage() if tensor.layout == torch.strided else tensor)


def written_by(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """The tensor or the list that an op changes in the place of a result, if there is one."""
    if not op._schema.is_mutable:
        return None
    first = op._schema.arguments[0].alias_info
    return kwargs.get("out", args[0] if first and first.is_write else None)


def changes_view(op: Any) -> bool:
    """As `unsqueeze_` does, which leaves the elements alone."""
    return torch.Tag.inplace_view in op.tags or op is torch.ops.aten.detach_.default


class Mode(TorchDispatchMode):  # type: ignore[misc]
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Otherwise PyTorch imports its compiler, which takes seconds."""
        return False


class Runner(Mode):
    """It changes no parameter, and takes zeros for meta tensors."""

    def __init__(self, parameters: Mapping[int, Stored]) -> None:
        super().__init__()
        self._storages = {storage_of(own.tensor): own for own in parameters.values()}

    @contextmanager
    def watching(self) -> Iterator[None]:
        with _Watcher(self), self:
            yield

    @contextmanager
    def running(self) -> Iterator[None]:
        """Meanwhile it sees each op whole, before PyTorch decomposes it. There is no backward pass to save for."""
        saves_nothing = mock.patch.object(torch.autograd.function.FunctionCtx, "save_for_backward", lambda *_: None)
        usual = inspect.getattr_static(torch.autograd.Function, "apply")

        def apply(function: type, /, *args: Any, **kwargs: Any) -> Any:
            return self.applied(function, args, kwargs, usual.__get__(None, function))

        applies: Any = mock.patch.object(torch.autograd.Function, "apply", classmethod(apply))
        with torch.inference_mode(), torch.enable_grad(), saves_nothing, applies, self.watching():
            yield

    def __torch_dispatch__(self, op: Any, _types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        return self.execute(op, args, kwargs or {})

    def parameter_behind(self, tensor: object) -> Stored | None:
        return self._storages.get(storage_of(tensor)) if isinstance(tensor, torch.Tensor) else None

    def parameter_changed_by(self, op: Any, target: Any) -> Stored | None:
        """A view of one may change its own shape."""
        if changes_view(op) and not isinstance(target, torch.nn.Parameter):
            return None
        return next(filter(None, map(self.parameter_behind, tensors_in(target))), None)

    def execute(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        target = written_by(op, args, kwargs)
        if target is not None and (parameter := self.parameter_changed_by(op, target)):
            self.changes(parameter)
            return target if op._schema.returns else None
        if op.overloadpacket.__name__ in _LOOKUPS and args[0].is_meta:
            table = torch.zeros(1, args[0].shape[1], dtype=args[0].dtype)
            ids = torch.zeros(args[1].shape, dtype=args[1].dtype)
            # Without their padding_idx, which is a row that the stand-in lacks.
            args = (table, ids, *args[2:8], *[None] * len(args[8:])) if "bag" in op.__name__ else (table, ids)
        return op(*pytree.tree_map(_on_cpu, args), **pytree.tree_map(_on_cpu, dict(kwargs)))

    def applied(self, function: type, args: Sequence[Any], kwargs: Any, usual: Callable[..., Any]) -> Any:
        """In the place of an autograd.Function's `apply`."""
        return usual(*args, **kwargs)

    def changes(self, parameter: Stored) -> None:
        """Called instead of a write to it."""

    def leaves_pytorch(self, how: str, tensor: torch.Tensor) -> None:
        """Called before the tensor's values become an array, a list or a number without an op."""

    def measures(self, tensor: torch.Tensor) -> None:
        """Called when Python asks for its sizes."""

    def hooks(self) -> None:
        """Called instead of a tensor's `register_hook`."""

    def assigns(self, tensor: torch.Tensor, data: torch.Tensor) -> None:
        """`tensor.data = data`, where that is no parameter."""
        tensor.data = data


def _on_cpu(value: object) -> object:
    if isinstance(value, torch.Tensor) and value.is_meta:
        return torch.zeros((), dtype=value.dtype).expand(value.shape)
    return torch.device("cpu") if isinstance(value, torch.device) and value.type == "meta" else value


class _Watcher(TorchFunctionMode):  # type: ignore[misc]
    """For what passes by PyTorch's dispatcher. Under it, PyTorch also leaves out its fused transformer layers."""

    def __init__(self, runner: Runner) -> None:
        super().__init__()
        self.runner = runner

    def __torch_function__(self, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, runner = getattr(function, "__name__", ""), self.runner
        if function == torch.Tensor.data.__get__:
            return args[0].detach()
        if function == torch.Tensor.data.__set__:
            return runner.changes(own) if (own := runner.parameter_behind(args[0])) else runner.assigns(*args)
        if name == "register_hook":
            return runner.hooks()
        # PyTorch hides its ops while it makes a tensor from a list.
        is_hidden = name in _TO_NUMBERS and torch._C._dispatch_tls_is_dispatch_key_excluded(torch.DispatchKey.Python)
        if name in _EXPORTS or is_hidden:
            runner.leaves_pytorch(f"Tensor.{name}", args[0])
        elif name in _FROM_LISTS and args and isinstance(args[-1], list | tuple):
            for item in tensors_in(args[-1]):
                runner.leaves_pytorch(f"torch.{name}", item)
        elif name in _MEASURES or function == torch.Tensor.shape.__get__:
            runner.measures(args[0])
        return function(*args, **(kwargs or {}))
