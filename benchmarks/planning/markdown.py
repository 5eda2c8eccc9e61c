"""A part's results, as Markdown for the manual."""

import os
import statistics
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

LINE_WIDTH = 120


@dataclass(frozen=True)
class Section:
    """`faults` are broken promises, which fail the benchmark. A missed target is not one."""

    title: str
    blocks: list[str]
    faults: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return "\n\n".join([f"## {self.title}", *filter(None, self.blocks)]) + "\n"


def paragraph(text: str) -> str:
    return textwrap.fill(text, LINE_WIDTH, break_long_words=False, break_on_hyphens=False)


def bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(cells) + " |" for cells in (header, *rows)]
    return "\n".join([lines[0], "|" + "---|" * len(header), *lines[1:]])


def verdict(target: str, met: bool) -> str:
    return f"{target}: {'met' if met else '**missed**'}"


def cores() -> str:
    return f"{len(os.sched_getaffinity(0))} cores"


def _figure(value: float) -> str:
    """At least three significant digits, and no exponent."""
    decimals = next((places for places in range(6) if round(value * 10**places) >= 100), 6)
    return f"{value:,.{decimals}f}"


def milliseconds(seconds: float) -> str:
    return f"{_figure(seconds * 1e3)} ms"


def timing(seconds: Sequence[float]) -> str:
    """The median of some runs, and their range."""
    median = f"{_figure(statistics.median(seconds))} s"
    return median if len(seconds) == 1 else f"{median} ({_figure(min(seconds))} to {_figure(max(seconds))})"


def gibibytes(size: int) -> str:
    return f"{_figure(size / 2**30)} GiB" if size >= 2**30 // 10 else f"{_figure(size / 2**20)} MiB"


def ratio(value: float) -> str:
    return f"{_figure(value)}×"
