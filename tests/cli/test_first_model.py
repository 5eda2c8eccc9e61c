"""`init` writes a first model for some data. test_init.py is about the flag --init."""

import datetime
import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from command import fail, run, succeed
from drafts import follow, init, kinds_of, reason_of, sources_of, train, write_table
from files import ROOT
from writers import OWN, Column, write_lines

ROWS = 1200
START = 1_709_251_200


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def some_missing(rng, values, mark=""):
    return [mark if rng.random() < 0.1 else value for value in values]


def moments(rng):
    return [datetime.datetime.fromtimestamp(START + int(s), datetime.UTC) for s in rng.integers(0, 10**7, ROWS)]


def every_kind(rng):
    """By each column's name, what it is and its values."""

    def draw(values, size=ROWS):
        return rng.choice(values, size).tolist()

    def bags(values, join, most=6):
        return [join(draw(values, rng.integers(1, most + 1))) for _ in range(ROWS)]

    words = [f"word{letter}{i}" for letter in "abc" for i in range(50)]
    return {
        "label": ("label", draw([0, 1])),
        "height": ("number", rng.normal(170, 10, ROWS).round(1)),
        "views": ("number", some_missing(rng, np.floor(rng.lognormal(2, 2, ROWS)).astype(int) - 1)),
        "year": ("number", some_missing(rng, rng.integers(1980, 2024, ROWS), "?")),
        "user_age": ("number", rng.integers(18, 80, ROWS)),
        "salary": ("number", rng.integers(30, 99, ROWS) * 1000),
        "colour": ("category", some_missing(rng, draw(["red", "dark blue", "Paris, France"]))),
        "is_new": ("category", draw(["True", "False"])),
        "doors": ("category", draw([2, 3, 4, 5])),
        "rooms": ("category", draw([1, 2, 3, "4+"])),
        "shopId": ("id", rng.integers(0, 40, ROWS)),
        "a": ("id", draw(rng.integers(10**11, 10**12, 300))),
        "b": ("id", draw([f"{i:08x}" for i in rng.integers(0, 2**32, 300)])),
        "c": ("id", draw([f"{i:05}" for i in rng.integers(0, 99_999, 300)])),
        "d": ("id", draw(rng.integers(10_000, 99_999, 300))),
        "row": ("left out", rng.permutation(ROWS)),
        "order": ("left out", [f"o-{i:x}" for i in range(ROWS)]),
        "constant": ("left out", [7] * ROWS),
        "empty": ("left out", [""] * ROWS),
        "day": ("left out", [moment.strftime("%d/%m/%Y") for moment in moments(rng)]),
        "paid": ("time", [moment.strftime("%b %d, %Y") for moment in moments(rng)]),
        "sent": ("left out", [moment.strftime("%d-%b-%y") for moment in moments(rng)]),
        "reviewTime": ("left out", [moment.strftime("%m %-d, %Y") for moment in moments(rng)]),
        "date": ("left out", rng.integers(45_000, 45_400, ROWS)),
        "country": ("category", rng.integers(0, 30, ROWS)),
        "cost": ("left out", [f"${x:,.2f}" for x in rng.lognormal(6, 1, ROWS)]),
        "genres": ("bag", some_missing(rng, bags(["Action", "Film Noir", "Sci-Fi"], "|".join, 3))),
        "printed": ("bag", bags([f"t{i}" for i in range(30)], str)),
        "review": ("bag", bags(words, " ".join, 12)),
        "embedding": ("vector", [str(row) for row in rng.normal(size=(ROWS, 3)).round(3).tolist()]),
        "seen": ("time", some_missing(rng, [moment.isoformat() for moment in moments(rng)])),
        "born": ("time", [moment.date().isoformat() for moment in moments(rng)]),
        "e": ("time", START + rng.integers(0, 10**7, ROWS)),
        "created_at": ("time", (START + rng.integers(0, 10**7, ROWS)) * 1000),
    }


