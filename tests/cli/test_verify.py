"""`verify` and `check` judge the programs in the folder, and notice when they are wrong."""

import math
import re
from pathlib import Path

import pytest
from command import fail, run, succeed
from files import read_json, write_json
from models import CLICKS, SHOP, edited, node

pytestmark = pytest.mark.usefixtures("clicks")


def tamper(program, old, new, source):
    """Replaces an op wherever it was emitted for the node or table `source`."""
    path = Path(f"out/{program}.mlir")
    lines = path.read_text().splitlines(keepends=True)
    changed = [
        line.replace(f'"stablehlo.{old}"', f'"stablehlo.{new}"') if f'f32>) loc("{source}")' in line else line
        for line in lines
    ]
    assert changed != lines
    path.write_text("".join(changed))


def test_a_sound_folder_passes():
    report = succeed("verify out --steps 5")
    assert 0 < report["max_error"] <= report["tolerance"] == 1e-4
    assert (report["steps"], report["ran_on"]) == (5, "3 CPU devices")


def test_like_weights_are_drawn_in_one_loop_and_get_their_own_values():
    def with_experts(count):
        experts = node("expert{i}", "linear", "pooled", count=count, units=3)
        joined, logit = node("all", "concat", "expert{i}", axis=1), node("logit", "linear", "all", units=1)
        write_json("model.json", CLICKS | {"nodes": [CLICKS["nodes"][0], experts, joined, logit, *CLICKS["nodes"][2:]]})
        succeed(f"compile model.json --cluster cpu:2 -o experts{count}")
        return Path(f"experts{count}/init.mlir").read_text().count("stablehlo.shift_right_logical")

    assert 0 < with_experts(5) == with_experts(20)
    report = succeed("verify experts5")
    assert report["max_error"] <= report["tolerance"]


def test_a_tpu_plan_is_verified_on_cpu_devices():
    assert succeed("verify model.json --cluster v6e:2x4")["ran_on"] == "8 CPU devices"


@pytest.mark.parametrize(
    ("program", "old", "new", "source", "where"),
    [
        ("train", "subtract", "add", "items", '"items" after step 1'),
        ("train", "subtract", "add", "the update of logit.bias", '"logit.bias" after step 1'),
        ("train", "log_plus_one", "tanh", "loss", "step 1"),
        ("predict", "add", "subtract", "logit", 'the output "logit"'),
        ("init", "multiply", "add", "logit.weight", 'the initial "logit.weight"'),
    ],
)
def test_a_changed_op_fails(program, old, new, source, where):
    tamper(program, old, new, source)
    fail("verify out", "differ from the reference evaluator", where, kind="check_failed")


def test_xla_sends_all_dense_gradients_in_one_all_reduce(monkeypatch):
    write_json("model.json", SHOP)
    succeed("compile model.json --cluster v5e:2x2 --strategy row_wise -o for_tpus")
    monkeypatch.setenv("SHARDWRIGHT_CACHE", "off")
    monkeypatch.setenv("XLA_FLAGS", "--xla_backend_optimization_level=0 --xla_dump_to=dump")
    succeed("train for_tpus --backend cpu --steps 1")
    optimized = next(Path("dump").glob("*train*after_optimizations.txt")).read_text()
    results = [line.split(" all-reduce(")[0] for line in optimized.splitlines() if " all-reduce(" in line]
    matrices = [len(re.findall(r"f32\[\d+,\d+\]", result)) for result in results]
    weights = [name for name in read_json("for_tpus/plan.json")["tensors"] if name.endswith(".weight")]
    assert max(matrices) == sum(matrices) == len(weights) > 1


def test_a_large_model_is_cut_down_and_says_so():
    write_json("model.json", edited(CLICKS, {"tables.items.rows": 10**9}))
    result = run("verify model.json")
    assert result.status == 0, result.stderr
    assert "cut down" in result.stdout
    assert "under the same placements" in result.stderr


@pytest.mark.parametrize("program", ["train", "predict"])
def test_a_large_models_changed_program_does_not_pass(program):
    write_json("model.json", edited(CLICKS, {"tables.items.rows": 10**7}))
    succeed("compile model.json --cluster cpu:3 -o out")
    tamper(program, "add", "subtract", "logit")
    fail("verify out", f"{program}.mlir", kind="check_failed")


def test_check_sets_the_compilers_figures_beside_the_plans():
    write_json("model.json", edited(CLICKS, {"tables.items.rows": 3_000_000, "tables.items.dim": 16}))
    planned = succeed("compile model.json --cluster cpu:3 -o out")["programs"]
    programs = succeed("check out")["programs"]
    assert {name: program["predicted_bytes"] for name, program in programs.items()} == {
        name: program["memory_bytes"] for name, program in planned.items()
    }
    arguments = read_json("out/manifest.json")["programs"]["train"]["arguments"]
    state_bytes = 4 * sum(math.prod(argument["shape"]) for argument in arguments if argument["role"] == "state")
    assert programs["train"]["aliased_bytes"] == state_bytes >= 64_000_000
    assert programs["train"]["temporary_bytes"] < state_bytes / 100


def test_check_names_a_program_that_does_not_compile():
    tamper("train", "subtract", "no_such_op", "items")
    fail("check out", "train.mlir", "no_such_op", kind="check_failed")


def test_a_first_layer_whose_gradient_depends_on_no_lookup():
    sizes = {"batch": 16, "inputs.ids.shape.1": 1, "tables.items": {"rows": 100, "dim": 8}, "nodes.1.units": 16}
    write_json("model.json", edited(CLICKS, sizes | {"nodes.2": node("loss", "reduce_mean", "logit")}))
    assert succeed("verify model.json --cluster cpu:2")["steps"] == 3
