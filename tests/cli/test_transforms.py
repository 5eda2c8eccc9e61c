"""How a `source` turns cells into inputs, and what it counts. Python gives the expected values."""

import numpy as np
import pytest
from command import fail, predict, succeed
from echo import MODEL, ROWS, echo, floats, hashed, ids, padded, refuse, write_csv, write_echo, write_text
from files import assert_close, write_arrays, write_json
from models import edited, example, node, tensor

N = 1000
VALUES = {"v": {"values": ["b", "a", 7, "2.0"]}}


def hashes(*bags):
    return [[hashed(text, N) for text in bag] for bag in bags]


def test_the_hash_never_changes():
    write_echo({"a": tensor("int64", source={"hash": 2**48})})
    texts = ["b", "Hello, world", "héllo 世界", "007", "-1", "NA", "1.50", "x" * 1000]
    write_csv("data.csv", {"a": texts})
    assert echo("data.csv") == ({"a": [hashed(text, 2**48) for text in texts]}, {})
    assert hashed("a", 2**64) == 0x02C0BDBF481420F8


# The input, its cells in the column "a", its values, and what is counted.
ONE_COLUMN = {
    "integers": (ids(), ["5", "-1", "3.00", "007", "true"], [5, -1, 3, 7, 1], {}),
    "int64": (tensor("int64", source={}), [2**63 - 1, -(2**63), "2.0"], [2**63 - 1, -(2**63), 2], {}),
    "hexadecimal": (ids(hexadecimal=True), ["ff", "0x1F", "10", "1e3"], [255, 31, 16, 483], {}),
    "modulo": (ids(modulo=7), [9, -9, 2**64 - 1, -1, ""], [2, 5, (2**64 - 1) % 7, -1, -1], {"missing": 1}),
    "wide_hexadecimal": (ids(hexadecimal=True, modulo=N), ["80000000", "F" * 16], [2**31 % N, (2**64 - 1) % N], {}),
    "hash": (ids(hash=N), [" a ", "A", "3.0", ""], [*hashes("aA3")[0], -1], {"missing": 1}),
    "hashed_default": (ids(hash=N, default="none"), ["", "a"], hashes(["none", "a"])[0], {"defaults": 1}),
    "hashed_number_default": (ids(hash=N, default=0), ["", "0"], hashes("00")[0], {"defaults": 1}),
    "vocabulary": (ids(vocabulary="v"), ["a", "b", "7.0", "A", ""], [2, 1, 3, 0, -1], {"unknown": 1, "missing": 1}),
    "vocabulary_with_a_whole_float": (ids(vocabulary="v"), ["2.0"], [4], {}),
    "buckets": (ids(buckets=[18, 65]), [17.9, 18, 64, 65, -1, "NA"], [0, 1, 1, 2, 0, -1], {"missing": 1}),
    "log_buckets": (ids(buckets=[0.5, 2], clamp=[0, None], log=True), [-5, 1, 6, 7], [0, 1, 1, 2], {"clamped": 1}),
    "labels": (floats(labels={"No": 0, "yes": 0.5}), ["no", "YES", " yes"], [0, 0.5, 0.5], {}),
    "integer_labels": (ids(labels={"-1": 0, "1": 1}), [-1, 1, "1.0"], [0, 1, 1], {}),
    "labels_that_are_whole_floats": (floats(labels={"1.0": 0, "2.0": 1}), ["1.0", "2.0"], [0, 1], {}),
    "default_label": (floats(labels={"no": 0, "yes": 1}, default="yes"), ["", "no"], [1, 0], {"defaults": 1}),
    "booleans": (floats(), ["true", "FALSE"], [1, 0], {}),
    "no_numbers": (floats(default=5), ["", "NA", "N/A", "NaN", "null", "None", "\\N"], [5] * 7, {"defaults": 7}),
    "clamp": (floats(clamp=[0, 2]), [-1, 0, 1.5, 2, 1e300], [0, 0, 1.5, 2, 2], {"clamped": 2}),
    "log": (floats(log=True), [0, 9, -0.5], np.log([1, 10, 0.5]), {}),
    "log_offset": (floats(log=3), [0, -2], np.log([3, 1]), {}),
    "all_steps_in_order": (
        floats(default=-4, clamp=[0, 9], log=True, standardize={"mean": 3, "stddev": 2}),
        ["", 4, 50],
        (np.log([1, 5, 10]) - 3) / 2,
        {"defaults": 1, "clamped": 2},
    ),
    "split": (ids(3, split="|", hash=N), ["a|b|a", " c ||", ""], padded(hashes("aba", "c", ""), 3), {}),
    "long_split": (ids(2, split="::", hash=N), ["a:b::c"], hashes(["a:b", "c"]), {}),
    "split_at_spaces": (floats(2, split=" "), ["1   2", "[3. 4.]"], [[1, 2], [3, 4]], {}),
    "printed_lists": (ids(2, split=",", hash=N), [["a", "b"], [1], []], padded(hashes("ab", "1", ""), 2), {}),
    "printed_commas": (ids(3, split=",", hash=N), [["a, b", "c"]], padded(hashes(["a, b", "c"]), 3), {}),
    "empty_bag_default": (ids(2, split="|", modulo=9, default=4), ["", "1"], [[4, -1], [1, -1]], {"defaults": 1}),
    "gap_in_numbers": (floats(3, split="|", default=9), ["1||3", "4"], [[1, 9, 3], [4, 9, 9]], {"defaults": 3}),
    "keep_first": (
        ids(2, split="|", modulo=9, truncate="keep_first"),
        ["1|2|3|4", "5", "6|7"],
        [[1, 2], [5, -1], [6, 7]],
        {"truncated": 2},
    ),
    "keep_last": (ids(2, split="|", modulo=9, truncate="keep_last"), ["1|2|3|-1"], [[2, 3]], {"truncated": 1}),
}


