"""Made-up rows like Criteo's in each format. Text has hexadecimal ids, and the typed formats have integers."""

import gzip
import json
import random
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

DISTINCT_ROWS = 20_000
IDS_OF_A_FIELD = 100_000
COUNTS, IDS = [f"I{i}" for i in range(13)], [f"C{i}" for i in range(26)]
Row = dict[str, int | None]


@cache
def distinct_rows(count: int) -> list[Row]:
    """A fifth of the counts are empty and some are negative. Ids are skewed, of 32 bits, and now and then missing."""
    rng = random.Random(0)
    return [
        {"label": int(rng.random() < 0.25)}
        | {name: None if rng.random() < 0.2 else int(rng.paretovariate(0.6)) % 10**6 - 2 for name in COUNTS}
        | {name: None if rng.random() < 0.05 else int(rng.paretovariate(0.2)) * 0x9E3779B1 % 2**32 for name in IDS}
        for _ in range(count)
    ]


def as_text(row: Row) -> dict[str, int | str | None]:
    return {name: f"{value:08x}" if name[0] == "C" and value is not None else value for name, value in row.items()}


def delimited(row: Row, separator: str) -> str:
    return separator.join("" if value is None else str(value) for value in as_text(row).values())


def sparse(row: Row, has_fields: bool) -> str:
    """A count is the weight of its field's one id."""
    entries = [(i, i, round(value / 1e6, 6)) for i, name in enumerate(COUNTS) if (value := row[name]) is not None]
    for i, name in enumerate(IDS):
        if (value := row[name]) is not None:
            entries.append((len(COUNTS) + i, len(COUNTS) + i * IDS_OF_A_FIELD + value % IDS_OF_A_FIELD, 1))
    return " ".join([str(row["label"]), *(":".join(map(str, entry[not has_fields :])) for entry in entries)])


LINES: dict[str, Callable[[Row], str]] = {
    "tsv": lambda row: delimited(row, "\t"),
    "colons": lambda row: delimited(row, "::"),
    "jsonl": lambda row: json.dumps({name: value for name, value in as_text(row).items() if value is not None}),
    "libsvm": lambda row: sparse(row, has_fields=False),
    "libffm": lambda row: sparse(row, has_fields=True),
}


@cache
def examples(count: int) -> list[bytes]:
    import tensorflow as tf

    def feature(name: str, value: int) -> dict[str, Any]:
        return {"int64_list" if name[0] == "C" else "float_list": {"value": [value]}}

    features = ({name: feature(name, x) for name, x in row.items() if x is not None} for row in distinct_rows(count))
    return [tf.train.Example(features={"feature": each}).SerializeToString() for each in features]


def write_stream(name: str, path: Path, rows: int, copies: int) -> None:
    """Of a format whose files can be joined."""
    count = min(rows, DISTINCT_ROWS)
    if name in LINES:
        lines = [LINES[name](row) + "\n" for row in distinct_rows(count)]
        data = "".join(lines[i % count] for i in range(rows)).encode()
    else:
        import tensorflow as tf

        with tf.io.TFRecordWriter(str(path)) as writer:
            for i in range(rows):
                writer.write(examples(count)[i % count])
        data = gzip.compress(path.read_bytes(), 6) if name.endswith(".gz") else path.read_bytes()
    with path.open("wb") as file:
        file.writelines([data] * copies)


def write(name: str, path: Path, rows: int, copies: int) -> None:
    if name not in ("parquet", "arrow", "npz"):
        write_stream(name, path, rows, copies)
        return
    schema = pa.schema([(column, pa.int64() if column in IDS else pa.float32()) for column in ["label", *COUNTS, *IDS]])
    distinct = pa.Table.from_pylist(distinct_rows(min(rows, DISTINCT_ROWS)), schema)
    table = distinct.take(np.arange(rows) % len(distinct))
    if name == "parquet":
        for day in range(2):
            (path / f"day={day}").mkdir(parents=True)
            half = table[: rows // 2] if day == 0 else table[rows // 2 :]
            with pq.ParquetWriter(path / f"day={day}/part-0.parquet", schema) as writer:
                for _ in range(copies):
                    writer.write_table(half)
    elif name == "arrow":
        with pa.ipc.new_file(path, schema) as writer:
            writer.write_table(pa.concat_tables([table] * copies), max_chunksize=65_536)
    else:
        filled = {column: table[column].fill_null(-1 if column in IDS else np.nan) for column in schema.names}
        arrays: dict[str, Any] = {column: np.tile(values.to_numpy(), copies) for column, values in filled.items()}
        np.savez(path, **arrays)
