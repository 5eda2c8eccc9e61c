"""Turns each op that a running module calls into nodes of a graph."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import _disable_current_modes

from shardwright.torch import formulas as f
from shardwright.torch import functions, layout, ops  # noqa: F401
from shardwright.torch.aliases import Slot, View
from shardwright.torch.counts import Counts, numbers_of
from shardwright.torch.graph import Stored, Unsupported, Value, dtype_name, mask_of
from shardwright.torch.guards import is_cutting_keys, is_in_guard
from shardwright.torch.ops.table import CONVERTERS, DECOMPOSITIONS, REHEARSALS, Call, entry_for, takes_operands
from shardwright.torch.origins import constant_value, outside_value
from shardwright.torch.places import Place, Refusal
from shardwright.torch.runner import Runner, changes_view, storage_of, tensors_in, written_by
from shardwright.torch.subject import Subject

_OF_STORAGE = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking", "copy"}
_BRANCHES = (
    "its value goes to Python, where a branch, a size or a number would stay as it is for the example; keep it a "
    "tensor, with torch.where for a branch and torch.stack for a list"
)
_NO_COUNTERPART = "it has no counterpart; write it with other ops"
_OTHER_FORM = "this form of it has no counterpart; write it with other ops"
_UNFORESEEN = (ArithmeticError, AssertionError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)
"""What a rare form of an op may raise, or any op after a refusal, whose results have shapes that none expects."""
_signature = cache(inspect.signature)


class Tracer(Runner):
    """A tensor that depends on no input and no parameter is a constant, which PyTorch computes for us.

    What is not supported becomes a node that holds the refusal, and the module goes on. So all such places are found in
    one run, and those on which no result depends do not count.
    """

    def __init__(self, subject: Subject, counts: Counts, remembered: Mapping[int, str]) -> None:
        """`remembered` has the names of the tensors that an earlier call would have changed, by `id`."""
        super().__init__(subject.parameters)
        self.subject = subject
        self.graph = counts.graph
        self.refusals: list[Refusal] = []
        """Those that count whatever depends on them."""
        self.buffers_read: dict[str, Refusal] = {}
        """As constants, with what to say if batch norm turns out to move them."""
        self.buffers_moved: set[str] = set()
        self._counts = counts
        self._remembered = remembered
        self._buffers = {key: subject.own_buffers.get(own.name, own) for key, own in subject.buffers().items()}
        self._slots: dict[int, Slot] = {}
        self._kept: list[torch.Tensor] = []
        self._open_ops: list[Any] = []
        self._sees_backward = False
        self._given_numbers: dict[float, Value | None] = {}
        """Those of the op that the module itself called, with the values of those that follow the batch."""

    def bind(self, tensor: torch.Tensor, value: Value | None, view: View | None = None) -> torch.Tensor:
        self._kept.append(tensor)
        self._slots[id(tensor)] = Slot(tensor, value, view, view.parent.root.writes if view else 0)
        return tensor

    def value_of(self, tensor: torch.Tensor) -> Value:
        return self._read(self._slot(tensor))

    def is_computed(self, tensor: torch.Tensor) -> bool:
        """Whether it came from an input or a parameter in this run."""
        return id(tensor) in self._slots and not self._is_constant(tensor)

    def _slot(self, tensor: torch.Tensor) -> Slot:
        if id(tensor) not in self._slots:
            stored = self.subject.parameters.get(id(tensor)) or self.parameter_behind(tensor)
            try:
                name = self._remembered.get(id(tensor))
                value = outside_value(self.graph, tensor, stored or self._buffers.get(id(tensor)), name)
            except Unsupported as error:
                value = self._refused(str(error), tensor)
            self.bind(tensor, value)
        return self._slots[id(tensor)]

    def _read(self, slot: Slot) -> Value:
        try:
            return slot.current() or constant_value(self.graph, slot.tensor, self._buffers.get(id(slot.tensor)))
        except Unsupported as error:
            return self._refused(str(error), slot.tensor)

    def _is_constant(self, tensor: torch.Tensor) -> bool:
        value = self._slot(tensor).current()
        return value is None or value.constant is not None

    def _refusal(self, reason: str) -> Refusal:
        return Refusal(
            str(self._open_ops[0].overloadpacket) if self._open_ops else "a result", reason, self.graph.place
        )

    def _refused(self, reason: str, like: torch.Tensor, inputs: Sequence[Value] = ()) -> Value:
        dtype = "float32" if like.is_complex() else dtype_name(like.dtype)
        return self.graph.refused(self._refusal(reason), inputs, tuple(like.shape), dtype)

    def _goes_to_python(self, refusal: Refusal) -> None:
        if is_in_guard():
            self.graph.note(f"The assertion or message {refusal.place} is left out.")
        else:
            self.refusals.append(refusal)

    def leaves_pytorch(self, how: str, tensor: torch.Tensor) -> None:
        if not self._is_constant(tensor) and not is_cutting_keys():
            self._goes_to_python(Refusal(how, _BRANCHES, self.subject.place()))

    def applied(self, function: type, args: Sequence[Any], kwargs: Any, usual: Callable[..., Any]) -> Any:
        if not torch.is_grad_enabled() or not self.graph.training:
            return usual(*args, **kwargs)
        self._sees_backward, result = True, None
        with suppress(*_UNFORESEEN):
            result = None if kwargs else functions.applied(self, function, args)
        if result is None:
            result = usual(*args, **kwargs)
            refusal = Refusal(f"{function.__name__}.apply", functions.UNSEEN_BACKWARD, self.subject.place())
            with _disable_current_modes():
                learning = [own for own in map(self.value_of, tensors_in(args, kwargs)) if own.node.learns]
            for tensor in (own for own in tensors_in(result) if learning and own.is_floating_point()):
                self.bind(tensor, self.graph.refused(refusal, learning, tuple(tensor.shape), "float32"))
        self._sees_backward = False
        return result

    def changes(self, parameter: Stored) -> None:
        what = str(self._open_ops[0].overloadpacket) if self._open_ops else "Tensor.data"
        way_out = "turn max_norm off, and scale the rows that were read" if "renorm" in what else "compute a new tensor"
        reason = f'it changes the parameter "{parameter.name}", which only the optimizer may; {way_out}'
        self.refusals.append(Refusal(what, reason, self.subject.place()))

    def measures(self, tensor: torch.Tensor) -> None:
        slot = self._slots.get(id(tensor))
        if slot and slot.value and any(map(mask_of, slot.value.shape)):
            self._counts.measure(slot.value, self.subject.place())

    def hooks(self) -> None:
        self.graph.note(f"The hook on a gradient {self.subject.place()} is left out.")

    def assigns(self, tensor: torch.Tensor, data: torch.Tensor) -> None:
        with _disable_current_modes():
            old, new = self.value_of(tensor), self.value_of(data)
            self.bind(tensor, f.with_gradient_of(new, old) if old.shape == new.shape else f.stop_gradient(new))
        tensor.data = data

    def __torch_dispatch__(self, op: Any, _types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        self._open_ops.append(op)
        try:
            if len(self._open_ops) == 1:
                place = self.graph.place = self.subject.place()
                self._given_numbers = {own: self._follower(own, place) for own in numbers_of(op, args, kwargs)}
            self._note_buffers(op, args)
            target = written_by(op, args, kwargs)
            return self._compute(op, args, kwargs) if target is None else self._write(target, op, args, kwargs)
        finally:
            self._open_ops.pop()

    def _follower(self, number: float, place: Place) -> Value | None:
        # After a value has gone to Python, any number may vary.
        if self.refusals or not self._counts.varies(number, place):
            return None
        try:
            return self._counts.value(number, place)
        except Unsupported as error:
            return self._refused(str(error), torch.tensor(number))

    def _operand(self, given: Any) -> Any:
        if type(given) not in (int, float):
            return given
        is_given = given in self._given_numbers
        return (self._given_numbers[given] if is_given else self._counts.within_pytorch(given)) or given

    def _traced(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with self:
            return function(*args, **kwargs)

    def _folds(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
        given = pytree.tree_leaves((args, kwargs))
        if torch.Tag.nondeterministic_seeded in op.tags or not all(map(self._is_constant, tensors_in(given))):
            return False
        sizes = [size for tensor in tensors_in(given) for size in tensor.shape]
        sizes += [leaf for leaf in given if isinstance(leaf, int)]
        numbers = [own for own in numbers_of(op, args, kwargs) if isinstance(own, float) or takes_operands(op)]
        return not any(map(self.graph.is_batch, sizes)) and all(self._operand(own) is own for own in numbers)

    def _note_buffers(self, op: Any, args: Sequence[Any]) -> None:
        names = [own.name for tensor in tensors_in(args) if (own := self._buffers.get(id(tensor)))]
        is_norm = op.overloadpacket.__name__ == "batch_norm"
        if (is_norm and args[5]) or (op._schema.is_mutable and "".join(names).endswith("num_batches_tracked")):
            self.buffers_moved.update(names)
        elif self.graph.training or not is_norm:
            reason = "which changes as the module trains; leave that out, or give BatchNorm a momentum"
            self.buffers_read |= {name: self._refusal(f'it reads "{name}", {reason}') for name in names}

    def _compute(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        folds, converter = self._folds(op, args, kwargs), entry_for(CONVERTERS, op)
        # Only the views that we convert are known well enough to write through.
        if (
            converter is None
            and (op.is_view or not folds)
            and (result := self._decomposed(op, args, kwargs)) is not None
        ):
            return result
        given = [] if folds else pytree.tree_map_only(torch.Tensor, self.value_of, list(args))
        rehearsal = None if folds else entry_for(REHEARSALS, op)
        result = self.execute(op, rehearsal(given, *args) if rehearsal else args, kwargs)
        results = tensors_in(result)
        if not results:
            if result is not None and not folds and torch.Tag.data_dependent_output in op.tags:
                self._goes_to_python(self._refusal(_BRANCHES))
            return result
        values: Sequence[Value | None] = [None] * len(results)
        if not folds:
            converted = converter and self._converted(op, converter, given, args, kwargs, results)
            if converted is None and converter and (decomposed := self._decomposed(op, args, kwargs)) is not None:
                return decomposed
            values = converted or self._all_refused(_OTHER_FORM if converter else _NO_COUNTERPART, given, results)
            if args and result is args[0] and converted and converted[0].key != given[0].key:
                # PyTorch skipped it, as it does a dropout in eval(), and we do not.
                results = [result := result.clone()]
        for number, (tensor, value) in enumerate(zip(results, values, strict=True)):
            if not any(tensor is own for own in tensors_in(args)):
                self.bind(
                    tensor,
                    value and self._with_gradient_mode(value, tensor, given),
                    self._view(op, args, kwargs, tensor, number),
                )
        return result

    def _all_refused(self, reason: str, given: Sequence[Any], results: Sequence[torch.Tensor]) -> list[Value]:
        inputs = [leaf for leaf in pytree.tree_leaves(given) if isinstance(leaf, Value)]
        return [self._refused(reason, tensor, inputs) for tensor in results]

    def _converted(
        self,
        op: Any,
        converter: Callable[..., Any],
        given: Sequence[Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        results: Sequence[torch.Tensor],
    ) -> list[Value] | None:
        named = {key: value for key, value in kwargs.items() if key not in _OF_STORAGE}
        named = pytree.tree_map_only(torch.Tensor, self.value_of, named)
        try:
            _signature(converter).bind(None, *given, **named)
        except TypeError:
            return None
        numbers = numbers_of(op, args, kwargs)
        if op is torch.ops.aten.lift_fresh.default and numbers and isinstance(own := self._operand(numbers[0]), Value):
            given = [layout.reshape(own, given[0].shape)]
        elif takes_operands(op):
            given, named = list(map(self._operand, given)), {key: self._operand(own) for key, own in named.items()}
        elif any(isinstance(own, float) and self._given_numbers.get(own) for own in numbers):
            return self._all_refused("one of its settings changes with the batch; give a fixed one", given, results)
        try:
            call = Call(self.graph, tuple(results[0].shape), dtype_name(results[0].dtype), args)
            converted = converter(call, *given, **named)
            if converted is None:
                return None
            listed = [converted] if isinstance(converted, Value) else converted
            return [self._fitted(value, tensor, given) for value, tensor in zip(listed, results, strict=True)]
        except Unsupported as error:
            return self._all_refused(str(error), given, results)
        except _UNFORESEEN:
            return self._all_refused(_OTHER_FORM, given, results)

    def _fitted(self, value: Value | None, tensor: torch.Tensor, given: Sequence[Any]) -> Value:
        if value is None or value.shape != tensor.shape:
            return self._all_refused(_OTHER_FORM, given, [tensor])[0]
        if tensor.is_floating_point() and tensor.dtype != torch.float32:
            self.graph.note(f"What the module computes in {tensor.dtype} is computed in float32.")
        return f.cast(value, dtype_name(tensor.dtype))

    def _with_gradient_mode(self, value: Value, tensor: torch.Tensor, given: Sequence[Any]) -> Value:
        if "autograd/function.py" in self.graph.place.within and self.graph.training and not self._sees_backward:
            learning = [own for own in pytree.tree_leaves(given) if isinstance(own, Value) and own.node.learns]
            if learning:
                return self._refused(functions.UNSEEN_BACKWARD, tensor, learning)
        return value if torch.is_grad_enabled() else f.stop_gradient(value)

    def _decomposed(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if op in self._open_ops[:-1] or torch.Tag.data_dependent_output in op.tags:
            return None
        for decomposition in filter(None, [entry_for(DECOMPOSITIONS, op), op.decompose, decomposition_table.get(op)]):
            try:
                if (result := self._traced(decomposition, *args, **kwargs)) is not NotImplemented:
                    return result
            except _UNFORESEEN:
                continue
        return None

    def _view(self, op: Any, args: Sequence[Any], kwargs: Any, result: torch.Tensor, number: int) -> View | None:
        if not (args and isinstance(args[0], torch.Tensor) and storage_of(result) == storage_of(args[0])):
            return None

        def replay(parent: torch.Tensor) -> Value | None:
            with torch.enable_grad():
                return self._slot(tensors_in(self._traced(op, parent, *args[1:], **kwargs))[number]).value

        return View(self._slot(args[0]), op.overloadpacket.__name__, args[1:], replay)

    def _write(self, target: Any, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """As the op that returns a new tensor, and then a copy."""
        if self.parameter_changed_by(op, target):
            return self.execute(op, args, kwargs)
        if self._folds(op, args, kwargs) and all(self._slot(own).root.value is None for own in tensors_in(target)):
            return self.execute(op, args, kwargs)
        new = self._anew(op, args, kwargs) if isinstance(target, torch.Tensor) else None
        if new is None:
            self.refusals.append(self._refusal(_NO_COUNTERPART))
            return self.execute(op, args, kwargs)
        slot = self._slot(target)
        if changes_view(op):
            slot.tensor = self.bind(target.view_as(target), None)
            self._slots[id(slot.tensor)], self._slots[id(target)] = slot, self._slot(new)
            return self.execute(op, args, kwargs)
        if "out" in kwargs:
            target.resize_(new.shape)
        root, before = slot.root, slot.root.value
        try:
            slot.write(f.cast(self.value_of(new), dtype_name(target.dtype)), self._read)
            if before and not torch.is_grad_enabled():
                root.write(f.with_gradient_of(self._read(root), before), self._read)
        except Unsupported as error:
            root.write(self._refused(str(error), root.tensor, [self.value_of(new)]), self._read)
        return target.copy_(new)

    def _anew(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """What an op would write, or None."""
        name = op.overloadpacket.__name__
        named = {key: value for key, value in kwargs.items() if key != "out"}
        function = entry_for(DECOMPOSITIONS, op) if name.endswith("_") else None
        if function is None and (name.endswith("_") or "out" in kwargs):
            function = getattr(torch.ops.aten, f"__{name[3:]}" if name[:3] == "__i" else name.rstrip("_"), None)
        return function and self._traced(function, *args, **named)
