"""PyTorch's optimizers, their parameter groups and their state, as those of a model file."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from shardwright.torch.places import Refusal
from shardwright.torch.subject import Subject

Settings = dict[str, Any]

_UNSUPPORTED = ("maximize", "amsgrad", "dampening")
_ASSUMED: Settings = {"type": "adagrad", "learning_rate": 0.01}


def _sgd(group: Settings) -> Settings:
    return {"type": "sgd"} | {key: group[key] for key in ("momentum", "nesterov") if group[key]}


def _adagrad(group: Settings) -> Settings:
    own = {"initial_accumulator": group["initial_accumulator_value"], "learning_rate_decay": group["lr_decay"]}
    return {"type": "adagrad", "epsilon": group["eps"]} | {key: value for key, value in own.items() if value}


def _rowwise_adagrad(group: Settings) -> Settings:
    return _adagrad(group) | {"type": "rowwise_adagrad"}


def _sparse_adam(group: Settings) -> Settings:
    return {
        "type": "adam",
        "beta1": float(group["betas"][0]),
        "beta2": float(group["betas"][1]),
        "epsilon": group["eps"],
    }


def _adam(group: Settings) -> Settings:
    decouples = group["weight_decay"] and group.get("decoupled_weight_decay")
    return (
        _sparse_adam(group)
        | {"epsilon_after_correction": True}
        | ({"decoupled_weight_decay": True} if decouples else {})
    )


def _adamw(group: Settings) -> Settings:
    return _adam(group | {"decoupled_weight_decay": True})


_KINDS = {
    "torch.optim.sgd.SGD": _sgd,
    "torch.optim.adagrad.Adagrad": _adagrad,
    "torch.optim.adam.Adam": _adam,
    "torch.optim.adamw.AdamW": _adamw,
    "torch.optim.sparse_adam.SparseAdam": _sparse_adam,
    "torchrec.optim.rowwise_adagrad.RowWiseAdagrad": _rowwise_adagrad,
}

STATE_KEYS = {
    kind: {"m": "momentum_buffer"} if own is _sgd else {"a": "sum", "m": "exp_avg", "v": "exp_avg_sq"}
    for kind, own in _KINDS.items()
}
"""PyTorch's names for our slots."""


def kind_of(optimizer: Any) -> str:
    return f"{type(optimizer).__module__}.{type(optimizer).__name__}"


def unwrapped_optimizers(given: Any) -> Iterator[Any]:
    """Also from within TorchRec's CombinedOptimizer and KeyedOptimizerWrapper."""
    if isinstance(given, list | tuple):
        for item in given:
            yield from unwrapped_optimizers(item)
    elif type(given).__name__ == "CombinedOptimizer":
        yield from unwrapped_optimizers([own for _, own in given.optimizers])
    elif type(given).__name__ == "KeyedOptimizerWrapper":
        yield from unwrapped_optimizers(given._optimizer)
    elif given is not None:
        yield given


@dataclass
class Optimizers:
    settings: dict[str, Settings] = field(default_factory=dict)
    """By parameter."""
    slots: dict[tuple[str, str], torch.Tensor] = field(default_factory=dict)
    """By parameter and letter."""
    steps: dict[str, int] = field(default_factory=dict)
    refusals: list[Refusal] = field(default_factory=list)
    notes: dict[str, None] = field(default_factory=dict)

    def read(self, optimizer: Any, subject: Subject) -> None:
        kind = type(optimizer).__name__
        convert = _KINDS.get(kind_of(optimizer))
        if convert is None:
            self.refusals.append(Refusal(f"the optimizer {kind}", "choose SGD, Adagrad, Adam, AdamW or SparseAdam"))
            return
        for number, group in enumerate(optimizer.param_groups):
            what = f"group {number} of {kind}"
            self.refusals += [
                Refusal(what, f"{key} has no counterpart; turn it off") for key in _UNSUPPORTED if group.get(key)
            ]
            if "initial_lr" in group:
                self.notes[f'The schedule of {what}: its rate stays as it is now. Write one into "learning_rate".'] = (
                    None
                )
            settings = {"type": None, "learning_rate": float(group["lr"])} | convert(group)
            if group.get("weight_decay"):
                settings["weight_decay"] = group["weight_decay"]
            moves_all = convert in (_adam, _adamw) or "momentum" in settings or "weight_decay" in settings
            for parameter in group["params"]:
                stored = subject.parameters.get(id(parameter))
                if stored is None or stored.name in self.settings:
                    reason = "another optimizer has too" if stored else "the module does not have"
                    self.refusals.append(
                        Refusal(what, f"it has a parameter that {reason}; give each of the module's to one")
                    )
                    continue
                self.settings[stored.name] = settings | ({"lazy": False} if moves_all else {})
                self._read_state(stored.name, optimizer.state.get(parameter, {}), STATE_KEYS[kind_of(optimizer)])

    def _read_state(self, name: str, state: Mapping[str, Any], keys: Mapping[str, str]) -> None:
        # Adagrad fills its state in before the first step.
        if "step" in state and (state["step"].is_meta if torch.is_tensor(state["step"]) else False):
            return
        self.steps[name] = int(state.get("step", 0))
        for letter, key in keys.items():
            if state.get(key) is not None and not state[key].is_meta and ("step" not in state or self.steps[name]):
                self.slots[name, letter] = state[key].to_dense() if state[key].is_sparse else state[key]


def read_optimizers(given: Any, subject: Subject) -> Optimizers:
    found = Optimizers()
    in_backward = [getattr(own.tensor, "_in_backward_optimizers", []) for own in subject.parameters.values()]
    optimizers = list({id(own): own for own in unwrapped_optimizers([given, in_backward])}.values())
    for optimizer in optimizers:
        found.read(optimizer, subject)
    if not optimizers:
        found.settings = {own.name: _ASSUMED for own in subject.parameters.values()}
        found.notes["No optimizer was given, so the model has Adagrad with a learning rate of 0.01."] = None
    return found


def optimizer_keys(settings: Mapping[str, Settings | None]) -> dict[str, Any]:
    """The model's own optimizer is that of the most parameters. One without settings is frozen."""
    groups: defaultdict[str, list[str]] = defaultdict(list)
    for name, own in settings.items():
        groups[json.dumps(own)].append(name)
    usual = max((text for text in groups if text != "null"), key=lambda text: len(groups[text]), default=None)
    listed = [
        {"parameters": names} | ({"frozen": True} if text == "null" else {"optimizer": json.loads(text)})
        for text, names in groups.items()
        if text != usual
    ]
    return ({"optimizer": json.loads(usual)} if usual else {}) | ({"parameter_groups": listed} if listed else {})
