"""Times a training step of DLRM on Criteo Kaggle on CPU devices: Shardwright beside two JAX programs.

All three have the same layers, optimizer, initial weights and batches, and time the same span: from a batch's arrays
on the host to the finished step. They take turns, so that a change in the machine's load falls on each. The exit status
is 1 if a run fails or the losses disagree; a missed target is only reported.
"""

import argparse
import os
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from safetensors.numpy import save_file

from benchmarks import report
from benchmarks.contenders import REPOSITORY, CommandError, Peer, Run, Shardwright
from benchmarks.workload import DEVICES, ID_DISTRIBUTIONS, Dlrm, make_samples, write_with_fewer_rows

MODEL = REPOSITORY / "configs/models/dlrm_criteo_kaggle.json"
# Its steps take seconds, and differ little.
GSPMD_STEPS = 5


@dataclass(frozen=True)
class Compiled:
    """The model at one size."""

    model: Path
    shardwright: Shardwright

    @staticmethod
    def make(binary: Path, row_divisor: int, folder: Path) -> "Compiled":
        folder.mkdir()
        model = folder / "dlrm.json"
        write_with_fewer_rows(MODEL, model, row_divisor)
        return Compiled(model, Shardwright.compile(binary, model, folder / "compiled"))

    def write_data(self, distribution: str, steps: int) -> Path:
        path = self.model.with_name(f"{distribution}.safetensors")
        save_file(make_samples(Dlrm.read(self.model), distribution, steps), path)
        return path


def timed(name: str, contender: Shardwright | Peer, data: Path, steps: int) -> Run:
    run = contender.train(data, steps)
    print(f"{name}: {run.step_seconds * 1e3:.1f} ms", file=sys.stderr)
    return run


def compare(full: Compiled, tenth: Compiled, weights: Path, distribution: str, options: argparse.Namespace) -> bool:
    """Prints the figures for one distribution of ids, and returns whether the losses agree."""
    steps = options.steps
    data = full.write_data(distribution, steps)
    routed = {chunk: Peer(full.model, weights, ("routed", f"--chunk={chunk}")) for chunk in options.chunks}
    chunk = min(routed, key=lambda size: timed(f"trying chunk {size}", routed[size], data, steps).step_seconds)
    contenders: dict[str, tuple[Shardwright | Peer, Path]] = {
        report.SHARDWRIGHT: (full.shardwright, data),
        report.GSPMD: (Peer(full.model, weights, ("gspmd",)), data),
        report.ROUTED: (routed[chunk], data),
        report.TENTH: (tenth.shardwright, tenth.write_data(distribution, steps)),
    }
    runs: dict[str, list[Run]] = {name: [] for name in contenders}
    for _ in range(options.repeats):
        for name, (contender, samples) in contenders.items():
            runs[name].append(
                timed(name, contender, samples, min(steps, GSPMD_STEPS) if name == report.GSPMD else steps)
            )

    model = Dlrm.read(full.model)
    difference = report.largest_loss_difference(runs)
    agree = difference <= report.LOSS_TOLERANCE
    print(f"\nDLRM on Criteo Kaggle: {sum(model.rows):,} rows, batch {model.batch:,}, {distribution} ids")
    print(f"Run on {DEVICES} CPU devices that share {len(os.sched_getaffinity(0))} cores, not on an accelerator.")
    print(f"Medians of {options.repeats} runs of {steps} steps (gspmd: {GSPMD_STEPS}).")
    print(f"routed has its best chunk, {chunk}.\n")
    print(report.format_times(runs))
    print(f"\n  losses {'agree' if agree else 'DISAGREE'}: the largest difference is {difference:.1e}", flush=True)
    return agree


def positive(text: str) -> int:
    value = int(text)
    if value < 1:
        raise ValueError(text)
    return value


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add = parser.add_argument
    add("--binary", type=Path, default=REPOSITORY / "build/bin/shardwright", help="the program to time")
    add("--ids", nargs="+", choices=ID_DISTRIBUTIONS, default=["skewed"], help="distributions of ids")
    add("--steps", type=positive, default=20, help="steps in a run")
    add("--repeats", type=positive, default=3, help="runs of each contender")
    add("--chunks", nargs="+", type=positive, default=[256, 512, 768, 1024, 2048], help="chunk sizes to try for routed")
    add("--row-divisor", type=positive, default=1, help="shrinks every table, for a quick trial")
    add("--scratch", type=Path, default=REPOSITORY / "build", help="a folder with room for 4.4 GB of weights and slots")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    try:
        with tempfile.TemporaryDirectory(prefix="benchmark-", dir=options.scratch.resolve()) as scratch:
            binary = options.binary.resolve()
            full = Compiled.make(binary, options.row_divisor, Path(scratch, "full"))
            tenth = Compiled.make(binary, options.row_divisor * 10, Path(scratch, "tenth"))
            weights = Path(scratch, "weights.safetensors")
            full.shardwright.save_initial_weights(weights)
            agreed = [compare(full, tenth, weights, distribution, options) for distribution in options.ids]
    except (CommandError, OSError) as error:
        sys.exit(f"error: {error}")
    if not all(agreed):
        sys.exit(f"error: losses differ by more than {report.LOSS_TOLERANCE}, so the times cannot be compared")


if __name__ == "__main__":
    main()
