"""Training in two processes on JAX's distributed runtime, whose coordinator is always one of them, on loopback."""

import json
import os
import shlex
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from command import Result, fail, succeed, train
from files import assert_all_close, assert_close, read_arrays, write_arrays, write_json
from large import write_visits
from models import CLICKS, click_data, edited
from pyarrow import csv, parquet

full = pytest.mark.full
TIMEOUT_SECONDS = 180
MODEL = edited(CLICKS, {"batch": 16, "optimizer": {"type": "adagrad", "learning_rate": 0.1}})


class Hosts:
    """Two processes, and what they print."""

    def __init__(self):
        self.processes = []

    def start(self, words_of, **variables):
        self.stop()
        with socket.create_server(("127.0.0.1", 0)) as server:
            coordinator = f"127.0.0.1:{server.getsockname()[1]}"
        environment = {name: value for name, value in os.environ.items() if name != "JAX_NUM_CPU_DEVICES"} | variables
        for i in range(2):
            with Path(f"{i}.out").open("w") as out, Path(f"{i}.err").open("w") as err:
                words = [sys.executable, *words_of(coordinator, i)]
                self.processes.append(subprocess.Popen(words, env=environment, stdout=out, stderr=err))

    def start_training(self, line, own=("", ""), **variables):
        command = f"-m shardwright train model {line} --json --processes 2"
        self.start(lambda at, i: shlex.split(f"{command} {own[i]} --coordinator {at} --process {i}"), **variables)

    def result(self, i):
        status = self.processes[i].wait(TIMEOUT_SECONDS)
        return Result(status, Path(f"{i}.out").read_text(), Path(f"{i}.err").read_text())

    def reports(self, statuses=(0, 0)):
        results = [self.result(0), self.result(1)]
        assert tuple(result.status for result in results) == statuses, results[0].stderr + results[1].stderr
        return [json.loads(result.stdout) for result in results]

    def train(self, line):
        """The first process's report. Both have the same losses."""
        self.start_training(line)
        first, second = self.reports()
        assert first["losses"] == second["losses"]
        return first

    def errors(self, line, own=("", ""), **variables):
        self.start_training(line, own, **variables)
        return [report["error"] for report in self.reports((2, 2))]

    def wait_for_checkpoint(self):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not checkpoints():
            assert all(process.poll() is None for process in self.processes), Path("0.err").read_text()
            assert time.monotonic() < deadline
            time.sleep(0.01)

    def stop(self):
        for process in self.processes:
            process.kill()
            process.wait()
        self.processes = []


@pytest.fixture
def hosts():
    started = Hosts()
    yield started
    started.stop()


def prepare(model=MODEL, devices=2, samples=37):
    """A compiled folder and its data."""
    write_json("model.json", model)
    succeed(f"compile model.json --cluster cpu:{devices} -o model")
    data = click_data(samples)
    write_arrays("data.safetensors", data)
    return data


def write_data(stem, ending, data):
    if ending == "safetensors":
        write_arrays(f"{stem}.safetensors", data)
    elif ending == "npy":
        for name, array in data.items():
            np.save(f"{stem}_{name}.npy", array)
    elif ending == "parquet":
        table = pa.table({"ids": data["ids"].tolist(), "label": data["label"][:, 0]})
        parquet.write_table(table, f"{stem}.parquet", row_group_size=50)
    else:
        bags = [" ".join(str(each) for each in bag if each >= 0) for bag in data["ids"]]
        csv.write_csv(pa.table({"ids": bags, "label": data["label"][:, 0]}), f"{stem}.csv")


def checkpoints():
    return sorted(Path("run").glob("run-*-step-*"), key=step_of)


def step_of(checkpoint):
    return int(checkpoint.name.rpartition("-")[2])


def weights_on_one_device():
    return train("model.json --cluster cpu:1 --init run --steps 0", "loaded.safetensors")[1]


