"""Saves, merges and exports that are killed, or find the disk full, at a system call. strace injects the faults."""

import os
import random
import re
import shutil
import signal
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from command import fail, run, succeed
from files import read_arrays, snapshot, write_arrays, write_json
from models import CLICKS, click_weights, edited
from saved import assert_identical, checkpoints_in, newest, read_checkpoint

CHANGES = "write,fsync,mkdir,mkdirat,link,linkat,rename,renameat,renameat2,unlink,unlinkat,rmdir"
NEED_ROOM = {"write", "fsync", "mkdir", "mkdirat", "link", "linkat", "rename", "renameat", "renameat2"}
TRAIN = "train out --init weights.safetensors --data data.safetensors --save disk/run --save-every 1 --resume"
OLD = {"t": np.zeros((2, 2), np.float32)}
NEW = {f"t{i}": np.full((3, 2), i, np.float32) for i in range(24)}


def traced(line, *flags):
    """The result of a command, and its calls that change disk/: the name, its count so far, and the line of the trace.

    On one core the main thread does all the writing, so the calls are the same each time.
    """
    core = random.choice(sorted(os.sched_getaffinity(0)))
    calls = ",".join(f"?{name}" for name in CHANGES.split(","))
    result = run(line, prefix=["taskset", "-c", str(core), "strace", "-y", "-o", "trace", f"--trace={calls}", *flags])
    counts, changes = Counter(), []
    for name, rest in re.findall(r"^(\w+)\((.*)", Path("trace").read_text(errors="replace"), re.MULTILINE):
        counts[name] += 1
        if re.search(r'["/]disk[/">]', rest) and not rest.startswith(("1<", "2<")):
            changes.append((name, counts[name], rest))
    return result, changes


def spread(calls, count):
    """A seeded position in each of `count` equal stretches of the calls."""
    assert len(calls) >= count
    seeded = random.Random(count)
    return [seeded.choice(stretch) for stretch in np.array_split(range(len(calls)), count)]


def faults(line, fault, count):
    """Runs the command with the fault at `count` points, each from the present disk/. Gives the calls up to each."""
    shutil.copytree("disk", "pristine")
    result, calls = traced(line)
    assert result.status == 0, result.stderr
    if fault == "error=ENOSPC":
        calls = [call for call in calls if call[0] in NEED_ROOM]
    for point in spread(calls, count):
        shutil.rmtree("disk")
        shutil.copytree("pristine", "disk")
        name, number, _ = calls[point]
        print(f"{fault} at {calls[point]}")
        result, seen = traced(line, f"--inject={name}:{fault}:when={number}")
        if fault == "signal=KILL":
            assert result.status == -signal.SIGKILL, result.stderr
            assert seen[-1][:2] == (name, number)
        else:
            assert any("(INJECTED)" in call[2] for call in seen)
            assert result.status == 1, result.stderr
            assert "No space left" in result.stderr
        yield calls[:point]


def cases(kills, full_disks, all_kills, all_full_disks):
    return pytest.mark.parametrize(
        ("fault", "count"),
        [
            ("signal=KILL", kills),
            ("error=ENOSPC", full_disks),
            pytest.param("signal=KILL", all_kills, marks=pytest.mark.full),
            pytest.param("error=ENOSPC", all_full_disks, marks=pytest.mark.full),
        ],
    )


def leftovers():
    return list(Path("disk").rglob("*.partial"))


@pytest.mark.usefixtures("clicks")
@cases(5, 2, 100, 20)
def test_a_save(fault, count):
    """A run's last save, which the main thread writes. test_deltas.py has those in the background."""
    write_json("model.json", edited(CLICKS, {"tables.items.rows": 24, "optimizer.type": "adam"}))
    succeed("compile model.json --cluster cpu:24 -o out")
    succeed(f"{TRAIN} --steps 2")
    unbroken = [read_checkpoint(Path("disk/run", name)) for name in checkpoints_in("disk/run")]
    shutil.rmtree(newest("disk/run"))
    line = f"{TRAIN} --steps 2 --keep 1"
    for before in faults(line, fault, count):
        published = sum(bool(re.search(r'\.partial", [^"]*"disk/run/run-[^/"]*"', rest)) for _, _, rest in before)
        assert newest("disk/run").name == f"run-1-step-{1 + published:08}"
        for name in checkpoints_in("disk/run"):
            step = succeed(f"checkpoint inspect disk/run/{name}")["step"]
            assert_identical(read_checkpoint(Path("disk/run", name)), unbroken[step - 1])
        succeed(line)
        assert_identical(read_checkpoint("disk/run"), unbroken[-1])
        assert checkpoints_in("disk/run") == ["run-1-step-00000002"]
        assert leftovers() == []


