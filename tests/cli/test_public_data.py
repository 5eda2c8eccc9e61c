"""The examples for Adult and Online Retail, on the public files in the folder that SHARDWRIGHT_PUBLIC_DATA names."""

import os
from pathlib import Path

import pyarrow.csv
import pytest
from command import succeed
from files import EXAMPLES
from sklearn.metrics import roc_auc_score

FOLDER = Path(os.environ.get("SHARDWRIGHT_PUBLIC_DATA", "SHARDWRIGHT_PUBLIC_DATA")).resolve()
# The files with their rows, the flags of docs/data.md, the label's column, and the least AUC.
TASKS = {
    "adult": ({"adult.data.gz": 32_561, "adult.test.gz": 16_281}, "--shuffle --epochs 2", "income", 0.91),
    "retail": ({"retail_train.csv.gz": 22_028, "retail_test.csv.gz": 6_108}, "--shuffle", "label", 0.81),
}


@pytest.mark.parametrize("name", TASKS)
def test_auc_on_one_and_on_eight_devices(name, record_property):
    files, flags, label, least = TASKS[name]
    data, held = (FOLDER / file for file in files)
    if not (data.is_file() and held.is_file()):
        pytest.skip(f"set SHARDWRIGHT_PUBLIC_DATA to a folder with {data.name} and {held.name}")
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
