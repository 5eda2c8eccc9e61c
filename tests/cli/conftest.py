"""Every test runs in an empty folder of its own, so files have short relative names."""

import pytest
from command import succeed
from files import write_arrays, write_json
from models import CLICKS, SHOP, click_data, click_weights


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def clicks(in_empty_folder):
    """The model CLICKS as model.json and compiled for 3 devices in out/, with data and weights in safetensors files."""
    write_json("model.json", CLICKS)
    write_arrays("data.safetensors", click_data())
    write_arrays("weights.safetensors", click_weights())
    succeed("compile model.json --cluster cpu:3 -o out")


@pytest.fixture
def shop(in_empty_folder):
    """The model SHOP as model.json, and its searched plan for 4 devices in out/."""
    write_json("model.json", SHOP)
    succeed("compile model.json --cluster cpu:4 -o out")
