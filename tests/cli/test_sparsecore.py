"""`--sparsecore`: what the search puts there, what it says of the rest, and that results stay the same."""

from pathlib import Path

import numpy as np
import pytest
from browser import ENGINE, launch, visits
from command import fail, run, succeed, train
from files import assert_all_close, assert_close, read_json, write_arrays, write_json
from models import edited, example, node, tensor
from plans import all_but_the_plan, assert_verifies, compile_with, placements, step_seconds

browser = pytest.fixture(launch, scope="module", name="browser", params=[ENGINE])
visit = pytest.fixture(visits, name="visit")

CAVEAT = "not yet run on hardware"
FLAGS = "--cluster v6e:2x2 --sparsecore"
PIN = {"exchange": "sparsecore"}
MODEL = {
    "format": 1,
    "batch": 64,
    "inputs": {"ids": tensor("int32", 20), "others": tensor("int32", 2), "label": tensor("float32", 1)},
    "tables": {"items": {"rows": 3000, "dim": 12}, "tags": {"rows": 50, "dim": 4}},
    "nodes": [
        node("bag", "embedding_bag", "ids", table="items", combiner="mean"),
        node("best", "embedding_bag", "others", table="tags", combiner="max"),
        node("all", "concat", "bag", "best", axis=1),
        node("logit", "linear", "all", units=1),
        node("loss", "bce_with_logits", "logit", "label"),
    ],
    "outputs": ["logit"],
    "loss": "loss",
    "optimizer": {"type": "adagrad", "learning_rate": 0.1},
}
PINNED = edited(MODEL, {"tables.items.sharding": PIN})
MLPERF = edited(example("mlperf_dlrm_dcnv2"), {"optimizer.type": "adagrad"})


def exchanges(plan):
    return {name: each if each == "replicated" else each["exchange"] for name, each in placements(plan).items()}


def samples(ids):
    random = np.random.default_rng(0)
    others, label = random.integers(0, 50, (len(ids), 2), np.int32), random.integers(0, 2, (len(ids), 1))
    return {"ids": ids, "others": others, "label": label.astype(np.float32)}


@pytest.mark.parametrize("cluster", ["v5p:2x2x2", "v6e:2x4"])
def test_the_search_uses_it_only_on_request_and_gains_by_it(cluster):
    write_json("model.json", MLPERF)
    without = compile_with(f"--cluster {cluster}", "without")
    plan = compile_with(f"--cluster {cluster} --sparsecore", "out")
    assert "sparsecore" not in Path("without/plan.json").read_text()
    assert exchanges(plan)["table_20"] == "sparsecore"
    assert plan["report"]["predicted"]["lower_bound_seconds"] <= step_seconds(plan) < step_seconds(without)


