"""A session that only predicts reads its tables in host memory from their files."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from files import read_arrays, write_arrays
from large import VISITS, visits
from models import edited, node, tensor
from saved import assert_identical

import shardwright as sw
from shardwright.embedding import SGD, Engine, FeatureConfig, TableConfig

DATA = visits(40)
ON_HOST = {"storage": "host", "cache_rows": 16}
MODEL = edited(VISITS, {"outputs": ["what", "who"], "tables.users.sharding": ON_HOST})
NAMES = ["items", "users", "users/keys", "users/unknown"]


@pytest.fixture(scope="module")
def compiled():
    return sw.compile(MODEL, "cpu:2", mode="predict")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A run that ends in a delta, its export in int8, and what a session that trains has and predicts from each."""
    folder = tmp_path_factory.mktemp("trained")
    training = sw.compile(MODEL, "cpu:2")
    few = {name: column[:64] for name, column in DATA.items()}
    write_arrays(folder / "few.safetensors", few)
    sw.train(training, data=folder / "few.safetensors", save=folder / "run", save_every=3, deltas=2)
    sw.export(MODEL, folder / "serving", init=folder / "run", table_precision="int8")
    expected = {}
    for init in ("run", "serving/weights.safetensors"):
        with sw.Session(training, init=folder / init) as session:
            expected[init] = state_of(session), session.predict(DATA)
    return folder, expected


def state_of(session):
    return {name: session.weights(name) for name in NAMES}


@pytest.mark.parametrize("init", ["run", "serving/weights.safetensors"])
def test_it_predicts_and_saves_after_its_files_are_gone(compiled, trained, init):
    shutil.copytree(trained[0], "given")
    weights, scores = trained[1][init]
    with sw.Session(compiled, init=Path("given", init)) as session:
        shutil.rmtree("given")
        assert_identical(session.predict(DATA), scores)
        assert_identical(state_of(session), weights)
        for target in ("saved.safetensors", "saved"):
            session.save(target)
            with sw.Session(compiled, init=target) as again:
                assert_identical(state_of(again), weights)


@pytest.mark.parametrize("name", ["items", "users", "users/unknown"])
def test_set_weights_changes_that_tensor_alone(compiled, trained, name):
    weights, scores = trained[1]["run"]
    changed = weights | {name: weights[name] + 1}
    with sw.Session(compiled, init=trained[0] / "run") as session:
        session.predict(DATA)
        session.set_weights(name, changed[name])
        assert_identical(state_of(session), changed)
        now = session.predict(DATA)
        assert not np.array_equal(*(each["what" if name == "items" else "who"] for each in (now, scores)))
        session.save("saved.safetensors")
    assert_identical({own: read_arrays("saved.safetensors")[own] for own in NAMES}, changed)
    with sw.Session(compiled, init="saved.safetensors") as again:
        assert_identical(again.predict(DATA), now)


def test_a_file_may_be_replaced_and_one_that_is_written_over_is_noticed(compiled, trained):
    init = "serving/weights.safetensors"
    shutil.copy(trained[0] / init, "weights.safetensors")
    with sw.Session(compiled, init="weights.safetensors") as session:
        Path("other").write_text("other")
        Path("other").replace("weights.safetensors")
        assert_identical(session.predict(DATA), trained[1][init][1])
    shutil.copy(trained[0] / init, "weights.safetensors")
    with sw.Session(compiled, init="weights.safetensors") as session:
        Path("weights.safetensors").write_text("other")
        for call in (lambda: session.predict(DATA), lambda: session.weights("items")):
            with pytest.raises(sw.Error, match="written over"):
                call()


def test_an_engine_without_devices_decodes_integers(trained):
    table = TableConfig(vocabulary_size=500, dim=6, name="items", combiner="sum")
    init = "serving/weights.safetensors"
    with Engine({"ids": FeatureConfig(table)}, SGD(1.0), backend="none") as engine:
        engine.load(sw.Weights(trained[0] / init, ignore_unknown=True))
        rows = engine.lookup({"ids": np.arange(500)[:, None]})["ids"]
    np.testing.assert_array_equal(rows, trained[1][init][0]["items"])


def test_the_rows_take_no_memory_until_they_are_read():
    def resident_bytes():
        return 1024 * int(re.search(r"VmRSS:\s+(\d+)", Path("/proc/self/status").read_text())[1])

    model = {
        "format": 1,
        "batch": 2,
        "inputs": {"id": tensor("int32", 1)},
        "tables": {"t": {"rows": 2**18, "dim": 64, "sharding": ON_HOST}},
        "nodes": [node("row", "embedding_bag", "id", table="t", combiner="sum")],
        "outputs": ["row"],
    }
    values = np.arange(2**24, dtype=np.float32).reshape(-1, 64)
    write_arrays("weights.safetensors", {"t": values})
    compiled, asked = sw.compile(model, "cpu:1"), np.array([7, 2**18 - 1], np.int32)
    with sw.Session(compiled) as warm:
        warm.predict({"id": asked})
        before = resident_bytes()
        with sw.Session(compiled, init="weights.safetensors") as session:
            np.testing.assert_array_equal(session.predict({"id": asked})["row"], values[asked])
            assert resident_bytes() - before < values.nbytes / 2
