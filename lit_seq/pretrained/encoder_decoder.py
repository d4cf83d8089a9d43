"""A pretrained translator's network."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from lit_seq.errors import require
from lit_seq.networks.interfaces import EncoderDecoder, Output
from lit_seq.networks.state import State
from lit_seq.pretrained.library import extra
from lit_seq.pretrained.network import KeysValues, PretrainedNetwork, as_cache, from_cache

_ATTENTION = "lit_seq_beams"


class Memory(NamedTuple):
    """A source as the decoder reads it.

    Attributes:
        opening: (B, P) The ids that the decoder reads before it writes.
        hidden: (B, S, D)
        mask: (B, S)
        cross: What each layer makes of `hidden`. A search's first step fills it.
    """

    opening: Tensor
    hidden: Tensor
    mask: Tensor
    cross: KeysValues


class PretrainedEncoderDecoder(PretrainedNetwork, EncoderDecoder):
    """A Hugging Face encoder-decoder, such as OPUS-MT, NLLB, M2M-100 or T5. `hf:NAME` makes one."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        _register_attention()  # for a spawned rank, which builds nothing
        super().__setstate__(state)

    def _build(self, **settings: Any) -> None:
        _register_attention()
        super()._build(attn_implementation=_ATTENTION)
        config, self._opening = self.model.config, self._architecture["opening"]
        self._scale = self.dim**-0.5 if getattr(config, "scale_decoder_outputs", False) else 1.0
        positions = getattr(config, "max_position_embeddings", None)
        self.most_tokens = positions and positions - self._opening

    def encode(self, x: Tensor, mask: Tensor) -> Memory:
        self.warn_of_float16(x.device)
        opening, x, mask = x[:, : self._opening], x[:, self._opening :], mask[:, self._opening :]
        self._refuse_long(x)
        return Memory(opening, self.model.get_encoder()(x, attention_mask=mask).last_hidden_state, mask, [])

    def decode(self, y: Tensor, memory: Memory, state: State = None, mask: Tensor | None = None) -> Output:
        self._refuse_long(y)
        beams, length = len(y) // len(memory.mask), y.shape[1]
        if state is None:
            y = torch.cat([memory.opening.repeat_interleave(beams, 0), y[:, 1:]], 1)
        searches = mask is None
        cache = extra().EncoderDecoderCache(as_cache(state or ()), as_cache(memory.cross)) if searches else None
        hidden = self.model.get_decoder()(
            y,
            encoder_hidden_states=memory.hidden,
            encoder_attention_mask=memory.mask,
            cache=cache,
            use_cache=searches,
        ).last_hidden_state
        if cache is not None:
            state = from_cache(cache.self_attention_cache)
            memory.cross[:] = [(k.contiguous(), v.contiguous()) for k, v in from_cache(cache.cross_attention_cache)]
        return Output(hidden[:, -length:] * self._scale, state)

    def _refuse_long(self, ids: Tensor) -> None:
        require(
            not self.most_tokens or ids.shape[1] <= self.most_tokens,
            f"A line has {ids.shape[1]:,} tokens, and this model reads {self.most_tokens}. Split it into sentences.",
        )


def _register_attention() -> None:
    extra().AttentionInterface.register(_ATTENTION, _attend)
    extra().AttentionMaskInterface.register(_ATTENTION, extra("transformers.masking_utils").sdpa_mask)


def _attend(module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **settings: Any) -> Any:
    """The library's attention, except that a sentence's K hypotheses share one copy of its source's keys and values."""
    attend, beams = extra("transformers.integrations.sdpa_attention").sdpa_attention_forward, len(query) // len(key)
    if beams == 1:
        return attend(module, query, key, value, mask, **settings)
    together = query.unflatten(0, (-1, beams)).transpose(1, 2).flatten(2, 3)  # (B, H, K * T, D / H)
    settings |= {"is_causal": False, "position_bias": None}  # T5's is zero towards the source
    attended, _ = attend(module, together, key, value, None if mask is None else mask[:, :, :1], **settings)
    return attended.reshape(len(query), -1, *attended.shape[2:]), None