def visible(folder):
    return {name: content for name, content in snapshot(folder).items() if not name.startswith(".")}


def export_twice():
    """The earlier export is in disk/serving. Gives the command for another, and what the folder holds after each."""
    write_json("new.json", CLICKS | {"name": "new"})
    write_arrays("new.safetensors", {name: -array for name, array in click_weights().items()})
    Path("disk/serving/notes").mkdir(parents=True)
    Path("disk/serving/notes/today.txt").write_text("mine")
    line, contents = "export new.json --init new.safetensors -o disk/serving", []
    for each in (line, "export model.json --init weights.safetensors -o disk/serving"):
        succeed(each)
        contents.insert(0, snapshot("disk/serving"))
    return line, contents


@pytest.mark.usefixtures("clicks")
@pytest.mark.parametrize("count", [6, pytest.param(60, marks=pytest.mark.full)])
def test_a_killed_export_leaves_the_old_folder_or_the_new(count):
    line, contents = export_twice()
    outcomes = set()
    for _ in faults(line, "signal=KILL", count):
        outcomes.add(contents.index(visible("disk/serving")))
        succeed(line)
        assert snapshot("disk/serving") == contents[1]
        assert leftovers() == []
    assert outcomes == {0, 1}


@pytest.mark.usefixtures("clicks")
def test_without_hard_links_the_next_command_finishes_a_killed_export():
    line, contents = export_twice()
    no_links = "--inject=?link,linkat:error=EPERM"
    shutil.copytree("disk", "before")
    renames = [call for call in traced(line, no_links)[1] if call[0].startswith("rename")]
    name, count, _ = next(call for call in renames if "-due/plan.json" in call[2])
    shutil.rmtree("disk")
    Path("before").rename("disk")
    result, _ = traced(line, no_links, f"--inject={name}:signal=KILL:when={count}")
    assert result.status == -signal.SIGKILL
    assert visible("disk/serving") not in contents
    succeed("explain disk/serving")
    assert snapshot("disk/serving") == contents[1]


def append(name, arrays):
    for key, array in arrays.items():
        write_arrays("one.safetensors", {key: array})
        succeed(f"checkpoint append {name} one.safetensors")


def check_merges(name, read, fault, count):
    append(name, OLD)
    succeed(f"checkpoint merge {name}")
    append(name, NEW)
    parts = snapshot(f"{name}.parts")
    for _ in faults(f"checkpoint merge {name}", fault, count):
        succeed(f"checkpoint inspect {name}")
        found = read(name)
        if "t" in found:
            assert_identical(found, OLD)
            assert parts.items() <= snapshot(f"{name}.parts").items()
        else:
            assert_identical(found, NEW)
        succeed(f"checkpoint merge {name}")
        assert_identical(read(name), NEW)
        assert not Path(f"{name}.parts").exists()


@cases(6, 4, 55, 30)
def test_a_merge_into_a_folder(fault, count):
    check_merges("disk/start", read_checkpoint, fault, count)


@cases(4, 3, 45, 25)
def test_a_merge_into_a_file(fault, count):
    check_merges("disk/start.safetensors", read_arrays, fault, count)


@pytest.mark.parametrize("name", ["disk/start", "disk/start.safetensors"])
def test_merging_again_gives_back_the_room_that_a_killed_merge_took(name):
    append(name, dict(list(NEW.items())[:4]))
    for _ in faults(f"checkpoint merge {name}", "signal=KILL", 8):
        succeed(f"checkpoint merge {name}")
        assert leftovers() == []


def test_a_killed_append_adds_all_or_nothing():
    append("disk/start", OLD)
    write_arrays("two.safetensors", {"a": OLD["t"], "b": OLD["t"]})
    outcomes = set()
    for _ in faults("checkpoint append disk/start two.safetensors", "signal=KILL", 7):
        succeed("checkpoint merge disk/start")
        outcomes.add("".join(sorted(read_checkpoint("disk/start"))))
    assert outcomes == {"t", "abt"}


@pytest.mark.usefixtures("clicks")
def test_a_limit_on_file_sizes_is_an_error_that_keeps_the_last_checkpoint():
    succeed(f"{TRAIN} --steps 1")
    fail(f"{TRAIN} --steps 2 --keep 1", "too large", kind="write_failed", prefix=["prlimit", "--fsize=200"])
