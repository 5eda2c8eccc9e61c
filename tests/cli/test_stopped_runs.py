"""Whatever stops a run, its steps are saved, and `--resume` skips only samples that it has had.

The model's loss is the sum of its batch, so the losses tell which samples were trained on.
"""

import json
import os
import shutil
import subprocess
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from command import PROGRAM, TIMEOUT_SECONDS, fail, run, succeed
from echo import floats, ids, write_csv, write_text
from files import read_arrays, write_arrays, write_json
from models import node, tensor
from pyarrow import parquet
from saved import checkpoints_in

BATCH = 100
TRAIN = "train model.json --cluster cpu:1"
RESUME = f"{TRAIN} --save run --resume"


@pytest.fixture(autouse=True)
def model(in_empty_folder):
    nodes = [
        node("zeros", "embedding", "item", table="t"),
        node("score", "add", "zeros", "x"),
        node("total", "reduce_sum", "score"),
        node("error", "mse", "zeros", "x"),
    ]
    inputs = {"item": ids(), "x": floats(1)}
    tables = {"t": {"rows": 2, "dim": 1, "initializer": {"type": "constant", "value": 0}}}
    keys = {"loss": {"total": 1, "error": 1e-30}, "optimizer": {"type": "sgd", "learning_rate": 0}}
    write_json("model.json", {"format": 1, "batch": BATCH, "inputs": inputs, "tables": tables, "nodes": nodes} | keys)


def write_rows(path, values, changes=None):
    columns = {"item": [0] * len(values), "x": list(values)}
    for (name, row), value in (changes or {}).items():
        columns[name][row] = value
    write_csv(path, columns)


def sums(values):
    return [sum(values[start : start + BATCH]) for start in range(0, len(values), BATCH)]


def stop(line, status, **options):
    """The error of a run that must fail, and the step that it saved."""
    result = run(f"{line} --json", **options)
    assert result.status == status, result.stderr
    error, step = json.loads(result.stdout)["error"], succeed("checkpoint inspect run")["step"]
    assert f"up to step {step} is saved in run/" in error["message"]
    return error, step


def resume(flags):
    """The losses, and what was said."""
    result = run(f"{RESUME} {flags} --json")
    assert result.status == 0, result.stderr
    return json.loads(result.stdout)["losses"], result.stderr


@pytest.mark.parametrize(
    ("fault", "status", "place"),
    [
        pytest.param({("x", 9950): "oops"}, 2, "data.csv: line 9952", id="bad_cell"),
        pytest.param({("item", 9950): 2}, 2, "data.csv: line 9952", id="id_out_of_range"),
        pytest.param({("x", 9950): 3e38, ("x", 9951): 3e38}, 1, "step 100", id="divergence"),
    ],
)
def test_a_run_goes_on_where_a_row_stopped_it_once_that_is_corrected(fault, status, place):
    values = range(10_000)
    write_rows("data.csv", values, fault)
    error, step = stop(f"{RESUME} --data data.csv", status)
    assert place in error["place"]
    assert 50 < step < 100
    write_rows("data.csv", values)
    losses, said = resume("--data data.csv")
    assert losses == sums(values)[step:]
    assert "goes on there" in said


def test_a_run_is_done_if_its_last_row_was_bad_and_is_removed():
    write_rows("data.csv", range(301), {("item", 300): 2})
    assert stop(f"{RESUME} --data data.csv", 2)[1] == 3
    write_rows("data.csv", range(300))
    assert resume("--data data.csv --epochs 2")[0] == sums(range(300))


def test_divergence_removes_no_earlier_checkpoint():
    write_rows("data.csv", range(400), {("x", 300): 3e38, ("x", 301): 3e38})
    stop(f"{RESUME} --data data.csv --save-every 2 --keep 1", 1)
    assert checkpoints_in("run") == ["run-1-step-00000002", "run-1-step-00000003"]


def test_a_bad_held_out_row_costs_no_step():
    write_rows("data.csv", range(250))
    write_rows("held.csv", range(10_000), {("x", 9999): "oops"})
    error, step = stop(f"{RESUME} --data data.csv --eval held.csv --epochs 2", 2)
    assert (error["place"], step) == ('held.csv: line 10001, column "x"', 3)
    assert resume("--data data.csv --epochs 2")[0] == sums(range(250))


def test_nor_does_a_log_that_cannot_be_written():
    write_rows("data.csv", range(250))
    line = f"{RESUME} --data data.csv --steps 1000 --metrics log.jsonl"
    error, step = stop(line, 1, prefix=["prlimit", "--fsize=4000"])
    assert error["place"] == "log.jsonl"
    # The next step was queued already, and is saved too.
    assert step == Path("log.jsonl").read_text().count("\n") + 1


def test_nor_does_a_reader_that_goes_away():
    write_rows("data.csv", range(250))
    reading, writing = os.pipe()
    os.close(reading)
    words = [PROGRAM, *f"{TRAIN} --save run --data data.csv --steps 1000".split()]
    done = subprocess.run(words, stdout=writing, stderr=subprocess.STDOUT, check=False, timeout=TIMEOUT_SECONDS)
    os.close(writing)
    assert done.returncode == 1
    assert checkpoints_in("run") == ["run-1-step-00000002"]


