"""Times how long `train` takes to reach the end of its first step on 8 CPU devices, with XLA's compiler and without."""

import argparse
import json
import os
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.contenders import REPOSITORY, CommandError, Shardwright, report_of
from benchmarks.planning.markdown import cores, table, verdict
from benchmarks.workload import CRITEO_KAGGLE, EXAMPLES, write_capped

MOST_GROWTH = 5
MOST_WAIT_SECONDS = 1
MOST_FIRST_STEP_SECONDS = 5


def write_tables(count: int, path: Path) -> Path:
    """The model of many tables in three widths, with so many in the same shares, and small enough to run here."""
    model = json.loads(write_capped(EXAMPLES / "many_tables.json", path, max_rows=4000, batch=256).read_text())
    whole = sum(each["count"] for each in model["tables"].values())
    for each in (*model["inputs"].values(), *model["tables"].values(), *model["nodes"]):
        if "count" in each:
            each["count"] = round(each["count"] * count / whole) if each["count"] < whole / 2 else None
    left = count - sum(each["count"] or 0 for each in model["tables"].values())
    path.write_text(json.dumps(model).replace('"count": null', f'"count": {left}'))
    return path


def timed(*command: object) -> tuple[float, float]:
    """The seconds of the whole process, and of those the ones that went on loading state."""
    start = time.perf_counter()
    report = report_of(*command, "--json")
    return time.perf_counter() - start, report.get("load_seconds", 0)


def first_steps(binary: Path, scratch: Path) -> list[list[str]]:
    """With few rows and samples, so that planning and compiling are nearly all of it."""
    os.environ["SHARDWRIGHT_CACHE"] = "off"
    rows = []
    for example in sorted(EXAMPLES.glob("*.json")):
        # A source that makes ids says how many rows their table has.
        max_rows = None if '"source"' in example.read_text() else 4000
        model = write_capped(example, scratch / "model.json", max_rows, batch=64)
        seconds = timed(binary, "train", model, "--cluster", "cpu:8", "--steps", 1)[0]
        judged = verdict(f"within {MOST_FIRST_STEP_SECONDS} s", seconds <= MOST_FIRST_STEP_SECONDS)
        rows.append([f"the first step of `{example.stem}`, from its model file", f"{seconds:.2f} s", judged])
    return rows


def measure(binary: Path, scratch: Path) -> list[list[str]]:
    os.environ["SHARDWRIGHT_CACHE"] = str(scratch / "cache")
    compiling = {}
    for count in (26, 2000):
        plan = Shardwright.compile(binary, write_tables(count, scratch / "model.json"), scratch / "plan", "cpu:8")
        compiling[count] = timed(binary, "check", plan.directory)[0]
    growth = compiling[2000] / compiling[26]

    plan = Shardwright.compile(binary, CRITEO_KAGGLE.write(scratch / "model.json"), scratch / "plan", "cpu:8")
    timed(binary, "train", plan.directory, "--steps", 0, "--save", scratch / "state")
    runs = [timed(binary, "train", plan.directory, "--steps", 1, "--init", scratch / "state") for _ in range(2)]
    first, second = (whole - loading for whole, loading in runs)
    wait = verdict(f"within {MOST_WAIT_SECONDS} s", second <= MOST_WAIT_SECONDS)
    return [
        ["`check` of 26 tables", f"{compiling[26]:.2f} s", ""],
        [
            "`check` of 2,000",
            f"{compiling[2000]:.2f} s",
            f"{growth:.1f}x; " + verdict("at most 5x", growth <= MOST_GROWTH),
        ],
        ["a first `train` of Criteo Kaggle, less loading its state", f"{first:.2f} s", ""],
        ["a second", f"{second:.2f} s", wait],
        *first_steps(binary, scratch),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, default=REPOSITORY / "build/bin/shardwright")
    parser.add_argument("--scratch", type=Path, default=REPOSITORY / "build", help="a folder with room for 4.4 GB")
    options = parser.parse_args()
    try:
        with tempfile.TemporaryDirectory(prefix="benchmark-", dir=options.scratch.resolve()) as scratch:
            rows = measure(options.binary.resolve(), Path(scratch))
    except (CommandError, OSError) as error:
        sys.exit(f"error: {error}")
    print(f"Run on 8 CPU devices and {cores()}. Each time is that of a whole process.\n")
    print(table(["", "time", "target"], rows))


if __name__ == "__main__":
    main()
