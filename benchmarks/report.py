"""The step-time benchmark's results, as Markdown and as JSON."""

import math
import platform
import re
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from benchmarks.contenders import TITLES
from benchmarks.limits import cores
from benchmarks.model import Json, Model
from benchmarks.planning.markdown import milliseconds, paragraph, table
from benchmarks.results import Entry, Results
from benchmarks.targets import Verdict, mean_verdicts, verdicts


def processor() -> str:
    found = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return found[1] if found else platform.machine()


def preamble(repeats: int) -> str:
    return paragraph(
        f"**Run** on CPU devices that share {cores()} cores of {processor()}, not on an accelerator. A time is the "
        "median step, with the transfer of its batch"
        + (f", of the median of {repeats} runs, with their range. " if repeats > 1 else " in one run. ")
        + "The dense layers alone are the floor. TorchRec has a process for each device. A ratio is to a peer on as "
        'many devices, unless it says "at its best".'
    )


def _sizes(results: Results) -> str:
    workload = results.workload
    rows = [each.rows for each in Model.read(workload.source).tables.values()]
    kept = sum(min(count, workload.max_rows or count) for count in rows)
    cap = "not capped" if kept == sum(rows) else f"of {sum(rows):,}, with each table capped at {workload.max_rows:,}"
    sizes = f"{kept:,} rows ({cap}), a batch of {workload.batch:,}, and runs of up to {workload.steps} steps."
    start = workload.initial_accumulator
    return sizes if start is None else f"{sizes} Accumulators start at {start:g}."


def _columns(entries: Sequence[Entry | Verdict]) -> dict[tuple[str, int], str]:
    keys = sorted({(each.ids, each.devices) for each in entries}, key=lambda key: (key[0], -key[1]))
    return {(ids, devices): f"{ids} ids, {devices} device{'s' * (devices > 1)}" for ids, devices in keys}


def _time(results: Results, entry: Entry) -> str:
    if entry not in results.runs:
        return ""
    times = [run.step_seconds * 1e3 for run in results.runs[entry]]
    spread = f" ({min(times):,.0f} to {max(times):,.0f})" if len(times) > 1 else ""
    return milliseconds(results.seconds(entry)) + spread


def _times(results: Results) -> str:
    columns = _columns(list(results.runs))
    rows = [
        [TITLES.get(name, f"`--strategy {name}`"), *(_time(results, Entry(name, *column)) for column in columns)]
        for name in dict.fromkeys(entry.contender for entry in results.runs)
    ]
    for name in dict.fromkeys(entry.contender for entry in results.runs if results.predict_seconds(entry)):
        entries = [Entry(name, *column) for column in columns]
        times = [results.predict_seconds(entry) if entry in results.runs else None for entry in entries]
        if name in TITLES:
            rows.append([f"{TITLES[name]}, predicting", *(milliseconds(each) if each else "" for each in times)])
    return table(["a step", *columns.values()], rows)


def _ratio(verdict: Verdict) -> str:
    if verdict.ratio is None:
        return "undefined"
    against = f" (`{verdict.against}`)" if verdict.against else ""
    return f"{verdict.ratio:.2f}×{against}: {'met' if verdict.met else '**missed**'}"


def _targets(judged: Sequence[Verdict]) -> str:
    columns = _columns(judged)
    cells: dict[tuple[str, str], dict[tuple[str, int], str]] = {}
    for each in judged:
        cells.setdefault((each.measure, each.target), {})[each.ids, each.devices] = _ratio(each)
    rows = [[*heading, *(row.get(column, "") for column in columns)] for heading, row in cells.items()]
    return table(["Shardwright's", "target", *columns.values()], rows) if rows else ""


def section(results: Results) -> str:
    agree = "agree" if results.losses_agree else "**disagree**"
    losses = f"The losses {agree}: the largest difference is {results.loss_difference:.1e}."
    blocks = [paragraph(f"{_sizes(results)} {losses}"), _times(results), _targets(verdicts(results))]
    return "\n\n".join([f"### {results.workload.title}", *filter(None, blocks)])


def summary(measured: Sequence[Results]) -> str:
    means = _targets(mean_verdicts(measured))
    return f"### The geometric mean of {len(measured)} models\n\n{means}" if means and len(measured) > 1 else ""


def _model_json(results: Results) -> Json:
    return asdict(results.workload) | {
        "losses_agree": results.losses_agree,
        "loss_difference": results.loss_difference if math.isfinite(results.loss_difference) else None,
        "times": [
            asdict(entry) | {"step_seconds": results.seconds(entry), "runs": [asdict(run) for run in runs]}
            for entry, runs in results.runs.items()
        ],
        "targets": [asdict(each) for each in verdicts(results)],
    }


def as_json(measured: Sequence[Results], chip: str) -> Json:
    return {
        "ran_on": "CPU devices",
        "processor": processor(),
        "cores": cores(),
        "chip": chip,
        "models": [_model_json(results) for results in measured],
    }
