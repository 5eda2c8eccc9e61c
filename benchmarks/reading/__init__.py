"""What the benchmark of reading shares with others, and with the process that it has the usual readers in."""

import importlib
import json
import os
import subprocess
from pathlib import Path
from typing import Any, NamedTuple

# The name of each format's file.
FILES = {
    "tsv": "data.tsv",
    "colons": "data.dat",
    "jsonl": "data.jsonl",
    "parquet": "partitions",
    "arrow": "data.arrow",
    "npz": "data.npz",
    "tfrecord": "data.tfrecord",
    "tfrecord.gz": "data.tfrecord.gz",
    "libsvm": "data.libsvm",
    "libffm": "data.libffm",
}
# The most in a row of libsvm or libffm.
ENTRIES = 39


class Timing(NamedTuple):
    """One pass of a reader that ends in the model's batches."""

    rows: int
    total: float
    """Of all values in the batches, which shows whether two readers made the same."""
    seconds: float
    load_seconds: float = 0
    """Of a pass in which a usual reader only loads the columns."""


def run(*command: str | Path) -> tuple[Any, float]:
    """Its JSON, and its peak memory in MiB, which is never less than this process has."""
    process = subprocess.Popen([*command, "--json"], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    assert process.stdout is not None
    report = json.load(process.stdout)
    _, _, usage = os.wait4(process.pid, 0)
    if not report["ok"]:
        raise SystemExit(report["error"]["message"])
    return report, usage.ru_maxrss / 1024


def in_module(module: str, function: str, *arguments: Any) -> Any:
    """Calls a function of this package, so that only the process that runs this has to import its libraries."""
    return getattr(importlib.import_module(f"{__name__}.{module}"), function)(*arguments)
