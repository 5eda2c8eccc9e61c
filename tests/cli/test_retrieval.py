"""`top_k`, `catalog_softmax` and `sample_negatives`, against NumPy."""

import csv
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest
from command import fail, predict, succeed, train
from echo import write_csv
from files import assert_all_close, assert_close, read_json, write_arrays, write_json
from models import SGD, edited, inputs_for, node, tensor
from scipy.special import logsumexp, softmax
from sklearn.metrics import label_ranking_average_precision_score, ndcg_score, top_k_accuracy_score

RANDOM = np.random.default_rng(0)
ROWS = 50
TABLE = np.float32(RANDOM.normal(size=(ROWS, 4)))
DATA = {
    "states": np.float32(RANDOM.normal(size=(11, 3, 4))),
    "history": RANDOM.integers(-1, 20, (11, 3), np.int32),
    "next": np.int32(np.where(RANDOM.random((11, 3)) < 0.7, RANDOM.integers(20, ROWS, (11, 3)), -1)),
}
FILES = "--init weights.safetensors --data data.safetensors"


def write_model(nodes, rows=TABLE, data=DATA, **keys):
    tables = {"items": {"rows": len(rows), "dim": rows.shape[1]}}
    model = {"format": 1, "batch": 16, "inputs": inputs_for(data), "tables": tables, "nodes": nodes}
    write_json("model.json", edited(model, keys))
    write_arrays("weights.safetensors", {"items": rows})
    write_arrays("data.safetensors", data)


def write_softmax(attributes=(), **keys):
    loss = node("loss", "catalog_softmax", "states", "next", table="items", **dict(attributes))
    write_model([loss], loss="loss", optimizer=SGD, **keys)


@pytest.mark.parametrize("plan", ["cpu:3 --strategy row_wise", "v5e:2x2 --backend cpu --strategy data_parallel"])
def test_equal_scores_go_to_the_lower_id_and_what_is_left_out_never_wins(plan):
    rows = np.float32(RANDOM.integers(-1, 2, (6, 2)))
    data = {"query": np.float32(RANDOM.integers(-1, 2, (19, 2))), "seen": RANDOM.integers(-1, 6, (19, 3), np.int32)}
    write_model([node("best", "top_k", "query", "seen", table="items", k=5)], rows, data, outputs=["best:0", "best:1"])
    found = predict(f"model.json --cluster {plan} {FILES}")
    scores = np.where((data["seen"][:, :, None] == np.arange(6)).any(1), -np.inf, data["query"] @ rows.T)
    order = np.argsort(-scores, kind="stable")[:, :5]
    best = np.take_along_axis(scores, order, 1)
    assert np.isinf(best).any()
    np.testing.assert_equal(found, {"best:0": best, "best:1": np.where(np.isinf(best), -1, order)})


@pytest.mark.parametrize("clip_norm", [None, 0.1])
def test_a_step_of_the_whole_softmax(clip_norm):
    write_softmax({"temperature": 2}, clip_norm=clip_norm)
    report, saved = train(f"model.json --cluster cpu:3 {FILES}")
    real = DATA["next"] >= 0
    queries, targets = np.float64(DATA["states"][real]) / 2, DATA["next"][real]
    scores = queries @ TABLE.T
    assert_close(report["losses"], [np.mean(logsumexp(scores, 1) - scores[np.arange(len(targets)), targets])])
    gradient = (softmax(scores, 1) - np.eye(ROWS)[targets]).T @ queries / len(targets)
    assert_close(saved["items"], TABLE - 0.5 * gradient * (clip_norm / np.linalg.norm(gradient) if clip_norm else 1))


def test_metrics_rank_the_last_target_in_the_whole_table():
    write_softmax({"exclude": "history"})
    found = succeed("train model.json --cluster cpu:3 --init weights.safetensors --steps 0 --eval data.safetensors")
    has_target = (DATA["next"] >= 0).any(1)
    last = 2 - np.argmax(DATA["next"][:, ::-1] >= 0, 1)
    queries, targets = (DATA[name][np.arange(11), last][has_target] for name in ("states", "next"))
    seen = (DATA["history"][has_target, :, None] == np.arange(ROWS)).any(1)
    scores, is_target = np.where(seen, -1e9, queries @ TABLE.T), np.eye(ROWS)[targets]
    assert not (seen * is_target).any()
    expected = {"mrr": label_ranking_average_precision_score(is_target, scores), "recall@100": 1}
    expected |= {f"recall@{k}": top_k_accuracy_score(targets, scores, k=k, labels=range(ROWS)) for k in (1, 10)}
    expected |= {f"ndcg@{k}": ndcg_score(is_target, scores, k=k) for k in (1, 10, 100)}
    assert_all_close(found["metrics"], expected)


