"""Sets each workload's plan beside the baselines and the lower bound, with what it took to compile."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from benchmarks.planning import markdown, models
from benchmarks.planning.command import CommandError, NoFit, Run, Shardwright, progress
from benchmarks.planning.markdown import Section, verdict
from benchmarks.planning.workloads import Workload, next_larger

BASELINES = (
    "data_parallel",
    "row_wise",
    "column_wise",
    "table_wise_round_robin",
    "greedy_size",
    "greedy_lookup",
    "separate",
)
MOST_ENLARGEMENTS = 3
# The command prints six significant digits.
ROUNDING = 1e-5

MOST_MEDIAN_GAP = 0.10
MOST_SECONDS = 10
MOST_BYTES = 10**9


@dataclass(frozen=True)
class Prediction:
    """Seconds a step, by the cost model. `baselines` has only those that fit."""

    step: float
    step_bound: float
    tables: float
    table_bound: float
    memory_bytes: int
    baselines: dict[str, float]

    @staticmethod
    def of(run: Run) -> "Prediction":
        try:
            predicted = run.report["predicted"]
            baselines = {name: run.report["baselines"][name]["step_seconds"] for name in BASELINES}
            return Prediction(
                step=predicted["step_seconds"],
                step_bound=predicted["lower_bound_seconds"],
                tables=predicted["table_seconds"],
                table_bound=predicted["table_lower_bound_seconds"],
                memory_bytes=predicted["memory_bytes"],
                baselines={name: seconds for name, seconds in baselines.items() if seconds is not None},
            )
        except KeyError as error:
            raise CommandError(f"the report of compile has no {error}; is the program out of date?") from error

    @property
    def best_baseline(self) -> str | None:
        """Of the simple ones. `separate` has a column of its own."""
        simple = [name for name in self.baselines if name != "separate"]
        return min(simple, key=self.baselines.__getitem__, default=None)

    def speed_over(self, baseline: str | None) -> float | None:
        return self.baselines[baseline] / self.step if baseline in self.baselines else None

    @property
    def step_gap(self) -> float:
        return _gap(self.step, self.step_bound)

    @property
    def table_gap(self) -> float:
        return _gap(self.tables, self.table_bound)

    def faster_baselines(self) -> list[str]:
        return [name for name, seconds in self.baselines.items() if self.step > seconds * (1 + ROUNDING)]

    def faults(self) -> Iterator[str]:
        for name in self.faster_baselines():
            yield f"the plan takes {self.step} s, and {name} only {self.baselines[name]} s"
        if self.step_gap < -ROUNDING:
            yield f"the step takes {self.step} s, which is below its bound of {self.step_bound} s"
        if self.table_gap < -ROUNDING:
            yield f"the tables take {self.tables} s, which is below their bound of {self.table_bound} s"


@dataclass(frozen=True)
class Outcome:
    """`cluster` is larger than the workload's if no plan fits that."""

    workload: Workload
    cluster: str
    runs: list[Run]
    predicted: Prediction


def _gap(seconds: float, bound: float) -> float:
    return seconds / bound - 1 if bound > 0 else float("inf")


def _measure(shardwright: Shardwright, workload: Workload, repeats: int) -> Outcome:
    cluster = workload.cluster
    for _ in range(1 + MOST_ENLARGEMENTS):
        progress(f"planning {workload.label} on {cluster}")
        try:
            runs = [shardwright.compile(workload.model, cluster, "--batch", workload.batch) for _ in range(repeats)]
        except NoFit:
            cluster = next_larger(cluster)
        else:
            return Outcome(workload, cluster, runs, Prediction.of(runs[0]))
    raise NoFit(f"{workload.label} fits neither {workload.cluster} nor the next {MOST_ENLARGEMENTS} slices")


def _speed(ratio: float | None) -> str:
    return "no fit" if ratio is None else markdown.ratio(ratio)


