"""The three measurements. Each returns its report."""

import math
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import numpy as np

from benchmarks.contenders import report_of
from benchmarks.serving.servers import PeerOptions, Running, ours, peer
from benchmarks.serving.setting import Load, Setting

MIB = 2**20


def warm_load(setting: Setting, server: Running, clients: int, seconds: int) -> Load:
    setting.load(server.address, clients, 1)
    load = setting.load(server.address, clients, seconds)
    if load.errors:
        raise RuntimeError(f"{load.errors} of {load.requests} requests failed")
    return load


def best_peer_options(setting: Setting) -> PeerOptions:
    cores = len(os.sched_getaffinity(0))
    processes = sorted({(0, 1), (0, cores), (1, 1), (1, cores), (cores, 1)})
    rates = {}
    for options in (PeerOptions(workers, joined, threads) for workers, threads in processes for joined in (0, 4, 16)):
        with peer(setting, options) as server:
            rates[options] = warm_load(setting, server, setting.clients, math.ceil(setting.seconds / 2)).rate
        print(f"MLServer with {options}: {rates[options]:.0f} requests a second", file=sys.stderr)
    return max(rates, key=lambda options: rates[options])


def throughput(setting: Setting) -> str:
    options = best_peer_options(setting)
    with ours(setting) as own, peer(setting, options) as other:
        np.testing.assert_allclose(setting.first_scores(own.address), setting.first_scores(other.address), atol=1e-5)
        turns = [
            [warm_load(setting, server, setting.clients, setting.seconds) for server in (own, other)]
            for _ in range(setting.repeats)
        ]
        rows_of_a_batch = own.metric("batch_rows_sum") / own.metric("batch_rows_count")
    rates, tails = ([median(map(of, loads)) for loads in zip(*turns, strict=True)] for of in (rate_of, tail_of))
    return "\n".join(
        [
            f"{setting.clients} clients, {setting.candidates} candidates a request, as JSON:",
            f"  serve:    {rates[0]:.0f} requests a second, 99th percentile {tails[0] * 1e3:.1f} ms"
            f" ({rows_of_a_batch:.0f} rows in a batch)",
            f"  MLServer: {rates[1]:.0f} requests a second, 99th percentile {tails[1] * 1e3:.1f} ms ({options})",
            f"  ratio:    {rates[0] / rates[1]:.2f} times the requests (target: at least 2),"
            f" {tails[0] / tails[1]:.2f} times the 99th percentile (target: below 1)",
        ]
    )


def rate_of(load: Load) -> float:
    return load.rate


def tail_of(load: Load) -> float:
    return load.p99_seconds


def latency(setting: Setting) -> str:
    """The prediction itself is `predict`'s, with a program for exactly that many rows."""
    files = ["--init", setting.weights, "--data", setting.samples, "-o", setting.folder / "scores.safetensors"]
    command = ["predict", setting.exported / "model.json", "--cluster", "cpu:1", "--batch", setting.candidates, *files]
    bare, loads = [], []
    with ours(setting) as server:
        for _ in range(setting.repeats):
            bare.append(float(report_of(setting.binary, *command, "--json")["batch_seconds"]))
            loads.append(warm_load(setting, server, 1, setting.seconds))
    whole = median(load.median_seconds for load in loads)
    return "\n".join(
        [
            f"One client, {setting.candidates} candidates a request, as JSON:",
            f"  a request:      {whole * 1e3:.2f} ms, 99th percentile {median(map(tail_of, loads)) * 1e3:.2f} ms",
            f"  the prediction: {median(bare) * 1e3:.2f} ms",
            f"  difference:     {(whole - median(bare)) * 1e3:.2f} ms (target: at most 1)",
        ]
    )


def soak(setting: Setting) -> str:
    """It exports again as soon as the server has moved on, and has had a moment to free the old version."""
    with ours(setting) as server, ThreadPoolExecutor(1) as pool:
        expected, start = setting.first_scores(server.address), time.monotonic()
        loading = pool.submit(setting.load, server.address, setting.clients, math.ceil(setting.minutes * 60))
        resident = []
        while not loading.done():
            version = server.metric("model_version")
            setting.export()
            while server.metric("model_version") == version and not server.metric("refused_reloads_total"):
                time.sleep(0.5)
            time.sleep(2)
            np.testing.assert_allclose(setting.first_scores(server.address), expected, atol=1e-5)
            resident.append(server.resident_bytes() / MIB)
            print(f"after {time.monotonic() - start:.0f} s: {resident[-1]:.0f} MiB", file=sys.stderr)
        reloads, refused = server.metric("reloads_total"), server.metric("refused_reloads_total")
    load = loading.result()
    quarters = [median(part) for part in np.array_split(resident, min(4, len(resident)))]
    return "\n".join(
        [
            f"{setting.minutes:g} minutes of {setting.clients} clients, with {reloads:.0f} reloads:",
            f"  {load.requests:,} requests, 99th percentile {load.p99_seconds * 1e3:.1f} ms",
            f"  {load.errors} errors and {refused:.0f} refused reloads (target: none)",
            f"  resident MiB after a reload, by quarter: {', '.join(f'{each:.0f}' for each in quarters)}"
            " (target: no growth)",
        ]
    )
