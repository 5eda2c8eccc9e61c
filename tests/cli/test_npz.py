"""NumPy's .npz files, which are unpacked piece by piece."""

import zipfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from command import fail, peak_kib, succeed
from echo import echo, echo_line, floats, ids, padded, write_echo, write_text

SAVERS = [np.savez, np.savez_compressed]


def test_stored_and_compressed_arrays_in_either_order(monkeypatch):
    random = np.random.default_rng(0)
    lengths = random.integers(0, 4, 9000)
    bags = np.split(values := random.integers(0, 1000, lengths.sum()), np.cumsum(lengths)[:-1])
    arrays = {
        "X_int": random.integers(-5, 99, (9000, 2, 3), np.int32),
        "X_cat": random.integers(0, 2**24, (9000, 4)).astype(np.float64),
        "y": random.integers(0, 2, 9000).astype(bool),
        "bag.values": values,
        "bag.lengths": lengths,
    }
    unread = {"counts": np.arange(4), "notes": np.array([None, "a"])}
    inputs = {"X_int": floats(2, 3), "X_cat": ids(4), "pair": ids(2, columns="X_cat[{1..2}]", modulo=77)}
    write_echo(inputs | {"y": floats(), "bag": ids(3)}, ["bag"], batch=4096)
    np.savez("1.npz", **arrays | unread)
    np.savez_compressed("2.npz", **{name: np.asfortranarray(array) for name, array in arrays.items()})
    # Every size and offset is then in zip64's fields.
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 0)
    with Path("3").open("wb") as file:
        np.savez_compressed(file, **arrays)
    assert b"PK\6\6" in Path("3").read_bytes()
    expected = {name: arrays[name].tolist() for name in ("X_int", "X_cat", "y")}
    expected |= {"pair": (arrays["X_cat"][:, 1:3] % 77).tolist(), "bag": padded([bag.tolist() for bag in bags], 3)}
    assert echo("1.npz 2.npz 3") == ({name: column * 3 for name, column in expected.items()}, {})


def test_an_archive_joins_the_npy_files_that_start_alike():
    write_echo({"dense": floats(), "first": ids(2, column="0"), "second": ids(1, column="1")})
    Path("data").mkdir()
    for day in (1, 10):
        np.save(f"data/day_{day}_dense.npy", np.full(day, day))
        np.savez(f"data/day_{day}_sparse_multi_hot.npz", **{str(i): np.full((day, 2 - i), day + i) for i in range(2)})
    days = [1] + [10] * 10
    expected = {"dense": days, "first": [[day, day] for day in days], "second": [[day + 1] for day in days]}
    assert echo("data") == (expected, {})
    write_echo({"dense": ids()}, ["dense"])
    unused = {f"data/day_{day}_sparse_multi_hot.npz": 1 for day in (1, 10)}
    assert succeed("stats model.json --data data")["data"] == {"rows": 11, "counts": {"unused_files": unused}}


@pytest.mark.full
def test_arrays_may_be_kept():
    write_echo({"n": ids()})
    np.savez_compressed("data.npz", n=np.arange(9000), key=np.arange(9000) * 2**40)
    succeed(echo_line("data.npz --keep key", "out.parquet"))
    assert pq.read_table("out.parquet").to_pydict() == {"key": [n * 2**40 for n in range(9000)], "n": [*range(9000)]}


def refuse_archive(*parts, place=""):
    write_echo({"a": ids(2)}, ["a"])
    assert fail("stats model.json --data data.npz", *parts)["place"] == "data.npz" + place


@pytest.mark.parametrize("save", SAVERS)
def test_damage_is_found(save):
    save("data.npz", a=np.random.default_rng(0).integers(0, 256, (20_000, 2), np.uint8))
    sound = Path("data.npz").read_bytes()
    write_text("data.npz", sound[:30_000] + bytes([sound[30_000] ^ 1]) + sound[30_001:])
    refuse_archive("damaged", place=': "a"')
    write_text("data.npz", sound[:30_000])
    refuse_archive("truncated")


# The arrays, the end of the place, and parts of the message.
BAD_ARCHIVES = {
    "objects": ({"a": np.array([[1], [2, 3]], object)}, ': "a"', "|O", "Parquet"),
    "another_name": ({"arr_0": np.zeros((2, 2), int)}, "", '"a" is missing', '"arr_0"'),
    "fraction": ({"a": [[1, 2], [3, 4.5]]}, ': "a": sample 1', "4.5", "whole number"),
    "long_bag": ({"a.values": [1, 2, 3], "a.lengths": [0, 3]}, ': "a.lengths"', "bag 1", "length 3"),
    "few_values": ({"a.values": [1] * 9, "a.lengths": [1] * 9000}, ': "a.values"', "[9]", "or more"),
    "many_values": ({"a.values": [1, 2, 3], "a.lengths": [1, 1]}, ': "a.values"', "[3]", "add up to 2"),
}


@pytest.mark.parametrize("name", BAD_ARCHIVES)
def test_bad_archives(name):
    arrays, place, *parts = BAD_ARCHIVES[name]
    np.savez("data.npz", **arrays)
    refuse_archive(*parts, place=place)


def test_other_zip_files_are_refused():
    with zipfile.ZipFile("data.npz", "w", zipfile.ZIP_BZIP2) as archive, archive.open("a.npy", "w") as member:
        np.save(member, np.zeros((2, 2), int))
    refuse_archive("deflate", place=': "a"')
    with zipfile.ZipFile("data.zip", "w") as archive:
        archive.writestr("data.csv", "a\n1\n")
    fail("stats model.json --data data.zip", "unpack it", place="data.zip")


@pytest.mark.full
def test_memory_does_not_grow_with_the_arrays():
    names = [f"c{i}" for i in range(20)]
    write_echo({name: ids(1, modulo=1000) for name in names}, names)
    peaks = []
    for rows in (1_000_000, 6_000_000):
        np.savez("data.npz", **dict.fromkeys(names, np.arange(rows)))
        peaks.append(peak_kib("stats model.json --data data.npz"))
    assert peaks[1] - peaks[0] < 30_000, "KiB, for a file of 960 MB"
