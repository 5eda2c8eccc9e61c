"""`train --eval`, against scikit-learn and NumPy on the predictions that the saved weights give."""

import json
from pathlib import Path

import numpy as np
import pytest
from command import fail, predict, run, succeed, train
from echo import write_csv, write_text
from files import assert_all_close, write_arrays, write_json
from models import CLICKS, SGD, click_data, click_outputs, click_training, click_weights, inputs_for, node
from scipy.special import expit, softmax
from sklearn import metrics

MODEL = "model.json --cluster cpu:3"
EVAL = "--data data.safetensors --eval held.safetensors"


def write_model(arrays, nodes, outputs, **keys):
    """The first 30 samples are for training, and the rest, which this returns, are held out."""
    model = {"format": 1, "batch": 16, "inputs": inputs_for(arrays), "nodes": nodes, "outputs": outputs}
    write_json("model.json", model | {"loss": "loss", "optimizer": SGD} | keys)
    held = {name: array[30:] for name, array in arrays.items()}
    write_arrays("data.safetensors", {name: array[:30] for name, array in arrays.items()})
    write_arrays("held.safetensors", held)
    return held


def judge(flags=""):
    """The metrics, and the outputs for the held-out samples."""
    report, _ = train(f"{MODEL} {EVAL} {flags}")
    outputs = predict(f"{MODEL} --init saved.safetensors --data held.safetensors")
    assert {len(output) for output in outputs.values()} == {report["eval_data"]["rows"]}
    return report["metrics"], {name: np.float64(output) for name, output in outputs.items()}


def binary_metrics(labels, logits, weights=None):
    labels, logits = labels.ravel(), logits.ravel()
    return {
        "auc": metrics.roc_auc_score(labels, logits, sample_weight=weights),
        "log_loss": metrics.log_loss(labels, expit(logits), sample_weight=weights),
        "calibration": np.average(expit(logits), weights=weights) / np.average(labels, weights=weights),
    }


def samples(count=131):
    random = np.random.default_rng(0)
    # Few different features, so that many scores are tied.
    x = np.float32(random.integers(-1, 2, (count, 3)))
    return {
        "x": x,
        "click": np.float32(x[:, :1] + random.normal(size=(count, 1)) > 0),
        "spend": np.float32(random.normal(size=(count, 1))),
        "kind": random.integers(0, 4, count, np.int32),
        "shares": np.float32(random.dirichlet([1] * 4, count)),
        "weight": np.float32(random.integers(0, 4, count)),
    }


@pytest.mark.parametrize("weight", [[], ["weight"]], ids=["plain", "weighted"])
def test_each_of_several_losses_is_judged(weight):
    nodes = [
        node("score", "linear", "x", units=1),
        node("logits", "linear", "x", units=4),
        node("clicks", "bce_with_logits", "score", "click", *weight),
        node("spent", "mse", "score", "spend", *weight),
        node("kinds", "softmax_cross_entropy", "logits", "kind", *weight),
        node("soft", "softmax_cross_entropy", "logits", "shares", *weight),
        node("unused", "mse", "score", "click"),
    ]
    loss = {"clicks": 1, "spent": 0.1, "kinds": 0.5, "soft": 2}
    held = write_model(samples(), nodes, ["score", "logits"], loss=loss)
    found, outputs = judge()
    weights = np.float64(held["weight"]) if weight else None
    score, chances = outputs["score"], softmax(outputs["logits"], axis=1)
    best = chances.argmax(axis=1)
    expected = {f"clicks.{name}": value for name, value in binary_metrics(held["click"], score, weights).items()} | {
        "spent.mse": metrics.mean_squared_error(held["spend"], score, sample_weight=weights),
        "spent.mae": metrics.mean_absolute_error(held["spend"], score, sample_weight=weights),
        "kinds.accuracy": metrics.accuracy_score(held["kind"], best, sample_weight=weights),
        "kinds.log_loss": metrics.log_loss(held["kind"], chances, sample_weight=weights),
        "soft.accuracy": np.average(held["shares"][np.arange(len(best)), best], weights=weights),
        "soft.log_loss": np.average(-(held["shares"] * np.log(chances)).sum(axis=1), weights=weights),
    }
    assert_all_close(found, expected)


def test_probabilities_are_judged_through_computed_labels_and_a_scaled_loss():
    nodes = [
        node("score", "linear", "x", units=1),
        node("chance", "sigmoid", "score"),
        node("column", "slice", "labels", index=":, 1:"),
        node("flat", "reshape", "column", shape=["batch"]),
        node("label", "cast", "flat", dtype="float32"),
        node("clicks", "bce", "chance", "label"),
        node("loss", "mul", "clicks", 0.5),
    ]
    arrays = samples()
    labels = np.int64(np.hstack([1 - arrays["click"], arrays["click"]]))
    held = write_model({"x": arrays["x"], "labels": labels}, nodes, ["score"])
    found, outputs = judge()
    assert_all_close(found, binary_metrics(held["labels"][:, 1], outputs["score"]))
    write_arrays("data.safetensors", held | {"labels": held["labels"] * 2})
    fail(f"train {MODEL} {EVAL}", "the label is 2, and bce takes 0 to 1")


