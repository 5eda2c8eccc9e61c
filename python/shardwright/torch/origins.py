"""The values of tensors that no traced op made: parameters, buffers and constants."""

from dataclasses import replace

import torch

from shardwright.torch import formulas as f
from shardwright.torch import layout
from shardwright.torch.graph import Graph, Stored, Unsupported, Value, dtype_name

REMEMBERED = "which an earlier call of the module changed, and a model remembers only its weights"
_MOST_DENSE_ELEMENTS = 2**26


def _is_whole(view: torch.Tensor, of: torch.Tensor) -> bool:
    return (view.shape, view.stride(), view.storage_offset()) == (of.shape, of.stride(), of.storage_offset())


def outside_value(graph: Graph, tensor: torch.Tensor, stored: Stored | None, remembered: str | None) -> Value | None:
    """None for a constant. `stored` is what it is, or else the parameter whose memory it shares."""
    if remembered:
        raise Unsupported(f'it reads "{remembered}", {REMEMBERED}; leave that out, or pass it as an argument')
    if stored and (tensor.is_meta or (stored.is_parameter and tensor.is_floating_point())):
        if not _is_whole(tensor, stored.tensor):
            raise Unsupported(f'it reads a view of "{stored.name}" that was made before; make it in forward')
        value = f.cast(graph.parameter(stored), dtype_name(tensor.dtype))
        is_detached = stored.is_parameter and tensor is not stored.tensor and not tensor.requires_grad
        return f.stop_gradient(value) if is_detached else value
    if tensor.requires_grad and graph.training and not tensor.is_inference():
        raise Unsupported("it reads a tensor that learns; make that a parameter of the module or of the loss")
    if tensor.is_meta:
        raise Unsupported("it reads a tensor on the meta device; register that as a buffer")
    return None


def constant_value(graph: Graph, tensor: torch.Tensor, buffer: Stored | None) -> Value:
    if tensor.layout != torch.strided:
        if tensor.numel() > _MOST_DENSE_ELEMENTS:
            raise Unsupported(
                f"it reads a sparse tensor of {list(tensor.shape)}, which would be stored whole, with more than "
                f"{_MOST_DENSE_ELEMENTS:,} elements; give each sample its neighbours as a bag of ids"
            )
        graph.note(f"The sparse tensor of {list(tensor.shape)} is stored with all its zeros.")
        tensor = tensor.to_dense()
    if not tensor.numel() or not any(map(graph.is_batch, tensor.shape)):
        first = tensor[(0,) * tensor.dim()] if tensor.numel() > 1 else None
        if first is not None and buffer is None and bool((tensor == first).all()):
            return layout.broadcast(graph.constant(first), tensor.shape)
        return replace(graph.constant(tensor), stored=buffer)
    first = tensor[tuple(slice(1 if graph.is_batch(size) else None) for size in tensor.shape)]
    if bool((tensor == first).all()):
        return layout.broadcast(graph.constant(first), tensor.shape)
    if torch.equal(tensor.flatten().long(), torch.arange(tensor.numel())) and not tensor.is_floating_point():
        return layout.reshape(f.positions(graph, tensor.numel()), tensor.shape)
    raise Unsupported(
        "it reads a tensor that was made outside PyTorch and differs from sample to sample; make it an argument"
    )
