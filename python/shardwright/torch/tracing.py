"""Runs a module until its graph is known, for training and for predicting."""

import traceback
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import torch

from shardwright.errors import BadInputError, Error
from shardwright.torch import formulas as f
from shardwright.torch import layout
from shardwright.torch.counts import Counts, Seen
from shardwright.torch.example import Example, own_copy
from shardwright.torch.graph import Graph, Node, Value, is_plain, mask_of
from shardwright.torch.memory import Memory, held_by
from shardwright.torch.ops.lookups import unflattened
from shardwright.torch.origins import REMEMBERED
from shardwright.torch.places import Refusal, enter, is_users, refuse_all
from shardwright.torch.subject import Subject
from shardwright.torch.survey import Survey
from shardwright.torch.tracer import Tracer
from shardwright.torch.trees import is_jagged, mapped, named_outputs


@dataclass
class Traced:
    graph: Graph
    outputs: dict[str, Value] = field(default_factory=dict)
    loss: Value | None = None
    refusals: list[Refusal] = field(default_factory=list)
    moved_axes: dict[str, int] = field(default_factory=dict)
    """Where the module has an output's batch, unless that is first."""

    def nodes(self) -> list[Node]:
        return self.graph.needed_for([*self.outputs.values(), *filter(None, [self.loss])])


def run(subject: Subject, tree: Mapping[str, Any], training: bool) -> Any:
    """The loss while training, and otherwise the module's output."""
    output = subject.forward({name: tree[name] for name in subject.argument_names})
    if not training:
        return output
    loss = enter(subject.loss, output, tree.get("label"))
    if not isinstance(loss, torch.Tensor) or loss.numel() != 1:
        kind = f"a tensor of {list(loss.shape)}" if isinstance(loss, torch.Tensor) else type(loss).__name__
        raise BadInputError(f"it returns {kind}; return one number, such as the mean", "the loss")
    return loss


def _modes(subject: Subject) -> list[bool]:
    return [False] if subject.loss is None else [True, False]


@contextmanager
def failures_as(subject: Subject, when: str, way_out: str) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_users(frame.filename)]
        place = f" at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
        raise BadInputError(
            f"it fails {when}{place} ({type(error).__name__}: {error}); {way_out}", subject.kind
        ) from error


def survey(found: Survey, tree: Mapping[str, Any]) -> None:
    subject = found.subject
    for training in _modes(subject):
        own = mapped(own_copy, tree)
        found.watch(own)
        failures = failures_as(subject, "on the example", "give arguments and a label with which it runs")
        with failures, subject.borrowed(training), found.running():
            run(subject, own, training)


def _add_outputs(traced: Traced, tracer: Tracer, outputs: Mapping[str, Any]) -> None:
    graph = traced.graph
    for name, tensor in outputs.items():
        value = tracer.value_of(tensor.values() if is_jagged(tensor) else tensor)
        if is_jagged(tensor) and value.shape and mask_of(value.shape[0]):
            graph.note(f'The jagged output "{name}" is padded with zeros.')
            value = unflattened(value, 0)
        if len(value.batch_axes) == 1 and all(map(is_plain, value.shape)) and value.batch_axes != [0]:
            graph.note(f'The output "{name}" has its batch axis moved to the front.')
            traced.moved_axes[name] = value.batch_axes[0]
            value = layout.move_axis(value, value.batch_axes[0], 0)
        if value.node.refusal or (value.batch_axes == [0] and is_plain(value.shape[0])):
            traced.outputs[name] = value
        else:
            graph.note(f'The output "{name}" is not predicted, since it is not one result for each sample.')


def _move_all_statistics(traced: Traced) -> None:
    """A step computes only what its loss needs. So that takes in, times 0, each batch norm that a prediction needs."""
    if traced.loss is None or not traced.graph.moving_statistics:
        return
    used = {node.holds["running_mean"].name for node in traced.nodes() if node.op == "batch_norm"}
    computed = set(traced.graph.needed_for([traced.loss]))
    for x in {x.node: x for x in traced.graph.moving_statistics}.values():
        if x.node not in computed and x.node.holds["running_mean"].name in used:
            traced.loss = f.add(traced.loss, f.mul(f.reduce("reduce_sum", f.stop_gradient(x), range(x.rank)), 0.0))


