"""Times reading made-up rows in Criteo's format beside Arrow alone, and measures waiting and memory in training."""

import argparse
import json
import os
import random
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any

MODEL = "configs/models/criteo_raw.json"
DISTINCT_ROWS = 50_000


def draw_row(rng: random.Random) -> str:
    """A fifth of the counts are empty and some are negative. Ids are skewed, of 32 bits, and now and then missing."""
    counts = ["" if rng.random() < 0.2 else str(int(rng.paretovariate(0.6)) % 10**6 - 2) for _ in range(13)]
    ids = ["" if rng.random() < 0.05 else f"{int(rng.paretovariate(0.2)) * 0x9E3779B1 % 2**32:08x}" for _ in range(26)]
    return "\t".join([f"{rng.random() < 0.25:d}", *counts, *ids]) + "\n"


def run(*command: str | Path) -> tuple[Any, float]:
    """Its JSON, and its peak memory in MiB."""
    process = subprocess.Popen([*command, "--json"], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    assert process.stdout is not None
    report = json.load(process.stdout)
    _, _, usage = os.wait4(process.pid, 0)
    if not report["ok"]:
        raise SystemExit(report["error"]["message"])
    return report, usage.ru_maxrss / 1024


def report_speed(binary: Path, file: Path, rows: int, repeats: int) -> None:
    seconds: dict[str, list[float]] = {}
    for _ in range(repeats):
        for line in subprocess.check_output([binary, MODEL, file], text=True).splitlines():
            name, count, taken = line.split()
            if int(count) != rows:
                raise SystemExit(f"{name} read {count} of {rows} rows")
            seconds.setdefault(name, []).append(float(taken))
    speeds = {name: file.stat().st_size / 1e6 / statistics.median(runs) for name, runs in seconds.items()}
    ours = speeds.pop("batches")
    print(f"Text to batches: {ours:.0f} MB/s, the median of {repeats} runs on {rows:,} rows.")
    for name, speed in speeds.items():
        print(f"Arrow's {name} alone: {speed:.0f} MB/s, so ours is {ours / speed:.2f} of it (target: at least 0.5).")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, default=Path("build/bin"))
    parser.add_argument("--rows", type=int, default=100_000, help="of the smaller file")
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()

    rng = random.Random(0)
    text = "".join(draw_row(rng) for _ in range(DISTINCT_ROWS))
    copies = max(1, arguments.rows // DISTINCT_ROWS)
    with tempfile.TemporaryDirectory() as folder:
        files = {times: Path(folder, f"{times}.tsv") for times in (1, 10)}
        for times, file in files.items():
            with file.open("w") as out:
                out.writelines([text] * copies * times)
        report_speed(
            arguments.bin / "shardwright_read_benchmark", files[10], 10 * copies * DISTINCT_ROWS, arguments.repeats
        )

        print("\n| rows | `train` on 8 CPU devices waits for input | its peak memory | that of `stats` |")
        print("|---|---|---|---|")
        command = arguments.bin / "shardwright"
        for file in files.values():
            trained, memory = run(command, "train", MODEL, "--cluster", "cpu:8", "--data", file)
            _, stats_memory = run(command, "stats", MODEL, "--data", file)
            waiting = trained["input_wait_seconds"] / trained["seconds"]
            print(f"| {trained['samples']:,} | {waiting:.2%} | {memory:.0f} MiB | {stats_memory:.0f} MiB |")


if __name__ == "__main__":
    main()
