"""What a cache and an index of keys add to a step."""

import json
import statistics
from functools import partial
from itertools import pairwise, product
from pathlib import Path

from benchmarks.contenders import TORCHREC, Peer, write_initial_weights, write_stats
from benchmarks.large_tables.runs import LARGE_ROWS, Bench, bags, cached, compared_models, keyed, with_large_tables
from benchmarks.model import Json
from benchmarks.planning.markdown import Section, milliseconds, paragraph, ratio, table, verdict
from benchmarks.workload import ID_DISTRIBUTIONS, write_samples

STEPS = 300
PEER_STEPS, PEER_SECONDS = 24, 15


def _step(bench: Bench, folder: Path, data: Path) -> float:
    return float(bench.train(folder, "--data", data)["step_seconds"])


def _warm_hit_rate(bench: Bench, folder: Path, data: Path) -> float:
    """That of the second half of a run."""
    half, whole = (bench.train(folder, "--data", data, "--steps", steps)["cache"] for steps in (STEPS // 2, STEPS))
    hits, misses = (sum(whole[name][key] - half[name][key] for name in whole) for key in ("hits", "misses"))
    return float(hits / (hits + misses))


def caches(bench: Bench) -> Section:
    rows = []
    for (title, model), ids in product(compared_models(bench.scratch).items(), ID_DISTRIBUTIONS):
        path = bench.write("whole", model)
        data = write_samples(path, ids, STEPS)
        stats = ("--stats", write_stats(bench.binary, path, data))
        whole, _ = bench.compile("whole", model, *stats)
        on_host, plan = bench.compile("cached", with_large_tables(model, cached), *stats)
        took = bench.in_turns({each.name: partial(_step, bench, each, data) for each in (whole, on_host)})
        slower, most = took["cached"] / took["whole"], 1.15 if ids == "skewed" else 1.6
        predicted = statistics.mean(each["hit_rate"] for each in plan["predicted"]["cache"].values())
        measured = _warm_hit_rate(bench, on_host, data)
        rows.append(
            [
                *(title, ids, milliseconds(took["whole"]), milliseconds(took["cached"])),
                *(ratio(slower), verdict(f"{most}×", slower <= most), f"{predicted:.1%}", f"{measured:.1%}"),
                verdict("5 points", abs(predicted - measured) <= 0.05),
            ]
        )
    header = ["model", "ids", "on the devices", "with caches", "ratio", "target", "hits, predicted", "run", "target"]
    method = f"Run on 8 CPU devices for {STEPS} steps. Tables of {LARGE_ROWS:,} rows or more have a cache of 5%."
    return Section("Tables in host memory", [paragraph(method), table(header, rows)])


def _managed_collisions(bench: Bench, model: Path, data: Path) -> list[float]:
    """TorchRec's step where new ids get rows in every step, as ours do, and where they do in every eighth."""
    peer = Peer(TORCHREC, 1, model, write_initial_weights(bench.binary, model))
    flags = ("--keyed-from", LARGE_ROWS, "--eviction-interval")
    return [peer.train([data], PEER_STEPS, PEER_SECONDS, *flags, every)[0].step_seconds for every in (1, 8)]


def keys(bench: Bench) -> Section:
    rows = []
    for (title, model), ids in product(compared_models(bench.scratch).items(), ID_DISTRIBUTIONS):
        fixed, _ = bench.compile("fixed", model)
        with_keys, _ = bench.compile("keyed", with_large_tables(model, keyed))
        data = write_samples(fixed.with_suffix(".json"), ids, STEPS)
        took = bench.in_turns({each.name: partial(_step, bench, each, data) for each in (fixed, with_keys)})
        always, seldom = _managed_collisions(bench, fixed.with_suffix(".json"), data)
        slower, faster = took["keyed"] / took["fixed"], always / took["keyed"]
        rows.append(
            [
                *(title, ids, milliseconds(took["fixed"]), milliseconds(took["keyed"])),
                *(ratio(slower), verdict("1.2×", slower <= 1.2), milliseconds(always), milliseconds(seldom)),
                *(ratio(faster), verdict("2×", faster >= 2)),
            ]
        )
    header = ["model", "ids", "fixed", "keyed", "ratio", "target", "TorchRec", "between evictions", "ours is", "target"]
    method = (
        f"Run on 8 CPU devices for {STEPS} steps, from empty tables. Tables of {LARGE_ROWS:,} rows or more are keyed. "
        "TorchRec runs in one process. The ratio is to its step where new ids get rows at once, as ours do. "
        "Beside it is its step between evictions, in which no new id gets a row."
    )
    return Section("Keyed tables", [paragraph(method), table(header, rows)])


def _step_times(bench: Bench, model: Json) -> tuple[list[float], int]:
    """Of each step but the first few, and the keys at the end."""
    folder, _ = bench.compile("growing", with_large_tables(model, keyed))
    data, log = write_samples(bench.write("fixed", model), "uniform", 2 * STEPS), bench.scratch / "steps.jsonl"
    log.unlink(missing_ok=True)
    report = bench.train(folder, "--data", data, "--metrics", log)
    ends = [line["seconds"] for line in map(json.loads, log.read_text().splitlines()) if "seconds" in line]
    return [end - start for start, end in pairwise(ends[2:])], report["keys"]["items"]["live"]


def growth(bench: Bench) -> Section:
    rows, steps = [], []
    for capacity in (1_000_000, 10_000_000):
        runs = [_step_times(bench, bags(capacity, 32)) for _ in range(bench.repeats)]
        steps.append(statistics.median(statistics.median(own[-STEPS // 3 :]) for own, _ in runs))
        pause = statistics.median(max(own) / statistics.median(own) for own, _ in runs)
        cells = [f"{runs[0][1]:,}", milliseconds(steps[-1]), ratio(steps[-1] / steps[0])]
        rows.append([*cells, verdict("1.3×", steps[-1] <= 1.3 * steps[0]), ratio(pause), verdict("3×", pause <= 3)])
    header = ["keys at the end", "a last step", "ratio", "target", "longest step, to the median", "target"]
    method = f"Run on 8 CPU devices for {2 * STEPS} steps of uniform keys, in bags of 16 with rows of 32."
    return Section("Ten times the keys", [paragraph(method), table(header, rows)])
