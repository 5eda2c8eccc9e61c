"""The examples for Adult and Online Retail, on the public files in the folder that SHARDWRIGHT_PUBLIC_DATA names."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from command import PROGRAM, predict, succeed
from files import EXAMPLES, ROOT, assert_all_close, write_json
from models import example
from sklearn.metrics import roc_auc_score

FOLDER = Path(os.environ.get("SHARDWRIGHT_PUBLIC_DATA", "SHARDWRIGHT_PUBLIC_DATA")).resolve()
# The files with their rows, the flags of docs/data.md, the label's column, and the least AUC.
TASKS = {
    "adult": ({"adult.data.gz": 32_561, "adult.test.gz": 16_281}, "--shuffle --epochs 2", "income", 0.91),
    "retail": ({"retail_train.csv.gz": 22_028, "retail_test.csv.gz": 6_108}, "--shuffle", "label", 0.81),
}


def files_of(name):
    data, held = (FOLDER / file for file in TASKS[name][0])
    if not (data.is_file() and held.is_file()):
        pytest.skip(f"set SHARDWRIGHT_PUBLIC_DATA to a folder with {data.name} and {held.name}")
    return data, held


def as_parquet(path, model):
    """With the types that Arrow finds, and decimals as float32."""
    names = model.get("data", {}).get("columns")
    options = pyarrow.csv.ReadOptions(column_names=names, skip_rows=int(path.name == "adult.test.gz"))
    table = pyarrow.csv.read_csv(path, options)
    fields = [field.with_type(pa.float32()) if field.type == pa.float64() else field for field in table.schema]
    pq.write_table(table.cast(pa.schema(fields)), f"{path.stem}.parquet")
    return f"{path.stem}.parquet"


@pytest.mark.parametrize("name", TASKS)
def test_auc_on_one_and_on_eight_devices(name, record_property):
    files, flags, label, least = TASKS[name]
    data, held = files_of(name)
    aucs = []
    for plan in ["cpu:1", "cpu:8 --strategy row_wise"]:
        succeed(f"compile '{EXAMPLES / name}.json' --cluster {plan} -o out")
        report = succeed(f"train out --data '{data}' --eval '{held}' {flags} --save weights.safetensors")
        succeed(f"predict out --init weights.safetensors --data '{held}' --keep {label} -o scores.csv")
        scores = pyarrow.csv.read_csv("scores.csv").to_pydict()
        positive = [text in (1, ">50K.") for text in scores[label]]
        auc = report["metrics"]["auc"]
        record_property(plan, auc)
        assert report["samples"] % files[data.name] == 0
        assert report["eval_data"]["rows"] == len(positive) == files[held.name]
        assert auc == pytest.approx(roc_auc_score(positive, scores["logit"]), abs=1e-6)
        assert auc >= least
        aucs.append(auc)
    assert aucs[1] == pytest.approx(aucs[0], abs=0.001)


@pytest.mark.parametrize("name", TASKS)
def test_default_adagrad_does_as_well_from_either_format_and_once_exported(name, record_property):
    model, flags, texts = example(name), TASKS[name][1], files_of(name)
    tables = [as_parquet(path, model) for path in texts]
    aucs = {}
    for optimizer in [model["optimizer"], {"type": "adagrad", "learning_rate": 0.05}]:
        write_json("model.json", model | {"optimizer": optimizer})
        succeed("compile model.json --cluster cpu:8 --strategy row_wise -o out")
        from_text, from_tables = (
            succeed(f"train out --data '{data}' --eval '{held}' {flags} --save weights.safetensors")["metrics"]["auc"]
            for data, held in (texts, tables)
        )
        assert from_tables == pytest.approx(from_text, abs=1e-4)
        aucs[optimizer["type"]] = from_text
        record_property(optimizer["type"], (from_text, from_tables))
    assert aucs["adagrad"] >= aucs["adam"] - 0.01
    scores = predict(f"out --init weights.safetensors --data '{tables[1]}'")
    succeed("export out --init weights.safetensors -o serving")
    for held in (texts[1], tables[1]):
        assert_all_close(predict(f"serving --init serving/weights.safetensors --data '{held}'"), scores)


@pytest.mark.full
@pytest.mark.parametrize("flags", ["", "--shuffle"])
@pytest.mark.parametrize(("name", "label", "baseline"), [("adult", "c15", 0.916), ("retail", "label", 0.799)])
def test_a_first_model_beats_logistic_regression(name, label, baseline, flags, record_property):
    data, held = files_of(name)
    assert succeed(f"init '{data}' --label {label} -o model.json")["warnings"] == []
    train = f"train model.json --cluster cpu:1 --data '{data}'"
    best = succeed(f"{train} {flags} --holdout 0.2 --early-stop auc --save best.safetensors")["best"]
    tested = succeed(f"{train} --init best.safetensors --steps 0 --eval '{held}'")
    aucs = best["metrics"]["auc"], tested["metrics"]["auc"]
    record_property("auc", aucs)
    assert min(aucs) > baseline


@pytest.mark.full
def test_day_after_day_keys_beat_a_hash_and_the_first_days_vocabulary():
    line = [
        sys.executable,
        ROOT / "examples/day_after_day.py",
        *files_of("retail"),
        "--command",
        PROGRAM,
        "--seeds",
        "1",
    ]
    printed = subprocess.run(line, check=True, capture_output=True, text=True).stdout
    aucs = {way: float(auc) for way, auc in re.findall(r"(\w+) +mean AUC ([\d.]+)", printed)}
    assert aucs["keyed"] > max(aucs["hash"], aucs["vocabulary"])
