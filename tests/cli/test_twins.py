"""Each example architecture against its twin in JAX (twins/), from the same weights and on the same batches."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from command import TIMEOUT_SECONDS, predict, succeed, train
from files import ROOT, read_arrays, write_arrays, write_json
from models import edited, example

pytestmark = pytest.mark.full

JAX_PYTHON = ROOT / ".deps/benchmark/bin/python"
MODELS = ["dlrm", "dcn_v2", "deepfm", "wide_and_deep", "two_tower", "din", "dien", "mmoe", "transformer"]
# Their twins hold all scores at once, so they get fewer items and samples. Ids may swap within rounding, so scores
# are compared. Adam's usual ε would let rounding decide the step of a weight whose gradient is near 0.
NEXT_ITEM = ["sasrec", "gru4rec", "hstu"]
FOR_NEXT_ITEM = {"tables.items.rows": 2_000, "batch": 32, "outputs": ["best:0"], "optimizer.epsilon": 1e-4}
LARGEST_BATCH = 1024  # Only Wide&Deep's is larger, at 128,000.
TOLERANCE = 1e-5
# Three steps move some tensors by less than TOLERANCE, so each must also agree within this share of its largest change.
SHARE_OF_CHANGE = 1e-3
# From an accumulator of 0, a first step follows the gradient's sign alone, which rounding decides where that is near 0.
# So these optimizers start from another, as the twins' do.
ACCUMULATORS = {
    "dlrm": {"tables.table{i}.optimizer": 1e-8},
    "dcn_v2": {"tables.table{i}.optimizer": 1e-7, "optimizer": 0.1},
    "deepfm": {"optimizer": 1e-5},
    "wide_and_deep": {"tables.wide.optimizer": 1, "optimizer": 0.1},
    "two_tower": {"optimizer": 1e-5},
    "din": {"optimizer": 1e-5},
    "dien": {"optimizer": 1e-5},
    "mmoe": {"optimizer": 1e-5, "parameter_groups.0.optimizer": 1e-5},
}


def random_ids(random, shape, rows):
    """Half are among a few popular ones, which then repeat within a batch and from step to step."""
    popular = rows - 1 - 37 * random.integers(20, size=shape)
    return np.where(random.random(shape) < 0.5, popular, random.integers(rows, size=shape)).astype(np.int32)


def random_input(random, name, shape, model):
    if name in ("clicked", "label"):
        return random.random(shape) < 0.3
    if name == "chance":
        return random.uniform(0.001, 0.05, shape)
    if name in ("values", "weights"):
        return random.uniform(0.5, 1.5, shape) * (random.random(shape) < 0.9)
    if name in ("dense", "minutes"):
        return random.normal(0.5, 1, shape)
    ids = random_ids(random, shape, min(table["rows"] for table in model["tables"].values()))
    if name in ("history", "next"):  # From empty to full.
        ids[np.arange(shape[1]) >= random.integers(shape[1] + 1, size=(shape[0], 1))] = -1
    return ids


def random_data(random, model, samples):
    return {
        name.format(i=i): random_input(random, name, (samples, *tensor["shape"][1:]), model).astype(tensor["dtype"])
        for name, tensor in model["inputs"].items()
        for i in range(tensor.get("count", 1))
    }


def unsettled(random, array):
    """A parameter that starts as a constant would hide mistakes: a weight of 1 or an alpha of 0 could be left out."""
    return array + random.uniform(-0.1, 0.1, array.shape).astype(np.float32) if np.ptp(array) == 0 else array


@dataclass
class Run:
    losses: np.ndarray
    state: dict
    outputs: dict


@dataclass
class Twin:
    model: dict
    folder: Path
    start: dict
    run: Run


def run_twin(name, folder):
    """Draws weights, two and a half batches to train on and others to predict, and gives them to the twin."""
    if not JAX_PYTHON.exists():
        pytest.skip("JAX is not installed; run scripts/setup benchmark")
    random = np.random.default_rng(0)
    starts = {f"{place}.initial_accumulator": value for place, value in ACCUMULATORS.get(name, {}).items()}
    model = edited(example(name), starts | (FOR_NEXT_ITEM if name in NEXT_ITEM else {}))
    for declared in model["inputs"].values() if model.pop("vocabularies", None) else ():
        declared.pop("source", None)
    batch = model["batch"] = min(model["batch"], LARGEST_BATCH)
    write_json(folder / "model.json", model)
    _, start = train(f"{folder}/model.json --cluster cpu:1 --steps 0", save=folder / "start.safetensors")
    weights = {key: unsettled(random, start[key]) for key in sorted(start) if "/" not in key}
    write_arrays(folder / "start.safetensors", weights)
    write_arrays(folder / "drawn.safetensors", random_data(random, model, batch * 5 // 2 + 1))
    write_arrays(folder / "test.safetensors", random_data(random, model, batch + 7))

    subprocess.run(
        [JAX_PYTHON, "-m", "twins", name, str(batch), folder],
        cwd=Path(__file__).parent,
        env=os.environ | {"JAX_PLATFORMS": "cpu"},
        check=True,
        timeout=TIMEOUT_SECONDS,
    )
    # The twins' FTRL starts with a z of 0, where ours would take that from the weights.
    write_arrays(folder / "start.safetensors", weights | {key: start[key] for key in start if key.endswith("/z")})
    losses, state, outputs = (read_arrays(folder / f"twin_{x}.safetensors") for x in ("losses", "state", "outputs"))
    return Twin(model, folder, start | weights, Run(losses["losses"], state, outputs))


def run_ours(model, folder, devices):
    write_json("model.json", model)
    succeed(f"compile model.json --cluster cpu:{devices} -o out")
    report, state = train(f"out --init {folder}/start.safetensors --data {folder}/train.safetensors")
    outputs = predict(f"out --init saved.safetensors --data {folder}/test.safetensors")
    return Run(np.array(report["losses"]), state, outputs)


def largest_differences(ours, theirs):
    """By array: the largest absolute difference."""
    assert {name: array.shape for name, array in ours.items()} == {name: array.shape for name, array in theirs.items()}
    return {name: np.abs(ours[name] - array).max() for name, array in theirs.items()}


def assert_same(ours, twin):
    assert len(ours.losses) == 3
    np.testing.assert_allclose(ours.losses, twin.run.losses, rtol=0, atol=TOLERANCE, equal_nan=False)
    for name, difference in largest_differences(ours.outputs, twin.run.outputs).items():
        assert difference <= TOLERANCE, name
    changes = largest_differences(twin.start, twin.run.state)
    for name, difference in largest_differences(ours.state, twin.run.state).items():
        rounding = 3 * np.spacing(np.abs(twin.start[name]).max())
        assert difference <= min(TOLERANCE, SHARE_OF_CHANGE * changes[name] + rounding), name
        assert "/" in name or changes[name] > 10 * rounding, f"{name} hardly moved, so its gradient is not tested"


@pytest.fixture(scope="module")
def twin(request, tmp_path_factory):
    return run_twin(request.param, tmp_path_factory.mktemp(request.param))


@pytest.mark.parametrize("devices", [1, 3, 8])
@pytest.mark.parametrize("twin", MODELS + NEXT_ITEM, indirect=True)
def test_three_steps_match_the_twin(twin, devices):
    assert_same(run_ours(twin.model, twin.folder, devices), twin)


@pytest.mark.parametrize(
    ("name", "mistake"),
    [
        ("deepfm", {"seed": 1}),
        ("din", {"nodes.7.momentum": 0.11}),
        ("dcn_v2", {"tables.table{i}.optimizer.learning_rate": 0.0505}),
    ],
    ids=["other dropout masks", "other running statistics", "a rate 1% off"],
)
def test_a_slightly_different_model_does_not_match(name, mistake, tmp_path_factory):
    twin = run_twin(name, tmp_path_factory.mktemp(name))
    ours = run_ours(edited(twin.model, mistake), twin.folder, devices=3)
    with pytest.raises(AssertionError):
        assert_same(ours, twin)
