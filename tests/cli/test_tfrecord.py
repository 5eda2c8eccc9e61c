"""TFRecord files of tf.train.Example."""

import gzip
import json
import struct
import subprocess
import zlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from command import fail, succeed
from echo import MODEL, echo, echo_line, floats, hashed, ids, padded, write_csv, write_echo, write_text
from files import ROOT, read_arrays
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

N = 10**9
READERS = ROOT / ".deps/readers/bin/python"
KINDS = {bytes: "bytes_list", str: "bytes_list", float: "float_list", int: "int64_list"}
SCHEMA = """name: "example.proto" syntax: "proto3"
message_type {name: "Bytes" field {name: "value" number: 1 label: LABEL_REPEATED type: TYPE_BYTES}}
message_type {name: "Floats" field {name: "value" number: 1 label: LABEL_REPEATED type: TYPE_FLOAT}}
message_type {name: "Ints" field {name: "value" number: 1 label: LABEL_REPEATED type: TYPE_INT64}}
message_type {name: "Feature" oneof_decl {name: "kind"}
  field {name: "bytes_list" number: 1 type_name: ".Bytes" oneof_index: 0}
  field {name: "float_list" number: 2 type_name: ".Floats" oneof_index: 0}
  field {name: "int64_list" number: 3 type_name: ".Ints" oneof_index: 0}}
message_type {name: "Features"
  field {name: "feature" number: 1 label: LABEL_REPEATED type_name: ".Features.FeatureEntry"}
  nested_type {name: "FeatureEntry" options {map_entry: true}
    field {name: "key" number: 1 type: TYPE_STRING} field {name: "value" number: 2 type_name: ".Feature"}}}
message_type {name: "Example" field {name: "features" number: 1 type_name: ".Features"}}"""


def example_class():
    schema = text_format.Parse(SCHEMA, descriptor_pb2.FileDescriptorProto())
    for message in [*schema.message_type, schema.message_type[4].nested_type[0]]:
        for own in message.field:
            own.label = own.label or own.LABEL_OPTIONAL
            own.type = own.TYPE_MESSAGE if own.type_name else own.type
    pool = descriptor_pool.DescriptorPool()
    pool.Add(schema)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))


Example = example_class()


def example(**features):
    """None is a feature without a kind, and an empty list one of floats."""
    message = Example()
    for name, given in features.items():
        feature = message.features.feature[name]
        if given is not None:
            values = given if isinstance(given, list) else [given]
            own = getattr(feature, KINDS[type(values[0]) if values else float])
            own.value.extend(value.encode() if isinstance(value, str) else value for value in values)
            own.SetInParent()
    return message.SerializeToString()


def remainder(byte):
    for _ in range(8):
        byte = byte >> 1 ^ (byte & 1) * 0x82F63B78
    return byte


REMAINDERS = [remainder(byte) for byte in range(256)]