@pytest.mark.parametrize("flag", ["--data", "--eval"])
@pytest.mark.parametrize("fault", [{("x", 5): "oops"}, {("item", 5): 2}], ids=["bad_cell", "id_out_of_range"])
def test_the_first_rows_of_every_file_are_checked_before_the_first_step(flag, fault):
    write_rows("good.csv", range(250))
    write_rows("bad.csv", range(250), fault)
    fail(f"{TRAIN} --data good.csv {flag} good.csv bad.csv --save w.safetensors", place="bad.csv: line 7")


def test_so_is_the_room_to_save():
    line, limit = f"{TRAIN} --save w.safetensors", ["prlimit", "--fsize=4"]
    fail(line, "it will take", kind="write_failed", place="w.safetensors", prefix=limit)


def test_a_stopped_run_shows_no_metrics_of_earlier_weights():
    write_rows("data.csv", range(250))
    line = f"{RESUME} --data data.csv --steps 100000000 --eval data.csv --eval-every 101 --metrics log.jsonl --json"
    with subprocess.Popen([PROGRAM, *line.split()], stdout=subprocess.PIPE) as process:
        try:
            while not Path("log.jsonl").exists() or "metrics" not in Path("log.jsonl").read_text():
                assert process.poll() is None
                time.sleep(0.005)
            process.terminate()
            report = json.loads(process.communicate(timeout=TIMEOUT_SECONDS)[0])
        finally:
            process.kill()
    assert ("metrics" in report) == (report["step"] % 101 == 0)


@pytest.mark.parametrize("length", ["--steps 2", "--epochs 1", "--steps 4"])
def test_other_data_of_the_same_size_is_read_from_its_beginning(length):
    for day in (0, 1):
        write_arrays(f"{day}.safetensors", {"item": np.zeros(300, np.int32), "x": np.arange(300.0) + day})
    succeed(f"{RESUME} --data 0.safetensors {length}")
    losses, said = resume("--data 1.safetensors --epochs 1")
    assert losses == sums(range(1, 301))
    assert "other data" in said
    assert resume("--data 1.safetensors --epochs 1")[0] == []


@pytest.mark.parametrize("key", ["x", pytest.param("day", marks=pytest.mark.full)])
def test_a_renamed_partition_is_other_data_if_the_model_reads_it(key):
    write_text(f"data/{key}=1/0.csv", "item\n" + "0\n" * 300 if key == "x" else "item,x\n" + "0,1\n" * 300)
    succeed(f"{RESUME} --data data --steps 2")
    Path(f"data/{key}=1").rename(f"data/{key}=2")
    losses, said = resume("--data data --epochs 1")
    assert (losses, "other data" in said) == (([200] * 3, True) if key == "x" else ([100], False))


def test_a_copy_of_the_data_is_the_same_data():
    write_rows("data.csv", range(300))
    succeed(f"{RESUME} --data data.csv --steps 4")
    shutil.copyfile("data.csv", "copy.csv")
    losses, said = resume("--data copy.csv --epochs 2")
    assert losses == sums(range(300))[1:]
    assert "data" not in said


def test_another_order_starts_its_epoch_again():
    write_rows("data.csv", range(300))
    succeed(f"{RESUME} --data data.csv --shuffle --steps 4")
    losses, said = resume("--data data.csv --epochs 2")
    assert losses == sums(range(300))
    assert "start of its epoch 2" in said


def test_a_file_without_rows_is_named_in_every_format_and_command():
    write_text("data/a.csv", "item,x\n")
    write_rows("data/b.csv", range(5))
    nothing = {"item": np.zeros(0, np.int32), "x": np.zeros(0, np.float32)}
    parquet.write_table(pa.table(nothing), "data/c.parquet")
    write_arrays("data/d.safetensors", nothing)
    for name, array in nothing.items():
        np.save(f"data/e_{name}.npy", array)
    names = ["a.csv", "c.parquet", "d.safetensors", "e_*.npy"]
    expected = {"rows": 5, "counts": {"unused_files": {f"data/{name}": 1 for name in names}}}
    report = succeed(f"{TRAIN} --data data --eval data --shuffle --epochs 2")
    assert report["data"] == report["eval_data"] == expected
    expected["counts"]["unused_files"]["data/e_x.npy"] = 1  # It holds no ids.
    assert succeed("stats model.json --data data")["data"] == expected


def test_weights_that_diverge_replace_no_sound_ones():
    write_arrays("data.safetensors", {"y": np.ones((2, 1), np.float32)})
    nodes = [node("w", "parameter", shape=[1]), node("guess", "mul", "y", "w"), node("loss", "mse", "guess", "y")]
    model = {"format": 1, "batch": 2, "inputs": {"y": tensor("float32", 1)}, "nodes": nodes, "loss": "loss"}
    write_json("model.json", model | {"optimizer": {"type": "sgd", "learning_rate": 50}})
    write_arrays("w.safetensors", {"w": np.float32([2])})
    line = f"{TRAIN} --data data.safetensors --init w.safetensors --steps 99 --save"
    assert "saved in w.diverged.safetensors" in run(f"{line} w.safetensors").stderr
    assert read_arrays("w.safetensors")["w"] == 2
    assert abs(read_arrays("w.diverged.safetensors")["w"]) > 1e15
    assert "to go on from run/run-1-step-00000007" in run(f"{line} run --save-every 7 --keep 1").stderr
