"""CSV and TSV as people have them: each form gives the clean file's result, or a message with the cause."""

import bz2
import gzip

import pyarrow as pa
import pytest
from command import fail, run, succeed
from echo import MODEL, echo, echo_line, floats, hashed, ids, padded, refuse, write_echo, write_text

INPUTS = {"user": ids(), "tags": ids(3, split="|", hash=1000), "price": floats(), "city": ids(vocabulary="cities")}
CITIES = {"cities": {"values": ["Oslo", "São Paulo", "Ur, Iraq"]}}
HEADER = ["user", "tags", "price", "city"]
ROWS = [["3", "a|7", "1.5", "São Paulo"], ["10", "", "-2", "Oslo"], ["0", "b", "0.25", "Oslo"]]
CLEAN = {
    "user": [3, 10, 0],
    "tags": padded([[hashed(tag, 1000) for tag in bag] for bag in ["a7", "", "b"]], 3),
    "price": [1.5, -2, 0.25],
    "city": [2, 1, 1],
}


def lines(rows=(HEADER, *ROWS), separator=",", end="\n", cell="{}"):
    return "".join(separator.join(map(cell.format, row)) + end for row in rows)


TEXT = lines()
HEAD, BODY = lines([HEADER]), lines(ROWS)
FIRST, REST = lines([HEADER, ROWS[0]]), lines(ROWS[1:])


def write_model(**data):
    write_echo(INPUTS, ["user"], vocabularies=CITIES, data=data)


def in_file(counts):
    return {kind: {"data.csv": count} for kind, count in counts.items()}


# The file, and what is counted in it.
MESSY = {
    "clean": (TEXT, {}),
    "byte_order_mark": ("\ufeff" + TEXT, {}),
    "byte_order_mark_and_quotes": ("\ufeff" + lines(cell='"{}"'), {}),
    "crlf": (lines(end="\r\n"), {}),
    "cr": (lines(end="\r"), {}),
    "no_last_line_end": (TEXT[:-1], {}),
    "semicolons": (lines(separator=";"), {}),
    "tabs": (lines(separator="\t"), {}),
    "bars": (lines(separator="|", cell='"{}"'), {}),
    "spaces": (lines(cell=" {}  ").replace("|", " | "), {}),
    "spaces_around_quotes": (lines(cell=' "{}" '), {}),
    "upper_case_header": (HEAD.upper() + BODY, {}),
    "columns_in_another_order": (lines([row[::-1] for row in [HEADER, *ROWS]]), {}),
    "index_column": (lines([["", *HEADER], *([i, *row] for i, row in enumerate(ROWS))]), {}),
    "trailing_separators": (lines(end=",,\n"), {}),
    "quoted_separators": (lines([['"a, b"', *HEADER], *(['"c,""d"";"', *row] for row in ROWS)]), {}),
    "whole_floats": (TEXT.replace("\n3,", "\n3.0,").replace("10,", "10.00,").replace("|7", "|7.0"), {}),
    "other_spellings": (TEXT.replace("\n3,", "\n+3,").replace("1.5", "+15E-1").replace("0.25", ".25"), {}),
    "empty_rows": (FIRST + "\n,,,\n  \n" + REST + "\n", {"empty_rows": 4}),
    "empty_rows_with_crlf": ((FIRST + "\n" + REST + "\n").replace("\n", "\r\n"), {"empty_rows": 2}),
    "title": ("Sales by user\nExported on 1 May, 2024\n\n" + TEXT, {"title_lines": 2}),
    "title_as_wide_as_the_header": ("Price,,,\n" + TEXT, {"title_lines": 1}),
    "excels_separator_line": ("sep=;\n" + lines(separator=";"), {"title_lines": 1}),
    "repeated_header": (FIRST + HEAD + REST, {"repeated_headers": 1}),
    "repeated_header_with_its_mark": ("\ufeff" + FIRST + "\ufeff" + HEAD + REST, {"repeated_headers": 1}),
    "repeated_header_in_upper_case": (FIRST + HEAD.upper() + REST, {"repeated_headers": 1}),
    "line_breaks_in_cells": (lines([[*HEADER, "note"], *([*row, '"a\n\nb"'] for row in ROWS)]), {"lines_in_cells": 6}),
}


@pytest.mark.parametrize("name", MESSY)
def test_a_messy_file_gives_the_clean_result(name):
    text, counts = MESSY[name]
    write_model()
    write_text("data.csv", text)
    assert echo("data.csv") == (CLEAN, in_file(counts))


