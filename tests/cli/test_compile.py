"""What `compile` prints and writes, and how its flags change that."""

import math
import shutil
from pathlib import Path

import numpy as np
import pytest
from command import fail, predict, run, succeed, train
from files import EXAMPLES, assert_all_close, assert_close, read_json, snapshot, write_json
from models import CLICKS, REMOVE, click_data, click_outputs, click_training, click_weights, edited, node

pytestmark = pytest.mark.usefixtures("clicks")
GIVEN = "--init weights.safetensors --data data.safetensors"


@pytest.mark.sweep(2)
@pytest.mark.parametrize("name", ["multi_field", "mlperf_dlrm_dcnv2", "nvidia_small", "many_tables"])
def test_output_is_byte_identical_with_any_threads(name):
    shutil.copy(EXAMPLES / f"{name}.json", "model.json")
    for folder, threads in [("one", 1), ("two", 2), ("again", 2)]:
        succeed(f"compile model.json --threads {threads} -o {folder}")
    assert len(snapshot("one")["train.mlir"]) > 10_000
    assert snapshot("one") == snapshot("two") == snapshot("again")


def test_the_written_model_compiles_to_the_same_folder():
    succeed("compile out/model.json --cluster cpu:3 -o again")
    assert snapshot("again") == snapshot("out")


def test_a_folder_holds_the_plan_the_programs_and_a_file_for_each_device():
    write_json("model.json", edited(CLICKS, {"tables.items.sharding": {"row_parts": 3, "exchange": "fetch"}}))
    succeed("compile model.json --cluster cpu:3 -o out")
    programs = {"init.mlir", "train.mlir", "predict.mlir"}
    devices = {"devices", "devices/0.json", "devices/1.json", "devices/2.json"}
    assert set(snapshot("out")) == {"model.json", "plan.json", "plan.html", "manifest.json"} | programs | devices
    plan = read_json("out/plan.json")
    assert (plan["format"], plan["cluster"], plan["mesh"]) == (1, "cpu:3", [["data", 3]])
    assert plan["tensors"] == {"logit.weight": [None, None], "logit.bias": [None]}
    grid = {"row_parts": 3, "column_parts": 1, "devices": [0, 1, 2], "exchange": "fetch"}
    assert plan["tables"] == {"items": {"sharding": grid}}
    assert [device["table_bytes"] for device in plan["report"]["devices"]] == [80, 80, 60]


def test_without_a_folder_only_the_summary_is_printed():
    before = snapshot(".")
    result = run("compile model.json")
    assert (result.status, result.stderr) == (0, "")
    for part in ["clicks", "v5e:2x4", "fits", "predicted", "items", "15.75 GiB"]:
        assert part.lower() in result.stdout.lower()
    assert snapshot(".") == before


def test_the_report_is_the_plans():
    report = succeed("compile model.json --cluster cpu:3")
    stored = read_json("out/plan.json")["report"]
    assert (report["fits"], report["predicted"], report["devices"]) == (True, stored["predicted"], stored["devices"])
    assert 0 < report["predicted"]["step_seconds"] < 1


def test_compiling_again_leaves_nothing_stale_and_keeps_other_files():
    Path("out/notes.txt").write_text("mine")
    for folder in ["out", "fresh"]:
        succeed(f"compile model.json --cluster cpu:2 --mode predict -o {folder}")
    assert snapshot("out") == snapshot("fresh") | {"notes.txt": b"mine"}


def test_a_moved_folder_runs_without_its_model_file():
    Path("elsewhere").mkdir()
    Path("out").rename("elsewhere/moved")
    Path("model.json").unlink()
    _, saved = train(f"elsewhere/moved {GIVEN}")
    assert_all_close(saved, click_training(click_weights(), click_data(), 3)[1])


def test_the_model_and_the_plan_are_enough():
    for path in [*Path("out").glob("*.mlir"), Path("out/manifest.json")]:
        path.unlink()
    shutil.rmtree("out/devices")
    assert_close(predict(f"out {GIVEN}")["logit"], click_outputs(click_weights(), click_data()["ids"])["logit"])


SHAPES_AND_PINS = [
    (37, 10, "row"),
    (3, 10, "row"),
    (37, 10, "column"),
    (37, 3, "column"),
    (1, 1, "row"),
    (37, 10, "table"),
    (37, 10, "replicated"),
    (5000, 10, "auto"),
    (37, 11, {"row_parts": 2, "column_parts": 3}),
    (37, 11, {"row_parts": 2, "column_parts": 2, "devices": [5, 0, 3, 1]}),
]


