"""Torch-RecHub's ranking models, with the loss of its CTRTrainer."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.nn import functional
from torch_rechub.models import ranking

from benchmarks.torch_models.case import Builder, Case, Sizes
from benchmarks.torch_models.rechub import bags, columns, dense, fields, mlp, sequence


def _case(
    sizes: Sizes,
    module: nn.Module,
    features: list[Any],
    loss: Callable[[Any, Tensor], Tensor] = functional.binary_cross_entropy,
) -> Case:
    return Case(sizes, module, lambda sampler: ({"x": columns(features, sampler)}, sampler.clicks()), loss)


def _wide_deep(sizes: Sizes) -> Case:
    wide, deep = dense(sizes), fields(sizes) + bags(sizes)
    return _case(sizes, ranking.WideDeep(wide, deep, mlp(sizes)), wide + deep)


def _deep_fm(sizes: Sizes) -> Case:
    ids = fields(sizes) + bags(sizes)
    features = ids + dense(sizes)
    return _case(sizes, ranking.DeepFM(features, ids, mlp(sizes)), features)


def _crossed(model: Any, sizes: Sizes, **options: Any) -> Case:
    features = fields(sizes) + bags(sizes) + dense(sizes)
    return _case(sizes, model(features, n_cross_layers=2, mlp_params=mlp(sizes), **options), features)


def _afm(sizes: Sizes) -> Case:
    features = fields(sizes) + bags(sizes)
    return _case(sizes, ranking.AFM(features, sizes.dim), features)


def _fibinet(sizes: Sizes) -> Case:
    features = fields(sizes)
    return _case(sizes, ranking.FiBiNet(features, mlp(sizes), reduction_ratio=1), features)


def _autoint(sizes: Sizes) -> Case:
    ids, numbers = fields(sizes) + bags(sizes), dense(sizes)
    return _case(sizes, ranking.AutoInt(ids, numbers, mlp_params=mlp(sizes)), ids + numbers)


def _field_aware(model: Any, sizes: Sizes, **options: Any) -> Case:
    # An id has a row for each field that it is crossed with.
    linear, crossed = fields(sizes, embed_dim=1), fields(sizes, vocab_size=sizes.rows * sizes.fields)
    return _case(sizes, model(linear, crossed, sizes.dim, mlp_params=mlp(sizes), **options), linear)


def _histories(sizes: Sizes, prefix: str = "history") -> list[Any]:
    return [sequence(sizes, f"{prefix}_{table}", "concat", shared_with=table) for table in ("f0", "f1")]


def _din(sizes: Sizes) -> Case:
    ids, histories = fields(sizes), _histories(sizes)
    module = ranking.DIN(ids[2:], histories, ids[:2], mlp(sizes), attention_mlp_params=mlp(sizes))
    return _case(sizes, module, ids + histories)


def _bst(sizes: Sizes) -> Case:
    features, histories = fields(sizes) + dense(sizes), _histories(sizes)
    module = ranking.BST(features[2:], histories, features[:2], mlp(sizes), dropout=0.0, max_seq_len=sizes.length + 1)
    return _case(sizes, module, features + histories)


def _with_auxiliary_loss(output: tuple[Tensor, Tensor], label: Tensor) -> Tensor:
    probability, auxiliary = output
    return functional.binary_cross_entropy(probability, label) + auxiliary


def _dien(sizes: Sizes) -> Case:
    features, histories, negatives = fields(sizes) + dense(sizes), _histories(sizes), _histories(sizes, "negative")
    module = ranking.DIEN(features[2:], histories, negatives, features[:2], mlp(sizes))
    return _case(sizes, module, features + histories + negatives, _with_auxiliary_loss)


CASES: dict[str, Builder] = {
    "WideDeep": _wide_deep,
    "DeepFM": _deep_fm,
    "DCN": partial(_crossed, ranking.DCN),
    "DCNv2": partial(_crossed, ranking.DCNv2),
    "DCNv2-stacked": partial(_crossed, ranking.DCNv2, model_structure="stacked", use_low_rank_mixture=False),
    "EDCN": partial(_crossed, ranking.EDCN),
    "AFM": _afm,
    "FiBiNet": _fibinet,
    "AutoInt": _autoint,
    "DeepFFM": partial(_field_aware, ranking.DeepFFM),
    "FatDeepFFM": partial(_field_aware, ranking.FatDeepFFM, reduction_ratio=2),
    "DIN": _din,
    "BST": _bst,
    "DIEN": _dien,
}
