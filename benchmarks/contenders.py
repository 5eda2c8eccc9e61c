"""Training runs of Shardwright and of the JAX peers, each in a process of its own."""

import json
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from benchmarks.workload import DEVICES

REPOSITORY = Path(__file__).resolve().parent.parent


class CommandError(Exception):
    """A contender's process failed."""


@dataclass(frozen=True)
class Run:
    """Each step's loss before its update, and the median time from host arrays in to step finished."""

    losses: list[float]
    step_seconds: float


def _output_of(*command: object) -> str:
    words = [str(word) for word in command]
    result = subprocess.run(words, cwd=REPOSITORY, capture_output=True, text=True)
    if result.returncode != 0:
        raise CommandError(f"{shlex.join(words)} ended with status {result.returncode}\n{result.stdout}{result.stderr}")
    return result.stdout


def _run_of(*command: object) -> Run:
    printed = json.loads(_output_of(*command))
    return Run(printed["losses"], printed["step_seconds"])


@dataclass(frozen=True)
class Shardwright:
    """A model that the program at `binary` has compiled into `directory`."""

    binary: Path
    directory: Path

    @staticmethod
    def compile(binary: Path, model: Path, directory: Path) -> "Shardwright":
        _output_of(binary, "compile", model, "--cluster", f"cpu:{DEVICES}", "-o", directory)
        return Shardwright(binary, directory)

    def save_initial_weights(self, path: Path) -> None:
        _output_of(self.binary, "train", self.directory, "--steps", 0, "--save", path)

    def train(self, data: Path, steps: int) -> Run:
        return _run_of(self.binary, "train", self.directory, "--data", data, "--steps", steps, "--json")


@dataclass(frozen=True)
class Peer:
    """The same model in JAX, starting from `weights`. `options` choose the style: see benchmarks.peers."""

    model: Path
    weights: Path
    options: tuple[str, ...]

    def train(self, data: Path, steps: int) -> Run:
        files = ("--model", self.model, "--weights", self.weights, "--data", data)
        return _run_of(sys.executable, "-m", "benchmarks.peers", *files, "--steps", steps, *self.options)