def test_two_processes_of_four_devices_train_as_one_of_eight(hosts):
    prepare(devices=8)
    expected, weights = train("model --data data.safetensors --epochs 2")
    report = hosts.train("--data data.safetensors --epochs 2 --save run")
    assert report["ran_on"] == "8 CPU devices of JAX in 2 processes"
    assert report["samples"] == 74
    assert_close(report["losses"], expected["losses"])
    assert_all_close(weights_on_one_device(), weights)


@pytest.mark.parametrize(
    "pins",
    [
        {},
        pytest.param({"tables.users.sharding": {"storage": "host", "cache_rows": 16}}, marks=full),
        pytest.param({"tables.items.sharding.column_parts": 4, "tables.users.sharding": "column"}, marks=full),
        pytest.param({"tables.items.precision": "bfloat16", "tables.users.sharding": "replicated"}, marks=full),
    ],
)
def test_caches_keys_and_deltas_give_what_one_process_gives(hosts, pins):
    write_visits(pins)
    succeed("compile model.json --cluster cpu:4 -o model")
    expected, weights = train("model --data data.safetensors --steps 20")
    line = "--data data.safetensors --save run --save-every 3 --deltas 2 --resume"
    losses = hosts.train(f"{line} --steps 8")["losses"]
    report = hosts.train(f"{line} --steps 20")
    assert_close(losses + report["losses"], expected["losses"])
    assert report["keys"]["users"]["live"] == expected["keys"]["users"]["live"]
    assert_all_close(train("model --init run --steps 0", "loaded.safetensors")[1], weights)


@full
def test_they_agree_on_minibatches_that_only_one_of_them_needs(hosts):
    table = {"rows": 5000, "dim": 5, "sharding": {"exchange": "sparsecore"}}
    write_json("model.json", edited(MODEL, {"inputs.ids.shape.1": 60, "tables.items": table}))
    succeed("compile model.json --cluster v6e:2x2 --sparsecore -o model")
    ids = np.random.default_rng(0).integers(0, 5000, (16, 60), np.int32)
    ids[8:] = ids[8:] // 8 * 8
    ids[:8, :10], ids[:8, 10:] = ids[8:, :10], -1
    write_arrays("data.safetensors", {"ids": ids, "label": np.ones((16, 1), np.float32)})
    expected, weights = train("model --backend cpu --data data.safetensors --epochs 2")
    report = hosts.train("--data data.safetensors --epochs 2 --save run")
    assert report["most_rounds"] == expected["most_rounds"] > 1
    assert_close(report["losses"], expected["losses"])
    assert_all_close(train("model --backend cpu --init run --steps 0", "loaded.safetensors")[1], weights)


@full
@pytest.mark.parametrize("killed", [1, 0])
def test_when_one_is_killed_the_other_says_so_and_the_run_resumes(hosts, killed):
    prepare()
    line = "--data data.safetensors --save run --resume"
    hosts.start_training(f"{line} --steps 1000000 --save-every 4")
    hosts.wait_for_checkpoint()
    hosts.processes[killed].kill()
    left = hosts.result(1 - killed)
    assert left.status == 1, left.stderr
    assert "--resume goes on from the last save" in json.loads(left.stdout)["error"]["message"]
    assert "--resume goes on from the last save" in left.stderr
    assert "Traceback" not in left.stderr

    saved = step_of(checkpoints()[-1])
    expected, weights = train(f"model --data data.safetensors --steps {saved + 5}")
    assert_close(hosts.train(f"{line} --steps {saved + 5}")["losses"], expected["losses"][saved:])
    assert_all_close(weights_on_one_device(), weights)


