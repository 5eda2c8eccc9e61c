"""`fit` finds the smallest slice of each chip, and its figures are those of `compile`."""

import pytest
from command import fail, run, succeed
from files import ROOT, write_json
from models import SHOP, edited
from plans import write_hints


@pytest.fixture(autouse=True)
def large_shop(in_empty_folder):
    """Its largest table needs 95 GiB with its optimizer state."""
    write_json("model.json", edited(SHOP, {"tables.item": {"rows": 10**8, "dim": 128}}))


def slices(chip, flags=""):
    sizing = succeed(f"fit model.json --chip {chip} {flags}")["chips"][chip]
    assert sizing["smallest"] == sizing["slices"][0]["cluster"]
    return sizing["slices"]


@pytest.mark.sweep(2)
@pytest.mark.parametrize(
    ("chip", "flags", "devices"),
    [
        ("v5e", "", 8),
        ("v6e", "", 4),
        ("h100", "", 2),
        ("v5e", "--mode predict", 4),
        ("v5e", "--memory 8GiB", 16),
        ("v6e", "--batch 16777216", 8),
    ],
)
def test_the_smallest_slice_compiles_and_half_of_it_does_not(chip, flags, devices):
    smallest = slices(chip, flags)[0]
    assert smallest["devices"] == devices
    assert len(succeed(f"compile model.json --cluster {smallest['cluster']} {flags}")["devices"]) == devices
    fail(f"compile model.json --cluster {chip}:{devices // 2} {flags} --host-memory 0", "no plan fits", kind="no_fit")


def test_each_slice_has_the_figures_of_its_compilation():
    listed = slices("v6e")
    assert [entry["devices"] for entry in listed] == [4, 8, 16, 32]
    for entry in listed:
        predicted = succeed(f"compile model.json --cluster {entry['cluster']}")["predicted"]
        for key in ["step_seconds", "memory_bytes", "capacity_bytes"]:
            assert entry[key] == predicted[key], (entry["cluster"], key)


@pytest.mark.full
def test_every_accelerator_is_tried_unless_some_are_named():
    built_in = {path.stem for path in (ROOT / "configs/chips").glob("*.json")}
    assert set(succeed("fit model.json")["chips"]) == built_in - {"cpu"}
    assert list(succeed("fit model.json --chip v6e,h100")["chips"]) == ["v6e", "h100"]


def test_the_text_marks_the_smallest_of_each_chip_once():
    lines = run("fit model.json --chip v5e,h100,v5e").stdout.splitlines()
    assert [line.split()[0] for line in lines if line.endswith("the smallest")] == ["v5e:2x4", "h100:2"]


def test_slices_too_small_for_the_hints_are_passed_over():
    write_hints({"tables": {"city": {"devices": [12]}}})
    assert slices("v6e", "--hints hints.json")[0]["devices"] == 16


def test_a_wrong_hint_is_an_error_and_not_a_lack_of_room():
    write_hints({"tables": {"itme": "row"}})
    fail("fit model.json --chip v5e --hints hints.json", '"itme"', place="hints.json")


@pytest.mark.full
def test_a_chip_that_cannot_hold_the_model_says_why():
    write_json("model.json", edited(SHOP, {"tables.item": {"rows": 5 * 10**7, "dim": 128, "sharding": "table"}}))
    chips = succeed("fit model.json --chip v5e,h100")["chips"]
    assert (chips["v5e"]["smallest"], chips["v5e"]["slices"], chips["h100"]["smallest"]) == (None, [], "h100:1")
    assert "15.75 GiB" in chips["v5e"]["reason"]
    fail("fit model.json --chip v5e --host-memory 0", "no slice of v5e", "15.75 GiB", kind="no_fit")


def test_it_names_the_smaller_slice_that_bfloat16_allows():
    model = edited(SHOP, {"tables.item": {"rows": 2 * 10**8, "dim": 128}, "optimizer.type": "rowwise_adagrad"})
    write_json("model.json", model)
    sizing = succeed("fit model.json --chip v5e")["chips"]["v5e"]
    assert (sizing["smallest"], sizing["smallest_in_bfloat16"]) == ("v5e:2x4", "v5e:2x2")
    assert "with the tables in bfloat16, it fits v5e:2x2" in run("fit model.json --chip v5e").stdout
    write_json("model.json", edited(model, {"table_precision": "bfloat16"}))
    sizing = succeed("fit model.json --chip v5e")["chips"]["v5e"]
    assert (sizing["smallest"], sizing["smallest_in_bfloat16"]) == ("v5e:2x2", None)


def test_it_offers_bfloat16_where_nothing_else_fits():
    whole = {"rows": 5 * 10**7, "dim": 128, "sharding": "table"}
    write_json("model.json", edited(SHOP, {"tables.item": whole, "optimizer.type": "rowwise_adagrad"}))
    fail(
        "fit model.json --chip v5e --host-memory 0",
        "no slice of v5e",
        "with the tables in bfloat16, it fits v5e:1",
        kind="no_fit",
    )


def test_the_same_bytes_with_any_threads():
    one, eight = (run(f"fit model.json --chip v5e --json --threads {threads}") for threads in [1, 8])
    assert one.status == 0
    assert one == eight


def test_wrong_usage():
    fail("fit model.json --chip v9", '"v9"', "v5e", place="--chip")
    fail("fit model.json --cluster v5e:2x4", "leave out the cluster")
    fail("fit .", "give a model file")
