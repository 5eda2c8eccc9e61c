"""Bags of any length: flat ids with offsets or lengths, and TorchRec's jagged tensors."""

import pytest
import torch
import torchrec
from beside_pytorch import agree, sgd
from small_modules import clicks
from torch import nn
from torchrec.modules import feature_processor_ as processors
from torchrec.modules.fp_embedding_modules import FeatureProcessedEmbeddingBagCollection
from torchrec.modules.regroup import KTRegroupAsDict

import shardwright as sw


def draw(seed, size, keys=1):
    generator = torch.Generator().manual_seed(seed)
    lengths = torch.randint(0, 5, (keys * size,), generator=generator)
    ids = torch.randint(0, 30, (int(lengths.sum()),), generator=generator)
    return (
        ids,
        torch.rand(len(ids), generator=generator),
        lengths,
        torch.randint(2, (size,), generator=generator).float(),
    )


class Flat(nn.Module):
    def __init__(self, form):
        super().__init__()
        self.form = form
        self.sums = nn.EmbeddingBag(30, 4, mode="sum", include_last_offset=form == "ends")
        self.means = nn.EmbeddingBag(7, 4, mode="mean", padding_idx=3, include_last_offset=form == "ends")
        self.head = nn.Linear(4, 1)

    def forward(self, ids, bounds, weights):
        offsets = bounds.cumsum(0) - bounds if self.form == "lengths" else bounds
        pooled = self.sums(ids, offsets, weights * 2) + self.means((ids + 1) % 7, offsets)
        return self.head(pooled / (bounds[:, None] + 1) if self.form == "lengths" else pooled)


def flat_batches(form):
    def batch(seed, size):
        ids, weights, lengths, label = draw(seed, size)
        ends = torch.cat([torch.zeros(1, dtype=torch.long), lengths.cumsum(0)])
        bounds = {"offsets": ends[:-1], "ends": ends, "lengths": lengths}[form]
        return {"ids": ids, "bounds": bounds, "weights": weights}, label

    return batch


@pytest.mark.parametrize("form", ["offsets", "ends", "lengths"])
def test_flat_ids_are_bags(form):
    imported = agree(Flat(form), flat_batches(form), clicks)
    assert list(imported.model["tables"]) == ["sums.weight", "means.weight"]
    assert imported.model["inputs"]["ids"]["shape"] == ["batch", 8]
    assert any("ids (8)" in line for line in imported.not_carried_over)


def test_a_bag_that_is_too_long_is_refused_and_not_cut():
    arguments, _ = flat_batches("offsets")(0, 24)
    with pytest.raises(sw.BadInputError, match="has a bag of 4; raise it"):
        sw.from_torch(Flat("offsets"), arguments, bag_length=3)
    imported = sw.from_torch(Flat("offsets"), arguments, bag_length={"ids": 5})
    session = sw.Session(sw.compile(imported.model, "cpu:1"), init=imported.weights)
    with pytest.raises(sw.BadInputError, match="make the input longer"):
        session.predict({"ids": torch.arange(6), "bounds": torch.tensor([0]), "weights": torch.ones(6)})


class Collections(nn.Module):
    def __init__(self, rows=30, device="cpu"):
        super().__init__()
        sizes = {"num_embeddings": rows, "embedding_dim": 4}
        bags = [torchrec.EmbeddingBagConfig(name="tags", feature_names=["a", "b"], **sizes)]
        self.pooled = torchrec.EmbeddingBagCollection(bags, is_weighted=True, device=torch.device(device))
        sequences = [torchrec.EmbeddingConfig(name="seen", feature_names=["c"], **sizes)]
        self.each = torchrec.EmbeddingCollection(sequences, device=torch.device(device))
        self.head = nn.Linear(8 + 12, 1)

    def forward(self, features):
        pooled = self.pooled(features)
        (both,) = torchrec.KeyedTensor.regroup([pooled], [["b", "a"]])
        history = self.each(features)["c"].to_padded_dense(3, 0.5).flatten(1)
        return self.head(torch.cat([both, history / (1 + features["c"].lengths()[:, None])], 1))


def jagged_batch(seed, size):
    ids, weights, lengths, label = draw(seed, size, keys=3)
    return {"features": torchrec.KeyedJaggedTensor(["a", "b", "c"], ids, weights, lengths)}, label


def test_torchrecs_collections_are_tables():
    imported = agree(Collections(), jagged_batch, clicks)
    assert list(imported.model["tables"]) == ["pooled.embedding_bags.tags.weight", "each.embeddings.seen.weight"]
    assert set(imported.model["inputs"]) == {"a", "a_weights", "b", "b_weights", "c", "label"}


class ByPosition(nn.Module):
    def __init__(self):
        super().__init__()
        each = {key: processors.PositionWeightedModule(4) for key in "ab"}
        together = processors.PositionWeightedModuleCollection({"b": 5})
        self.each, self.together = (
            FeatureProcessedEmbeddingBagCollection(Collections().pooled, own) for own in (each, together)
        )
        self.regroup = KTRegroupAsDict([["b", "a"]], ["both"])

    def forward(self, features):
        pooled = self.together(features.permute([2, 1, 0]).split([1, 2])[1])
        return (self.each(features).values() + self.regroup([pooled])["both"]).sum(1) * 9


def test_torchrecs_position_weights_learn():
    agree(ByPosition(), jagged_batch, clicks)


def test_a_keyed_tensor_is_an_output_for_each_key():
    assert sw.from_torch(Collections().pooled, jagged_batch(0, 24)[0]).model["outputs"] == ["output:a", "output:b"]


def test_an_optimizer_in_the_backward_pass_carries_over():
    from torch.distributed.optim import _apply_optimizer_in_backward

    module = Collections()
    _apply_optimizer_in_backward(torchrec.optim.RowWiseAdagrad, module.pooled.parameters(), {"lr": 0.25})
    arguments, label = jagged_batch(0, 24)
    before = module.pooled.embedding_bags.tags.weight.clone()
    model = sw.from_torch(module, arguments, loss=clicks, label=label, optimizer=sgd(module.head)).model
    groups = {group["parameters"][0]: group for group in model["parameter_groups"]}
    assert groups["pooled.embedding_bags.tags.weight"]["optimizer"]["type"] == "rowwise_adagrad"
    assert groups["each.embeddings.seen.weight"]["frozen"]
    assert torch.equal(module.pooled.embedding_bags.tags.weight, before)


def test_terabytes_on_the_meta_device_are_planned():
    module = Collections(rows=10**11, device="meta")
    arguments, label = jagged_batch(0, 24)
    imported = sw.from_torch(module, arguments, loss=clicks, label=label, optimizer=sgd(module))
    assert [table["rows"] for table in imported.model["tables"].values()] == [10**11] * 2
    assert any("meta device" in line for line in imported.not_carried_over)
    assert sw.compile(imported.model, "v5p:4x4x8").report["predicted"]["memory_bytes"] > 3.2e12 / 128
