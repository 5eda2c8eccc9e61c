"""What a table of values cannot show of an op: NaN and infinity, gradients at kinks, noise, and the samples' places."""

import math

import numpy as np
import pytest
from command import fail, predict, train
from files import assert_all_close, assert_close, write_arrays, write_json
from large import LEAST_CACHE, write_visits
from models import SGD, inputs_for, node
from plans import write_hints
from scipy.special import softmax

RUN = "model.json --data data.safetensors --init weights.safetensors"


def write_model(data, nodes, batch, **keys):
    write_json("model.json", {"format": 1, "batch": batch, "inputs": inputs_for(data), "nodes": nodes} | keys)
    write_arrays("data.safetensors", data)
    write_arrays("weights.safetensors", {})


def test_nan_and_infinity():
    random = np.random.default_rng(0)
    above, below = np.float32(random.integers(-1, 2, (9, 24))), np.float32(random.random((9, 24)) < 0.5)
    above[0], below[0] = -1, 0
    above[1], below[1] = 0, 0
    above[2, 1:], below[2, 1:] = -1, 0
    data = {"above": above, "below": below, "at": random.integers(0, 24, (9, 5), np.int32)}
    with np.errstate(all="ignore"):
        x = above / below
    rank = np.nan_to_num(x, nan=3, posinf=2, neginf=-2)
    cases = [
        (node("largest", "argmax", "x"), rank.argmax(1)),
        (node("up", "argsort", "x"), np.argsort(rank, kind="stable")),
        (node("down", "argsort", "x", descending=True), np.argsort(-rank, kind="stable")),
        (node("bottom", "argsort", "x", k=3), np.argsort(rank, kind="stable")[:, :3]),
        (node("top", "argsort", "x", k=3, descending=True), np.argsort(-rank, kind="stable")[:, :3]),
        (node("taken", "take_along_axis", "x", "at", axis=1), np.take_along_axis(x, data["at"], 1)),
        (node("flags", "take_along_axis", "is_nan", "at", axis=1), np.take_along_axis(np.isnan(x), data["at"], 1)),
        (node("count", "cumsum", "is_nan"), np.isnan(x).cumsum(1)),
        (node("most", "reduce_max", "x", axes=[1]), x.max(1)),
        (node("least", "reduce_min", "x", axes=[1]), x.min(1)),
        (node("larger", "maximum", "x", 0.5), np.maximum(x, 0.5)),
        (node("rectified", "relu", "x"), np.maximum(x, 0)),
        (node("clipped", "clip", "x", min=-0.5, max=2), np.clip(x, -0.5, 2)),
    ]
    nodes = [node("x", "div", "above", "below"), node("is_nan", "not_equal", "x", "x")]
    expected = {entry["name"]: result for entry, result in cases}
    # `predict` refuses results that are not finite.
    for name in ["taken", "most", "least", "larger", "rectified", "clipped"]:
        nodes += [node(f"{name}.nan", "not_equal", name, name), node(f"{name}.high", "greater", name, 0.5)]
        values = expected.pop(name)
        expected |= {f"{name}.nan": np.isnan(values), f"{name}.high": values > 0.5}
    write_model(data, nodes + [entry for entry, _ in cases], 10, outputs=list(expected))
    np.testing.assert_equal(predict(f"{RUN} --cluster cpu:2"), expected)


def test_gradients_at_bounds_and_zeros():
    start = {"c": [-2, -1, 0, 1, 2], "f": [[2, 0, 3], [0, 0, 5]], "p": [0, 0, 1, 1], "e": [0, 1e-20, 0.5, 1e20]}
    nodes = [
        *(node(name, "parameter", shape=list(np.shape(values))) for name, values in start.items()),
        node("labels", "constant", value=[0, 1, 0, 1]),
        node("clipped", "clip", "c", min=-1, max=1),
        node("products", "reduce_prod", "f", axes=[1]),
        node("errors", "erf", "e"),
        *(node(f"{name}.sum", "reduce_sum", name) for name in ["clipped", "products", "errors"]),
        node("entropy", "bce", "p", "labels"),
        node("unit", "reduce_mean", "x"),
    ]
    loss = {"clipped.sum": 1, "products.sum": 1, "errors.sum": 1, "entropy": 4, "unit": 1}
    write_model({"x": np.zeros(1, np.float32)}, nodes, 1, loss=loss, optimizer=SGD | {"learning_rate": 1})
    write_arrays("weights.safetensors", {name: np.float32(values) for name, values in start.items()})
    report, saved = train(f"{RUN} --cluster cpu:1")
    assert_close(report["losses"][0], 200 + math.erf(0.5) + 1)
    slopes = 2 / math.sqrt(math.pi) * np.exp(-np.square(start["e"]))
    gradients = {"c": [0, 1, 1, 1, 0], "f": [[0, 6, 0], [0, 0, 0]], "p": [1, 0, 0, -1], "e": slopes}
    assert_all_close(saved, {name: np.subtract(start[name], gradients[name]) for name in start})


