"""Our own Transformers in CTranslate2's terms."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lit_seq.errors import UserError, require
from lit_seq.layers.block import Shape
from lit_seq.layers.heads import Softmax
from lit_seq.layers.stack import Stack
from lit_seq.tasks.task import Task
from lit_seq.tokenization.tagged import Tagged
from lit_seq.translation.exported import distinct_tokens, import_ctranslate2
from lit_seq.translation.transformer import Transformer

_ACTIVATIONS = {"relu": "RELU", "gelu": "GELU", "swiglu": "SWISH"}
_FEWEST_POSITIONS = 1024


def spec_of(model: Task) -> Any:
    """Return CTranslate2's description of a model, with its weights."""
    network, head, vocabulary = model.network, model.head, model.bound
    only = "Only a Transformer or a CausalTransformer, with a Softmax, can go to CTranslate2"
    translates = isinstance(network, Transformer)
    is_causal = isinstance(getattr(network, "stack", None), Stack)  # a fork may have dropped the language models
    require(translates or is_causal, f"{only}, not the network {type(network).__name__}.")
    require(isinstance(head, Softmax), f"{only}, not the head {type(head).__name__}.")
    is_looked_up = model.embeddings.is_plain_table and not vocabulary.source.factor_ids
    require(is_looked_up, "CTranslate2 cannot take composed vectors or factors. Share the model with --to checkpoint.")
    specs = import_ctranslate2().specs
    stack = network.decoder if translates else network.stack
    settings = _settings(network.shape, stack)
    length = _FEWEST_POSITIONS + math.ceil(2 * max(vocabulary.length_ratio, 1) * vocabulary.longest)
    alone = {} if translates else {"with_encoder_attention": False, "sliding_window": network.context}
    decoder = specs.TransformerDecoderSpec(len(stack.blocks), **settings, **alone)
    decoder.embeddings.weight = _array(model.embeddings.target.weight)
    decoder.projection.weight, decoder.projection.bias = _array(head.weight), _array(head.bias)
    _copy_stack(decoder, stack, settings["pre_norm"], length)
    if translates:
        encoder = specs.TransformerEncoderSpec(len(network.encoder.blocks), **settings)
        encoder.embeddings[0].weight = _array((model.embeddings.source or model.embeddings.target).weight)
        _copy_stack(encoder, network.encoder, settings["pre_norm"], length)
        spec = specs.TransformerSpec(encoder, decoder)
        spec.register_source_vocabulary(distinct_tokens(vocabulary.source))
        spec.register_target_vocabulary(distinct_tokens(vocabulary.target))
        spec.config.decoder_start_token = "</s>"
        spec.config.add_source_eos = not isinstance(vocabulary.source, Tagged)
    else:
        spec = specs.TransformerDecoderModelSpec(decoder)
        spec.register_vocabulary(distinct_tokens(vocabulary.target))
    spec.config.bos_token, spec.config.layer_norm_epsilon = "</s>", nn.LayerNorm(1).eps
    spec.validate()
    return spec


def _settings(shape: Shape, stack: Stack) -> dict[str, Any]:
    norms, pre_norm = shape.norms, shape.norms.before != "absent"
    require(shape.activation in _ACTIVATIONS, f"CTranslate2 has no activation {shape.activation}.")
    require(
        (norms.after == "absent") == pre_norm == (norms.end != "absent"),
        "CTranslate2 takes norms either before and at the end, or after and not at the end.",
    )
    return {
        "num_heads": shape.heads,
        "pre_norm": pre_norm,
        "layernorm_embedding": norms.start != "absent",
        "activation": getattr(import_ctranslate2().specs.Activation, _ACTIVATIONS[shape.activation]),
        "ffn_glu": shape.activation == "swiglu",
        "rotary_dim": 0 if stack.positions == "rotary" else None,  # 0 turns the whole head
    }


def _copy_stack(theirs: Any, ours: Stack, pre_norm: bool, length: int) -> None:
    if hasattr(theirs, "position_encodings"):  # left empty, it would get CTranslate2's own sinusoids
        signal = ours.position_embeddings(0, length, next(ours.parameters()))
        theirs.position_encodings.encodings = _array(torch.zeros(length, ours.dim) if signal is None else signal)
    for name, norm in (("layernorm_embedding", ours.start), ("layer_norm", ours.end)):
        if isinstance(norm, nn.LayerNorm):
            _copy_norm(getattr(theirs, name), norm)
    for layer, block in zip(theirs.layer, ours.blocks, strict=True):
        try:
            _copy_block(layer, block, block.before if pre_norm else block.after)
        except AttributeError as error:
            raise UserError(f"CTranslate2 needs the standard blocks, but {error}. Try --to checkpoint.") from None


def _copy_block(layer: Any, block: Any, norms: Any) -> None:
    attention, cross, feed_forward = block.attention, block.cross, block.feed_forward
    _copy_norm(layer.self_attention.layer_norm, norms[0])
    _copy_norm(layer.ffn.layer_norm, norms[-1])
    linears = [
        *zip(layer.self_attention.linear, (attention.query_key_value, attention.output), strict=True),
        (layer.ffn.linear_0, feed_forward.expand),
        (layer.ffn.linear_1, feed_forward.output),
    ]
    if feed_forward.gated is not None:
        linears.append((layer.ffn.linear_0_noact, feed_forward.gated))
    if cross is not None:
        _copy_norm(layer.attention.layer_norm, norms[1])
        linears += zip(layer.attention.linear, (cross.query, cross.key_value, cross.output), strict=True)
    for theirs, ours in linears:
        theirs.weight = _array(ours.weight)


def _copy_norm(theirs: Any, ours: nn.LayerNorm) -> None:
    fixed = (torch.ones(ours.normalized_shape), torch.zeros(ours.normalized_shape))
    theirs.gamma, theirs.beta = map(_array, (ours.weight, ours.bias) if ours.elementwise_affine else fixed)


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().to("cpu", torch.float32, copy=True).numpy()  # CTranslate2 quantizes in place