def checked(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc = REMAINDERS[(crc ^ byte) & 255] ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def records(*examples):
    return b"".join(checked(struct.pack("<Q", len(data))) + checked(data) for data in examples)


def field(number, data):
    return bytes([number << 3 | 2, len(data)]) + data


def refuse(data, *parts, place):
    assert fail(f"stats model.json --data {data} -o stats.json", *parts)["place"] == place


def test_the_same_samples_as_in_csv():
    """A value is missing in each of the three ways, and a bag is a list or one text."""
    write_echo(
        {
            "pair": ids(2, columns=["a", "b"], hash=N),
            "known": ids(column="b", hash=N, default="none"),
            "tags": ids(3, split="|", hash=N, truncate="keep_last"),
            "both": ids(3, cross=["a", {"column": "tags", "split": "|"}], hash=N, truncate="keep_first"),
            "x": floats(default=7),
            "spelled": ids(column="x", hash=N),
            "bucket": ids(column="x", buckets=[0.7]),
            "label": floats(labels={"no": 0, "yes": 1}),
            "hour": ids(column="at", time="hour"),
            "grid": ids(2, 2, split="|", hash=N),
        },
        data={"missing": ["?", "-9"]},
    )
    columns = {
        "a": [-1, "", 5, "", -9],
        "b": ["é", "x y", "", "?", "3.0"],
        "tags": ["p|q|r|s", "", "-1", "p||-1", "q|"],
        "x": [0.7, "", 0.1, -9, ""],
        "label": ["no", "Yes", "no", "no", "yes"],
        "at": [1709287200, "", 1709290800, "", ""],
        "grid": ["1|2|3|4", "1|-1|3|-1", "5|6|7|8", "1|1|1|1", "0|0|0|0"],
    }
    write_csv("a.csv", columns)
    file = records(
        example(a=-1, b="é", tags=list("pqrs"), x=0.7, label="no", at=1709287200, grid=[1, 2, 3, 4], other=b"\xff"),
        example(b=" x y ", label="Yes", grid=[1, -1, 3, -1]),
        example(a=5, b=None, tags="-1", x=0.1, label="no", at=1709290800, grid=[5, 6, 7, 8]),
        example(a=[], b="?", tags=["p", "", "-1"], x=-9.0, label="no", at=[], grid=[1, 1, 1, 1]),
        example(a=-9, b="3.0", tags="q|", x=float("nan"), label="yes", at=None, grid=[0, 0, 0, 0]),
    )
    write_text("a.tfrecord", file)
    write_text("b.tfrecord.gz", gzip.compress(file))
    write_text("zlib.tfrecords", zlib.compress(file))
    values, counts = echo("a.tfrecord b.tfrecord.gz zlib.tfrecords")
    assert values["pair"][:2] == [[hashed("-1", N), hashed("é", N)], [-1, hashed("x y", N)]]
    assert (values, counts) == echo("a.csv a.csv a.csv")


def test_lists_positions_and_kept_columns():
    write_echo({"bag": ids(2, hash=N), "second": ids(column="BAG[1]", hash=N), "raw": ids(hash=N)})
    rows = [example(bag=[3, -1], raw=b"\0\xff", x=0.1, name="ann"), example(bag=[-1]), example(bag=[4, 2**63 - 1])]
    write_text("a.tfrecord", records(*rows))
    succeed(echo_line("a.tfrecord --keep Bag,bag[1],RAW,x,name", "out.parquet"))
    table = pq.read_table("out.parquet")
    assert table.schema.field("x").type == pa.float32()
    assert table.to_pydict() == {
        "Bag": [[3, -1], [-1], [4, 2**63 - 1]],
        "bag[1]": [-1, None, 2**63 - 1],
        "RAW": [b"\0\xff", None, None],
        "x": [float(np.float32(0.1)), None, None],
        "name": ["ann", None, None],
        "bag": padded([[hashed("3", N)], [], [hashed("4", N), hashed(str(2**63 - 1), N)]], 2),
        "second": [-1, -1, hashed(str(2**63 - 1), N)],
        "raw": [hashed("00ff", N), -1, -1],
    }


def test_any_encoding_is_read_as_protobuf_reads_it():
    def entry(*parts):
        return field(1, field(1, b"".join(parts)))

    def value(*lists):
        return field(2, b"".join(lists))

    key, one, two = field(1, b"a"), field(3, field(1, b"\1")), field(3, b"\x08\2")
    unknown = b"\x78\x96\1" + b"\x79" + bytes(8) + b"\x7d" + bytes(4) + field(15, b"x") + b"\x7b\x08\1\x7c"
    half = struct.pack("<f", 0.5)
    rows = [
        entry(key, value(field(3, b"\x08\7" + field(1, b"\x81\1\2") + unknown))),
        unknown + entry(value(one, unknown, two), key) + field(1, unknown),
        entry(key, value(one)) + entry(key, value(two)),
        entry(key, value(one), value(two)),
        entry(key, value(one, field(2, field(1, half)), two)),
        entry(key, value(one)) + entry(key),
        entry(field(1, b"b"), key, value(one)),
        entry(field(1, b"x"), value(field(2, b"\x0d" + half + field(1, half)))),
        b"",
    ]
    write_echo({"a": ids(3), "x": floats(2, default=0)}, looked_up=["a"])
    write_text("a.tfrecord", records(*rows))
    values, _ = echo("a.tfrecord")
    parsed = [Example.FromString(row).features.feature for row in rows]
    assert values["a"] == padded([list(row["a"].int64_list.value) for row in parsed], 3)
    assert values["x"] == padded([list(row["x"].float_list.value) for row in parsed], 2, 0)
    assert values["a"][:5] == padded([[7, 129, 2], [1, 2], [2], [1, 2], [2]], 3)


def test_a_rare_feature_is_found_and_a_misspelt_one_is_not():
    common = records(example(item=1, pad="x" * 200)) * 9000
    write_text("day_1.tfrecord", common)
    write_text("day_2.tfrecord", common + records(example(Coupon=[4, 5])))
    write_echo({"item": ids(), "coupon": ids(2)}, looked_up=["item", "coupon"])
    assert echo("day_*")[0]["coupon"] == [[-1, -1]] * 18_000 + [[4, 5]]
    refuse("day_1.tfrecord", 'none of the 9,000 records has the feature "coupon"', place="day_1.tfrecord")
    write_echo({"a": ids(column="itme")}, looked_up=["a"])
    refuse("day_*", "18,001 records in this and 1 other file", 'did you mean "item"', place="day_1.tfrecord")
    write_echo({"a": ids(column="coupon[2]")}, looked_up=["a"])
    refuse("day_*", '"coupon" has at most 2 values', place="day_1.tfrecord")


def test_a_length_that_looks_compressed():
    write_echo({"a": ids()}, looked_up=["a"])
    for length in (0x8B1F, 0x0178):
        rows = (example(a=7, pad="x" * size) for size in range(length - 50, length))
        write_text("a.tfrecord", records(next(row for row in rows if len(row) == length)))
        succeed("stats model.json --data a.tfrecord -o stats.json")


GOOD = records(example(a=1))
BAD_RECORDS = {
    "data": (GOOD[:14] + b"\xff" + GOOD[15:], "its data does not match its checksum"),
    "length": (b"\xff" + GOOD[1:], "its length does not match its checksum"),
    "cut length": (GOOD[:5], "cut short"),
    "cut data": (GOOD[:-1], f"after {len(GOOD) - 1} of the record's {len(GOOD)} bytes"),
    "huge": (checked(struct.pack("<Q", 2**64 - 1)), "a record may have 16"),
    "text": (records(b"some line of text"), "no tf.train.Example"),
    "sequence": (records(example(a=1) + field(2, field(1, field(1, b"a")))), "SequenceExample"),
    "kind": (records(example(a=1.0)), '"a" is a float_list, and in record 1 an int64_list'),
    "spelling": (records(example(B=1)), 'both the features "b" and "B"'),
}


@pytest.mark.parametrize("name", BAD_RECORDS)
def test_a_bad_record_is_refused_with_its_place(name):
    bad, part = BAD_RECORDS[name]
    write_echo({"a": ids(), "b": ids(column="b")}, looked_up=["a", "b"])
    start = GOOD * 9000 + records(example(b=1))
    write_text("a.tfrecord", start + bad)
    refuse("a.tfrecord", part, place=f"a.tfrecord: record 9002, at byte {len(start)}")


def test_a_bad_file_is_refused():
    write_echo({"a": ids()}, looked_up=["a"])
    write_text("a.tfrecord", "a,b\n1,2\n3,4\n5,6\n")
    refuse("a.tfrecord", "no TFRecord file", place="a.tfrecord: record 1, at byte 0")
    write_text("a.tfrecord", gzip.compress(GOOD + GOOD[:-1]))
    refuse("a.tfrecord", "cut short", place=f"a.tfrecord: record 2, at unpacked byte {len(GOOD)}")
    write_text("a.tfrecord", gzip.compress(GOOD * 9)[:-9])
    fail("stats model.json --data a.tfrecord -o stats.json", "truncated", place="a.tfrecord")
    write_text("a.tfrecord", GOOD + records(example(a=[1, 2])))
    refuse("a.tfrecord", "there are 2 values", place='a.tfrecord: record 2, column "a"')


@pytest.mark.full
def test_a_holdout_and_a_vocabulary_are_those_of_csv():
    items = np.random.default_rng(0).zipf(1.5, 3000).tolist()
    bags = [items[row : row + row % 4] for row in range(len(items))]
    write_csv("a.csv", {"bag": ["|".join(map(str, bag)) for bag in bags], "x": items})
    write_text("a.tfrecord", records(*(example(bag=bag, x=x) for bag, x in zip(bags, items, strict=True))))
    inputs = {"bag": ids(3, split="|", vocabulary="v"), "x": floats(log=True, standardize=True)}
    write_echo(inputs, looked_up=["bag"], vocabularies={"v": {"size": 50}})
    model = json.loads(Path("model.json").read_text())
    model["nodes"][-1]["name"] = "shift"
    model["nodes"] += [
        {"name": "guess", "op": "mul", "inputs": ["x", "shift"]},
        {"name": "loss", "op": "mse", "inputs": ["guess", "x"]},
    ]
    write_text("model.json", json.dumps(model))
    reports = [
        succeed(f"train {MODEL} --data a.{ending} --holdout 0.3 --shuffle --save {ending}.safetensors")
        for ending in ("csv", "tfrecord")
    ]
    assert reports[0]["metrics"] == reports[1]["metrics"]
    np.testing.assert_equal(read_arrays("tfrecord.safetensors"), read_arrays("csv.safetensors"))


@pytest.mark.full
def test_a_kept_feature_that_turns_into_a_list():
    write_echo({"a": ids()})
    write_text("a.tfrecord", records(example(a=1, b=1, pad="x" * 1000)) * 6000 + records(example(a=1, b=[1, 2])))
    fail(echo_line("a.tfrecord --keep b", "out.parquet"), 'keep "b[0]"', place="record 6001")


WRITE_WITH_TENSORFLOW = """
import tensorflow as tf
for kind in ("", "GZIP", "ZLIB"):
    with tf.io.TFRecordWriter(f"part{kind}.tfrecord", kind) as file:
        for row in range(3000):
            example = tf.train.Example()
            example.features.feature["bag"].int64_list.value.extend(range(row % 4))
            example.features.feature["x"].float_list.value.append(row / 4)
            example.features.feature["name"].bytes_list.value.append(b"n%d" % row)
            file.write(example.SerializeToString())
"""


@pytest.mark.full
@pytest.mark.skipif(not READERS.exists(), reason="TensorFlow is not installed; run scripts/setup readers")
def test_what_tensorflow_writes():
    subprocess.run([READERS, "-c", WRITE_WITH_TENSORFLOW], check=True)
    write_echo({"bag": ids(3), "x": floats(), "name": ids(hash=N)}, looked_up=["bag"])
    assert echo("part*")[0] == {
        "bag": 3 * padded([range(row % 4) for row in range(3000)], 3),
        "x": 3 * [row / 4 for row in range(3000)],
        "name": 3 * [hashed(f"n{row}", N) for row in range(3000)],
    }
