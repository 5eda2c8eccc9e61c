"""usage: python -m benchmarks.peers.in_torch.sasrec TRAIN.csv

Times an epoch of configs/models/sasrec.json as a PyTorch user would write it: with fused attention and a fused Adam,
and with scores only for the positions that have a target.
"""

import csv
import json
import sys
import time
from pathlib import Path

import torch
from torch.nn import functional

BATCH, LENGTH, DIM, HEADS, BLOCKS, DROPOUT = 256, 50, 64, 2, 2, 0.5
WARM_UP_STEPS = 2


class Sasrec:
    def __init__(self, items: int) -> None:
        self.items = torch.nn.Embedding(items + 1, DIM, padding_idx=0)
        self.positions = torch.nn.Embedding(LENGTH, DIM)
        for table in (self.items, self.positions):
            torch.nn.init.normal_(table.weight, std=0.02)
        self.norms = [torch.nn.LayerNorm(DIM) for _ in range(2 * BLOCKS + 2)]
        self.inner = [torch.nn.Linear(DIM, 3 * DIM, bias=False) for _ in range(BLOCKS)]
        self.outer = [torch.nn.Linear(DIM, DIM, bias=False) for _ in range(BLOCKS)]
        self.mlps = [
            torch.nn.Sequential(torch.nn.Linear(DIM, DIM), torch.nn.ReLU(), torch.nn.Linear(DIM, DIM))
            for _ in range(BLOCKS)
        ]
        self.all = torch.nn.ModuleList([self.items, self.positions, *self.norms, *self.inner, *self.outer, *self.mlps])

    def loss(self, history: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        x = functional.dropout(self.norms[-2](self.items(history) + self.positions.weight), DROPOUT)
        for block in range(BLOCKS):
            projected = self.inner[block](self.norms[2 * block](x))
            queries, keys, values = projected.view(len(x), LENGTH, 3, HEADS, -1).permute(2, 0, 3, 1, 4)
            attended = functional.scaled_dot_product_attention(queries, keys, values, is_causal=True)
            x = x + functional.dropout(self.outer[block](attended.transpose(1, 2).flatten(2)), DROPOUT)
            x = x + functional.dropout(self.mlps[block](self.norms[2 * block + 1](x)), DROPOUT)
        real = targets > 0
        return functional.cross_entropy(self.norms[-1](x[real]) @ self.items.weight[1:].T, targets[real] - 1)


def main(path: Path) -> None:
    numbers: dict[str, int] = {}

    def ids(cell: str) -> list[int]:
        own = [numbers.setdefault(item, len(numbers) + 1) for item in cell.split("|")[-LENGTH:]]
        return own + [0] * (LENGTH - len(own))

    with path.open(newline="") as file:
        data = torch.tensor([[ids(row["history"]), ids(row["next"])] for row in csv.DictReader(file)])
    model = Sasrec(len(numbers))
    optimizer = torch.optim.Adam(model.all.parameters(), 0.003, (0.9, 0.98), fused=True)
    batches = data[torch.randperm(len(data))].split(BATCH)
    for step, batch in enumerate(batches[:WARM_UP_STEPS] + batches):
        if step == WARM_UP_STEPS:
            start = time.perf_counter()
        optimizer.zero_grad()
        loss = model.loss(batch[:, 0], batch[:, 1])
        loss.backward()
        optimizer.step()
    print(json.dumps({"seconds": time.perf_counter() - start, "loss": loss.item()}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