def test_it_is_marked_wherever_it_shows(visit):
    write_json("model.json", PINNED)
    assert compile_with(FLAGS, "out")["report"]["sparsecore"] == CAVEAT
    write_json("plain.json", MODEL)
    succeed("compile plain.json --cluster v6e:2x2 -o plain")
    for line in (f"compile model.json {FLAGS}", "explain out", "explain out items", "diff plain out", "compile --help"):
        assert CAVEAT in run(line).stdout, line
    assert CAVEAT in run("fit model.json --chip v6e --sparsecore").stdout
    assert succeed("fit model.json --chip v6e --sparsecore")["chips"]["v6e"]["slices"][0]["sparsecore"] == CAVEAT
    assert succeed("explain out")["sparsecore"] == CAVEAT
    assert CAVEAT in run("diff out out").stdout
    changes = succeed("diff plain out")
    assert (changes["before"].get("sparsecore"), changes["after"]["sparsecore"]) == (None, CAVEAT)
    for file in ("manifest.json", "devices/0.json", "train.mlir", "predict.mlir"):
        assert CAVEAT in Path("out", file).read_text(), file
        assert CAVEAT not in Path("plain", file).read_text(), file
    assert "it has no SparseCore" in run("fit plain.json --chip v5e --sparsecore").stdout
    tab = visit("out")
    assert CAVEAT in tab.figure("sparsecore")
    assert CAVEAT in tab.text("tables")


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"nodes.0.combiner": "max"}, "max"),
        ({"nodes.0.max_norm": 1}, "max_norm"),
        ({"optimizer.type": "rowwise_adagrad"}, "rowwise_adagrad"),
        ({"optimizer.type": "adam", "optimizer.lazy": False}, "not lazy"),
        ({"optimizer.type": "adam", "optimizer.epsilon_after_correction": True}, "epsilon_after_correction"),
        ({"optimizer.type": "adagrad", "optimizer.learning_rate_decay": 0.1}, "learning_rate_decay"),
        ({"tables.items.precision": "bfloat16"}, "float32"),
        ({"tables.items.quantization": {"buckets": 7, "lower": -1, "upper": 1}}, "quantized"),
        ({"tables.items.rows": 7}, "8 cores"),
        ({"nodes.0.inputs": ["twice"], "nodes.5": node("twice", "add", "ids", "ids")}, "computes"),
    ],
)
def test_what_it_cannot_do_exactly_stays_on_the_ordinary_path(changes, reason):
    write_json("model.json", edited(MODEL, changes))
    assert exchanges(compile_with(FLAGS, "out"))["items"] != "sparsecore"
    assert "No table is on SparseCore" in run(f"compile model.json {FLAGS}").stdout
    said = succeed("explain out")["tables"]["items"]["not_on_sparsecore"]
    assert reason in said
    assert said in run("explain out").stdout
    assert {"what": "sparsecore", "reason": said} in succeed("explain out items")["illegal"]
    write_json("model.json", edited(PINNED, changes))
    fail(f"compile model.json {FLAGS}", said, place="items")


def test_a_request_that_cannot_be_met_says_why():
    write_json("model.json", MODEL)
    fail("compile model.json --cluster v5e:2x4 --sparsecore", "v5e has no SparseCore", "v5p", place="--sparsecore")
    fail("compile model.json --cluster v6e:2x3 --sparsecore", "12 SparseCores", "power of two", place="--sparsecore")
    write_json("model.json", PINNED)
    fail("compile model.json --cluster v6e:2x2", "give --sparsecore", place="items")
    fail("fit model.json", "give --sparsecore", place="items")
    write_json("model.json", edited(PINNED, {"tables.items.sharding.row_parts": 4}))
    fail(f"compile model.json {FLAGS}", "each of the 8 cores", place="items")


def test_its_plan_compiles_to_the_same_folder_again():
    write_json("model.json", PINNED)
    compile_with(FLAGS, "out")
    compile_with("--plan out/plan.json", "again")
    assert all_but_the_plan("again") == all_but_the_plan("out")
    assert read_json("out/devices/1.json")["tables"][1]["rows"] == [3, 3000, 8]


def test_cpu_devices_verify_it_through_portable_calls():
    write_json("model.json", PINNED)
    compile_with(FLAGS, "out")
    assert "SparseDenseMatmul" in Path("out/train.mlir").read_text()
    assert_verifies("out")
    assert "portable" in succeed("check out --backend cpu")["compiler"]
    Path("out/train.mlir").write_text(Path("out/train.mlir").read_text().replace("subtract", "add"))
    fail("verify out", "changed since it was compiled", place="train.mlir")


def test_a_checkpoint_moves_between_it_and_any_other_plan():
    # The later batches have one owner, and so overflow.
    ids = np.random.default_rng(0).integers(-1, 3001, (256, 20), np.int32)
    ids[128:] = ids[128:] // 8 * 8 % 3000
    write_arrays("data.safetensors", samples(ids))
    write_json("plain.json", MODEL)
    write_json("model.json", PINNED)
    succeed("compile plain.json --cluster cpu:3 -o plain")
    compile_with(FLAGS, "out")
    expected, weights = train("plain --data data.safetensors --allow-out-of-range")

    losses, reports = [], []
    for folder, steps in (("out", 1), ("plain", 2), ("out", 4)):
        line = (
            f"{folder} --backend cpu --data data.safetensors --allow-out-of-range --steps {steps} --save run --resume"
        )
        reports.append(succeed(f"train {line}"))
        losses += reports[-1]["losses"]
    assert reports[0]["most_rounds"] < reports[2]["most_rounds"]
    assert "portable" in reports[0]["ran_on"]
    assert_close(losses, expected["losses"])
    assert_all_close(train("plain --init run --steps 0", "loaded.safetensors")[1], weights)


