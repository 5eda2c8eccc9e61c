"""`checkpoint append`, `merge` and `inspect`."""

import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from command import fail, run, succeed, train
from files import read_arrays, read_metadata, snapshot, write_arrays
from models import click_weights
from saved import assert_identical, read_checkpoint

TABLE = np.arange(60, dtype=np.float32).reshape(10, 6)
both_forms = pytest.mark.parametrize("name", ["start", "start.safetensors"])


def append_line(name, where, array=TABLE, tensor="t", file="slice.npy"):
    """Writes the slice `where` of an array to a file, and gives the command that appends it."""
    ranges = [slice(*(int(n) if n else None for n in each.split(":"))) for each in where.split(",")]
    np.save(file, array[tuple(ranges)])
    return (
        f"checkpoint append {name} {file} --tensor {tensor} --shape {','.join(map(str, array.shape))} --slice {where}"
    )


def append_whole(name, arrays, flags=""):
    write_arrays("whole.safetensors", arrays)
    succeed(f"checkpoint append {name} whole.safetensors {flags}")


def merged(name):
    succeed(f"checkpoint merge {name} -o merged.safetensors")
    return read_arrays("merged.safetensors")


@pytest.mark.parametrize(
    "slices",
    [
        [":4", "4:"],
        ["0::3", "1::3", "2::3"],
        [":,:1", ":,1:"],
        [":,0::2", ":,1::2"],
        ["0::2", "1::4,:3", "1::4,3:", "3::4,0::2", "3::4,1::2"],
        ["0:0", "0:1:7", "1:"],
    ],
    ids=" ".join,
)
def test_slices_make_the_tensor(slices):
    for where in slices:
        succeed(append_line("start", where))
    assert_identical(merged("start"), {"t": TABLE})
    assert_identical(read_checkpoint("start"), {"t": TABLE})
    assert not Path("start.parts").exists()


@both_forms
def test_neither_order_nor_concurrency_changes_a_byte(name):
    results = []
    for folder, writers in [("a", 1), ("b", 1), ("c", 6)]:
        lines = [append_line(f"{folder}/{name}", f"{i}::3", tensor=t, file=f"{i}.npy") for i in range(3) for t in "tu"]
        random.Random(folder).shuffle(lines)
        with ThreadPoolExecutor(writers) as pool:
            list(pool.map(succeed, lines))
        assert_identical(merged(f"{folder}/{name}"), {"t": TABLE, "u": TABLE})
        results.append(snapshot(folder))
    assert results[0] == results[1] == results[2]


def test_concurrent_merges_all_succeed():
    append_whole("start", {"t": TABLE})
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(succeed, ["checkpoint merge start"] * 4))
    assert_identical(read_checkpoint("start"), {"t": TABLE})


@both_forms
def test_types_and_ranks_are_kept(name):
    kinds = ["float64", "float16", "int64", "int32", "int16", "int8", "uint8", "bool"]
    arrays = {kind: TABLE[:3, :3].astype(kind) for kind in kinds}
    arrays |= {"cube": TABLE.reshape(2, 5, 6), "empty": TABLE[:0]}
    append_whole(name, arrays)
    np.save("scalar.npy", np.float32(3))
    succeed(f"checkpoint append {name} scalar.npy")
    for where in ("0::2", "1::2"):
        succeed(append_line(name, where, np.int16(TABLE), "sliced"))
    assert_identical(merged(name), arrays | {"scalar": np.array(3, np.float32), "sliced": np.int16(TABLE)})


def test_fortran_order():
    cube = np.asfortranarray(TABLE.reshape(2, 5, 6))
    for where in (":,:,:2", ":,:,2:"):
        succeed(append_line("start", where, cube))
        assert np.isfortran(np.load("slice.npy"))
    assert_identical(merged("start"), {"t": cube})


@both_forms
def test_merging_twice_is_harmless_and_a_name_can_be_used_again(name):
    append_whole(name, {"t": TABLE, "old": TABLE}, "--step 7")
    merged(name)
    assert read_metadata("merged.safetensors")["step"] == "7"
    before = snapshot(".")
    merged(name)
    assert snapshot(".") == before
    append_whole(name, {"t": -TABLE[:2]})
    assert_identical(merged(name), {"t": -TABLE[:2]})
    assert succeed(f"checkpoint inspect {name}")["step"] == 0