@full
@pytest.mark.parametrize(
    ("ending", "order"),
    [("safetensors", ""), ("npy", ""), ("parquet", ""), ("csv", ""), ("parquet", "--shuffle --shuffle-buffer 70")],
)
def test_several_files_give_the_batches_of_one_process_across_a_resume(hosts, ending, order):
    source = {"inputs.ids.source": {"column": "ids", "split": " "}} if ending == "csv" else {}
    data = prepare(edited(MODEL, {"batch": 96} | source), samples=500)
    for i, rows in enumerate([slice(0, 131), slice(131, 138), slice(138, 500)]):
        write_data(f"day{i}", ending, {name: array[rows] for name, array in data.items()})
    line = f"--data 'day*.{ending}' {order}"
    expected, weights = train(f"model {line} --steps 14")
    first = hosts.train(f"{line} --steps 2 --save run")
    second = hosts.train(f"{line} --steps 14 --save run --resume")
    assert_close(first["losses"] + second["losses"], expected["losses"])
    assert_all_close(weights_on_one_device(), weights)


@full
@pytest.mark.parametrize("ending", ["safetensors", "npy", "parquet"])
def test_a_process_does_not_read_the_rows_of_another(hosts, ending):
    """Each gets its own copy of the data, with ids that would be refused deep in the other's share."""
    data = prepare(edited(MODEL, {"batch": 256}), samples=1024)
    data["ids"] = data["ids"].astype(np.int64)
    for i in range(2):
        own = data["ids"].copy()
        own[192 - 128 * i :: 256, 0] = 2**40
        # The processes compare the sizes of their files.
        if ending == "parquet":
            table = pa.table({"ids": own.tolist(), "label": data["label"][:, 0]})
            parquet.write_table(table, f"own{i}.parquet", compression="none", use_dictionary=False)
        else:
            write_data(f"own{i}", ending, data | {"ids": own})
    files = [f"--data 'own{i}*.{ending}'" for i in range(2)]
    fail(f"train model {files[0]}", str(2**40))
    expected = succeed("train model --data data.safetensors --epochs 2")["losses"]
    losses = []
    for length in ("--steps 1", "--steps 8 --resume"):
        hosts.start_training(f"{length} --save run", files)
        losses += hosts.reports()[0]["losses"]
    assert_close(losses, expected)


@full
@pytest.mark.parametrize("batch", [13, 3])
def test_a_batch_that_does_not_divide_with_evaluation_and_kept_checkpoints(hosts, batch):
    prepare(edited(MODEL, {"batch": batch}), devices=4)
    line = "--data data.safetensors --eval data.safetensors --steps 6 --eval-every 3"
    expected, weights = train(f"model {line} --metrics one.jsonl")
    hosts.start_training(f"{line} --save run --save-every 2 --keep 2 --metrics two.jsonl")
    for report in hosts.reports():
        assert_close(report["losses"], expected["losses"])
        assert_all_close(report["metrics"], expected["metrics"])
    assert [step_of(each) for each in checkpoints()] == [4, 6]
    assert len(Path("two.jsonl").read_text().splitlines()) == len(Path("one.jsonl").read_text().splitlines())
    assert_all_close(weights_on_one_device(), weights)


@full
def test_random_batches_and_learned_vocabularies_are_those_of_one_process(hosts):
    prepare()
    assert_close(hosts.train("--steps 3")["losses"], succeed("train model --steps 3")["losses"])
    changes = {"batch": 96, "inputs.ids.source": {"vocabulary": "words"}, "vocabularies": {"words": {"size": 11}}}
    data = prepare(edited(MODEL, changes), samples=200)
    write_data("words", "parquet", data | {"ids": np.char.add("word", (data["ids"] % 7).astype(str))})
    expected = succeed("train model --data words.parquet")
    assert_close(hosts.train("--data words.parquet --save run")["losses"], expected["losses"])
    assert (checkpoints()[-1] / "transforms.safetensors").exists()


@full
def test_a_signal_to_one_saves_and_stops_both(hosts):
    prepare()
    hosts.start_training("--data data.safetensors --steps 1000000 --save run --save-every 50")
    hosts.wait_for_checkpoint()
    hosts.processes[1].terminate()
    first, second = hosts.reports((0, 128 + signal.SIGTERM))
    assert first["stopped"] and second["stopped"]
    assert first["losses"] == second["losses"]
    assert step_of(checkpoints()[-1]) == len(first["losses"])


