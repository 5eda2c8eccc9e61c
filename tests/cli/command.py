"""Runs the `shardwright` command: the one that SHARDWRIGHT names, or the one in build/."""

import json
import os
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from files import ROOT, read_arrays, snapshot

PROGRAM = Path(os.environ.get("SHARDWRIGHT", ROOT / "build/bin/shardwright")).resolve()
WITHOUT_NETWORK = ROOT / "scripts/without-network"
WITHHELD = "libtpu-is-withheld"
# The advised changes take several searches for each folder that is compiled. test_advice.py asks for them.
os.environ.setdefault("SHARDWRIGHT_ADVICE", "never")
NO_NAMESPACE = 77
TIMEOUT_SECONDS = 3600
EXIT_STATUS = {
    "bad_input": 2,
    "not_found": 2,
    "missing_backend": 2,
    "no_fit": 1,
    "diverged": 1,
    "write_failed": 1,
    "check_failed": 1,
}


@dataclass
class Result:
    status: int
    stdout: str
    stderr: str


def run(line, *, libtpu=False, env=None, prefix=()):
    """Runs a command line, which is split as a shell would split it.

    libtpu contacts a cloud's metadata server, so it is only within reach with `libtpu`, which takes the network away.
    `prefix` is a program that runs the command.
    """
    words = [*prefix, PROGRAM, *shlex.split(line)]
    environment = os.environ | (env or {})
    if libtpu:
        words.insert(0, WITHOUT_NETWORK)
        if environment.get("TPU_LIBRARY_PATH") == WITHHELD:
            del environment["TPU_LIBRARY_PATH"]
    else:
        environment["TPU_LIBRARY_PATH"] = WITHHELD
    done = subprocess.run(words, env=environment, capture_output=True, encoding="utf-8", timeout=TIMEOUT_SECONDS)
    if libtpu and done.returncode == NO_NAMESPACE:
        pytest.skip("this system allows no network namespace, which libtpu is only loaded in")
    if libtpu and "libtpu was not found" in done.stderr:
        pytest.skip("libtpu is not installed; run make libtpu")
    return Result(done.returncode, done.stdout, done.stderr)


def peak_kib(line):
    """The most resident memory of a command that must work."""
    script = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True, stdout=s.DEVNULL); "
    script += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    return int(run(line, prefix=[sys.executable, "-c", script]).stdout)


def succeed(line, **options):
    """The JSON report of a command that must work."""
    result = run(f"{line} --json", **options)
    assert result.status == 0, result.stderr
    report = json.loads(result.stdout)
    assert report["ok"] is True, result.stdout
    return report


def fail(line, *parts, kind="bad_input", place="", **options):
    """The error of a command that must fail with one message, and change no file.

    The error's place must hold `place`, and its message each of `parts`.
    """
    before = snapshot(".")
    result = run(f"{line} --json", **options)
    assert result.status == EXIT_STATUS[kind], result.stderr + result.stdout
    report = json.loads(result.stdout)
    error = report["error"]
    assert report["ok"] is False, result.stdout
    assert set(error) == {"kind", "message", "place"}, result.stdout
    assert error["kind"] == kind, result.stderr
    assert place in error["place"], f"{place!r} is not the place in {result.stderr}"
    for part in parts:
        assert part in error["message"], f"{part!r} is not in {result.stderr}"
    printed = ": ".join(filter(None, ["error", error["place"], error["message"]]))
    assert result.stderr.endswith(printed + "\n"), result.stderr
    assert sum(text.startswith("error:") for text in result.stderr.splitlines()) == 1, result.stderr
    assert snapshot(".") == before, "the failed command changed a file"
    return error


def train(arguments, save="saved.safetensors"):
    """The report of a training run, and the arrays that it saved."""
    return succeed(f"train {arguments} --save {save}"), read_arrays(save)


def predict(arguments, output="predicted.safetensors"):
    """The arrays that `predict` wrote."""
    succeed(f"predict {arguments} -o {output}")
    return read_arrays(output)
