"""Hints narrow the search, and those that cannot be met are errors that name them."""

import pytest
from command import fail
from files import read_json, snapshot, write_json
from models import SHOP, edited
from plans import (
    TWO_AXES,
    assert_verifies,
    compile_with,
    grid,
    hinted,
    holders,
    parts,
    placements,
    step_seconds,
    write_hints,
)

pytestmark = pytest.mark.usefixtures("shop")
HINTED = "compile model.json --cluster cpu:4 --hints hints.json -o hinted"
EVERY_KIND = {
    "tables": {"user_*": "row", "user_age": "replicated", "item": {"column_parts": 2, "devices": [0, 1]}},
    "mesh": TWO_AXES,
    "tensors": {"top.0.weight": [None, "model"]},
    "together": [["user_id", "user_age"]],
    "apart": [["item", "city"]],
}


def test_no_hints_change_no_decision():
    assert hinted({}) | {"report": None} == read_json("out/plan.json") | {"report": None}


@pytest.mark.parametrize("order", [list, reversed], ids=["name_last", "name_first"])
def test_a_name_beats_a_pattern(order):
    plan = hinted({"tables": dict(order([("*", "column"), ("c?ty", "column"), ("user_id", "table")]))})
    assert parts(plan) == {"user_id": (1, 1), "user_age": (1, 4), "city": (1, 4), "item": (1, 4)}


def test_a_name_settles_two_patterns():
    plan = hinted({"tables": {"user_*": "row", "*_id": "column", "user_id": "table"}})
    assert (parts(plan)["user_id"], parts(plan)["user_age"]) == ((1, 1), (3, 1))


def test_patterns_that_pin_different_things_add_up():
    placement = placements(hinted({"tables": {"i*": "column", "*m": {"exchange": "fetch"}}}))["item"]
    assert (placement["column_parts"], placement["exchange"]) == (4, "fetch")


def test_a_hint_beats_the_models_pin_and_leaves_the_others():
    write_json("model.json", edited(SHOP, {f"tables.{name}.sharding": "column" for name in SHOP["tables"]}))
    plan = hinted({"tables": {"ite?": "table", "user_age": "replicated"}})
    assert parts(plan) == {"user_id": (1, 4), "user_age": "replicated", "city": (1, 4), "item": (1, 1)}


def test_auto_lifts_the_models_pin():
    write_json("model.json", edited(SHOP, {"tables.item.sharding": "table"}))
    assert placements(hinted({"tables": {"item": "auto"}})) == placements(read_json("out/plan.json"))


@pytest.mark.parametrize(
    "pin",
    [
        {"row_parts": 3},
        {"column_parts": 3},
        {"devices": [2, 0]},
        {"exchange": "pool"},
        {"column_parts": 2, "exchange": "fetch"},
        grid(2, 3, [3, 3, 0, 1, 0, 2], "pool"),
    ],
    ids=str,
)
def test_what_a_pin_gives_is_kept_and_the_rest_is_filled_in(pin):
    placement = placements(hinted({"tables": {"item": pin}}))["item"]
    assert placement | pin == placement
    assert len(placement["devices"]) == placement["row_parts"] * placement["column_parts"]


def test_tensors_are_split_on_the_given_mesh():
    tensors = {"top.0.weight": ["y", "x"], "top.1.weight": [["x", "y"], None], "features": [None, "y"]}
    plan = hinted({"mesh": [["x", 2], ["y", 4]], "tensors": tensors}, "cpu:8")
    assert plan["mesh"] == [["x", 2], ["y", 4]]
    assert {name: plan["tensors"][name] for name in tensors} == tensors


def test_a_tensors_name_beats_a_pattern():
    plan = hinted({"mesh": TWO_AXES, "tensors": {"top.1.weight": [None, "data"], "top.*.weight": ["model", None]}})
    assert [plan["tensors"][f"top.{i}.weight"] for i in range(3)] == [["model", None], [None, "data"], ["model", None]]


