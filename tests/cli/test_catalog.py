"""Towers that compute their items' vectors are judged on the whole catalogue, and retrieve from it."""

import numpy as np
import pyarrow.parquet
import pytest
from command import fail, predict, run, succeed
from echo import write_csv
from files import assert_all_close, assert_close, write_json
from models import CLICKS, SGD, edited, node, tensor

RANDOM = np.random.default_rng(0)
NAMES = np.array([f"thing {number}" for number in range(30)])
PRICES = RANDOM.normal(size=30).round(3)
TOWERS = {
    "format": 1,
    "batch": 8,
    "inputs": {
        "user": tensor("int32"),
        "item": tensor("int32", source={"vocabulary": "names"}),
        "price": tensor("float32", 1),
    },
    "vocabularies": {"names": {}},
    "tables": {"users": {"rows": 9, "dim": 4}, "items": {"rows": 64, "dim": 3}},
    "nodes": [
        node("query", "embedding", "user", table="users"),
        node("row", "embedding", "item", table="items"),
        node("both", "concat", "row", "price", axis=1),
        node("vector", "mlp", "both", widths=[8, 4], activation="tanh"),
        node("loss", "in_batch_softmax", "query", "vector", "item"),
    ],
    "outputs": ["query", "vector"],
    "loss": "loss",
    "optimizer": SGD,
}
MODEL = "model.json --cluster cpu:3"
# Training knows the first 20 items, and the held-out samples bring 5 more.
TRAINED, HELD = np.arange(40) % 20, RANDOM.integers(15, 25, 21)


def write_samples(name, items):
    write_csv(name, {"user": list(np.arange(len(items)) % 9), "item": list(NAMES[items]), "price": list(PRICES[items])})


@pytest.fixture
def scores():
    """Of each held-out sample for all 30 items, after a run that is saved in `run`."""
    write_json("model.json", TOWERS)
    for name, items in (("train.csv", TRAINED), ("held.csv", HELD), ("all.csv", np.arange(30))):
        write_samples(name, items)
    succeed(f"train {MODEL} --data train.csv --save run")
    found = predict(f"{MODEL} --init run --data all.csv")
    return np.float64(found["query"][np.arange(len(HELD)) % 9]) @ found["vector"].T


def metrics_among(scores, items):
    ranks = np.where(
        np.isin(HELD, items), (scores[:, items] >= scores[np.arange(len(HELD)), HELD, None]).sum(1), np.inf
    )
    found = {"recall@5": np.mean(ranks <= 5), "ndcg@5": np.mean((ranks <= 5) / np.log2(ranks + 1))}
    return found | {"mrr": np.mean(1 / ranks), "candidates": len(items)}


def test_recall_is_over_all_items_that_are_known_or_given(scores):
    line = f"train {MODEL} --init run --steps 0 --eval held.csv --recall-at 5"
    assert_all_close(succeed(f"{line} --data train.csv")["metrics"], metrics_among(scores, np.union1d(TRAINED, HELD)))
    some = np.arange(18, 30)
    write_csv("items.csv", {"item": list(NAMES[some]) * 2, "price": list(PRICES[some]) * 2})
    assert_all_close(succeed(f"{line} --catalog items.csv")["metrics"], metrics_among(scores, some))
    assert set(succeed(line)["metrics"]) == {"held_out_recall@5", "candidates"}


def test_predict_gives_each_sample_the_best_items_by_name(scores):
    write_csv("users.csv", {"user": list(np.arange(len(HELD)) % 9)})
    write_csv("items.csv", {"item": list(NAMES), "price": list(PRICES), "code": list(range(100, 130))})
    line = f"predict {MODEL} --init run --data users.csv --catalog items.csv -o best.parquet"
    order = np.argsort(-scores)[:, :4]
    succeed(f"{line} --top 4 --keep user")
    found = pyarrow.parquet.read_table("best.parquet").to_pydict()
    assert found["best:1"] == NAMES[order].tolist()
    assert_close(found["best:0"], np.take_along_axis(scores, order, 1))
    succeed(f"{line} --top 4 --item code")
    assert pyarrow.parquet.read_table("best.parquet")["best:1"].to_pylist() == (order + 100).astype(str).tolist()
    fail(f"{line} --top 31", "30 items", place="--top")
    fail(f"{line} --item sku", '"sku"', place="items.csv")
    write_csv("items.csv", {"item": list(NAMES[:2]), "price": [1, 2], "code": ["a", ""]})
    fail(f"{line} --top 1 --item code", "no name", place="items.csv: line 3")


def test_items_that_are_rows_are_all_ranked():
    nodes = [TOWERS["nodes"][0], node("vector", "embedding", "item", table="items"), TOWERS["nodes"][-1]]
    changes = {"nodes": nodes, "inputs": {name: tensor("int32") for name in ("user", "item")}, "vocabularies": {}}
    write_json("model.json", edited(TOWERS, changes | {"tables.items.dim": 4}))
    write_csv("held.csv", {"user": list(np.arange(len(HELD)) % 9), "item": list(HELD)})
    write_csv("all.csv", {"user": list(np.arange(64) % 9), "item": list(range(64))})
    report = succeed(f"train {MODEL} --steps 0 --eval held.csv --recall-at 5 --save run")
    found = predict(f"{MODEL} --init run --data all.csv")
    scores = np.float64(found["query"][np.arange(len(HELD)) % 9]) @ found["vector"].T
    assert_all_close(report["metrics"], metrics_among(scores, np.arange(64)))


def test_items_are_told_apart_by_name_whatever_their_ids_and_features():
    write_json("model.json", edited(TOWERS, {"inputs.item.source": {"hash": 4}, "vocabularies": {}}))
    write_samples("held.csv", HELD)
    write_csv("items.csv", {"item": list(NAMES[16:]), "price": list(PRICES[16:] + 1)})
    line = f"train {MODEL} --steps 0 --eval held.csv --catalog items.csv"
    found = succeed(line)["metrics"]
    assert (found["candidates"], found["recall@100"]) == (14, pytest.approx(np.mean(HELD >= 16)))
    assert f"lacks the item of {np.sum(HELD < 16)} held-out sample" in run(line).stderr


def test_a_model_without_towers_has_no_catalogue():
    write_json("model.json", CLICKS)
    write_csv("data.csv", {"ids": [1], "label": [0]})
    fail(f"train {MODEL} --eval data.csv --catalog data.csv", "in_batch_softmax", place="--catalog")
