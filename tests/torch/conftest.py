"""These tests run in PyTorch's own environment, as `make test-torch` does."""

import os
import sys
from pathlib import Path

import pytest
import torch

sys.path.insert(0, os.environ.get("SHARDWRIGHT_PYTHON", str(Path(__file__).parents[2] / "build/python")))
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def seeded_in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
