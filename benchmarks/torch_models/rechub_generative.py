"""Torch-RecHub's generative models. Their hidden states are `dim` wide."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_rechub.models import generative

from benchmarks.torch_models.case import Batch, Builder, Case, Sampler, Sizes
from benchmarks.torch_models.rechub import widths

_HEADS = 2
_LAYERS = 2
_WEEK = 7 * 24 * 3600


def _next_token_loss(logits: Tensor, label: Tensor) -> Tensor:
    """As in SeqTrainer, token 0 is never predicted, and the places that it labels do not count."""
    padding = torch.arange(logits.shape[-1]) == 0
    return functional.cross_entropy(logits.masked_fill(padding, -1e9).flatten(0, 1), label.flatten(), ignore_index=0)


def _next_token(sizes: Sizes, module: nn.Module, parameter: str) -> Case:
    """`parameter` is the name under which `forward` takes the tokens, which are padded at the start."""

    def draw(sampler: Sampler) -> Batch:
        present = sampler.present(sampler.lengths(1)).flip(1)
        tokens = sampler.ids(sizes.length + 1)
        ages = sampler.integers(0, _WEEK, sizes.length).sort(descending=True).values
        return {parameter: tokens[:, :-1] * present, "time_diffs": ages * present}, tokens[:, 1:] * present

    return Case(sizes, module, draw, _next_token_loss)


def _transformer(sizes: Sizes) -> dict[str, Any]:
    return {"d_model": sizes.dim, "n_heads": _HEADS, "n_layers": _LAYERS, "max_seq_len": sizes.length, "dropout": 0.0}


def _hstu(sizes: Sizes) -> Case:
    head = sizes.dim // _HEADS
    return _next_token(sizes, generative.HSTUModel(sizes.rows, dqk=head, dv=head, **_transformer(sizes)), "x")


def _hllm(sizes: Sizes) -> Case:
    items = torch.randn(sizes.rows, sizes.dim)  # In place of a language model's embeddings of the items.
    return _next_token(sizes, generative.HLLMModel(items, sizes.rows, **_transformer(sizes)), "seq_tokens")


def _rqvae(sizes: Sizes) -> Case:
    """The label is the input. An epsilon of 0 picks the nearest code, without Sinkhorn's balancing."""
    width = 4 * sizes.dim
    module = generative.RQVAEModel(width, [sizes.rows] * 3, sizes.dim, widths(sizes), sk_epsilons=[0.0] * 3)

    def draw(sampler: Sampler) -> Batch:
        items = sampler.reals(width)
        return {"x": items}, items.clone()

    def loss(output: tuple[Tensor, Tensor, Tensor], label: Tensor) -> Tensor:
        decoded, quantization_loss, _ = output
        return module.compute_loss(decoded, quantization_loss, xs=label)[0]

    return Case(sizes, module, draw, loss)


def _tiger(sizes: Sizes) -> Case:
    """`forward` takes the label too, an item's three codes, and computes the loss."""
    from transformers import T5Config  # Slow to import.

    shape = {"d_model": sizes.dim, "d_kv": sizes.dim // _HEADS, "d_ff": widths(sizes)[0], "num_heads": _HEADS}
    config = T5Config(
        vocab_size=sizes.rows, num_layers=_LAYERS, dropout_rate=0.0, decoder_start_token_id=0, use_cache=False, **shape
    )

    def draw(sampler: Sampler) -> Batch:
        tokens, codes = sampler.history(sampler.lengths(1)), sampler.ids(3)
        return {"input_ids": tokens, "attention_mask": (tokens != 0).long(), "labels": codes}, codes.clone()

    return Case(sizes, generative.TIGERModel(config), draw, lambda output, _: output.loss)


CASES: dict[str, Builder] = {"HSTUModel": _hstu, "HLLMModel": _hllm, "RQVAEModel": _rqvae, "TIGERModel": _tiger}
