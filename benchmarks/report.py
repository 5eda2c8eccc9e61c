"""Checks that the contenders did the same work, and sets their times beside the targets."""

import statistics
from collections.abc import Mapping, Sequence

import numpy as np

from benchmarks.contenders import Run

SHARDWRIGHT = "shardwright"
GSPMD = "jax gspmd"
ROUTED = "jax routed"
TENTH = "shardwright, a tenth of the rows"

LOSS_TOLERANCE = 1e-5

Runs = Mapping[str, Sequence[Run]]


def largest_loss_difference(runs: Runs) -> float:
    """How far any step of any full-size run is from Shardwright's first run. NaN if any loss is."""
    first = np.array(runs[SHARDWRIGHT][0].losses)
    others = [run.losses for name in (SHARDWRIGHT, GSPMD, ROUTED) for run in runs[name]]
    return float(np.abs(np.concatenate([losses - first[: len(losses)] for losses in others])).max())


def _verdict(label: str, ratio: float, target: str, met: bool) -> str:
    return f"  {label:<34}{ratio:>8.2f}x   target {target}: {'met' if met else 'MISSED'}"


def format_times(runs: Runs) -> str:
    """The median and the range of each contender's runs, then the ratios of the medians."""
    lines = []
    median = {}
    for name, repeats in runs.items():
        times = [run.step_seconds * 1e3 for run in repeats]
        median[name] = statistics.median(times)
        lines.append(f"  {name:<34}{median[name]:>8.1f} ms a step ({min(times):.1f} to {max(times):.1f})")
    over_gspmd = median[GSPMD] / median[SHARDWRIGHT]
    over_routed = median[ROUTED] / median[SHARDWRIGHT]
    growth = median[SHARDWRIGHT] / median[TENTH]
    lines += [
        "",
        _verdict("speed over gspmd", over_gspmd, "at least 15x", over_gspmd >= 15),
        _verdict("speed over routed", over_routed, "at least 1x", over_routed >= 1),
        _verdict("time over a tenth of the rows", growth, "at most 1.3x", growth <= 1.3),
    ]
    return "\n".join(lines)
