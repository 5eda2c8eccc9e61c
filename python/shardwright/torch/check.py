"""Runs the imported model and the module on the example, and compares their outputs, loss and gradients."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch.overrides import TorchFunctionMode

from shardwright._convert import Weights
from shardwright.compiler import compile
from shardwright.errors import BadInputError, DivergedError
from shardwright.session import Session
from shardwright.torch.example import Example, own_copy
from shardwright.torch.ops.sampling import SAMPLERS
from shardwright.torch.ops.table import entry_for
from shardwright.torch.optimizers import optimizer_keys
from shardwright.torch.runner import Mode
from shardwright.torch.subject import Subject
from shardwright.torch.tracing import Traced, failures_as, run
from shardwright.torch.trees import is_jagged, mapped, named_outputs
from shardwright.torch.writer import Written

_TOLERANCE = 1e-4
_GRADIENT_TOLERANCE = 1e-2
"""Of its norm. Where rounding tips a ReLU or a maximum the other way, one sample's share changes."""
_RATE = 2.0**24
"""So large that a step of SGD shows the gradient with all its digits."""
_NOISE = 0.5
"""What both take for every random number."""


class _Coins(TorchFunctionMode):  # type: ignore[misc]
    """Tells the coins that the model tosses too from those of a plain dropout."""

    are_tossed = False

    def __torch_function__(self, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(function, "__name__", "")
        self.are_tossed = "bernoulli" in name or "alpha_dropout" in name
        return function(*args, **(kwargs or {}))


class _WithoutChance(Mode):
    def __init__(self, coins: _Coins) -> None:
        super().__init__()
        self.coins = coins

    def __torch_dispatch__(self, op: Any, _types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        name, kwargs = op.overloadpacket.__name__, kwargs or {}
        if name in ("rand", "rand_like", "randn", "randn_like"):
            return op(*args, **kwargs).fill_(_NOISE)
        if name == "topk":
            return _stable_topk(*args)
        if name in ("bernoulli", "bernoulli_"):
            chance = args[1] if len(args) > 1 else 0.5 if name == "bernoulli_" else args[0]
            chances = torch.zeros(args[0].shape) + chance
            # A dropout divides its mask by the chance, which leaves ones.
            drawn = (chances > _NOISE if self.coins.are_tossed else chances).to(args[0].dtype)
        elif sampler := entry_for(SAMPLERS, op):
            with self:
                drawn = sampler(*args, **kwargs)
        else:
            return op(*args, **kwargs)
        return args[0].copy_(drawn) if name.endswith("_") else drawn


def _stable_topk(x: torch.Tensor, k: int, dim: int = -1, largest: bool = True, _sorted: bool = True) -> Any:
    """PyTorch leaves open which of equal elements win."""
    return tuple(own.narrow(dim, 0, k) for own in x.sort(dim=dim, descending=largest, stable=True))


@contextmanager
def _predictably(subject: Subject, training: bool) -> Iterator[None]:
    failures = failures_as(subject, "in the check", "correct that, so that PyTorch itself can train it")
    with failures, subject.borrowed(training), _Coins() as coins, _WithoutChance(coins):
        yield


def _predictable_model(written: Written, learning: set[str]) -> dict[str, Any]:
    def tamed(node: dict[str, Any]) -> dict[str, Any]:
        if node["op"] == "random":
            return {"name": node["name"], "op": "broadcast", "inputs": [_NOISE], "shape": node["shape"]}
        return node | {"p": 0} if node["op"] == "dropout" else node

    model = {key: value for key, value in written.model.items() if key not in ("optimizer", "parameter_groups")}
    steps = {"type": "sgd", "learning_rate": _RATE}
    settings = {
        name: steps if name in learning else None for name, own in written.weights.items() if own.stored.is_parameter
    }
    return model | {"nodes": list(map(tamed, model["nodes"]))} | (optimizer_keys(settings) if "loss" in model else {})


def _difference(what: str, ours: NDArray[Any], theirs: torch.Tensor) -> Iterator[str]:
    expected = theirs.detach().double().numpy()
    if ours.size != expected.size:
        yield f"{what} has the shape {list(ours.shape)}, and the module's {list(expected.shape)}"
        return
    ours = ours.reshape(expected.shape)
    scale = max(1.0, np.abs(expected[np.isfinite(expected)]).max(initial=0))
    is_close = np.isclose(ours, expected, rtol=0, atol=_TOLERANCE * scale, equal_nan=True)
    if not is_close.all():
        first = np.unravel_index(np.argmin(is_close), is_close.shape)
        place = f" at {list(map(int, first))}" if first else ""
        yield f"{what}{place} is {ours[first]:.7g}, and the module's {expected[first]:.7g}"


def _their_outputs(subject: Subject, example: Example) -> dict[str, Any]:
    with _predictably(subject, training=False), torch.no_grad():
        return named_outputs(run(subject, mapped(own_copy, example.tree), training=False))


class _Step(NamedTuple):
    loss: torch.Tensor
    gradients: dict[str, torch.Tensor | None]
    buffers: dict[str, torch.Tensor]


def _their_step(subject: Subject, example: Example, optimized: set[str]) -> _Step:
    leaves = {
        own.name: own.tensor
        for own in subject.parameters.values()
        if own.name in optimized and own.tensor.requires_grad
    }
    with _predictably(subject, training=True):
        loss = run(subject, mapped(own_copy, example.tree), training=True)
        gradients = dict.fromkeys(leaves)
        if loss.requires_grad and leaves:
            gradients = dict(zip(leaves, torch.autograd.grad(loss, [*leaves.values()], allow_unused=True), strict=True))
        return _Step(loss, gradients, {own.name: own.tensor for own in subject.buffers().values()})


def _not_finite(outputs: Mapping[str, Any], step: _Step | None) -> Iterator[str]:
    """What is so in PyTorch itself, and would stop a run."""
    if step and not step.loss.isfinite().all():
        yield f"the loss is {step.loss.item()}"
    for name, tensor in outputs.items():
        if (tensor.values() if is_jagged(tensor) else tensor).isnan().any():
            yield f'the output "{name}" has a NaN'
    for name, gradient in step.gradients.items() if step else ():
        if gradient is not None and not (gradient._values() if gradient.is_sparse else gradient).isfinite().all():
            yield f'the gradient of "{name}" is not finite'


def _compare_outputs(traced: Traced, ours: Mapping[str, NDArray[Any]], theirs: Mapping[str, Any]) -> Iterator[str]:
    for name, (own_name, values) in zip(traced.outputs, ours.items(), strict=True):
        expected = theirs[name]
        expected = expected.to_padded_dense(values.shape[1]) if is_jagged(expected) else expected
        yield from _difference(
            f'"{own_name}"', values, expected.movedim(traced.moved_axes.get(name, 0), 0) if expected.dim() else expected
        )


def _compare_step(written: Written, session: Session, loss: float, theirs: _Step) -> Iterator[str]:
    yield from _difference("the loss", np.array(loss), theirs.loss)
    for name in (name for name, own in written.weights.items() if own.is_statistic):
        yield from _difference(f'"{name}" after a step', session.weights(name), theirs.buffers[name])

    norms = {}
    for name, gradient in theirs.gradients.items():
        own = written.weights.get(name)
        if own is None:
            norms[name] = 0.0, 0.0 if gradient is None else float(gradient.to_dense().norm())
            continue
        change = torch.from_numpy(session.weights(name)).sub_(own.in_our_layout(own.stored.tensor)).div_(-_RATE)
        ours = float(change.norm())
        if gradient is not None:
            change = (change.T if own.is_transposed else change).sub_(gradient.float())
        norms[name] = ours, float(change.norm())
    whole = float(np.linalg.norm([ours for ours, _ in norms.values()]))
    for name, (ours, error) in norms.items():
        if not error <= _GRADIENT_TOLERANCE * ours + _TOLERANCE * whole + 1e-7:
            yield f'the gradient of "{name}" has the norm {ours:.3g}, and differs from the module\'s by {error:.3g}'


def check(
    subject: Subject,
    example: Example,
    traced: Traced,
    written: Written,
    weights: Weights | None,
    learning: set[str],
    optimized: set[str],
) -> None:
    """It raises an error that lists the differences, if there are any.

    `optimized` also has the parameters to which the model gives no gradient, since the module must not either.
    """
    expected = _their_outputs(subject, example)
    step = _their_step(subject, example, optimized) if traced.loss else None
    if fault := next(_not_finite({name: expected[name] for name in traced.outputs}, step), None):
        way_out = "correct the module or the example, or pass check=False"
        raise BadInputError(
            f"on the example, {fault} in PyTorch too, so there is nothing to check; {way_out}", subject.kind
        )
    model = _predictable_model(written, learning)
    columns = [column for column in example.columns.values() if column.name in model["inputs"]]
    batch = {column.name: column.values.to(getattr(torch, column.dtype)).numpy() for column in columns}
    for name in (name for name, values in batch.items() if np.isnan(values).any()):
        raise BadInputError(
            "it has a NaN, which a model takes for a missing value; fill it in first", f'the example\'s "{name}"'
        )
    init = weights and replace(weights, weights_only=True)
    with Session(compile(model, "cpu:1", trust_estimate=True), init=init) as session:
        try:
            outputs = session.predict(batch) if traced.outputs else {}
            found = list(_compare_outputs(traced, {name: outputs[name] for name in written.outputs}, expected))
            if step:
                found += _compare_step(written, session, session.train(batch), step)
        except DivergedError as error:
            raise BadInputError(f"the check on the example failed: {error.message}", subject.kind) from None
    if found:
        listed = "\n  ".join(found[:8] + ([f"and {len(found) - 8} more"] if len(found) > 8 else []))
        raise BadInputError(
            f"on the example, the imported model does not compute what the module does:\n  {listed}\n"
            "Look for a hook that changes gradients, or a branch or a size that depends on the batch size.",
            subject.kind,
        )
