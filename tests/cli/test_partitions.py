"""Folders as Hive, Spark and NVTabular leave them: columns in the folders' names, and side files among the data."""

import gzip
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from command import fail, succeed
from echo import echo, echo_line, floats, hashed, ids, write_echo, write_text

CITIES = ["a/b=c+d%", "São Paulo", None]


def write_clicks():
    table = pa.table({"day": [2, 10, 10], "city": CITIES, "n": [0, 1, 2]})
    pq.write_to_dataset(table, "clicks", partition_cols=["day", "city"], basename_template="{i}.parquet")


def test_partitions_are_columns_and_side_files_are_counted():
    write_echo({"day": floats(), "city": ids(hash=10**9), "n": ids()})
    write_clicks()
    side = ["schema.pbtxt", "_metadata", "_metadata.json", "_file_list.txt", "day=2/.0.parquet.crc"]
    for name in [*side, "_SUCCESS"]:
        write_text(f"clicks/{name}", "n\n9\n")
    Path("clicks/latest").symlink_to("day=10")
    order = [0, 1, 2, 1, 2, 0]
    cities = [hashed(city, 10**9) if city else -1 for city in CITIES]
    assert echo("clicks clicks/day=10 'clicks/day=2/*/*'") == (
        {"day": [[2, 10, 10][n] for n in order], "city": [cities[n] for n in order], "n": order},
        {"unused_files": {f"clicks/{name}": 1 for name in [*side, "latest"]}, "missing": {"city": 2}},
    )


def test_a_pattern_skips_what_its_folder_does_and_no_data():
    write_echo({"n": ids()}, ["n"])
    for name in ["license_plates.csv", "day=1/0.csv", "_temporary/0/0.csv", "LICENCE", "readme.txt"]:
        write_text(f"data/{name}", "n\n9\n")
    counts = {"unused_files": {"data/LICENCE": 1, "data/readme.txt": 1}}
    for given in ["data", "'data/*'"]:
        assert succeed(f"stats model.json --data {given}")["data"] == {"rows": 2, "counts": counts}
    assert succeed("stats model.json --data 'data/_t*'")["data"]["rows"] == 1


def write_each_format():
    """Day d has the rows n = d and d, in a format of its own."""
    for day in range(6):
        Path(f"data/_Day={day}").mkdir(parents=True)
    write_text("data/_Day=0/0.csv", "n\n0\n0\n")
    write_text("data/_Day=0/1.csv", "")
    write_text("data/_Day=1/0.jsonl.gz", gzip.compress(b'{"n": 1}\n' * 2))
    pq.write_table(pa.table({"n": [2, 2]}), "data/_Day=2/000000_0")
    with pa.ipc.new_file("data/_Day=3/0.arrow", pa.schema({"n": pa.int64()})) as writer:
        writer.write_table(pa.table({"n": [3, 3]}))
    np.savez("data/_Day=4/0.npz", n=[4, 4])
    write_text("data/_Day=5/0.libsvm", "1 1:1\n0 2:1\n")


def test_a_model_may_read_partitions_alone_in_any_format():
    write_echo({"day": ids(column="_day")})
    write_each_format()
    assert echo("data")[0] == {"day": sorted([*range(6)] * 2)}


@pytest.mark.full
def test_partitions_may_be_kept():
    write_echo({"n": ids()})
    write_clicks()
    succeed(echo_line("clicks --keep city,N,day", "out.parquet"))
    expected = {"city": CITIES, "N": [0, 1, 2], "day": ["2", "10", "10"], "n": [0, 1, 2]}
    assert pq.read_table("out.parquet").to_pydict() == expected


@pytest.mark.full
def test_a_files_own_column_comes_before_its_path():
    write_echo({"n": ids()})
    write_text("data/n=1/0.csv", "n\n7\n")
    write_text("data/n=1/n=2/0.csv", "m\n8\n")
    write_text("data/n=3/0.jsonl", '{"n": 9}\n')
    assert echo("data")[0] == {"n": [7, 2, 9]}


@pytest.mark.parametrize(
    ("marker", "kind"),
    [("_delta_log/0.json", "Delta Lake"), ("metadata/v1.metadata.json", "Iceberg"), (".hoodie/0.commit", "Hudi")],
)
def test_tables_with_stale_files_are_refused(marker, kind):
    write_echo({"n": ids()}, ["n"])
    write_text(f"table/{marker}", "{}")
    Path("table/data/day=1").mkdir(parents=True)
    path = "table/data/day=1/0.parquet"
    pq.write_table(pa.table({"n": [1]}), path)
    for given in ["table", "'table/data/day=1/*'"]:
        fail(f"stats model.json --data {given}", kind, "changed or deleted", place=path)
    assert succeed(f"stats model.json --data {path}")["data"]["rows"] == 1


def test_format_is_for_files_whose_names_give_none():
    write_echo({"ids": ids(1)}, ["ids"])
    for name in ["train.txt", "train.SVM-00000-of-00002", "train.libsvm.3"]:
        write_text(f"data/{name}", "1 4:1\n")
    write_text("data/train.csv", "ids\n5\n")
    assert succeed("stats model.json --data data --format libsvm")["data"] == {"rows": 4, "counts": {}}
    fail("stats model.json --data data", '"ids"', place="data/train.txt")
