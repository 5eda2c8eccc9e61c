"""Plans for GPUs, and what XLA's GPU compiler says of their programs. No GPU is needed."""

import json
from itertools import pairwise
from pathlib import Path

import pytest
from command import fail, run, succeed
from files import EXAMPLES, read_json, write_json
from models import CLICKS, SHOP, edited, example
from plans import compile_with, hinted, step_seconds

DCN = edited(example("dcn_v2"), {"batch": 65_536})


def check(line):
    result = run(f"check {line} --json")
    if "CUDA plugin was not found" in result.stderr:
        pytest.skip("XLA's GPU compiler is not installed; run make cuda")
    assert result.status == 0, result.stderr
    return json.loads(result.stdout)


def test_a_plugin_that_is_missing_stops_check_but_not_compile():
    write_json("model.json", CLICKS)
    missing = {"SHARDWRIGHT_CUDA_PLUGIN": "nowhere.so"}
    fail("check model.json --cluster a100:2", "nowhere.so", kind="missing_backend", env=missing)
    need = succeed("compile model.json --cluster a100:2")["predicted"]["memory_bytes"]
    report = succeed(f"compile model.json --cluster a100:2 --memory {need}", env=missing)
    assert (report["fits"], report["compiler"]) == (True, None)


def test_tensor_cores_are_used_where_the_model_allows_them():
    plans = {}
    for name, changes in {
        "float32": {},
        "tensorfloat32": {"matmul_precision": "tensorfloat32"},
        "bfloat16": {"matmul_precision": "bfloat16"},
        "activations": {"matmul_precision": "bfloat16", "activation_precision": "bfloat16"},
    }.items():
        write_json("model.json", DCN | changes)
        plans[name] = compile_with("--cluster h100:2", name)
    times = [step_seconds(plan) for plan in plans.values()]
    assert times == sorted(set(times), reverse=True)
    assert "precision HIGH>" in Path("tensorfloat32/train.mlir").read_text()
    assert "precision HIGH>" not in Path("float32/train.mlir").read_text()


@pytest.mark.parametrize(
    "changes",
    [{"matmul_precision": "tensorfloat32"}, {"matmul_precision": "bfloat16", "activation_precision": "bfloat16"}],
)
def test_cpu_devices_verify_those_programs(changes):
    write_json("model.json", SHOP | changes)
    assert succeed("verify model.json --cluster h100:2")["steps"] == 3


def test_activations_are_rounded_alike_where_a_sum_is_split():
    write_json("model.json", SHOP | {"activation_precision": "bfloat16"})
    pins = {"top.0.weight": [None, "model"], "top.1.weight": ["model", None]}
    plan = hinted({"mesh": [["data", 1], ["model", 2]], "tensors": pins}, "h100:2")
    assert "sum" in json.dumps(plan["ops"])
    assert succeed("verify hinted")["steps"] == 3


@pytest.mark.full
@pytest.mark.parametrize("key", ["matmul_precision", "activation_precision"])
def test_two_towers_verify_in_bfloat16(key):
    write_json("model.json", example("two_tower") | {key: "bfloat16"})
    assert succeed("verify model.json --cluster a100:2")["steps"] == 3


def test_exchanges_run_beside_other_work_but_never_beside_each_other():
    write_json("model.json", example("mlperf_dlrm_dcnv2"))
    report = compile_with("--cluster h100:8", "out")["report"]
    for lane in ("compute", "network"):
        spans = [span for span in report["timeline"] if span["lane"] == lane]
        for one, following in pairwise(spans):
            assert one["start"] + one["seconds"] <= following["start"] * (1 + 1e-4)
    network = sum(span["seconds"] for span in spans)
    assert 0 < report["predicted"]["hidden_seconds"] <= network / 2 * (1 + 1e-4)
    assert "is hidden behind other work" in run("compile model.json --cluster h100:8").stdout
    assert (
        read_json("out/plan.json")["report"]["predicted"]["lower_bound_seconds"] <= report["predicted"]["step_seconds"]
    )


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("wide_and_deep", "--cluster h100:8"),
        ("mmoe", "--cluster h100:8 --batch 65536"),
        ("two_tower", "--cluster a100:16 --batch 8192"),
        ("sasrec", "--cluster h100:8 --batch 4096"),
    ],
)
def test_the_compiler_needs_no_more_than_was_predicted_and_copies_no_arena(name, flags):
    report = check(f"'{EXAMPLES / name}.json' {flags}")
    assert "GPU compiler" in report["compiler"]
    predicted, compiled = (
        max(each[key] for each in report["programs"].values()) for key in ("predicted_bytes", "compiler_bytes")
    )
    assert compiled <= predicted
    assert [program["arena_copies"] for program in report["programs"].values()] == [0, 0, 0]


@pytest.mark.full
def test_the_compiler_runs_matmuls_beside_mlperfs_exchanges():
    write_json("model.json", example("mlperf_dlrm_dcnv2") | {"matmul_precision": "tensorfloat32"})
    train = check("model.json --cluster h100:8")["programs"]["train"]
    assert 2 <= train["overlapped_collectives"] <= train["asynchronous_collectives"]
    assert train["compiler_bytes"] <= train["predicted_bytes"] <= 1.1 * train["compiler_bytes"]
