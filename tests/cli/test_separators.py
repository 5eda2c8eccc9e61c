"""Separators of several characters, runs of blanks, a file's shape with no model to go by, and --format."""

import json

import pytest
from command import fail, succeed
from echo import echo, echo_line, floats, hashed, ids, refuse, write_echo, write_text
from files import read_json

full = pytest.mark.full
N = 10**6
HEADER = ["movie", "title", "genres"]
# Bars cut the first row into three cells too.
ROWS = [
    ["1", "Toy Story (1995)", "Animation|Children's|Comedy"],
    ["2", '"Great Performances" Cats (1998)', "Musical"],
    ["3", '"Unclosed: a title, with commas', ""],
    ["4", 'A 12" record\x1f§:|x', "Drama|War"],
]


def lines(rows, separator, end="\n"):
    return "".join(separator.join(row) + end for row in rows)


def write_model(**data):
    write_echo({"movie": ids(), "title": ids(hash=N), "genres": ids(3, split="|", hash=N)}, data=data)


def seen(rows):
    def hashes(texts, length):
        return [hashed(text, N) if text else -1 for text in [*texts, *[""] * length][:length]]

    return {
        "movie": [int(row[0]) for row in rows],
        "title": [hashes([row[1]], 1)[0] for row in rows],
        "genres": [hashes(row[2].split("|"), 3) for row in rows],
    }


def assert_all_give(rows, texts, flags=""):
    """Returns the counts."""
    for number, text in enumerate(texts):
        write_text(f"data/{number}", text)
    inputs, counts = echo(f"data {flags}")
    assert inputs == seen(rows * len(texts))
    return counts


def test_double_colons_are_found_with_and_without_a_header():
    write_model(columns=HEADER, comment="# ")
    body, text = lines(ROWS, "::"), lines([HEADER, *ROWS], "::")
    messy = "Films\n\n" + text.replace("\n2", "\n::::\n\n# a::remark\n" + lines([HEADER], "::") + "2")
    texts = [messy, body, text, body[:-1], "\ufeff" + text, text.replace("\n", "\r\n"), body.replace("\n", "\r")]
    counts = assert_all_give(ROWS, texts)
    skipped = {kind: counts[kind] for kind in counts.keys() - {"missing"}}
    assert skipped == {
        kind: {"data/0": count}
        for kind, count in {"title_lines": 1, "empty_rows": 2, "comments": 1, "repeated_headers": 1}.items()
    }


def test_rows_of_colons_are_no_titles_above_a_row_of_bars():
    write_model(columns=HEADER)
    rows = [ROWS[1], ROWS[0]]
    assert "title_lines" not in assert_all_give(rows, [lines(rows, "::")])


@pytest.mark.parametrize("separator", ["||", pytest.param("þ", marks=full), pytest.param(" <> ", marks=full)])
def test_a_separator_that_is_given(separator):
    write_model()
    rows = [*ROWS, ["5", f'a{separator}"b"', "ÿ"]]
    text = lines([HEADER, *ROWS, ["5", f'"a{separator}""b"""', '"ÿ"']], separator)
    assert_all_give(rows, [text], f"--separator '{separator}'")


def test_a_model_may_vouch_for_quotes_or_deny_them():
    text = 'movie::title::genres\n1::"a\n::b"::c\n'
    write_model(quotes=True)
    assert assert_all_give([["1", "a\n::b", "c"]], [text])["lines_in_cells"] == {"data/0": 1}
    write_model(quotes=False)
    assert_all_give([["1", '"a"', "c"]], ['movie::title::genres\n1::"a"::c\n'])
    write_model()
    write_text("data.csv", text)
    refuse("data.csv", '"quotes": true', place="data.csv: line 2")


SHORT = [["1", "Heat", "a|b|c"], ["20", "Toy Story", "a"], ["300", "", "b|c"]]
ALIGNED = '    1  Heat         a|b|c\n   20  "Toy Story"  a  \n  300\t""\t\t b|c\n'
SINGLE = '1 Heat a|b|c\n20 "Toy Story" a\n300  b|c\n'


