"""A program that `torch.export.save` wrote, as a module that can be traced like any other."""

import dataclasses
import inspect
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from shardwright.errors import BadInputError
from shardwright.torch.importer import import_subject
from shardwright.torch.ops.shapes import RESHAPES
from shardwright.torch.places import Place, enter, is_users
from shardwright.torch.runner import tensors_in
from shardwright.torch.subject import Subject

_FRAME = re.compile(r'File "(.*)", line (\d+)')
_OF_SIZES = ("zeros", "ones", "full", "empty", "rand", "randn", "repeat", "expand")
_OFF_IN_PREDICTION = {"train": False, "training": False, "dropout_p": 0.0}


class _Interpreter(torch.fx.Interpreter):  # type: ignore[misc]
    """It runs the program as in eval(), and also on another batch size than that for which it was exported."""

    def __init__(self, program: torch.fx.GraphModule, fixed_batch: int | None) -> None:
        super().__init__(program)
        self.extra_traceback = False
        self.node: torch.fx.Node | None = None
        self.fixed_batch = fixed_batch
        self.batch = fixed_batch
        self.blocks: dict[int, int] = {}
        """By the size of an axis that has the batch: how many times it has all samples, one after the other."""

    def run_node(self, node: torch.fx.Node) -> Any:
        self.node = node
        is_guard = node.op == "call_module" or "assert" in str(node.target) or "constrain_range" in str(node.target)
        return None if is_guard and not node.users else super().run_node(node)

    def call_function(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if op is torch.ops.higher_order.wrap_with_set_grad_enabled:
            with torch.set_grad_enabled(args[0]):
                return args[1](*args[2:])
        if not isinstance(op, torch._ops.OpOverload):
            return op(*args, **kwargs)
        names = [argument.name for argument in op._schema.arguments]
        is_by_batch = op.overloadpacket.__name__ == "batch_norm" and args[3] is None
        args = [
            value if is_by_batch else _OFF_IN_PREDICTION.get(name, value)
            for name, value in zip(names, args, strict=False)
        ]
        return op(*(args if self.batch == self.fixed_batch else self._resized(op, args)), **kwargs)

    def _resized(self, op: Any, args: list[Any]) -> list[Any]:
        """The sizes of a program for one batch size do not say which is the batch. The check finds a wrong guess."""
        assert self.node is not None and self.batch and self.fixed_batch
        name, fixed = op.overloadpacket.__name__.removeprefix("new_"), self.fixed_batch
        if (
            name == "arange"
            and args == [fixed]
            and self.node.users
            and all("index" in str(user.target) for user in self.node.users)
        ):
            return [self.batch]
        if name == "arange" and len(args) == 3 and args[1] % (fixed * args[2]) == 0:
            is_offsets = all("embedding_bag" in str(user.target) for user in self.node.users)
            return [args[0], args[1] // fixed * self.batch, args[2]] if is_offsets else args
        place = next((i for i, value in enumerate(args) if isinstance(value, list)), None)
        if place is None or name not in (*RESHAPES, "view", *_OF_SIZES) or name == "squeeze":
            return args
        sizes, shape = list(args[place]), () if name in _OF_SIZES[:6] else args[0].shape
        axis = next((i for i, size in enumerate(shape) if size % self.batch == 0), None)
        if name in _OF_SIZES:
            if axis is not None and name == "expand":
                sizes[axis + len(sizes) - len(shape)] = -1
            elif axis is None and sizes[:1] == [fixed]:
                sizes[0] = self.batch
            elif name == "zeros" and len(sizes) == 3 and sizes[1] == fixed:  # The first state of an RNN.
                sizes[1] = self.batch
        elif axis is not None and name != "unflatten":
            before = math.prod(shape[:axis]) * self.blocks.get(shape[axis], 1)
            sizes = list(self.node.meta["val"].shape)
            heir = max(i for i in range(len(sizes)) if math.prod(sizes[:i]) <= before and sizes[i] > 1)
            sizes[heir] = sizes[heir] // fixed * self.batch
            self.blocks[sizes[heir]] = before // math.prod(sizes[:heir])
        return [*args[:place], sizes, *args[place + 1 :]]


@dataclasses.dataclass
class _Program(Subject):
    fixed_batch: int | None = None
    interpreter: _Interpreter | None = None

    def set_mode(self, training: bool) -> None:
        """The interpreter sees to that."""

    def forward(self, arguments: Mapping[str, Any]) -> Any:
        self.interpreter = _Interpreter(self.module, self.fixed_batch)
        if self.fixed_batch:
            self.interpreter.batch = len(tensors_in(arguments)[0])
        return enter(self.interpreter.run, *arguments.values())

    def place(self) -> Place:
        meta = self.interpreter.node.meta if self.interpreter and self.interpreter.node else {}
        path, kind = list(meta.get("nn_module_stack", {}).values() or [("", self.kind)])[-1]
        frames = [(file, int(line)) for file, line in _FRAME.findall(meta.get("stack_trace") or "")]
        own = [frame for frame in frames if is_users(frame[0]) and "/site-packages/torch/" not in frame[0]]
        return Place(path, str(kind).rpartition(".")[2], *(own[-1] if own else ("", 0)))


def _load(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            return torch.export.load(file)
    except OSError as error:
        raise BadInputError(f"it cannot be read ({error.strerror}); check the name", str(path)) from None
    except Exception as error:
        way_out = "write it with torch.export.save, and import it with that version of PyTorch"
        raise BadInputError(f"PyTorch cannot load it ({str(error).splitlines()[0]}); {way_out}", str(path)) from None


def import_saved(path: Path, folder: Path, batch: int | None) -> list[str]:
    """What `shardwright import` does with a .pt2 file. Loading one unpickles it, which can run any code."""
    program = _load(path)
    if program.example_inputs is None:
        raise BadInputError("it has no example batch; save it with its example_inputs", str(path))
    module = program.module()
    args, kwargs = program.example_inputs
    names = list(inspect.signature(module.forward).parameters)
    given = dict(zip(names, args, strict=False)) | kwargs
    inputs = tensors_in([node.meta.get("val") for node in module.graph.find_nodes(op="placeholder")])
    is_fixed = bool(inputs) and inputs[0].dim() > 0 and isinstance(inputs[0].shape[0], int)
    subject = _Program(module, kind=path.stem, fixed_batch=len(inputs[0]) if is_fixed else None)
    if is_fixed:
        subject.way_out = (
            'export it with a batch of any size, as in dynamic_shapes={"ids": {0: torch.export.Dim.DYNAMIC}}'
        )
    imported = import_subject(subject, {name: given[name] for name in names})
    imported.model["batch"] = batch or imported.model["batch"]
    imported.write(folder)
    return [
        *imported.not_carried_over,
        'An exported program has no loss, so the model only predicts. Add a "loss" to train it.',
    ]
