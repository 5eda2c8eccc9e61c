"""Every test runs in an empty folder of its own, so files have short relative names."""

import shutil
from collections import Counter

import pytest
from command import succeed
from files import write_arrays, write_json
from models import CLICKS, SHOP, click_data, click_weights

LONGEST_MODULES = {"test_tpu", "test_schema", "test_reference", "test_install", "test_hosts"}


def thin_sweeps(items):
    seen = Counter()
    for item in items:
        if (sweep := item.get_closest_marker("sweep")) and not item.get_closest_marker("full"):
            if seen[item.function] % sweep.args[0]:
                item.add_marker("full")
            seen[item.function] += 1


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(items):
    """The longest modules start first, so that no worker is left to finish one alone."""
    thin_sweeps(items)
    yield
    items.sort(key=lambda item: item.path.stem not in LONGEST_MODULES)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def made_once(tmp_path_factory):
    """Gives a test its own copy of the files that a function writes. The function only runs for the first that asks."""
    folders = {}

    def copy(write):
        if write not in folders:
            folder = tmp_path_factory.mktemp(write.__name__)
            with pytest.MonkeyPatch.context() as patch:
                patch.chdir(folder)
                write()
            folders[write] = folder
        shutil.copytree(folders[write], ".", symlinks=True, dirs_exist_ok=True)

    return copy


def write_clicks():
    write_json("model.json", CLICKS)
    write_arrays("data.safetensors", click_data())
    write_arrays("weights.safetensors", click_weights())
    succeed("compile model.json --cluster cpu:3 -o out")


def write_shop():
    write_json("model.json", SHOP)
    succeed("compile model.json --cluster cpu:4 -o out")


@pytest.fixture
def clicks(in_empty_folder, made_once):
    """The model CLICKS as model.json and compiled for 3 devices in out/, with data and weights in safetensors files."""
    made_once(write_clicks)


@pytest.fixture
def shop(in_empty_folder, made_once):
    """The model SHOP as model.json, and its searched plan for 4 devices in out/."""
    made_once(write_shop)
