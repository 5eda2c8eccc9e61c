"""Batches as a PyTorch module takes them, and what an importer needs of the package. PyTorch itself is stood in for."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from files import assert_close
from models import CLICKS, edited, node, tensor

import shardwright as sw
from shardwright import _core

IDS, WEIGHTS, LENGTHS = np.array([1, 2, 3]), np.array([0.5, 2, 4]), np.array([2, 0, 1])
SUMS = [4.5, 0, 12]
BOUNDS = {
    "offsets": ({"offsets": "cuts"}, [0, 2, 2]),
    "with_end": ({"offsets": "cuts", "include_last_offset": True}, [0, 2, 2, 3]),
    "lengths": ({"lengths": "cuts"}, LENGTHS),
}


def summing(ids, weights):
    """A session that sums each bag's ids, times their weights. The arguments are those inputs' sources."""
    model = {
        "format": 1,
        "batch": 4,
        "inputs": {
            "ids": tensor("int64", 2) | {"source": {"column": "f"} | ids},
            "weights": tensor("float32", 2) | {"source": weights},
        },
        "tables": {"rows": {"rows": 4, "dim": 1}},
        "nodes": [node("sum", "embedding_bag", "ids", "weights", table="rows", combiner="sum")],
        "outputs": ["sum"],
    }
    session = sw.Session(sw.compile(model, "cpu:1"))
    session.set_weights("rows", np.arange(4.0)[:, None])
    return session


def check(session, batch, expected=SUMS):
    assert_close(session.predict(batch)["sum"][:, 0], np.float32(expected))


@pytest.fixture(scope="module")
def sessions():
    return {form: summing(keys, keys | {"column": "f_weights"}) for form, (keys, _) in BOUNDS.items()}


class Tensor:
    requires_grad = True

    def __init__(self, values):
        self._values = np.asarray(values)

    def __array__(self, *_, **__):
        raise RuntimeError("it requires a gradient")

    def is_floating_point(self):
        return False

    def numpy(self, *, force):
        return self._values


class Jagged:
    def __init__(self, *parts):
        self._parts = [Tensor(part) for part in parts]

    def values(self):
        return self._parts[0]

    def lengths(self):
        return self._parts[1]

    def weights_or_none(self):
        return self._parts[2]


class KeyedJagged(Jagged):
    def keys(self):
        return ["other", "f"]


@dataclass
class Fields:
    sparse: object


KEYED = KeyedJagged([0, 0, *IDS], [1, 1, 0, *LENGTHS], [9, 9, *WEIGHTS])
PADDED = {"f": Tensor([[1, 2], [-1, -1], [3, -1]]), "f_weights": Tensor([[0.5, 2], [0, 0], [4, 0]])}


@pytest.mark.parametrize("form", BOUNDS)
def test_flat_columns_are_cut_into_bags(sessions, form):
    session, cuts = sessions[form], np.array(BOUNDS[form][1])
    flat = {"f": IDS, "f_weights": WEIGHTS, "cuts": cuts}
    check(session, flat)
    check(session, {name: column.tolist() for name, column in flat.items()})
    if form != "with_end":
        check(session, pa.concat_tables([pa.table(flat)[:1], pa.table(flat)[1:]]))
    check(session, PADDED | {"cuts": cuts[:1]})
    check(session, {"f": IDS[:, None].tolist(), "f_weights": WEIGHTS[:, None], "cuts": None}, IDS * WEIGHTS)


def test_weight_columns_are_cut_too():
    session = summing({"offsets": "cuts", "weight_columns": ["w"]}, {"weights_of": "ids"})
    check(session, {"f": IDS, "w": WEIGHTS, "cuts": np.array([0, 2, 2])})


@pytest.mark.parametrize(
    ("form", "cuts", "words"),
    [
        ("offsets", [1, 2], "the first offset is 1"),
        ("offsets", [0, 2, 1], "ascending"),
        ("offsets", [0, 4], "past the column's 3 values"),
        ("offsets", [0.0, 2.0], "give integers"),
        ("offsets", [[0, 2]], "one flat array"),
        ("offsets", [0], "bag 0 has the length 3.*make the input longer"),
        ("with_end", [0, 2], "the last offset is 2"),
        ("lengths", [2, 2], "add up to 4"),
        ("lengths", [-1, 2, 2], "the length -1"),
    ],
)
def test_bad_bounds_are_refused(sessions, form, cuts, words):
    with pytest.raises(sw.BadInputError, match=f'"cuts", for "f": .*{words}'):
        sessions[form].predict({"f": IDS, "f_weights": WEIGHTS, "cuts": np.array(cuts)})
    with pytest.raises(sw.BadInputError):
        sessions[form].predict({"f": IDS.tolist(), "f_weights": WEIGHTS, "cuts": cuts})


@pytest.mark.parametrize(
    ("ids", "weights", "words"),
    [
        ({"offsets": "a", "lengths": "b"}, {}, "cannot be combined"),
        ({"include_last_offset": True}, {}, 'with "offsets"'),
        ({"offsets": "f"}, {}, "cannot cut itself"),
        ({"offsets": "a"}, {"column": "f", "offsets": "b"}, "in another way"),
    ],
)
def test_bad_sources_are_refused(ids, weights, words):
    with pytest.raises(sw.BadInputError, match=words):
        summing(ids, weights)


def test_nested_batches(sessions):
    unread = {"flag": True, "text": "a", "none": None, "more": {"f": 3}, "list": [1]}
    for batch in [
        PADDED | unread,
        {"x": PADDED} | unread,
        {"x": [PADDED]},
        {"f": Jagged(IDS, LENGTHS, WEIGHTS)},
        KEYED,
        Fields(KEYED),
    ]:
        check(sessions["offsets"], batch)
    with pytest.raises(sw.BadInputError, match=r'"f" is missing.*"x\.f".*"y\.f"'):
        sessions["offsets"].predict({"x": PADDED, "y": PADDED})


def test_items_of_a_list_are_columns_where_the_model_reads_them():
    check(summing({"column": "x.0"}, {"column": "x.1"}), {"x": tuple(PADDED.values())})


def test_a_compiled_model_describes_itself(sessions):
    compiled = sw.compile(edited(CLICKS, {"optimizer.momentum": 0.9}), "cpu:1")
    rows, dim = (CLICKS["tables"]["items"][key] for key in ("rows", "dim"))
    assert compiled.parameters["items"] == ((rows, dim), (0, 1), ("m",), True)
    assert compiled.parameters["logit.weight"] == ((dim, 1), (1, 0), ("m",), False)
    assert compiled.model["optimizer"]["lazy"] is True
    assert sessions["offsets"].compiled.parameters["rows"].slots == ()


def test_the_text_of_a_model_has_no_defaults_and_has_been_loaded():
    _core.write_file("model.json", _core.model_text(json.dumps(CLICKS), "mine"))
    assert json.loads(Path("model.json").read_text()) == CLICKS
    with pytest.raises(sw.BadInputError, match=r"mine: nodes\[0\]"):
        _core.model_text(json.dumps(edited(CLICKS, {"nodes.0.table": "other"})), "mine")


def test_the_command_imports_a_pt2_file_through_python(capfd):
    def convert(file, folder, batch):
        if file.name == "bad.pt2":
            raise sw.BadInputError("it is damaged", str(file))
        folder.mkdir()
        (folder / "model.json").write_text(json.dumps(CLICKS | {"batch": batch}))
        return ["a hook"]

    def command(line):
        status = _core.main(f"shardwright import {line} --json".encode().split(), print, convert)
        return status, json.loads(capfd.readouterr().out)

    expected = {"ok": True, "from": "torch", "kind": "model", "output": "out", "not_carried_over": ["a hook"]}
    assert command("good.pt2 -o out --batch 8") == (0, expected | {"model": CLICKS | {"batch": 8}})
    error = {"kind": "bad_input", "message": "it is damaged", "place": "bad.pt2"}
    assert command("bad.pt2 -o out") == (2, {"ok": False, "error": error})
