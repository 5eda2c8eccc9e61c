"""Runs `init` on data.csv, and reads its report."""

import csv
import json
from pathlib import Path

from command import succeed


def write_table(columns, path="data.csv", header=True, **dialect):
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, **dialect).writerows([list(columns)] * header + list(zip(*columns.values(), strict=True)))


def init(arguments="data.csv --label label"):
    report = succeed(f"init {arguments} -o model.json --force")
    assert json.loads(Path("model.json").read_text(encoding="utf-8")) == report["model"]
    return report


def kinds_of(report):
    return {column["name"]: column["kind"] for column in report["columns"]}


def reason_of(report, name):
    return next(column["reason"] for column in report["columns"] if column["name"] == name)


def sources_of(report):
    return {name: own.get("source", {}) for name, own in report["model"]["inputs"].items()}


def train(data="data.csv", flags=""):
    return succeed(f"train model.json --cluster cpu:1 --data {data} {flags}")


def follow(report):
    """Runs the command that `init` suggests, and gives its best metrics."""
    return succeed(report["next"].removeprefix("shardwright "))["best"]["metrics"]
