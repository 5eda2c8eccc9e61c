"""TorchRec's managed collision modules, which give ids rows of their own, in front of its tables."""

import torch
from torchrec import JaggedTensor
from torchrec.modules.mc_modules import LRU_EvictionPolicy, MCHManagedCollisionModule

from benchmarks.model import Model
from benchmarks.peers.arrays import Arrays


class ManagedCollisions:
    """For the tables of at least `least_rows`. It leaves evicted rows as they are, which can only make it faster."""

    def __init__(self, model: Model, least_rows: float, interval: int) -> None:
        self._lookups = model.lookups
        self._modules = {
            name: MCHManagedCollisionModule(table.rows, torch.device("cpu"), LRU_EvictionPolicy(), interval)
            for name, table in model.tables.items()
            if table.rows >= least_rows
        }

    def remap(self, batch: Arrays) -> Arrays:
        rows = dict(batch)
        for lookup in self._lookups:
            if (module := self._modules.get(lookup.table)) is None:
                continue
            ids = batch[lookup.ids]
            bags = JaggedTensor(torch.from_numpy(ids.ravel()), lengths=torch.full((len(ids),), lookup.length))
            rows[lookup.ids] = module({lookup.name: bags})[lookup.name].values().numpy().reshape(ids.shape)
            module.evict()
        return rows
