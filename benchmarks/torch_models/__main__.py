"""A training step of imported PyTorch models, beside the same modules in PyTorch, eager and compiled."""

import argparse
import gc
import itertools
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Sequence

import torch

import shardwright as sw
from benchmarks.limits import cores
from benchmarks.planning.markdown import milliseconds, table
from benchmarks.torch_models.case import Batch, Case, Sizes
from benchmarks.torch_models.zoo import CASES

MODELS = [
    *("deepctr.DeepFM", "deepctr.DCN", "deepctr.AutoInt", "deepctr.DIN", "deepctr.MMOE"),
    *("rechub.ranking.WideDeep", "rechub.multi_task.ESMM", "rechub.matching.DSSM"),
    *("torchrec.DLRM", "torchrec.DLRM_DCN"),
]
SIZES = Sizes(batch=2048, rows=1_000_000, dim=16, fields=26, dense=13, length=20, hidden=None, init_std=0.01)
OPTIMIZERS = {"adagrad": torch.optim.Adagrad, "sgd": torch.optim.SGD}
BATCHES, ROUNDS, STEPS = 8, 3, 6
RATE = 1e-4

Step = Callable[[Batch], object]


def pytorch_step(case: Case, forward: Callable[..., object], optimizer: torch.optim.Optimizer) -> Step:
    def step(batch: Batch) -> float:
        optimizer.zero_grad()
        loss = case.loss(forward(**batch[0]), batch[1])
        loss.backward()
        optimizer.step()
        return float(loss.detach())

    return step


def step_seconds(steps: dict[str, Step], batches: Sequence[Batch]) -> dict[str, float]:
    """The contenders take turns. Each turn starts with steps that are not timed."""
    times: dict[str, list[float]] = {name: [] for name in steps}
    endless = itertools.cycle(batches)
    for _, (name, step) in itertools.product(range(ROUNDS), steps.items()):
        for number in range(-2, STEPS):
            batch, start = next(endless), time.perf_counter()
            step(batch)
            times[name] += [time.perf_counter() - start] * (number >= 0)
    return {name: statistics.median(own) for name, own in times.items()}


def measure(name: str, options: argparse.Namespace) -> tuple[float, dict[str, float]]:
    """The time to import and plan, and that of each contender's step."""
    case = CASES[name](SIZES)
    tables = [own for own in case.module.modules() if isinstance(own, torch.nn.Embedding | torch.nn.EmbeddingBag)]
    for module in tables:
        module.sparse = True
    optimizer = OPTIMIZERS[options.optimizer](case.module.parameters(), lr=RATE)
    batches = [case.batch(seed) for seed in range(BATCHES)]

    start = time.perf_counter()
    imported = sw.from_torch(case.module, batches[0][0], loss=case.loss, label=batches[0][1], optimizer=optimizer)
    compiled = sw.compile(imported.model, options.cluster)
    importing = time.perf_counter() - start

    with sw.Session(compiled, init=imported.weights) as session:
        steps: dict[str, Step] = {"ours": lambda batch: session.train(batch[0] | {"label": batch[1]})}
        steps["eager"] = pytorch_step(case, case.module, optimizer)
        if not options.eager_only:
            # Its backward pass fails on sparse gradients, so the lookups stay outside what is compiled.
            for module in tables:
                module.forward = torch.compiler.disable(module.forward)
            torch.compiler.reset()
            steps["compiled"] = pytorch_step(case, torch.compile(case.module), optimizer)
        return importing, step_seconds(steps, batches)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=CASES, default=MODELS, metavar="NAME")
    parser.add_argument("--optimizer", choices=OPTIMIZERS, default="adagrad")
    parser.add_argument("--cluster", default=f"cpu:{cores()}")
    parser.add_argument("--eager-only", action="store_true", help="leave out torch.compile, which takes minutes")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(cores())

    rows, ratios = [], []
    for name in options.models:
        importing, seconds = measure(name, options)
        gc.collect()
        ours = seconds.pop("ours")
        ratios.append(min(seconds.values()) / ours)
        times = [milliseconds(own) for own in (ours, *seconds.values())]
        rows.append([name, f"{importing:.1f} s", *times, f"{ratios[-1]:.2f}"])
        print(*rows[-1], sep="  ", file=sys.stderr)
    peers = ["eager"] if options.eager_only else ["eager", "`torch.compile`"]
    print(f"Run on {cores()} cores, with {options.optimizer} on sparse gradients.\n")
    print(table(["model", "import and plan", "our step", *peers, "the faster of those over ours"], rows))
    print(f"\nThe geometric mean is {statistics.geometric_mean(ratios):.2f}.")


if __name__ == "__main__":
    main()
