"""Every case by name: `CASES["rechub.ranking.DIN"](Sizes())`. After a hyphen comes a variant of the same class.

It needs `scripts/setup torchrec torch-models`. DeepCTR-Torch asks the network when its first case is built, so run:

    PYTHONPATH=.deps/torch-models scripts/without-network .deps/torchrec/bin/python ...
"""

from functools import partial

import torch

from benchmarks.torch_models import (
    deepctr,
    rechub_generative,
    rechub_matching,
    rechub_multi_task,
    rechub_ranking,
    torchrec_models,
)
from benchmarks.torch_models.case import Builder, Case, Sizes

_FAMILIES = {
    "deepctr": deepctr.CASES,
    "rechub.ranking": rechub_ranking.CASES,
    "rechub.multi_task": rechub_multi_task.CASES,
    "rechub.matching": rechub_matching.CASES,
    "rechub.generative": rechub_generative.CASES,
    "torchrec": torchrec_models.CASES,
}


def _seeded(build: Builder, sizes: Sizes) -> Case:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return build(sizes)


CASES: dict[str, Builder] = {
    f"{family}.{name}": partial(_seeded, build) for family, cases in _FAMILIES.items() for name, build in cases.items()
}
