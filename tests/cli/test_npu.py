"""Programs for chips whose compilers refuse parts of StableHLO, and `check`'s lint."""

from pathlib import Path

import numpy as np
import pytest
from command import fail, run, succeed, train
from files import EXAMPLES, assert_all_close, write_arrays, write_json
from models import CLICKS, SHOP, click_data, edited, node

# Each takes seconds to plan.
LARGE = ("nvidia_colossal", "nvidia_jumbo", "hugectr_180_tables", "hugectr_510_tables", "many_tables")
DEVICES = {
    "nvidia_colossal": 1024,
    "nvidia_jumbo": 128,
    "nvidia_medium": 16,
    "hugectr_180_tables": 64,
    "hugectr_510_tables": 64,
}
WIDE = edited(CLICKS, {"inputs.ids.dtype": "int64"})


@pytest.mark.parametrize("chip", ["trainium2", pytest.param("ascend910b", marks=pytest.mark.full)])
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(path.stem, marks=[pytest.mark.full] * (path.stem in LARGE))
        for path in sorted(EXAMPLES.glob("*.json"))
    ],
)
def test_every_example_passes_the_lint(name, chip):
    # A Trainium has four devices.
    devices = DEVICES[name] * (4 if chip == "trainium2" else 1) if name in DEVICES else 8
    report = succeed(f"check '{EXAMPLES / name}.json' --cluster {chip}:{devices}")
    assert (report["linted"], report["compiler"]) == (True, None)
    assert [program["refused_ops"] for program in report["programs"].values()] == [[], [], []]


def test_a_program_with_forbidden_ops_fails_the_lint():
    # The addresses of so many rows take two keys to sort.
    huge = {"rows": 2 * 10**9, "dim": 1}
    write_json("model.json", edited(SHOP, {"tables.user_id": huge, "tables.city": huge}))
    for chip in ("trainium2", "ascend910b", "h100"):
        succeed(f"compile model.json --cluster {chip}:4 --strategy row_wise -o {chip}")
    assert "This is a lint, and not the vendor's compiler" in run("check trainium2").stdout

    text = Path("h100/train.mlir").read_text()
    Path("trainium2/train.mlir").write_text(text)
    result = run("check trainium2 --json")
    assert result.status == 1
    for refusal in ("run_time_loops", "integer_reductions", "integer_scatters", "sorts", "indices_out_of_bounds"):
        assert f"trainium2 refuses {refusal}" in result.stdout
    Path("ascend910b/train.mlir").write_text(text)
    assert "ascend910b refuses sort_comparators" in run("check ascend910b --json").stdout
    line, op = result.stderr.split("train.mlir: line ")[1].split(",")[0].split(": ")
    assert f"stablehlo.{op[1:]}" in text.splitlines()[int(line) - 1]


def test_the_lint_does_not_pass_what_it_cannot_judge():
    write_json("model.json", CLICKS)
    succeed("compile model.json --cluster trainium2:4 -o out")
    text = Path("out/train.mlir").read_text()
    for damaged, message in (
        ("", "not a whole program"),
        (text[: len(text) // 2], "not a whole program"),
        (text.replace("stablehlo.multiply", "stablehlo.custom_call"), "another chip's kernels"),
    ):
        Path("out/train.mlir").write_text(damaged)
        result = run("check out")
        assert result.status == 1
        assert message in result.stderr


@pytest.mark.parametrize("key", ["hash", "modulo"])
def test_a_source_whose_values_would_wrap_around_is_refused(key):
    def write(count):
        inputs = {"x": {"dtype": "int64", "shape": ["batch", 1], "source": {"column": "x", key: count}}}
        nodes = [node("y", "cast", "x", dtype="float32")]
        write_json("model.json", {"format": 1, "batch": 2, "inputs": inputs, "nodes": nodes, "outputs": ["y"]})

    write(2**31)
    succeed("compile model.json --cluster trainium2:2 -o out")
    write(2**31 + 1)
    fail("compile model.json --cluster trainium2:2", '"x"', "smaller hash or modulo")


def test_a_named_back_end_compiles_as_well():
    write_json("model.json", CLICKS)
    report = succeed("check model.json --cluster trainium2:2 --backend cpu")
    assert report["linted"]
    assert report["programs"]["train"]["compiler_bytes"] > 0


def test_a_profile_lists_what_is_refused():
    write_json("model.json", CLICKS)
    write_json("mine.json", {"format": 1, "base": "h100", "refuses": ["integer_scatters"]})
    assert succeed("check model.json --cluster mine.json:2")["linted"]
    write_json("mine.json", {"format": 1, "base": "h100", "refuses": ["loops"]})
    fail("check model.json --cluster mine.json:2", "refuses[0]", "run_time_loops", place="mine.json")


def test_int64_ids_travel_as_32_bits_and_none_wraps_around():
    write_json("model.json", WIDE)
    data = click_data()
    data["ids"] = data["ids"].astype(np.int64)
    data["ids"][3, 1] = 2**32 + 1
    write_arrays("data.safetensors", data)
    flags = "model.json --data data.safetensors --backend cpu --cluster"
    assert succeed("check model.json --cluster trainium2:2")["linted"]
    fail(f"train {flags} trainium2:2", "4294967297", "--allow-out-of-range")
    (report, weights), (_, expected) = (train(f"{flags} {on} --allow-out-of-range") for on in ("trainium2:2", "cpu:1"))
    assert report["out_of_range"] == 1
    assert_all_close(weights, expected)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nodes.3": node("next", "add", "ids", "ids"), "nodes.0.inputs": ["next"]}, '"next" computes with them'),
        ({"tables.items.rows": 2**31}, "at most 2,147,483,647"),
        ({"outputs": ["ids"]}, "cast it to int32"),
        ({"tables.items.precision": "bfloat16"}, "keep it in float32"),
    ],
)
def test_what_has_no_form_is_refused_with_a_way_out(changes, message):
    write_json("model.json", edited(WIDE, changes))
    fail("compile model.json --cluster trainium2:8", "trainium2", message)


@pytest.mark.full
def test_calibrate_needs_no_run_time_loop():
    write_json("mine.json", {"format": 1, "base": "cpu", "refuses": ["run_time_loops"]})
    profile = succeed("calibrate --cluster mine.json:2")["profile"]
    assert profile["estimates"] == ["memory_gib", "host_memory_gib", "host_link_bandwidth"]
    assert profile["refuses"] == ["run_time_loops"]


def test_a_plan_from_when_a_device_was_a_whole_chip_keeps_its_devices():
    write_json("model.json", CLICKS)
    placement = {"row_parts": 1, "column_parts": 1, "devices": [3], "exchange": "pool"}
    old = {"format": 1, "cluster": "trainium2:2x2", "mesh": [["data", 4]], "tables": {"items": {"sharding": placement}}}
    write_json(
        "plan.json", old | {"mode": "train", "tensors": {"logit.weight": [None, None], "logit.bias": [None]}, "ops": {}}
    )
    assert len(succeed("compile model.json --plan plan.json -o out")["devices"]) == 4
    assert succeed("verify out")["steps"] == 3
    assert len(succeed("compile model.json --cluster trainium2:2x2")["devices"]) == 16