COMMAS = lines(separator=";").replace(".", ",")
# The file, the model's `data`, the flags, and what is counted.
WITH_OPTIONS = {
    "no_header": (BODY, {"columns": HEADER}, "", {}),
    "no_header_with_tabs": (lines(ROWS, "\t"), {"columns": HEADER}, "", {}),
    "no_header_with_a_title": ("|1x3 Cross validator\n" + BODY, {"columns": HEADER}, "", {"title_lines": 1}),
    "a_header_beats_columns": (TEXT, {"columns": HEADER[::-1]}, "", {}),
    "separator": (lines(separator="^"), {"separator": "^"}, "", {}),
    "separator_flag_beats_the_model": (lines(separator="\t"), {"separator": "^"}, "--separator tab", {}),
    "decimal": (COMMAS, {"decimal": ","}, "", {}),
    "decimal_flag": (COMMAS, {}, "--decimal ,", {}),
    "skip_rows": ("a,b,c,d\n" + BODY, {"columns": HEADER, "skip_rows": 1}, "", {"title_lines": 1}),
    "skip_rows_flag": ("title\n" * 60 + TEXT, {}, "--skip-rows 60", {"title_lines": 60}),
    "missing": (TEXT.replace("10,,", "10,?,").replace(",b,", ",b|,"), {"missing": ["?"]}, "", {}),
    "comment": (FIRST + "# a remark\n#1,b,2,Oslo\n" + REST, {"comment": "#"}, "", {"comments": 2}),
    "no_quotes": (lines([["size", *HEADER], *(['"5', *row] for row in ROWS)]), {"quotes": False}, "", {}),
}


@pytest.mark.parametrize("name", WITH_OPTIONS)
def test_an_option_gives_the_clean_result(name):
    text, data, flags, counts = WITH_OPTIONS[name]
    write_model(**data)
    write_text("data.csv", text)
    assert echo(f"data.csv {flags}") == (CLEAN, in_file(counts))