@pytest.mark.parametrize("name", ONE_COLUMN)
def test_one_column(name):
    declared, cells, expected, counts = ONE_COLUMN[name]
    write_echo({"a": declared}, vocabularies=VALUES)
    write_csv("data.csv", {"a": cells, "row": range(len(cells))})
    values, counted = echo("data.csv")
    if declared["dtype"] == "float32":
        assert_close(values["a"], expected)
    else:
        assert values["a"] == expected
    assert counted == {kind: {"a": count} for kind, count in counts.items()}


@pytest.mark.parametrize(
    ("declared", "cell", "parts"),
    [
        (ids(hexadecimal=True, modulo=9), "xyz", ['"xyz"', "hexadecimal"]),
        (ids(hexadecimal=True, modulo=9), "1" + "0" * 16, ["64 bits"]),
        (ids(hexadecimal=True), "80000000", ["2147483648", "int64"]),
        (ids(), "", ["missing", '"default"']),
        (ids(2, modulo=9), "1|2", ['"1|2"', '"split"']),
        (floats(log=True), "-1", ["log(-1 + 1)", '"clamp"']),
        (floats(labels={"no": 0, "yes": 1}), "yess", ['"yess"', 'did you mean "yes"?']),
        (floats(), "yes", ['"yes"', '"labels"']),
        (floats(3, split="|"), "1|2", ["2 values", "needs 3"]),
        (floats(3, split="|"), "1||2", ["missing"]),
    ],
)
def test_a_cell_that_a_transform_refuses(declared, cell, parts):
    write_echo({"a": declared})
    write_csv("data.csv", {"row": [0], "a": [cell]})
    refuse("data.csv", *parts, place='data.csv: line 2, column "a"')