def test_a_tie_counts_against_the_target_and_one_that_is_left_out_is_a_miss():
    data = {"states": np.float32(RANDOM.normal(size=(4, 37))), "next": np.int32([0, 3, 4, -1])}
    data["seen"] = np.int32([[-1, -1], [1, 1], [4, 2], [0, 0]])
    rows = np.tile(np.float32(RANDOM.normal(size=37)), (5, 1))
    loss = node("loss", "catalog_softmax", "states", "next", table="items", exclude="seen")
    write_model([loss], rows, data, loss="loss", optimizer=SGD)
    found = succeed("train model.json --cluster cpu:2 --init weights.safetensors --steps 0 --eval data.safetensors")
    assert found["metrics"]["mrr"] == pytest.approx((1 / 5 + 1 / 4 + 0) / 3)


@pytest.mark.parametrize(
    ("frequencies", "chances"),
    [(None, [1] * 9), ("zipf", [6, 3, 3, 1, 1, 1, 1, 1, 1]), ([5, 1, 1, 9, 2, 2, 7, 1, 3],) * 2],
    ids=["uniform", "zipf", "listed"],
)
def test_many_samples_give_the_whole_softmax(frequencies, chances):
    """Only negatives that are drawn as often as their correction says do. The target is no negative for itself."""
    rows, samples = TABLE[:9], 200_000
    data = {"states": np.float32([[0.5, -0.3, 0.2, 0.4]]), "next": np.int32([4])}
    loss = node("loss", "catalog_softmax", "states", "next", table="items", samples=samples, frequencies=frequencies)
    write_model([loss], rows, data, loss="loss", optimizer=SGD, batch=50)
    terms = np.exp(rows @ data["states"][0])
    others = (terms.sum() - terms[4]) * samples * chances[4] / sum(chances)
    losses = succeed(f"train model.json --cluster cpu:2 {FILES}")["losses"]
    assert losses == pytest.approx([np.log1p(others / terms[4])], abs=0.01)


def test_negatives_are_uniform_among_the_other_items():
    data = {"item": np.int32([0, 2, 4, -1])}
    write_model(
        [node("others", "sample_negatives", "item", table="items", samples=4000)], TABLE[:5], data, outputs=["others"]
    )
    found = predict(f"model.json --cluster cpu:3 {FILES}")["others"]
    counts = [np.bincount(row, minlength=5) for row in found[:3]]
    np.testing.assert_allclose(counts, 1000 * (1 - np.eye(5)[[0, 2, 4]]), rtol=0.1)
    assert (found[3] == -1).all()


def test_bpr_learns_from_sampled_negatives_and_is_ranked_by_a_softmax_outside_the_loss():
    users = np.arange(640, dtype=np.int32) % 20
    nodes = [
        node("who", "embedding", "user", table="users"),
        node("others", "sample_negatives", "item", table="items", samples=3),
        *(node(f"{ids}.rows", "embedding", ids, table="items") for ids in ("item", "others")),
        node("column", "reshape", "who", shape=["batch", 8, 1]),
        node("worse", "matmul", "others.rows", "column"),
        node("negatives", "reshape", "worse", shape=["batch", 3]),
        node("products", "mul", "who", "item.rows"),
        node("positives", "reduce_sum", "products", axes=[1]),
        node("loss", "bpr", "positives", "negatives"),
        node("ranking", "catalog_softmax", "who", "item", table="items"),
    ]
    tables = {name: {"rows": 20, "dim": 8} for name in ("users", "items")}
    adam = {"type": "adam", "learning_rate": 0.05}
    write_model(nodes, data={"user": users, "item": 19 - users}, tables=tables, loss="loss", optimizer=adam)
    found = succeed("train model.json --cluster cpu:2 --data data.safetensors --eval data.safetensors --epochs 4")
    assert (found["metrics"]["ranking.recall@1"], found["metrics"]["loss.pair_accuracy"]) == (1, 1)


