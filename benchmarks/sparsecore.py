"""Times the host's preparation of a batch for SparseCore, beside that of jax-tpu-embedding, which is also C++.

Both get the same ids, stacks, limits and cores, and take turns. The exit status is 1 if their buffers differ.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from benchmarks.contenders import REPOSITORY
from benchmarks.model import Model
from benchmarks.peers.tpu_embedding import Stack
from benchmarks.step_time import positive
from benchmarks.workload import EXAMPLES, ID_DISTRIBUTIONS, make_samples

PROGRAMS = REPOSITORY / "build/bin"
CASES = (("dlrm_criteo_kaggle", "v6e:2x4"), ("nvidia_tiny", "v6e:2x4"), ("mlperf_dlrm_dcnv2", "v5p:2x2x2"))
TIMINGS_OF_A_TURN = 4


def compile_for(name: str, cluster: str, folder: Path) -> None:
    """With Adagrad, which SparseCore can do, and the tables that the search puts there."""
    model = json.loads((EXAMPLES / f"{name}.json").read_text())
    model["optimizer"] = {"type": "adagrad", "learning_rate": 0.01}
    source = folder.with_suffix(".json")
    source.write_text(json.dumps(model))
    command = [str(PROGRAMS / "shardwright"), "compile", str(source), "--cluster", cluster, "--sparsecore"]
    subprocess.run([*command, "-o", str(folder)], check=True, capture_output=True)


def compare(folder: Path, distribution: str, repeats: int) -> str:
    model = Model.read(folder / "model.json")
    stacks = Stack.all_of(folder)
    samples = make_samples(model, distribution, 1)
    ids = {each.name: samples[each.name].reshape(each.input_shape) for stack in stacks for each in stack.features}
    batch, buffers = folder / "batch.safetensors", folder / "buffers.safetensors"
    save_file(samples, batch)
    command = [PROGRAMS / "shardwright_sparsecore_benchmark", folder, batch, buffers, TIMINGS_OF_A_TURN]
    ours: list[float] = []
    theirs: list[float] = []
    for _ in range(repeats):
        ours += map(float, subprocess.check_output([str(word) for word in command]).split()[1:])
        for timing in range(TIMINGS_OF_A_TURN):
            start = time.perf_counter()
            prepared = [stack.prepare(ids) for stack in stacks]
            theirs += [time.perf_counter() - start] * (timing > 0)

    own = load_file(buffers)
    most = 1
    for stack, other in zip(stacks, map(Stack.named, stacks, prepared), strict=True):
        minibatches = max(int(each[f"{stack.name}/minibatches"].max()) for each in (own, other))
        most = max(most, minibatches)
        for device in range(stack.devices if minibatches == 1 else 0):
            pairs = zip(stack.in_use(own, device), stack.in_use(other, device), strict=True)
            if not all(np.array_equal(a, b, equal_nan=True) for a, b in pairs):
                sys.exit(f"error: the buffers of {stack.name} differ on device {device}")
    mine, peer = statistics.median(ours), statistics.median(theirs)
    count = sum(array.size for array in ids.values())
    return f"{count:,} | {most} | {mine * 1e3:.3g} ms | {peer * 1e3:.3g} ms | {peer / mine:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=positive, default=3, help="turns of each side (default: 3)")
    repeats = parser.parse_args().repeats
    print("| model | slice | ids | in a batch | minibatches | Shardwright | jax-tpu-embedding | ratio |")
    print("|---" * 8 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        for name, cluster in CASES:
            compile_for(name, cluster, Path(scratch) / name)
            for distribution in ID_DISTRIBUTIONS:
                figures = compare(Path(scratch) / name, distribution, repeats)
                print(f"| {name} | {cluster} | {distribution} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
