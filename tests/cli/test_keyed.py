"""Keyed tables through the command: their rules, their files, and their messages."""

import numpy as np
import pytest
from command import fail, predict, succeed, train
from echo import hashed, write_csv
from files import assert_all_close, assert_close, read_arrays, write_arrays, write_json
from large import BATCH, EXTREMES, VISITS, follow_keys, visits, write_visits
from models import REMOVE, edited, node, tensor
from saved import assert_identical

ON = "model.json --data data.safetensors --cluster"
ALL_KEYS = {"tables.users.keyed": {"capacity": 100}}
SHOW_ROWS = {**ALL_KEYS, "outputs": ["who"]}


@pytest.mark.parametrize(
    "keyed", [{"capacity": 12}, {"capacity": 9, "min_count": 2, "expire_after": 3}, {"capacity": 99, "expire_after": 1}]
)
def test_keys_are_admitted_expired_and_evicted_by_the_rules(keyed):
    live, counts = follow_keys(write_visits({"tables.users.keyed": keyed}, steps=30)["user"], **keyed)
    report, weights = train(f"{ON} cpu:3")
    assert report["keys"] == {"users": counts}
    assert counts["expired"] + counts["evicted"] > 0
    assert dict(zip(weights["users/keys"].tolist(), weights["users/last_seen"].tolist(), strict=True)) == live
    assert weights["users/keys"].tolist() == list(live)
    assert weights["users"].shape == weights["users/a"].shape == (len(live), 4)


def test_no_plan_and_no_thread_count_changes_the_result():
    write_visits()
    expected, weights = train(f"{ON} cpu:1", "one.safetensors")
    for pin, prefix in (("column", ()), ({"storage": "host", "cache_rows": 16}, ("taskset", "-c", "0"))):
        write_visits({"tables.users.sharding": pin})
        report = succeed(f"train {ON} cpu:4 --save saved.safetensors", prefix=prefix)
        assert report["keys"] == expected["keys"]
        assert_close(report["losses"], expected["losses"])
        assert_all_close(read_arrays("saved.safetensors"), weights)


def rows_for(keys, model_and_weights):
    data = {name: column[: len(keys)] for name, column in visits(2).items()} | {"user": np.array(keys)[:, None]}
    write_arrays("asked.safetensors", data)
    return predict(f"{model_and_weights} --data asked.safetensors")["who"]


def test_predict_and_export_give_each_key_its_row_and_others_the_unknown_one():
    write_visits({**SHOW_ROWS, "tables.users.keyed.min_count": 2}, steps=80)
    _, weights = train(f"{ON} cpu:2")
    rows = dict(zip(weights["users/keys"].tolist(), weights["users"], strict=True))
    assert len({row.tobytes() for row in rows.values()}) == len(rows)
    assert np.any(weights["users/unknown"] != 0)
    asked = [*EXTREMES, 12345, -1]
    expected = [*(rows[key] for key in EXTREMES), weights["users/unknown"], np.zeros(4)]
    np.testing.assert_array_equal(rows_for(asked, "model.json --cluster cpu:3 --init saved.safetensors"), expected)
    succeed("export model.json --init saved.safetensors -o serving")
    assert set(read_arrays("serving/weights.safetensors")) == {"users", "users/keys", "users/unknown"}
    np.testing.assert_array_equal(rows_for(asked, "serving --init serving/weights.safetensors"), expected)


def test_init_takes_pretrained_rows_with_keys_in_any_order():
    write_visits(SHOW_ROWS)
    keys, rows = np.array([7, -5, 2**40]), np.arange(12, dtype=np.float32).reshape(3, 4)
    write_arrays("given.safetensors", {"users": rows, "users/keys": keys})
    np.save("rows.npy", rows)
    np.save("keys.npy", keys)
    for init in ("given.safetensors", "users=rows.npy users/keys=keys.npy"):
        np.testing.assert_array_equal(rows_for(keys, f"model.json --cluster cpu:2 --init {init}"), rows)


@pytest.mark.parametrize(
    ("arrays", "parts"),
    [
        ({"users": np.ones((2, 4), np.float32)}, ["users/keys"]),
        ({"users": np.ones((2, 4), np.float32), "users/keys": np.array([4, 4])}, ["key 4 more than once"]),
        ({"users": np.ones((2, 4), np.float32), "users/keys": np.array([4])}, ["2", "1 key"]),
        ({"users": np.ones((1, 4), np.float32), "users/keys": np.array([-1])}, ["-1", "padding"]),
        ({"users": np.ones((101, 4), np.float32), "users/keys": np.arange(101)}, ["101", "100", "capacity"]),
    ],
)
def test_rows_that_do_not_suit_their_keys_are_refused(arrays, parts):
    write_visits(ALL_KEYS)
    write_arrays("given.safetensors", arrays)
    fail(f"train {ON} cpu:2 --init given.safetensors", *parts, place="given.safetensors")


