"""JSON Lines: each row has its own keys and types, and still gives what the same samples give as CSV."""

import gzip
import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from command import fail, succeed
from echo import echo, echo_line, floats, hashed, ids, padded, refuse, write_csv, write_echo, write_text
from models import tensor


def lines_of(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def test_values_of_any_type_are_what_they_are_in_csv():
    words = [3, 3.5, "3", None, 3.0, True, 2**64 - 1, 2**53 + 1, " a ", 'é😀\t"\\/€', "?", "", 1e-7, float("nan")]
    numbers = [3, 3.5, "3", None, -0.25, False, 1e10, float("nan"), "NA", "?", "", 0, 1e-7, -1]
    big = [2**63 - 1, 2**53 + 1, "7", 8.0, *range(10)]
    inputs = {"word": ids(hash=10**9), "x": floats(default=9), "big": tensor("int64")}
    write_echo(inputs, data={"missing": ["?"]})
    columns = {"word": words, "X": numbers, "big": big}
    write_csv("data.csv", columns)
    unwanted = [{"deep": [[[{"a": [1e308]}]]]}, "x", [1, "y", None], float("-inf"), {}, '"]}\\', 10**400] * 2
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    lines = lines_of({"other": other} | row for other, row in zip(unwanted, rows, strict=True))
    write_text("data.ndjson", "\ufeff" + lines.replace("\n", "\r\n \r\n").rstrip())
    values, counts = echo("data.csv data.ndjson")
    assert {name: both[14:] for name, both in values.items()} == {name: both[:14] for name, both in values.items()}
    assert values["word"][6:10] == [hashed(str(word).strip(), 10**9) for word in words[6:10]]
    assert values["big"][:4] == [2**63 - 1, 2**53 + 1, 7, 8]
    assert counts == {"empty_rows": {"data.ndjson": 13}, "missing": {"word": 8}, "defaults": {"x": 10}}


def test_nested_keys_and_lists():
    inputs = {
        "user": ids(column="user.id"),
        "bag": ids(3),
        "items": ids(3, column="cart.items.id"),
        "square": ids(2, 2),
    }
    write_echo(inputs, list(inputs))
    rows = [
        {"user": None, "bag": [], "cart": {"items": []}, "square": None},
        {"user": {"id": 1, "name": "a"}, "bag": [1, None, 2], "cart": {"items": [{"id": 4}, {"n": 1}, {"id": 5}]}},
        {"square": [[1], [2, 3]], "user.id": 2, "bag": 7, "cart.items": [None, {"id": 6}]},
        {"user": "unknown", "cart": {"items.id": [8]}, "square": [None, [4]]},
    ]
    write_text("data.jsonl", lines_of(rows))
    assert echo("data.jsonl")[0] == {
        "user": [-1, 1, 2, -1],
        "bag": padded([[], [1, -1, 2], [7], []], 3),
        "items": padded([[], [4, -1, 5], [-1, 6], [8]], 3),
        "square": [padded(row, 2) for row in ([[], []], [[], []], [[1], [2, 3]], [[], [4]])],
    }


def test_a_key_that_first_appears_late_and_in_one_file():
    write_echo({"n": ids(), "both": ids(3, columns=["rare", "n"], modulo=1000), "square": ids(2, 1)}, ["square"])
    write_text("data/part-0.json", lines_of({"n": n} for n in range(9000)))
    write_text("data/part-1.json.gz", gzip.compress(b'{"n": 9000}\n{"n": 9001, "rare": [5, 6], "square": [[1], [2]]}'))
    write_text("data/schema.json", json.dumps({"type": "struct", "fields": []}))
    write_text("data/state.json", json.dumps({"n": {"a": 1}}, indent=2))
    assert echo("data") == (
        {
            "n": [*range(9002)],
            "both": padded([*([n % 1000] for n in range(9001)), [5, 6, 1]], 3),
            "square": [[[-1], [-1]]] * 9001 + [[[1], [2]]],
        },
        {"unused_files": {"data/schema.json": 1, "data/state.json": 1}},
    )


@pytest.mark.full
def test_a_list_far_into_a_column_of_single_values():
    write_echo({"a": ids(2)}, ["a"])
    write_text("data.jsonl", lines_of([{"a": 1}, {}] * 9000 + [{"a": [2, 3]}, {"a": 4}, {}]))
    assert echo("data.jsonl") == ({"a": padded([[1], []] * 9000 + [[2, 3], [4], []], 2)}, {"missing": {"a": 9001}})


@pytest.mark.full
@pytest.mark.parametrize("name", ["reviews.json", "REVIEWS.JSONL.GZ", "clicks.log", "part-00000.gz"])
def test_names_of_json_lines(name):
    write_echo({"n": ids()})
    text = lines_of([{"n": 1}]).encode()
    write_text(f"data/{name}", gzip.compress(text) if name.lower().endswith("gz") else text)
    assert echo(f"data data/{name}") == ({"n": [1, 1]}, {})


@pytest.mark.full
def test_letter_case_counts_only_where_a_key_has_two_spellings():
    write_echo({"t": ids()}, ["t"])
    write_text("data.jsonl", lines_of([{"T": 1, "t": 2}, {"T": 3}]))
    assert echo("data.jsonl")[0] == {"t": [2, -1]}


@pytest.mark.full
def test_a_decimal_comma_is_for_texts_alone():
    write_echo({"x": floats()}, data={"decimal": ","})
    write_text("data.jsonl", lines_of([{"x": 1.5}, {"x": "2,5"}]))
    assert echo("data.jsonl")[0] == {"x": [1.5, 2.5]}


@pytest.mark.full
def test_keys_may_be_kept():
    write_echo({"n": ids()})
    rows = [{"n": 1}, {"n": 2, "user": {"name": " é"}, "tags": ["a", 3], "square": [[1], []]}]
    write_text("data.jsonl", lines_of(rows))
    succeed(echo_line("data.jsonl --keep user.name,tags,square", "out.parquet"))
    expected = {"user.name": [None, " é"], "tags": [[], ["a", "3"]], "square": [[[], []], [["1"], []]], "n": [1, 2]}
    assert pq.read_table("out.parquet").to_pydict() == expected


def stats_error(text, *parts, place, declared=None):
    write_echo({"a": declared or ids(2, hash=9)}, ["a"])
    write_text("data.jsonl", text)
    assert fail("stats model.json --data data.jsonl", *parts)["place"] == "data.jsonl" + place


# The second line of a file, the end of the place, and parts of the message.
BAD_LINES = {
    "cut_in_a_text": ('{"a": "x', "", "closing quote", "truncated"),
    "cut_after_a_number": ('{"a": 12', "", "truncated"),
    "two_rows": ('{"a": 1}{"a": 2}', "", "byte 9", "its end"),
    "no_object": ("7", "", '"{"'),
    "bad_unwanted_value": ('{"b": tru, "a": 1}', "", "tru", "a value"),
    "python": ("{'a': 1}", "", "json.dumps"),
    "half_an_emoji": ('{"a": "\\ud83d"}', "", "valid escapes"),
    "too_deep": ('{"b": ' + "[" * 100_000, "", "128 levels"),
    "twice": ('{"a": 1, "a": 2}', ', column "a"', "twice"),
    "object": ('{"a": {"b": 1}}', ', column "a"', "object", '"a.KEY"'),
    "lists_of_lists": ('{"a": [[1]]}', ', column "a"', "one form"),
    "latin_1": ('{"a": "\xe9"}', ', column "a"', "UTF-8"),
}


@pytest.mark.parametrize("name", BAD_LINES)
def test_a_bad_line(name):
    line, column, *parts = BAD_LINES[name]
    stats_error(('{"a": 1, "b": 1, "b": "\xe9"}\n' + line).encode("latin-1"), *parts, place=": line 2" + column)


def test_rows_that_disagree_about_their_lists():
    place = ': line 2, column "a"'
    stats_error(lines_of([{"a": [1]}, {"a": "2|3"}]), "split", place=place, declared=ids(2, split="|"))
    stats_error(lines_of([{"a": [[1], [2]]}, {"a": [[3]]}]), "1 list", place=place, declared=ids(2, 2))
    stats_error(lines_of([{}, {"a": [[]] * 5000}]), "5,000 lists", "4,096", place=place)


def test_a_key_that_no_row_has():
    write_echo({"a": ids(column="user.nmae", hash=9)}, ["a"])
    write_text("data.jsonl", lines_of([{"user": {"name": "x"}}] * 3))
    fail("stats model.json --data data.jsonl", "no row", 'did you mean "user.name"?', place="data.jsonl")


def test_json_that_is_not_in_lines():
    stats_error(json.dumps([{"a": 1}, {"a": 2}]), "JSON array", "lines=True", place="")
    stats_error(json.dumps({"a": 1}, indent=2), "one line", place=": line 1")
    write_text("data/part-0.json", lines_of([{"a": 1}] * 2))
    write_text("data/more.json", json.dumps([{"a": 1}], indent=2))
    fail("stats model.json --data data", "JSON array", place="data/more.json")


@pytest.mark.full
def test_faults_far_into_a_file_have_the_right_line():
    write_echo({"n": ids()})
    rows = lines_of({"n": n} for n in range(30_000))
    write_text("data.jsonl", "\n" + rows + '{"n": 1.5}\n')
    refuse("data.jsonl", "1.5", place='data.jsonl: line 30002, column "n"')
    Path("data.jsonl.gz").write_bytes(gzip.compress(rows.encode())[:-900])
    fail(echo_line("data.jsonl.gz"), "truncated", place="data.jsonl.gz")
