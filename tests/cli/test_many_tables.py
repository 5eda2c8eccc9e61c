"""A program's size does not grow with the number of tables."""

import re
from collections import Counter
from pathlib import Path

import pytest
from command import succeed
from files import read_json, write_json
from models import node, tensor
from plans import write_hints


def same_tables(count):
    return {"t{i}": {"count": count, "rows": 1000, "dim": 16, "sharding": "row"}}


def own_rows(count):
    return {f"t{i}": {"rows": 100 + 37 * i, "dim": 16, "sharding": "row"} for i in range(count)}


def own_rows_and_rates(count):
    return {
        name: table | {"optimizer": {"type": "adagrad", "learning_rate": 0.1 / (1 + i)}}
        for i, (name, table) in enumerate(own_rows(count).items())
    }


def write_model(tables, count, batch):
    model = {
        "format": 1,
        "batch": batch,
        "inputs": {"ids{i}": tensor("int32", 2, count=count), "label": tensor("float32", 1)},
        "tables": tables(count),
        "nodes": [
            node("pooled{i}", "embedding_bag", "ids{i}", table="t{i}", combiner="sum", count=count),
            node("features", "concat", "pooled{i}", axis=1),
            node("logit", "linear", "features", units=1),
            node("loss", "bce_with_logits", "logit", "label"),
        ],
        "outputs": ["logit"],
        "loss": "loss",
        "optimizer": {"type": "adagrad", "learning_rate": 0.1},
    }
    write_json("model.json", model)


def measure(tables, count, cluster, exchange):
    """How often the train program has each op, and how many arguments it has."""
    write_model(tables, count, 256)
    # Behind ten tables the linear layer is so small that the search may repeat it on every device.
    pins = {"t*": {"row_parts": 8, "exchange": exchange}}
    write_hints({"mesh": [["data", 8]], "tensors": {"logit": ["data", None]}, "tables": pins})
    succeed(f"compile model.json --cluster {cluster} --hints hints.json -o out")
    text = Path("out/train.mlir").read_text()
    arguments = len(re.findall(r"%arg\d+: tensor<\S+> \{sdy\.sharding", text))
    assert arguments == len(read_json("out/manifest.json")["programs"]["train"]["arguments"])
    return Counter(re.findall(r'"stablehlo\.(\w+)"', text)), arguments


@pytest.mark.sweep(5)
@pytest.mark.parametrize("exchange", ["fetch", "pool"])
@pytest.mark.parametrize("cluster", ["v5e:2x4", "cpu:8"])
@pytest.mark.parametrize("tables", [same_tables, own_rows, own_rows_and_rates])
def test_a_thousand_tables_take_the_ops_and_arguments_of_ten(tables, cluster, exchange):
    ops, arguments = measure(tables, 10, cluster, exchange)
    assert ops["all_to_all"] > 0
    assert measure(tables, 1000, cluster, exchange) == (ops, arguments)


@pytest.mark.full
def test_a_thousand_tables_keep_their_own_rows_and_rates():
    write_model(own_rows_and_rates, 1000, 16)
    report = succeed("verify model.json --cluster cpu:8")
    assert 0 < report["max_error"] <= report["tolerance"]
