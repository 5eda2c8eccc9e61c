"""Checkpoints that are damaged, foreign or crafted are refused with the name of the file or tensor."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import xxhash
from command import fail, run, succeed
from files import read_arrays, read_json, snapshot, write_arrays, write_json
from models import CLICKS, click_weights, edited, node
from saved import assert_identical, read_checkpoint

FOLDER = Path("run/run-1-step-00000000")
INDEX, PART = FOLDER / "index.json", FOLDER / "part-00001.safetensors"
RESUME = "train out --steps 0 --save run --resume"
READERS = [RESUME, "train out --steps 0 --init run", "checkpoint inspect run", "export model.json --init run -o new"]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        write_json("model.json", CLICKS)
        write_arrays("weights.safetensors", click_weights())
        succeed("compile model.json --cluster cpu:3 -o out")
        succeed("train out --init weights.safetensors --steps 0 --save run")
    return folder


@pytest.fixture(autouse=True)
def saved_run(original, in_empty_folder):
    shutil.copytree(original, ".", dirs_exist_ok=True)


def refuse(*parts, place):
    for line in READERS:
        fail(line, *parts, place=str(place))


def flip(path, at):
    content = bytearray(path.read_bytes())
    content[at] ^= 1
    path.write_bytes(content)


def write_index(index):
    """Writes an index with a checksum that holds."""
    index.pop("xxh3")
    text = json.dumps(index, separators=(",", ":"), ensure_ascii=False)
    write_json(INDEX, index | {"xxh3": xxhash.xxh3_64_hexdigest(text.encode())})


def test_the_format_is_as_documented():
    index = read_json(INDEX)
    assert list(index) == ["format", "step", "run", "files", "tensors", "xxh3"]
    assert {path.name for path in FOLDER.iterdir()} == {"index.json", *index["files"]}
    for name, entry in index["files"].items():
        content = (FOLDER / name).read_bytes()
        assert entry == {"bytes": len(content), "xxh3": xxhash.xxh3_64_hexdigest(content)}
    write_index(read_json(INDEX))
    assert read_json(INDEX) == index
    assert_identical(read_checkpoint("run"), click_weights())


@pytest.mark.parametrize("at", [0, 20, -1], ids=["length", "header", "slice"])
def test_a_flipped_byte_in_a_part(at):
    flip(PART, at)
    refuse("damaged", "checksum", place=PART)


def test_a_flipped_byte_in_the_index():
    content = INDEX.read_bytes()
    for at in np.random.default_rng(0).choice(len(content), 40, replace=False):
        flip(INDEX, at)
        fail("checkpoint inspect run", place=str(INDEX))
        INDEX.write_bytes(content)


@pytest.mark.parametrize("size", [0, 30, -1])
def test_a_truncated_part(size):
    PART.write_bytes(PART.read_bytes()[:size])
    refuse("truncated", place=PART)


def test_a_truncated_index():
    INDEX.write_bytes(INDEX.read_bytes()[:100])
    refuse(place=INDEX)


def test_a_missing_part():
    PART.unlink()
    refuse("missing", place=PART)


def test_a_missing_index():
    INDEX.unlink()
    for line in READERS:
        result = run(line)
        assert result.status == 2
        assert str(FOLDER) in result.stderr
        assert INDEX.name in result.stderr


def test_a_newer_format():
    write_json(INDEX, read_json(INDEX) | {"format": 3})
    refuse("newer", place=INDEX)


@pytest.mark.parametrize(
    ("changes", "tensor"),
    [
        ({"tables.items.dim": 6}, "items"),
        ({"tables.items.rows": 10}, "items"),
        ({"tables": {"things": CLICKS["tables"]["items"]}, "nodes.0.table": "things"}, "items"),
        ({"optimizer.type": "adagrad"}, "items/a"),
        (
            {"nodes.2": node("more", "linear", "logit", units=1), "nodes.3": node("loss", "mse", "more", "label")},
            "more",
        ),
    ],
)
def test_another_model(changes, tensor):
    write_json("model.json", edited(CLICKS, changes))
    error = fail("train model.json --cluster cpu:1 --save run --resume", place=str(FOLDER))
    assert f'"{tensor}' in error["place"] + error["message"]


@pytest.mark.parametrize("name", ["../../outside.safetensors", "{here}/outside.safetensors", "..", ""])
def test_the_index_cannot_name_a_file_outside(name):
    shutil.move(PART, "outside.safetensors")
    write_index(json.loads(INDEX.read_text().replace(PART.name, name.format(here=Path.cwd()))))
    refuse("its own folder", place=INDEX)


def test_a_part_cannot_be_a_link():
    shutil.move(PART, "outside.safetensors")
    PART.symlink_to("../../outside.safetensors")
    refuse("not a plain file", place=PART)


SLICE_FAULTS = {
    "unlisted_file": lambda slices: slices[0].update(file="../../weights.safetensors"),
    "past_the_end": lambda slices: slices[0].update(slice=[[0, 12, 3], [0, 5, 1]]),
    "no_step": lambda slices: slices[0].update(slice=[[0, 11, 0], [0, 5, 1]]),
    "wrong_rank": lambda slices: slices[0].update(slice=[[0, 11, 3]]),
    "gap": lambda slices: slices.pop(),
    "twice": lambda slices: slices.append(slices[0]),
    "twice_in_place_of_another": lambda slices: slices[1].update(slices[0]),
}


@pytest.mark.parametrize("name", SLICE_FAULTS)
def test_wrong_slices_under_a_checksum_that_holds(name):
    index = read_json(INDEX)
    SLICE_FAULTS[name](index["tensors"]["items"]["slices"])
    write_index(index)
    for line in READERS:
        error = fail(line, place=str(FOLDER))
        assert '"items' in error["place"] + error["message"]


def test_a_tensors_name_is_never_a_path():
    names = ["../../escaped", f"{Path.cwd()}/escaped", "..", ".", "a/b.c", "index.json", 'é "[0:1:1]', "a\\b\n"]
    arrays = {name: np.float32([i]) for i, name in enumerate(names)}
    write_arrays("odd.safetensors", arrays)
    before = snapshot(".")
    succeed("checkpoint append deep/er/start odd.safetensors")
    succeed("checkpoint merge deep/er/start -o deep/er/whole.safetensors")
    assert all(name == "deep" or name.startswith("deep/er") for name in snapshot(".").keys() - before.keys())
    assert_identical(read_checkpoint("deep/er/start"), arrays)
    assert_identical(read_arrays("deep/er/whole.safetensors"), arrays)