def test_evaluation_predicts_and_leaves_training_alone():
    nodes = [
        node("wide", "linear", "x", units=8),
        node("normal", "batch_norm", "wide"),
        node("dropped", "dropout", "normal"),
        node("score", "linear", "dropped", units=1),
        node("loss", "bce_with_logits", "score", "click"),
    ]
    held = write_model(samples(), nodes, ["score"])
    alone, expected = train(f"{MODEL} --data data.safetensors --epochs 2 --shuffle")
    report, saved = train(f"{MODEL} {EVAL} --epochs 2 --shuffle --eval-every 1")
    assert report["losses"] == alone["losses"]
    np.testing.assert_equal(saved, expected)
    score = predict(f"{MODEL} --init saved.safetensors --data held.safetensors")["score"]
    assert_all_close(report["metrics"], binary_metrics(held["click"], np.float64(score)))


@pytest.mark.parametrize(("count", "ids"), [(500, []), (10_700, ["item"])], ids=["by_vector", "by_id_in_two_windows"])
def test_recall_where_a_query_depends_on_its_item(count, ids):
    random = np.random.default_rng(0)
    arrays = {"x": np.float32(random.normal(size=(count, 4))), "item": np.int32(random.zipf(1.3, count) % 300)}
    nodes = [
        node("plain", "linear", "x", units=4),
        node("hint", "embedding", "item", table="items"),
        node("query", "add", "plain", "hint"),
        node("vector", "embedding", "item", table="items"),
        node("loss", "in_batch_softmax", "query", "vector", *ids),
    ]
    held = write_model(arrays, nodes, ["query", "vector"], tables={"items": {"rows": 300, "dim": 4}}, batch=256)
    found, outputs = judge("--recall-at 1,7,50")
    ranks, candidates = [], []
    for start in range(0, len(held["item"]), 10_000):
        window = slice(start, start + 10_000)
        _, first, own = np.unique(held["item"][window], return_index=True, return_inverse=True)
        scores = outputs["query"][window] @ outputs["vector"][window][first].T
        ranks += list((scores > scores[np.arange(len(own)), own, None]).sum(axis=1))
        candidates += [len(first)] * len(own)
    expected = {f"held_out_recall@{k}": np.mean(np.array(ranks) < k) for k in (1, 7, 50)}
    assert found == pytest.approx(expected | {"candidates": np.mean(candidates)}, abs=1e-4)


def test_auc_of_more_scores_than_are_kept():
    random = np.random.default_rng(0)
    score = np.float32(random.normal(size=1_200_000))
    arrays = {"score": score, "click": np.float32(random.random(len(score)) < expit(score))}
    nodes = [
        node("shift", "parameter", shape=[], initializer={"type": "constant", "value": 0}),
        node("logit", "add", "score", "shift"),
        node("loss", "bce_with_logits", "logit", "click"),
    ]
    held = write_model(arrays, nodes, ["logit"], batch=65536)
    found = succeed("train model.json --cluster cpu:1 --steps 0 --eval held.safetensors")["metrics"]
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(held["click"], held["score"]), abs=1e-6)


def judge_rows(nodes, rows, arrays, flags=""):
    """The command that judges a model with the table `t`, untrained."""
    tables = {"t": {"rows": len(rows), "dim": len(rows[0])}}
    model = {"format": 1, "batch": 8, "inputs": inputs_for(arrays), "tables": tables, "nodes": nodes}
    write_json("model.json", model | {"loss": "loss", "optimizer": SGD})
    write_arrays("weights.safetensors", {"t": np.float32(rows)})
    write_arrays("held.safetensors", arrays)
    return f"train model.json --cluster cpu:1 --init weights.safetensors --steps 0 --eval held.safetensors {flags}"


def test_tied_classes_share_the_credit_and_padding_has_none():
    nodes = [node("logits", "embedding", "item", table="t"), node("loss", "softmax_cross_entropy", "logits", "kind")]
    arrays = {"item": np.int32([0, 0, 1, 1, 1]), "kind": np.int32([0, 0, 1, 3, -1])}
    found = succeed(judge_rows(nodes, [[0, 0, 0, 0], [1, 1, 0, 0]], arrays))["metrics"]
    assert found["accuracy"] == pytest.approx((1 / 4 + 1 / 4 + 1 / 2 + 0) / 4)


def towers(*ids):
    nodes = [node("query", "embedding", "user", table="t"), node("vector", "embedding", "item", table="t")]
    return [*nodes, node("loss", "in_batch_softmax", "query", "vector", *ids)]


@pytest.mark.parametrize("ids", [[], ["item"]], ids=["by_input", "by_id"])
def test_items_that_are_alike_count_against_the_target(ids):
    arrays = {"user": np.arange(20, dtype=np.int32) % 10, "item": np.arange(20, dtype=np.int32) % 10}
    # Two groups of five items, and each user knows its item's group.
    found = succeed(judge_rows(towers(*ids), np.repeat(np.eye(2), 5, axis=0), arrays, "--recall-at 4,5"))["metrics"]
    assert [found[name] for name in ("recall@4", "recall@5", "mrr", "candidates")] == pytest.approx([0, 1, 1 / 5, 10])


