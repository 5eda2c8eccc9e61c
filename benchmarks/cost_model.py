"""Sets predicted steps beside measured ones, for varied plans of each model, on CPU devices.

The profile comes from `calibrate`, which has seen no model. Plans are seeded random pins on the tables. Each is timed
in two passes, whose agreement shows how much of their order the machine's noise hides.
"""

import argparse
import json
import random
import statistics
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from scipy.stats import spearmanr

from benchmarks.contenders import REPOSITORY, CommandError, Shardwright, report_of, write_stats
from benchmarks.model import Json, Model
from benchmarks.planning.markdown import cores, table, verdict
from benchmarks.step_time import positive
from benchmarks.workload import WORKLOADS, write_samples

LEAST_CORRELATION = 0.8
MOST_ERROR = 0.15


def random_hints(model: Model, devices: int, chance: random.Random) -> Json:
    """Small tables may be replicated, and the others take one of two forms."""
    grids = [(rows, columns) for rows in (1, 2, 4, 8) for columns in (1, 2, 4, 8) if rows * columns <= devices]
    forms = [(*chance.choice(grids), chance.choice(["fetch", "pool"])) for _ in range(2)]
    most_replicated = chance.choice([0, 0, 100, 1000, 10_000, 100_000])
    pins: Json = {}
    for name, each in model.tables.items():
        rows, columns, exchange = chance.choice(forms)
        grid = {"row_parts": min(rows, each.rows), "column_parts": columns, "exchange": exchange}
        pins[name] = "replicated" if each.rows <= most_replicated else grid
    return {"format": 1, "tables": pins}


def varied_plans(options: argparse.Namespace, model: Path, stats: Path) -> Iterator[Shardwright]:
    """The searched plan, and then others that differ. A model of one table may have fewer than were asked for."""
    chance = random.Random(0)
    seen: set[str] = set()
    file = model.with_name("hints.json")
    hints: Json = {"format": 1}
    for _ in range(20 * options.plans):
        if len(seen) < options.plans and json.dumps(hints) not in seen:
            seen.add(json.dumps(hints))
            file.write_text(json.dumps(hints))
            flags = ("--stats", stats, "--hints", file)
            yield Shardwright.compile(
                options.binary, model, model.with_name(f"plan{len(seen)}"), options.cluster, *flags
            )
        hints = random_hints(Model.read(model), options.devices, chance)


def measure(options: argparse.Namespace, name: str, scratch: Path) -> list[Json]:
    model = replace(WORKLOADS[name], max_rows=options.max_rows).write(scratch / "model.json")
    data = write_samples(model, "skewed", options.steps)
    plans = list(varied_plans(options, model, write_stats(options.binary, model, data)))

    def timed(plan: Shardwright) -> float:
        predicted, measured = plan.report["predicted"]["step_seconds"], plan.train(data, options.steps).step_seconds
        print(f"{name}: {predicted * 1e3:.0f} ms predicted, {measured * 1e3:.0f} ms measured", file=sys.stderr)
        return measured

    passes = [[timed(plan) for plan in plans] for _ in range(2)]
    return [
        {
            "predicted": plan.report["predicted"]["step_seconds"],
            "measured": statistics.mean(times),
            "passes": times,
            "work": json.loads((plan.directory / "plan.json").read_text())["report"]["work"],
        }
        for plan, *times in zip(plans, *passes, strict=True)
    ]


def row(name: str, plans: list[Json]) -> list[str]:
    predicted, measured = ([plan[key] for plan in plans] for key in ("predicted", "measured"))
    agreement = float(spearmanr([plan["passes"] for plan in plans]).statistic)
    correlation = float(spearmanr(predicted, measured).statistic)
    error = statistics.median(abs(p / m - 1) for p, m in zip(predicted, measured, strict=True))
    return [
        WORKLOADS[name].title,
        f"{len(plans)}, from {min(measured) * 1e3:.0f} to {max(measured) * 1e3:.0f} ms",
        f"{correlation:.2f}; {verdict(f'at least {LEAST_CORRELATION}', correlation >= LEAST_CORRELATION)}",
        f"{agreement:.2f}",
        f"{error:.0%}; {verdict(f'under {MOST_ERROR:.0%}', error < MOST_ERROR)}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add = parser.add_argument
    add("--binary", type=Path, default=REPOSITORY / "build/bin/shardwright", help="the program to judge")
    add("--models", nargs="+", choices=WORKLOADS, default=list(WORKLOADS), help="the models")
    add("--devices", type=positive, default=8, help="CPU devices")
    add("--plans", type=positive, default=30, help="for each model")
    add("--steps", type=positive, default=5, help="of each plan")
    add("--max-rows", type=positive, default=200_000, help="caps each table")
    add("--json", type=Path, metavar="FILE", help="also writes each plan's work and times there")
    options = parser.parse_args()
    options.binary = options.binary.resolve()
    try:
        with tempfile.TemporaryDirectory(prefix="benchmark-") as scratch:
            options.cluster = str(Path(scratch, "measured.json"))
            flags = ("--cluster", f"cpu:{options.devices}", "-o", options.cluster, "--json")
            profile = report_of(options.binary, "calibrate", *flags)["profile"]
            measured = {name: measure(options, name, Path(scratch)) for name in options.models}
    except (CommandError, OSError) as error:
        sys.exit(f"error: {error}")
    if options.json:
        options.json.write_text(json.dumps({"profile": profile, "models": measured}))
    print(f"Run on {options.devices} CPU devices and {cores()}, with at most {options.max_rows:,} rows in a table.\n")
    headings = ["model", "plans", "rank correlation", "that of the two passes", "median error"]
    print(table(headings, [row(*each) for each in measured.items()]))


if __name__ == "__main__":
    main()
