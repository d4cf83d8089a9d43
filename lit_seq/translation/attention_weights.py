"""Extracting a translator's cross-attention weights."""

import contextlib
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lit_seq.batch import Batch
from lit_seq.errors import require
from lit_seq.layers.interfaces import inference
from lit_seq.layers.transformer_layers import CrossAttention
from lit_seq.tokenization.source_features import source_lines
from lit_seq.tokenization.tokenizers import EOS, Direction, as_lines, one_line
from lit_seq.translation.language_pairs import for_direction

MAX_TOKENS = 2048  # on one side, since the weights grow with the square


class Attention(NamedTuple):
    """A pair's tokens, special ones included, and the cross-attention weights (layers, H, T, S) of each prediction."""

    source: list[str]
    target: list[str]
    weights: Tensor


def attention_to_source(model: Any, source: str, target: str, to: str | None) -> Attention:
    """See `Translator.attention`. Fused attention kernels return no weights, so forward hooks recompute them."""
    modules = [module for module in model.network.modules() if isinstance(module, CrossAttention)]
    require(modules, f"The network {type(model.network).__name__} has no attention that lit_seq can read. Try `align`.")
    require(not model.vocabulary.source.factor_ids, "The attention of a model with factors cannot be read.")
    texts = *source_lines([source], model.vocabulary.source, "source"), *as_lines([target], "target")
    source, target = (one_line(text).strip() for text in texts)
    sources = for_direction(model.vocabulary, Direction(to)).framed(model.vocabulary.source.encode([source])[0])
    targets = [*model.vocabulary.target.encode([target])[0], EOS]
    require(max(len(sources), len(targets)) <= MAX_TOKENS, f"A side has over {MAX_TOKENS:,} tokens. Split the pair.")
    layers = []

    def record(module: CrossAttention, arguments: tuple[Any, ...]) -> None:
        x, packing, (key, _), _ = arguments
        query = packing.split_heads(module.query(x), 1, module.heads)[0]
        layers.append((query @ key.mT / query.shape[-1] ** 0.5).softmax(-1))

    with inference(model), contextlib.ExitStack() as hooks:
        for module in modules:
            hooks.enter_context(module.register_forward_pre_hook(record))
        model(Batch.of([targets], [sources]).to(model.device))
    return Attention(
        [model.vocabulary.source.tokens[index] for index in sources],
        [model.vocabulary.target.tokens[index] for index in targets],
        torch.cat(layers).cpu(),
    )
