"""Dropout and batch statistics, which differ between training and prediction.

A training step shows a tensor as the gradient of a table that has a row for each sample.
"""

import numpy as np
import pytest
from command import predict, train
from files import assert_all_close, assert_close, write_arrays, write_json
from models import inputs_for, node

GRADIENT = {"type": "sgd", "learning_rate": 1}
GIVEN = "--init start.safetensors --data data.safetensors"


def prepare(x, nodes, shown, batch, weights=None, **settings):
    """Writes a model whose training leaves minus each tensor of `shown`, shaped like x, in a table of its name."""
    data = {"x": np.float32(x), "sample": np.arange(len(x), dtype=np.int32)}
    table = {"rows": len(x), "dim": x[0].size, "initializer": {"type": "constant", "value": 0}, "optimizer": GRADIENT}
    nodes = list(nodes)
    for name in shown:
        nodes += [
            node(f"{name}.probe", "embedding", "sample", table=name),
            node(f"{name}.flat", "reshape", name, shape=["batch", -1]),
            node(f"{name}.product", "mul", f"{name}.probe", f"{name}.flat"),
            node(f"{name}.loss", "reduce_sum", f"{name}.product"),
        ]
    model = {"format": 1, "batch": batch, "inputs": inputs_for(data), "tables": dict.fromkeys(shown, table)}
    loss = {f"{name}.loss": 1 for name in shown}
    write_json("model.json", model | {"nodes": nodes, "outputs": shown, "loss": loss, "optimizer": GRADIENT} | settings)
    write_arrays("data.safetensors", data)
    write_arrays("start.safetensors", {name: np.float32(array) for name, array in (weights or {}).items()})


CHANCES = {"a": 0.25, "b": 0.25, "most": 0.9, "none": 0, "all": 1}


def dropped(devices, seed=0, flags=GIVEN):
    """What each dropout makes of 2 batches of ones."""
    nodes = [node(name, "dropout", "x", p=p) for name, p in CHANCES.items()]
    prepare(np.ones((200, 100)), nodes, list(CHANCES), batch=100, seed=seed)
    return {name: -array for name, array in train(f"model.json --cluster cpu:{devices} {flags}")[1].items()}


def assert_independent(one, other):
    assert abs(np.corrcoef(one.ravel(), other.ravel())[0, 1]) < 4 / np.sqrt(one.size)


def test_dropout_drops_its_share_and_scales_the_rest():
    results = dropped(3)
    for name, p in CHANCES.items():
        kept = results[name] != 0
        assert kept.mean() == pytest.approx(1 - p, abs=4 * np.sqrt(p * (1 - p) / kept.size)), name
        assert_close(results[name] * (1 - p), kept, name)
    a = results["a"]
    assert_independent(a, results["b"])
    assert_independent(a[:100], a[100:])
    assert_independent(a[1:], a[:-1])
    assert_independent(a[:, 1:], a[:, :-1])
    predicted = predict(f"model.json --cluster cpu:3 {GIVEN}")
    assert_all_close(predicted, dict.fromkeys(CHANCES, np.ones((200, 100))))


def test_dropout_depends_on_the_seed_and_the_step_and_not_on_the_devices():
    on_one = dropped(1)
    assert_all_close(dropped(8), on_one)
    assert_independent(dropped(1, seed=1)["a"], on_one["a"])
    write_arrays("later.safetensors", {}, {"step": "1"})
    resumed = dropped(3, flags="--init later.safetensors --data data.safetensors --steps 1")
    assert_close(resumed["a"][:100], on_one["a"][100:])


def test_dropouts_gradient_has_the_same_mask():
    nodes = [
        node("rows", "embedding", "sample", table="ones"),
        node("dropped", "dropout", "rows"),
        node("square", "mul", "dropped", "dropped"),
        node("loss", "reduce_sum", "square"),
    ]
    tables = {"ones": {"rows": 20, "dim": 30, "initializer": {"type": "constant", "value": 1}}}
    prepare(np.ones((20, 1)), nodes, [], batch=20, tables=tables, loss="loss")
    report, saved = train(f"model.json --cluster cpu:3 {GIVEN}")
    # A kept element becomes 2, which adds 4 to the loss and has the gradient 8. Another mask would give fewer of those.
    assert set(saved["ones"].ravel()) == {1, -7}
    assert report["losses"] == [4 * np.sum(saved["ones"] == -7)]


