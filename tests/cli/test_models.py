"""The recommenders in configs/models/ compute on any number of devices what the reference evaluator does."""

import pytest
from command import succeed
from files import EXAMPLES
from models import RECOMMENDERS

SLOW = ["wide_and_deep", "dien", "sasrec", "gru4rec", "hstu"]


@pytest.mark.sweep(2)
@pytest.mark.parametrize("devices", [3, *(pytest.param(count, marks=pytest.mark.full) for count in (1, 8))])
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.full] * (name in SLOW)) for name in sorted({*RECOMMENDERS, *SLOW})]
)
def test_verifies(name, devices):
    report = succeed(f"verify '{EXAMPLES / name}.json' --cluster cpu:{devices}")
    assert report["steps"] == 3
    assert report["ran_on"].startswith(f"{devices} CPU device")
    assert 0 < report["max_error"] <= report["tolerance"] == 1e-4
