"""`calibrate`, `train --profile`, and what `check` finds in an optimized program. No time is held to a bound."""

import re
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from command import PROGRAM, fail, run, succeed, train
from files import read_json, snapshot, write_json
from models import CLICKS, SHOP, edited

FIGURES = {
    "float32_flops": "float32_flops",
    "memory_bytes": "memory_bandwidth",
    "gathered_rows": "gather_row_seconds",
    "scattered_rows": "scatter_row_seconds",
    "sorted_keys": "sort_key_seconds",
    "link_bytes": "link_bandwidth",
    "collectives": "collective_seconds",
    "kernel_entries": "kernel_entry_seconds",
    "row_bytes": "row_bandwidth",
}


@pytest.mark.full
def test_a_calibrated_profile_prices_plans():
    profile = succeed("calibrate --cluster cpu:2 -o mine.json")["profile"]
    assert profile == read_json("mine.json")
    assert profile["shared_host"] is True
    assert "2 CPU devices on" in profile["source"]
    assert profile["estimates"] == ["memory_gib", "host_memory_gib", "host_link_bandwidth"]
    write_json("model.json", SHOP)
    write_json("apart.json", profile | {"shared_memory": False})
    work = []
    for cluster in ("mine.json", "apart.json"):
        assert len(succeed(f"compile model.json --cluster {cluster} --strategy row_wise -o out")["devices"]) == 2
        work += read_json("out/plan.json")["report"]["work"]
    assert {each["resource"] for each in work} == set(FIGURES)
    for each in work:
        key = FIGURES[each["resource"]]
        unit = profile[key] if key.endswith("seconds") else 1 / profile[key] / (0.8 if "link" in key else 1)
        assert each["seconds"] == pytest.approx(2 * each["amount"] * unit, rel=1e-4)


def test_calibrate_refuses_what_would_mislead():
    fail("calibrate --cluster v5e:2x2 --backend cpu -o mine.json", "would say nothing of v5e:2x2", place="--backend")
    fail("calibrate --cluster cpu:2 -o mine.txt", "end it in .json", place="mine.txt")


@pytest.mark.sweep(2)
@pytest.mark.parametrize("optimizer", [{"type": "adagrad"}, {"type": "adam", "lazy": False}])
def test_a_profile_has_every_part_and_leaves_the_run_as_it_was(optimizer):
    write_json("model.json", SHOP | {"optimizer": optimizer | {"learning_rate": 0.1}})
    succeed("compile model.json --cluster cpu:2 --strategy row_wise -o out")
    plain, weights = train("out --steps 3")
    report, profiled = train("out --steps 3 --profile")
    assert report["losses"] == plain["losses"]
    for name, array in weights.items():
        np.testing.assert_array_equal(profiled[name], array)

    stored = read_json("out/plan.json")["report"]
    parts = report["measured"]["parts"]
    assert stored["measured"] == report["measured"]
    assert len(parts) == (2 if "lazy" in optimizer else 3)
    assert all(part["seconds"] > 0 for part in parts)
    assert sum(part["predicted_seconds"] for part in parts) == pytest.approx(stored["predicted"]["step_seconds"], 1e-4)


@pytest.mark.usefixtures("clicks")
def test_a_profile_needs_a_step():
    fail("train out --steps 0 --profile", "no step", place="--profile")


@pytest.mark.usefixtures("clicks")
def test_a_profile_needs_only_the_model_and_the_plan_and_says_whose_times_they_are():
    succeed("compile model.json --cluster v5e:1x2 -o out")
    Path("out/manifest.json").unlink()
    result = run("train out --steps 1 --profile --backend cpu")
    assert "times on 2 CPU devices say nothing of the predictions, which are for v5e:1x2" in result.stderr
    assert read_json("out/plan.json")["report"]["measured"]["ran_on"] == "2 CPU devices"


@pytest.mark.full
@pytest.mark.usefixtures("clicks")
def test_a_profile_leaves_a_folder_that_changed_during_the_run():
    line = [PROGRAM, "train", "out", "--steps", "3000", "--profile"]
    with subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as running:
        assert any("step 1 of" in said for said in running.stderr)
        running.send_signal(signal.SIGSTOP)
        try:
            succeed("compile model.json --cluster cpu:2 -o out")
            before = snapshot("out")
        finally:
            running.send_signal(signal.SIGCONT)
        assert "has changed since the run began" in running.stderr.read()
    assert running.returncode == 0
    assert snapshot("out") == before


def findings(report):
    return [report["programs"]["train"][key] for key in ("arena_copies", "serial_scatters")]


def test_check_finds_a_copied_table_and_serial_scatters():
    write_json("model.json", edited(CLICKS, {"tables.items": {"rows": 100_000, "dim": 16}}))
    succeed("compile model.json --cluster cpu:1 --strategy row_wise -o out")
    usual = {"XLA_FLAGS": "--xla_backend_optimization_level=0"}
    assert findings(succeed("check out", env=usual)) == [0, 0]
    assert findings(succeed("check out", env=usual | {"SHARDWRIGHT_KERNELS": "off"})) == [0, 0]

    # Without its newer emitters, XLA makes a loop of every scatter.
    older = {"XLA_FLAGS": usual["XLA_FLAGS"] + " --xla_cpu_use_fusion_emitters=false", "SHARDWRIGHT_KERNELS": "off"}
    assert findings(succeed("check out", env=older))[1] > 0

    program = Path("out/train.mlir")
    program.write_text(re.sub(r"tf.aliasing_output = \d+ : i32", "", program.read_text()))
    assert findings(succeed("check out", env=usual)) == [1, 0]
    assert "train.mlir copies or transposes whole tables 1 time" in run("check out", env=usual).stderr