# The file, the place in it, and parts of the message.
REFUSED = {
    "no_header": (BODY, "", "header", '"columns"'),
    "unknown_separator": (lines(separator="^"), "", "--separator"),
    "misspelt_column": (TEXT.replace("price", "prize"), "", '"price"', 'did you mean "prize"?'),
    "column_twice": (lines([[*row, row[2]] for row in [HEADER, *ROWS]]), "", "3 and 5", '"price"', "rename"),
    "utf_16": (TEXT.encode("utf-16"), "", "UTF-16", "UTF-8"),
    "latin_1": (TEXT.encode("latin-1"), ': line 2, column "city"', "not UTF-8", "iconv"),
    "spreadsheet": (b"PK\x03\x04" + bytes(40), "", "spreadsheet", "CSV"),
    "decimal_commas": (COMMAS, ': line 2, column "price"', '"1,5"', "--decimal ,"),
    "too_few_cells": (TEXT + "1,a,2\n", ": line 5", "3 cells", "4 columns"),
    "too_many_cells": (TEXT + "1,a,2,Ur, Iraq\n", ": line 5", "5 cells", "quotes"),
    "footer": (TEXT + "3 rows selected\n", ": line 5", "1 cell", '"comment"'),
    "open_quote": (FIRST + '1,"a,2,Oslo\n' + REST, ": line 3", "close its quote", '"quotes": false'),
    "fraction_for_an_id": (TEXT + "3.5,a,2,Oslo\n", ': line 5, column "user"', '"3.5"', "whole number"),
    "word_for_an_id": (TEXT + "ann,a,2,Oslo\n", ': line 5, column "user"', '"ann"', '"hash"'),
    "id_too_wide": (TEXT + f"{2**32 + 3},a,2,Oslo\n", ': line 5, column "user"', "4294967299", "int64"),
    "id_past_64_bits": (TEXT + f"{2**64 + 3},a,2,Oslo\n", ': line 5, column "user"', "64 bits"),
    "unit": (TEXT + "1,a,2 kg,Oslo\n", ': line 5, column "price"', '"2 kg"'),
    "two_signs": (TEXT + "1,a,+-2,Oslo\n", ': line 5, column "price"', '"+-2"'),
    "infinity": (TEXT + "1,a,inf,Oslo\n", ': line 5, column "price"', "finite"),
    "past_float32": (TEXT + "1,a,1e39,Oslo\n", ': line 5, column "price"', "float32", '"clamp"'),
    "no_number": (TEXT + "1,a,,Oslo\n", ': line 5, column "price"', "missing", '"default"'),
    "nan": (TEXT + "1,a,NaN,Oslo\n", ': line 5, column "price"', "missing", '"default"'),
    "long_bag": (TEXT + "1,a|b|c|d,2,Oslo\n", ': line 5, column "tags"', "4 values", "holds 3", '"truncate"'),
    "below_skipped_lines": ("title\n\n" + FIRST + "\n" + HEAD + "1,a,x,Oslo\n", ': line 7, column "price"', '"x"'),
    "with_cr": ((TEXT + "1,a,x,Oslo\n").replace("\n", "\r"), ': line 5, column "price"', '"x"'),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_bad_file_names_its_place_and_cause(name):
    text, place, *parts = REFUSED[name]
    write_model()
    write_text("data.csv", text)
    refuse("data.csv", *parts, place="data.csv" + place)


@pytest.mark.parametrize("flags", ["", "--shuffle"])
def test_an_id_past_its_table_is_traced_to_its_line(flags):
    write_model()
    write_text("data.csv", TEXT + "\n1000,a,2,Oslo\n" + BODY * 40)
    line = f"train {MODEL} --data data.csv {flags}"
    fail(line, "id 1000", "--allow-out-of-range", place='data.csv: line 6, column "user"')


def test_columns_must_be_as_many_as_the_cells():
    write_model(columns=[*HEADER, "more"])
    write_text("data.csv", BODY)
    refuse("data.csv", "line 1 has 4 cells", "5 columns", "--separator", place="data.csv")


WORDS = {"words": {"values": ["a", "b", "item", "#1"]}}
WORD = ids(vocabulary="words")


@pytest.mark.parametrize(
    ("text", "data", "items", "counts"),
    [
        pytest.param("1,a\n2,item\n3,b\n", {"columns": ["n", "item"]}, [1, 3, 2], {}, id="a_cell_is_no_header"),
        pytest.param("Item\nitem;n\na;1\nb;2\n", {}, [1, 2], {"title_lines": 1}, id="a_title_is_no_header"),
        pytest.param("a\t1,2\nb\t3,4\n", {"columns": ["item", "bag"]}, [1, 2], {}, id="commas_between_tabs"),
        pytest.param('item,n\n"#1",1\n#1,2\n', {"comment": "#"}, [4], {"comments": 1}, id="quotes_are_no_comment"),
        pytest.param("item,n\n,\n,\n", {}, [], {"empty_rows": 2, "unused_files": 1}, id="only_empty_rows"),
    ],
)
def test_rows_that_could_be_taken_for_something_else(text, data, items, counts):
    write_echo({"item": WORD}, vocabularies=WORDS, data=data)
    write_text("data.csv", text)
    assert echo("data.csv") == ({"item": items}, in_file(counts))


def titled(titles, separator):
    return lines([["title", "n"], *([titles.get(n, f"record {n}"), n] for n in range(8))], separator)


@pytest.mark.parametrize("separator", ["\t", ","], ids=["tsv", "csv"])
@pytest.mark.parametrize("closing", ['12" record', '12"', '"Live" in Oslo'])
def test_a_stray_quote_swallows_no_rows(separator, closing):
    text = titled({2: '"Greatest hits', 3: closing}, separator)
    write_echo({"n": ids()})
    write_text("data.csv", text)
    refuse("data.csv", "quote", "line 5", '"quotes": false', place="data.csv: line 4")
    write_echo({"n": ids()}, data={"quotes": False})
    assert echo("data.csv") == ({"n": [*range(8)]}, {})


@pytest.mark.parametrize(
    ("text", "data", "line"),
    [
        pytest.param('"hits,1\nmore,2\n', {"columns": ["title", "n"]}, 1, id="first_row"),
        pytest.param('a,b,n\nu,"hits,true\nv,"",false\nw,12",false\n', {}, 2, id="no_numbers"),
        pytest.param('a,n\n"hits,1\nv,\nw",3\n', {}, 2, id="an_empty_number"),
        pytest.param('n,title\n# a,"remark\n1,a\n2,12"\n', {"comment": "#"}, 2, id="comment"),
    ],
)
def test_a_stray_quote_makes_no_title_or_comment_of_rows(text, data, line):
    write_echo({"n": ids()}, data=data)
    write_text("data.csv", text)
    refuse("data.csv", "close its quote", place=f"data.csv: line {line}")


@pytest.mark.parametrize(
    ("text", "data"),
    [
        pytest.param('n,"title\n1,a\n2,12" record\n', {}, id="stray_in_the_header"),
        pytest.param('n,"long\ntitle"\n1,a\n2,b\n', {}, id="header_of_two_lines"),
        pytest.param('n,title\n1,"Dear Ann\nthanks, Bo"\n2,b\n', {}, id="prose"),
        pytest.param('n\ttitle\n1\t"a\nb" \n2\tb\n', {}, id="tabs"),
        pytest.param('n,title\n1,"a\n7,b"\n2,b\n', {"quotes": True}, id="vouched_for"),
    ],
)
def test_quotes_that_lose_no_row(text, data):
    write_echo({"n": ids()}, data=data)
    write_text("data.csv", text)
    assert echo("data.csv")[0] == {"n": [1, 2]}


def test_a_quoted_separator_stays_in_its_cell():
    write_model()
    write_text("data.csv", HEAD + '1,"a,b",2,"Ur, Iraq"\n')
    assert echo("data.csv") == ({"user": [1], "tags": [[hashed("a,b", 1000), -1, -1]], "price": [2], "city": [3]}, {})


def test_people_are_told_what_was_counted():
    write_model()
    write_text("data.csv", "title\n" + TEXT + "\n\n1,a,2,Rome\n")
    for line in [echo_line("data.csv"), f"train {MODEL} --data data.csv"]:
        result = run(line)
        printed = result.stdout + result.stderr
        assert result.status == 0
        assert 'lines skipped above the data: 1, in "data.csv"' in printed
        assert 'empty rows skipped: 2, in "data.csv"' in printed
        assert 'unknown values sent to row 0: 1, in "city"' in printed


def test_training_counts_each_row_once():
    write_model()
    write_text("data.csv", TEXT + "\n1,a,2,Rome\n")
    data = succeed(f"train {MODEL} --data data.csv --epochs 3")["data"]
    assert data == {"rows": 4, "counts": {"empty_rows": {"data.csv": 1}, "unknown": {"city": 1}}}


COMPRESS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    "lz4": lambda data: pa.compress(data, "lz4", asbytes=True),
}


