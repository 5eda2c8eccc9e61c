"""`--holdout`, `--early-stop` and `--group-by`."""

import json
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest
from command import fail, predict, succeed, train
from echo import write_csv
from files import assert_all_close, write_arrays, write_json
from models import edited, node, tensor
from sklearn.metrics import roc_auc_score

RANDOM = np.random.default_rng(1)
ROWS = 400
# The model soon learns these by heart. Each row has an id of its own, whose slots show whether it was trained on.
X = np.float32(RANDOM.normal(size=(ROWS, 24)))
DATA = {"x": X, "id": np.arange(ROWS, dtype=np.int32), "y": np.float32(X[:, 0] + RANDOM.normal(size=ROWS) > 0)}
MODEL = {
    "format": 1,
    "batch": 32,
    "inputs": {"x": tensor("float32", 24), "id": tensor("int32"), "y": tensor("float32")},
    "tables": {"own": {"rows": ROWS, "dim": 1, "initializer": {"type": "constant", "value": 0}}},
    "nodes": [
        node("general", "mlp", "x", widths=[32, 1]),
        node("special", "embedding", "id", table="own"),
        node("logit", "add", "general", "special"),
        node("loss", "bce_with_logits", "logit", "y"),
    ],
    "outputs": ["logit"],
    "loss": "loss",
    "optimizer": {"type": "adam", "learning_rate": 0.005},
}
RUN = "model.json --cluster cpu:2 --data data.safetensors --holdout 0.25"
STOPS = f"{RUN} --shuffle --early-stop log_loss --patience 2"


@pytest.fixture(autouse=True)
def files():
    write_json("model.json", MODEL)
    write_arrays("data.safetensors", DATA)


def held_out(flags=""):
    report, saved = train(f"{RUN} {flags}")
    return report, saved, saved["own/v"][:, 0] == 0


def test_held_out_rows_are_judged_and_never_trained_on():
    report, saved, held = held_out()
    assert 70 < held.sum() < 130
    assert (report["data"]["rows"], report["eval_data"]["rows"]) == (ROWS - held.sum(), held.sum())
    for name, rows in (("train", ~held), ("held", held)):
        write_arrays(f"{name}.safetensors", {key: array[rows] for key, array in DATA.items()})
    apart, expected = train("model.json --cluster cpu:2 --data train.safetensors --eval held.safetensors")
    assert (report["losses"], report["metrics"]) == (apart["losses"], apart["metrics"])
    np.testing.assert_equal(saved, expected)

    assert (held_out("--shuffle --epochs 2")[2] == held).all()
    write_json("model.json", MODEL | {"seed": 1})
    assert (held_out()[2] != held).any()


def test_every_format_holds_out_the_same_rows():
    bags = [list(RANDOM.integers(0, ROWS, RANDOM.integers(1, 4))) for _ in range(ROWS)]
    changes = {"inputs.id": tensor("int32", 3, source={"split": "|"}), "inputs.x": tensor("float32", 1)}
    write_json("model.json", edited(MODEL, changes | {"nodes.1.op": "embedding_bag", "nodes.1.combiner": "sum"}))
    plain = {"x": X[:, 0], "y": DATA["y"]}
    write_arrays("data.safetensors", plain | {"id": np.int32([bag + [-1] * (3 - len(bag)) for bag in bags])})
    pyarrow.parquet.write_table(pyarrow.table(plain | {"id": bags}), "data.parquet", row_group_size=7)
    texts = {name: list(array) for name, array in plain.items()} | {"id": ["|".join(map(str, bag)) for bag in bags]}
    for name, rows in (("a.csv", slice(123)), ("b.csv", slice(123, None))):
        write_csv(name, {key: column[rows] for key, column in texts.items()})
    reports = [
        succeed(f"train model.json --cluster cpu:1 --holdout 0.3 --data {files}")
        for files in ("data.safetensors", "data.parquet", "a.csv b.csv")
    ]
    assert all((each["losses"], each["metrics"]) == (reports[0]["losses"], reports[0]["metrics"]) for each in reports)


def test_held_out_rows_teach_no_vocabulary():
    write_json("model.json", edited(MODEL, {"inputs.id.source": {"vocabulary": "v"}, "vocabularies": {"v": {}}}))
    report = succeed(f"train {RUN}")
    assert report["eval_data"]["counts"]["unknown"]["id"] == report["eval_data"]["rows"]
    assert report["data"]["counts"] == {}


