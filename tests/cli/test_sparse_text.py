"""libsvm and libffm files."""

import gzip

import numpy as np
import pyarrow.parquet as pq
import pytest
from command import fail, succeed
from echo import MODEL, as_float32, echo, echo_line, floats, hashed, ids, padded, refuse, write_echo, write_text
from files import read_arrays, read_json, write_json
from models import SGD, node, tensor

N = 10**9


def write_weighed(length=3, **source):
    inputs = {
        "label": floats(default=9),
        "ids": tensor("int64", length, source={"weight_columns": "weights"} | source),
        "w": floats(length, weights_of="ids"),
    }
    write_echo(inputs, looked_up=["ids"] if not source else [])


def write_ffm_model(**label):
    cut = {"truncate": "keep_last"}
    inputs = {"label": floats(1, **label), "ids": ids(2, **cut), "weights": floats(2, **cut), "fields": ids(2, **cut)}
    nodes = [
        node("pooled", "multi_field_embedding", "ids", "weights", "fields", table="t", fields=3, combiner="sum"),
        node("flat", "reshape", "pooled", shape=["batch", 3]),
        node("logit", "linear", "flat", units=1),
        node("loss", "bce_with_logits", "logit", "label"),
    ]
    model = {"format": 1, "batch": 4, "inputs": inputs, "tables": {"t": {"rows": 10, "dim": 1}}, "nodes": nodes}
    write_json("model.json", model | {"outputs": ["logit"], "loss": "loss", "optimizer": SGD})


def test_a_file_as_people_save_it():
    write_weighed(hash=N, truncate="keep_last")
    text = (
        "\ufeff# made up\r\n"
        "+1 qid:3 007:0.5\t18446744073709551615:1e-3   é:-2E+1 # three\r\n"
        "\r\n"
        "  -1\r\n"
        "0.25 1:1 2:2 3:+3 4:.5#no space\n"
        " \t# again\n"
        "5:7"
    )
    write_text("a.libsvm", text)
    write_text("b.svm.gz", gzip.compress(text.encode()))
    write_text("c.svm", "")
    values, counts = echo("a.libsvm b.svm.gz c.svm")
    bags = [["007", "18446744073709551615", "é"], [], ["2", "3", "4"], ["5"]]
    assert values["ids"] == 2 * padded([[hashed(text, N) for text in bag] for bag in bags], 3)
    assert values["w"] == 2 * as_float32(padded([[0.5, 1e-3, -20], [], [2, 3, 0.5], [7]], 3, 0))
    assert values["label"] == 2 * [1, -1, 0.25, 9]
    assert counts == {
        "comments": {"a.libsvm": 2, "b.svm.gz": 2},
        "empty_rows": {"a.libsvm": 1, "b.svm.gz": 1},
        "unused_files": {"c.svm": 1},
        "defaults": {"label": 2},
        "truncated": {"ids": 2},
    }


def test_several_labels_and_kept_columns():
    write_echo({"label": ids(3, hash=N), "ids": tensor("int64", 1)})
    write_text("a.ffm", "1,2 qid:a 0:9223372036854775807:0.1\n3 5:7:1\n qid:b 1:2:3\n")
    succeed(echo_line("a.ffm --keep qid,fields,weights,LABEL", "out.parquet"))
    assert pq.read_table("out.parquet").to_pydict() == {
        "qid": ["a", None, "b"],
        "fields": [["0"], ["5"], ["1"]],
        "weights": [[0.1], [1], [3]],
        "LABEL": ["1,2", "3", None],
        "label": padded([[hashed("1", N), hashed("2", N)], [hashed("3", N)], []], 3),
        "ids": [2**63 - 1, 7, 2],
    }


BAD_LINES = [
    ("svm", "1 3", '"3" is not id:weight'),
    ("svm", "1 3:", "cut short"),
    ("svm", "1 :3", '":3" is not id:weight'),
    ("svm", "1 2:3:4", "end its name in .libffm"),
    ("ffm", "1 3:4", "end its name in .libsvm"),
    ("ffm", "1 3::4", "is not field:id:weight"),
    ("svm", "1 3:0,5", 'the weight in "3:0,5" is no finite number'),
    ("svm", "1 3:inf", "no finite number"),
    ("svm", "1 3:1e999", "no finite number"),
    ("svm", "1 3:nan", "an id has no weight"),
    ("svm", "1 qid:1 qid:2", "second qid"),
    ("svm", "1 3:1\r4:1", "carriage return"),
    ("svm", "1 \0\0003:1", "the byte 0x00"),
    ("svm", "1 \udce9:1", "not UTF-8"),
    ("svm", "1 1:1 2:1 3:1 4:1", '"truncate"'),
]


