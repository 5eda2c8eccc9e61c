"""Trains a model on one device with PyTorch alone, and prints each run's `losses` and `step_seconds`.

Tables of one width lie end to end, so that one call serves all their lookups. Their gradients are sparse.
"""

import argparse
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from benchmarks.model import Json, Lookup, Model
from benchmarks.peers import PLATFORM, timing
from benchmarks.peers.arrays import Arrays, map_arrays
from benchmarks.peers.in_torch.layers import Layers
from benchmarks.peers.subset import Adagrad, stacked_lookups

WARM_UP_STEPS = 2


class Stack:
    """Either summed bags, or one multi-field lookup."""

    def __init__(self, model: Model, lookups: list[Lookup], weights: Arrays) -> None:
        self._lookups = lookups
        self._adagrad = Adagrad.of(model)
        tables = {lookup.table: torch.tensor(weights[lookup.table], device=PLATFORM) for lookup in lookups}
        self._rows = torch.cat(list(tables.values())).requires_grad_()
        shape = (len(self._rows), 1) if self._adagrad.rowwise else self._rows.shape
        self._accumulator = torch.full(shape, self._adagrad.initial_accumulator, device=PLATFORM)

        first_rows = dict(zip(tables, accumulate(map(len, tables.values()), initial=0), strict=False))
        firsts = [first_rows[lookup.table] for lookup in lookups for _ in range(lookup.length)]
        self._entry_offsets = torch.tensor(firsts, dtype=torch.int32, device=PLATFORM)
        starts = np.cumsum([0, *np.tile([lookup.length for lookup in lookups], model.batch)[:-1]])
        self._bag_starts = torch.tensor(starts, dtype=torch.int32, device=PLATFORM)

    def host_ids(self, batch: Arrays) -> NDArray[Any]:
        return np.concatenate([batch[lookup.ids] for lookup in self._lookups], axis=1)

    def look_up(self, ids: Tensor, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        ids = ids + self._entry_offsets
        first = self._lookups[0]
        if first.weights and first.field_ids:
            in_field = batch[first.field_ids][:, None] == torch.arange(first.fields, device=PLATFORM)[:, None]
            shares = in_field * batch[first.weights][:, None]
            if first.combiner == "mean":
                shares = functional.normalize(shares, p=1, dim=2)
            return {first.name: torch.bmm(shares, functional.embedding(ids, self._rows, sparse=True))}
        if ids.shape[1] == len(self._lookups):
            pooled = functional.embedding(ids, self._rows, sparse=True)
        else:
            bags = functional.embedding_bag(ids.flatten(), self._rows, self._bag_starts, mode="sum", sparse=True)
            pooled = bags.view(len(ids), len(self._lookups), -1)
        return {lookup.name: bag for lookup, bag in zip(self._lookups, pooled.unbind(1), strict=True)}

    def update(self) -> None:
        """`torch.optim.Adagrad` has no row-wise form, and makes several more sparse tensors on the way."""
        summed, self._rows.grad = self._rows.grad.coalesce(), None
        rows, gradient = summed.indices()[0], summed.values()
        squares = gradient.square().mean(1, keepdim=True) if self._adagrad.rowwise else gradient.square()
        total = self._accumulator.index_select(0, rows).add_(squares)
        self._accumulator.index_copy_(0, rows, total)
        change = gradient.div_(total.sqrt_().add_(self._adagrad.epsilon))
        self._rows.detach().index_add_(0, rows, change, alpha=-self._adagrad.learning_rate)


def run(model: Model, weights: Arrays, batches: list[Arrays], seconds: float) -> Json:
    stacks = {name: Stack(model, lookups, weights) for name, lookups in stacked_lookups(model).items()}
    layers = Layers(model, weights).to(PLATFORM)
    layers.load_dense(weights)
    adagrad = Adagrad.of(model)
    optimizer = torch.optim.Adagrad(
        layers.dense, adagrad.learning_rate, eps=adagrad.epsilon, initial_accumulator_value=adagrad.initial_accumulator
    )
    others = [*model.dense_inputs, *(name for each in model.lookups for name in (each.weights, each.field_ids) if name)]

    def host_batch(batch: Arrays) -> Arrays:
        return {name: stack.host_ids(batch) for name, stack in stacks.items()} | {name: batch[name] for name in others}

    def step(batch: Arrays) -> float:
        sent = {name: torch.from_numpy(array).to(PLATFORM, non_blocking=True) for name, array in batch.items()}
        pooled = {key: bag for name, stack in stacks.items() for key, bag in stack.look_up(sent[name], sent).items()}
        loss = layers.loss(sent, lambda: pooled)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        for stack in stacks.values():
            stack.update()
        # It is read on the stream of the updates, and so waits for them.
        return float(loss.item())

    return timing.time_steps(step, [host_batch(batch) for batch in batches], seconds, WARM_UP_STEPS)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers.in_torch.plain", description=__doc__)
    options, model = timing.parse_options(parser)
    if options.devices != 1:
        parser.error(f"--devices is {options.devices}, and this peer runs on 1")
    weights = map_arrays(options.weights)
    timing.print_runs(
        [
            run(model, weights, timing.read_batches(data, model.batch, options.steps), options.seconds)
            for data in options.data
        ]
    )


if __name__ == "__main__":
    main()
