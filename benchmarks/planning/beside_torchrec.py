"""Times a whole compilation beside TorchRec's planner, on the same tables. They take turns."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.planning import markdown, models
from benchmarks.planning.command import REPOSITORY, CommandError, Json, NoFit, Shardwright, progress, run
from benchmarks.planning.markdown import Section

PYTHON = REPOSITORY / ".deps/torchrec/bin/python"
DEVICES = 8
CLUSTER = f"h100:{DEVICES}"
TORCHREC_MEMORY_GIB = 80
MORE_MEMORY = ("80GiB", "96GiB", "128GiB", "192GiB")

# How many times as fast as the default planner a compilation should be.
TARGETS = {"mlperf_dlrm_dcnv2": 10, "nvidia_medium": 50, "hugectr_510_tables": 100}


@dataclass(frozen=True)
class Comparison:
    """`flags` are what `compile` needed to fit. `default` and `dynamic` are what torchrec_planner printed."""

    name: str
    flags: tuple[str, ...]
    seconds: list[float]
    default: list[Json]
    dynamic: list[Json]


def _flags_that_fit(shardwright: Shardwright, model: Path) -> tuple[str, ...]:
    for flags in [(), *(("--memory", size) for size in MORE_MEMORY)]:
        try:
            shardwright.compile(model, CLUSTER, *flags)
        except NoFit:
            continue
        return flags
    raise NoFit(f"{model.stem} does not fit {CLUSTER}, even with --memory {MORE_MEMORY[-1]}")


def _plan_with_torchrec(model: Path, proposer: str) -> Json:
    progress(f"TorchRec's {proposer} proposer on {model.stem}")
    flags = ["--devices", DEVICES, "--memory-gib", TORCHREC_MEMORY_GIB, "--proposer", proposer]
    return run([PYTHON, "-m", "benchmarks.planning.torchrec_planner", model, *flags]).report


def _compare(shardwright: Shardwright, name: str, repeats: int) -> Comparison:
    model = models.example(name)
    comparison = Comparison(name, _flags_that_fit(shardwright, model), [], [], [])
    for _ in range(repeats):
        comparison.seconds.append(shardwright.compile(model, CLUSTER, *comparison.flags).seconds)
        comparison.default.append(_plan_with_torchrec(model, "default"))
        comparison.dynamic.append(_plan_with_torchrec(model, "dynamic"))
    return comparison


def _speed_over(plans: Sequence[Json], seconds: Sequence[float]) -> float:
    return float(statistics.median(plan["seconds"] for plan in plans)) / statistics.median(seconds)


def _timing(plans: Sequence[Json]) -> str:
    return markdown.timing([plan["seconds"] for plan in plans]) + ("" if plans[0]["fits"] else ", finding no plan")


def _row(comparison: Comparison) -> list[str]:
    name, target = comparison.name, TARGETS[comparison.name]
    speed = _speed_over(comparison.default, comparison.seconds)
    return [
        f"`{name}`",
        f"{len(models.tables_of(models.read(models.example(name)))):,}",
        markdown.timing(comparison.seconds),
        _timing(comparison.default),
        markdown.ratio(speed),
        markdown.verdict(f"at least {target}×", speed >= target),
        _timing(comparison.dynamic),
        markdown.ratio(_speed_over(comparison.dynamic, comparison.seconds)),
    ]


def report(shardwright: Shardwright, names: Sequence[str], repeats: int) -> Section:
    if not PYTHON.exists():
        raise CommandError("TorchRec is not installed; run scripts/setup torchrec")
    comparisons = [_compare(shardwright, name, repeats) for name in names]
    header = ["model", "tables", "Shardwright", "TorchRec's default", "speed over it", "target"]
    blocks = [
        markdown.paragraph(
            f"**Run** on {markdown.cores()}, in turns: the median and range of {repeats} runs. Shardwright's time is "
            f"the whole of `compile -o` for `{CLUSTER}`. TorchRec {comparisons[0].default[0]['version']}'s is its "
            f"planner alone, without imports, placing only the tables in the memory of {DEVICES} devices of "
            f"{TORCHREC_MEMORY_GIB} GiB. Its dynamic-programming proposer is opt-in. Only times are compared, since "
            "each planner prices its plans by its own cost model."
        ),
        markdown.table([*header, "its dynamic programming", "speed over that"], map(_row, comparisons)),
        markdown.bullets(
            f"`{comparison.name}` is compiled with `{' '.join(comparison.flags)}`, to make room for the dense layers."
            for comparison in comparisons
            if comparison.flags
        ),
    ]
    return Section("Planning time beside TorchRec", blocks)
