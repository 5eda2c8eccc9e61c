"""From a module and an example to a model, its weights and what was not carried over."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from shardwright import _core
from shardwright._convert import to_json
from shardwright.errors import BadInputError
from shardwright.importing import ImportedModule
from shardwright.torch import remarks
from shardwright.torch.check import check
from shardwright.torch.example import Example, expect_visible, own_copy
from shardwright.torch.graph import Node
from shardwright.torch.optimizers import Optimizers, Settings, optimizer_keys, read_optimizers
from shardwright.torch.places import Refusal, refuse_all
from shardwright.torch.subject import Subject, unwrapped
from shardwright.torch.survey import Survey
from shardwright.torch.tracing import Traced, survey, trace
from shardwright.torch.trees import mapped
from shardwright.torch.weights import temporary_weights
from shardwright.torch.writer import Written, write_model


def _reached_by_gradients(traced: Traced) -> list[Node]:
    reached = {traced.loss.node} if traced.loss else set()
    for node in reversed(traced.graph.nodes):
        if node in reached and node.op != "stop_gradient":
            reached.update(value.node for value in node.inputs if value.dtype == "float32")
    return [node for node in traced.graph.nodes if node in reached]


def _learning(traced: Traced, optimizers: Optimizers) -> set[str]:
    """PyTorch leaves a parameter without a gradient alone, even under weight decay."""
    held = [own for node in _reached_by_gradients(traced) for own in node.holds.values()]
    return {own.name for own in held if own.tensor.requires_grad and own.name in optimizers.settings}


def _lazy_and_dense(traced: Traced, optimizers: Optimizers) -> list[Refusal]:
    """SparseAdam moves only the rows that were looked up, which a dense parameter does not know."""
    reason = (
        "it is no table, since the ids of one of its lookups are not by sample; give it Adam, or look it up by sample"
    )
    takes = [
        node for node in traced.nodes() if node.op == "take" and node.inputs[-1].batch_axes and len(node.inputs) > 1
    ]
    names = [own.name for node in takes for own in node.inputs[0].node.holds.values()]
    lazy = [
        name for name in names if (own := optimizers.settings.get(name, {})).get("type") == "adam" and "lazy" not in own
    ]
    return [Refusal(f'SparseAdam on "{name}"', reason) for name in lazy]


def _sharing_memory(subject: Subject, learning: set[str]) -> Iterator[Refusal]:
    """In PyTorch, the update of one changes the other too."""
    firsts: dict[int, str] = {}
    for own in subject.parameters.values():
        address = 0 if own.tensor.is_meta or own.tensor.layout != torch.strided else own.tensor.data_ptr()
        first = firsts.setdefault(address, own.name)
        if address and first != own.name and learning & {first, own.name}:
            reason = f'it shares its memory with "{first}"; make both one parameter, as in b.weight = a.weight'
            yield Refusal(f'the parameter "{own.name}"', reason)


def _expect_valid(written: Written, kind: str) -> None:
    """A node beyond a limit of the model format is named by the line that made it."""
    try:
        _core.model_text(to_json(written.model), kind)
    except BadInputError as error:
        node = re.search(r"nodes\[(\d+)\]", str(error))
        if node and int(node[1]) < len(written.places):
            op = written.model["nodes"][int(node[1])]["op"]
            refuse_all([Refusal(f"the {op}", error.message, written.places[int(node[1])])], kind)
        raise


def import_subject(
    subject: Subject,
    arguments: Mapping[str, Any],
    label: Any = None,
    optimizer: Any = None,
    bag_length: int | Mapping[str, int] | None = None,
    checks: bool = True,
) -> ImportedModule:
    subject.argument_names = list(arguments)
    tree = mapped(own_copy, {**arguments, **({} if label is None else {"label": label})})
    expect_visible(tree)
    found = Survey(subject)
    survey(found, tree)
    example = Example(tree, found.bags.values(), bag_length)
    traced = trace(example, found)
    optimizers = read_optimizers(optimizer, subject) if traced.loss else Optimizers()
    learning = _learning(traced, optimizers)
    of_parameters = [*_lazy_and_dense(traced, optimizers), *_sharing_memory(subject, learning)]
    refuse_all([*traced.refusals, *optimizers.refusals, *of_parameters], subject.kind)
    if not traced.outputs and not traced.loss:
        raise BadInputError(
            f"it returns no tensor with one result for each sample; return one, or {subject.way_out}", subject.kind
        )

    has_weights = any(not own.tensor.is_meta for own in subject.parameters.values())
    written = write_model(traced, example, subject.kind, has_weights)
    settings: dict[str, Settings | None] = {
        name: optimizers.settings[name] if name in learning else None
        for name, own in written.weights.items()
        if own.stored.is_parameter
    }
    written.model |= optimizer_keys(settings) if traced.loss else {}
    _expect_valid(written, subject.kind)

    weights = temporary_weights(written.weights, optimizers, learning)
    if checks and not any(own.tensor.is_meta for own in subject.parameters.values()):
        check(subject, example, traced, written, weights, learning, set(optimizers.settings))
    notes = [
        *traced.graph.notes,
        *optimizers.notes,
        *remarks.of_inputs(example, written),
        *remarks.of_parameters(subject, written, learning),
        *remarks.of_hooks(subject),
        *remarks.of_sweeps(written, settings),
    ]
    return ImportedModule(written.model, weights, notes)


def from_torch(
    module: torch.nn.Module,
    example: Any,
    loss: Callable[[Any, Any], torch.Tensor] | None,
    label: Any,
    optimizer: Any,
    bag_length: int | Mapping[str, int] | None,
    checks: bool,
) -> ImportedModule:
    if isinstance(module, torch.jit.ScriptModule) or not isinstance(module, torch.nn.Module):
        raise BadInputError(f"it is a {type(module).__name__}; give a torch.nn.Module that is not scripted", "module")
    if loss is None and (optimizer is not None or label is not None):
        raise BadInputError("a label or an optimizer is given without it; give a function of (output, label)", "loss")
    subject = Subject(unwrapped(module), loss)
    arguments = subject.named_arguments(example)
    if label is not None and arguments.get("label", label) is not label:
        raise BadInputError('forward has another argument "label"; give both the same tensor', "label")
    return import_subject(subject, arguments, label, optimizer, bag_length, checks)