def test_several_columns():
    inputs = {
        "numbers": floats(3, columns="n{9..11}"),
        "joined": ids(4, columns=["a", "b"], split="|", hash=N),
        "bags": ids(2, 2, columns=["b", "a"], split="|", hash=N),
        "apart": ids(2, columns=["n9", "n10"], hash=N, per_column=True),
        "ranges": ids(2, columns=["n9", "n10"], buckets=[2, 4], per_column=True),
        "places": ids(2, columns=["gap", "n9"], modulo=N),
    }
    write_echo(inputs)
    write_text("data.csv", "n11,n10,N9,a,b,gap\n3,1,1,x|y,z,\n6,5,2,,x|x,8\n")
    assert echo("data.csv") == (
        {
            "numbers": [[1, 1, 3], [2, 5, 6]],
            "joined": padded(hashes("xyz", "xx"), 4),
            "bags": [padded(hashes("z", "xy"), 2), padded(hashes("xx", ""), 2)],
            "apart": hashes(["n9=1", "n10=1"], ["n9=2", "n10=5"]),
            "ranges": [[0, 3], [1, 5]],
            "places": [[-1, 1], [8, 2]],
        },
        {"missing": {"places": 1}},
    )


def test_a_bad_cell_among_several_names_its_own_column():
    write_text("data.csv", "a,b,c\n1,2,3\n4,x,6\n")
    for declared in [floats(3, columns=["a", "b", "c"]), ids(cross=["a", {"column": "b", "buckets": [1]}], hash=9)]:
        write_echo({"all": declared})
        refuse("data.csv", '"x"', place='data.csv: line 3, column "b"')


def test_crosses():
    tags, age = {"column": "tags", "split": "|"}, {"column": "age", "buckets": [18, 65], "default": 0}
    inputs = {
        "pair": ids(cross=["city", "age"], hash=N),
        "three": ids(4, cross=[tags, age, tags], hash=N),
        "cut": ids(1, cross=["city", tags], hash=N, truncate="keep_last"),
        "known": ids(cross=["city", age], vocabulary="v"),
    }
    write_echo(inputs, vocabularies={"v": {"values": ["Rome\x1f0"]}})
    write_text("data.csv", "city,age,tags\nOslo,30.0,a|b\nRome,,c\n")

    def crossed(*entries):
        return [hashed("\x1f".join(parts), N) for parts in entries]

    values, counts = echo("data.csv")
    assert sorted(values["three"].pop(0)) == sorted(crossed("a1a", "a1b", "b1a", "b1b"))
    assert values == {
        "pair": [*crossed(["Oslo", "30"]), -1],
        "three": padded([crossed("c0c")], 4),
        "cut": [crossed(["Oslo", "b"]), crossed(["Rome", "c"])],
        "known": [0, 1],
    }
    defaults = {"three": 1, "known": 1}
    assert counts == {"missing": {"pair": 1}, "defaults": defaults, "truncated": {"cut": 1}, "unknown": {"known": 1}}


FOLLOWERS = {"weights": floats(3, weights_of="ids"), "fields": ids(3, fields_of="ids"), "length": ids(length_of="ids")}


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ({"weight_separator": ":"}, "city,tags\nx,x:0.5|y:z:2\n,a : 3\nx,a:4|b:5|c:6\n"),
        ({"weight_columns": ["", "w"]}, "city,tags,w\nx,x|y:z,0.5|2\n,a,3\nx,a|b|c,4|5|6\n"),
    ],
    ids=["separator", "columns"],
)
def test_weights_fields_and_lengths_follow_their_ids(source, text):
    leader = ids(3, columns=["city", "tags"], split="|", hash=N, truncate="keep_last", **source)
    write_echo({"ids": leader} | FOLLOWERS)
    write_text("data.csv", text)
    texts = [["city=x", "tags=x", "tags=y:z"], ["tags=a"], ["tags=a", "tags=b", "tags=c"]]
    assert echo("data.csv") == (
        {
            "ids": padded(hashes(*texts), 3),
            "weights": [[1, 0.5, 2], [3, 0, 0], [4, 5, 6]],
            "fields": [[0, 1, 1], [1, 0, 0], [1, 1, 1]],
            "length": [3, 1, 3],
        },
        {"truncated": {"ids": 1}},
    )


