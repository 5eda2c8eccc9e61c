"""Torch-RecHub's multi-task models, with the loss of its MTLTrainer."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch_rechub.models import multi_task

from benchmarks.torch_models.case import Batch, Builder, Case, Sampler, Sizes
from benchmarks.torch_models.rechub import bags, columns, dense, fields, mlp, widths

_TASKS = ["classification", "classification"]


def _mean_over_tasks(output: Tensor, label: Tensor) -> Tensor:
    return functional.binary_cross_entropy(output, label)


def _towers(model: Any, bottom: str, sizes: Sizes, **options: Any) -> Case:
    """`bottom` names the constructor's argument for the layers under the towers."""
    features = fields(sizes) + bags(sizes) + dense(sizes)
    towers = [{"dims": widths(sizes)[-1:]} for _ in _TASKS]
    module = model(features, tower_params_list=towers, **{bottom: mlp(sizes)}, **options)

    def draw(sampler: Sampler) -> Batch:
        return {"x": columns(features, sampler)}, sampler.clicks(len(_TASKS))

    return Case(sizes, module, draw, _mean_over_tasks)


def _entire_space_loss(output: Tensor, label: Tensor) -> Tensor:
    """The columns are conversion, click, and both. The first has no loss of its own."""
    click, both = (functional.binary_cross_entropy(output[:, task], label[:, task]) for task in (1, 2))
    return click + both


def _esmm(sizes: Sizes) -> Case:
    features = fields(sizes) + bags(sizes)

    def draw(sampler: Sampler) -> Batch:
        conversion, click = sampler.clicks(), sampler.clicks()
        return {"x": columns(features, sampler)}, torch.stack([conversion, click, conversion * click], dim=1)

    return Case(sizes, multi_task.ESMM(features[2:], features[:2], mlp(sizes), mlp(sizes)), draw, _entire_space_loss)


CASES: dict[str, Builder] = {
    "SharedBottom": partial(_towers, multi_task.SharedBottom, "bottom_params", task_types=_TASKS),
    "ESMM": _esmm,
    "MMOE": partial(_towers, multi_task.MMOE, "expert_params", task_types=_TASKS, n_expert=3),
    "PLE": partial(
        _towers, multi_task.PLE, "expert_params", task_types=_TASKS, n_level=2, n_expert_specific=2, n_expert_shared=1
    ),
    "AITM": partial(_towers, multi_task.AITM, "bottom_params", n_task=len(_TASKS)),
}
