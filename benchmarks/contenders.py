"""Training runs of Shardwright and of its peers, each in a process of its own."""

import json
import shlex
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import environ
from pathlib import Path

from benchmarks.model import Json

REPOSITORY = Path(__file__).resolve().parent.parent

SHARDWRIGHT = "shardwright"
PORTABLE = "portable"
GSPMD = "gspmd"
MANUAL = "manual"
ROUTED = "routed"
FLOOR = "floor"
TORCHREC = "torchrec"
TABLE_LIMIT = "table_limit"
MATMUL_LIMIT = "matmul_limit"
LIMITS = (TABLE_LIMIT, MATMUL_LIMIT)
TITLES = {
    SHARDWRIGHT: "Shardwright",
    PORTABLE: "Shardwright without its kernels",
    FLOOR: "the dense layers alone",
    TABLE_LIMIT: "the table work alone",
    MATMUL_LIMIT: "the matmuls alone",
    ROUTED: "the routed prototype",
    TORCHREC: "TorchRec",
    MANUAL: "hand-sharded JAX",
    GSPMD: "JAX's partitioner",
}

TORCHREC_PYTHON = REPOSITORY / ".deps/torchrec/bin/python"
# Shardwright asks for large pages for its tables, so the peers get them too.
PEER_ENVIRONMENT = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}


class CommandError(Exception):
    """A contender's process failed."""


@dataclass(frozen=True)
class Run:
    """Each step's loss before its update, and the median time of a step with the transfer of its batch."""

    losses: list[float]
    step_seconds: float
    predict_seconds: float | None = None
    """The same for a batch's outputs alone, where that was timed."""


def report_of(*command: object, environment: Mapping[str, str] | None = None) -> Json:
    """Runs a command that prints one JSON object."""
    words = [str(word) for word in command]
    result = subprocess.run(
        words, cwd=REPOSITORY, env={**environ, **(environment or {})}, capture_output=True, text=True
    )
    if result.returncode != 0:
        raise CommandError(f"{shlex.join(words)} ended with status {result.returncode}\n{result.stdout}{result.stderr}")
    report: Json = json.loads(result.stdout)
    return report


def write_stats(binary: Path, model: Path, data: Path) -> Path:
    """Measures the ids of `data` for `compile --stats`, into a file beside it."""
    path = data.with_suffix(".stats.json")
    report_of(binary, "stats", model, "--data", data, "-o", path, "--json")
    return path


def write_initial_weights(binary: Path, model: Path) -> Path:
    """Writes the parameters that the model starts from beside it. Slots start constant, and are left out."""
    without_slots = model.with_suffix(".sgd.json")
    optimizer = {"type": "sgd", "learning_rate": 1}
    without_slots.write_text(json.dumps(json.loads(model.read_text()) | {"optimizer": optimizer}))
    path = model.with_suffix(".weights.safetensors")
    report_of(binary, "train", without_slots, "--cluster", "cpu:1", "--steps", 0, "--save", path, "--json")
    return path


@dataclass(frozen=True)
class Shardwright:
    """A model that the program at `binary` has compiled into `directory`, and what `compile --json` said."""

    binary: Path
    directory: Path
    report: Json

    @staticmethod
    def compile(binary: Path, model: Path, directory: Path, cluster: str, *flags: object) -> "Shardwright":
        report = report_of(binary, "compile", model, "--cluster", cluster, *flags, "-o", directory, "--json")
        return Shardwright(binary, directory, report)

    @property
    def fitting_baselines(self) -> list[str]:
        return [name for name, each in self.report["baselines"].items() if each["step_seconds"] is not None]

    @property
    def programs(self) -> tuple[bytes, ...]:
        return tuple(path.read_bytes() for path in sorted(self.directory.glob("*.mlir")))

    def train(self, data: Path, steps: int, *flags: object, kernels: bool = True) -> Run:
        options = ("--data", data, "--steps", steps, "--backend", "cpu", *flags)
        environment = {"SHARDWRIGHT_KERNELS": "on" if kernels else "off"}
        report = report_of(self.binary, "train", self.directory, *options, "--json", environment=environment)
        return Run(report["losses"], report["step_seconds"])

    def predict_seconds(self, data: Path, weights: Path) -> float:
        files = ("--data", data, "--init", weights, "-o", self.directory.with_suffix(".outputs.safetensors"))
        return float(report_of(self.binary, "predict", self.directory, *files, "--json")["batch_seconds"])


@dataclass(frozen=True)
class Peer:
    """The same model in JAX or TorchRec: see benchmarks.peers."""

    name: str
    devices: int
    model: Path
    weights: Path

    def train(self, data: Sequence[Path], steps: int, seconds: float, *flags: object) -> list[Run]:
        """A run from the initial weights on each file, which ends early once its steps have taken `seconds`."""
        if self.name == TORCHREC:
            program = [str(TORCHREC_PYTHON), "-m", "benchmarks.peers.in_torch"]
        else:
            program = [sys.executable, "-m", "benchmarks.peers.in_jax", self.name]
        files = ("--model", self.model, "--weights", self.weights, "--data", *data)
        options = ("--devices", self.devices, "--steps", steps, "--seconds", seconds, *flags)
        report = report_of(*program, *files, *options, environment=PEER_ENVIRONMENT)
        return [Run(run["losses"], run["step_seconds"], run.get("predict_seconds")) for run in report["runs"]]
