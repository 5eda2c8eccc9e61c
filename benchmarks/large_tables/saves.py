"""The size of a delta, how long a save holds training up, and a model far larger than this machine."""

import shutil
import statistics
from pathlib import Path

from benchmarks.contenders import report_of
from benchmarks.large_tables.runs import BAG, BATCH, Bench, bags, cached, compared_models, keyed, with_large_tables
from benchmarks.planning.markdown import Section, gibibytes, paragraph, ratio, table, verdict
from benchmarks.reading import run
from benchmarks.workload import write_samples

ROWS, DIM = 100 * BATCH * BAG, 32
"""A step of uniform ids changes 1% of these rows."""
FILLING_STEPS = 400
KINDS = {"on the devices": lambda own: own, "in host memory": cached, "keyed": keyed}


def deltas(bench: Bench) -> Section:
    model, saves, rows = bags(ROWS, DIM), bench.scratch / "saves", []
    data = write_samples(bench.write("fixed", model), "uniform", FILLING_STEPS + 1)
    for kind, change in KINDS.items():
        folder, _ = bench.compile("saving", with_large_tables(model, change))
        bench.train(folder, "--data", data, "--save", saves, "--save-every", FILLING_STEPS, "--deltas", 1)
        chain = report_of(bench.binary, "checkpoint", "inspect", saves, "--json")["chain"]
        whole, delta = (link["bytes"] for link in chain)
        rows.append([kind, gibibytes(whole), f"{delta / whole:.2%}", verdict("2%", delta <= 0.02 * whole)])
        shutil.rmtree(saves)
    method = (
        f"Run on 8 CPU devices, with a table of {ROWS:,} rows of which each step changes 1%. The whole checkpoint is "
        f"of step {FILLING_STEPS}, and the delta of the next."
    )
    return Section("Deltas", [paragraph(method), table(["table", "whole", "a delta", "target"], rows)])


def _pause(bench: Bench, folder: Path, data: Path, step: int) -> tuple[float, float, float]:
    """The share of a save at that step for which training waits, that wait, and the save's time."""
    saves = bench.scratch / "saves"
    report = bench.train(folder, "--data", data, "--save", saves, "--steps", 2 * step - 1, "--save-every", step)
    shutil.rmtree(saves)
    wait, whole = report["save_wait_seconds"], report["background_save_seconds"]
    return wait / whole, wait, whole


def pauses(bench: Bench) -> Section:
    (kaggle_title, kaggle), _ = compared_models(bench.scratch).items()
    cases = [(kaggle_title, kaggle, "skewed", 80), ("Bags of 16", bags(ROWS, DIM), "uniform", FILLING_STEPS)]
    rows = []
    for title, model, ids, step in cases:
        data = write_samples(bench.write("fixed", model), ids, step)
        for kind, change in KINDS.items():
            folder, _ = bench.compile("saving", with_large_tables(model, change))
            share, wait, whole = statistics.median_low(_pause(bench, folder, data, step) for _ in range(bench.repeats))
            rows.append([title, kind, f"{whole:.2f} s", f"{wait:.2f} s", f"{share:.0%}", verdict("25%", share <= 0.25)])
    method = (
        "Run on 8 CPU devices. The wait includes copying rows that are about to change. The bags are the worst case: "
        "every row changes several times while it is saved."
    )
    header = ["model", "tables", "a save", "training waits", "share", "target"]
    return Section("Saves in the background", [paragraph(method), table(header, rows)])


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