def _median_speed(ratios: Sequence[float | None]) -> str:
    fitting = [ratio for ratio in ratios if ratio is not None]
    return _speed(statistics.median(fitting) if fitting else None)


def _plan_table(outcomes: Sequence[Outcome]) -> str:
    plans = [outcome.predicted for outcome in outcomes]
    rows = [
        [
            outcome.workload.label,
            f"`{outcome.cluster}`",
            markdown.milliseconds(plan.step),
            markdown.gibibytes(plan.memory_bytes),
            f"`{plan.best_baseline}`" if plan.best_baseline else "none fits",
            _speed(plan.speed_over(plan.best_baseline)),
            _speed(plan.speed_over("separate")),
            f"{plan.step_gap:.1%}",
            f"{plan.table_gap:.1%}",
        ]
        for outcome, plan in zip(outcomes, plans, strict=True)
    ]
    gaps = [statistics.median(plan.step_gap for plan in plans), statistics.median(plan.table_gap for plan in plans)]
    medians = [
        _median_speed([plan.speed_over(plan.best_baseline) for plan in plans]),
        _median_speed([plan.speed_over("separate") for plan in plans]),
        *(f"{gap:.1%}" for gap in gaps),
    ]
    slower = {name for plan in plans for name in plan.faster_baselines()}
    targets = [
        verdict("each at least 1×", not slower),
        verdict("each at least 1×", "separate" not in slower),
        *(verdict(f"median at most {MOST_MEDIAN_GAP:.0%}", gap <= MOST_MEDIAN_GAP) for gap in gaps),
    ]
    about = ["model", "cluster", "step", "memory of a device", "best simple baseline"]
    blank = [""] * (len(about) - 1)
    return markdown.table(
        [*about, "speed over it", "speed over `separate`", "gap, whole step", "gap, tables"],
        [*rows, ["**median**", *blank, *medians], ["**target**", *blank, *targets]],
    )


def _cost_row(outcome: Outcome) -> list[str]:
    workload = outcome.workload
    seconds = [run.seconds for run in outcome.runs]
    peak_bytes = max(run.peak_bytes for run in outcome.runs)
    met = statistics.median(seconds) <= MOST_SECONDS and peak_bytes <= MOST_BYTES
    return [
        workload.label,
        f"{len(models.tables_of(models.read(workload.model))):,}",
        f"`{outcome.cluster}`",
        f"{workload.batch:,}",
        markdown.timing(seconds),
        f"{peak_bytes / 1e6:,.0f} MB",
        verdict(f"at most {MOST_SECONDS} s and {MOST_BYTES / 1e9:g} GB", met) if workload.limited else "",
    ]


def report(shardwright: Shardwright, workloads: Sequence[Workload], repeats: int) -> Section:
    outcomes = [_measure(shardwright, workload, repeats) for workload in workloads]
    blocks = [
        markdown.paragraph(
            "Every figure in this table is **predicted** by the cost model, which also prices the baselines. "
            "`separate` is the best plan for the tables with data-parallel dense layers. A gap is how far the plan's "
            "time is above a lower bound on that of any plan."
        ),
        _plan_table(outcomes),
        markdown.bullets(
            f"No plan for {outcome.workload.label} fits `{outcome.workload.cluster}`, so it is on `{outcome.cluster}`."
            for outcome in outcomes
            if outcome.cluster != outcome.workload.cluster
        ),
        markdown.paragraph(
            f"The whole of `compile -o`, **run** on {markdown.cores()}: the median and range of {repeats} runs, and "
            "the most resident memory of any."
        ),
        markdown.table(
            ["model", "tables", "cluster", "batch", "time", "peak memory", "target"], map(_cost_row, outcomes)
        ),
    ]
    faults = [f"{outcome.workload.label}: {fault}" for outcome in outcomes for fault in outcome.predicted.faults()]
    return Section("Quality of the plans", blocks, faults)
