"""Chains of checkpoints that have only what changed, and saves that run beside training."""

import random
import shutil
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from command import PROGRAM, fail, run, succeed, train
from files import code_blocks, read_arrays, read_json, write_json
from large import VISITS, write_visits
from models import CLICKS, edited, node
from saved import assert_identical, checkpoints_in

TRAIN = "train out --data data.safetensors --save-every 2 --resume"
STEPS = [f"run-1-step-{step:08}" for step in range(2, 13, 2)]


def state_in(checkpoint, cluster="cpu:1"):
    return train(f"model.json --cluster {cluster} --init {checkpoint} --steps 0", "state.safetensors")[1]


def merged(checkpoint):
    succeed(f"checkpoint merge {checkpoint} -o merged.safetensors")
    return read_arrays("merged.safetensors")


def write_chain():
    """In run/, two chains of a whole checkpoint and two deltas. In whole/, the same steps without deltas."""
    nodes = [node("at", "embedding_bag", "ids", table="shops", combiner="sum"), *VISITS["nodes"]]
    write_visits({"tables.shops": {"rows": 500, "dim": 6, "sharding": "row"}, "nodes": nodes, "nodes.3.inputs.2": "at"})
    succeed("compile model.json --cluster cpu:3 -o out")
    succeed(f"{TRAIN} --save run --deltas 2")
    succeed(f"{TRAIN} --save whole")


@pytest.fixture
def chain(in_empty_folder, made_once):
    made_once(write_chain)


@pytest.mark.usefixtures("chain")
def test_every_link_gives_the_state_of_its_step_under_any_plan():
    assert checkpoints_in("run") == STEPS
    for name in STEPS:
        assert_identical(merged(f"run/{name}"), merged(f"whole/{name}"))
    assert_identical(state_in("run", "cpu:4"), state_in("whole"))


@pytest.mark.usefixtures("chain")
def test_a_delta_has_only_the_rows_that_changed_and_the_manual_reads_them():
    scope = {}
    for block in code_blocks("docs/checkpoints.md", "python")[:2]:
        exec(block, scope)
    delta, ids = Path("run", STEPS[-1]), read_arrays("data.safetensors")["ids"][-16:]
    for table in ("items", "shops"):
        assert set(scope["read_tensor"](delta, f"{table}/__rows__")) == set(ids[ids >= 0])
    whole = merged(delta)
    rows = scope["read_rows"](delta, "users")
    assert sorted(rows) == whole["users/keys"].tolist()
    np.testing.assert_array_equal([rows[key] for key in sorted(rows)], whole["users"])
    for table in ("items", "shops"):
        for number, row in scope["read_rows"](delta, table).items():
            np.testing.assert_array_equal(row, whole[table][number])


@pytest.mark.usefixtures("chain")
def test_inspect_shows_the_chain_and_merge_makes_it_whole():
    assert [Path(link["path"]).name for link in succeed("checkpoint inspect run")["chain"]] == STEPS[3:]
    expected = merged("whole")
    succeed(f"checkpoint merge run/{STEPS[4]}")
    for name in STEPS[:4]:
        shutil.rmtree(Path("run", name))
    assert [Path(link["path"]).name for link in succeed("checkpoint inspect run")["chain"]] == STEPS[4:]
    assert_identical(merged("run"), expected)


def damage(link):
    file = next(link.glob("*.safetensors"))
    file.write_bytes(file.read_bytes()[:-1] + b"\x55")


def replace(link):
    shutil.rmtree(link)
    shutil.copytree(Path("whole", link.name), link)


@pytest.mark.usefixtures("chain")
@pytest.mark.parametrize(
    ("spoil", "link", "words"),
    [(shutil.rmtree, 3, "missing"), (shutil.rmtree, 4, "missing"), (replace, 4, "another"), (damage, 3, "checksum")],
)
def test_a_bad_link_is_named_and_nothing_is_loaded(spoil, link, words):
    spoil(Path("run", STEPS[link]))
    for line in (f"{TRAIN} --save run --steps 14", "checkpoint inspect run", "checkpoint merge run -o x.safetensors"):
        fail(line, words, place=STEPS[link])