def test_padding_is_neither_a_query_nor_a_candidate():
    arrays = {"user": np.int32([0, 1, 2, -1, 0]), "item": np.int32([0, 1, 0, -1, -1])}
    found = succeed(judge_rows(towers("item"), [[1, 0], [0, 1], [-2, -1]], arrays, "--recall-at 1"))["metrics"]
    assert found == pytest.approx({"recall@1": 2 / 3, "ndcg@1": 2 / 3, "mrr": (1 + 1 + 1 / 3) / 3, "candidates": 3})


@pytest.mark.parametrize(
    ("loss", "other"),
    [("bce_with_logits", "y"), ("mse", "y"), ("softmax_cross_entropy", "y"), ("in_batch_softmax", "score")],
)
def test_a_score_that_is_no_number_is_an_error(loss, other):
    nodes = [node("row", "embedding", "item", table="t"), node("score", "div", "row", "row")]
    arrays = {"item": np.int32([0] * 9 + [1]), "y": np.full((10, 2), 0.5, np.float32)}
    line = judge_rows([*nodes, node("loss", loss, "score", other)], [[1, 2], [1, 0]], arrays)
    fail(line, "NaN", '"loss"', kind="diverged", place="held.safetensors: sample 9")


START = "out --init weights.safetensors"
HELD = click_data(37)


@pytest.mark.usefixtures("clicks")
@pytest.mark.parametrize(
    ("flags", "steps"),
    [("", [3]), ("--epochs 3", [3, 6, 9]), ("--steps 7", [7]), ("--epochs 2 --eval-every 2", [2, 4, 6])],
)
def test_the_metrics_file_has_each_step_and_each_evaluation(flags, steps):
    write_arrays("held.safetensors", HELD)
    report = succeed(f"train {START} {EVAL} {flags} --metrics logs/run.jsonl")
    first, *lines = map(json.loads, Path("logs/run.jsonl").read_text().splitlines())
    assert first["format"] == 1
    assert [line["step"] for line in lines] == sorted([*range(1, steps[-1] + 1), *steps])

    trained = [line for line in lines if "metrics" not in line]
    assert [line["loss"] for line in trained] == pytest.approx(report["losses"])
    assert [line["samples"] for line in trained] == list(np.cumsum([4, 4, 2] * 3)[: steps[-1]])
    assert np.all(np.diff([0] + [line["seconds"] for line in trained]) > 0)
    judged = {line["step"]: line["metrics"] for line in lines if "metrics" in line}
    assert list(judged) == steps
    assert judged[steps[-1]] == pytest.approx(report["metrics"])
    for step, found in judged.items():
        _, weights = click_training(click_weights(), click_data(), step)
        expected = binary_metrics(HELD["label"], click_outputs(weights, HELD["ids"])["logit"].round(9))
        assert found == pytest.approx(expected, abs=0.005)


@pytest.mark.usefixtures("clicks")
def test_metrics_are_printed_and_one_class_has_no_auc():
    write_arrays("held.safetensors", HELD)
    auc = succeed(f"train {START} {EVAL}")["metrics"]["auc"]
    assert f"auc {auc:.4f}" in run(f"train {START} {EVAL}").stdout
    write_arrays("held.safetensors", HELD | {"label": np.zeros_like(HELD["label"])})
    found = succeed(f"train {START} {EVAL}")["metrics"]
    assert (found["auc"], found["calibration"]) == (None, None)
    assert found["log_loss"] > 0


def test_held_out_rows_teach_nothing_and_are_counted_apart():
    source = {"split": "|", "vocabulary": "v"}
    inputs = CLICKS["inputs"] | {"ids": CLICKS["inputs"]["ids"] | {"source": source}}
    write_json("model.json", CLICKS | {"inputs": inputs, "vocabularies": {"v": {}}})
    write_csv("train.csv", {"ids": ["a", "b"], "label": [0, 1]})
    write_text("test.csv", "ids,label\na,0\n\nb|new,1\nnew|new,1\n")
    report = succeed(f"train {MODEL} --data train.csv --eval test.csv")
    assert report["data"] == {"rows": 2, "counts": {}}
    assert report["eval_data"] == {"rows": 3, "counts": {"empty_rows": {"test.csv": 1}, "unknown": {"ids": 3}}}


@pytest.mark.usefixtures("clicks")
def test_what_cannot_be_judged_is_refused_before_training():
    save = "--save saved.safetensors"
    write_arrays("held.safetensors", {"ids": HELD["ids"]})
    fail(f"train {START} {EVAL} {save}", '"label" is missing', place="held.safetensors")
    write_arrays("held.safetensors", click_data(0))
    fail(f"train {START} {EVAL} {save}", "no samples", place="held.safetensors")
    write_model(samples(), [node("score", "linear", "x", units=1), node("loss", "reduce_mean", "score")], ["score"])
    fail(f"train {MODEL} {EVAL} {save}", "bce_with_logits", "predict", place="--eval")