def test_each_bag_has_a_length_and_fields_may_share_ids():
    leader = ids(2, 3, columns=["a", "b"], split="|", hash=N, per_column=False)
    write_echo({"ids": leader, "fields": ids(2, 3, fields_of="ids"), "lengths": ids(2, length_of="ids")})
    write_text("data.csv", "a,b\nx,x|y\n")
    expected = {"ids": [padded(hashes("x", "xy"), 3)], "fields": [[[0, 0, 0], [1, 1, 0]]], "lengths": [[1, 2]]}
    assert echo("data.csv") == (expected, {})


@pytest.mark.parametrize(
    ("cell", "part"), [("1", "1 weight for 2 ids"), ("1|2|3", "3 weights"), ("1|x", '"x"'), ("1|1e40", "float32")]
)
def test_each_id_needs_its_weight(cell, part):
    write_echo({"ids": ids(3, split="|", hash=N, weight_columns=["w"])} | FOLLOWERS)
    write_text("data.csv", f"ids,w\na|b,{cell}\n")
    refuse("data.csv", part, place='data.csv: line 2, column "w"')


TABLE = np.random.default_rng(0).normal(size=(N, 2)).astype(np.float32)
POOL = f"{MODEL} --init weights.safetensors --data data.csv"


def write_multi_field(inputs):
    lookup = node("pooled", "multi_field_embedding", "ids", "weights", "fields", table="t", fields=2, combiner="sum")
    model = {"format": 1, "batch": 2, "inputs": inputs, "tables": {"t": {"rows": N, "dim": 2}}}
    write_json("model.json", model | {"nodes": [lookup], "outputs": ["pooled"]})
    write_arrays("weights.safetensors", {"t": TABLE})


def test_a_multi_field_lookup_from_several_columns():
    write_multi_field({"ids": ids(3, columns=["city", "tags"], split="|", weight_separator=":", hash=N)} | FOLLOWERS)
    write_text("data.csv", "city,tags\nx,x:0.5|y:2\n,y\nx:3,\n")
    city, x, y = TABLE[hashes(["city=x", "tags=x", "tags=y"])[0]]
    assert_close(predict(POOL)["pooled"], [[city, 0.5 * x + 2 * y], [[0, 0], y], [3 * city, [0, 0]]])


def test_weights_and_fields_in_columns_of_their_own():
    write_multi_field({"ids": ids(3, split="|"), "weights": floats(3, split="|"), "fields": ids(3, split="|")})
    write_text("data.csv", "ids,weights,fields\n5|6|7,1|2|3,1|0|1\n8,4,0\n")
    assert_close(predict(POOL)["pooled"], [[2 * TABLE[6], TABLE[5] + 3 * TABLE[7]], [4 * TABLE[8], [0, 0]]])
    for row, short in [("5|6,1,0|1", '1 in "weights"'), ("5|6,1|2,0", '1 in "fields"')]:
        write_text("data.csv", f"ids,weights,fields\n8,4,0\n{row}\n")
        fail(f"predict {POOL} -o out.csv", '2 in "ids"', short, place="data.csv: line 3")


def test_raw_criteo_rows():
    random = np.random.default_rng(0)
    rows = 600
    counts = random.integers(-3, 500, (rows, 13))
    has_count, has_id = random.random((rows, 13)) > 0.2, random.random((rows, 26)) > 0.1
    wide = random.integers(0, 2**32, (rows, 26))
    assert (counts[has_count] < 0).any() and (wide[has_id] >= 2**31).any()
    labels = random.integers(0, 2, (rows, 1))
    cells = np.hstack(
        [labels, np.where(has_count, counts.astype(str), ""), np.where(has_id, np.char.mod("%08x", wide), "")]
    )
    write_text("day_0", "".join("\t".join(row) + "\n" for row in cells))
    write_text("unlabelled", "".join("\t".join(row[1:]) + "\n" for row in cells))
    smaller = {"batch": 256, "tables.t{i}.dim": 2, "nodes.0.widths": [2], "nodes.4.widths": [1]}
    write_json("model.json", edited(example("criteo_raw"), smaller))

    report = succeed(f"train {MODEL} --data day_0 --save weights.safetensors")
    assert (report["steps"], report["samples"], report["out_of_range"]) == (3, rows, 0)
    assert report["data"]["counts"] == {
        "defaults": {"counts": np.sum(~has_count)},
        "clamped": {"counts": np.sum(counts[has_count] < 0)},
        "missing": {f"C{i}": np.sum(~has_id[:, i]) for i in range(26)},
    }
    names = [f"C{i}" for i in range(26)]
    read = predict(f"{MODEL} --init weights.safetensors --data day_0 unlabelled --outputs counts,{','.join(names)}")
    assert_close(read["counts"], np.tile(np.log1p(np.maximum(counts * has_count, 0)), (2, 1)))
    expected = np.where(has_id, wide % 100003, -1)
    np.testing.assert_array_equal(np.hstack([read[name] for name in names]), np.tile(expected, (2, 1)))


