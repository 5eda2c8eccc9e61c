"""What `explain` says is what `compile` does."""

import json
import re
from collections import Counter
from pathlib import Path

import pytest
from command import fail, run, succeed
from files import read_json, write_json
from models import CLICKS, SGD, SHOP, edited, node, tensor
from plans import TWO_AXES, compile_with, hinted, placements, step_seconds

pytestmark = pytest.mark.usefixtures("shop")
COLLECTIVES = "all_gather|all_reduce|all_to_all|reduce_scatter|collective_permute"
SPLIT = {"tables": {"item": "column"}, "mesh": TWO_AXES, "tensors": {"top.0.weight": ["model", None]}}


def figures(report):
    return report["step_seconds"], report["memory_bytes"]


def test_the_overview_lists_every_table_and_parameter():
    plan, report = read_json("out/plan.json"), succeed("explain out")
    assert (report["origin"], report["step_seconds"]) == ("search", step_seconds(plan))
    assert {name: entry["sharding"] for name, entry in report["tables"].items()} == placements(plan)
    assert {name: entry["sharding"] for name, entry in report["tensors"].items()} == plan["tensors"]
    assert {*plan["tables"], *plan["tensors"]} <= set(run("explain out").stdout.split())


def test_the_overview_names_each_tables_first_runner_up():
    for name, entry in succeed("explain out")["tables"].items():
        first = succeed(f"explain out {name}")["runners_up"][0]
        assert entry["runner_up"]["sharding"] == first["sharding"]
        assert entry["runner_up"]["step_seconds"] == pytest.approx(first["step_seconds"], rel=0.01)


def test_it_says_who_chose_after_the_hints_file_is_gone():
    write_json("model.json", edited(SHOP, {"tables.city.sharding": "table"}))
    hinted(SPLIT)
    Path("hints.json").unlink()
    for name, place in [("item", 'tables "item"'), ("top.0.weight", 'tensors "top.0.weight"'), ("city", "model.json")]:
        report = succeed(f"explain hinted {name}")
        assert report["chosen_by"] == "pinned"
        assert place in report["pinned_at"]
    report = succeed("explain hinted user_id")
    assert (report["chosen_by"], report["pinned_at"]) == ("searched", None)


@pytest.mark.parametrize(
    ("flags", "expected"), [("--plan out/plan.json", "given"), ("--cluster cpu:4 --strategy row_wise", "row_wise")]
)
def test_what_was_not_searched_is_not_called_so(flags, expected):
    compile_with(flags, "other")
    assert succeed("explain other item")["chosen_by"] == expected


def test_a_models_pin_that_the_given_plan_overrides_did_not_choose():
    write_json("model.json", edited(SHOP, {"tables.user_age.sharding": "column"}))
    assert placements(compile_with("--plan out/plan.json", "given")) == placements(read_json("out/plan.json"))
    assert succeed("explain given user_age")["chosen_by"] == "given"


def kernels_of(model, cluster="cpu:4"):
    write_json("model.json", model)
    compile_with(f"--cluster {cluster}", "other")
    return succeed("explain other").get("kernels")


def test_it_says_which_work_has_kernels():
    uses = kernels_of(CLICKS)
    assert {"pool_rows", "update_rows", "matmul"} <= {kernel for use in uses for kernel in use["kernels"]}
    assert not any(use["left_to_xla"] or use["exchanged_because"] for use in uses)
    assert "reads the owners' rows in place" in run("explain other").stdout
    assert kernels_of(CLICKS, "v5e:2x2") is None


def test_it_says_what_falls_off_the_fast_path_and_why():
    uses = kernels_of(edited(CLICKS, {"optimizer": {"type": "adam", "learning_rate": 0.1, "lazy": False}}))
    (table,) = (use for use in uses if "items" in use["cause"])
    assert table["exchanged_because"] == "its optimizer is not lazy"
    assert "update_rows" not in table["kernels"]
    assert "go through an exchange, since its optimizer is not lazy" in run("explain other").stdout


def write_split_and_apart():
    write_json("model.json", SHOP)
    hinted(SPLIT | {"apart": [["city", "user_id"]]})


@pytest.mark.sweep(2)
@pytest.mark.parametrize("name", ["item", "city", "top.0.weight", "top.0.weight/a", "features"])
def test_the_pasted_hint_reproduces_the_placement(name, made_once):
    made_once(write_split_and_apart)
    sharding = succeed(f"explain hinted {name}")["sharding"]
    hinted(json.loads(run(f"explain hinted {name}").stdout.splitlines()[-1]))
    again = succeed(f"explain hinted {name}")
    assert (again["sharding"], again["chosen_by"]) == (sharding, "pinned")