@pytest.mark.parametrize("ending", COMPRESS)
def test_compressed_files(ending):
    compress = COMPRESS[ending]
    write_model()
    write_text(f"data.csv.{ending}", compress(TEXT.encode()))
    write_text("without_an_ending", compress(TEXT.encode()))
    # As pigz, pbzip2 and cat write them.
    write_text("two_streams", compress(FIRST.encode()) + compress(REST.encode()))
    assert echo(f"data.csv.{ending} without_an_ending two_streams") == ({k: 3 * v for k, v in CLEAN.items()}, {})


@pytest.mark.parametrize("ending", COMPRESS)
def test_a_compressed_file_that_was_cut_short(ending):
    write_model()
    write_text("data", COMPRESS[ending]((HEAD + BODY * 100).encode())[:-4])
    fail(echo_line("data"), "truncated", place="data: after ")


LARGE = 30_000


def large_rows(end):
    """About 1.5 MB, so several pieces. Every seventh row has two line breaks in a cell, and every 1,000th is empty."""
    notes = [f'"say ""{row}"",{end}1,2,3{end}"' if row % 7 == 0 else "x" * (row % 80) for row in range(LARGE)]
    return [f"{row},{note},{row / 4}{end}" + end * (row % 1000 == 0) for row, note in enumerate(notes)]


def write_large(rows, end, compress=bytes):
    write_echo({"row": ids(), "x": floats()}, batch=4096)
    write_text("data.csv", compress(("row,note,x" + end + "".join(rows)).encode()))


@pytest.mark.parametrize(("end", "compress"), [("\n", bytes), ("\r\n", COMPRESS["zst"]), ("\r", bytes)])
def test_a_file_of_many_pieces(end, compress):
    write_large(large_rows(end), end, compress)
    counts = {"empty_rows": LARGE // 1000, "lines_in_cells": 2 * len(range(0, LARGE, 7))}
    assert echo("data.csv") == ({"row": [*range(LARGE)], "x": [row / 4 for row in range(LARGE)]}, in_file(counts))


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(("bad", "column"), [("1,a,bad", ', column "x"'), ("1,bad", "")])
def test_the_first_fault_far_into_a_file_has_the_right_line(end, bad, column):
    rows = large_rows(end)
    rows[23_456] = rows[29_000] = bad + end
    write_large(rows, end)
    refuse("data.csv", "bad", place=f"data.csv: line {2 + ''.join(rows[:23_456]).count(end)}{column}")


def test_crlf_is_never_cut_between_pieces():
    """Rows have 5 bytes, so in one of these files each piece would end between CR and LF."""
    write_echo({"a": ids(), "b": ids()}, batch=65536)
    for shift in range(5):
        write_text(f"data/{shift}.csv", "a,b\r\n" + " " * shift + "1,2\r\n" * 20_000)
    assert echo("data") == ({"a": [1] * 100_000, "b": [2] * 100_000}, {})


def test_a_row_longer_than_a_piece():
    write_echo({"a": ids(), "b": ids()})
    write_text("data.csv", 'a,note,b\n1,,2\n3,"' + "long,\n" * 300_000 + '",4\n5,,6\n')
    assert echo("data.csv") == ({"a": [1, 3, 5], "b": [2, 4, 6]}, in_file({"lines_in_cells": 300_000}))
