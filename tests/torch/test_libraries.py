"""The models of DeepCTR-Torch, Torch-RecHub and TorchRec, unchanged."""

import pytest
import torch
from beside_pytorch import agree

import shardwright as sw
from benchmarks.torch_models.case import Sizes
from benchmarks.torch_models.zoo import CASES

pytestmark = pytest.mark.full

REFUSED = {
    "deepctr.DIEN": r"dien\.py:\d+",
    "rechub.ranking.DIEN": r"if has_hist\.any\(\):",
    "rechub.matching.YoutubeSBC": "take the batch size from",
}
# Its result is random, and it draws in eval() too.
RANDOM = "rechub.matching.MIND"


def momentum(module):
    return torch.optim.SGD(module.parameters(), lr=0.01, momentum=0.9)


def imported_from(case):
    arguments, label = case.batch(0)
    return sw.from_torch(case.module, arguments, loss=case.loss, label=label, optimizer=momentum(case.module))


@pytest.mark.parametrize("name", [name for name in CASES if name not in (*REFUSED, RANDOM)])
def test_a_model_predicts_and_trains_as_in_pytorch(name):
    case = CASES[name](Sizes())
    # It attends across the batch, so a prediction depends on what else is in it.
    agree(case.module, case.batch, case.loss, momentum, more=0 if name == "torchrec.DLRM_Transformer" else 5)


def test_a_model_that_draws_random_numbers_passes_the_check_and_says_so():
    assert any("random numbers" in line for line in imported_from(CASES[RANDOM](Sizes())).not_carried_over)


@pytest.mark.parametrize("name", REFUSED)
def test_a_model_that_branches_on_its_data_is_refused(name):
    with pytest.raises(sw.BadInputError, match=REFUSED[name]):
        imported_from(CASES[name](Sizes()))
