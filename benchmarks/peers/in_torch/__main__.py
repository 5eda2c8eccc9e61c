"""Trains a model with TorchRec, and prints each run's `losses`, `step_seconds` and `predict_seconds`.

The ranks meet through a file, and gloo connects them on the loopback interface alone.
"""

import argparse
import logging
import os
import tempfile
import warnings

import torch
import torch.distributed as dist

from benchmarks.model import Model
from benchmarks.peers import timing
from benchmarks.peers.arrays import Arrays, map_arrays
from benchmarks.peers.in_torch.collisions import ManagedCollisions
from benchmarks.peers.in_torch.sharded import Sharded

# The second step still rebuilds the buckets of the gradients' all-reduce.
WARM_UP_STEPS = 2


def mean_over_ranks(value: float) -> float:
    total = torch.tensor(value, dtype=torch.float64)
    dist.all_reduce(total)
    return float(total.item() / dist.get_world_size())


def run_rank(rank: int, options: argparse.Namespace, model: Model, folder: str) -> None:
    torch.set_flush_denormal(True)
    torch.set_num_threads(max(1, len(os.sched_getaffinity(0)) // options.devices))
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=options.devices)
    sharded = Sharded(model, map_arrays(options.weights))
    samples = model.batch // options.devices
    collisions = ManagedCollisions(model, options.keyed_from, options.eviction_interval)

    def step(batch: Arrays) -> float:
        return sharded.step(collisions.remap(batch))

    runs = []
    for data in options.data:
        batches = timing.read_batches(data, model.batch, options.steps, slice(rank * samples, (rank + 1) * samples))
        sharded.reset()
        dist.barrier()
        run = timing.time_steps(step, batches, options.seconds, WARM_UP_STEPS, mean_over_ranks)
        forward = timing.time_steps(sharded.forward, batches, options.seconds, WARM_UP_STEPS, mean_over_ranks)
        runs.append(run | {"predict_seconds": forward["step_seconds"]})
    if rank == 0:
        timing.print_runs(runs)
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers.in_torch", description=__doc__)
    parser.add_argument("--keyed-from", type=float, default=float("inf"), help="the rows of the least keyed table")
    parser.add_argument("--eviction-interval", type=int, default=1, help="the steps between its changes of rows")
    options, model = timing.parse_options(parser)
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(run_rank, (options, model, folder), options.devices, start_method="fork")


if __name__ == "__main__":
    main()