RANDOM = np.random.default_rng(6)
BATCH = 5
X = np.float64(np.float32(RANDOM.normal(3, 2, (BATCH + 3, 2, 4))))
BATCHES = [X[:BATCH], X[BATCH:]]
WEIGHT, BIAS, MEAN, VARIANCE = np.float32(RANDOM.uniform(0.5, 2, (4, 4)))
STATISTICS = {"running_mean": MEAN, "running_var": VARIANCE}
STILL = {"type": "sgd", "learning_rate": 0}


def named(owner, arrays):
    return {f"{owner}.{name}": array for name, array in arrays.items()}


def by_batch(eps):
    return np.concatenate([(x - x.mean((0, 1))) / np.sqrt(x.var((0, 1)) + eps) for x in BATCHES])


def by_running(statistics, eps):
    return (X - statistics["running_mean"]) / np.sqrt(statistics["running_var"] + eps)


def running(momentum, mean=MEAN, variance=VARIANCE):
    for x in BATCHES:
        mean = (1 - momentum) * mean + momentum * x.mean((0, 1))
        variance = (1 - momentum) * variance + momentum * x.var((0, 1), ddof=1)
    return {"running_mean": mean, "running_var": variance}


def dice(normal):
    gate = 1 / (1 + np.exp(-normal))
    return gate * X + (1 - gate) * WEIGHT * X


@pytest.mark.parametrize("devices", [3, *(pytest.param(count, marks=pytest.mark.full) for count in (1, 8))])
def test_statistics_are_those_of_the_global_batch_and_then_the_running_ones(devices):
    nodes = [
        node("usual", "batch_norm", "x", optimizer=STILL),
        node("bare", "batch_norm", "x", affine=False, momentum=0.7, eps=0.5),
        node("frozen", "batch_norm", "x", frozen=True),
        node("dice", "dice", "x", optimizer=STILL),
    ]
    affine = {"weight": WEIGHT, "bias": BIAS}
    start = named("usual", affine | STATISTICS) | named("frozen", affine | STATISTICS)
    start |= named("dice", {"alpha": WEIGHT} | STATISTICS)
    prepare(X, nodes, [entry["name"] for entry in nodes], BATCH, start)
    usual, bare = running(0.1), running(0.7, 0, 1)

    _, saved = train(f"model.json --cluster cpu:{devices} {GIVEN}")
    in_training = {
        "usual": by_batch(1e-5) * WEIGHT + BIAS,
        "bare": by_batch(0.5),
        "frozen": by_running(STATISTICS, 1e-5) * WEIGHT + BIAS,
        "dice": dice(by_batch(1e-8)),
    }
    shown = {name: -array.reshape(len(X), -1) for name, array in in_training.items()}
    assert_all_close(saved, shown | start | named("usual", usual) | named("bare", bare) | named("dice", usual))

    in_prediction = {
        "usual": by_running(usual, 1e-5) * WEIGHT + BIAS,
        "bare": by_running(bare, 0.5),
        "frozen": in_training["frozen"],
        "dice": dice(by_running(usual, 1e-8)),
    }
    trained = "--init saved.safetensors --data data.safetensors"
    assert_all_close(predict(f"model.json --cluster cpu:{devices} {trained}"), in_prediction)


def test_a_batch_of_one_sample_has_no_variance():
    prepare(X[:1, 0], [node("normal", "batch_norm", "x", affine=False)], ["normal"], BATCH)
    expected = {"normal": np.zeros((1, 4)), "normal.running_mean": 0.1 * X[0, 0], "normal.running_var": np.full(4, 0.9)}
    assert_all_close(train(f"model.json --cluster cpu:3 {GIVEN}")[1], expected)


def test_shared_statistics_move_once_for_each_node():
    nodes = [node("first", "batch_norm", "x", affine=False), node("second", "batch_norm", "x", share="first")]
    prepare(X, nodes, ["first", "second"], BATCH, named("first", STATISTICS))
    _, saved = train(f"model.json --cluster cpu:3 {GIVEN}")
    shown = dict.fromkeys(["first", "second"], -by_batch(1e-5).reshape(len(X), -1))
    assert_all_close(saved, shown | named("first", running(1 - 0.9**2)))
