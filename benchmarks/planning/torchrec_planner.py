"""Times TorchRec's planner on the tables of a model file, for one host of GPUs. No GPU is needed.

Prints `seconds`, `fits` and `version` as JSON. The time is for making the planner and planning, without the imports and
without making the tables. The planner is limited to device memory, which is its faster setting.
"""

import argparse
import json
import logging
import time
from importlib.metadata import version
from pathlib import Path

import torch
from torch.distributed.optim import _apply_optimizer_in_backward
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.planner import EmbeddingShardingPlanner, ParameterConstraints, Topology
from torchrec.distributed.planner.proposers import DynamicProgrammingProposer
from torchrec.distributed.planner.types import PlannerError
from torchrec.optim import RowWiseAdagrad

from benchmarks.planning import models
from benchmarks.planning.command import Json

DEVICE_MEMORY_KERNELS = ["dense", "fused"]
OPTIMIZERS = {
    "sgd": torch.optim.SGD,
    "adagrad": torch.optim.Adagrad,
    "rowwise_adagrad": RowWiseAdagrad,
    "adam": torch.optim.Adam,
}


def describe(model: Json) -> tuple[EmbeddingBagCollection, dict[str, ParameterConstraints]]:
    """The tables, without storage, and the planner's constraints on each."""
    configs, constraints = [], {}
    for i, table in enumerate(models.tables_of(model)):
        name = f"table_{i}"
        features = [f"{name}_{k}" for k in range(len(table.bags))]
        configs.append(
            EmbeddingBagConfig(name=name, num_embeddings=table.rows, embedding_dim=table.dim, feature_names=features)
        )
        constraints[name] = ParameterConstraints(
            pooling_factors=[float(length) for length in table.bags], compute_kernels=DEVICE_MEMORY_KERNELS
        )
    tables = EmbeddingBagCollection(configs, device=torch.device("meta"))
    # The planner counts optimizer state only if the optimizer is attached to the parameters.
    optimizer = model["optimizer"]
    _apply_optimizer_in_backward(OPTIMIZERS[optimizer["type"]], tables.parameters(), {"lr": optimizer["learning_rate"]})
    return tables, constraints


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.planning.torchrec_planner", description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--devices", type=int, required=True)
    parser.add_argument("--memory-gib", type=int, required=True, help="of each device")
    parser.add_argument("--proposer", choices=["default", "dynamic"], default="default")
    options = parser.parse_args()
    logging.disable(logging.WARNING)  # TorchRec warns once for each replicated table.

    model = models.read(options.model)
    tables, constraints = describe(model)
    topology = Topology(
        world_size=options.devices,
        local_world_size=options.devices,
        compute_device="cuda",  # Only a label here; "cpu" would rule out row-wise sharding.
        hbm_cap=options.memory_gib * 2**30,
    )

    start = time.perf_counter()
    planner = EmbeddingShardingPlanner(
        topology=topology,
        batch_size=model["batch"] // options.devices,
        constraints=constraints,
        proposer=DynamicProgrammingProposer() if options.proposer == "dynamic" else None,
    )
    try:
        planner.plan(tables, [EmbeddingBagCollectionSharder()])
        fits = True
    except PlannerError:
        fits = False
    print(json.dumps({"seconds": time.perf_counter() - start, "fits": fits, "version": version("torchrec")}))


if __name__ == "__main__":
    main()
