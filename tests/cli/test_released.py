"""What the release of format 1 stored opens whole, and gives what it gave. See `format_1/README.md`."""

import datetime
import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from command import fail, predict, run, succeed, train
from echo import MODEL, ids, write_csv, write_echo
from files import ROOT, assert_all_close, assert_close, read_arrays, read_json, write_arrays, write_json
from models import edited, node
from saved import assert_identical, read_checkpoint

DAYS = "day.csv day.parquet day.safetensors"
PLAN = "--cluster chip.json --hints hints.json --stats stats.json"


def write_data():
    """Eight samples in three formats, with each kind of value that those once spelled in their own ways."""
    hours = [datetime.datetime(2024, 3, 1, hour) for hour in range(8)]
    seen = [[1, None, 3], [4, -1, -1], [5, 6, None, 8], [2]] * 2
    columns = {"flag": [True, False] * 4, "price": [1, -999, 3, 8] * 2, "label": [0, 1, 1, 0] * 2}
    rates = [0.1, 0.7, 0.9, 0.3] * 2
    joined = ["|".join("" if item is None else str(item) for item in bag) for bag in seen]
    write_csv("day.csv", columns | {"when": hours, "seen": joined, "rate": rates})
    pq.write_table(pa.table(columns | {"when": hours, "seen": seen, "rate": np.float32(rates)}), "day.parquet")
    padded = [[item or -1 for item in bag] + [-1] * (4 - len(bag)) for bag in seen]
    write_arrays("day.safetensors", columns | {"when": np.arange(8) - 1, "seen": padded, "rate": np.float32(rates)})


@pytest.fixture(autouse=True)
def released(in_empty_folder):
    shutil.copytree(ROOT / "tests/cli/format_1", ".", dirs_exist_ok=True)
    write_data()


def assert_scores_as_before(source, weights):
    assert_all_close(predict(f"{source} --init {weights} --data {DAYS}"), read_arrays("scores.safetensors"))


@pytest.mark.parametrize(
    ("source", "weights"),
    [("compiled", "weights.safetensors"), ("compiled", "merged"), ("exported", "exported/weights.safetensors")],
)
def test_weights_score_as_they_did_from_every_format(source, weights):
    assert_scores_as_before(source, weights)


def test_their_spelling_outlives_training_merging_and_export():
    succeed("train compiled --init weights.safetensors --steps 0 --save again")
    succeed("checkpoint append copy again")
    succeed("checkpoint merge copy -o copy.safetensors")
    succeed("export compiled --init copy.safetensors -o serving")
    assert_scores_as_before("compiled", "serving/weights.safetensors")
    succeed("checkpoint merge waiting")
    whole = {name: np.float32(array) for name, array in read_arrays("weights.safetensors").items()}
    assert_identical(read_checkpoint("waiting"), whole)
    assert_scores_as_before("compiled", "waiting")


def test_they_move_to_todays_spelling_on_request():
    before = read_arrays("scores.safetensors")["logit"]
    assert not np.allclose(before[:8], before[8:16])
    succeed("train compiled --init weights.safetensors --allow-other-ids --steps 0 --save moved.safetensors")
    report = succeed("predict compiled --init moved.safetensors --data day.csv day.parquet -o now.safetensors")
    now = read_arrays("now.safetensors")["logit"]
    assert_close(now[:8], now[8:])
    assert "unknown" not in report["data"]["counts"]


def test_quantiles_of_float32_and_booleans_of_arrays_keep_their_rows_when_they_move():
    write_echo({"x": ids(buckets=4), "flag": ids(vocabulary="v")}, vocabularies={"v": {"size": 9}})
    values = np.float32([0.1, 0.2, 0.3, 0.4])
    stored = {"vocabularies": {"v": ["1", "0"]}, "inputs": {"x": {"boundaries": [values[1:].tolist()]}}}
    transforms = np.frombuffer(json.dumps({"format": 1} | stored).encode(), np.uint8)
    write_arrays("old.safetensors", {"__transforms__": transforms}, {"shardwright_format": "1"})
    write_arrays("data.safetensors", {"x": values, "flag": [True, False, True, True]})
    for flag in ("", "--allow-other-ids"):
        found = predict(f"{MODEL} --init old.safetensors {flag} --data data.safetensors")
        assert (found["x"].tolist(), found["flag"].tolist()) == ([0, 1, 2, 3], [1, 2, 1, 1])


def test_a_run_resumes_to_what_the_unbroken_one_gave():
    report = succeed("train compiled --data day.csv --epochs 2 --save run --resume")
    assert (report["steps"], report["step"]) == (1, 4)
    assert_all_close(read_checkpoint("run"), read_arrays("weights.safetensors"))


def test_a_shuffled_run_resumes_from_the_start_of_its_epoch():
    result = run("train compiled --data day.csv --epochs 2 --shuffle --save shuffled --resume --json")
    assert "goes on from the start of its epoch 2" in result.stderr
    assert [json.loads(result.stdout)[key] for key in ("samples", "step")] == [8, 5]


def test_a_folder_whose_model_would_now_be_refused_opens_with_a_warning():
    spare = {"tables.spare": {"rows": 2, "dim": 2, "frozen": True}}
    model = edited(read_json("compiled/model.json"), spare)
    write_json("spare.json", model)
    succeed("compile spare.json --cluster cpu:1 -o doubted")
    model["nodes"] += [node("each", "reshape", "label", shape=["batch"]), node("pairs", "sub", "logit", "each")]
    write_json("doubted/model.json", model)
    result = run("explain doubted")
    assert result.status == 0
    assert "pair each sample with every other" in result.stderr
    fail("compile doubted/model.json", "pair each sample with every other")


def test_a_compiled_folder_keeps_the_defaults_of_its_time():
    _, saved = train("compiled --steps 0")
    assert_close(saved["hashed/a"], np.full((40, 2), 0.1))


def test_the_model_hints_statistics_profile_and_plan_compile():
    plan = read_json("compiled/plan.json")
    succeed(f"compile model.json {PLAN} -o searched")
    succeed("compile compiled/model.json --plan compiled/plan.json -o given")
    # The profile's base supplies the keys that profiles have gained since.
    gained = {"shared_memory", "kernel_entry_seconds", "row_bandwidth", "host_memory_gib", "host_link_bandwidth"}
    by_default = {"shared_memory", "tensorfloat32_flops", "launch_seconds", "overlap", "host_id_seconds"}
    for folder, more in (("searched", gained | by_default), ("given", by_default)):
        chip = read_json(f"{folder}/plan.json")["chip"]
        assert chip == plan["chip"] | {key: chip[key] for key in more}
        assert read_json(f"{folder}/model.json")["stats"] == read_json("compiled/model.json")["stats"]
    assert read_json("given/plan.json")["tables"] == plan["tables"]
    assert read_json("searched/plan.json")["tables"]["hashed"]["sharding"]["row_parts"] == 2


def test_an_older_vocabulary_grows_with_its_table():
    write_json("grown.json", edited(read_json("model.json"), {"tables.words.rows": 9}))
    columns = {
        "flag": ["new", "True"],
        "when": [1, 2],
        "seen": [1, 2],
        "rate": [0, 1],
        "price": [1, 2],
        "label": [0, 1],
    }
    write_csv("new.csv", columns)
    result = run("train grown.json --cluster cpu:1 --init weights.safetensors --data new.csv --steps 0")
    assert 'The vocabulary "words" has grown: it keeps its 2 values, and gets 1 from the data.' in result.stderr
