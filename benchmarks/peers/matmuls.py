"""Times the matmuls of a program alone, on one thread, each in the faster of MKL and OpenBLAS.

PyTorch brings MKL, and NumPy brings OpenBLAS. The operands are read where they lie, as a step would find them.
"""

import json
import math
import re
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

REPEATS = 5
DOT = re.compile(
    r"lhs_batching_dimensions = \[(.*?)\].*lhs_contracting_dimensions = \[(.*?)\], "
    r"rhs_contracting_dimensions = \[(.*?)\].*: \(tensor<(\S*)xf32>, tensor<(\S*)xf32>\)"
)


class Matmul(NamedTuple):
    pairs: int
    rows: int
    depth: int
    columns: int
    left_is_transposed: bool
    right_is_transposed: bool


def matmuls_of(stablehlo: str) -> Iterator[Matmul]:
    for found in DOT.finditer(stablehlo):
        batch, left_inner, right_inner, left, right = ([*map(int, re.findall(r"\d+", part))] for part in found.groups())
        pairs, depth = (math.prod(left[axis] for axis in axes) for axes in (batch, left_inner))
        rows, columns = (math.prod(shape) // pairs // depth for shape in (left, right))
        yield Matmul(pairs, rows, depth, columns, len(left) - 1 not in left_inner, len(right) - 1 in right_inner)


def matrices(pairs: int, rows: int, columns: int, is_transposed: bool) -> NDArray[Any]:
    stored = np.full((pairs, columns, rows) if is_transposed else (pairs, rows, columns), 0.5, np.float32)
    turned = stored.swapaxes(1, 2) if is_transposed else stored
    return turned[0] if pairs == 1 else turned


def least_seconds(call: Callable[[], object]) -> float:
    times = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def seconds_of(each: Matmul) -> float:
    left = matrices(each.pairs, each.rows, each.depth, each.left_is_transposed)
    right = matrices(each.pairs, each.depth, each.columns, each.right_is_transposed)
    result = matrices(each.pairs, each.rows, each.columns, False)
    in_mkl = partial(torch.matmul, torch.from_numpy(left), torch.from_numpy(right), out=torch.from_numpy(result))
    return min(least_seconds(in_mkl), least_seconds(partial(np.matmul, left, right, out=result)))


if __name__ == "__main__":
    counts = Counter(matmuls_of(Path(sys.argv[1]).read_text()))
    print(json.dumps({"thread_seconds": sum(count * seconds_of(each) for each, count in counts.items())}))