def test_the_run_stops_and_the_best_weights_are_saved():
    report, saved = train(f"{STOPS} --metrics log.jsonl")
    lines = [json.loads(line) for line in Path("log.jsonl").read_text().splitlines()]
    judged = [line for line in lines if "metrics" in line]
    best = min(judged, key=lambda line: line["metrics"]["log_loss"])
    assert len(judged) > 3
    assert best == judged[-3] == report["best"]
    assert (report["stopped_early"], report["step"]) == (True, judged[-1]["step"])
    np.testing.assert_equal(saved, train(f"{RUN} --shuffle --steps {best['step']}", "plain.safetensors")[1])


@pytest.mark.sweep(2)
@pytest.mark.parametrize("deltas", ["", "--save-every 4 --deltas 2"], ids=["whole", "deltas"])
def test_the_best_is_kept_through_a_resume(deltas):
    whole, expected = train(STOPS)
    each = (whole["step"] - whole["best"]["step"]) // 2
    line = f"train {STOPS} --save run --keep 1 --resume {deltas}"
    assert not succeed(f"{line} --steps {whole['best']['step'] + each}")["stopped_early"]
    resumed = succeed(line)
    assert (resumed["best"], resumed["step"], resumed["steps"]) == (whole["best"], whole["step"], each)
    assert succeed(line)["steps"] == 0
    assert deltas or len(list(Path("run").glob("run-*"))) == 2
    np.testing.assert_equal(train("model.json --cluster cpu:1 --init run --steps 0")[1], expected)
    assert succeed(f"{line.replace('--patience 2', '--patience 3')}")["steps"] == each


@pytest.mark.parametrize("save", ["saved.safetensors", "run"])
def test_a_run_that_only_does_harm_keeps_the_weights_that_it_was_given(save):
    first, expected = train(STOPS)
    write_json("model.json", edited(MODEL, {"optimizer.learning_rate": 0.1}))
    assert succeed(f"train {STOPS} --init saved.safetensors --save {save}")["best"] == first["best"]
    np.testing.assert_equal(
        train(f"model.json --cluster cpu:1 --init {save} --steps 0", "kept.safetensors")[1], expected
    )


def test_grouped_auc_weighs_each_group_by_its_samples():
    groups = RANDOM.zipf(1.5, ROWS) % 40
    write_arrays("data.safetensors", DATA | {"shop": groups})
    found = train("model.json --cluster cpu:2 --data data.safetensors --eval data.safetensors --group-by shop")[0]
    scores = predict("model.json --cluster cpu:1 --init saved.safetensors --data data.safetensors")["logit"][:, 0]
    members = [groups == group for group in set(groups) if np.ptp(DATA["y"][groups == group]) > 0]
    assert len(members) < len(set(groups))
    expected = np.average([roc_auc_score(DATA["y"][own], scores[own]) for own in members], weights=np.sum(members, 1))
    assert found["metrics"]["grouped_auc"] == pytest.approx(expected)

    columns = {f"x{i}": list(X[:, i]) for i in range(24)} | {"id": list(DATA["id"]), "y": list(DATA["y"])}
    write_csv("data.csv", columns | {"Shop": [f"shop {group}" for group in groups]})
    write_json("model.json", edited(MODEL, {"inputs.x.source": {"columns": "x{0..23}"}}))
    line = "train model.json --cluster cpu:1 --init saved.safetensors --steps 0 --eval data.csv --group-by shop"
    assert_all_close(succeed(line)["metrics"], found["metrics"])


@pytest.mark.parametrize(
    ("flags", "place", "part"),
    [
        ("--holdout 1", "--holdout", "between 0 and 1"),
        ("--holdout 1e-9", "--holdout", "larger share"),
        ("--holdout 0.2 --eval data.safetensors", "--holdout", "--eval"),
        ("--early-stop auc", "--early-stop", "--holdout"),
        ("--holdout 0.2 --early-stop calibration", "--early-stop", "auc or log_loss"),
        ("--holdout 0.2 --early-stop auc --patience 0", "--patience", "above 0"),
        ("--holdout 0.2 --group-by shop", "data.safetensors", '"shop"'),
        ("--holdout 0.2 --group-by x", "data.safetensors", "several values"),
    ],
)
def test_what_cannot_work_is_refused_before_training(flags, place, part):
    fail(f"train model.json --cluster cpu:1 --data data.safetensors {flags}", part, place=place)
