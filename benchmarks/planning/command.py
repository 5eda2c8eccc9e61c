"""Runs the `shardwright` command, and measures its process."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

REPOSITORY = Path(__file__).resolve().parents[2]
WITHOUT_NETWORK = REPOSITORY / "scripts/without-network"

Json = dict[str, Any]


class CommandError(Exception):
    """A process failed."""


class NoFit(CommandError):
    """No plan fits the cluster."""


class Rejected(CommandError):
    """The target's compiler refused a program, or needs more memory than a device has."""


ERROR_KINDS: dict[str, type[CommandError]] = {"no_fit": NoFit, "check_failed": Rejected}


@dataclass(frozen=True)
class Run:
    """The JSON that a process printed, its wall time and its peak resident memory.

    Linux starts a child's peak at its parent's, so that figure is never below this program's own, about 20 MB.
    """

    report: Json
    seconds: float
    peak_bytes: int


def _error_type(printed: bytes) -> type[CommandError]:
    try:
        return ERROR_KINDS[json.loads(printed)["error"]["kind"]]
    except (ValueError, KeyError):
        return CommandError


def run(command: Sequence[object], environment: Mapping[str, str] | None = None) -> Run:
    """Runs a command that prints one JSON object."""
    words = [str(word) for word in command]
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        start = time.perf_counter()
        with subprocess.Popen(words, cwd=REPOSITORY, env=environment, stdout=stdout, stderr=stderr) as process:
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - start
            process.returncode = os.waitstatus_to_exitcode(status)
        stdout.seek(0)
        stderr.seek(0)
        printed, remarks = stdout.read(), stderr.read().decode(errors="replace").rstrip()
    if process.returncode != 0:
        raise _error_type(printed)(f"{shlex.join(words)} ended with status {process.returncode}\n{remarks}")
    return Run(json.loads(printed), seconds, usage.ru_maxrss * 1024)


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


@dataclass(frozen=True)
class Shardwright:
    """The program at `binary`. What it writes goes under `scratch`, and is removed after each call."""

    binary: Path
    scratch: Path

    def compile(self, model: Path, cluster: str, *flags: object) -> Run:
        """A whole compilation, from reading the model to writing a new folder."""
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            return self._compile_into(Path(folder, "compiled"), model, cluster, *flags)

    def check(self, model: Path, cluster: str, *flags: object) -> Run:
        """Has the cluster's own compiler compile the programs. libtpu is within reach only here, with no network."""
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            compiled = Path(folder, "compiled")
            self._compile_into(compiled, model, cluster, *flags)
            return run([WITHOUT_NETWORK, self.binary, "check", compiled, "--json"])

    def _compile_into(self, folder: Path, model: Path, cluster: str, *flags: object) -> Run:
        command = [self.binary, "compile", model, "--cluster", cluster, *flags, "-o", folder, "--json"]
        # One plan is timed, without the several more that the page's advice takes.
        return run(command, os.environ | {"TPU_LIBRARY_PATH": "libtpu-is-withheld", "SHARDWRIGHT_ADVICE": "never"})
