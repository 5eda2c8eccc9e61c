"""Writes the same samples in each format, with the format's own library where it has one.

Samples are a dict of `Column`s. The writers in FOREIGN need the environment of `scripts/setup readers`, in which
`write_foreign` runs this file.
"""

import csv
import datetime
import gzip
import json
import pickle
import struct
import subprocess
import sys
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq

READERS = Path(__file__).resolve().parents[2] / ".deps/readers"
ARROW_TYPES = {int: pa.int64(), float: pa.float64(), str: pa.string(), bool: pa.bool_()}
ARROW_TYPES[datetime.datetime] = pa.timestamp("us")
# The column that names a sample's folder. Its values ascend, and the missing ones come last.
PARTITION = "day"


class Column(NamedTuple):
    """None is a missing value. In text files, a bag's values are joined by bars."""

    kind: type
    values: list
    is_bag: bool = False


def rows_of(samples):
    return [dict(zip(samples, row, strict=True)) for row in zip(*(c.values for c in samples.values()), strict=True)]


def cell(value):
    if isinstance(value, list):
        return "|".join(map(cell, value))
    return "" if value is None else str(value)


def cells_of(samples):
    return [list(samples), *([cell(value) for value in row.values()] for row in rows_of(samples))]


def write_lines(path, lines):
    Path(path).write_text("".join(line + "\n" for line in lines), encoding="utf-8")


def write_csv(path, samples, **dialect):
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, **dialect).writerows(cells_of(samples))


def write_colons(path, samples):
    write_lines(path, map("::".join, cells_of(samples)))


def write_aligned(path, samples):
    def quoted(text):
        return '"' + text.replace('"', '""') + '"' if not text or " " in text or '"' in text else text

    write_lines(path, (" ".join(quoted(text).rjust(12) for text in row) for row in cells_of(samples)))


def write_json_lines(path, samples):
    """In every other row, a missing value or an empty bag has no key, and the text is ASCII."""
    rows = rows_of(samples)
    rows[1::2] = [{name: value for name, value in row.items() if value not in (None, [])} for row in rows[1::2]]
    write_lines(path, (json.dumps(row, default=str, ensure_ascii=i % 2 == 1) for i, row in enumerate(rows)))


def table_of(samples):
    types = {name: pa.list_(ARROW_TYPES[c.kind]) if c.is_bag else ARROW_TYPES[c.kind] for name, c in samples.items()}
    return pa.table({name: pa.array(column.values, types[name]) for name, column in samples.items()})


def write_ipc(new, path, samples):
    table = table_of(samples)
    with new(path, table.schema) as writer:
        writer.write_table(table, max_chunksize=17)


def write_partitions(path, samples):
    pq.write_to_dataset(table_of(samples), path, partition_cols=[PARTITION], preserve_order=True)
    Path(path, "schema.pbtxt").write_text('feature {\n  name: "label"\n}\n')


def write_npz(save, path, samples):
    """Only for numbers. A column with missing values has floats."""
    arrays = {}
    for name, (kind, values, is_bag) in samples.items():
        if is_bag:
            arrays[f"{name}.values"] = np.array([value for bag in values for value in bag], kind)
            arrays[f"{name}.lengths"] = np.array([len(bag) for bag in values])
        else:
            arrays[name] = np.array(values, float if None in values else kind)
    save(path, **arrays)


@cache
def example_class():
    """tf.train.Example without TensorFlow. A map is a list of entries on the wire."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    field = descriptor_pb2.FieldDescriptorProto
    repeated = field.LABEL_REPEATED
    messages = {
        "BytesList": {"value": {"type": field.TYPE_BYTES, "label": repeated}},
        "FloatList": {"value": {"type": field.TYPE_FLOAT, "label": repeated}},
        "Int64List": {"value": {"type": field.TYPE_INT64, "label": repeated}},
        "Feature": {f"{kind.lower()}_list": {"type_name": f"{kind}List"} for kind in ["Bytes", "Float", "Int64"]},
        "Entry": {"key": {"type": field.TYPE_STRING}, "value": {"type_name": "Feature"}},
        "Features": {"feature": {"type_name": "Entry", "label": repeated}},
        "Example": {"features": {"type_name": "Features"}},
    }
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    for message, fields in messages.items():
        file.message_type.add(name=message).field.extend(
            field(name=name, number=number, **keys) for number, (name, keys) in enumerate(fields.items(), 1)
        )
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))


def features_of(samples):
    """Each row's, as protobuf takes them. A missing value is an empty list, or in every other row has no feature."""
    for i, row in enumerate(rows_of(samples)):
        features = {}
        for name, value in row.items():
            kind = samples[name].kind
            values = value if samples[name].is_bag else [value] * (value is not None)
            if not values and i % 2:
                continue
            if kind is float:
                features[name] = {"float_list": {"value": values}}
            elif kind is int:
                features[name] = {"int64_list": {"value": values}}
            else:
                features[name] = {"bytes_list": {"value": [cell(each).encode() for each in values]}}
        yield features