NAMED = {
    "format": 1,
    "batch": 4,
    "inputs": {"user": tensor("int32"), "item": tensor("int32", source={"vocabulary": "names"})},
    "vocabularies": {"names": {}},
    "tables": {"users": {"rows": 3, "dim": 4}, "items": {"rows": 40, "dim": 4}},
    "nodes": [
        node("who", "embedding", "user", table="users"),
        node("best", "top_k", "who", table="items", k=4),
        node("loss", "catalog_softmax", "who", "item", table="items"),
    ],
    "outputs": ["best:1"],
    "loss": "loss",
    "optimizer": {"type": "adam", "learning_rate": 0.3},
}


def test_only_a_vocabularys_values_are_recommended_and_by_name():
    write_json("model.json", NAMED)
    liked = ["tea, green", "=1+1", "café"]
    write_csv("train.csv", {"user": [0, 1, 2], "item": liked})
    write_csv("test.csv", {"user": [0, 1], "item": ["tea, green", "new"]})
    report = succeed("train model.json --cluster cpu:3 --data train.csv --steps 20 --eval test.csv --save run")
    assert (report["metrics"]["recall@1"], report["metrics"]["recall@100"]) == (0.5, 0.5)
    succeed("export model.json --init run -o exported")
    assert "item" not in read_json("exported/model.json")["inputs"]
    for source in ("model.json --cluster cpu:2 --init run", "exported --init exported/weights.safetensors"):
        succeed(f"predict {source} --data train.csv -o best.parquet")
        rows = pyarrow.parquet.read_table("best.parquet")["best:1"].to_pylist()
        assert [row[0] for row in rows] == liked
        assert all(set(row[:3]) == set(liked) and row[3] is None for row in rows)
    succeed("predict exported --init exported/weights.safetensors --data train.csv -o best.csv")
    _, *rows = csv.reader(Path("best.csv").read_text(encoding="utf-8").splitlines())
    assert [(row[0], row[3]) for row in rows] == [("tea, green", ""), ("'=1+1", ""), ("café", "")]


@pytest.mark.parametrize(
    ("changes", "parts"),
    [
        ({"nodes.1.k": 41}, ["40 rows", "at most"]),
        ({"tables.items.dim": 5}, ["[batch, 5]", "as wide as the table"]),
        ({"tables.items.sharding": "column"}, ["whole row", "split its rows"]),
        ({"tables.items.sharding": {"storage": "host"}}, ["all its rows"]),
        ({"tables.items": {"keyed": {"capacity": 40}, "dim": 4}}, ["cannot be keyed", "vocabulary"]),
        ({"nodes.2.frequencies": "zipf"}, ['"samples"']),
        ({"nodes.2.frequencies": [1, 2], "nodes.2.samples": 3}, ["40 rows"]),
        ({"nodes.2.exclude": "who"}, ["name an input"]),
        ({"nodes.2.inputs": ["who", "who"]}, ["targets", "int32"]),
        ({"clip_norm": 0}, ["above 0"]),
    ],
)
def test_what_cannot_be_exact_is_refused(changes, parts):
    write_json("model.json", edited(NAMED, changes))
    fail("compile model.json --cluster cpu:2", *parts)


def test_a_target_out_of_range_is_named():
    write_softmax()
    write_arrays(
        "data.safetensors", DATA | {"next": np.where(np.arange(11)[:, None] == 6, ROWS, DATA["next"]).astype("i4")}
    )
    fail(f"train model.json --cluster cpu:2 {FILES}", "id 50 is out of range", '"items"', place="sample 6")


@pytest.mark.parametrize("cluster", ["cpu:8", "v5e:2x4", "h100:8", "trainium2:8"])
def test_the_search_spreads_the_scan_and_temporaries_do_not_follow_the_rows(cluster):
    def plan(rows):
        write_softmax(batch=1024, **{"tables.items.rows": rows})
        succeed(f"compile model.json --cluster {cluster} -o out")
        report = read_json("out/plan.json")["report"]
        return report["predicted"], report["programs"]["train"]["memory"]["temporaries"]

    (small, before), (large, after) = plan(100_000), plan(1_000_000)
    assert 0.7 * large["step_seconds"] < large["lower_bound_seconds"] <= large["step_seconds"]
    assert large["step_seconds"] > 4 * small["step_seconds"]
    assert after < 1.5 * before
