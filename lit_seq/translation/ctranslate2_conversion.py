"""Converting our own Transformers for CTranslate2, and checking that it computes what they do."""

import math
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lit_seq.batch import Batch
from lit_seq.errors import UserError, require
from lit_seq.layers.embeddings import Embeddings
from lit_seq.layers.heads import Softmax
from lit_seq.layers.interfaces import EncoderDecoder, inference
from lit_seq.layers.transformer_layers import Block, CrossAttention, FeedForward, SelfAttention, Shape, Stack
from lit_seq.tokenization.source_features import Tagged
from lit_seq.tokenization.tokenizers import EOS, UNK, Direction, SourceTemplate, Tokenizer
from lit_seq.translation.ctranslate2_engine import (
    MIN_POSITIONS,
    CTranslate2Engine,
    distinct_tokens,
    import_ctranslate2,
    open_model,
)
from lit_seq.translation.transformer import Transformer

_ACTIVATIONS = {"relu": "RELU", "gelu": "GELU", "swiglu": "SWISH"}
_TOLERANCE = 0.01  # in nats: far above rounding error, and far below the effect of a wrong conversion
_COMPUTING_METHODS = {
    Transformer: ("encode", "decode", "select"),
    Stack: ("forward",),
    Block: ("forward",),
    SelfAttention: ("forward", "project", "attend"),
    CrossAttention: ("forward", "project", "attend"),
    FeedForward: ("forward",),
    Embeddings: ("of_source", "of_target", "for_encoder"),
    Softmax: ("log_probs",),
}


def converted(model: Any) -> CTranslate2Engine:
    """Convert a translator's current weights to a CTranslate2 engine, or raise a `UserError` that says why not."""
    is_plain = all(weight.dtype == torch.float32 and weight.is_cpu for weight in model.parameters())
    require(is_plain, "Without an export, CTranslate2 runs only a model in float32 on the CPU.")
    is_hooked = any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())
    require(not is_hooked, "CTranslate2 would not call this model's forward hooks.")
    try:
        with tempfile.TemporaryDirectory() as folder:
            save_converted(model, Path(folder))
            return checked_engine(model, Path(folder))
    except UserError:
        raise
    except (OSError, RuntimeError, ValueError, TypeError, AttributeError) as error:  # a full disk, or an odd layer
        raise UserError(f"The model cannot be converted for CTranslate2 ({error}).") from None


def save_converted(model: Any, folder: Path, quantization: str = "float32") -> None:
    """Write a translator or a language model into `folder`, in CTranslate2's format."""
    spec = _spec_of(model)
    spec.optimize(quantization=quantization)
    spec.save(str(folder))


def checked_engine(model: Any, folder: Path) -> Any:
    """Open a float32 conversion, and refuse it unless it scores a short and a long random line as `model` does.

    This catches what class checks cannot, such as a layer whose code a fork has edited.
    """
    vocabulary = model.vocabulary
    longest = min(vocabulary.longest, MIN_POSITIONS - 1, getattr(model.network, "context", MIN_POSITIONS) - 1)
    template = SourceTemplate()
    if vocabulary.architecture:  # a pretrained model, whose sources start with the decoder's prompt
        longest = min(longest, 32)
        language = next(iter(vocabulary.source.named_languages), None)
        template = vocabulary.source.template(Direction(language, language, ""))
    random = np.random.default_rng(0)

    def random_lines(tokenizer: Tokenizer) -> list[list[int]]:
        ids = np.setdiff1d(np.arange(UNK, len(tokenizer)), tokenizer.banned_ids())
        return [random.choice(ids, length).tolist() for length in (min(3, longest), longest)]

    sources = list(map(template.wrap, random_lines(vocabulary.source)))
    targets = [[*line, EOS] for line in random_lines(vocabulary.target)]
    translates = isinstance(model.network, EncoderDecoder)
    with inference(model), torch.autocast(model.device.type, enabled=False):
        ours = torch.cat(model.line_log_probs(Batch.of(targets, sources if translates else None).to(model.device)))
    if translates:
        engine = CTranslate2Engine(folder, vocabulary)
        theirs = engine.score([(source, target[:-1]) for source, target in zip(sources, targets, strict=True)])
    else:
        engine = open_model("Generator", folder)
        tokens = vocabulary.target.tokens if vocabulary.architecture else distinct_tokens(vocabulary.target)
        start = vocabulary.target.start_token if vocabulary.architecture else tokens[EOS]
        lines = [[start, *(tokens[index] for index in line)] for line in targets]
        theirs = [line.log_probs for line in engine.score_batch(lines, max_batch_size=1)]  # it cannot pad a window
    gap = np.abs(ours.cpu().numpy() - np.concatenate(theirs, axis=None)).max()
    tolerance = 5 * _TOLERANCE if vocabulary.architecture else _TOLERANCE  # Marian's softmax loses its padding token
    _require_equal(gap < tolerance, model, f"their log-probabilities differ by up to {gap:.2g}")
    return engine


def _require_equal(condition: bool, model: Any, cause: str) -> None:
    require(condition, f"CTranslate2 would not compute what this {type(model.network).__name__} does: {cause}.")


def _require_standard(model: Any) -> None:
    """Refuse networks, heads and embeddings that CTranslate2 lacks, and subclasses that override the computation."""
    network = model.network
    head = model.head
    only = "Only a Transformer or a CausalTransformer, with a Softmax, can go to CTranslate2"
    is_causal = isinstance(getattr(network, "stack", None), Stack)  # a fork may have dropped the language models
    require(isinstance(network, Transformer) or is_causal, f"{only}, not the network {type(network).__name__}.")
    require(isinstance(head, Softmax), f"{only}, not the head {type(head).__name__}.")
    is_looked_up = model.embeddings.is_plain_table and not model.vocabulary.source.factor_ids
    require(is_looked_up, "CTranslate2 cannot take composed vectors or factors.")
    for module in (*network.modules(), model.embeddings, head):
        for base, names in _COMPUTING_METHODS.items():
            if isinstance(module, base):
                own = [name for name in names if getattr(type(module), name) is not getattr(base, name)]
                _require_equal(not own, model, f"{type(module).__name__} overrides {', '.join(own)}")


def _spec_of(model: Any) -> Any:
    """Return CTranslate2's model spec for a model, filled with its weights."""
    _require_standard(model)
    network = model.network
    head = model.head
    vocabulary = model.vocabulary
    translates = isinstance(network, Transformer)
    specs = import_ctranslate2().specs
    stack = network.decoder if translates else network.stack
    settings = _settings(network.shape, stack)
    length = MIN_POSITIONS + math.ceil(2 * max(vocabulary.length_ratio, 1) * vocabulary.longest)
    decoder_only = {} if translates else {"with_encoder_attention": False, "sliding_window": network.context}
    decoder = specs.TransformerDecoderSpec(len(stack.blocks), **settings, **decoder_only)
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
    spec.config.bos_token = "</s>"
    spec.config.layer_norm_epsilon = nn.LayerNorm(1).eps
    spec.validate()
    return spec


def _settings(shape: Shape, stack: Stack) -> dict[str, Any]:
    norms = shape.norms
    pre_norm = norms.before != "absent"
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
        "rotary_dim": 0 if stack.positions == "rotary" else None,  # 0 rotates all dimensions of a head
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
            raise UserError(f"CTranslate2 needs the standard blocks, but {error}.") from None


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
