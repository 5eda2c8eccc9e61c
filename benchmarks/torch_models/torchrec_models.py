"""TorchRec's models, which take a matrix of dense features and a KeyedJaggedTensor of bags."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor, PoolingType
from torchrec.models import deepfm, dlrm
from torchrec.models.experimental.transformerdlrm import DLRM_Transformer

from benchmarks.torch_models.case import Batch, Builder, Case, Sampler, Sizes


def _keys(sizes: Sizes) -> list[str]:
    return [f"f{i}" for i in range(sizes.fields)]


def _tables(sizes: Sizes) -> Any:
    """A table for each field, except that the last two share one. The first takes the mean and the others the sum."""
    keys = _keys(sizes)
    groups = [*([key] for key in keys[:-2]), keys[-2:]]
    tables = [
        EmbeddingBagConfig(
            name=f"t{i}",
            num_embeddings=sizes.rows,
            embedding_dim=sizes.dim,
            feature_names=group,
            pooling=PoolingType.MEAN if i == 0 else PoolingType.SUM,
            init_fn=partial(nn.init.normal_, std=sizes.init_std),
        )
        for i, group in enumerate(groups)
    ]
    return EmbeddingBagCollection(tables)


def _draw(sampler: Sampler) -> Batch:
    sizes = sampler.sizes
    lengths = [sampler.lengths(0) for _ in range(sizes.fields)]
    values = [sampler.integers(0, sizes.rows, sizes.length)[sampler.present(field)] for field in lengths]
    bags = KeyedJaggedTensor(_keys(sizes), values=torch.cat(values), lengths=torch.cat(lengths).int())
    return {"dense_features": sampler.reals(sizes.dense), "sparse_features": bags}, sampler.clicks()


def _loss(criterion: Callable[[Tensor, Tensor], Tensor], output: Tensor, label: Tensor) -> Tensor:
    return criterion(output.squeeze(-1), label)


def _dlrm(model: Any, sizes: Sizes, **options: Any) -> Case:
    # The library has no default widths. These are MLPerf's.
    bottom, top = sizes.hidden or (512, 256), sizes.hidden or (1024, 1024, 512, 256)
    module = model(_tables(sizes), sizes.dense, [*bottom, sizes.dim], [*top, 1], **options)
    return Case(sizes, module, _draw, partial(_loss, functional.binary_cross_entropy_with_logits))


def _dlrm_dcn(sizes: Sizes) -> Case:
    return _dlrm(dlrm.DLRM_DCN, sizes, dcn_num_layers=3, dcn_low_rank_dim=sizes.hidden[-1] if sizes.hidden else 512)


def _dlrm_projection(sizes: Sizes) -> Case:
    first, second = ([*(sizes.hidden or (512,)), vectors * sizes.dim] for vectors in (2, 3))
    return _dlrm(
        dlrm.DLRM_Projection, sizes, interaction_branch1_layer_sizes=first, interaction_branch2_layer_sizes=second
    )


def _dlrm_transformer(sizes: Sizes) -> Case:
    case = _dlrm(DLRM_Transformer, sizes, nhead=2, ntransformer_layers=2)
    # The constructor has no argument for dropout.
    for layer in case.module.modules():
        if isinstance(layer, nn.Dropout):
            layer.p = 0.0
        elif isinstance(layer, nn.MultiheadAttention):
            layer.dropout = 0.0
    return case


def _deep_fm(sizes: Sizes) -> Case:
    widths = sizes.hidden or (512, 256)
    module = deepfm.SimpleDeepFMNN(sizes.dense, _tables(sizes), widths[0], widths[-1])
    return Case(sizes, module, _draw, partial(_loss, functional.binary_cross_entropy))


CASES: dict[str, Builder] = {
    "DLRM": partial(_dlrm, dlrm.DLRM),
    "DLRM_DCN": _dlrm_dcn,
    "DLRM_Projection": _dlrm_projection,
    "DLRM_Transformer": _dlrm_transformer,
    "SimpleDeepFMNN": _deep_fm,
}