@full
@pytest.mark.parametrize(
    "own",
    [
        ("--steps 2 --rate r=0.1", "--steps 3 --rate r=0.1"),
        ("--shuffle --rate r=0.1", "--rate r=0.1"),
        ("--rate r=0.1", "--rate r=0.5"),
        ("--rate r=0.1", "--rate r=0.1 --init start.safetensors"),
        ("--rate r=0.1 --eval data.safetensors", "--rate r=0.1 --eval data.safetensors data.safetensors"),
    ],
    ids=["steps", "shuffle", "rate", "init", "eval"],
)
def test_processes_with_other_options_are_refused(hosts, own):
    prepare(edited(MODEL, {"optimizer.learning_rate": {"input": "r"}}))
    train("model --steps 1 --rate r=0.1", "start.safetensors")
    for error in hosts.errors("--data data.safetensors", own):
        assert "give all the same" in error["message"]


@full
def test_wrong_devices_and_a_whole_file_are_refused_by_both(hosts):
    prepare()
    for error in hosts.errors("--steps 1", JAX_NUM_CPU_DEVICES="3"):
        assert "the plan is for 2 devices, and JAX has 6, with 3 here" in error["message"]
    for error in hosts.errors("--steps 1 --save whole.safetensors"):
        assert "checkpoint merge" in error["message"]
    succeed("compile model.json --cluster cpu:3 -o model")
    for error in hosts.errors("--steps 1"):
        assert "3 devices" in error["message"]
        assert "2 processes" in error["message"]


@full
def test_an_id_out_of_range_in_one_share_stops_both(hosts):
    data = prepare(edited(MODEL, {"batch": 256}), samples=600)
    data["ids"][256 + 200, 1] = 77
    write_arrays("data.safetensors", data)
    hosts.start_training("--data data.safetensors --save run")
    other, owner = hosts.result(0), hosts.result(1)
    assert owner.status == 2
    assert "77" in json.loads(owner.stdout)["error"]["message"]
    assert other.status == 2
    assert json.loads(other.stdout)["error"]["place"] == "another process's share of the data"
    assert [step_of(each) for each in checkpoints()] == [1]
    assert hosts.train("--data data.safetensors --allow-out-of-range")["out_of_range"] == 1


@full
def test_a_bad_row_in_one_share_saves_both_and_they_go_on_once_it_is_corrected(hosts):
    data = prepare(edited(MODEL, {"batch": 256}), samples=800)
    expected = succeed("train model --data data.safetensors")["losses"]
    ids = data["ids"].astype(np.int64)
    ids[512 + 200, 1] = 2**40
    write_arrays("data.safetensors", data | {"ids": ids})
    for error in hosts.errors("--data data.safetensors --save run"):
        assert str(2**40) in error["message"]
        assert "up to step 2 is saved" in error["message"]
    write_arrays("data.safetensors", data)
    assert_close(hosts.train("--data data.safetensors --save run --resume")["losses"], expected[2:])


