"""Times a training step on CPU devices: Shardwright beside JAX, TorchRec, the dense layers alone and two limits.

All have the same layers, optimizer, initial weights, batches and cores. A step's time runs from one finished step to
the next, and includes handing over the batch's arrays. They take turns, so that a change in the machine's load falls on
each. The exit status is 1 if a run fails or the losses disagree; a missed target is only reported.
"""

import argparse
import json
import math
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks import report
from benchmarks.contenders import REPOSITORY, TITLES, CommandError
from benchmarks.limits import cores
from benchmarks.measure import Settings, measure
from benchmarks.results import LOSS_TOLERANCE, Results
from benchmarks.workload import ID_DISTRIBUTIONS, WORKLOADS, Workload


def positive(text: str) -> int:
    value = int(text)
    if value < 1:
        raise ValueError(text)
    return value


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--binary", type=Path, default=REPOSITORY / "build/bin/shardwright", help="the program to time")
    add("--chip", default="cpu", help="the chip or profile file that Shardwright plans for (default: cpu)")
    add("--models", nargs="+", choices=WORKLOADS, default=list(WORKLOADS), help="default: all")
    add("--ids", nargs="+", choices=ID_DISTRIBUTIONS, default=list(ID_DISTRIBUTIONS), help="default: both")
    add("--devices", nargs="+", type=positive, default=[8, cores()], help="default: 8, and as many as cores")
    add("--contenders", nargs="+", choices=TITLES, default=list(TITLES), help="default: all")
    add("--baselines", nargs="*", metavar="STRATEGY", help="also time these baselines; with no name, all that fit")
    add("--steps", type=positive, help="steps in a run (default: the model's)")
    add("--peer-seconds", type=float, default=1.5, help="a peer's run ends once it has timed this long (default: 1.5)")
    add("--repeats", type=positive, default=1, help="runs of each contender (default: 1)")
    add("--chunk", type=positive, help="routed: ids for each owner in a round (default: fitted to the ids)")
    add("--max-rows", type=positive, help="caps each table (default: the model's cap)")
    add("--batch", type=positive, help="default: the model's; rounded up to divide by each number of devices")
    add("--json", type=Path, metavar="FILE", help="also writes every run and ratio there")
    add("--scratch", type=Path, default=REPOSITORY / "build", help="a folder with room for 2.2 GB of weights")
    return parser.parse_args()


def settings_of(options: argparse.Namespace) -> Settings:
    profile = Path(options.chip)
    return Settings(
        binary=options.binary.resolve(),
        chip=str(profile.resolve()) if profile.is_file() else options.chip,
        ids=list(dict.fromkeys(options.ids)),
        devices=list(dict.fromkeys(options.devices)),
        contenders=list(dict.fromkeys(options.contenders)),
        baselines=options.baselines,
        repeats=options.repeats,
        peer_seconds=options.peer_seconds,
        chunk=options.chunk,
    )


def resized(workload: Workload, options: argparse.Namespace) -> Workload:
    multiple = math.lcm(*options.devices)
    return replace(
        workload,
        batch=math.ceil((options.batch or workload.batch) / multiple) * multiple,
        steps=options.steps or workload.steps,
        max_rows=options.max_rows or workload.max_rows,
    )


def main() -> None:
    options = parse_options()
    settings = settings_of(options)
    measured: list[Results] = []
    print(report.preamble(options.repeats), flush=True)
    try:
        for name in dict.fromkeys(options.models):
            with tempfile.TemporaryDirectory(prefix="benchmark-", dir=options.scratch.resolve()) as scratch:
                measured.append(measure(resized(WORKLOADS[name], options), settings, Path(scratch)))
            print(f"\n{report.section(measured[-1])}", flush=True)
            if options.json:
                options.json.write_text(json.dumps(report.as_json(measured, options.chip), indent=2) + "\n")
    except (CommandError, OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    print(f"\n{report.summary(measured)}")
    if not all(results.losses_agree for results in measured):
        sys.exit(f"error: losses differ by more than {LOSS_TOLERANCE}, so the times cannot be compared")


if __name__ == "__main__":
    main()
