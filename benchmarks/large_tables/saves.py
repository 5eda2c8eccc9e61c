"""The size of a delta, how long a save holds training up, and a model far larger than this machine."""

import shutil
from pathlib import Path

from benchmarks.contenders import report_of
from benchmarks.large_tables.runs import BAG, BATCH, Bench, bags, cached, keyed, with_large_tables
from benchmarks.planning.markdown import Section, gibibytes, paragraph, ratio, table, verdict
from benchmarks.reading import run
from benchmarks.workload import write_samples

ROWS, DIM = 100 * BATCH * BAG, 32
"""A step of uniform ids changes 1% of these rows."""
FILLING_STEPS = 400
KINDS = {"on the devices": lambda own: own, "in host memory": cached, "keyed": keyed}


def deltas_and_pauses(bench: Bench) -> Section:
    model, saves, rows = bags(ROWS, DIM), bench.scratch / "saves", []
    data = write_samples(bench.write("fixed", model), "uniform", FILLING_STEPS + 1)
    for kind, change in KINDS.items():
        folder, _ = bench.compile("saving", with_large_tables(model, change))
        shares = []
        for _ in range(bench.repeats):
            shutil.rmtree(saves, ignore_errors=True)
            flags = ("--steps", 2 * FILLING_STEPS - 1, "--save-every", FILLING_STEPS, "--deltas", 1)
            report = bench.train(folder, "--data", data, "--save", saves, *flags)
            shares.append((report["save_wait_seconds"] / report["background_save_seconds"], report))
        share, report = sorted(shares, key=lambda each: each[0])[len(shares) // 2]
        shutil.rmtree(saves)
        bench.train(folder, "--data", data, "--save", saves, "--save-every", FILLING_STEPS, "--deltas", 1)
        whole, delta = (link["bytes"] for link in report_of(bench.binary, "checkpoint", "inspect", saves, "--json")["chain"])
        rows.append(
            [
                *(kind, gibibytes(whole), f"{delta / whole:.2%}", verdict("2%", delta <= 0.02 * whole)),
                *(f"{report['background_save_seconds']:.2f} s", f"{report['save_wait_seconds']:.2f} s", f"{share:.0%}"),
                verdict("25%", share <= 0.25),
            ]
        )
    header = ["table", "whole", "a delta", "target", "a save", "training waits", "share", "target"]
    method = (
        f"Run on 8 CPU devices, with a table of {ROWS:,} rows of which each step changes 1%. The whole checkpoint is "
        f"of step {FILLING_STEPS}, and the delta of the next. The wait includes copying rows that are about to change."
    )
    return Section("Deltas, and saves in the background", [paragraph(method), table(header, rows)])


def terabytes(bench: Bench) -> Section:
    dim, touched_bytes = 64, 8e9
    model = bags(4_000_000_000, dim)
    path, saves = bench.write("huge", model), bench.scratch / "huge"
    steps = round(touched_bytes / (8 * dim * BATCH * BAG)) + 1
    data = write_samples(path, "uniform", steps + 2)

    def train(cluster: str, count: int, *flags: str | Path) -> tuple[dict[str, float], float]:
        common = ("--cluster", cluster, "--host-memory", "4TB", "--data", data, "--steps", str(count))
        report, mebibytes = run(bench.binary, "train", path, *common, *flags)
        return report, mebibytes * 2**20

    _, at_rest = train("cpu:8", 0)
    first, peak = train("cpu:8", steps, "--save", saves)
    rows = report_of(bench.binary, "checkpoint", "inspect", saves, "--json")["tensors"]["items"]["rows_by_key"]
    resumed, resumed_peak = train("cpu:3", steps + 2, "--save", saves, "--resume")
    shutil.rmtree(saves)
    touched = rows * 8 * dim
    most = (max(peak, resumed_peak) - at_rest) / touched
    text = (
        f"A table of 4 billion rows with {8 * dim} bytes of state in each, 2 TB in all, ran {steps} steps on 8 CPU "
        f"devices and touched {touched / 1e9:.2f} GB. It was saved in {first['save_seconds']:.0f} s, loaded on 3 "
        f"devices in {resumed['load_seconds']:.0f} s, and ran {resumed['steps']} more. Beyond the "
        f"{gibibytes(round(at_rest))} of a run of no steps, memory peaked at {ratio(most)} the touched rows "
        f"({verdict('1.25×', most <= 1.25)})."
    )
    return Section("A model of 2 TB", [paragraph(text)])
