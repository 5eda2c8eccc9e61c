"""Each baseline can be run, and the search lies between the best of them and the lower bound."""

import pytest
from command import fail, run
from files import read_json, snapshot, write_json
from models import SHOP, edited, example
from plans import assert_verifies, compile_with, holders, parts, step_seconds, write_hints

pytestmark = pytest.mark.usefixtures("shop")
WHOLE_TABLES = ["table_wise_round_robin", "greedy_size", "greedy_lookup"]
BASELINES = ["data_parallel", "row_wise", "column_wise", *WHOLE_TABLES, "separate"]


def baseline(name, flags="--cluster cpu:4"):
    return compile_with(f"{flags} --strategy {name}", name)


def listed(plan):
    return {name: entry["step_seconds"] for name, entry in plan["report"]["baselines"].items()}


@pytest.mark.sweep(3)
@pytest.mark.parametrize("name", BASELINES)
def test_a_baseline_verifies(name):
    assert baseline(name, "--cluster cpu:3")["report"]["origin"] == name
    assert_verifies(name)


@pytest.mark.sweep(3)
@pytest.mark.parametrize(
    "flags",
    ["--cluster cpu:3", "--cluster v5e:2x4 --batch 4096", "--cluster h100:16", "--cluster v4:2x2x2 --mode predict"],
)
def test_the_search_lies_between_the_baselines_and_the_bound(flags):
    plan = compile_with(flags, "out")
    steps = {name: step_seconds(baseline(name, flags)) for name in BASELINES}
    assert listed(plan) == steps
    predicted = plan["report"]["predicted"]
    assert 0 < predicted["lower_bound_seconds"] <= predicted["step_seconds"] <= min(steps.values())
    assert 0 < predicted["table_lower_bound_seconds"] <= predicted["table_seconds"]


@pytest.mark.parametrize(
    ("name", "cluster"),
    [
        ("hugectr_510_tables", "v6e:8x8"),
        ("hugectr_180_tables", "v6e:8x8"),
        pytest.param("nvidia_jumbo", "v5p:4x4x8", marks=pytest.mark.full),
        pytest.param("nvidia_colossal", "v5p:8x8x16", marks=pytest.mark.full),
    ],
)
def test_plans_for_many_devices_are_within_15_percent_of_the_bound(name, cluster):
    write_json("model.json", example(name))
    predicted = compile_with(f"--cluster {cluster} --batch 65536", "large")["report"]["predicted"]
    assert 1 < predicted["step_seconds"] / predicted["lower_bound_seconds"] <= 1.15


def test_the_bound_does_not_depend_on_the_plan():
    plans = [read_json("out/plan.json"), baseline("column_wise"), baseline("data_parallel")]
    assert len({plan["report"]["predicted"]["lower_bound_seconds"] for plan in plans}) == 1


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("data_parallel", ["replicated"] * 4),
        ("row_wise", [(4, 1), (3, 1), (4, 1), (4, 1)]),
        ("column_wise", [(1, 4)] * 4),
        *((name, [(1, 1)] * 4) for name in WHOLE_TABLES),
    ],
)
def test_a_baseline_splits_tables_as_its_name_says(name, expected):
    assert list(parts(baseline(name)).values()) == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("table_wise_round_robin", {"user_id", "city"}),
        ("greedy_size", {"user_id"}),
        ("greedy_lookup", {"user_id", "user_age", "city"}),
    ],
)
def test_each_way_to_deal_out_whole_tables(name, expected):
    """`user_id` is the largest table, and `item` has the longest bags."""
    write_json("model.json", edited(SHOP, {"tables.user_id.rows": 20_000}))
    plan = baseline(name, "--cluster cpu:2")
    assert {table for table in SHOP["tables"] if holders(plan, table) == holders(plan, "user_id")} == expected


