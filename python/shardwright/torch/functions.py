"""An `autograd.Function` whose backward only scales each element, as a gradient reversal does, in plain ops."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from shardwright.torch import formulas as f
from shardwright.torch.graph import Node, Value
from shardwright.torch.places import Refusal

if TYPE_CHECKING:
    from shardwright.torch.tracer import Tracer

UNSEEN_BACKWARD = (
    "it is part of an autograd.Function whose backward does more than scale each element, or whose apply was looked up "
    "beforehand; write that with detach()"
)


class _Context:
    def __init__(self, args: Sequence[Any]) -> None:
        self.needs_input_grad = tuple(isinstance(own, torch.Tensor) and own.is_floating_point() for own in args)

    def save_for_backward(self, *tensors: torch.Tensor) -> None:
        self.saved_tensors = tensors


def _is_scaled(x: Value, seed: Value) -> bool:
    """Whether each element is the seed's, times something that does not depend on the seed."""
    reached: set[Node] = {seed.node}
    for node in x.graph.needed_for([x]):
        places = [place for place, own in enumerate(node.inputs) if own.node in reached]
        if not places:
            continue
        reached.add(node)
        is_masked = node.op == "select" and places in ([1], [2]) and f.is_all(node.inputs[3 - places[0]], 0)
        is_linear = node.op in ("mul", "negative", "stop_gradient") or (node.op == "div" and places == [0])
        if not (is_masked or (is_linear and len(places) == 1)):
            return False
    return x.node in reached and x.shape == seed.shape


def _backward(function: Any, context: _Context, gradient: torch.Tensor) -> Sequence[Any]:
    results = function.backward(context, gradient)
    return results if isinstance(results, tuple) else [results]


def _forward(function: Any, context: _Context, args: Sequence[Any]) -> Any:
    if function.setup_context is torch.autograd.Function.setup_context:
        return function.forward(context, *args)
    result = function.forward(*args)
    function.setup_context(context, args, result)
    return result


def run_both_ways(function: Any, args: Sequence[Any]) -> None:
    """So that the numbers in its backward are seen on the example too."""
    context = _Context(args)
    with torch.no_grad(), suppress(Exception):
        _backward(function, context, torch.ones_like(_forward(function, context, args)))


def applied(tracer: "Tracer", function: Any, args: Sequence[Any]) -> torch.Tensor | None:
    """None if its backward does more."""
    context = _Context(args)
    with torch.no_grad():
        result = _forward(function, context, args)
        if not isinstance(result, torch.Tensor) or not result.is_floating_point():
            return None
        with _disable_current_modes():
            shape = tracer.value_of(result).shape
        seed = tracer.graph.refused(Refusal("a gradient", UNSEEN_BACKWARD), [], shape, "float32")
        gradients = _backward(function, context, tracer.bind(torch.ones_like(result), seed))
        with _disable_current_modes():
            if not all(own is None or _is_scaled(tracer.value_of(own), seed) for own in gradients):
                return None
        slopes = _backward(function, context, torch.ones_like(result))
    if any(slope is not None and x.shape != result.shape for x, slope in zip(args, slopes, strict=False)):
        return None
    result = result.detach()
    for x, slope in zip(args, slopes, strict=False):
        result = result if slope is None else result + slope.detach() * (x - x.detach())
    return result
