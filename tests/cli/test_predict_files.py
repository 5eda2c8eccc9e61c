"""The files that `predict` writes, and the columns that it carries through."""

import csv
import datetime
import io
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from command import fail, succeed
from echo import echo_line, floats, ids, write_csv, write_echo, write_text
from files import write_arrays
from models import tensor


def read_rows(path):
    with pa.input_stream(path) as file:
        text = file.read().decode()
    return list(csv.reader(io.StringIO(text, newline=""), delimiter="\t" if ".tsv" in path else ","))


@pytest.mark.parametrize("ending", ["csv", "tsv", "csv.gz", "tsv.bz2", "csv.zst", "csv.lz4"])
def test_text(ending):
    write_echo({"x": floats(), "bag": ids(2, split="|", modulo=9), "big": tensor("int64", 1)}, batch=2)
    x = np.float32([0.1, 1 / 3, -1e-30, 3e38, 16777215])
    notes = ["a,b\tc", 'say "é"', "two\nlines", "", "007"]
    write_csv("data.csv", {"Note": notes, "x": x, "bag": ["1|2", "3", "", "4", "5|6"], "big": [2**63 - 1] * 5})
    succeed(echo_line("data.csv --keep note", f"out.{ending}"))
    header, *rows = read_rows(f"out.{ending}")
    assert header == ["note", "x", "bag.0", "bag.1", "big"]
    columns = [list(column) for column in zip(*rows, strict=True)]
    np.testing.assert_array_equal(np.float32(columns.pop(1)), x)
    assert columns == [notes, ["1", "3", "-1", "4", "5"], ["2", "-1", "-1", "-1", "6"], [str(2**63 - 1)] * 5]


def test_parquet_keeps_values_and_types():
    kept = pa.table(
        {
            "id": pa.array([2**64 - 1, None, 0], pa.uint64()),
            "text": ["=1+1", " spaces ", None],
            "day": [datetime.date(2024, 2, 29)] * 3,
            "word": pa.array(["b", "a", "b"]).dictionary_encode(),
            "list": [[1, 2], None, []],
            "struct": [{"a": 1}, {"a": None}, None],
        }
    )
    write_echo({"x": floats(1), "square": ids(2, 2)}, batch=2)
    squares = np.arange(12).reshape(3, 2, 2)
    table = kept.append_column("x", [[0.5, 1, 2]]).append_column("square", [squares.tolist()])
    pq.write_table(table, "data.parquet")
    report = succeed(echo_line(f"data.parquet --keep {','.join(kept.column_names)}", "out.parquet"))
    written = pq.read_table("out.parquet")
    assert written.to_pydict() == kept.to_pydict() | {"x": [0.5, 1, 2], "square": squares.reshape(3, 4).tolist()}
    assert written.schema.types == [*kept.schema.types, pa.float32(), pa.list_(pa.int32(), 4)]
    assert report["data"]["counts"] == {}


@pytest.mark.parametrize("output", ["out.csv", "out.parquet"])
def test_kept_columns_stay_with_their_rows_across_pieces_files_and_devices(output):
    write_echo({"n": ids()}, batch=1000)
    write_text("1.csv", "n,key\n" + "".join(f"{n},k{n}\n" + "\n" * (n % 999 == 0) for n in range(30_000)))
    rest = range(30_000, 40_001)
    pq.write_table(pa.table({"key": [f"k{n}" for n in rest], "n": rest}), "2.parquet", row_group_size=777)
    succeed(echo_line("1.csv 2.parquet --keep key", output).replace("cpu:1", "cpu:3"))
    if output == "out.csv":
        assert read_rows(output) == [["key", "n"], *([f"k{n}", str(n)] for n in range(40_001))]
    else:
        assert pq.read_table(output).to_pylist() == [{"key": f"k{n}", "n": n} for n in range(40_001)]


def test_columns_of_arrays_may_be_kept():
    write_echo({"n": ids()})
    write_arrays("data.safetensors", {"n": [1, 2], "key": [[2**40], [7]], "pair": [[0.5, 1.5], [2.5, 3.5]]})
    succeed(echo_line("data.safetensors --keep key,pair,pair[1]", "out.parquet"))
    expected = {"key": [2**40, 7], "pair": [[0.5, 1.5], [2.5, 3.5]], "pair[1]": [1.5, 3.5], "n": [1, 2]}
    assert pq.read_table("out.parquet").to_pydict() == expected


def test_formulas_are_defused_and_counted():
    formulas, harmless = ["=1+1", "+A1", "-2+3", "@SUM(A1)"], ["-5", "+1.5e3", "a=b", "'quoted"]
    write_echo({"n": ids()})
    write_csv("data.csv", {"n": [-1] * 8, "note": formulas + harmless})
    report = succeed(echo_line("data.csv --keep note", "out.csv"))
    assert read_rows("out.csv")[1:] == [[text, "-1"] for text in [*(f"'{text}" for text in formulas), *harmless]]
    assert report["data"]["counts"] == {"formulas": {"note": 4}}


def test_no_samples_give_only_the_columns():
    write_echo({"n": ids(2, split="|")})
    write_text("data.csv", "n,key\n")
    for output in ["out.csv", "out.parquet"]:
        assert succeed(echo_line("data.csv --keep key", output))["samples"] == 0
    assert read_rows("out.csv") == [["key", "n.0", "n.1"]]
    assert pq.read_table("out.parquet").to_pydict() == {"key": [], "n": []}


@pytest.mark.parametrize("output", ["out.csv", "out.csv.gz", "out.parquet", "out.safetensors", "new/out.csv"])
def test_a_late_fault_leaves_the_earlier_file_and_nothing_else(output):
    write_echo({"n": ids()}, batch=4096)
    write_text("data.csv", "n\n" + "1\n" * 20_000 + "x\n")
    write_text(Path(output).name, "earlier")
    fail(echo_line("data.csv", output), '"x"', place="line 20002")


@pytest.mark.parametrize("output", ["out.csv", "out.csv.gz", "out.parquet"])
def test_a_write_that_fails_leaves_nothing(output):
    write_echo({"n": ids()})
    write_csv("data.csv", {"n": range(500)})
    fail(
        echo_line("data.csv", output), "make room", kind="write_failed", place=output, prefix=["prlimit", "--fsize=100"]
    )


@pytest.mark.parametrize(
    ("flags", "output", "place", "part"),
    [
        ("--keep kye", "out.csv", "data.parquet", 'did you mean "key"?'),
        ("--keep n", "out.csv", "out.csv", "two of its columns"),
        ("--keep list", "out.csv", "--keep", "write Parquet"),
        ("--keep key", "out.safetensors", "--keep", "CSV or Parquet"),
        ("", "out.xlsx", "out.xlsx", ".parquet"),
        ("", "data.parquet", "data.parquet", "would be lost"),
    ],
)
def test_what_cannot_be_written(flags, output, place, part):
    write_echo({"n": ids()})
    pq.write_table(pa.table({"n": [1], "key": ["a"], "list": [[1, 2]]}), "data.parquet")
    fail(echo_line(f"data.parquet {flags}", output), part, place=place)
