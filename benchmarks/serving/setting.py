"""What all parts share: the exported model, the requests, and the load that wrk makes of them."""

import json
import math
import os
import subprocess
import urllib.request
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save_file

from benchmarks.contenders import report_of, write_initial_weights
from benchmarks.model import Model
from benchmarks.workload import CRITEO_KAGGLE, make_samples, write_capped

REQUESTS = 500
DATATYPES = {"float32": "FP32", "int32": "INT32"}
# A proxy in the environment must not get the requests for this machine.
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass(frozen=True)
class Load:
    requests: int
    errors: int
    seconds: float
    median_seconds: float
    p99_seconds: float

    @property
    def rate(self) -> float:
        return (self.requests - self.errors) / self.seconds


@dataclass(frozen=True)
class Setting:
    binary: Path
    folder: Path
    clients: int
    candidates: int
    seconds: int
    repeats: int
    minutes: float
    max_rows: int | None

    @property
    def model(self) -> Path:
        return self.folder / "model.json"

    @property
    def exported(self) -> Path:
        return self.folder / "exported"

    @property
    def weights(self) -> Path:
        return self.model.with_suffix(".weights.safetensors")

    @property
    def samples(self) -> Path:
        return self.folder / "samples.safetensors"

    @property
    def bodies(self) -> Path:
        """A request's JSON on each line."""
        return self.folder / "bodies.jsonl"

    def write_files(self, with_onnx: bool) -> None:
        write_initial_weights(self.binary, write_capped(CRITEO_KAGGLE.source, self.model, self.max_rows))
        self.export(*(["--onnx"] if with_onnx else []))
        model = Model.read(self.model)
        rows = REQUESTS * self.candidates
        samples = make_samples(model, "skewed", math.ceil(rows / model.batch))
        samples = {name: values[:rows] for name, values in samples.items() if name != "label"}
        save_file(samples, self.samples)
        with self.bodies.open("w") as file:
            for first in range(0, rows, self.candidates):
                own = {name: values[first : first + self.candidates] for name, values in samples.items()}
                inputs = [
                    {"name": name, "datatype": DATATYPES[x.dtype.name], "shape": x.shape, "data": x.ravel().tolist()}
                    for name, x in own.items()
                ]
                print(json.dumps({"inputs": inputs}), file=file)
        # No server must share its cores with the writing of those files.
        os.sync()

    def export(self, *flags: str) -> None:
        report_of(self.binary, "export", self.model, "--init", self.weights, "-o", self.exported, *flags, "--json")

    def first_scores(self, address: str) -> NDArray[np.float64]:
        with self.bodies.open("rb") as file:
            request = urllib.request.Request(infer_at(address), file.readline(), {"Content-Type": "application/json"})
        with DIRECT.open(request) as response:
            return np.ravel(json.load(response)["outputs"][0]["data"])

    def load(self, address: str, clients: int, seconds: int) -> Load:
        """Each client sends its next request when it has the answer to its last."""
        script = Path(__file__).with_name("requests.lua")
        flags = ["--threads", "1", "--connections", str(clients), "--duration", str(seconds), "--timeout", "60"]
        command = ["wrk", *flags, "--script", str(script), infer_at(address), "--", str(self.bodies)]
        printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        return Load(**json.loads(printed.splitlines()[-1]))


def infer_at(address: str) -> str:
    return f"{address}/v2/models/{CRITEO_KAGGLE.name}/infer"
