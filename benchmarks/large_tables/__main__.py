"""Times tables in host memory, keyed tables and saves, each beside what it replaces."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.large_tables import saves, steps
from benchmarks.large_tables.runs import Bench

PARTS = {
    "caches": steps.caches,
    "keys": steps.keys,
    "growth": steps.growth,
    "deltas": saves.deltas,
    "pauses": saves.pauses,
    "terabytes": saves.terabytes,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.large_tables", description=__doc__)
    parser.add_argument("--binary", type=Path, default=Path("build/bin/shardwright"))
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--scratch", type=Path, help="a folder with room for 20 GB (default: the system's)")
    arguments = parser.parse_args()
    for part in arguments.parts:
        with tempfile.TemporaryDirectory(dir=arguments.scratch) as scratch:
            print(PARTS[part](Bench(arguments.binary.resolve(), Path(scratch), arguments.repeats)), flush=True)


if __name__ == "__main__":
    main()