@cache
def crc_table():
    table = [*range(256)]
    for _ in range(8):
        table = [crc >> 1 ^ 0x82F63B78 * (crc & 1) for crc in table]
    return table


def with_checksum(data):
    """CRC-32C, masked as TFRecord has it."""
    table, crc = crc_table(), 0xFFFFFFFF
    for byte in data:
        crc = table[(crc ^ byte) & 255] ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def write_tfrecord(open_file, path, samples):
    with open_file(path, "wb") as file:
        for features in features_of(samples):
            entries = [{"key": name, "value": feature} for name, feature in features.items()]
            data = example_class()(features={"feature": entries}).SerializeToString()
            file.write(with_checksum(struct.pack("<Q", len(data))) + with_checksum(data))


def write_sparse(names, path, samples):
    """`names` are the columns that make up an entry."""
    lines = ["# a comment"]
    for i, row in enumerate(rows_of(samples)):
        query = [f"qid:{row['qid']}"] if "qid" in row else []
        entries = [":".join(map(str, entry)) for entry in zip(*(row[name] for name in names), strict=True)]
        lines.append(" ".join([str(row["label"]), *query, *entries]) + " # another" * (i % 5 == 0))
    write_lines(path, lines)


# By the names of their files.
OWN = {
    "plain.csv": write_csv,
    "tabs.tsv": partial(write_csv, delimiter="\t"),
    "colons.dat": write_colons,
    "spaces.txt": partial(write_csv, delimiter=" "),
    "aligned.txt": write_aligned,
    "json.jsonl": write_json_lines,
    "file.arrow": partial(write_ipc, pa.ipc.new_file),
    "stream.arrow": partial(write_ipc, pa.ipc.new_stream),
    "lz4.feather": lambda path, samples: pyarrow.feather.write_feather(table_of(samples), path, chunksize=23),
    "groups.parquet": lambda path, samples: pq.write_table(table_of(samples), path, row_group_size=19),
    "partitions": write_partitions,
    "plain.npz": partial(write_npz, np.savez),
    "deflated.npz": partial(write_npz, np.savez_compressed),
    "plain.tfrecord": partial(write_tfrecord, open),
    "gzip.tfrecord.gz": partial(write_tfrecord, gzip.open),
    "plain.libsvm": partial(write_sparse, ["ids", "weights"]),
    "plain.libffm": partial(write_sparse, ["fields", "ids", "weights"]),
}


def write_with_tensorflow(compression, path, samples):
    import tensorflow as tf

    with tf.io.TFRecordWriter(path, compression) as writer:
        for features in features_of(samples):
            writer.write(tf.train.Example(features={"feature": features}).SerializeToString())


def write_with_scikit_learn(path, samples):
    from scipy.sparse import csr_array
    from sklearn.datasets import dump_svmlight_file

    ids, weights = ([value for bag in samples[name].values for value in bag] for name in ["ids", "weights"])
    starts = np.cumsum([0, *map(len, samples["ids"].values)], dtype=np.int32)
    matrix = csr_array((weights, np.int32(ids), starts))
    queries = samples["qid"].values if "qid" in samples else None
    dump_svmlight_file(matrix, samples["label"].values, path, comment="a comment", query_id=queries)


def write_with_polars(method, path, samples, **options):
    import polars

    getattr(polars.from_arrow(table_of(samples)), method)(path, **options)


def write_with_pandas(method, path, samples, **options):
    import pandas

    frame = table_of(samples).to_pandas(types_mapper={pa.int64(): pandas.Int64Dtype()}.get)
    for name in [name for name, column in samples.items() if column.is_bag]:
        frame[name] = [cell(bag) if method == "to_csv" else bag for bag in samples[name].values]
    getattr(frame, method)(path, **options)


FOREIGN = {
    "tensorflow.tfrecords": partial(write_with_tensorflow, ""),
    "tensorflow.tfrecords.gz": partial(write_with_tensorflow, "GZIP"),
    "scikit_learn.svm": write_with_scikit_learn,
    "polars.arrow": partial(write_with_polars, "write_ipc", compression="zstd"),
    "polars_stream.arrow": partial(write_with_polars, "write_ipc_stream"),
    "polars.ndjson": partial(write_with_polars, "write_ndjson"),
    "polars_partitions": partial(write_with_polars, "write_parquet", partition_by=PARTITION),
    "pandas.txt": partial(write_with_pandas, "to_csv", sep=" "),
    "pandas.feather": partial(write_with_pandas, "to_feather"),
    "pandas.jsonl": partial(write_with_pandas, "to_json", orient="records", lines=True, date_format="iso"),
}


def write_foreign(jobs):
    """Each job is a path that ends in a name of FOREIGN, and its samples."""
    subprocess.run([READERS / "bin/python", __file__], input=pickle.dumps(jobs), check=True)


if __name__ == "__main__":
    for target, given in pickle.load(sys.stdin.buffer):
        FOREIGN[target.name](str(target), given)