def test_labels_of_minus_one_are_refused_with_a_way_out():
    nodes = [node("logit", "linear", "x", units=1), node("loss", "bce_with_logits", "logit", "label")]
    write_echo({"x": floats(1), "label": floats(1)}, nodes=nodes)
    write_text("data.csv", "x,label\n1,1\n2,-1\n")
    fail(f"train {MODEL} --data data.csv", '{"-1": 0, "1": 1}', place='data.csv: line 3, column "label"')


# The input "a", which is looked up if it has integers, and parts of the message.
BAD_SOURCES = {
    "misspelt_key": (ids(hashh=9), 'did you mean "hash"?'),
    "two_ways_to_ids": (ids(hash=9, modulo=9), "modulo", '"hash"', "leave one out"),
    "two_origins": (ids(column="a", cross=["b", "c"], hash=9), "cross", '"column"'),
    "ids_as_floats": (floats(hash=9), "int32"),
    "log_of_ids": (ids(log=True), "float32"),
    "hexadecimal_hash": (ids(hash=9, hexadecimal=True), '"hexadecimal"'),
    "per_column_alone": (ids(per_column=True), '"per_column"'),
    "more_ids_than_rows": (ids(hash=ROWS + 1), "1,001", "1,000 rows"),
    "more_buckets_than_rows": (ids(2, columns=["b", "c"], buckets=501, per_column=True), "1,002"),
    "unsorted_buckets": (ids(buckets=[2, 2]), "buckets[1]", "ascending"),
    "column_by_number": (ids(column=3), "column", '"columns"'),
    "range_downwards": (ids(columns="c{3..1}"), "columns", "upwards"),
    "empty_split": (ids(split=""), "split", '"|"'),
    "unknown_truncation": (ids(truncate="first"), "truncate", "keep_first"),
    "unknown_vocabulary": (ids(vocabulary="w"), "vocabulary", '"w"'),
    "cross_of_one": (ids(cross=["b"], hash=9), "two or more"),
    "cross_without_ids": (ids(cross=["b", "c"]), '"hash"'),
    "quantiles_in_a_cross": (ids(cross=["b", {"column": "c", "buckets": 4}], hash=9), "buckets", "boundaries"),
    "labels_that_differ_by_case": (floats(labels={"a": 0, "A": 1}), "A", "letter case"),
    "fraction_for_an_integer_label": (ids(labels={"a": 0.5}), "float32"),
    "no_spread": (floats(standardize={"mean": 0, "stddev": 0}), "stddev", "0"),
    "weights_that_nothing_takes": (ids(weight_separator=":"), '"weights_of": "a"'),
    "too_many_weight_columns": (ids(weight_columns=["v", "w"]), "weight_columns", "1 column"),
    "weights_of_another_shape": (floats(2, weights_of="b"), "shape"),
    "weights_of_itself": (floats(weights_of="a"), "input of ids"),
    "weights_of_a_node": (floats(weights_of="scale"), "weights_of", "node"),
}


@pytest.mark.parametrize("name", BAD_SOURCES)
def test_bad_source(name):
    declared, *parts = BAD_SOURCES[name]
    write_echo({"a": declared, "b": ids(3)}, ["a"] if declared["dtype"] == "int32" else [], vocabularies=VALUES)
    fail(f"compile {MODEL}", *parts, place='model.json: inputs "a"')
