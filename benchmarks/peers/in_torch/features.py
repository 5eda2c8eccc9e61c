"""Lookups as TorchRec's features: one for a bag, and one for each field of a multi-field lookup."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torchrec import KeyedJaggedTensor

from benchmarks.model import Lookup, Model
from benchmarks.peers.arrays import Arrays


def names_of(lookup: Lookup) -> list[str]:
    return [f"{lookup.name}_{field}" for field in range(lookup.fields)] if lookup.field_ids else [lookup.name]


def is_weighted(model: Model) -> bool:
    return any(lookup.weights for lookup in model.lookups)


def _by_field(lookup: Lookup, ids: NDArray[Any], weights: NDArray[Any], fields: NDArray[Any]) -> list[NDArray[Any]]:
    """Ids, lengths and weights, field after field. FBGEMM only sums with weights, so a mean's divisor goes in them."""
    samples = len(ids)
    bags = (fields * samples + np.arange(samples)[:, None]).ravel()
    weights = weights.ravel()
    if lookup.combiner == "mean":
        weights = weights / np.bincount(bags, np.abs(weights)).astype(np.float32)[bags]
    # On narrow integers, this is a radix sort.
    order = np.argsort(fields.ravel().astype(np.min_scalar_type(lookup.fields)), kind="stable")
    return [ids.ravel()[order], np.bincount(bags, minlength=lookup.fields * samples), weights[order]]


def jagged(model: Model, batch: Arrays) -> KeyedJaggedTensor:
    weighted = is_weighted(model)
    parts = []
    for lookup in model.lookups:
        ids = batch[lookup.ids]
        if lookup.weights and lookup.field_ids:
            parts.append(_by_field(lookup, ids, batch[lookup.weights], batch[lookup.field_ids]))
        else:
            ones = np.ones(ids.size if weighted else 0, np.float32)
            parts.append([ids.ravel(), np.full(len(ids), lookup.length, np.int32), ones])
    values, lengths, weights = zip(*parts, strict=True)
    return KeyedJaggedTensor(
        keys=[name for lookup in model.lookups for name in names_of(lookup)],
        values=torch.from_numpy(np.concatenate(values, dtype=np.int64)),
        lengths=torch.from_numpy(np.concatenate(lengths, dtype=np.int32)),
        weights=torch.from_numpy(np.concatenate(weights)) if weighted else None,
    )
