"""Arrow's files and streams, and the structs that they and Parquet may hold."""

import gzip
import random
import struct
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from command import fail, peak_kib, run, succeed
from echo import echo, echo_line, floats, hashed, ids, padded, write_echo, write_text

WRITERS = {"file": pa.ipc.new_file, "stream": pa.ipc.new_stream}


def write_arrow(path, table, form="file", rows=None, **options):
    with WRITERS[form](str(path), table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, rows)


def polars_table(count):
    """With the types that Polars writes."""
    words = [None if n % 7 == 0 else f"a word of some length {n % 50}"[n % 20 :] for n in range(count)]
    known = sorted(set(words) - {None})
    codes = pa.array([word and known.index(word) for word in words], pa.uint32())
    return pa.table(
        {
            "unread": pa.array([{"a": [n]} for n in range(count)]),
            "n": np.arange(count),
            "word": pa.array(words, pa.string_view()),
            "category": pa.DictionaryArray.from_arrays(codes, pa.array(known, pa.string_view())),
            "bag": pa.array([[n % 1000] * (n % 4) or None for n in range(count)], pa.large_list(pa.int16())),
            "vector": pa.array([[n, 0.5] for n in range(count)], pa.list_(pa.float32(), 2)),
        }
    )


POLARS = {"n": ids(), "word": ids(hash=1000), "category": ids(hash=1000), "bag": ids(3), "vector": floats(2)}


def test_files_and_streams_of_any_batches():
    write_echo(POLARS, ["bag"], batch=4096)
    table = polars_table(9000)
    write_arrow("1.arrow", table)
    write_arrow("2.Feather", table, rows=1000, compression="lz4")
    write_arrow("3.dat", table, "stream", compression="zstd")
    write_arrow("4.arrow", table.slice(0, 0), "stream")
    columns = table.to_pydict()
    words = [hashed(word.strip(), 1000) if word else -1 for word in columns["word"]]
    expected = {name: columns[name] for name in ("n", "vector")} | {"word": words, "category": words}
    expected["bag"] = padded([bag or [] for bag in columns["bag"]], 3)
    values, counts = echo("1.arrow 2.Feather 3.dat 4.arrow")
    assert values == {name: column * 3 for name, column in expected.items()}
    assert counts["unused_files"] == {"4.arrow": 1}


def structs():
    return pa.table(
        {
            "user": [{"name": "a", "home": {"id": 1}}, None, {"name": "c", "home": None}],
            "items": [[{"price": 0.5, "id": 4}, None, {"price": 1.0, "id": 5}], None, []],
            "a.b": [7, 8, 9],
            "a": [{"b": 0}] * 3,
            "tags": pa.array([[(2, 0.5)], [], [(3, 1.0), (6, 2.0)]], pa.map_(pa.int32(), pa.float32())),
        }
    )


def test_members_of_structs_have_dotted_names():
    inputs = {"home": ids(column="user.home.id"), "items": ids(3, column="Items.id"), "dot": ids(column="a.b")}
    write_echo(inputs | {"tags": ids(2, column="tags.key")}, [*inputs, "tags"])
    write_arrow("data.arrow", structs())
    pq.write_table(structs(), "data.parquet")
    assert echo("data.arrow data.parquet")[0] == {
        "home": [1, -1, -1] * 2,
        "items": padded([[4, -1, 5], [], []], 3) * 2,
        "dot": [7, 8, 9] * 2,
        "tags": padded([[2], [], [3, 6]], 2) * 2,
    }
    write_echo({"home": ids(column="user.hone.id")}, ["home"])
    fail("stats model.json --data data.parquet", 'did you mean "user.home.id"?', place="data.parquet")


@pytest.mark.full
def test_kept_views_and_members():
    write_echo({"n": ids()})
    table = polars_table(9000)
    table = table.append_column("lists", pa.LargeListArray.from_arrays(range(9001), table["category"].chunk(0)))
    write_arrow("data.arrow", table)
    succeed(echo_line("data.arrow --keep word,category,bag,lists,unread.a", "out.parquet"))
    expected = table.drop_columns(["unread", "vector"]).to_pydict() | {"unread.a": [[n] for n in range(9000)]}
    assert pq.read_table("out.parquet").to_pydict() == expected
    succeed(echo_line("data.arrow --keep category", "out.csv"))
    assert Path("out.csv").read_text().splitlines()[1:3] == [",0", '" word of some length 1",1']