class _Pass:
    """Traces both modes of a module into one graph."""

    def __init__(self, subject: Subject, example: Example, counts: Counts) -> None:
        self.subject, self.example, self.counts = subject, example, counts
        self.traced = Traced(counts.graph)
        self.tracers: list[Tracer] = []
        self.remembered: set[str] = set()
        """The module's tensors that a call has changed."""

    def trace(self) -> Traced:
        for training in _modes(self.subject):
            self._trace_mode(training)
        _move_all_statistics(self.traced)
        moved = self.tracers[0].buffers_moved
        self.traced.refusals += [why for own in self.tracers for name, why in own.buffers_read.items() if name in moved]
        return self.traced

    def _call(self, traced: Traced, training: bool) -> Tracer:
        subject, graph = self.subject, traced.graph
        graph.start(training)
        remembered = {id(own): name for name, own in held_by(subject).items() if name in self.remembered}
        self.tracers.append(tracer := Tracer(subject, self.counts, remembered))
        tree = self.example.traced(graph, tracer.bind)
        when = f"on a batch of {graph.batch} samples, as it is traced,"
        try:
            with failures_as(subject, when, subject.way_out), tracer.running():
                result = run(subject, tree, training)
                outputs = {} if training else named_outputs(result)
        except BadInputError:
            # What was refused before may well be the cause.
            refuse_all([refusal for own in self.tracers for refusal in own.refusals], subject.kind)
            raise
        if training:
            traced.loss = layout.reshape(tracer.value_of(result), ())
        else:
            _add_outputs(traced, tracer, outputs)
        traced.refusals += tracer.refusals
        return tracer

    def _trace_mode(self, training: bool) -> None:
        memory, graph = Memory(self.subject), self.traced.graph
        with self.subject.borrowed(training):
            tracer = self._call(self.traced, training)
            reason = "the module draws from it, and the model would keep one draw; use torch.rand or torch.randint"
            self.traced.refusals += [Refusal(name, reason) for name in memory.used_generators()]
            for name in memory.changed_numbers():
                graph.note(f'The module changes "{name}" as it runs, and the model stays as it is for its first call.')
            changed = memory.changed_tensors(tracer.is_computed) - tracer.buffers_moved
            for name in sorted(changed & self.subject.own_buffers.keys()):
                graph.note(f'The module changes the buffer "{name}" as it runs, and the model does not.')
            self.remembered |= changed | memory.dropped_tensors()
            if changed and not self.traced.refusals:
                # Only a second call shows whether a result depends on what the first one left.
                again = Traced(graph)
                self._call(again, training)
                needed = [node.refusal for node in again.nodes() if node.refusal and REMEMBERED in node.refusal.reason]
                self.traced.refusals += again.refusals + needed


def _used_in_several_ways(nodes: list[Node]) -> set[str]:
    ways: defaultdict[str, set[object]] = defaultdict(set)
    for node in nodes:
        way = "table" if "table" in node.holds else (node.op, *(own.name for own in node.holds.values()))
        for own in node.holds.values():
            ways[own.name].add(way)
    return {name for name, own in ways.items() if len(own) > 1}


def _trace_fully(subject: Subject, example: Example, seen: Seen, batch: int) -> Traced:
    """Again, if a parameter that a layer took for its own turns out to be used elsewhere too."""
    plain: frozenset[str] = frozenset()
    while True:
        graph = Graph(batch, plain, trains=subject.loss is not None)
        traced = _Pass(subject, example, Counts(graph, example.batch, seen)).trace()
        nodes = traced.nodes()
        shared = _used_in_several_ways(nodes) - plain
        if not shared:
            traced.refusals += [node.refusal for node in nodes if node.refusal]
            return traced
        plain |= shared


def trace(example: Example, found: Survey) -> Traced:
    """A refusal gets a second try, for two reasons.

    A size within an op, such as that of a padded axis, may happen to be the traced batch. And some libraries branch on
    the data only to save time, and do without that when `torch.compiler.is_compiling()`.
    """
    found.numbers.update(size for column in example.columns.values() for size in column.values.shape)
    found.seen.chosen |= example.flat_sizes()
    traced = _trace_fully(found.subject, example, found.seen, next(found.free_primes()))
    if not traced.refusals:
        return traced
    found.numbers.add(traced.graph.batch)
    is_compiling = mock.patch("torch.compiler._is_compiling_flag", True, create=True)
    # What a library says then would only mislead.
    with is_compiling, mock.patch("logging.Logger.handle"), suppress(BadInputError):
        survey(found, example.tree)
        again = _trace_fully(found.subject, example, found.seen, next(found.free_primes()))
        traced = traced if again.refusals else again
    return traced
