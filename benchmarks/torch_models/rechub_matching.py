"""Torch-RecHub's retrieval models, with the pointwise, pairwise and listwise losses of its MatchTrainer."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_rechub.basic.features import DenseFeature
from torch_rechub.basic.loss_func import BPRLoss
from torch_rechub.models import matching
from torch_rechub.models.matching import dssm_senet

from benchmarks.torch_models.case import Batch, Builder, Case, Sampler, Sizes, redraw_tiny_weights
from benchmarks.torch_models.rechub import bags, columns, dense, field, fields, mlp, sequence, widths

_TEMPERATURE = 0.5


def _pointwise(sizes: Sizes, module: nn.Module, features: list[Any]) -> Case:
    def draw(sampler: Sampler) -> Batch:
        return {"x": columns(features, sampler)}, sampler.clicks()

    return Case(sizes, module, draw, functional.binary_cross_entropy)


def _pairwise(sizes: Sizes, module: nn.Module, features: list[Any]) -> Case:
    """The label is not used."""

    def draw(sampler: Sampler) -> Batch:
        return {"x": columns(features, sampler, shortest=1)}, torch.ones(sampler.batch)

    def loss(output: tuple[Tensor, Tensor], _: Tensor) -> Tensor:
        # BPRLoss flattens only the positive scores, so both are flattened for SASRec, which has one for each event.
        return BPRLoss()(*(scores.flatten() for scores in output))

    return Case(sizes, module, draw, loss)


def _first(sampler: Sampler) -> Tensor:
    """The label of a list of scores that starts with the positive item's."""
    return torch.zeros(sampler.batch, dtype=torch.long)


def _listwise(sizes: Sizes, module: nn.Module, features: list[Any]) -> Case:
    def draw(sampler: Sampler) -> Batch:
        x = columns(features, sampler, shortest=1) | {"negatives": sampler.ids(sizes.negatives)}
        return {"x": x}, _first(sampler)

    return Case(sizes, module, draw, functional.cross_entropy)


def _history(sizes: Sizes) -> list[Any]:
    return [sequence(sizes, "history", "concat", shared_with="f0")]


def _negatives(sizes: Sizes) -> list[Any]:
    return [sequence(sizes, "negatives", "concat", shared_with="f0")]


def _user_tower(sizes: Sizes) -> dict[str, Any]:
    """Layers that end as wide as an item's row."""
    return {"dims": [*widths(sizes)[:-1], sizes.dim]}


def _dssm(sizes: Sizes) -> Case:
    features = fields(sizes) + bags(sizes) + dense(sizes)
    tower = mlp(sizes, activation="prelu")
    return _pointwise(sizes, matching.DSSM(features[2:], features[:2], tower, tower), features)


def _dssm_senet(sizes: Sizes) -> Case:
    features = [*fields(sizes), sequence(sizes, "tags", "mean")]
    module = dssm_senet.DSSM(features[2:], features[:2], mlp(sizes), mlp(sizes), _TEMPERATURE)
    return _pointwise(sizes, module, features)


def _facebook_dssm(sizes: Sizes) -> Case:
    features = fields(sizes) + bags(sizes) + dense(sizes)
    negative = [field(sizes, f"negative_{item.name}", shared_with=item.name) for item in features[:2]]
    module = matching.FaceBookDSSM(features[2:], features[:2], negative, mlp(sizes), mlp(sizes))
    return _pairwise(sizes, module, features + negative)


def _youtube_dnn(sizes: Sizes) -> Case:
    features = fields(sizes) + bags(sizes) + dense(sizes)
    module = matching.YoutubeDNN(features[1:], features[:1], _negatives(sizes), _user_tower(sizes), _TEMPERATURE)
    return _listwise(sizes, module, features)


def _youtube_sbc(sizes: Sizes) -> Case:
    """The module keeps indices for `sizes.batch`. It refuses a larger batch, and a smaller one spoils them."""
    features = fields(sizes) + bags(sizes) + dense(sizes)
    frequency = [DenseFeature("frequency")]
    module = matching.YoutubeSBC(
        features[2:], features[:2], frequency, mlp(sizes), mlp(sizes), sizes.batch, sizes.negatives, _TEMPERATURE
    )

    def draw(sampler: Sampler) -> Batch:
        return {"x": columns(features, sampler) | {"frequency": 0.1 + 0.9 * sampler.reals()}}, _first(sampler)

    return Case(sizes, module, draw, functional.cross_entropy)


def _sequential(model: Any, sizes: Sizes, **options: Any) -> Case:
    ids, history = fields(sizes), _history(sizes)
    return _listwise(sizes, model(ids[1:], history, ids[:1], _negatives(sizes), **options), ids + history)


def _comirec_dr(sizes: Sizes) -> Case:
    case = _sequential(matching.ComirecDR, sizes, max_length=sizes.length)
    nn.init.normal_(case.module.capsule.w, std=sizes.init_std)  # The constructor leaves it uninitialised.
    return case


def _sine(sizes: Sizes) -> Case:
    shape = {"hidden_dim": widths(sizes)[-1], "num_concept": 10, "num_intention": 2, "seq_max_len": sizes.length}
    module = matching.SINE(["history"], ["f0"], ["negatives"], sizes.rows, sizes.dim, **shape)
    redraw_tiny_weights(module, sizes.init_std)
    return _listwise(sizes, module, [field(sizes, "f0"), *_history(sizes)])


def _sasrec(sizes: Sizes) -> Case:
    features = [sequence(sizes, "seq", "concat"), *(sequence(sizes, name, "concat", "seq") for name in ("pos", "neg"))]
    return _pairwise(sizes, matching.SASRec(features, max_len=sizes.length, dropout_rate=0.0), features)


def _session(model: Any, sizes: Sizes, **options: Any) -> Case:
    """A model that scores every item as the next one."""
    history = sequence(sizes, "history", "concat")

    def draw(sampler: Sampler) -> Batch:
        return {"input_dict": columns([history], sampler, shortest=1)}, sampler.ids()

    return Case(sizes, model(history, **options), draw, functional.cross_entropy)


CASES: dict[str, Builder] = {
    "DSSM": _dssm,
    "DSSM-senet": _dssm_senet,
    "FaceBookDSSM": _facebook_dssm,
    "YoutubeDNN": _youtube_dnn,
    "YoutubeSBC": _youtube_sbc,
    "GRU4Rec": lambda sizes: _sequential(matching.GRU4Rec, sizes, user_params=_user_tower(sizes)),
    "MIND": lambda sizes: _sequential(matching.MIND, sizes, max_length=sizes.length),
    "ComirecSA": partial(_sequential, matching.ComirecSA),
    "ComirecDR": _comirec_dr,
    "SINE": _sine,
    "SASRec": _sasrec,
    "NARM": lambda sizes: _session(
        matching.NARM, sizes, hidden_dim=widths(sizes)[-1], emb_dropout_p=0.0, session_rep_dropout_p=0.0
    ),
    "STAMP": lambda sizes: _session(matching.STAMP, sizes, weight_std=sizes.init_std, emb_std=sizes.init_std),
}