@pytest.mark.parametrize(("ending", "line", "part"), BAD_LINES)
def test_a_bad_line_is_refused_with_its_number(ending, line, part):
    write_weighed()
    good = "0 1:2:3\n" if ending == "ffm" else "0 2:3\n"
    write_text(f"a.{ending}", (good * 300 + f"# note\n{line}\n").encode(errors="surrogateescape"))
    fail(f"stats model.json --data a.{ending} -o stats.json", part, place=f"a.{ending}: line 302")


def test_a_label_with_a_weight_is_not_taken_for_an_id():
    write_echo({"ids": ids(3)}, looked_up=["ids"])
    lines = ["1:0.5 4:1\n", "0:2 3:1 5:1\n"]
    write_text("a.svm", "# of XGBoost\n" + "".join(lines))
    fail("stats model.json --data a.svm", "label:weight", place="a.svm")
    fail("init a.svm --label label", "label:weight", place="a.svm")
    write_text("spaced.svm", " " + " ".join(lines))
    write_text("dense.libfm", "1:0.5 2:1\n1:3 2:4\n")
    assert succeed("stats model.json --data spaced.svm dense.libfm")["samples"] == 4


def test_a_column_that_the_format_lacks():
    write_text("a.svm", "1 2:3\n")
    for column, part in [("id", 'did you mean "ids"'), ("fields", 'no column "fields"'), ("qid", "have no qid")]:
        write_echo({"a": ids(column=column)}, looked_up=["a"])
        fail("stats model.json --data a.svm -o stats.json", part, place="a.svm")


@pytest.mark.full
def test_libffm_trains_as_the_same_samples_in_csv():
    rows = ["+1 qid:1 0:1:0.5 2:3:2", "-1 qid:1 0:2:1", "1 qid:2 1:4:1 1:5:2 2:6:3", "-1 qid:2", "-1 qid:2 0:9:1"]
    write_text("a.ffm", "\n".join(rows))
    write_ffm_model()
    fail(f"train {MODEL} --data a.ffm", '"labels", as in {"-1": 0, "1": 1}', place='a.ffm: line 2, column "label"')

    write_ffm_model(labels={"-1": 0, "1": 1})
    flags = "--epochs 2 --group-by qid --save"
    ours = succeed(f"train {MODEL} --data a.ffm --eval a.ffm {flags} ffm.safetensors")
    write_text("bare.ffm", "\n".join(row.split(" ", 1)[1] for row in rows))
    for name in ("a", "bare"):
        succeed(f"predict {MODEL} --init ffm.safetensors --data {name}.ffm -o {name}.safetensors")
    np.testing.assert_array_equal(read_arrays("bare.safetensors")["logit"], read_arrays("a.safetensors")["logit"])
    fail(f"train {MODEL} --data bare.ffm", "a value is missing", place='bare.ffm: line 1, column "label"')

    model = read_json("model.json")
    for name in ("ids", "weights", "fields"):
        model["inputs"][name]["source"]["split"] = "|"
    write_json("model.json", model)
    cells = ["label,qid,fields,ids,weights", "1,1,0|2,1|3,0.5|2", "-1,1,0,2,1", "1,2,1|1|2,4|5|6,1|2|3", "-1,2,,,"]
    write_text("a.csv", "\n".join([*cells, "-1,2,0,9,1"]))
    theirs = succeed(f"train {MODEL} --data a.csv --eval a.csv {flags} csv.safetensors")
    assert "grouped_auc" in ours["metrics"]
    assert ours["metrics"] == theirs["metrics"]
    np.testing.assert_equal(read_arrays("ffm.safetensors"), read_arrays("csv.safetensors"))


@pytest.mark.full
def test_what_scikit_learn_writes():
    from sklearn.datasets import dump_svmlight_file

    random = np.random.default_rng(0)
    matrix = random.normal(size=(30_000, 6)) * 10.0 ** random.integers(-9, 9, (30_000, 6))
    matrix *= random.random(matrix.shape) < 0.4
    labels, groups = random.normal(size=len(matrix)), np.arange(len(matrix)) // 7
    dump_svmlight_file(matrix, labels, "a.svm", query_id=groups, comment="two\nlines")
    inputs = {"label": floats(), "qid": ids(), "ids": ids(6, weight_columns="weights")}
    write_echo(inputs | {"w": floats(6, weights_of="ids")}, looked_up=["ids"])
    values, _ = echo("a.svm")
    assert values["ids"] == padded([np.flatnonzero(row).tolist() for row in matrix], 6)
    assert values["w"] == as_float32(padded([row[row != 0].tolist() for row in matrix], 6, 0))
    assert (values["label"], values["qid"]) == (as_float32(labels), groups.tolist())


@pytest.mark.full
def test_a_line_without_an_end_is_refused():
    write_weighed()
    write_text("a.svm", "1 2:3\n1" + " 2:3" * 10_000_000)
    refuse("a.svm", "does not end within 16", place="a.svm: line 2")
