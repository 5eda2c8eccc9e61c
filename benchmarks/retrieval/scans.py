"""`top_k` beside FAISS's flat index, and how memory and a sampled step grow with the rows."""

import json
import statistics
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import faiss
import numpy as np
from safetensors.numpy import load_file, save_file

from benchmarks.contenders import report_of

ROWS, DIM, QUERIES, K = 1_000_000, 64, 1024, 100
BATCHES = 3  # Of a timed run, which gives their median.


@dataclass(frozen=True)
class Bench:
    binary: Path
    folder: Path
    devices: list[int]
    repeats: int

    def run(self, *words: object) -> dict[str, Any]:
        return report_of(self.binary, *words, "--json")

    def model(self, rows: int, **node: object) -> Path:
        """A softmax picks `item` for the row of `last`, and `top_k` takes its queries as they are given."""
        model: dict[str, Any] = {"format": 1, "batch": QUERIES, "tables": {"items": {"rows": rows, "dim": DIM}}}
        if node["op"] == "top_k":
            model["inputs"] = {"queries": {"dtype": "float32", "shape": ["batch", DIM]}}
            model |= {"nodes": [{"name": "best", "inputs": ["queries"], "table": "items", **node}]}
            model |= {"outputs": ["best:0", "best:1"]}
        else:
            model["inputs"] = {name: {"dtype": "int32", "shape": ["batch"]} for name in ("last", "item")}
            model["nodes"] = [
                {"name": "queries", "op": "embedding", "inputs": ["last"], "table": "items"},
                {"name": "loss", "inputs": ["queries", "item"], "table": "items", **node},
            ]
            model |= {"loss": "loss", "optimizer": {"type": "adam", "learning_rate": 0.001}}
        path = self.folder / f"model{rows}.json"
        path.write_text(json.dumps(model))
        return path


def beside_a_peer(title: str, theirs: list[float], ours: dict[int, list[float]], decimals: int) -> str:
    """The peer's median seconds, and then ours for each number of devices."""
    peer = statistics.median(theirs)
    lines = [f"{title}: {peer:.{decimals}f} s."]
    for devices, seconds in ours.items():
        own = statistics.median(seconds)
        lines.append(f"  cpu:{devices}: {own:.{decimals}f} s, {peer / own:.2f}x as fast")
    return "\n".join(lines)


def top_k(bench: Bench) -> str:
    random = np.random.default_rng(0)
    rows, queries = (random.standard_normal((count, DIM), np.float32) for count in (ROWS, QUERIES))
    weights, data, output = (bench.folder / f"{name}.safetensors" for name in ("weights", "data", "output"))
    save_file({"items": rows}, weights)
    save_file({"queries": np.tile(queries, (BATCHES, 1))}, data)
    index = faiss.IndexFlatIP(DIM)
    index.add(rows)
    line = ("predict", bench.model(ROWS, op="top_k", k=K), "--init", weights, "--data", data, "-o", output)
    theirs: list[float] = []
    ours: dict[int, list[float]] = {devices: [] for devices in bench.devices}
    for _ in range(bench.repeats):
        for _ in range(BATCHES):
            start = time.perf_counter()
            scores, _ = index.search(queries, K)
            theirs.append(time.perf_counter() - start)
        for devices, seconds in ours.items():
            seconds.append(bench.run(*line, "--cluster", f"cpu:{devices}")["batch_seconds"])
            np.testing.assert_allclose(load_file(output)["best:0"][:QUERIES], scores, rtol=1e-5)
    title = f"The top {K} of {ROWS:,} rows for {QUERIES:,} queries (run). FAISS's flat index"
    return beside_a_peer(title, theirs, ours, decimals=3)


def memory(bench: Bench) -> str:
    lines = [f"Temporaries of a device at {ROWS // 10:,} and at {ROWS:,} rows (only compiled)."]
    for program, node in (("predict", {"op": "top_k", "k": K}), ("train", {"op": "catalog_softmax"})):
        for devices in bench.devices:
            small, large = (
                bench.run("check", bench.model(rows, **node), "--cluster", f"cpu:{devices}")["programs"][program]
                for rows in (ROWS // 10, ROWS)
            )
            before, after = small["temporary_bytes"] / 2**20, large["temporary_bytes"] / 2**20
            lines.append(f"  {node['op']} on cpu:{devices}: {before:.1f} and {after:.1f} MiB, {after / before:.2f}x")
    return "\n".join(lines)


def sampled(bench: Bench) -> str:
    lines = [f"A step with 1,024 sampled negatives at {ROWS // 5:,} and at {2 * ROWS:,} rows (run)."]
    models = [bench.model(rows, op="catalog_softmax", samples=1024) for rows in (ROWS // 5, 2 * ROWS)]
    for devices in bench.devices:
        flags = ("--cluster", f"cpu:{devices}", "--memory", "8GiB", "--steps", 200)
        turns = [[bench.run("train", model, *flags)["step_seconds"] for model in models] for _ in range(bench.repeats)]
        before, after = np.median(turns, 0) * 1e3
        lines.append(f"  cpu:{devices}: {before:.2f} and {after:.2f} ms, {after / before:.2f}x")
    return "\n".join(lines)
