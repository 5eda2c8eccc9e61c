"""Starts each server on a free port of the loopback."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from benchmarks.serving.setting import DIRECT, Setting
from benchmarks.workload import CRITEO_KAGGLE

LOOPBACK = "127.0.0.1"
MOST_SECONDS_TO_START = 600


@dataclass(frozen=True)
class Running:
    address: str
    process: int

    def metric(self, name: str) -> float:
        with DIRECT.open(f"{self.address}/metrics") as response:
            return float(re.findall(rf"^shardwright_{name}{{.*}} (\S+)$", response.read().decode(), re.MULTILINE)[0])

    def resident_bytes(self) -> int:
        return int(re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{self.process}/status").read_text())[0]) * 1024


@dataclass(frozen=True)
class PeerOptions:
    """MLServer's worker processes, of which 0 predicts in the front end; the requests that it joins; ONNX's threads."""

    workers: int
    joined: int
    threads: int

    def __str__(self) -> str:
        return f"parallel_workers {self.workers}, max_batch_size {self.joined}, intra_op_num_threads {self.threads}"


def free_ports(count: int) -> list[int]:
    sockets = [socket.create_server((LOOPBACK, 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


@contextmanager
def started(command: list[str], port: int, log: Path) -> Iterator[Running]:
    address = f"http://{LOOPBACK}:{port}"
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).resolve().parents[2]), "ORT_DISABLE_TELEMETRY": "1"}
    with log.open("w") as file:
        process = subprocess.Popen(command, stdout=file, stderr=file, cwd=log.parent, env=environment, process_group=0)
    try:
        deadline = time.monotonic() + MOST_SECONDS_TO_START
        while True:
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{command[0]} did not start:\n{log.read_text()}")
            with suppress(OSError), DIRECT.open(f"{address}/v2/models/{CRITEO_KAGGLE.name}/ready"):
                break
            time.sleep(0.2)
        yield Running(address, process.pid)
    finally:
        # With its workers, which are in its group.
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def ours(setting: Setting) -> Iterator[Running]:
    (port,) = free_ports(1)
    command = [str(setting.binary), "serve", str(setting.exported), "--port", str(port)]
    with started(command, port, setting.folder / "serve.log") as running:
        yield running


@contextmanager
def peer(setting: Setting, options: PeerOptions) -> Iterator[Running]:
    """Without its access log, its metrics and its compression, which only cost it time."""
    folder = setting.folder / "mlserver"
    folder.mkdir(exist_ok=True)
    port, grpc_port = free_ports(2)
    server = {"host": LOOPBACK, "http_port": port, "grpc_port": grpc_port, "parallel_workers": options.workers}
    server |= {"debug": False, "metrics_endpoint": None, "gzip_enabled": False}
    model = {
        "name": CRITEO_KAGGLE.name,
        "implementation": "benchmarks.serving.onnx_model.OnnxModel",
        "parameters": {"uri": str(setting.exported / "model.onnx"), "extra": {"threads": options.threads}},
        "max_batch_size": options.joined,
        "max_batch_time": 0.01 if options.joined > 1 else 0,
    }
    (folder / "settings.json").write_text(json.dumps(server))
    (folder / "model-settings.json").write_text(json.dumps(model))
    command = [str(Path(sys.executable).with_name("mlserver")), "start", str(folder)]
    with started(command, port, folder / "log") as running:
        yield running