@pytest.mark.parametrize(("cluster", "devices"), [("cpu:7", 7), ("v5e:2x4", 8)])
def test_device_files_tile_each_table_as_the_plan_says(cluster, devices):
    tables = {
        f"t{i}": {"rows": rows, "dim": dim, "sharding": pin} for i, (rows, dim, pin) in enumerate(SHAPES_AND_PINS)
    }
    changes = {
        "tables": tables,
        "nodes.0": node("bag{i}", "embedding_bag", "ids", table="t{i}", combiner="sum", count=len(tables)),
        "nodes.3": node("pooled", "concat", "bag{i}", axis=1),
    }
    write_json("model.json", edited(CLICKS, changes))
    report = succeed(f"compile model.json --cluster {cluster} -o out")

    holders = {name: np.zeros((devices, table["rows"], table["dim"]), int) for name, table in tables.items()}
    for device in range(devices):
        for shard in read_json(f"out/devices/{device}.json")["tables"]:
            holders[shard["table"]][device][np.ix_(range(*shard["rows"]), range(*shard["columns"]))] += 1
        assert report["devices"][device]["table_bytes"] == 4 * sum(held[device].sum() for held in holders.values())

    for name, entry in read_json("out/plan.json")["tables"].items():
        grid = entry["sharding"]
        expected = np.full_like(holders[name], grid == "replicated")
        if grid != "replicated":
            columns = np.array_split(np.arange(tables[name]["dim"]), grid["column_parts"])
            for cell, device in enumerate(grid["devices"]):
                row_part, column_part = divmod(cell, grid["column_parts"])
                expected[device][row_part :: grid["row_parts"], columns[column_part]] += 1
            assert (holders[name].sum(axis=0) == 1).all(), name
        np.testing.assert_array_equal(holders[name], expected, name)
    used = [int(held.any(axis=(1, 2)).sum()) for held in holders.values()]
    assert used[:7] + used[8:] == [devices, 3, devices, 3, 1, 1, devices, 6, 4]


def test_batch_replaces_the_models():
    report, saved = train(f"model.json --cluster cpu:3 --batch 7 {GIVEN}")
    losses, weights = click_training(click_weights(), click_data(), 2, batch=7)
    assert_close(report["losses"], losses)
    assert_all_close(saved, weights)


def test_predict_mode_has_no_slots_and_does_not_train():
    write_json("model.json", edited(CLICKS, {"optimizer.type": "adam"}))
    report = succeed("compile model.json --cluster cpu:3 --mode predict -o out")
    assert {name: program["memory"]["optimizer_state"] for name, program in report["programs"].items()} == {
        "init": 0,
        "predict": 0,
    }
    assert not Path("out/train.mlir").exists()
    assert_close(predict(f"out {GIVEN}")["logit"], click_outputs(click_weights(), click_data()["ids"])["logit"])
    fail("train out", "--mode predict", "compile it for training")


def test_a_model_without_a_loss_only_predicts():
    write_json("model.json", edited(CLICKS, {"loss": REMOVE, "optimizer": REMOVE}))
    assert set(succeed("compile model.json")["programs"]) == {"init", "predict"}
    fail("train model.json --cluster cpu:1", '"loss"')


@pytest.mark.parametrize(("size", "capacity"), [("40GiB", 40 * 2**30), ("40GB", 40 * 10**9), ("1.5MiB", 3 * 2**19)])
def test_memory_replaces_a_devices(size, capacity):
    assert (
        succeed(f"compile model.json --cluster cpu:3 --memory {size} -o out")["predicted"]["capacity_bytes"] == capacity
    )
    assert read_json("out/plan.json")["memory_bytes"] == capacity


@pytest.mark.parametrize(
    ("cluster", "name"),
    [
        ("v5e:8", "v5e:2x4"),
        ("v4:8", "v4:2x2x2"),
        ("v5p:4x4x8", "v5p:4x4x8"),
        ("ascend910b:8", "ascend910b:8"),
        ("h100:8", "h100:8"),
    ],
)
def test_clusters(cluster, name):
    report = succeed(f"compile model.json --cluster {cluster} -o out")
    chip, shape = read_json("out/plan.json")["cluster"].split(":")
    count = math.prod(map(int, name.split(":")[1].split("x")))
    assert (chip, math.prod(map(int, shape.split("x"))), len(report["devices"])) == (name.split(":")[0], count, count)
    assert "x" not in name or f"{chip}:{shape}" == name


def test_a_trainium_has_four_devices_in_a_chip():
    assert len(succeed("compile model.json --cluster trainium2:8 -o out")["devices"]) == 8
    assert read_json("out/plan.json")["cluster"] == "trainium2:2x1"


def test_an_own_chip_changes_its_base_and_travels_with_the_folder():
    profile = {"format": 1, "base": "h100", "name": "mine", "shape": 2, "memory_gib": 3, "collective_seconds": 0.5}
    write_json("chip.json", profile)
    report = succeed("compile model.json --cluster chip.json -o out")
    assert (len(report["devices"]), report["predicted"]["capacity_bytes"]) == (2, 3 * 2**30)
    assert (
        report["predicted"]["step_seconds"]
        > 1
        > succeed("compile model.json --cluster h100:2")["predicted"]["step_seconds"]
    )
    assert len(succeed("compile model.json --cluster chip.json:4")["devices"]) == 4
    Path("chip.json").unlink()
    assert succeed("check out --backend cpu")["capacity_bytes"] == 3 * 2**30
