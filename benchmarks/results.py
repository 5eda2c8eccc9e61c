"""What was measured on one workload, and whether the contenders did the same work."""

import statistics
from dataclasses import dataclass

import numpy as np

from benchmarks.contenders import FLOOR, LIMITS, Run
from benchmarks.workload import Workload

LOSS_TOLERANCE = 1e-5


@dataclass(frozen=True)
class Entry:
    """`contender` is Shardwright, one of its baselines, or a peer."""

    contender: str
    ids: str
    devices: int


@dataclass(frozen=True)
class Results:
    workload: Workload
    runs: dict[Entry, list[Run]]

    def seconds(self, entry: Entry) -> float:
        return statistics.median(run.step_seconds for run in self.runs[entry])

    def predict_seconds(self, entry: Entry) -> float | None:
        times = [run.predict_seconds for run in self.runs[entry] if run.predict_seconds is not None]
        return statistics.median(times) if times else None

    def best_entry(self, contender: str, ids: str) -> Entry | None:
        """The contender at its best number of devices."""
        entries = [entry for entry in self.runs if (entry.contender, entry.ids) == (contender, ids)]
        return min(entries, key=self.seconds, default=None)

    @property
    def loss_difference(self) -> float:
        """How far any step of any run is from the longest run on the same ids, among whole steps. NaN if a loss is."""
        by_ids: dict[str, list[list[float]]] = {}
        for entry, runs in self.runs.items():
            if entry.contender not in (FLOOR, *LIMITS):
                by_ids.setdefault(entry.ids, []).extend(run.losses for run in runs)
        gaps = [np.subtract(losses, max(each, key=len)[: len(losses)]) for each in by_ids.values() for losses in each]
        return float(np.abs(np.concatenate([[0.0], *gaps])).max())

    @property
    def losses_agree(self) -> bool:
        return self.loss_difference <= LOSS_TOLERANCE