@both_forms
@pytest.mark.parametrize("command", ["merge", "inspect"])
def test_nothing_is_not_found(command, name):
    fail(f"checkpoint {command} {name}", "not found", kind="not_found", place=name)


CONFLICTS = {
    "twice": ([(":", TABLE), (":", TABLE)], "given twice"),
    "twice_and_empty": ([(":", TABLE[:0]), (":", TABLE[:0])], "given twice"),
    "overlap": ([(":6", TABLE), ("5:", TABLE)], "overlap"),
    "overlap_as_large_as_a_gap": ([(":5", TABLE), ("4:9", TABLE)], "overlap"),
    "strides_that_meet": ([("0::2", TABLE), ("1::3", TABLE)], "overlap"),
    "columns_that_meet": ([(":,:4", TABLE), (":,3:5", TABLE)], "overlap"),
    "gap": ([(":4", TABLE), ("5:", TABLE)], "gap"),
    "shapes": ([(":5", TABLE), ("5:", TABLE[:9])], "[9, 6]"),
    "types": ([(":5", TABLE), ("5:", np.float64(TABLE))], "F64"),
}


@both_forms
@pytest.mark.parametrize("conflict", CONFLICTS)
def test_a_conflict_names_the_tensor_and_changes_nothing(conflict, name):
    append_whole(name, {"earlier": TABLE})
    succeed(f"checkpoint merge {name}")
    slices, part = CONFLICTS[conflict]
    for where, array in slices:
        succeed(append_line(name, where, array))
    fail(f"checkpoint merge {name} -o merged.safetensors", part, place='"t"')


def test_steps_must_agree():
    append_whole("start", {"t": TABLE}, "--step 3")
    append_whole("start", {"u": TABLE}, "--step 4")
    fail("checkpoint merge start", "step 3", "step 4")


def test_a_failed_merge_can_be_mended():
    for where in (":4", "3:5"):
        succeed(append_line("start", where))
    waiting = {each["slice"]: each["file"] for each in succeed("checkpoint inspect start")["waiting"]}
    assert set(waiting) == {"[0:4:1,0:6:1]", "[3:5:1,0:6:1]"}
    fail("checkpoint merge start", *waiting.values())
    Path("start.parts", waiting["[3:5:1,0:6:1]"]).unlink()
    fail("checkpoint merge start", "gap", "24 of its 60")
    succeed(append_line("start", "4:"))
    assert_identical(merged("start"), {"t": TABLE})


def test_a_damaged_part_is_named():
    append_whole("start", {"t": TABLE})
    (part,) = Path("start.parts").iterdir()
    part.write_bytes(part.read_bytes()[:-1] + b"\1")
    fail("checkpoint merge start", "damaged", place=str(part))


def test_a_merge_replaces_only_a_checkpoint():
    Path("start").mkdir()
    Path("start/notes.txt").write_text("mine")
    append_whole("start", {"t": TABLE})
    fail("checkpoint merge start", "would lose", place="start")


@pytest.mark.parametrize("output", ["start/whole.safetensors", "start.parts/whole.safetensors"])
def test_a_merge_that_succeeds_has_written_its_output(output):
    append_whole("start", {"t": TABLE})
    status = run(f"checkpoint merge start -o {output}").status
    assert (status, Path(output).exists()) in [(0, True), (2, False)]


@pytest.mark.parametrize(
    ("flags", "part"),
    [
        ("--slice :10", "--shape"),
        ("--shape 20,6", "--slice"),
        ("--shape 20,6 --slice :9", "[9, 6]"),
        ("--shape 20,6 --slice 11:21", "does not lie within"),
        ("--shape 20,6 --slice ::0", "step above 0"),
        ("--shape 20,6 --slice :10,:,:", "does not suit"),
        ("--tensor __metadata__", "choose another"),
        ("--step -1", "give 0 to"),
    ],
)
def test_a_wrong_append_adds_nothing(flags, part):
    np.save("t.npy", TABLE)
    fail(f"checkpoint append start t.npy {flags}", part)


@pytest.mark.usefixtures("clicks")
@both_forms
def test_the_result_starts_a_run(name):
    weights = click_weights()
    for where in ("0::2", "1::2,:2", "1::2,2::2", "1::2,3:4"):
        succeed(append_line(name, where, weights["items"], "items"))
    append_whole(name, {key: array for key, array in weights.items() if key != "items"})
    succeed(f"checkpoint merge {name}")
    assert_identical(train(f"out --init {name} --steps 0")[1], weights)
