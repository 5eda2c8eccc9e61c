"""Real sizes: what `compile` needs for them, and what Google's TPU compiler says of the programs."""

import math
import sys
from pathlib import Path

import pytest
from command import fail, succeed
from files import read_json, write_json
from models import CLICKS, RECOMMENDERS, edited, example, node, tensor

GIB = 2**30
MLPERF = [("v5e:2x4", "rowwise_adagrad", 15.75 * GIB), ("v6e:2x4", "adagrad", 31.25 * GIB)]
# The compiler's own scratch space and code, which do not grow with the tables.
SLACK_BYTES = 8 * 2**20

# Linux counts the memory of the forking process towards a child's peak, so a small process does the forking.
PEAK_MEMORY = """
import pathlib, resource, subprocess, sys
status = subprocess.call(sys.argv[1:])
pathlib.Path("peak_kib").write_text(str(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss))
sys.exit(status)
"""


def compile_in_little_memory(model, cluster):
    write_json("model.json", model)
    report = succeed(f"compile model.json --cluster {cluster} -o out", prefix=[sys.executable, "-c", PEAK_MEMORY])
    assert 0 < int(Path("peak_kib").read_text()) * 1024 < 200e6
    assert report["fits"] is True
    return report


def state_elements():
    """The size of each buffer of weights or slots on one device."""
    arguments = read_json("out/manifest.json")["programs"]["train"]["arguments"]
    return [math.prod(argument["shape"]) for argument in arguments if argument["role"] == "state"]


def check_in_place():
    """The programs' figures, once the TPU compiler has accepted all three and updates the state in place."""
    report = succeed("check out", libtpu=True)
    assert "TPU compiler" in report["compiler"]
    programs = report["programs"]
    assert set(programs) == {"init", "train", "predict"}
    assert programs["train"]["aliased_bytes"] >= 4 * sum(state_elements())
    for name, program in programs.items():
        assert 0 < program["compiler_bytes"] <= report["capacity_bytes"], name
        assert program["temporary_bytes"] < 4 * max(state_elements()) / 3, name
    return programs


@pytest.mark.parametrize(("cluster", "optimizer", "capacity"), MLPERF)
def test_mlperf_compiles_without_allocating_tables(cluster, optimizer, capacity):
    report = compile_in_little_memory(edited(example("mlperf_dlrm_dcnv2"), {"optimizer.type": optimizer}), cluster)
    table_bytes = 204_184_588 * 128 * 4
    state_bytes = table_bytes * (2 if optimizer == "adagrad" else 1 + 1 / 128)
    assert report["predicted"]["capacity_bytes"] == capacity
    assert len(report["devices"]) == 8
    assert sum(device["table_bytes"] for device in report["devices"]) >= table_bytes
    assert all(state_bytes / 8 < device["memory_bytes"] <= capacity for device in report["devices"])


@pytest.mark.full
@pytest.mark.parametrize(("cluster", "optimizer", "capacity"), MLPERF)
def test_the_tpu_compiler_accepts_mlperf(cluster, optimizer, capacity):
    compile_in_little_memory(edited(example("mlperf_dlrm_dcnv2"), {"optimizer.type": optimizer}), cluster)
    assert all(program["compiler_bytes"] <= capacity for program in check_in_place().values())


FIVE_BILLION_ROWS = edited(
    CLICKS, {"batch": 1024, "inputs.ids.dtype": "int64", "tables.items.rows": 5 * 10**9, "tables.items.dim": 16}
)
LARGE_ARENA = edited(CLICKS, {"batch": 1024, "tables.items": {"rows": 5 * 10**7, "dim": 128, "sharding": "table"}})


def test_five_billion_rows_compile():
    report = compile_in_little_memory(FIVE_BILLION_ROWS, "v5p:2x2x2")
    assert [device["table_bytes"] for device in report["devices"]] == [5 * 10**9 * 16 * 4 // 8] * 8
    assert read_json("out/devices/7.json")["tables"][0]["rows"] == [7, 5 * 10**9, 8]


def test_an_arena_may_pass_32_bits():
    compile_in_little_memory(LARGE_ARENA, "v5p:2x2x2")
    assert max(state_elements()) >= 5 * 10**7 * 128 > 2**32


@pytest.mark.full
@pytest.mark.parametrize("model", [FIVE_BILLION_ROWS, LARGE_ARENA], ids=["five_billion_rows", "large_arena"])
def test_the_tpu_compiler_accepts_sizes_past_32_bits(model):
    compile_in_little_memory(model, "v5p:2x2x2")
    assert max(state_elements()) > 2**32
    check_in_place()


# Large tables, and few ids so that it compiles quickly. The TPU compiler copies a table of width 64 that is not packed.
LARGE_TABLES = edited(
    CLICKS,
    {
        "batch": 64,
        "inputs.user": tensor("int32", 1),
        "tables.items": {"rows": 16_000_000, "dim": 64, "sharding": "row"},
        "tables.users": {"rows": 8_000_000, "dim": 128, "sharding": "column"},
        "nodes.1.inputs": ["features"],
        "nodes.3": node("user_row", "embedding_bag", "user", table="users", combiner="mean"),
        "nodes.4": node("features", "concat", "pooled", "user_row", axis=1),
        "optimizer.type": "adagrad",
    },
)


@pytest.mark.parametrize("cluster", ["v4:2x2x2", "v5e:2x4", "v5p:2x2x2", "v6e:2x4"])
def test_the_tpu_compiler_updates_tables_in_place(cluster):
    compile_in_little_memory(LARGE_TABLES, cluster)
    shard_bytes = 16_000_000 * 64 * 4 // 8
    for name, program in check_in_place().items():
        assert program["temporary_bytes"] < shard_bytes / 50, name
        assert 2 * shard_bytes <= program["compiler_bytes"] <= program["predicted_bytes"] + SLACK_BYTES, name
        assert program["predicted_bytes"] <= 1.25 * program["compiler_bytes"], name


# Wide&Deep has a batch of 128,000, and large batches take the compiler minutes.
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.full if name == "wide_and_deep" else []) for name in RECOMMENDERS]
)
def test_the_tpu_compiler_accepts_each_recommender(name):
    write_json("model.json", example(name))
    succeed("compile model.json --cluster v5e:2x4 -o out")
    report = succeed("check out", libtpu=True)
    assert "TPU compiler" in report["compiler"]
    assert set(report["programs"]) == {"init", "train", "predict"}
    assert report["programs"]["train"]["aliased_bytes"] >= 4 * sum(state_elements())
    for program in report["programs"].values():
        assert 0 < program["compiler_bytes"] <= report["capacity_bytes"]


def test_check_fails_where_the_tpu_compiler_runs_out_of_memory():
    write_json("model.json", edited(CLICKS, {"tables.items.rows": 300_000_000, "tables.items.dim": 128}))
    succeed("compile model.json --cluster v5e:2x4 --memory 40GiB --mode predict -o out")
    fail("check out", "predict.mlir", "15.75", kind="check_failed", libtpu=True)


def test_a_tpu_plan_does_not_train_without_a_tpu():
    if any(Path("/dev").glob("accel[0-9]*")) or any(Path("/dev/vfio").glob("[0-9]*")):
        pytest.skip("this machine may have a TPU")
    write_json("model.json", CLICKS)
    fail("train model.json", "no TPU", "--backend cpu", kind="missing_backend", libtpu=True)