def test_each_kind_of_column_is_told_apart(rng):
    columns = every_kind(rng)
    write_table({name: values for name, (_, values) in columns.items()})
    report = init()
    assert kinds_of(report) == {name: kind for name, (kind, _) in columns.items()}
    assert report["rows"] == report["rows_read"] == ROWS
    assert [warning.split('"')[1] for warning in report["warnings"]] == ["day", "sent", "reviewTime", "date", "cost"]
    assert "which is the month" in reason_of(report, "day")
    assert report["model"]["data"] == {"missing": ["?"]}
    sources = sources_of(report)
    assert sources["skewed_numbers"]["column"] == "views"
    assert [sources[name]["split"] for name in ["genres", "printed", "review", "embedding"]] == ["|", ",", " ", ","]
    assert [name for name, source in sources.items() if "time" in source] == [
        "paid_weekday",
        *("seen_hour", "seen_weekday", "born_weekday", "e_hour", "e_weekday", "created_at_hour", "created_at_weekday"),
    ]
    assert (sources["e_hour"]["time_unit"], sources["created_at_hour"]["time_unit"]) == ("s", "ms")
    assert "truncated" not in succeed("stats model.json --data data.csv")["data"]["counts"]


@pytest.mark.full
def test_each_kind_of_column_trains_and_so_do_values_that_came_later(rng):
    columns = {name: list(values) for name, (_, values) in every_kind(rng).items()}
    write_table(columns)
    init()
    later = {name: ["", values[0]] for name, values in columns.items()} | {"label": [0, 1]}
    for name, value in {"views": -50, "height": 1e20, "colour": "new", "genres": "a|" * 50, "a": "text"}.items():
        later[name][1] = value
    write_table(later, "later.csv")
    report = train("data.csv later.csv")
    assert report["samples"] == ROWS + 2
    assert max(report["losses"]) < 2


def test_the_report_and_the_next_command(rng):
    write_table({"label": rng.integers(0, 2, 100), "size": rng.integers(0, 3, 100)}, "my data.csv")
    printed = run("init 'my data.csv' --label LABEL -o model.json").stdout.splitlines()
    assert printed[0] == "Read all 100 rows of my data.csv."
    assert printed[4].split(maxsplit=2) == ["size", "category", "3 values, whole numbers"]
    assert shlex.split(printed[-1])[:7] == [
        "shardwright",
        "train",
        "model.json",
        "--cluster",
        "cpu:1",
        "--data",
        "my data.csv",
    ]
    Path("model.json").unlink()
    assert "Nothing was written" in run("init 'my data.csv' --label label").stdout
    assert list(Path().iterdir()) == [Path("my data.csv")]


