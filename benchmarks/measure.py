"""Has the contenders take turns at one workload."""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from benchmarks.contenders import (
    LIMITS,
    MATMUL_LIMIT,
    PORTABLE,
    ROUTED,
    SHARDWRIGHT,
    TABLE_LIMIT,
    TORCHREC,
    Peer,
    Run,
    Shardwright,
    write_initial_weights,
    write_stats,
)
from benchmarks.limits import cores, matmul_limit, table_limit
from benchmarks.model import Model
from benchmarks.results import Entry, Results
from benchmarks.workload import Workload, write_samples


@dataclass(frozen=True)
class Settings:
    """`baselines` is None for no baseline, and empty for all that fit."""

    binary: Path
    chip: str
    ids: list[str]
    devices: list[int]
    contenders: list[str]
    baselines: list[str] | None
    repeats: int
    peer_seconds: float
    chunk: int | None


@dataclass(frozen=True)
class _Turn:
    """One process. It gives a run for each of `entries`."""

    entries: list[Entry]
    train: Callable[[], list[Run]]


@dataclass(frozen=True)
class _Contest:
    settings: Settings
    model: Path
    weights: Path
    data: dict[str, Path]
    stats: dict[str, Path]
    steps: int

    def turns(self) -> Iterator[_Turn]:
        settings = self.settings
        peers = [name for name in settings.contenders if name not in (SHARDWRIGHT, PORTABLE, *LIMITS)]
        yield from self._limits()
        for devices in settings.devices:
            if SHARDWRIGHT in settings.contenders:
                for ids in settings.ids:
                    yield from self._plans(ids, devices)
            yield from (self._peer(name, devices) for name in peers)
        if TORCHREC in peers and 1 not in settings.devices:
            yield self._peer(TORCHREC, 1)

    def _limits(self) -> Iterator[_Turn]:
        binary, all_ids = self.settings.binary, self.settings.ids
        limits: dict[str, Callable[[], list[Run]]] = {
            TABLE_LIMIT: lambda: [table_limit(binary, Model.read(self.model), ids) for ids in all_ids],
            MATMUL_LIMIT: lambda: [matmul_limit(binary, self.model)] * len(all_ids),
        }
        for name, runs in limits.items():
            if name in self.settings.contenders:
                yield _Turn([Entry(name, ids, cores()) for ids in all_ids], runs)

    def _without_shared_memory(self) -> Path:
        """A profile under which the search prices the exchanges, as it does for an accelerator."""
        chip, path = Path(self.settings.chip), self.model.with_name("exchanging.json")
        profile = json.loads(chip.read_text()) if chip.is_file() else {"format": 1, "base": self.settings.chip}
        path.write_text(json.dumps(profile | {"shared_memory": False}))
        return path

    def _peer(self, name: str, devices: int) -> _Turn:
        flags = ("--chunk", self.settings.chunk) if name == ROUTED and self.settings.chunk else ()
        peer = Peer(name, devices, self.model, self.weights)
        train = partial(peer.train, list(self.data.values()), self.steps, self.settings.peer_seconds, *flags)
        return _Turn([Entry(name, ids, devices) for ids in self.data], train)

    def _plans(self, ids: str, devices: int) -> Iterator[_Turn]:
        """The searched plan and the baselines. Those that compile to the same programs share their runs."""

        def compile_as(name: str, *flags: str, chip: object = self.settings.chip) -> Shardwright:
            folder, cluster = self.model.with_name(f"{name}-{ids}-{devices}"), f"{chip}:{devices}"
            return Shardwright.compile(
                self.settings.binary, self.model, folder, cluster, "--stats", self.stats[ids], *flags
            )

        def train(plan: Shardwright, sharers: int, kernels: bool = True) -> list[Run]:
            run = plan.train(self.data[ids], self.steps, "--init", self.weights, kernels=kernels)
            if plan is plans[SHARDWRIGHT]:
                run = replace(run, predict_seconds=plan.predict_seconds(self.data[ids], self.weights))
            return [run] * sharers

        plans = {SHARDWRIGHT: compile_as(SHARDWRIGHT)}
        if (wanted := self.settings.baselines) is not None:
            if unknown := set(wanted) - set(known := plans[SHARDWRIGHT].report["baselines"]):
                raise ValueError(f'unknown baseline "{min(unknown)}"; choose from {", ".join(known)}')
            for name in plans[SHARDWRIGHT].fitting_baselines:
                if not wanted or name in wanted:
                    plans[name] = compile_as(name, "--strategy", name)
        alike: dict[tuple[bytes, ...], list[str]] = {}
        for name, plan in plans.items():
            alike.setdefault(plan.programs, []).append(name)
        for names in alike.values():
            yield _Turn([Entry(name, ids, devices) for name in names], partial(train, plans[names[0]], len(names)))
        if PORTABLE in self.settings.contenders:
            portable = compile_as(PORTABLE, chip=self._without_shared_memory())
            yield _Turn([Entry(PORTABLE, ids, devices)], partial(train, portable, 1, kernels=False))


def measure(workload: Workload, settings: Settings, scratch: Path) -> Results:
    model = workload.write(scratch / "model.json")
    data = {ids: write_samples(model, ids, workload.steps) for ids in settings.ids}
    stats = {ids: write_stats(settings.binary, model, path) for ids, path in data.items()}
    weights = write_initial_weights(settings.binary, model)
    turns = list(_Contest(settings, model, weights, data, stats, workload.steps).turns())

    # The first contender must not share its cores with the writing of those files.
    os.sync()
    runs: dict[Entry, list[Run]] = {}
    for _ in range(settings.repeats):
        for turn in turns:
            start = time.perf_counter()
            for entry, run in zip(turn.entries, turn.train(), strict=True):
                runs.setdefault(entry, []).append(run)
                label = f"{workload.name}, {entry.ids} ids, {entry.contender} on {entry.devices}"
                took = time.perf_counter() - start
                print(f"{label}: {run.step_seconds * 1e3:.1f} ms a step, after {took:.0f} s", file=sys.stderr)
    return Results(workload, runs)
