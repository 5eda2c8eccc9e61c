"""Imported modules predict and train as PyTorch does."""

import pytest
from beside_pytorch import agree
from small_modules import MODULES, batch


@pytest.mark.parametrize("name", MODULES)
def test_a_module_predicts_and_trains_as_in_pytorch(name):
    module, loss = MODULES[name]()
    agree(module, batch, loss)
