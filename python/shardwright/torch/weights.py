"""A module's weights as a weight file, and a session's back in the module."""

import json
import os
import shutil
import tempfile
import weakref
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.numpy import save_file

from shardwright._convert import Weights
from shardwright.errors import BadInputError, WriteFailedError
from shardwright.session import Session
from shardwright.torch.optimizers import STATE_KEYS, Optimizers, kind_of, unwrapped_optimizers
from shardwright.torch.subject import path_of_loss, unwrapped
from shardwright.torch.writer import Weight


def temporary_weights(weights: Mapping[str, Weight], optimizers: Optimizers, learning: set[str]) -> Weights | None:
    """In a file that lasts as long as the result does. None if all of them are on the meta device."""
    real = {name: own for name, own in weights.items() if not own.stored.tensor.is_meta}
    if not real:
        return None
    tensors = {name: own.in_our_layout(own.stored.tensor) for name, own in real.items()}
    for (name, letter), slot in optimizers.slots.items():
        if name in real and name in learning:
            is_by_row = slot.shape != real[name].stored.tensor.shape
            tensors[f"{name}/{letter}"] = slot.float().flatten() if is_by_row else real[name].in_our_layout(slot)
    steps = {name: count for name, count in optimizers.steps.items() if name in learning and name in real}
    step = max(steps.values(), default=0)
    starts = {name: step - count for name, count in steps.items() if 0 < count < step}
    record = json.dumps({"format": 1} | ({"adam_starts": starts} if starts else {}))

    folder = tempfile.mkdtemp(prefix="shardwright-")
    result = Weights(Path(folder, "weights.safetensors"))
    weakref.finalize(result, _remove, folder, os.getpid())
    metadata = {"shardwright_format": "1", "step": str(step), "shardwright_record": record}
    try:
        save_file({name: tensor.numpy() for name, tensor in tensors.items()}, str(result.file), metadata)
    except SafetensorError as error:
        raise WriteFailedError(f"the weights cannot be stored ({error}); set TMPDIR to a larger disk", folder) from None
    return result


def _remove(folder: str, owner: int) -> None:
    """A forked worker of a DataLoader has a copy of the object, and not of the file."""
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


def _batch_norm_calls(session: Session) -> Counter[str]:
    """By the name of the running mean."""
    nodes = {node["name"]: node for node in session.compiled.model["nodes"] if node["op"] == "batch_norm"}
    owners = [nodes[node.get("share") or name] for name, node in nodes.items()]
    return Counter(own.get("parameter_names", {}).get("running_mean", f"{own['name']}.running_mean") for own in owners)


def _in_torch_layout(session: Session, name: str, letter: str = "") -> torch.Tensor:
    values = torch.from_numpy(session.weights(f"{name}/{letter}" if letter else name))
    axes = session.compiled.parameters[name].torch_axes
    return values.permute(axes) if values.dim() == len(axes) else values


def _restore_state(session: Session, optimizers: Sequence[Any], names: Mapping[int, str]) -> None:
    """A parameter that had fewer steps than the others at the import stays behind by as many."""
    owners = [(own, each) for own in optimizers for group in own.param_groups for each in group["params"]]
    owners = [(own, each) for own, each in owners if id(each) in names]
    steps = [own.state.get(each, {}).get("step", 0) for own, each in owners]
    before = [0 if torch.is_tensor(step) and step.is_meta else int(step) for step in steps]
    for (optimizer, parameter), own_steps in zip(owners, before, strict=True):
        name, keys = names[id(parameter)], STATE_KEYS[kind_of(optimizer)]
        for letter in set(session.compiled.parameters[name].slots) & set(keys):
            values = _in_torch_layout(session, name, letter).to(parameter).contiguous()
            optimizer.state[parameter][keys[letter]] = values if values.dim() == parameter.dim() else values[:, None]
            if keys[letter] != "momentum_buffer":
                step = max(session.steps_done - (max(before) - own_steps), 0)
                is_sparse = type(optimizer).__name__ == "SparseAdam"
                optimizer.state[parameter]["step"] = step if is_sparse else torch.tensor(float(step))


def to_torch(session: Session, module: torch.nn.Module, optimizer: Any, loss: Any) -> None:
    optimizers = list(unwrapped_optimizers(optimizer))
    for own in (own for own in optimizers if kind_of(own) not in STATE_KEYS):
        raise BadInputError(f"it is a {type(own).__name__}; give the one that was imported", "optimizer")
    state = unwrapped(module).state_dict(keep_vars=True)
    of_loss = f"{path_of_loss(unwrapped(module))}."
    parameters = dict(session.compiled.parameters)
    if isinstance(loss, torch.nn.Module):
        state |= loss.state_dict(prefix=of_loss, keep_vars=True)
    else:
        parameters = {name: own for name, own in parameters.items() if not name.startswith(of_loss)}
    names = [name for name in parameters if name in state]
    frozen = {node["name"] for node in session.compiled.model["nodes"] if node.get("frozen")}
    place = type(module).__name__
    if unknown := [name for name in parameters if name not in state and name not in frozen]:
        more = f" and {len(unknown) - 1} more" if len(unknown) > 1 else ""
        raise BadInputError(f'its state_dict has no "{unknown[0]}"{more}; give the module that was imported', place)
    for name in names:
        shape = [parameters[name].shape[axis] for axis in parameters[name].torch_axes]
        if shape != list(state[name].shape):
            message = f'its "{name}" has the shape {list(state[name].shape)}, and the session\'s {shape}'
            raise BadInputError(f"{message}; give the module that was imported", place)

    with torch.no_grad():
        for name in names:
            values = _in_torch_layout(session, name)
            if state[name].is_meta:
                own = values.to(state[name].dtype).contiguous()
                is_parameter = isinstance(state[name], torch.nn.Parameter)
                torch.utils.swap_tensors(
                    state[name], torch.nn.Parameter(own, state[name].requires_grad) if is_parameter else own
                )
            else:
                state[name].copy_(values)
        for mean, calls in _batch_norm_calls(session).items():
            count = state.get(mean.removesuffix("running_mean") + "num_batches_tracked")
            if count is not None and not count.is_meta:
                count.add_((session.steps_done - session._steps_given_back) * calls)
    session._steps_given_back = session.steps_done
    _restore_state(session, optimizers, {id(state[name]): name for name in names})
