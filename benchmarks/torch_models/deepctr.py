"""The models of DeepCTR-Torch, which take all their features, ids too, as one matrix of floats.

The library asks the network when it is imported, so it is imported only when a case is built.
"""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.torch_models.case import Batch, Builder, Case, Sampler, Sizes, redraw_tiny_weights

# A constructor's arguments that describe features.
Features = Callable[[Sizes], dict[str, Any]]

# Each bag's combiner and the column of its length; without one, id 0 pads. The library cannot take max with a length.
_BAGS = {"tags": ("mean", None), "genres": ("sum", "genres_length"), "words": ("max", None)}
_HISTORIES = ("f0", "f1")


def _sparse(sizes: Sizes) -> list[Any]:
    from deepctr_torch.inputs import SparseFeat

    return [SparseFeat(f"f{i}", sizes.rows, sizes.dim) for i in range(sizes.fields)]


def _dense(sizes: Sizes) -> list[Any]:
    from deepctr_torch.inputs import DenseFeat

    return [DenseFeat(f"d{i}") for i in range(sizes.dense)]


def _padded(sizes: Sizes, name: str, table: str, combiner: str, length_name: str | None) -> Any:
    from deepctr_torch.inputs import SparseFeat, VarLenSparseFeat

    ids = SparseFeat(name, sizes.rows, sizes.dim, embedding_name=table)
    return VarLenSparseFeat(ids, sizes.length, combiner, length_name)


def _ids(sizes: Sizes) -> list[Any]:
    return _sparse(sizes) + [_padded(sizes, name, name, *pooling) for name, pooling in _BAGS.items()]


def _deep(sizes: Sizes) -> dict[str, Any]:
    return {"dnn_feature_columns": _ids(sizes) + _dense(sizes)}


def _wide_and_deep(sizes: Sizes) -> dict[str, Any]:
    return {"linear_feature_columns": _ids(sizes) + _dense(sizes), **_deep(sizes)}


def _wide_and_ids(sizes: Sizes) -> dict[str, Any]:
    return {**_wide_and_deep(sizes), "dnn_feature_columns": _ids(sizes)}


def _without_bags(sizes: Sizes) -> dict[str, Any]:
    return dict.fromkeys(("linear_feature_columns", "dnn_feature_columns"), _sparse(sizes) + _dense(sizes))


def _regions(sizes: Sizes) -> dict[str, Any]:
    return {"region_feature_columns": _ids(sizes) + _dense(sizes)}


def _histories(sizes: Sizes) -> dict[str, Any]:
    histories = [_padded(sizes, f"hist_{table}", table, "mean", "history_length") for table in _HISTORIES]
    return {"dnn_feature_columns": _sparse(sizes) + histories + _dense(sizes), "history_feature_list": [*_HISTORIES]}


def _draw(columns: list[Any], order: list[str], tasks: int, sampler: Sampler) -> Batch:
    from deepctr_torch.inputs import DenseFeat, SparseFeat

    values: dict[str, Tensor] = {}
    for column in columns:
        if isinstance(column, DenseFeat):
            values[column.name] = sampler.reals()
        elif isinstance(column, SparseFeat):
            values[column.name] = sampler.ids()
        else:
            # The maximum of an empty bag is -1e9.
            lengths = sampler.lengths(1 if column.combiner == "max" else 0)
            if column.length_name:
                lengths = values.setdefault(column.length_name, lengths)
            values[column.name] = sampler.history(lengths)
    matrix = torch.column_stack([values[name].float() for name in order])
    return {"X": matrix}, sampler.clicks(tasks)


def _loss(output: Tensor, label: Tensor) -> Tensor:
    """Summed over examples and tasks."""
    return functional.binary_cross_entropy(output, label, reduction="sum")


def _settings(model: type, sizes: Sizes) -> dict[str, Any]:
    """No penalties on the weights, and `sizes.hidden` for every list of widths."""
    settings: dict[str, Any] = {"init_std": sizes.init_std}
    for name, parameter in inspect.signature(model).parameters.items():
        if name.startswith("l2_reg"):
            settings[name] = 0
        elif sizes.hidden and name.endswith(("hidden_units", "att_hidden_size", "cin_layer_size")):
            settings[name] = sizes.hidden[-len(parameter.default) :]
        elif sizes.hidden and name == "ltl_hidden_size":
            settings[name] = sizes.hidden[-1]
    return settings


def _build(name: str, features: Features, sizes: Sizes, **options: Any) -> Case:
    from deepctr_torch import models

    model = getattr(models, name)
    arguments = features(sizes)
    module = model(**arguments, **_settings(model, sizes), **options)
    redraw_tiny_weights(module, sizes.init_std)
    columns = [column for key, group in arguments.items() if key.endswith("_columns") for column in group]
    draw = partial(_draw, list(dict.fromkeys(columns)), list(module.feature_index), getattr(module, "num_tasks", 1))
    return Case(sizes, module, draw, _loss)


_MODELS: dict[Features, tuple[str, ...]] = {
    _wide_and_deep: ("WDL", "DeepFM", "xDeepFM", "AutoInt", "DCN", "DCNMix", "FiBiNET", "NFM"),
    _wide_and_ids: ("AFM", "AFN", "CCPM", "DIFM", "IFM"),
    _without_bags: ("ONN",),
    _regions: ("MLR",),
    _histories: ("DIN", "DIEN"),
    _deep: ("PNN", "SharedBottom", "ESMM", "MMOE", "PLE"),
}

CASES: dict[str, Builder] = {
    **{name: partial(_build, name, features) for features, names in _MODELS.items() for name in names},
    "DCN-matrix": partial(_build, "DCN", _wide_and_deep, cross_parameterization="matrix", dnn_use_bn=True),
    "PNN-outer": partial(_build, "PNN", _deep, use_outter=True),
    "DIN-softmax": partial(_build, "DIN", _histories, att_activation="sigmoid", att_weight_normalization=True),
}