@pytest.mark.parametrize("flags", ["", "--separator ' '", pytest.param("--separator space", marks=full)])
def test_spaces_are_single_where_that_gives_the_columns_and_else_runs(flags):
    write_model(columns=HEADER)
    header = "movie title genres\n"
    texts = [
        ALIGNED,
        SINGLE,
        header + ALIGNED,
        header + SINGLE,
        f"# {header}{ALIGNED}",
        f"  movie\t{header[5:]}{ALIGNED}",
    ]
    assert_all_give(SHORT, texts, flags)


@pytest.mark.parametrize("word", [r"\s+", pytest.param("Whitespace", marks=full), pytest.param("spaces", marks=full)])
def test_runs_that_are_asked_for_never_make_an_empty_cell(word):
    write_model(columns=HEADER, separator=word)
    write_text("data.csv", ALIGNED + "\n" + SINGLE)
    refuse("data.csv", "2 cells", '"300 b|c"', "--separator space", place="data.csv: line 7")


@pytest.mark.parametrize(
    ("text", "place", "part"),
    [
        pytest.param(lines(ROWS, "::") + "5::a\n", ": line 5", '"5::a"', id="few_cells"),
        pytest.param(lines(ROWS, "::") + "x::a::b", ': line 5, column "movie"', '"x"', id="bad_value"),
        pytest.param("1\ta b\tc\n2\t\tc d\n3\tc\n4 d\te\n", ": line 3", "2 cells", id="tabs_stay_tabs"),
        pytest.param("1, New York\n2, San Jose\n", "", "line 1 has 2 cells", id="commas_stay_commas"),
        pytest.param('{"movie": 1}\n', "", "--format jsonl", id="json"),
    ],
)
def test_a_bad_file_names_its_place_and_cause(text, place, part):
    write_model(columns=HEADER)
    write_text("data.csv", text)
    refuse("data.csv", part, place="data.csv" + place)


def test_files_with_a_separator_of_one_byte_keep_it():
    write_model(columns=HEADER)
    rows = [["1", "a::b::c", "d"], ["2", "e f g", "h"]]
    assert_all_give(rows[:1], [lines(rows[:1], separator) for separator in ",;\t"])
    assert_all_give(rows[1:], [lines(rows[1:], separator) for separator in ",;\t"])


@pytest.mark.parametrize("text", ["1  a 0\n2  b 1\n", " movie title genres\n0 1 a \n1 2  b\n"])
def test_spaces_that_could_hide_an_empty_cell_are_refused(text):
    write_model(columns=[*HEADER, "label"], may_lack=[["label"]])
    write_text("data.csv", text)
    refuse("data.csv", "empty cell", "--separator", place="data.csv")


@full
@pytest.mark.parametrize(("separator", "end"), [("::", "\n"), ("::", "\r\n"), ("  ", "\r")])
@pytest.mark.parametrize("spans_lines", [False, True])
def test_a_file_of_many_pieces(separator, end, spans_lines):
    write_echo({"row": ids(), "x": floats()}, batch=4096, data={"quotes": True} if spans_lines else {})
    note = f'"a{end}{separator}b"' if spans_lines else '"a'
    rows = [[str(row), note if row % 7 == 0 else "x" * (row % 80 + 1), str(row / 4)] for row in range(30_000)]
    text = lines([["row", "note", "x"], *rows], separator, end)
    write_text("data.csv", text)
    assert echo("data.csv")[0] == {"row": [*range(30_000)], "x": [row / 4 for row in range(30_000)]}
    write_text("data.csv", text + separator.join("1ab"))
    refuse("data.csv", '"b"', place=f'data.csv: line {text.count(end) + 1}, column "x"')


def test_a_format_is_named_by_the_flag_or_the_model_and_exported():
    rows = [["1", "a", "b|c"]]
    text = json.dumps({"movie": 1, "title": "a", "genres": ["b", "c"]})
    write_model(format="svm")
    assert_all_give(rows, [text], "--format ndjson")
    write_model(format="jsonl", separator="::")
    assert_all_give(rows, [text])
    succeed("export model.json --init weights.safetensors -o exported")
    assert read_json("exported/model.json")["data"] == {"format": "jsonl", "separator": "::"}
    fail(echo_line("data --format json"), "jsonl", place="--format")
