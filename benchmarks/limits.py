"""The least that a step could take: its table work alone, and its matmuls alone, each spread evenly over the cores."""

import os
from pathlib import Path

from benchmarks.contenders import TORCHREC_PYTHON, Run, Shardwright, report_of
from benchmarks.model import Model

ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")


def cores() -> int:
    return len(os.sched_getaffinity(0))


def table_limit(binary: Path, model: Model, ids: str) -> Run:
    """The program for it lies beside `binary`."""
    tables = [
        f"{table.rows},{table.dim},{sum(lookup.length for lookup in model.lookups if lookup.table == name)}"
        for name, table in model.tables.items()
    ]
    report = report_of(binary.with_name("shardwright_table_limit"), ids, model.batch, *tables)
    return Run([], report["thread_seconds"] / cores())


def matmul_limit(binary: Path, model: Path) -> Run:
    """The matmuls are those of the program for one device."""
    plan = Shardwright.compile(binary, model, model.with_name("on-one-device"), "cpu:1")
    program = (TORCHREC_PYTHON, "-m", "benchmarks.peers.matmuls", plan.directory / "train.mlir")
    return Run([], report_of(*program, environment=ONE_THREAD)["thread_seconds"] / cores())
