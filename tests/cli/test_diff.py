"""`diff` lists what moved between two plans, and what that costs."""

import pytest
from command import fail, run, succeed
from files import read_json, write_json
from models import REMOVE, SHOP, edited
from plans import compile_with, grid, placements

pytestmark = pytest.mark.usefixtures("shop")


def compile_edited(changes, folder="other"):
    write_json("edited.json", edited(read_json("out/plan.json"), changes))
    return compile_with("--plan edited.json", folder)


def test_a_plan_does_not_differ_from_itself():
    report = succeed("diff out out")
    assert report["before"] == report["after"]
    assert (report["tables"], report["tensors"], report["ops"]) == ({}, {}, {})
    assert (report["change"]["step_seconds"], report["change"]["memory_bytes"]) == (0, 0)
    assert "No table, tensor or op moved" in run("diff out out").stdout


def test_it_lists_only_what_moved():
    before = read_json("out/plan.json")
    tensors = before["tensors"] | {"top.1.weight": [None, "data"]}
    compile_edited({"tables.item.sharding": "replicated", "tensors": tensors})
    report = succeed("diff out other")
    assert report["tables"] == {"item": {"before": placements(before)["item"], "after": "replicated"}}
    assert report["tensors"] == {"top.1.weight": {"before": [None, None], "after": [None, "data"]}}
    words = set(run("diff out other").stdout.split())
    assert words & {*before["tables"], *tensors} == {"item", "top.1.weight"}


def test_the_change_is_that_of_the_two_reports():
    before = read_json("out/plan.json")["report"]["predicted"]
    after = compile_with("--cluster cpu:4 --strategy data_parallel", "other")["report"]["predicted"]
    report, back = succeed("diff out other"), succeed("diff other out")
    for key in ["step_seconds", "memory_bytes"]:
        assert (report["before"][key], report["after"][key]) == (before[key], after[key])
        assert report["change"][key] == pytest.approx(after[key] - before[key])
        assert report["change"][key] == -back["change"][key] > 0
    by_resource = report["change"]["seconds_by_resource"]
    assert sum(by_resource.values()) == pytest.approx(report["change"]["step_seconds"], rel=1e-3)


def test_the_same_grid_on_other_devices_is_a_move():
    for folder, devices in [("one", [0, 1, 2, 3]), ("two", [0, 2, 1, 3])]:
        compile_edited({"tables.item.sharding": grid(4, 1, devices, "fetch")}, folder)
    assert list(succeed("diff one two")["tables"]) == ["item"]
    assert "on other devices" in run("diff one two").stdout


def test_plans_of_other_models_and_clusters():
    renamed = {"tables.goods": SHOP["tables"]["item"], "tables.item": REMOVE, "nodes.3.table": "goods"}
    write_json("model.json", edited(SHOP, renamed))
    compile_with("--cluster v5e:2x4 --batch 128", "other")
    report = succeed("diff out other")
    sides = [(report[side]["cluster"], report[side]["batch"]) for side in ["before", "after"]]
    assert sides == [("cpu:4", 64), ("v5e:2x4", 128)]
    assert (report["tables"]["item"]["after"], report["tables"]["goods"]["before"]) == (None, None)


def test_flags_apply_to_the_side_that_is_a_model_file():
    compile_with("--cluster cpu:4 --strategy row_wise", "other")
    for threads in [1, 8]:
        flags = f"--cluster cpu:4 --strategy row_wise --threads {threads}"
        assert succeed(f"diff out model.json {flags}") == succeed("diff out other")


def test_wrong_usage():
    fail("diff out", "required", "shardwright diff --help")
    fail("diff out absent", "cannot read", place="absent")
    fail("diff out out --cluster cpu:4", "already compiled", place="--cluster")
