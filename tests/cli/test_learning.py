"""Vocabularies, quantiles and moments: learned from the training files, saved with the weights, and then only used."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from command import fail, run, succeed
from echo import MODEL, ROWS, echo, echo_line, floats, ids, learn, padded, write_csv, write_echo, write_text
from files import assert_close, read_arrays


def learned(path="weights.safetensors"):
    return json.loads(read_arrays(path)["__transforms__"].tobytes())


def ranked(texts, min_count=1):
    counts = Counter(texts)
    common = [text for text, count in counts.items() if count >= min_count]
    return sorted(common, key=lambda text: (-counts[text], text.encode()))


def test_a_vocabulary_is_in_order_of_count_and_then_of_bytes():
    words = ["rare", *["é", "z", "Z", "10", "9", 'a"\\'] * 2, *["common"] * 3]
    vocabularies = {"all": {"size": 99}, "frequent": {"size": 99, "min_count": 2}, "small": {"size": 4}}
    write_echo({name: ids(column="word", vocabulary=name) for name in vocabularies}, vocabularies=vocabularies)
    write_csv("data.csv", {"word": words})
    learn("data.csv")
    expected = {"all": ranked(words), "frequent": ranked(words, 2), "small": ranked(words)[:3]}
    assert learned() == {"format": 1, "vocabularies": expected, "inputs": {}}
    rows = {name: [known.index(w) + 1 if w in known else 0 for w in words] for name, known in expected.items()}
    assert echo("data.csv") == (rows, {"unknown": {"frequent": 1, "small": 9}})


def test_inputs_share_a_vocabulary_across_files():
    history = ids(2, split="|", vocabulary="items", truncate="keep_last")
    write_echo({"item": ids(vocabulary="items"), "history": history}, ["item", "history"], vocabularies={"items": {}})
    write_text("data/1.csv", "item,history\na,b|c\nb,\n")
    write_text("data/2.csv", "history,item\nc|c,d\n")
    learn("data")
    assert learned()["vocabularies"] == {"items": ["c", "b", "a", "d"]}
    assert echo("data") == ({"item": [3, 2, 4], "history": padded([[2, 1], [], [1, 1]], 2)}, {})


def test_a_vocabulary_is_as_large_as_its_table():
    write_echo({"a": ids(vocabulary="v")}, ["a"], vocabularies={"v": {}})
    words = [f"w{i}" for i in range(2 * ROWS)]
    write_csv("data.csv", {"a": words})
    result = run(f"train {MODEL} --data data.csv --steps 0 --save weights.safetensors")
    assert 'no room for the rarer values of "v"' in result.stderr
    assert learned()["vocabularies"] == {"v": ranked(words)[: ROWS - 1]}


def test_groups_of_vocabularies_and_columns_kept_apart():
    inputs = {"both": ids(2, columns="c{0..1}", vocabulary="both", per_column=True)}
    inputs |= {f"c{i}": ids(vocabulary=f"v{i}") for i in range(2)}
    write_echo(inputs, vocabularies={"v{i}": {"count": 2, "size": 9}, "both": {"size": 9}})
    write_text("data.csv", "c0,c1\nx,x\nx,y\n")
    learn("data.csv")
    assert learned()["vocabularies"] == {"v0": ["x"], "v1": ["x", "y"], "both": ["c0=x", "c1=x", "c1=y"]}


def test_common_values_are_counted_exactly_among_too_many_candidates():
    """Their counts differ by one, and the most common come last, so counts from a single pass would be out of order."""
    common = [f"common{i}" for i in range(5) for _ in range(3000 + i)]
    rare = [f"rare{i}" for i in range(280_000)]
    words = common[:3000] + rare[:140_000] + common[3000:9000] + rare[140_000:] + common[9000:]
    write_echo({"a": ids(vocabulary="v")}, vocabularies={"v": {"size": 100, "min_count": 3001}})
    write_text("data.csv", "\n".join(["a", *words]))
    learn("data.csv")
    assert learned()["vocabularies"] == {"v": ["common4", "common3", "common2", "common1"]}


def test_moments_are_learned_for_each_column_after_the_other_steps():
    random = np.random.default_rng(0)
    columns = {"a": random.normal(5, 9, 20_000), "b": random.exponential(1e6, 20_000), "same": np.full(20_000, 7.0)}
    far = 1e9 + random.normal(size=20_000)
    steps = {"clamp": [0, None], "log": True, "standardize": True}
    write_echo({"x": floats(3, columns=list(columns), **steps), "far": floats(standardize=True)}, batch=4096)
    write_csv("data.csv", columns | {"far": far})
    learn("data.csv")
    logs = np.log1p(np.maximum(np.column_stack(list(columns.values())), 0))
    values, counts = echo("data.csv")
    assert_close(values["x"], (logs - logs.mean(0)) / [*logs.std(0)[:2], 1])
    np.testing.assert_allclose(values["far"], (far - far.mean()) / far.std(), atol=1e-4)
    assert counts == {"clamped": {"x": np.sum(columns["a"] < 0)}}
    assert_close([own["mean"] for own in learned()["inputs"]["x"]["moments"]], logs.mean(0))


def test_quantiles_give_equal_buckets():
    """The file is sorted, and longer than the sample."""
    rows = 100_000
    even = np.arange(rows)
    inputs = {"even": ids(buckets=4), "spike": ids(buckets=5), "few": ids(buckets=10)}
    write_echo(inputs | {"apart": ids(2, columns=["even", "few"], buckets=4, per_column=True)}, batch=32768)
    write_csv("data.csv", {"even": even, "spike": np.maximum(even - 80_000, 0), "few": even % 3})
    learn("data.csv")
    values = {name: np.array(own) for name, own in echo("data.csv")[0].items()}
    np.testing.assert_allclose(np.bincount(values["even"]) / rows, [0.25] * 4, atol=0.01)
    np.testing.assert_allclose(np.bincount(values["spike"]) / rows, [0.8, *[0.05] * 4], atol=0.01)
    np.testing.assert_array_equal(values["few"], even % 3)
    np.testing.assert_array_equal(values["apart"], np.column_stack([values["even"], 4 + even % 3]))
    boundaries = learned()["inputs"]["even"]["boundaries"][0]
    np.testing.assert_array_equal(values["even"], np.searchsorted(boundaries, even, side="right"))


INPUTS = {"word": ids(vocabulary="v"), "x": floats(standardize=True), "range": ids(column="x", buckets=2)}


@pytest.fixture
def trained():
    write_echo(INPUTS, vocabularies={"v": {"size": 9}})
    write_text("first.csv", "word,x\na,1\nb,3\n")
    write_text("later.csv", "word,x\nc,0\nc,10\nb,20\nb,30\na,40\n")
    learn("first.csv")


@pytest.mark.usefixtures("trained")
def test_what_was_learned_is_never_learned_again():
    first = learned()
    expected = {"word": [0, 0, 2, 2, 1], "x": [-2, 8, 18, 28, 38], "range": [0, 1, 1, 1, 1]}
    assert echo("later.csv") == (expected, {"unknown": {"word": 2}})
    for flags in ["--data later.csv", "--data later.csv --weights-only", "--steps 0"]:
        succeed(f"train {MODEL} --init weights.safetensors {flags} --save next.safetensors")
        assert learned("next.safetensors") == first
        Path("next.safetensors").unlink()


@pytest.mark.usefixtures("trained")
@pytest.mark.parametrize(
    ("inputs", "vocabulary", "part"),
    [
        ({}, {"size": 2}, "room for 1"),
        ({}, {"values": ["b", "a"]}, "lists others"),
        ({"x": floats(2, columns=["x", "x"], standardize=True)}, {"size": 9}, '"x"'),
    ],
)
def test_weights_of_another_model_are_refused(inputs, vocabulary, part):
    weights = Path("weights.safetensors").read_bytes()
    write_echo(INPUTS | inputs, vocabularies={"v": vocabulary})
    Path("weights.safetensors").write_bytes(weights)
    fail(echo_line("later.csv"), part, "trained with", place="weights.safetensors")


@pytest.mark.parametrize("name", INPUTS)
def test_predict_never_learns(name):
    write_echo({name: INPUTS[name]}, vocabularies={"v": {"size": 9}})
    write_text("data.csv", "word,x\na,1\n")
    fail(echo_line("data.csv"), f'"{name}"', "train --save", place="--init")


@pytest.mark.parametrize(
    ("vocabularies", "place", "part"),
    [
        ({"v": {}, "w": {}}, '"b"', "name one vocabulary"),
        ({"v": {"size": ROWS + 1}}, '"a"', "1,000 rows"),
        ({"v": {"values": [7, "7"]}}, '"v"', "once"),
        ({"v": {"values": ["a"], "min_count": 2}}, '"v"', '"min_count"'),
    ],
)
def test_bad_vocabulary(vocabularies, place, part):
    inputs = {"a": ids(vocabulary="v"), "b": ids(vocabulary=[*vocabularies][-1])}
    write_echo(inputs, inputs, vocabularies=vocabularies)
    fail(f"compile {MODEL}", part, place=place)
