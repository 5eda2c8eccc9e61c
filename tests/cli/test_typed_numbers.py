"""Typed columns of single numbers take a short way to the batch, which must give what their text in CSV does."""

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pytest
from command import fail
from echo import echo, floats, ids, write_csv, write_echo
from models import tensor

ROWS = 300


def write_both(columns):
    write_csv("data.csv", {name: [repr(x) if x is not None else "" for x in own] for name, own in columns.items()})
    pyarrow.feather.write_feather(pa.table(columns), "data.arrow", chunksize=131)


def test_the_same_values_and_counts_as_in_csv():
    rng = np.random.default_rng(0)

    def draw(*values):
        return [values[i] for i in rng.integers(0, len(values), ROWS)]

    write_both(
        {
            "id": draw(None, -1, -9, 0, 999, 2**32 + 5, 2**63 - 1, -(2**63)),
            "row": draw(None, -1, 0, 999),
            "n": draw(None, -3, 7, 2**24 + 1),
            "x": draw(None, float("nan"), -0.5, 0.1, 1e30),
        }
    )
    inputs = {
        "pair": ids(2, columns=["id", "row"], modulo=1000),
        "wide": tensor("int64", source={"column": "id", "modulo": 2**40 + 1}),
        "row": ids(),
        "filled": ids(column="n", default=4),
        "n": floats(default=-1),
        "logs": floats(2, columns=["n", "x"], default=-2, clamp=[0, 1e9], log=True),
        "x": floats(default=0, standardize={"mean": 3, "stddev": 2}),
    }
    write_echo(inputs, looked_up=["row"])
    values, counts = echo("data.arrow")
    assert set(counts) == {"missing", "defaults", "clamped", "rounded"}
    assert (values, counts) == echo("data.csv")


@pytest.mark.full
@pytest.mark.parametrize(
    ("declared", "value", "part"),
    [
        (floats(), None, "missing"),
        (floats(log=True), -1, "is not a number"),
        (floats(), 1e39, "too large"),
        (ids(), None, "missing"),
        (ids(), 2**31, "out of range"),
    ],
)
def test_a_fault_has_its_place(declared, value, part):
    write_echo({"a": declared})
    write_both({"a": [1] * 200 + [value]})
    fail("train model.json --cluster cpu:1 --data data.arrow", part, place='data.arrow: row 201, column "a"')