def test_rows_with_keys_are_not_taken_for_numbered_rows():
    write_visits(ALL_KEYS)
    train(f"{ON} cpu:2")
    write_visits({"tables.users": {"rows": 100, "dim": 4}})
    fail("train model.json --cluster cpu:2 --init saved.safetensors", "keyed", place="saved.safetensors")


def test_a_resumed_run_is_the_unbroken_one():
    write_visits(steps=20)
    expected, weights = train(f"{ON} cpu:2")
    succeed(f"train {ON} cpu:2 --steps 9 --save run")
    assert succeed(f"train {ON} cpu:2 --steps 20 --save run --resume")["losses"] == expected["losses"][9:]
    assert_identical(train("model.json --cluster cpu:3 --init run --steps 0")[1], weights)


def test_today_goes_on_from_yesterday_with_new_keys_and_a_larger_capacity():
    write_visits({"tables.users.keyed": {"capacity": 30}})
    _, yesterday = train(f"{ON} cpu:2", "yesterday.safetensors")
    today = write_visits(ALL_KEYS) | {"user": np.arange(12 * BATCH)[:, None] % 50 + 1000}
    write_arrays("data.safetensors", today)
    report, weights = train(f"{ON} cpu:3 --init yesterday.safetensors")
    assert report["keys"]["users"] == {"live": 80, "admitted": 50, "expired": 0, "evicted": 0}
    old = np.isin(weights["users/keys"], yesterday["users/keys"])
    for name in ("users", "users/a", "users/keys"):
        np.testing.assert_array_equal(weights[name][old], yesterday[name])


def test_any_text_is_a_key():
    source = {"column": "name", "key": True}
    write_json("model.json", edited(VISITS, {**ALL_KEYS, "inputs.user": tensor("int64", 1, source=source)}))
    names = ["ann", "Ann", "zoë", "007", "7", "-1", "a b", "ann"]
    write_csv("data.csv", {"name": names, "ids": [1] * 8, "label": [1] * 8})
    keys = train("model.json --cluster cpu:2 --data data.csv")[1]["users/keys"]
    assert set(keys.view(np.uint64).tolist()) == {hashed(name, 2**64) for name in names}


@pytest.mark.parametrize(
    ("changes", "parts"),
    [
        ({"tables.users.rows": 5}, ["capacity", "rows"]),
        ({"tables.users.keyed": 1000}, ['{"capacity"']),
        ({"tables.users.keyed.capacity": REMOVE}, ["capacity"]),
        ({"tables.users.keyed.capacity": 7}, ["capacity is 7", "8 keys"]),
        ({"tables.users.keyed.min_count": 0}, ["0", "1"]),
        ({"tables.users.keyed.expire": 3}, ["expire_after"]),
        ({"tables.users.optimizer": {"type": "adam", "learning_rate": 0.1, "lazy": False}}, ['"lazy": true']),
        (
            {"nodes": [node("twice", "add", "user", "user"), *edited(VISITS, {"nodes.1.inputs": ["twice"]})["nodes"]]},
            ["computes the ids"],
        ),
    ],
)
def test_a_keyed_table_that_cannot_work_says_why(changes, parts):
    write_visits(changes)
    fail("compile model.json --cluster cpu:2 -o out", *parts, place="users")


def test_keys_that_a_sequence_cuts_off_are_not_admitted():
    nodes = [
        node("rows", "embedding", "user", table="users", max_length=2),
        node("who", "reduce_sum", "rows", axes=[1]),
    ]
    changes = {**ALL_KEYS, "inputs.user.shape.1": 4, "nodes": [*nodes, VISITS["nodes"][0], *VISITS["nodes"][2:]]}
    data = write_visits(changes, steps=1) | {"user": np.array([[-1, 5, 6, 7], [8, -1, -1, -1]] * 4)}
    write_arrays("data.safetensors", data)
    assert train(f"{ON} cpu:2")[1]["users/keys"].tolist() == [5, 6, 8]
    succeed("verify model.json --cluster cpu:2")


@pytest.mark.parametrize("ids", [[], ["item"]])
def test_recall_tells_apart_keys_that_a_double_would_not(ids):
    nodes = [
        *VISITS["nodes"][:2],
        node("item", "reshape", "user", shape=["batch"]),
        node("loss", "in_batch_softmax", "what", "who", *ids),
    ]
    data = write_visits({**SHOW_ROWS, "tables.items.dim": 4, "inputs.label": REMOVE, "nodes": nodes})
    write_arrays("data.safetensors", {"ids": data["ids"], "user": np.arange(96)[:, None] % 40 + 18 * 10**17})
    assert succeed(f"train {ON} cpu:2 --steps 0 --eval data.safetensors")["metrics"]["candidates"] == 40