def write_late_surprises(rng, rows=80_000):
    """More rows than the sample has, sorted by their label, with faults in the last."""
    columns = {"label": np.repeat([0, 1], rows // 2).tolist(), "x": rng.integers(0, 500, rows).tolist()}
    columns["user_id"] = rng.integers(0, 5000, rows).tolist()
    columns["label"][-2], columns["x"][-1] = "maybe", "broken"
    write_table(columns)


def test_every_row_is_seen(rng):
    write_late_surprises(rng)
    report = init()
    assert report["task"] == "binary"
    assert sources_of(report)["label"]["labels"] == {"0": 0, "1": 1, "maybe": -1, "(no label)": -1}
    assert report["model"]["data"]["missing"] == ["broken"]
    assert ['"maybe" in 1 row' in report["warnings"][0], "line 80001" in report["warnings"][1]] == [True, True]
    assert 5000 < report["model"]["tables"]["user_id"]["rows"] < 7000


def test_a_part_of_the_data_stands_for_all(rng):
    write_late_surprises(rng)
    report = init("data.csv --label label --max-bytes 60000")
    assert report["rows_read"] < 12_000
    assert report["rows"] == pytest.approx(80_000, rel=0.05)
    assert (report["task"], kinds_of(report)["x"]) == ("binary", "number")
    assert 5000 < report["model"]["tables"]["user_id"]["rows"] < 25_000


@pytest.mark.full
@pytest.mark.parametrize("flags", ["", "--max-bytes 60000"])
def test_rows_that_surprise_train(flags, rng):
    write_late_surprises(rng)
    init(f"data.csv --label label {flags}")
    write_table({"label": ["", "new" if flags else "maybe"], "x": [-1, ""], "user_id": ["", "new"]}, "later.csv")
    assert train("data.csv later.csv", "--shuffle")["samples"] == 80_002
    assert train("later.csv")["losses"] == [0]


@pytest.mark.full
def test_a_label_of_minus_one_in_arrays_that_are_read_in_part(rng):
    label = rng.choice([-1, 1], 20_000)
    np.savez("data.npz", label=label, x=label + rng.normal(0, 2, 20_000))
    report = init("data.npz --label label --max-bytes 60000")
    assert report["rows_read"] < 20_000
    assert follow(report)["auc"] > 0.72


def test_a_label_in_the_names_of_folders_and_a_column_that_some_files_lack(rng):
    for label in (0, 1):
        Path(f"data/label={label}").mkdir(parents=True)
        columns = {"x": rng.random(50), "map": pa.array([[("a", 1)]] * 50, pa.map_(pa.string(), pa.int64()))}
        pq.write_table(pa.table(columns | {f"only_{label}": rng.random(50)}), f"data/label={label}/0.parquet")
    kinds = kinds_of(init("data --label label"))
    assert {name: kind for name, kind in kinds.items() if kind != "left out"} == {"x": "number", "label": "label"}


def test_columns_that_give_the_label_away(rng):
    label = rng.integers(0, 2, ROWS)
    columns = {
        "label": label,
        "status": np.where(label ^ (rng.random(ROWS) < 0.01), "bought", "left"),
        "spent": (label * 50 + rng.random(ROWS) * 40).round(2),
        "paid_at": np.where(label, (START + rng.integers(0, 10**7, ROWS)).astype(str), ""),
        "tags": [f"t{i % 7}|{'sold' if own else 't9'}" for i, own in enumerate(label)],
        "user_id": rng.integers(0, 5 * ROWS, ROWS),
        "useful": (label + rng.normal(size=ROWS)).round(2),
    }
    write_table(columns)
    report = init()
    assert [name for name, kind in kinds_of(report).items() if kind == "left out"] == [
        "status",
        "spent",
        "paid_at",
        "tags",
    ]
    assert all("gives the label away" in warning for warning in report["warnings"])
    assert ["missing" in warning for warning in report["warnings"]] == [False, False, True, False]
    report = init("data.csv --label label --trust 's*' --ignore tags,paid_at")
    assert (kinds_of(report)["status"], kinds_of(report)["spent"], report["warnings"]) == ("category", "number", [])


def write_histories(rng, chance):
    """Users and items have the same numbers. An item in the history is clicked with that chance."""
    histories = rng.integers(0, 300, (ROWS, 5))
    is_again = rng.random(ROWS) < 0.5
    columns = {
        "user": rng.integers(0, 300, ROWS),
        "item": np.where(is_again, histories[:, 2], rng.integers(0, 300, ROWS)),
        "viewed": ["|".join(map(str, row)) for row in histories],
        "label": (is_again == (rng.random(ROWS) < chance)).astype(int),
    }
    write_table(columns)


def test_an_item_and_its_history_share_a_table(rng):
    write_histories(rng, 0.85)
    report = init()
    assert [sources_of(report)[name]["vocabulary"] for name in ["user", "item", "viewed"]] == ["user", "item", "item"]
    assert "item_in_viewed" in [node["name"] for node in report["model"]["nodes"]]
    write_histories(rng, 1)
    report = init()
    assert "item_in_viewed" not in [node["name"] for node in report["model"]["nodes"]]
    assert report["warnings"][0].startswith('"viewed" gives the label away')


@pytest.mark.full
def test_the_model_sees_that_an_item_is_in_the_history(rng):
    write_histories(rng, 0.85)
    assert follow(init())["auc"] > 0.78


def write_awkward_names(rng):
    names = [
        "a b",
        "a.b",
        "a_b",
        "{i}",
        "n{1..3}",
        "x[0]",
        "loss",
        "score",
        "größe",
        "__metadata__",
        "deep:0",
        "é" * 200,
    ]
    numbers = {name: rng.integers(0, 20, 200) for name in names}
    write_table({name: [f"v{i}|v{i // 2}" for i in own] for name, own in numbers.items()} | {"logit": [0, 1] * 100})
    return names


def test_awkward_names(rng):
    names = write_awkward_names(rng)
    assert kinds_of(init("data.csv --label logit")) == dict.fromkeys(names, "bag") | {"logit": "label"}
    assert len(succeed("stats model.json --data data.csv")["inputs"]) == len(names)


def test_the_options_of_a_text_file_go_into_the_model(rng):
    prices = [f"{x:.2f}".replace(".", ",") for x in rng.random(200) * 50]
    write_table({"a": prices, "b": rng.choice(["x", "y"], 200), "c": [0, 1] * 100}, header=False, delimiter=";")
    fail("init data.csv --label clicked", "no header", f'c1, such as "{prices[0]}"', 'c3, such as "0"', place="--label")
    report = init("data.csv --label c3")
    assert report["model"]["data"] == {"columns": ["c{1..3}"], "separator": ";", "decimal": ","}
    assert kinds_of(report) == {"c1": "number", "c2": "category", "c3": "label"}
    report = init("data.csv --label y --columns price,shop,y --skip-rows 1 --format csv --batch 7")
    assert (report["model"]["data"]["columns"], report["model"]["batch"]) == (["price", "shop", "y"], 7)
    assert succeed("stats model.json --data data.csv")["samples"] == 199


def typed_samples(rng, name):
    def bags(draw):
        return [draw(1 + i % 4).tolist() for i in range(400)]

    label = Column(int, rng.integers(0, 2, 400).tolist())
    if "lib" in name:
        entries = {"fields": np.arange, "ids": lambda count: np.sort(rng.choice(50, count, replace=False))}
        samples = {
            part: Column(int, bags(draw), True) for part, draw in entries.items() if part == "ids" or "ffm" in name
        }
        samples["weights"] = Column(float, bags(lambda count: rng.normal(0, 100, count).round(1)), True)
        return {"label": label} | samples, {"label": "label", "ids": "bag"} | {n: n for n in samples if n != "ids"}
    samples = {
        "label": label,
        "price": Column(float, some_missing(rng, rng.random(400).round(3).tolist(), None)),
        "size": Column(float, rng.random(400).round(3).tolist()),
        "item_id": Column(int, rng.integers(0, 90, 400).tolist()),
        "history": Column(int, bags(lambda count: rng.integers(0, 90, count)), True),
        "day": Column(int, sorted(rng.integers(0, 3, 400).tolist())),
    }
    kinds = ["label", "number", "number", "id", "bag", "category"]
    return samples, dict(zip(samples, kinds, strict=True))


FORMATS = ["json.jsonl", "file.arrow", "partitions", "plain.npz", "plain.tfrecord", "plain.libsvm", "plain.libffm"]


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("trains", [False, pytest.param(True, marks=pytest.mark.full)])
def test_every_format(name, trains, rng):
    samples, kinds = typed_samples(rng, name)
    OWN[name](name, samples)
    assert kinds_of(init(f"{name} --label label")) == kinds
    assert (train(name) if trains else succeed(f"stats model.json --data {name}"))["samples"] == 400


def test_nested_keys_and_keys_that_only_some_files_have():
    for file in range(2):
        rows = [{"user": {"id": i % 30}, "label": i % 2, f"k{file}": i % 7 / 2} for i in range(100)]
        write_lines(f"{file}.jsonl", map(json.dumps, rows))
    assert kinds_of(init("0.jsonl 1.jsonl --label label")) == {
        "user.id": "id",
        "label": "label",
        "k0": "number",
        "k1": "number",
    }
    assert succeed("stats model.json --data 0.jsonl 1.jsonl")["samples"] == 200


def test_an_array_is_a_column_for_each_position_unless_it_is_a_bag_or_long(rng):
    padded = np.where(np.arange(4) < rng.integers(1, 5, (300, 1)), rng.integers(0, 99, (300, 4)), -1)
    arrays = {"dense": rng.random((300, 3)), "sparse": rng.integers(0, 50, (300, 2)), "seen": padded}
    for name, array in (arrays | {"image": rng.random((300, 100)), "label": rng.integers(0, 2, (300, 1))}).items():
        np.save(f"train_{name}.npy", array)
    report = init("'train_*.npy' --label label --ignore 'sparse[1]'")
    assert kinds_of(report) == {
        **{f"dense[{i}]": "number" for i in range(3)},
        **{"sparse[0]": "id", "sparse[1]": "left out", "seen": "bag", "image": "vector", "label": "label"},
    }
    assert sources_of(report)["numbers"]["columns"] == ["dense[{0..2}]"]
    assert succeed("stats model.json --data 'train_*.npy'")["samples"] == 300


def test_the_arrays_of_criteo(rng):
    Path("mlperf").mkdir()
    np.save("mlperf/day_0_labels.npy", rng.integers(0, 2, (900, 1)))
    np.savez("mlperf/day_0_sparse_multi_hot.npz", **{f"{i}": rng.integers(0, 300, (900, 3 - i)) for i in range(3)})
    report = init("mlperf --label labels")
    assert kinds_of(report) == {"labels": "label", "0": "bag", "1": "bag", "2": "id"}
    assert len(report["model"]["tables"]) == 3
    np.savez("kaggle.npz", X_cat=rng.integers(0, [300, 40], (900, 2)).astype(float), y=rng.integers(0, 2, 900))
    assert kinds_of(init("kaggle.npz --label y")) == {"X_cat[0]": "id", "X_cat[1]": "category", "y": "label"}


def test_libsvm_whose_name_does_not_say_so():
    Path("a9a").write_text("-1 3:1 11:1\n+1 5:1 7:1\n" * 5)
    fail("init a9a --label label", "libsvm", "--format", place="--label")


# The flags, the place, and parts of the message.
REFUSED = [
    ("--label label -o data.csv --force", "data.csv", "data files"),
    ("--label label -o edited.json", "edited.json", "--force"),
    ("--label lable", "--label", '"lable"', 'x, such as "0.5"'),
    ("--label same", "--label", 'always "7"'),
    ("--label label --ignore y", "--ignore", '"y"'),
    ("--label label --trust y", "--trust", '"y"'),
    ("--label label --ignore x", "data.csv", "no column is left", 'same: it is always "7"'),
    ("--label label --columns a,b", "--columns", "2 columns", "has 3"),
    ("--label a --columns a,b,c", "--columns", "a header", "--skip-rows 1"),
    ("--label label --task ranks", "--task", "classes"),
    ("--label label --batch 0", "--batch", "from 1"),
]


@pytest.mark.parametrize("case", REFUSED, ids=lambda case: case[0])
def test_what_is_refused(case):
    flags, place, *parts = case
    write_table({"label": [0, 1, 1], "x": [0.5, 1.5, 2.5], "same": [7] * 3})
    Path("edited.json").write_text("{}")
    fail(f"init data.csv {flags}", *parts, place=place)


@pytest.mark.full
def test_the_tutorials_clicks():
    subprocess.run([sys.executable, ROOT / "examples/make_clicks.py", "."], check=True)
    assert follow(init("train.csv --label clicked"))["auc"] > 0.8