@pytest.mark.full
def test_a_folder_that_hugging_face_saved():
    write_echo({"n": ids()})
    write_text("data/dataset_info.json", '{\n  "features": {"n": {"dtype": "int64"}}\n}')
    write_text("data/state.json", '{"n": 1}')
    for shard in range(2):
        write_arrow(f"data/data-0000{shard}-of-00002.arrow", pa.table({"n": [shard]}), "stream")
    write_arrow("data/cache-5f1c0e7a.arrow", pa.table({"n": [1, 0]}), "stream")
    unused = {f"data/{name}": 2 for name in ["dataset_info.json", "state.json", "cache-5f1c0e7a.arrow"]}
    assert echo("data 'data/*'") == ({"n": [0, 1, 0, 1]}, {"unused_files": unused})


def test_the_splits_of_hugging_face_are_not_mixed():
    write_echo({"n": ids()}, ["n"])
    write_text("data/dataset_dict.json", '{"splits": ["train", "validation"]}')
    for split in ["train", "validation"]:
        assert split == "train" or succeed("stats model.json --data data")["samples"] == 1
        write_text(f"data/{split}/state.json", "{}")
        write_arrow(f"data/{split}/data-00000-of-00001.arrow", pa.table({"n": [1]}), "stream")
    fail("stats model.json --data data", "several splits", "data/train", place="data")


def refuse_bytes(content, *parts, place=""):
    write_text("data.arrow", content)
    assert fail("stats model.json --data data.arrow", *parts)["place"] == "data.arrow" + place


def test_cut_and_joined_files():
    write_echo({"n": ids()}, ["n"])
    write_arrow("stream", pa.table({"n": range(20)}), "stream", rows=10)
    write_arrow("file", pa.table({"n": range(20)}))
    stream = Path("stream").read_bytes()
    refuse_bytes(stream[:-8], "lacks the mark", place=": after 20 rows")
    refuse_bytes(stream[:-30], "truncated", place=": after 10 rows")
    refuse_bytes(stream * 2, f"ends at byte {len(stream)}", place=": after 20 rows")
    refuse_bytes(Path("file").read_bytes()[:-30], "truncated")
    refuse_bytes(gzip.compress(stream), "gzip", "unpack")
    refuse_bytes(b"FEA1" + bytes(20) + b"FEA1", "version 1")


@pytest.mark.parametrize(
    ("column", "sound", "damaged"),
    [
        ([[1], [2, 3], [4]], (0, 1, 3, 4), (0, 2**30, 3, 4)),
        (["a", "bc", "d"], (0, 1, 3, 4), (0, 2**30, 3, 4)),
        (pa.array([*"abcba"]).dictionary_encode(), (0, 1, 2, 1, 0), (0, 1, 2**30, 1, 0)),
    ],
    ids=["list", "text", "dictionary"],
)
def test_offsets_and_indices_are_checked(column, sound, damaged):
    write_echo({"a": ids(2, hash=9)}, ["a"])
    write_arrow("data.arrow", pa.table({"a": column}))
    content = Path("data.arrow").read_bytes()
    before, after = (struct.pack(f"<{len(numbers)}i", *numbers) for numbers in (sound, damaged))
    assert content.count(before) == 1
    refuse_bytes(content.replace(before, after), "damaged", place=f': rows 1 to {len(column)}, column "a"')


@pytest.mark.full
@pytest.mark.parametrize("form", WRITERS)
def test_no_damaged_byte_crashes(form):
    write_echo({name: POLARS[name] for name in ("word", "category", "bag")}, ["word", "category", "bag"])
    write_arrow("sound", polars_table(9).select(["word", "category", "bag"]), form)
    sound, choose = Path("sound").read_bytes(), random.Random(0)
    statuses = set()
    for _ in range(300):
        damaged = bytearray(sound)
        damaged[choose.randrange(len(sound))] = choose.choice([0, 1, 9, 127, 255])
        write_text("data.arrow", bytes(damaged))
        statuses.add(run("stats model.json --data data.arrow").status)
    assert statuses == {0, 2}


@pytest.mark.full
@pytest.mark.parametrize("form", WRITERS)
def test_one_huge_batch_takes_no_more_memory(form):
    write_echo({"bag": ids(8, modulo=1000)}, ["bag"])
    peaks = []
    for rows in (200_000, 3_000_000):
        bags = pa.LargeListArray.from_arrays(np.arange(rows + 1) * 8, np.arange(rows * 8))
        write_arrow("data.arrow", pa.table({"other": np.zeros(rows), "bag": bags}), form)
        peaks.append(peak_kib("stats model.json --data data.arrow"))
    assert peaks[1] - peaks[0] < 50_000, "KiB, for a file of 240 MB"