@pytest.mark.sweep(3)
@pytest.mark.parametrize("cluster", ["cpu:4", "v5e:2x4"])
@pytest.mark.parametrize("name", ["item", "city"])
def test_a_runner_up_costs_what_its_plan_does(name, cluster):
    plan = compile_with(f"--cluster {cluster}", "out")
    runners_up = succeed(f"explain out {name}")["runners_up"]
    steps = [other["step_seconds"] for other in runners_up]
    assert len(steps) >= 4
    assert steps == sorted(steps)
    assert steps[0] >= step_seconds(plan) * 0.999
    for other in runners_up:
        write_json("edited.json", edited(plan, {f"tables.{name}.sharding": other["sharding"]}))
        assert figures(succeed("compile model.json --plan edited.json")["predicted"]) == figures(other), other


def test_a_parameters_runner_up_costs_what_its_plan_does():
    plan = read_json("out/plan.json")
    runners_up = succeed("explain out top.0.weight")["runners_up"]
    assert len(runners_up) == 2
    for other in runners_up:
        write_json("edited.json", plan | {"tensors": plan["tensors"] | {"top.0.weight": other["sharding"]}})
        assert figures(succeed("compile model.json --plan edited.json")["predicted"]) == figures(other), other


def test_runners_up_say_what_stands_in_their_way():
    hinted({"tables": {"item": "column"}})
    for other in succeed("explain hinted item")["runners_up"]:
        allowed = other["sharding"] != "replicated" and other["sharding"]["column_parts"] == 4
        assert other["ruled_out_by"] == (None if allowed else 'hints: tables "item"'), other

    compile_with("--cluster cpu:4 --memory 800KiB", "tight")
    runners_up = succeed("explain tight item")["runners_up"]
    assert {other["fits"] for other in runners_up} == {True, False}
    assert all(other["fits"] == (other["memory_bytes"] <= 800 * 2**10) for other in runners_up)


@pytest.mark.parametrize(
    ("name", "what", "why"),
    [("city", "pool with split rows", "max"), ("user_age", "3 row parts", "3 rows"), ("bottom.weight", "data", "of 5")],
)
def test_it_says_why_others_are_illegal(name, what, why):
    (illegal,) = succeed(f"explain out {name}")["illegal"]
    assert what in illegal["what"]
    assert why in illegal["reason"]


@pytest.mark.parametrize("hints", [{}, SPLIT, {"tables": {"*": {"exchange": "pool"}}}], ids=["none", "split", "pool"])
def test_every_collective_is_listed_with_a_cause(hints):
    plan = hinted(hints)
    collectives = succeed("explain hinted")["collectives"]
    emitted = Counter(re.findall(rf'"stablehlo\.({COLLECTIVES})"', Path("hinted/train.mlir").read_text()))
    assert emitted
    assert Counter(use["op"] for use in collectives) == emitted
    names = {*SHOP["tables"], *SHOP["inputs"], *plan["tensors"], *(entry["name"] for entry in SHOP["nodes"])}
    for use in collectives:
        assert names & set(use["cause"].split()), use


def test_collectives_are_ranked_by_what_a_device_sends():
    """The all-gather's operand is half of an all-reduce's, but it goes to 15 others."""
    inputs = {"user": tensor("float32", 64), "item": tensor("float32", 64)}
    nodes = [node("query", "mlp", "user", widths=[512, 64]), node("loss", "in_batch_softmax", "query", "item")]
    write_json(
        "towers.json", {"format": 1, "batch": 4096, "inputs": inputs, "nodes": nodes, "loss": "loss", "optimizer": SGD}
    )
    text = run("explain towers.json --cluster v5e:4x4 --strategy data_parallel").stdout
    listed = re.findall(rf"^  ({COLLECTIVES}) +data +([\d.]+ \w+)", text, re.MULTILINE)
    assert listed[:3] == [("all_gather", "960.0 KiB"), ("all_reduce", "240.0 KiB"), ("all_reduce", "240.0 KiB")]


def test_a_parameter_owns_the_sum_of_its_gradient():
    compile_with("--cluster cpu:4 --strategy data_parallel", "plain")
    (use,) = succeed("explain plain top.0.weight")["collectives"]
    assert (use["op"], use["cause"]) == ("all_reduce", "the gradient of top.0.weight")


def test_prediction_with_replicated_tables_has_no_collective():
    assert succeed("explain model.json --cluster cpu:4 --mode predict --strategy data_parallel")["collectives"] == []


def test_a_model_file_is_explained_like_its_folder_with_any_threads():
    for threads in [1, 8]:
        assert succeed(f"explain model.json item --cluster cpu:4 --threads {threads}") == succeed("explain out item")


def test_wrong_usage():
    fail("explain out itme", '"itme"', 'did you mean "item"?')
    fail("explain out --cluster cpu:2", "already compiled", place="--cluster")
