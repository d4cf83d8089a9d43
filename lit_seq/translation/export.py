"""Writing a model, or its tokenizers, for other programs."""

import math
import os
import tempfile
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from lit_seq.errors import UserError, require, require_choice
from lit_seq.files import local_path
from lit_seq.layers.heads import Softmax
from lit_seq.messages import say
from lit_seq.tasks.task import Task
from lit_seq.tokenization.tagged import Tagged
from lit_seq.translation.exported import VOCABULARY_FILE, distinct_tokens, import_ctranslate2
from lit_seq.translation.transformer import Transformer
from lit_seq.translation.translator import Translator

_ACTIVATIONS = {"relu": "RELU", "gelu": "GELU", "swiglu": "SWISH"}
_FEWEST_POSITIONS = 1024


def export(
    model: Task,
    out: str | os.PathLike[str],
    to: Literal["ctranslate2", "tokenizers"] = "ctranslate2",
    quantization: Literal["float32", "int8"] = "float32",
) -> Path:
    """Write a model into the new or empty folder `out`, whole or not at all, and return the folder.

    Args:
        model: A trained model.
        out: Where to write.
        to: `tokenizers` writes only each side's `.vocab` list and SentencePiece `.model`. `ctranslate2` adds the
            model itself, which must be a `Translator` with a `Transformer`.
        quantization: How CTranslate2 stores the weights.
    """
    require_choice("to", to, "ctranslate2", "tokenizers")
    require_choice("quantization", quantization, "float32", "int8")
    out = local_path(out).resolve()
    require(not out.exists() or (out.is_dir() and not any(out.iterdir())), f"{out} is not empty. Choose another --out.")
    spec = _ctranslate2_spec(model) if to == "ctranslate2" else None
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=out.parent) as name:
            (folder := Path(name) / "export").mkdir()
            model.bound.source.save(folder / "source")
            model.bound.target.save(folder / "target")
            if spec is not None:
                spec.optimize(quantization=quantization)
                spec.save(str(folder))
                (folder / VOCABULARY_FILE).write_text(model.bound.to_json())
            folder.replace(out)
    except OSError as error:
        raise UserError(f"Cannot write to {out}: {error.strerror}. Choose another --out.") from None
    say(f"Wrote {', '.join(sorted(file.name for file in out.iterdir()))} to {out}")
    return out


def _ctranslate2_spec(model: Task) -> Any:
    only = "Only a Translator with a Transformer and a Softmax can go to CTranslate2"
    if not isinstance(model, Translator):
        raise UserError(f"{only}, not a {type(model).__name__}.")
    if type(network := model.network) is not Transformer:
        raise UserError(f"{only}, not the network {type(network).__name__}.")
    if type(head := model.head) is not Softmax:
        raise UserError(f"{only}, not the head {type(head).__name__}.")
    activation, norms = network.shape.activation, network.shape.norms
    require(activation in _ACTIVATIONS, f"CTranslate2 has no activation {activation}.")
    pre_norm = norms.before != "absent"
    require(
        (norms.after == "absent") == pre_norm == (norms.end != "absent"),
        "CTranslate2 takes norms either before and at the end, or after and not at the end.",
    )

    specs, vocabulary = import_ctranslate2().specs, model.bound
    settings = {
        "num_heads": network.shape.heads,
        "pre_norm": pre_norm,
        "layernorm_embedding": norms.start != "absent",
        "activation": getattr(specs.Activation, _ACTIVATIONS[activation]),
        "ffn_glu": activation == "swiglu",
        "rotary_dim": 0 if network.encoder.positions == "rotary" else None,  # 0 turns the whole head
    }
    encoder = specs.TransformerEncoderSpec(len(network.encoder.blocks), **settings)
    decoder = specs.TransformerDecoderSpec(len(network.decoder.blocks), **settings)
    encoder.embeddings[0].weight = _array((model.embeddings.source or model.embeddings.target).weight)
    decoder.embeddings.weight = _array(model.embeddings.target.weight)
    decoder.projection.weight, decoder.projection.bias = _array(head.weight), _array(head.bias)

    length = _FEWEST_POSITIONS + math.ceil(2 * max(vocabulary.length_ratio, 1) * vocabulary.longest)
    for theirs, ours in ((encoder, network.encoder), (decoder, network.decoder)):
        if hasattr(theirs, "position_encodings"):  # left empty, it would get CTranslate2's own sinusoids
            signal = ours.position_embeddings(0, length, head.bias)
            theirs.position_encodings.encodings = _array(torch.zeros(length, network.dim) if signal is None else signal)
        for name, norm in (("layernorm_embedding", ours.start), ("layer_norm", ours.end)):
            if isinstance(norm, nn.LayerNorm):
                _copy_norm(getattr(theirs, name), norm)
        for layer, block in zip(theirs.layer, ours.blocks, strict=True):
            _copy_block(layer, block, block.before if pre_norm else block.after)

    spec = specs.TransformerSpec(encoder, decoder)
    spec.register_source_vocabulary(distinct_tokens(vocabulary.source))
    spec.register_target_vocabulary(distinct_tokens(vocabulary.target))
    spec.config.bos_token = spec.config.decoder_start_token = "</s>"
    spec.config.add_source_eos = not isinstance(vocabulary.source, Tagged)
    spec.config.layer_norm_epsilon = nn.LayerNorm(1).eps
    spec.validate()
    return spec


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
