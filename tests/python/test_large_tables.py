"""Tables in host memory and keyed tables in a session and in the engine."""

import numpy as np
import pytest
from files import assert_close, read_arrays, write_arrays
from large import BATCH, EXTREMES, VISITS, follow_keys, visits
from saved import assert_identical

import shardwright as sw
from shardwright.embedding import SGD, Adagrad, Engine, FeatureConfig, TableConfig

DATA = visits(12)
BATCHES = [{name: column[at : at + BATCH] for name, column in DATA.items()} for at in range(0, 12 * BATCH, BATCH)]
NAMES = ["items", "items/a", "users", "users/a", "users/keys", "users/unknown", "logit.weight"]


@pytest.fixture(scope="module")
def compiled():
    return sw.compile(VISITS, "cpu:3")


@pytest.fixture(scope="module")
def trained(compiled, tmp_path_factory):
    """What `train` reports and saves."""
    folder = tmp_path_factory.mktemp("trained")
    write_arrays(folder / "data.safetensors", DATA)
    result = sw.train(compiled, data=folder / "data.safetensors", save=folder / "saved.safetensors")
    return result, {name: read_arrays(folder / "saved.safetensors")[name] for name in NAMES}


def state_of(holder, names=NAMES):
    return {name: holder.weights(name) for name in names}


def test_a_session_trains_as_train_does_whatever_it_is_asked_between_steps(compiled, trained):
    result, weights = trained
    with sw.Session(compiled) as session:
        losses = []
        for batch, other in zip(BATCHES, BATCHES[::-1], strict=True):
            losses.append(session.submit(batch))
            if len(losses) % 3 == 0:
                session.predict(other)
                session.weights("items")
        assert [float(loss) for loss in losses] == list(result.losses)
        assert_identical(state_of(session), weights)
        assert session.table_counts["keys"] == result.keys
        assert result.keys["users"] == follow_keys(DATA["user"], **VISITS["tables"]["users"]["keyed"])[1]


def test_a_refused_step_admits_no_key_and_changes_no_row(compiled, trained):
    with sw.Session(compiled) as session:
        for batch in BATCHES:
            strangers = batch | {"user": np.full((BATCH, 1), 777), "label": np.full((BATCH, 1), np.nan, np.float32)}
            with pytest.raises(sw.Error):
                session.train(strangers)
            session.train(batch)
        assert_identical(state_of(session), trained[1])


def test_set_weights_reaches_rows_that_are_cached(compiled):
    with sw.Session(compiled) as session:
        session.train(BATCHES[0])
        session.set_weights("items", np.zeros((500, 6), np.float32))
        without_ids = BATCHES[0] | {"ids": np.full((BATCH, 3), -1, np.int32)}
        assert_identical(session.predict(BATCHES[0]), session.predict(without_ids))


def engine_with(**table):
    return Engine(
        {"ids": FeatureConfig(TableConfig(dim=4, name="t", **table), max_ids=3)}, Adagrad(0.5), cluster="cpu:2"
    )


def test_an_engine_gives_the_same_with_a_table_on_the_host():
    results = []
    for pin in ({}, {"storage": "host", "cache_rows": 6 * BATCH}):
        with engine_with(vocabulary_size=500, sharding={"row_parts": 2, "exchange": "fetch", **pin}) as engine:
            engine.build(BATCH)
            activations = []
            for batch in BATCHES:
                engine.enqueue({"ids": batch["ids"]})
                activations.append(engine.dequeue()["ids"])
                engine.apply_gradients({"ids": activations[-1]})
            results.append(state_of(engine, ["t", "t/a"]) | {"activations": np.array(activations)})
            assert bool(engine.table_counts["cache"]) == bool(pin)
    assert_identical(*results)


def test_an_engine_keeps_keys_and_takes_a_discarded_step_back():
    table = TableConfig(
        dim=2, name="t", combiner="sum", keyed={"capacity": 50}, initializer={"type": "constant", "value": 0}
    )
    with Engine({"user": FeatureConfig(table)}, SGD(1.0), cluster="cpu:2") as engine:
        engine.build(6)
        keys, gradients = np.array(EXTREMES)[:, None], np.arange(1, 13, dtype=np.float32).reshape(6, 2)
        engine.enqueue({"user": np.arange(100, 106)[:, None]})
        engine.dequeue()
        engine.discard()
        engine.enqueue({"user": keys})
        engine.dequeue()
        engine.apply_gradients({"user": gradients})
        assert engine.weights("t/keys").tolist() == sorted(EXTREMES)
        engine.save("saved")
    with Engine({"user": FeatureConfig(table)}, SGD(1.0), cluster="cpu:3") as engine:
        engine.build(6)
        engine.load("saved")
        assert_close(engine.lookup({"user": keys})["user"], -gradients)
        assert_close(engine.lookup({"user": np.full((6, 1), 5)})["user"], np.zeros((6, 2)))
        assert engine.table_counts["keys"]["t"]["live"] == 6