def test_an_open_dimension_gets_the_best_choice():
    write_json("model.json", edited(SHOP, {"nodes.6.widths": [4096, 4096, 1]}))
    plans = {
        first: hinted({"mesh": TWO_AXES, "tensors": {"top.1.weight": [first, "model"]}})
        for first in ["?", None, "data"]
    }
    first, second = plans["?"]["tensors"]["top.1.weight"]
    assert second == "model"
    assert step_seconds(plans[None]) != step_seconds(plans["data"])
    assert first == min([None, "data"], key=lambda choice: step_seconds(plans[choice]))


def test_without_a_mesh_one_is_found_that_splits_the_tensor():
    plan = hinted({"tensors": {"top.0.weight": [None, "model"]}})
    assert plan["tensors"]["top.0.weight"] == [None, "model"]
    assert dict(plan["mesh"])["model"] > 1


def test_together_means_the_same_devices():
    plan = hinted({"tables": {"city": {"devices": [3, 1]}}, "together": [["city", "item"], ["item", "user_*"]]})
    assert [holders(plan, name) for name in SHOP["tables"]] == [{1, 3}] * 4


@pytest.mark.parametrize("cluster", ["cpu:4", "v5e:2x4"])
def test_apart_means_no_device_in_common(cluster):
    plan = hinted({"apart": [["*"]]}, cluster)
    used = [device for name in SHOP["tables"] for device in holders(plan, name)]
    assert len(used) == len(set(used))


def test_a_ring_of_tables_is_kept_apart_on_two_devices():
    ring = [["item", "city"], ["city", "user_id"], ["user_id", "user_age"], ["user_age", "item"]]
    plan = hinted({"apart": ring}, "cpu:2")
    assert [holders(plan, a) & holders(plan, b) for a, b in ring] == [set()] * 4


def test_a_chain_between_two_pins_alternates():
    pins = {"city": {"devices": [0]}, "user_age": {"devices": [1]}}
    chain = [["city", "user_id"], ["user_id", "item"], ["item", "user_age"]]
    plan = hinted({"tables": pins, "apart": chain}, "cpu:2")
    assert [holders(plan, name) for name in ["city", "user_id", "item", "user_age"]] == [{0}, {1}, {0}, {1}]


@pytest.mark.sweep(2)
@pytest.mark.parametrize("cluster", ["cpu:3", "v5e:2x4"])
def test_hints_never_make_a_plan_faster(cluster):
    best = step_seconds(compile_with(f"--cluster {cluster}", "out"))
    pins = ["replicated", "table", "row", "column", {"exchange": "pool"}, {"exchange": "fetch"}]
    for hints in [
        *({"tables": {key: pin}} for key in ["item", "user_*", "*"] for pin in pins),
        {"together": [["*"]]},
        {"apart": [["item", "user_id"]]},
        {"tensors": {"features": [None, None]}},
    ]:
        assert step_seconds(hinted(hints, cluster)) >= best * 0.999, hints


@pytest.mark.parametrize(
    "hints",
    [
        EVERY_KIND,
        {
            "tables": {"item": grid(2, 3, [3, 3, 0, 1, 0, 2], "pool"), "city": {"column_parts": 3, "exchange": "pool"}},
            "mesh": TWO_AXES,
            "tensors": {
                "top.*.weight": ["model", "?"],
                "bottom.weight/a": [None, "data"],
                "features": ["data", "model"],
            },
        },
    ],
    ids=["every_kind", "inner_dimensions"],
)
def test_a_hinted_plan_verifies(hints):
    hinted(hints)
    assert_verifies("hinted")


def test_the_same_bytes_with_any_threads():
    write_hints(EVERY_KIND)
    for threads in [1, 8]:
        compile_with(f"--cluster v5e:2x2 --hints hints.json --threads {threads}", f"on{threads}")
    assert snapshot("on1") == snapshot("on8")


@pytest.mark.full
def test_a_hint_that_takes_too_much_memory_is_blamed():
    compile_with("--cluster cpu:4 --memory 800KiB", "out")
    write_hints({"tables": {"item": "replicated"}})
    fail(f"{HINTED} --memory 800KiB", "no plan fits", "it fits without", "hints", kind="no_fit")


def on_two_axes(tensors):
    return {"mesh": TWO_AXES, "tensors": tensors}


