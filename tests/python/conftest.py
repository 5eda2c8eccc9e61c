"""The package under test is the one in build/, or in the folder that SHARDWRIGHT_PYTHON names."""

import os
import signal
import sys

import pytest
from command import WITHHELD
from files import ROOT

PACKAGE = os.environ.get("SHARDWRIGHT_PYTHON", str(ROOT / "build/python"))
sys.path.insert(0, PACKAGE)
os.environ.update(PYTHONPATH=PACKAGE, JAX_PLATFORMS="cpu", TPU_LIBRARY_PATH=WITHHELD)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def ctrl_c():
    """Sends it to this process, which a shell may have started with the signal ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda: signal.raise_signal(signal.SIGINT)
    signal.signal(signal.SIGINT, before)
