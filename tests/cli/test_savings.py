"""Micro-batches and recomputation: less memory, and the same results."""

from pathlib import Path

import pytest
from command import fail, run, succeed, train
from files import assert_all_close, read_json, write_json
from models import edited, example
from plans import all_but_the_plan, compile_with, hinted, step_seconds, write_hints

LARGE = edited(example("transformer"), {"batch": 16_384})


def memory(plan):
    return plan["report"]["predicted"]["memory_bytes"]


@pytest.mark.full
def test_a_batch_that_is_too_large_gets_a_slower_plan_that_the_compiler_finds_room_for():
    write_json("model.json", LARGE)
    roomy = compile_with("--cluster cpu:2", "roomy")
    assert "micro_batches" not in roomy
    flags = f"--cluster cpu:2 --memory {memory(roomy) // 3}"
    tight = compile_with(flags, "tight")
    assert tight["micro_batches"] >= 4
    assert step_seconds(roomy) < step_seconds(tight) < 1.2 * step_seconds(roomy)
    assert succeed("check tight")["programs"]["train"]["compiler_bytes"] < memory(roomy) / 3
    assert f"take {tight['micro_batches']} micro-batches" in run(f"compile model.json {flags}").stdout
    assert "micro-batches" in run("diff roomy tight").stdout

    succeed("compile model.json --plan tight/plan.json -o again")
    assert all_but_the_plan("again") == all_but_the_plan("tight")
    write_hints({"micro_batches": 1, "recompute": []})
    fail(f"compile model.json {flags} --hints hints.json", "no plan fits", kind="no_fit")


@pytest.mark.sweep(2)
@pytest.mark.parametrize(
    "hints", [{"micro_batches": 3}, {"recompute": ["*"]}, {"micro_batches": 2, "recompute": ["*"]}]
)
def test_training_with_dropout_gives_the_same_weights(hints):
    write_json(
        "model.json", edited(example("transformer"), {"batch": 22, "optimizer": {"type": "sgd", "learning_rate": 0.1}})
    )
    plan = hinted(hints, "cpu:2")
    assert plan.get("micro_batches") == hints.get("micro_batches")
    assert ("attended" in plan.get("recompute", [])) == ("recompute" in hints)
    _, expected = train("model.json --cluster cpu:1 --steps 3")
    assert_all_close(train("hinted --steps 3")[1], expected)


@pytest.mark.parametrize(
    ("hints", "message"),
    [
        ({"micro_batches": 0}, "micro_batches is 0"),
        ({"recompute": "attended"}, "must be a list"),
        ({"recompute": ["attendd"]}, '"attended"'),
    ],
)
def test_a_bad_hint_is_named(hints, message):
    write_json("model.json", LARGE)
    write_hints(hints)
    fail("compile model.json --hints hints.json", message, place="hints.json")


def test_the_compiler_is_asked_about_a_nearly_full_plan_and_the_folder_remembers():
    write_json("model.json", LARGE)
    roomy = compile_with("--cluster cpu:2", "roomy")
    assert roomy["report"]["compiler"] is None
    write_hints({"micro_batches": 1, "recompute": []})
    line = f"compile model.json --cluster cpu:2 --hints hints.json --memory {memory(roomy) + 4096}"
    assert "fits    predicted; no compiler was asked" in run(f"{line} --trust-estimate").stdout
    assert "fits    compiled by XLA for 2 CPU devices, which needs" in run(f"{line} -o out").stdout
    stored = read_json("out/plan.json")["report"]["programs"]["train"]["compiler_bytes"]
    assert stored == succeed("check out")["programs"]["train"]["compiler_bytes"]
    succeed("view out -o page.html")
    assert f'"compiler_bytes":{stored}' in Path("page.html").read_text().replace(" ", "")


def test_a_plan_lists_only_the_savings_that_it_makes():
    write_json("model.json", edited(LARGE, {"batch": 12}))
    write_hints({"micro_batches": 64, "recompute": ["*"]})
    plan = compile_with("--cluster cpu:2 --mode predict --hints hints.json", "out")
    assert (plan["micro_batches"], plan.get("recompute")) == (6, None)


def test_a_near_miss_names_the_memory_that_was_given():
    write_json("model.json", LARGE)
    write_hints({"micro_batches": 1, "recompute": []})
    flags = "--cluster trainium2:1 --hints hints.json"
    mib = memory(compile_with(flags, "out")) // 2**20 - 5
    fail(f"compile model.json {flags} --memory {mib}MiB", f"1 device of {mib}.0 MiB", kind="no_fit")
