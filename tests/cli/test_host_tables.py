"""Tables in host memory: when the search puts them there, and that no result shows it."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from command import fail, predict, run, succeed, train
from files import assert_all_close, assert_close, read_json, write_arrays, write_json
from large import BATCH, LEAST_CACHE, VISITS, write_visits
from models import CLICKS, REMOVE, edited, node
from saved import assert_identical

ON = "model.json --data data.safetensors --cluster"
ROWS_PIN = {"row_parts": 3, "exchange": "fetch"}
LARGE = edited(CLICKS, {"batch": 1024, "tables.items": {"rows": 4_000_000_000, "dim": 128}})


@pytest.mark.parametrize(
    ("optimizer", "precision"),
    [
        ("adam", "bfloat16"),
        *(
            pytest.param(optimizer, precision, marks=pytest.mark.full)
            for optimizer in ["sgd", "adagrad", "rowwise_adagrad", "ftrl"]
            for precision in ["float32", "bfloat16"]
        ),
    ],
)
def test_training_judging_and_predicting_give_the_bits_of_a_table_on_the_devices(optimizer, precision):
    results = []
    for pin in (ROWS_PIN, ROWS_PIN | LEAST_CACHE):
        table = {"tables.items.sharding": pin, "tables.items.precision": precision, "tables.users.sharding": "table"}
        lazy = {"lazy": True} if optimizer == "adam" else {}
        write_visits({**table, "optimizer": {"type": optimizer, "learning_rate": 0.1, **lazy}})
        report, weights = train(f"{ON} cpu:3 --epochs 2 --eval data.safetensors --eval-every 5")
        results.append((report, weights, predict(f"{ON} cpu:3 --init saved.safetensors")))
    (expected, weights, outputs), (report, own_weights, own_outputs) = results
    assert (report["losses"], report["metrics"]) == (expected["losses"], expected["metrics"])
    assert_identical(own_weights, weights)
    assert_identical(own_outputs, outputs)
    assert expected["cache"] == {}
    assert report["cache"]["items"]["misses"] > report["cache"]["items"]["hits"] > 0


@pytest.mark.sweep(2)
@pytest.mark.parametrize("flags", ["", "--weights-only"])
def test_a_table_that_grows_twice_gets_each_models_initial_values_wherever_it_is(flags):
    results = []
    ftrl = {"type": "ftrl", "learning_rate": 0.1, "l1": 0.01}
    for place, pin in (("devices", ROWS_PIN), ("host", ROWS_PIN | LEAST_CACHE)):
        for day in range(3):
            table = {
                "rows": 500 + 100 * day,
                "dim": 6,
                "sharding": pin,
                "initializer": {"type": "normal", "stddev": 1 + day},
            }
            write_visits({"tables.items": table, "seed": day, "optimizer": ftrl | {"initial_accumulator": 1 + day}})
            start = f"--init {place} {flags}" if day > 0 else ""
            succeed(f"train {ON} cpu:3 --steps 2 --save {place} {start}")
        results.append(train(f"model.json --cluster cpu:3 --init {place} --steps 0")[1])
    assert_identical(*results)
    assert succeed("checkpoint inspect host")["tensors"]["items"]["rows_by_key"] <= 2 * BATCH * 3
    write_visits({"tables.items": table | {"rows": 800, "sharding": "row"}, "optimizer": ftrl})
    assert_identical(
        *(train(f"model.json --cluster cpu:2 --init {place} --steps 0")[1] for place in ("devices", "host"))
    )


def test_every_id_is_a_hit_or_a_miss_and_a_whole_cache_misses_each_row_once():
    ids = write_visits({"tables.items.sharding.cache_rows": 500})["ids"]
    counts = succeed(f"train {ON} cpu:2 --epochs 2")["cache"]["items"]
    assert counts["misses"] == len(np.unique(ids[ids >= 0]))
    assert counts["hits"] + counts["misses"] == 2 * np.sum(ids >= 0)


@pytest.mark.parametrize("cluster", ["cpu:3", "v5e:2x2", "h100:2"])
def test_verify_covers_caches_and_keys(cluster):
    write_visits()
    assert run(f"verify model.json --cluster {cluster} --backend cpu").status == 0


def test_an_id_out_of_range_is_refused_as_for_any_table():
    data = write_visits()
    data["ids"][BATCH + 1, 2] = 500
    write_arrays("data.safetensors", data)
    fail(f"train {ON} cpu:2", "500", place="data.safetensors")


def test_a_table_goes_to_the_host_only_if_the_model_does_not_fit_otherwise():
    write_json("small.json", edited(LARGE, {"tables.items.rows": 1_000_000}))
    assert succeed("compile small.json --cluster h100:8 -o small")["predicted"].get("cache", {}) == {}
    write_json("model.json", LARGE)
    predicted = succeed("compile model.json --cluster h100:8 --host-memory 4TB -o out")["predicted"]
    assert read_json("out/plan.json")["tables"]["items"]["sharding"]["storage"] == "host"
    assert 2.048e12 < predicted["host_memory_bytes"] < 1.25 * 2.048e12
    cache = predicted["cache"]["items"]
    assert 0.7 * 8 * 80e9 < cache["cache_rows"] * 512 < 8 * 85e9
    assert cache["hit_rate"] == pytest.approx(cache["cache_rows"] / 4e9, rel=0.05)
    for line in ("compile model.json --cluster h100:8 --host-memory 4TB -o out", "explain out"):
        assert re.search(r"in host memory.*hit rate.*\n +items .*%", run(line).stdout)
    assert (
        succeed("compile model.json --cluster h100:8 --host-memory 4TB --plan out/plan.json -o again")["predicted"]
        == predicted
    )


def test_of_two_tables_the_one_that_misses_less_goes():
    def bags(name, zipf):
        ids = {"dtype": "int32", "shape": ["batch", 20], "stats": {"zipf": zipf}}
        return {f"inputs.{name}": ids, f"tables.{name}_rows": {"rows": 700_000_000, "dim": 128}}

    nodes = [node(f"{name}_bag", "embedding_bag", name, table=f"{name}_rows", combiner="sum") for name in "ab"]
    nodes += [node("pooled", "add", "a_bag", "b_bag"), *CLICKS["nodes"][1:]]
    for skewed, even in ("ab", "ba"):
        changes = {"tables.items": REMOVE, "inputs.ids": REMOVE, "nodes": nodes}
        write_json("model.json", edited(LARGE, changes | bags(skewed, 1.2) | bags(even, 0)))
        assert list(succeed("compile model.json --cluster h100:8 -o out")["predicted"]["cache"]) == [f"{skewed}_rows"]


def test_too_little_host_memory_is_named_with_the_way_out():
    write_json("model.json", LARGE)
    fail("compile model.json --cluster h100:8 --host-memory 100GB -o out", "host", "--host-memory", kind="no_fit")
    fail("compile model.json --cluster h100:8 --host-memory 0 -o out", "h100", kind="no_fit")


def test_fit_lists_the_slices_that_need_the_host_apart():
    write_json("model.json", LARGE)
    report = succeed("fit model.json --chip h100")["chips"]["h100"]
    on_devices = int(report["smallest"].partition(":")[2])
    assert on_devices >= 2.048e12 / 85e9
    assert 0 < min(each["devices"] for each in report["slices_with_host"]) < on_devices


@pytest.mark.parametrize(
    ("changes", "parts"),
    [
        ({"tables.items.sharding.cache_rows": 47}, ["cache_rows is 47", "48", "raise it"]),
        ({"tables.items.sharding.exchange": "pool"}, ["pool", "fetch"]),
        ({"tables.items.sharding.storage": "disk"}, ["disk", "host"]),
        ({"tables.items.optimizer": {"type": "adam", "learning_rate": 0.1, "lazy": False}}, ["not lazy"]),
        (
            {"nodes": [node("twice", "add", "ids", "ids"), *edited(VISITS, {"nodes.0.inputs": ["twice"]})["nodes"]]},
            ["computes the ids", '"what"'],
        ),
    ],
)
def test_a_pin_that_cannot_hold_says_why(changes, parts):
    write_visits(changes)
    fail("compile model.json --cluster cpu:2 -o out", *parts, place="items")


def write_huge(samples, dim=64):
    """A table of a terabyte or more, and ids that never repeat."""
    changes = {"batch": 4096, "inputs.ids.dtype": "int64", "tables.items": {"rows": 4_000_000_000, "dim": dim}}
    write_json("model.json", edited(CLICKS, changes))
    ids = np.arange(3 * samples).reshape(-1, 3) * 997
    write_arrays("data.safetensors", {"ids": ids, "label": (ids[:, :1] % 2).astype(np.float32)})


def test_a_terabyte_trains_is_saved_and_resumes_on_other_devices():
    write_huge(2 * 4096)
    line = "train model.json --data data.safetensors --host-memory 4TB --resume"
    expected = succeed(f"{line} --cluster cpu:2 --steps 4 --save whole")["losses"]
    succeed(f"{line} --cluster cpu:2 --steps 2 --save run")
    assert_close(succeed(f"{line} --cluster cpu:3 --steps 4 --save run")["losses"], expected[2:])
    inspected = succeed("checkpoint inspect run")
    assert inspected["tensors"]["items"]["rows_by_key"] == 3 * 2 * 4096
    assert inspected["bytes"] < 1.1 * 3 * 2 * 4096 * 256
    outputs = [predict(f"{ON} cpu:2 --host-memory 4TB --init {folder}") for folder in ("run", "whole")]
    assert_all_close(*outputs)


@pytest.mark.full
def test_memory_that_runs_out_is_an_error_after_a_save():
    write_huge(256 * 4096, dim=512)
    write_json("hints.json", {"format": 1, "tables": {"items": {"storage": "host", "cache_rows": 30000}}})
    line = f"train {ON} cpu:2 --hints hints.json --host-memory 16TB --save run --resume --json"
    result = run(line, prefix=["prlimit", f"--data={3 << 30}"])
    error = json.loads(result.stdout)["error"]
    assert (result.status, error["kind"]) == (1, "no_fit"), result.stderr
    step = int(re.search(r"running out of memory.* up to step (\d+) is saved", error["message"])[1])
    assert 10 < step < 256
    assert succeed("checkpoint inspect run")["step"] == step
    assert succeed(f"{line.removesuffix(' --json')} --steps {step + 2}")["steps"] == 2
    assert not list(Path("run").rglob("*.partial"))
