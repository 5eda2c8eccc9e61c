"""Times the compilation of a model, and of one with ten times the tables, for the same cluster."""

import random
import statistics

from benchmarks.planning import markdown, models
from benchmarks.planning.command import Shardwright, progress
from benchmarks.planning.markdown import Section
from benchmarks.planning.models import Table

CLUSTER = "v6e:8x8"
FEW, MANY = 200, 2_000
MOST_GROWTH = 20

LEAST_ROWS, MOST_ROWS = 10, 40_000_000
LONGEST_BAG = 100
DIMS = (8, 16, 32, 64, 128)


def random_tables(count: int) -> list[Table]:
    """Seeded tables with log-uniform rows and bag lengths. Few are alike, so a search cannot treat them as groups."""
    generator = random.Random(0)

    def log_uniform(low: int, high: int) -> int:
        return round(low * float((high / low) ** generator.random()))

    return [
        Table(log_uniform(LEAST_ROWS, MOST_ROWS), generator.choice(DIMS), (log_uniform(1, LONGEST_BAG),))
        for _ in range(count)
    ]


def report(shardwright: Shardwright, repeats: int) -> Section:
    paths = {
        count: models.write_bags_into_mlp(random_tables(count), shardwright.scratch / f"random_{count}.json")
        for count in (FEW, MANY)
    }
    seconds: dict[int, list[float]] = {count: [] for count in paths}
    for _ in range(repeats):
        for count, path in paths.items():
            progress(f"planning {count:,} random tables on {CLUSTER}")
            seconds[count].append(shardwright.compile(path, CLUSTER).seconds)
    growth = statistics.median(seconds[MANY]) / statistics.median(seconds[FEW])
    row = [
        markdown.timing(seconds[FEW]),
        markdown.timing(seconds[MANY]),
        markdown.ratio(growth),
        markdown.verdict(f"at most {MOST_GROWTH}×", growth <= MOST_GROWTH),
    ]
    blocks = [
        markdown.paragraph(
            f"The whole of `compile -o` for `{CLUSTER}`, **run** on {markdown.cores()}: the median and range of "
            f"{repeats} runs. The tables are seeded and random, with {LEAST_ROWS} to {MOST_ROWS:,} rows, {DIMS[0]} to "
            f"{DIMS[-1]} columns and bags of 1 to {LONGEST_BAG} ids."
        ),
        markdown.table([f"{FEW:,} tables", f"{MANY:,} tables", "growth", "target"], [row]),
    ]
    return Section("Growth with the number of tables", blocks)