@pytest.mark.usefixtures("chain")
def test_keep_spares_what_the_kept_ones_lie_over():
    succeed(f"{TRAIN} --save kept --deltas 2 --keep 1 --steps 10")
    assert checkpoints_in("kept") == STEPS[3:5]
    succeed(f"{TRAIN} --save kept --deltas 2 --keep 1 --steps 12")
    assert_identical(merged("kept"), merged("whole"))


@pytest.mark.usefixtures("clicks")
def test_whole_checkpoints_of_ordinary_tables_stay_in_format_1():
    succeed(f"{TRAIN} --save run --deltas 1 --steps 6")
    assert [read_json(f"run/{name}/index.json")["format"] for name in checkpoints_in("run")] == [1, 2, 1]
    succeed(f"checkpoint merge run/{STEPS[1]}")
    assert read_json(f"run/{STEPS[1]}/index.json")["format"] == 1


@pytest.mark.usefixtures("clicks")
@pytest.mark.parametrize("flags", ["--deltas 2", "--deltas 2 --save run", "--deltas -1"])
def test_deltas_need_a_folder_and_an_interval(flags):
    assert "--deltas" in str(fail(f"train out {flags}"))


@pytest.mark.full
@pytest.mark.parametrize("pin", ["row", {"storage": "host", "cache_rows": 50000}])
def test_a_save_that_many_steps_overtake_has_the_rows_of_its_own_step(pin):
    table = {"rows": 300_000, "dim": 64, "sharding": pin}
    write_json("model.json", edited(CLICKS, {"batch": 4096, "tables.items": table}))
    succeed("compile model.json --cluster cpu:2 -o out")
    assert succeed("train out --steps 59 --save run --save-every 30")["background_save_seconds"] > 0
    assert_identical(merged("run/run-1-step-00000030"), train("out --steps 30")[1])


@pytest.mark.usefixtures("chain")
@pytest.mark.parametrize("kills", [5, pytest.param(200, marks=pytest.mark.full)])
def test_kills_at_random_moments_lose_no_finished_checkpoint(kills):
    line = "train out --data data.safetensors --save killed --save-every 1 --deltas 3 --keep 2 --resume"
    seeded, reached = random.Random(kills), 0
    for _ in range(kills):
        before = checkpoints_in("killed")
        with subprocess.Popen([PROGRAM, *line.split(), "--steps", "1000000"], stderr=subprocess.DEVNULL) as process:
            while checkpoints_in("killed")[-1:] == before[-1:]:
                assert process.poll() is None
                time.sleep(0.002)
            time.sleep(seeded.uniform(0, 0.05))
            finished = int(checkpoints_in("killed")[-1].rpartition("-")[2])
            process.kill()
        step = succeed("checkpoint inspect killed")["step"]
        assert step >= finished > reached
        reached = step
    succeed(f"{line} --steps {reached + 1}")
    assert list(Path("killed").rglob("*.partial")) == []
    assert_identical(merged("killed"), train(f"out --data data.safetensors --steps {reached + 1}")[1])


@pytest.mark.usefixtures("chain")
@pytest.mark.parametrize("call", [3, *(pytest.param(call, marks=pytest.mark.full) for call in (1, 2, 4, 5))])
def test_a_disk_that_fills_under_a_background_save_stops_the_run_and_loses_nothing(call):
    line = f"{TRAIN} --save full --deltas 2 --keep 1"
    succeed(f"{line} --steps 4")
    strace = ["strace", "-f", "-o", "trace", "--trace=fsync", f"--inject=fsync:error=ENOSPC:when={call}+"]
    result = run(f"{line} --steps 12", prefix=strace)
    assert result.status == 1
    assert "No space left" in result.stderr
    name = checkpoints_in("full")[-1]
    assert_identical(merged("full"), merged(f"whole/{name}"))
    succeed(f"{line} --steps 12")
    assert_identical(merged("full"), merged("whole"))