# The hints, the place after the file's name, and parts of the message.
REFUSED = {
    "unknown_key": ({"table": {}}, "", 'did you mean "tables"?'),
    "later_format": ({"format": 2}, "", "format is 2", "newer"),
    "unknown_table": ({"tables": {"itme": "row"}}, 'tables "itme"', 'did you mean "item"?'),
    "idle_pattern": ({"tables": {"query_*": "row"}}, 'tables "query_*"', "matches no table"),
    "brackets_are_letters": ({"tables": {"[i]tem": "row"}}, 'tables "[i]tem"', "matches no table"),
    "unknown_pin": ({"tables": {"item": "diagonal"}}, 'tables "item"', '"diagonal"', "replicated"),
    "two_patterns": ({"tables": {"*": "row", "user_*": "column"}}, "tables", '"*" and "user_*"', '"user_id"'),
    "three_patterns": (
        {"tables": {"i*": {"row_parts": 2}, "it*": {"column_parts": 2}, "ite*": {"column_parts": 1}}},
        "tables",
        '"it*" and "ite*"',
    ),
    "absent_device": ({"tables": {"item": {"devices": [4]}}}, 'tables "item"', "device 4", "0 to 3"),
    "too_few_rows": ({"tables": {"user_*": {"row_parts": 4}}}, '"user_*", for "user_age"', "3 rows"),
    "too_many_cells": ({"tables": {"item": {"row_parts": 3, "column_parts": 2}}}, 'tables "item"', "6 cells"),
    "inexact_pool": ({"tables": {"city": {"row_parts": 2, "exchange": "pool"}}}, 'tables "city"', "max", '"fetch"'),
    "wrong_mesh": ({"mesh": [["data", 3]]}, "", "3 devices", "cpu:4 has 4"),
    "one_axis_twice": ({"mesh": [["data", 2], ["data", 2]]}, "", "a name of its own"),
    "unknown_tensor": (on_two_axes({"top.0.wieght": [None, None]}), "tensors", 'did you mean "top.0.weight"?'),
    "table_as_tensor": (on_two_axes({"item": ["data", None]}), 'tensors "item"', '"tables"'),
    "unknown_axis": (on_two_axes({"top.0.weight": [None, "x"]}), 'tensors "top.0.weight"', '"x"', "model"),
    "wrong_rank": (on_two_axes({"top.0.weight": ["model"]}), 'tensors "top.0.weight"', "[56, 32]"),
    "axis_used_twice": (on_two_axes({"top.0.weight": ["model", "model"]}), 'tensors "top.0.weight"', "at most once"),
    "uneven": (on_two_axes({"top.*.weight": [None, "model"]}), '"top.*.weight"', '"top.2.weight"', "[16, 1]"),
    "two_tensor_patterns": (
        on_two_axes({"top.0.w*": ["data", None], "*.0.weight": ["model", None]}),
        "tensors",
        '"top.0.w*" and "*.0.weight"',
    ),
    "two_patterns_take_one_axis": (
        on_two_axes({"top.0.w*": ["data", "?"], "*.0.weight": ["?", "data"]}),
        "tensors",
        '"top.0.w*" and "*.0.weight"',
    ),
    "flat_list": ({"together": ["city", "item"]}, "", "together[0]", "list of tables"),
    "alone": ({"apart": [["city", "c*"]]}, "apart[0]", "at least two"),
    "unknown_partner": ({"together": [["city", "itme"]]}, "together[0]", '"itme"'),
    "together_and_apart": (
        {"together": [["city", "item"]], "apart": [["item", "city"]]},
        "apart[0]",
        "together[0]",
        '"city" and "item"',
    ),
    "together_against_pins": (
        {"tables": {"item": "row", "city": "table"}, "together": [["item", "city"]]},
        "together[0]",
        'tables "item"',
        'tables "city"',
    ),
    "apart_against_a_pin": ({"tables": {"item": "row"}, "apart": [["item", "city"]]}, "apart[0]", 'tables "item"'),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refused(name):
    hints, place, *said = REFUSED[name]
    write_hints(hints)
    assert fail(HINTED, *said, place=place)["place"].startswith("hints.json")


def test_an_unknown_word_is_called_something():
    write_hints({"tables": {"item": "diagonal"}})
    fail(HINTED, 'unknown choice "diagonal"')