def test_separate_keeps_wide_layers_data_parallel_and_pays_for_it():
    write_json("model.json", edited(SHOP, {"nodes.6.widths": [2048, 2048, 1]}))
    joint, separate = compile_with("--cluster cpu:4", "out"), baseline("separate")
    assert any(joint["tensors"]["top.1.weight"])
    assert not any(any(sharding) for sharding in separate["tensors"].values())
    assert step_seconds(separate) > 1.5 * step_seconds(joint)


@pytest.mark.parametrize(
    ("name", "flags"),
    [("mlperf_dlrm_dcnv2", "--cluster v6e:2x4 --batch 256"), ("hugectr_510_tables", "--cluster v6e:8x8 --batch 4096")],
)
def test_the_joint_plan_clearly_beats_separate_on_a_published_model(name, flags):
    write_json("model.json", example(name))
    plan = compile_with(flags, "out")
    assert listed(plan)["separate"] > 1.3 * step_seconds(plan)


def test_dense_weights_too_large_to_replicate_are_split():
    """The middle layer has 16 GiB of weights, and as much optimizer state."""
    write_json("model.json", edited(SHOP, {"nodes.6.widths": [65536, 65536, 1]}))
    plan = compile_with("--cluster v5e:2x4", "out")
    assert set(listed(plan).values()) == {None}
    assert any(plan["tensors"]["top.1.weight"])
    assert 4 * 2**30 < plan["report"]["predicted"]["memory_bytes"] < 15.75 * 2**30


@pytest.mark.full
def test_a_plan_that_must_split_its_weights_is_right():
    write_json("model.json", edited(SHOP, {"nodes.6.widths": [1024, 1024, 1]}))
    plan = compile_with("--cluster cpu:4 --memory 6MiB", "out")
    assert set(listed(plan).values()) == {None}
    assert_verifies("out")


def test_a_plan_that_fills_its_devices_says_so():
    need = baseline("row_wise")["report"]["predicted"]["memory_bytes"]
    line = "compile model.json --cluster cpu:4 --strategy row_wise --trust-estimate --memory"
    assert "Little memory is left" in run(f"{line} {need}").stdout
    assert "Little memory is left" not in run(f"{line} {2 * need}").stdout


def test_a_baseline_keeps_the_hints():
    write_hints({"tables": {"item": "replicated"}})
    plan = baseline("column_wise", "--cluster cpu:4 --hints hints.json")
    assert list(parts(plan).values()) == [(1, 4), (1, 4), (1, 4), "replicated"]


def test_a_baseline_that_does_not_fit_has_no_step_and_is_refused():
    flags = "--cluster cpu:4 --memory 800KiB"
    steps = listed(compile_with(flags, "out"))
    assert steps["data_parallel"] is None
    assert steps["row_wise"] > 0
    fail(f"compile model.json {flags} --strategy data_parallel", "data_parallel", "leave out --strategy", kind="no_fit")


@pytest.mark.sweep(3)
@pytest.mark.parametrize("name", BASELINES)
def test_the_search_fits_wherever_a_baseline_does(name):
    need = baseline(name)["report"]["predicted"]["memory_bytes"]
    assert compile_with(f"--cluster cpu:4 --memory {need}", "out")["report"]["predicted"]["memory_bytes"] <= need


@pytest.mark.parametrize("flag", ["", "--strategy separate", "--strategy greedy_lookup"])
def test_the_same_bytes_with_any_threads(flag):
    for threads in [1, 8]:
        compile_with(f"--cluster v5e:2x4 {flag} --threads {threads}", f"on{threads}")
    assert snapshot("on1") == snapshot("on8")


def test_an_unknown_strategy_lists_the_known():
    fail("compile model.json --strategy fastest", 'unknown strategy "fastest"', *BASELINES, place="--strategy")


@pytest.mark.parametrize("name", ["dlrm", "dcn_v2"])
def test_a_baselines_tables_are_tried_with_the_best_dense_layers(name):
    write_json("model.json", example(name))
    write_hints({"tables": {"*": "table"}})
    free = step_seconds(compile_with("--cluster v5e:2x4", "free"))
    assert free <= 1.01 * step_seconds(compile_with("--cluster v5e:2x4 --hints hints.json", "hinted"))
