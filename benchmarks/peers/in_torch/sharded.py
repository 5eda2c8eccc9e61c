"""One rank's part of the model, as TorchRec's own planner shards it."""

from collections.abc import Iterator

import torch
import torch.distributed as dist
from fbgemm_gpu.split_table_batched_embeddings_ops_training import SplitTableBatchedEmbeddingBagsCodegen
from torch.distributed.optim import _apply_optimizer_in_backward
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig
from torchrec.distributed import DistributedModelParallel
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.planner import EmbeddingShardingPlanner, ParameterConstraints, Topology
from torchrec.optim import RowWiseAdagrad
from torchrec.optim.optimizers import in_backward_optimizer_filter

from benchmarks.model import Model
from benchmarks.peers.arrays import Arrays
from benchmarks.peers.in_torch import features
from benchmarks.peers.in_torch.layers import Network
from benchmarks.peers.subset import Adagrad, dense_parameters


def _key(table: str) -> str:
    """PyTorch refuses names that a module already has, such as `items`."""
    return f"table_{table}"


def _describe(model: Model, optimizer: Adagrad) -> tuple[EmbeddingBagCollection, dict[str, ParameterConstraints]]:
    """The tables, without storage, and what the planner is told of each."""
    configs, constraints = [], {}
    for name, table in model.tables.items():
        lengths = {
            feature: lookup.length / lookup.fields
            for lookup in model.lookups
            if lookup.table == name
            for feature in features.names_of(lookup)
        }
        configs.append(
            EmbeddingBagConfig(
                name=_key(name),
                num_embeddings=table.rows,
                embedding_dim=table.dim,
                feature_names=list(lengths),
                init_fn=lambda weight: weight,
            )
        )
        constraints[_key(name)] = ParameterConstraints(
            pooling_factors=list(lengths.values()),
            compute_kernels=["dense", "fused"],
            # Each column part would have a row-wise accumulator of its own, which is another optimizer.
            sharding_types=["data_parallel", "table_wise"] if optimizer.rowwise else None,
            is_weighted=features.is_weighted(model),
        )
    tables = EmbeddingBagCollection(configs, is_weighted=features.is_weighted(model), device=torch.device("meta"))
    _apply_optimizer_in_backward(
        RowWiseAdagrad if optimizer.rowwise else torch.optim.Adagrad,
        tables.parameters(),
        {"lr": optimizer.learning_rate, "eps": optimizer.epsilon},
    )
    return tables, constraints


class Sharded:
    """Sharded tables are updated inside the backward pass, and replicated ones with the dense layers."""

    def __init__(self, model: Model, weights: Arrays) -> None:
        self._model = model
        self._weights = weights
        self._adagrad = Adagrad.of(model)
        self._optimizers: list[torch.optim.Optimizer] = []
        tables, constraints = _describe(model, self._adagrad)
        self._network = Network(model, tables, dense_parameters(model, list(weights)), weights)
        ranks, sharders = dist.get_world_size(), [EmbeddingBagCollectionSharder()]
        planner = EmbeddingShardingPlanner(
            topology=Topology(world_size=ranks, local_world_size=ranks, compute_device="cpu"),
            batch_size=model.batch // ranks,
            constraints=constraints,
        )
        self._parallel = DistributedModelParallel(
            self._network,
            device=torch.device("cpu"),
            plan=planner.collective_plan(self._network, sharders),
            sharders=sharders,
            # One process has no gradients to exchange.
            init_data_parallel=ranks > 1,
        )

    def reset(self) -> None:
        """Goes back to the initial weights and accumulators."""
        self._network.load_dense(self._weights)
        for name, shard, (row, column) in self._table_shards():
            rows, columns = shard.shape
            shard.detach().copy_(torch.from_numpy(self._weights[name][row : row + rows, column : column + columns]))
        for kernel in self._fused_kernels():
            for (accumulator,) in kernel.split_optimizer_states():
                accumulator.fill_(self._adagrad.initial_accumulator)

        settings = {
            "lr": self._adagrad.learning_rate,
            "eps": self._adagrad.epsilon,
            "initial_accumulator_value": self._adagrad.initial_accumulator,
        }
        self._optimizers = [torch.optim.Adagrad(self._network.dense, fused=True, **settings)]
        if replicated := [table for _, table in in_backward_optimizer_filter(self._network.tables.named_parameters())]:
            self._optimizers.append(
                RowWiseAdagrad(replicated, **settings)
                if self._adagrad.rowwise
                else torch.optim.Adagrad(replicated, fused=True, **settings)
            )

    def step(self, batch: Arrays) -> float:
        """Trains on this rank's samples, waits for the other ranks, and gives those samples' mean loss."""
        inputs = {name: torch.from_numpy(batch[name]) for name in self._model.dense_inputs}
        loss = self._parallel(features.jagged(self._model, batch), inputs)
        loss.backward()
        for optimizer in self._optimizers:
            optimizer.step()
            optimizer.zero_grad()
        dist.barrier()
        return float(loss.item())

    def forward(self, batch: Arrays) -> float:
        """The same without gradients and updates."""
        inputs = {name: torch.from_numpy(batch[name]) for name in self._model.dense_inputs}
        with torch.no_grad():
            loss = self._parallel(features.jagged(self._model, batch), inputs)
        dist.barrier()
        return float(loss.item())

    def _table_shards(self) -> Iterator[tuple[str, torch.Tensor, list[int]]]:
        """Each table's name, with each of its parts on this rank and that part's first row and column."""
        state = self._network.tables.state_dict()
        for name in self._model.tables:
            table = state[f"embedding_bags.{_key(name)}.weight"]
            if hasattr(table, "local_shards"):
                yield from ((name, shard.tensor, shard.metadata.shard_offsets) for shard in table.local_shards())
            else:
                yield name, table, [0, 0]

    def _fused_kernels(self) -> Iterator[SplitTableBatchedEmbeddingBagsCodegen]:
        for lookup in self._network.tables._lookups:
            yield from (each for each in lookup.modules() if isinstance(each, SplitTableBatchedEmbeddingBagsCodegen))
