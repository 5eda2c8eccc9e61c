"""`stats` measures ids as NumPy does, and `compile --stats` plans for them."""

from collections import Counter

import numpy as np
import pytest
from command import fail, run, succeed
from echo import ids, learn, write_csv, write_echo, write_text
from files import read_json, write_arrays, write_json
from models import CLICKS, edited, tensor

ROWS = 100_000
BATCH = 512
STATS = "stats model.json --data data.safetensors"


def write_bags(bags):
    changes = {"batch": BATCH, "inputs.ids": tensor("int32", bags.shape[1]), "tables.items.rows": ROWS}
    write_json("model.json", edited(CLICKS, changes))
    write_arrays("data.safetensors", {"ids": bags})


def skewed(exponent, samples=20 * BATCH):
    """Bags of up to 6 of 8 places."""
    random = np.random.default_rng(0)
    chances = np.arange(1, ROWS + 1) ** -exponent
    bags = random.permutation(ROWS)[random.choice(ROWS, (samples, 8), p=chances / chances.sum())]
    return np.where(np.arange(8) < random.integers(0, 7, (samples, 1)), bags, -1)


@pytest.mark.parametrize(("exponent", "flags", "batch"), [(1.1, "", BATCH), (0.8, "--batch 2048", 2048)])
def test_figures(exponent, flags, batch):
    bags = skewed(exponent)
    write_bags(bags)
    report = succeed(f"{STATS} {flags} -o stats.json")
    written = read_json("stats.json")
    assert {key: report[key] for key in written} == written
    assert (written["format"], report["warnings"], report["data"]["rows"]) == (1, [], len(bags))

    found = written["inputs"].pop("ids")
    assert written["inputs"] == {}
    counts = Counter(bags[bags >= 0].tolist())
    hottest = found.pop("hottest")
    assert len(hottest) == 10
    assert [id for id, _ in hottest[:3]] == [id for id, _ in counts.most_common(3)]
    assert all(-1e-6 <= counts[id] / counts.total() - share <= 0.001 for id, share in hottest)
    assert found.pop("zipf") == pytest.approx(exponent, abs=0.03)
    batches = [own[own >= 0] for own in bags.reshape(-1, batch * 8)]
    expected = {
        "mean_length": counts.total() / len(bags),
        "longest": 6,
        "ids_per_batch": np.mean([len(own) for own in batches]),
        "distinct_per_batch": np.mean([len(set(own)) for own in batches]),
        "out_of_range": 0,
    }
    assert found == pytest.approx(expected, abs=1e-4)


def test_ids_are_measured_after_their_transforms():
    write_echo({"a": ids(2, split="|", vocabulary="v", truncate="keep_last")}, ["a"], vocabularies={"v": {}})
    write_text("data.csv", "a;n\nx|y|z;1\nz;2\n;3\nz;4\n")
    report = succeed("stats model.json --data data.csv")
    found = report["inputs"]["a"]
    assert (found["mean_length"], found["longest"], found["hottest"]) == (1, 2, [[1, 0.75], [2, 0.25]])
    assert report["data"] == {"rows": 4, "counts": {"truncated": {"a": 1}}}

    write_csv("earlier.csv", {"a": ["y"]})
    learn("earlier.csv")
    found = succeed("stats model.json --data data.csv --init weights.safetensors")["inputs"]["a"]
    assert found["hottest"] == [[0, 0.75], [1, 0.25]]


@pytest.mark.parametrize(("step", "first"), [(8, 0), (2, 1), (10, 3)])
def test_a_pattern_that_would_load_one_device(step, first):
    write_bags(np.random.default_rng(0).integers(0, ROWS // step, (4 * BATCH, 2)) * step + first)
    [warning] = succeed(STATS)["warnings"]
    assert warning.startswith(f'"ids": 100% of its distinct ids leave {first} when divided by {step},')
    assert '"hash"' in warning
    result = run(STATS)
    assert warning in result.stdout + result.stderr


@pytest.mark.parametrize("name", ["uniform", "consecutive", "few", "one_hot_id"])
def test_no_warning_for_plain_ids(name):
    uniform = np.random.default_rng(0).integers(0, ROWS, (4 * BATCH, 2))
    bags = {
        "uniform": uniform,
        "consecutive": np.arange(uniform.size).reshape(-1, 2),
        "few": uniform % 3 * 8,
        "one_hot_id": uniform * [0, 1],
    }
    write_bags(bags[name])
    assert succeed(STATS)["warnings"] == []


def test_ids_out_of_range_are_counted_and_stop_nothing():
    write_bags(np.array([[1, ROWS], [-2, -1], [2**40, 1]]))
    report = succeed(STATS)
    assert (report["inputs"]["ids"]["out_of_range"], report["inputs"]["ids"]["hottest"]) == (3, [[1, 1]])
    assert "3 ids out of range" in report["warnings"][0]


def test_compile_plans_for_the_figures_and_keeps_them():
    write_bags(skewed(1.1, 4 * BATCH))
    found = succeed(f"{STATS} -o stats.json")["inputs"]["ids"]
    figures = {key: found[key] for key in ("mean_length", "zipf")}
    plain = succeed("compile model.json")["predicted"]
    measured = succeed("compile model.json --stats stats.json -o out")["predicted"]
    assert measured["step_seconds"] < plain["step_seconds"]
    assert read_json("out/model.json")["stats"] == {"ids": figures}
    assert succeed("compile out/model.json")["predicted"] == measured

    model = read_json("model.json")
    write_json("model.json", edited(model, {"inputs.ids.stats": figures}))
    assert succeed("compile model.json")["predicted"] == measured
    write_json("model.json", edited(model, {"inputs.ids.stats": {"mean_length": 8, "zipf": 0}}))
    assert succeed("compile model.json --stats stats.json")["predicted"] == measured


@pytest.mark.parametrize(
    ("changes", "part"),
    [
        ({"format": 2}, "format"),
        ({"inputs": {"idz": {"zipf": 1}}}, '"idz"'),
        ({"inputs": {"label": {"zipf": 1}}}, "label"),
        ({"inputs": {"ids": {"mean_length": 4}}}, "mean_length"),
        ({"inputs": {"ids": {"zipf": "steep"}}}, "zipf"),
    ],
    ids=["newer", "unknown_input", "no_ids", "longer_than_the_bag", "no_number"],
)
def test_figures_that_do_not_suit_the_model_are_blamed_on_their_file(changes, part):
    write_json("model.json", CLICKS)
    write_json("stats.json", {"format": 1, "inputs": {}} | changes)
    error = fail("compile model.json --stats stats.json", place="stats.json")
    assert part in error["place"] + error["message"]


def test_nothing_to_measure():
    write_bags(np.zeros((0, 2), int))
    fail(f"{STATS} -o stats.json", "no samples", place="data.safetensors")
    fail(f"{STATS} -o model.json", "would be lost", place="model.json")
    write_echo({"ids": ids(2)})
    fail(STATS, "nothing to measure", place="model.json")