@pytest.mark.parametrize("combiner", ["mean", "sqrtn"])
def test_weights_that_underflow_give_what_they_give_elsewhere(combiner):
    changes = {"inputs.w": tensor("float32", 20), "nodes.0.inputs": ["ids", "w"], "nodes.0.combiner": combiner}
    write_json("plain.json", edited(MODEL, changes))
    write_json("model.json", edited(PINNED, changes))
    weights = np.tile(np.float32([[1e-20], [1e-25], [1e-40], [1]]), (16, 20))
    write_arrays("data.safetensors", samples(np.arange(64 * 20, dtype=np.int32).reshape(64, 20)) | {"w": weights})
    _, expected = train("plain.json --cluster cpu:1 --data data.safetensors")
    assert_all_close(train(f"model.json {FLAGS} --backend cpu --data data.safetensors")[1], expected)


def test_a_run_says_when_it_needs_a_larger_program():
    changes = {"batch": 256, "tables.items.rows": 400_000, "inputs.ids.stats": {"mean_length": 1, "zipf": 3}}
    write_json("model.json", edited(PINNED, changes))
    write_arrays("data.safetensors", samples(np.arange(512 * 20, dtype=np.int32).reshape(512, 20) * 8))
    result = run(f"train model.json {FLAGS} --backend cpu --data data.safetensors --save weights.safetensors")
    assert result.status == 0
    assert result.stderr.count("a program with higher ones") == 1
    line = f"predict model.json {FLAGS} --backend cpu --data data.safetensors --init weights.safetensors -o scores.csv"
    assert "portable" in succeed(line)["ran_on"]


def test_its_step_can_be_profiled():
    write_json("model.json", PINNED)
    compile_with(FLAGS, "out")
    assert succeed("train out --backend cpu --steps 2 --profile")["steps"] == 2


def assert_the_tpu_compiler_agrees(model, cluster):
    write_json("model.json", model)
    assert "sparsecore" in exchanges(compile_with(f"--cluster {cluster} --sparsecore", "out")).values()
    return succeed("check out", libtpu=True)["programs"]["train"]


@pytest.mark.full
@pytest.mark.parametrize("cluster", ["v5p:2x2x2", "v6e:2x4"])
def test_the_tpu_compiler_accepts_mlperf_in_the_predicted_memory(cluster):
    program = assert_the_tpu_compiler_agrees(MLPERF, cluster)
    assert program["compiler_bytes"] == pytest.approx(program["predicted_bytes"], rel=0.1)


@pytest.mark.full
@pytest.mark.parametrize("cluster", ["v5p:2x2x2", "v6e:2x4", "tpu7x:2x2x1"])
@pytest.mark.parametrize(
    "optimizer",
    [
        {"type": "sgd"},
        {"type": "adagrad"},
        {"type": "adam", "lazy": True},
        {"type": "ftrl"},
        {"type": "adagrad_momentum", "momentum": 0.9},
    ],
    ids=lambda optimizer: optimizer["type"],
)
def test_the_tpu_compiler_accepts_each_optimizer(optimizer, cluster):
    changes = {"batch": 1024, "tables.items.rows": 10**8, "optimizer": optimizer | {"learning_rate": 0.1}}
    program = assert_the_tpu_compiler_agrees(edited(PINNED, changes), cluster)
    assert program["compiler_bytes"] == pytest.approx(program["predicted_bytes"], rel=0.1)
