"""What the user should know of an import, as lines of `not_carried_over`."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch

from shardwright.compiler import compile
from shardwright.errors import NoFitError
from shardwright.torch.example import Example
from shardwright.torch.optimizers import Settings
from shardwright.torch.subject import Subject
from shardwright.torch.writer import Written

_MOST_NAMES = 5
_LARGE_ROWS = 10_000
_PRICED_ON = "cpu:8"


def some(names: Iterable[str]) -> str:
    listed = list(names)
    more = f" and {len(listed) - _MOST_NAMES} more" if len(listed) > _MOST_NAMES else ""
    return ", ".join(listed[:_MOST_NAMES]) + more


def of_inputs(example: Example, written: Written) -> Iterator[str]:
    read = written.model["inputs"]
    if settings := example.settings():
        yield f"These arguments stay as they are in the example: {some(settings)}."
    if assumed := [line for name, line in example.notes.items() if name in read]:
        yield f"The most ids in a bag were judged from the example, and bag_length sets them: {some(assumed)}."
    if wide := [own.name for own in example.columns.values() if own.name in read and own.values.dtype == torch.float64]:
        yield f"These inputs are read as float32: {some(wide)}."


def of_parameters(subject: Subject, written: Written, learning: set[str]) -> Iterator[str]:
    weights = written.weights
    if unused := [own.name for own in subject.parameters.values() if own.name not in weights]:
        yield f"No result depends on these parameters, so the model does not have them: {some(unused)}."
    idle = [name for name, own in weights.items() if own.stored.tensor.requires_grad and name not in learning]
    if idle and "loss" in written.model:
        yield f"These parameters are frozen, since no optimizer has them or the loss does not reach them: {some(idle)}."
    embeddings = [
        own.weight for own in subject.module.modules() if isinstance(own, torch.nn.Embedding | torch.nn.EmbeddingBag)
    ]
    large = [
        subject.parameters[id(own)].name
        for own in embeddings
        if len(own) > _LARGE_ROWS and id(own) in subject.parameters
    ]
    if whole := [name for name in large if name in weights and not weights[name].is_table]:
        yield f"These embeddings are also used whole, so they are dense parameters and no tables: {some(whole)}."
    if empty := [name for name, own in weights.items() if own.stored.tensor.is_meta]:
        yield f"These are on the meta device, so they get our initial values and there was no check: {some(empty)}."
        if buffers := [
            name for name in empty if not weights[name].stored.is_parameter and not weights[name].is_statistic
        ]:
            yield f"These buffers are 0 until a weight file gives their values: {some(buffers)}."


def of_hooks(subject: Subject) -> Iterator[str]:
    hooked = [own.name for own in subject.parameters.values() if own.tensor._backward_hooks]
    hooked += [
        path or subject.kind for path, own in subject.modules.items() if own._backward_hooks or own._backward_pre_hooks
    ]
    if hooked:
        yield f"The hooks on the gradients of these are left out: {some(hooked)}."


def _predicted_step(model: Mapping[str, Any]) -> float:
    seconds: float = compile(model, _PRICED_ON, trust_estimate=True).report["predicted"]["step_seconds"]
    return seconds


def of_sweeps(written: Written, settings: Mapping[str, Settings | None]) -> Iterator[str]:
    """Prices the model's optimizers beside lazy ones, where the tables are large enough for that to matter."""
    tables = written.model["tables"]
    swept = [name for name in tables if (settings[name] or {}).get("lazy") is False]
    if not swept:
        return
    rows = sum(tables[name]["rows"] for name in swept)
    line = (
        f"As in PyTorch, every step updates all {rows:,} rows of {some(swept)}. "
        'With "lazy": true it would update only those that it looked up, as SparseAdam does'
    )
    try:
        lazy = json.loads(json.dumps(written.model).replace('"lazy": false', '"lazy": true'))
        now, then = (_predicted_step(own) for own in (written.model, lazy)) if rows > _LARGE_ROWS else (None, None)
    except NoFitError:
        now = then = None
    if now and then:
        yield f"{line}, and is predicted to take {then * 1e3:.3g} ms on {_PRICED_ON} instead of {now * 1e3:.3g} ms."
    else:
        yield f"{line}, and its cost would not grow with the tables."