def test_noise_has_its_distribution_under_any_plan():
    nodes = [
        node("uniform", "random", shape=["batch", 500]),
        node("other", "random", shape=["batch", 500]),
        node("normal", "random", shape=["batch", 500], distribution="normal"),
    ]
    write_model({"x": np.zeros(20, np.float32)}, nodes, 20, outputs=["x", "uniform", "other", "normal"])
    noise = predict(f"{RUN} --cluster cpu:1")
    assert_all_close(predict(f"{RUN} --cluster cpu:3"), noise)
    uniform, other, normal = (noise[name].ravel() for name in ["uniform", "other", "normal"])
    assert 0 < uniform.min() < uniform.max() < 1
    moments = [uniform.mean(), 12 * uniform.var(), normal.mean(), normal.var(), np.corrcoef(uniform, other)[0, 1]]
    np.testing.assert_allclose(moments, [0.5, 1, 0, 1, 0], atol=0.05)


@pytest.mark.parametrize("parts", [1, 2])
def test_the_samples_places_in_a_full_and_a_partial_batch(parts):
    x = np.float32(np.random.default_rng(0).normal(size=(18, 3)))
    nodes = [
        node("places", "sample_numbers"),
        node("count", "sample_count"),
        node("labels", "reshape", "places", shape=["batch", 1]),
        node("y", "linear", "x", units=3, bias=False),
        node("logits", "einsum", "y", "x", equation="bd,cd->bc"),
        node("logs", "log_softmax", "logits"),
        node("own", "take_along_axis", "logs", "labels", axis=1),
        node("matched", "reduce_mean", "own"),
        # Nothing here pairs samples, so it runs in the loop over micro-batches.
        node("z", "linear", "x", units=1, bias=False),
        node("weighed", "mul", "z", "labels"),
        node("scaled", "div", "weighed", "count"),
        node("placed", "reduce_sum", "scaled"),
    ]
    write_model({"x": x}, nodes, 11, loss={"matched": -1, "placed": 1}, optimizer=SGD)
    weights = {"y.weight": np.eye(3, dtype=np.float32), "z.weight": np.ones((3, 1), np.float32)}
    write_arrays("weights.safetensors", weights)
    write_hints({"micro_batches": parts})
    _, saved = train(f"{RUN} --cluster cpu:3 --hints hints.json")
    for batch in np.split(np.float64(x), [11]):
        errors = softmax(batch @ weights["y.weight"] @ batch.T, axis=1) - np.eye(len(batch))
        gradients = {"y.weight": batch.T @ errors @ batch, "z.weight": batch.T @ np.arange(len(batch))[:, None]}
        weights = {name: weights[name] - SGD["learning_rate"] * gradients[name] / len(batch) for name in weights}
    assert_all_close(saved, weights)


def test_a_padding_row_is_read_and_never_touched_even_in_host_memory():
    random = np.random.default_rng(0)
    ids = random.choice(np.int32([-1, 1, 2, 99, 99]), (7, 3))
    data = {"ids": ids, "gains": np.float32(random.uniform(1, 2, (7, 3)))}
    nodes = [
        node("rows", "embedding", "ids", table="items", padding_idx=99),
        node("scaled", "embedding", "ids", "gains", table="items", padding_idx=-1),
        node("bag", "embedding_bag", "ids", table="items", combiner="mean", padding_idx=99),
        *(node(f"{name}.sum", "reduce_sum", name) for name in ["rows", "scaled", "bag"]),
    ]
    write_model(
        data,
        nodes,
        8,
        tables={"items": {"rows": 100, "dim": 2, "sharding": LEAST_CACHE}},
        outputs=["rows", "scaled", "bag"],
        loss={"rows.sum": 1, "scaled.sum": 1, "bag.sum": 1},
        optimizer=SGD | {"weight_decay": 0.5},
    )
    table = np.float32(random.uniform(1, 2, (100, 2)))
    write_arrays("weights.safetensors", {"items": table})
    given = f"{RUN} --cluster cpu:2"
    rows, counts = table[ids] * (ids >= 0)[..., None], (ids == 1) | (ids == 2)
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    expected = {"rows": rows, "scaled": rows * data["gains"][..., None], "bag": (rows * shares[..., None]).sum(1)}
    assert_all_close(predict(given), expected)
    for row in [1, 2]:
        table[row] -= SGD["learning_rate"] * ((1 + data["gains"] + shares)[ids == row].sum() + 0.5 * table[row])
    assert_close(train(given)[1]["items"], table)
    write_arrays("data.safetensors", data | {"ids": ids + 1})
    fail(f"train {given}", "the id 100 is out of range", place='"ids"')


def test_a_keyed_table_has_no_padding_row():
    write_visits({"nodes.1.padding_idx": 0})
    fail("compile model.json --cluster cpu:1 -o out", "keyed table", "pad with -1", place='"who"')