IN_PYTHON = """
import sys
from functools import partial
import jax, numpy as np, pytest
from safetensors.numpy import load_file, save_file
import shardwright as sw
from shardwright.embedding import Adagrad, Engine, FeatureConfig, TableConfig
from shardwright.jax import Tables

processes, process = (2, int(sys.argv[2])) if sys.argv[1:] else (1, 0)
if processes > 1:
    jax.distributed.initialize(
        sys.argv[1], 2, process, cluster_detection_method="deactivate", coordinator_bind_address=sys.argv[1]
    )
backend = "jax" if processes > 1 else "cpu"
data, found = load_file("data.safetensors"), {}

def own(array, start=0):
    return array[start : start + 16][16 // processes * process : 16 // processes * (process + 1)]

def items(dim, weights, save):
    # No process has a whole table, so several read theirs from a checkpoint.
    if processes == 1:
        return weights("items")
    with pytest.raises(sw.BadInputError, match="save a checkpoint"):
        weights("items")
    checkpoint = sw.Weights(save(f"saved{len(found)}"), ignore_unknown=True)
    served = Engine(FeatureConfig(TableConfig(11, dim, name="items")), backend="none")
    served.load(checkpoint)
    return served.lookup(np.arange(11))

compiled = sw.open_compiled("model")
found["train"] = sw.train(compiled, "data.safetensors", epochs=2, backend=backend).losses

with sw.Session(compiled, backend=backend) as session:
    found["session"] = [session.train({name: own(each, start) for name, each in data.items()}) for start in (0, 26, 32)]
    found["own predictions"] = session.predict({"ids": own(data["ids"])})["logit"]
    found["session items"] = items(5, session.weights, session.save)

features = FeatureConfig(TableConfig(11, 4, name="items", sharding="row"))
with Engine(features, Adagrad(0.1), cluster="cpu:4", backend=backend) as engine:
    engine.build(16)
    # Only the second process has a long bag.
    for ids in (own(data["ids"]), [[3] * (5 if row == 12 else 1) for row in own(np.arange(16))]):
        engine.enqueue(ids)
        found["own activations"] = engine.dequeue()
        engine.apply_gradients(found["own activations"])
    found["engine items"] = items(4, engine.weights, engine.save)

with Tables(features, Adagrad(0.1), batch=16, cluster="cpu:4") as tables:
    @jax.jit
    def step(state, ids):
        activations, route = tables.lookup(state, ids)
        return tables.update(state, route, activations)

    state = step(tables.init(), jax.make_array_from_process_local_data(tables.by_sample, own(data["ids"])))
    tables.save(state, f"tables{processes}")
    for name, state in {"tables items": tables.load(f"tables{processes}"), "tables anew": tables.init()}.items():
        found[name] = items(4, partial(tables.weights, state), partial(tables.save, state))
save_file({name: np.array(each) for name, each in found.items()}, f"{process}-of-{processes}.safetensors")
"""


@full
def test_python_in_two_processes_gives_the_results_of_one(hosts):
    prepare(devices=4)
    alone = os.environ | {"JAX_NUM_CPU_DEVICES": "4"}
    subprocess.run([sys.executable, "-c", IN_PYTHON], env=alone, check=True, timeout=TIMEOUT_SECONDS)
    expected = read_arrays("0-of-1.safetensors")
    hosts.start(lambda coordinator, i: ["-c", IN_PYTHON, coordinator, str(i)])
    for i in range(2):
        assert hosts.result(i).status == 0, hosts.result(i).stderr
        shares = {name: np.split(each, 2)[i] for name, each in expected.items() if name.startswith("own")}
        assert_all_close(read_arrays(f"{i}-of-2.safetensors"), expected | shares)


@full
def test_the_jax_back_end_alone_and_wrong_flags(hosts):
    prepare()
    own = ["--backend jax --steps 3", "--coordinator nowhere"]
    hosts.start(lambda _, i: shlex.split(f"-m shardwright train model --json {own[i]}"))
    alone, wrong = hosts.reports((0, 2))
    assert_close(alone["losses"], succeed("train model --steps 3")["losses"])
    assert wrong["error"]["place"] == "--coordinator"
    assert "HOST:PORT" in wrong["error"]["message"]


def test_the_plain_command_names_the_package_that_has_jax():
    prepare()
    with socket.create_server(("127.0.0.1", 0)) as server:
        line = f"train model --coordinator 127.0.0.1:{server.getsockname()[1]} --processes 2 --process 0"
        fail(line, "pip install", kind="missing_backend")
        fail(f"{line} --backend cpu", "JAX_PLATFORMS", place="--backend")
