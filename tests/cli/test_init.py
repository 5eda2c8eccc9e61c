"""`--init` from checkpoints, .npy files and tables that have since grown."""

import numpy as np
import pytest
from command import fail, predict, run, succeed, train
from files import assert_close, read_arrays, read_json, write_arrays, write_json
from models import CLICKS, PINS, click_data, click_outputs, click_weights, edited
from saved import assert_identical, newest, read_checkpoint

pytestmark = pytest.mark.usefixtures("clicks")
WEIGHTS = click_weights()
ITEMS = np.arange(55, dtype=np.float32).reshape(11, 5)
ADAM = {"type": "adam", "learning_rate": 0.1}
ON_THREE = "model.json --cluster cpu:3 --steps 0"


@pytest.mark.parametrize(
    "array",
    [ITEMS, np.float64(ITEMS), np.float16(ITEMS), np.asfortranarray(ITEMS)],
    ids=["float32", "float64", "float16", "fortran"],
)
def test_a_npy_file_comes_before_the_weights(array):
    np.save("pretrained.npy", array)
    _, saved = train("out --steps 0 --init items=pretrained.npy weights.safetensors")
    assert_identical(saved, WEIGHTS | {"items": ITEMS})


def test_a_npy_file_alone_is_for_the_parameter_of_its_name():
    np.save("items.npy", ITEMS)
    _, fresh = train("out --steps 0")
    report, saved = train("out --steps 0 --init items.npy")
    assert_identical(saved, fresh | {"items": ITEMS})
    assert report["init"]["loaded"] == ["items"]
    assert sorted(report["init"]["initialised"]) == ["logit.bias", "logit.weight"]


@pytest.mark.parametrize(
    ("given", "array", "part"),
    [
        ("item=t.npy", ITEMS, 'did you mean "items"?'),
        ("items=t.npy", ITEMS[:, :4], "[11, 4]"),
        ("items=t.npy", ITEMS[:9, :4], "[9, 4]"),
        ("items=t.npy", ITEMS.ravel(), "[55]"),
        ("items=t.npy", np.int32(ITEMS), "floats"),
        ("logit.weight=t.npy", ITEMS[:4, :1], "[4, 1]"),
    ],
)
def test_a_wrong_npy_file(given, array, part):
    np.save("t.npy", array)
    fail(f"train out --init {given}", part, place="t.npy")


@pytest.mark.parametrize("pins", [["row"], pytest.param(PINS, marks=pytest.mark.full)], ids=" ".join)
def test_a_grown_table_keeps_its_old_rows_and_their_slots(pins):
    write_json("model.json", edited(CLICKS, {"optimizer": ADAM}))
    succeed("train model.json --cluster cpu:2 --data data.safetensors --save run")
    old = read_checkpoint("run")
    grown = ["items", "items/m", "items/v"]
    for pin in pins:
        write_json(
            "model.json", edited(CLICKS, {"optimizer": ADAM, "tables.items.rows": 19, "tables.items.sharding": pin})
        )
        _, fresh = train(ON_THREE)
        report, saved = train(f"{ON_THREE} --init run")
        assert_identical(saved, old | {name: np.concatenate([old[name], fresh[name][11:]]) for name in grown})
        assert report["init"]["grown"] == grown


def test_a_pretrained_table_does_not_take_the_old_tables_slots():
    write_json("model.json", edited(CLICKS, {"optimizer": ADAM}))
    succeed("train model.json --cluster cpu:1 --data data.safetensors --save run")
    np.save("items.npy", ITEMS)
    _, saved = train(f"{ON_THREE} --init run items.npy")
    assert_identical(saved, read_checkpoint("run") | {"items": ITEMS, "items/m": 0 * ITEMS, "items/v": 0 * ITEMS})


def test_the_report_has_what_was_loaded_grown_left_and_ignored():
    write_arrays("some.safetensors", {"items": ITEMS[:7], "logit.bias": WEIGHTS["logit.bias"], "other": ITEMS})
    line = "train out --steps 0 --init some.safetensors --ignore-unknown"
    lists = {"loaded": ["items", "logit.bias"], "grown": ["items"], "initialised": ["logit.weight"]}
    assert succeed(line)["init"] == lists | {"ignored": ["other"]}
    text = run(line).stderr
    for part in ["Loaded 2 parameters", "Grown", 'Left as initialised: "logit.weight"', 'unknown array: "other"']:
        assert part in text


def test_predict_takes_a_run_or_one_checkpoint():
    succeed("train out --steps 0 --init weights.safetensors --save run")
    for source in ("run", newest("run")):
        logit = predict(f"out --init {source} --data data.safetensors")["logit"]
        assert_close(logit, click_outputs(WEIGHTS, click_data()["ids"])["logit"])


@pytest.mark.parametrize("pin", PINS)
def test_a_checkpoint_has_each_element_once_and_nothing_of_the_plan(pin):
    write_json("model.json", edited(CLICKS, {"tables.items.sharding": pin}))
    succeed(f"train {ON_THREE} --init weights.safetensors --save run")
    assert_identical(read_checkpoint("run"), WEIGHTS)
    stored = [
        array
        for file in read_json(newest("run") / "index.json")["files"]
        for array in read_arrays(newest("run") / file).values()
    ]
    assert sum(array.size for array in stored) == sum(array.size for array in WEIGHTS.values())
