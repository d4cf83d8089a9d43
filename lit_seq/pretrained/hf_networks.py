"""Wraps Hugging Face models as lit_seq networks, with embeddings and a head that use the models' own weights."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from lit_seq.errors import require, say, warn
from lit_seq.kernels.attention import without_cudnn
from lit_seq.kernels.cross_entropy import cross_entropy, log_softmax_, logits_of
from lit_seq.kernels.dispatch import takes_cpu_path
from lit_seq.layers.dropout import Dropout
from lit_seq.layers.embeddings import Embeddings
from lit_seq.layers.heads import Head, Softmax
from lit_seq.layers.interfaces import Backbone, EncoderDecoder, Network, Output, State
from lit_seq.part import Fraction, Positive
from lit_seq.pretrained import hf_libraries
from lit_seq.pretrained.hf_libraries import extra
from lit_seq.pretrained.hf_tokenizer import language_tokens, open_tokenizer
from lit_seq.pretrained.new_tokens import extend_pretrained
from lit_seq.tokenization.vocabulary import Vocabulary

KeysValues = list[tuple[Tensor, Tensor]]  # each layer's, (B, H, T, D / H)

_T5 = ("t5", "mt5", "umt5")
_RATES = {(False, False): 1e-4, (False, True): 5e-4, (True, False): 5e-4, (True, True): 1e-3}  # by (T5, LoRA)
_MAX_CONTEXT = 4096  # tokens, so that the time for a long text is linear in its length
_ATTENTION = "lit_seq_beams"


class PretrainedNetwork(Network):
    """A pretrained Hugging Face model, created by `hf:NAME`. Its config is stored in the task's vocabulary.

    Args:
        name: The hub name or the folder that the model was loaded from.
        dropout: The model's main dropout rate, which overrides the one in its Hugging Face config.
        lora: Train only LoRA adapters of this rank (Hu et al. 2022), and any embedding tables that have new tokens.

    Attributes:
        model: The wrapped `transformers` model.
    """

    _fixed = ("name",)
    may_change_on_fine_tuning = ("lora",)
    runs_in_bfloat16 = True
    model: Any

    def __init__(self, name: str, dropout: Fraction = 0.1, lora: Positive[int] | None = None) -> None:
        super().__init__()
        self.name = name
        self.dropout = dropout
        self.lora = lora

    def __setattr__(self, name: str, value: Any) -> None:
        """Rebuild the model when `dropout` or `lora` changes, since both take effect only at construction."""
        rebuilds = name in ("dropout", "lora") and "model" in self._modules
        if rebuilds and name == "lora":
            require(self.lora in (None, value), "This network has its adapters. Load it again to choose another rank.")
        super().__setattr__(name, value)
        if rebuilds:
            old = self.model
            self._build()
            self.to(old.device, old.dtype).train(self.training).load_state_dict(old.state_dict(prefix="model."))

    def vocabulary_layers(self, task: Any) -> tuple[Embeddings, Head]:
        require(task.vocabulary.architecture, f"This network needs its weights. Start from them, with hf:{self.name}.")
        is_set = (getattr(task.embeddings, name) for name in ("word_dropout", "max_norm", "vectors", "target_vectors"))
        require(
            isinstance(task.head, Softmax | OutputLayer) and not any(is_set),
            "A pretrained network brings its own vectors and softmax. Leave out the settings of embeddings and head.",
        )
        self._architecture: Mapping[str, Any] = task.vocabulary.architecture
        self._build()
        ids = task.vocabulary.target.original_ids
        # lit_seq starts a language model's input with EOS, so map that id to the model's own start token.
        inputs = [task.vocabulary.target.start_id, *ids[1:]] if isinstance(self, Backbone) else ids
        return IdMapping(inputs), OutputLayer(ids).follow(self)

    def _build(self, **settings: Any) -> None:
        config = self._architecture["config"]
        changes = {key: 0.0 for key in config if key.endswith("layerdrop")}  # DDP needs every layer in every step
        if (keys := hf_libraries.dropout_keys(config)) and config[keys[0]] != self.dropout:
            changes |= dict.fromkeys(keys, self.dropout)
        self.model = hf_libraries.empty_model(self._architecture, changes, **settings)
        self.dim = self.model.get_output_embeddings().weight.shape[1]
        for parent in list(self.model.modules()):
            for name, child in parent.named_children():
                if type(child) is nn.Dropout:  # ours is several times faster on a CPU
                    setattr(parent, name, Dropout(child.p))
        if self.lora:
            hf_libraries.add_adapters(self.model, self.lora)
        if self.lora and self._architecture.get("extended"):
            for weight in self.model.parameters():
                weight.requires_grad |= len(weight) == config["vocab_size"]

    def _load_from_state_dict(self, weights: dict[str, Tensor], prefix: str, *others: Any) -> None:
        """Rename `weights` to fit any LoRA adapters. torch calls this before it loads the child modules."""
        hf_libraries.fit_to_adapters(self.model, weights, f"{prefix}model.")
        super()._load_from_state_dict(weights, prefix, *others)

    @property
    def fine_tuning_lr(self) -> float:
        """The default peak learning rate for AdamW. It is higher for LoRA, and for T5, whose weights are larger."""
        return _RATES[self.model.config.model_type in _T5, bool(self.lora)]

    def extend_vocabulary(self, task: Any, data: Any) -> None:
        """See `lit_seq.extend_vocabulary`."""
        extend_pretrained(task, data)

    def save_pretrained(self, folder: Path, vocabulary: Any) -> None:
        """Save for `from_pretrained`, with any LoRA adapters merged, and set to the latest translation direction."""
        model = hf_libraries.empty_model(vocabulary.architecture, {})
        model.load_state_dict(hf_libraries.merged_weights(self.model))
        folder.mkdir(exist_ok=True)
        vocabulary.source.write_files(folder)
        original = open_tokenizer(folder)
        if model.config.is_encoder_decoder:
            _set_direction(model, original, vocabulary)
        with hf_libraries.quietly():
            model.save_pretrained(folder)
            original.save_pretrained(folder)


def _set_direction(model: Any, original: Any, vocabulary: Vocabulary) -> None:
    """Store the languages and task prefix in a `transformers` model and tokenizer. Print what they cannot store."""
    tokenizer: Any = vocabulary.source
    sides = dict(vocabulary.sides or {})
    tokens = language_tokens(original)
    prefix = vocabulary.source_prefix or ""
    model.config.update({"prefix": vocabulary.source_prefix, "lit_seq_languages": sides})
    generation = model.generation_config
    if not (generation.max_length or generation.max_new_tokens):  # or `generate` would stop after 20
        generation.max_length = 2 * vocabulary.longest
    if tokenizer.names_source:
        if "target" in sides:
            start = "forced_bos_token_id" if tokenizer.prompt_length > 1 else "decoder_start_token_id"
            setattr(generation, start, tokenizer.language_ids[sides["target"]])
        listed = getattr(original, "lang_code_to_id", None)  # some classes take only the languages of a fixed list
        for side, attribute in (("source", "src_lang"), ("target", "tgt_lang")):
            if side in sides and (listed is None or sides[side] in listed):
                setattr(original, attribute, sides[side] if listed else tokens[sides[side]])
            elif side == "source" and side in sides:
                say(f"In transformers, replace each source's first id by that of {tokens[sides[side]]}.")
    elif "target" in sides:
        prefix = f"{tokens[sides['target']]} {prefix}"
    if prefix:
        say(f"In transformers, put {prefix!r} before each source.")


class PretrainedBackbone(PretrainedNetwork, Backbone):
    """A causal Hugging Face model, such as GPT-2 or Llama. `hf:NAME` makes one.

    When its context window is full, it drops the older half and re-encodes the rest, so it reads text of any length.
    """

    def forward(self, x: Tensor, state: State) -> Output:
        context = min(getattr(self.model.config, "max_position_embeddings", _MAX_CONTEXT), _MAX_CONTEXT)
        window, layers = state or (x[:, :0], [])  # the ids in the context, and their keys and values
        hidden = []
        while x.shape[1]:
            cached = window.shape[1]
            if cached == context:
                window = window[:, context // 2 :]
                cached = 0
            new = x[:, : context - window.shape[1]]
            x = x[:, new.shape[1] :]
            window = torch.cat([window, new], 1)
            cache = _as_cache(layers if cached else [])
            with without_cudnn():
                output = self.model.base_model(window[:, cached:], cache=cache, use_cache=True)
            hidden.append(output.last_hidden_state[:, -new.shape[1] :])
            layers = _from_cache(cache)
        return Output(torch.cat(hidden, 1), (window, layers))


class Memory(NamedTuple):
    """An encoded source."""

    prompt: Tensor  # the decoder prompt
    hidden: Tensor  # (B, S, D)
    mask: Tensor  # (B, S)
    cross: KeysValues  # of the cross-attention, filled by a search's first step


class PretrainedEncoderDecoder(PretrainedNetwork, EncoderDecoder):
    """A Hugging Face encoder-decoder, such as OPUS-MT, NLLB, M2M-100 or T5. `hf:NAME` makes one."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        _register_attention()  # for a spawned rank, which builds nothing
        super().__setstate__(state)

    def _build(self, **settings: Any) -> None:
        _register_attention()
        super()._build(attn_implementation=_ATTENTION)
        positions = getattr(self.model.config, "max_position_embeddings", None)
        self.max_length = positions and positions - self._architecture["opening"]

    def encode(self, x: Tensor, mask: Tensor) -> Memory:
        to_half = torch.is_autocast_enabled(x.device.type) and torch.get_autocast_dtype(x.device.type) == torch.float16
        if self.model.config.model_type in _T5 and (to_half or self.model.dtype == torch.float16):
            warn("T5 models overflow in float16, and their loss becomes NaN. Use bf16-mixed or 32-true.")
        prompt, source = x.tensor_split([self._architecture["opening"]], 1)
        mask = mask[:, prompt.shape[1] :]
        self._refuse_long(source)
        with without_cudnn():
            hidden = self.model.get_encoder()(source, attention_mask=mask).last_hidden_state
        return Memory(prompt, hidden, mask, [])

    def decode(self, y: Tensor, memory: Memory, state: State = None, mask: Tensor | None = None) -> Output:
        self._refuse_long(y)
        length = y.shape[1]
        if state is None:
            y = torch.cat([memory.prompt.repeat_interleave(len(y) // len(memory.mask), 0), y[:, 1:]], 1)
        cache = extra().EncoderDecoderCache(_as_cache(state or ()), _as_cache(memory.cross)) if mask is None else None
        source = {"encoder_hidden_states": memory.hidden, "encoder_attention_mask": memory.mask}
        with without_cudnn():
            output = self.model.get_decoder()(y, **source, cache=cache, use_cache=cache is not None)
        if cache is not None:
            state = _from_cache(cache.self_attention_cache)
            memory.cross[:] = [(k.contiguous(), v.contiguous()) for k, v in _from_cache(cache.cross_attention_cache)]
        scale = self.dim**-0.5 if getattr(self.model.config, "scale_decoder_outputs", False) else 1.0
        return Output(output.last_hidden_state[:, -length:] * scale, state)

    def _refuse_long(self, ids: Tensor) -> None:
        require(
            not self.max_length or ids.shape[1] <= self.max_length,
            f"A line has {ids.shape[1]:,} tokens, and this model reads {self.max_length}. Split it into sentences.",
        )


def _as_cache(layers: Sequence[tuple[Tensor, Tensor]]) -> Any:
    """Wrap these keys and values in a `DynamicCache` without copying them, as its constructor would."""
    cache = extra().DynamicCache([(keys[:, :, :0], values[:, :, :0]) for keys, values in layers])
    for layer, keys_values in zip(cache.layers, layers, strict=True):
        layer.keys, layer.values = keys_values
    return cache


def _from_cache(cache: Any) -> KeysValues:
    return [(layer.keys, layer.values) for layer in cache.layers]


def _register_attention() -> None:
    extra().AttentionInterface.register(_ATTENTION, _attend)
    extra().AttentionMaskInterface.register(_ATTENTION, _attention_mask)


def _attention_mask(*arguments: Any, **settings: Any) -> Tensor | None:
    """Build the SDPA mask of `transformers`. On a GPU, omit its test for a skippable mask, which forces a sync."""
    if not takes_cpu_path(torch.device(settings.get("device", "cpu"))):
        settings |= {"allow_is_causal_skip": False, "allow_is_bidirectional_skip": False}
    return extra("transformers.masking_utils").sdpa_mask(*arguments, **settings)


def _attend(module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **settings: Any) -> Any:
    """The SDPA attention of `transformers`, except that a sentence's K beams share one copy of the source's KV."""
    attend = extra("transformers.integrations.sdpa_attention").sdpa_attention_forward
    if len(query) == len(key):
        return attend(module, query, key, value, mask, **settings)
    together = query.unflatten(0, (len(key), -1)).transpose(1, 2).flatten(2, 3)  # (B, H, K * T, D / H)
    settings |= {"is_causal": False, "position_bias": None}  # T5's is zero in cross-attention
    attended, _ = attend(module, together, key, value, None if mask is None else mask[:, :, :1], **settings)
    return attended.reshape(len(query), -1, *attended.shape[2:]), None


class IdMapping(Embeddings):
    """Maps lit_seq ids to Hugging Face ids instead of to vectors, since each model family embeds them its own way."""

    _is_derived = True

    def __init__(self, original_ids: Sequence[int]) -> None:
        super().__init__()
        self.ids = nn.Buffer(torch.tensor(original_ids), persistent=False)

    def of_source(self, ids: Tensor) -> Tensor:
        return self.ids[ids]

    of_target = of_source


class OutputLayer(Head):
    """A pretrained model's output layer, with the chunked cross-entropy kernel that never materialises all logits."""

    _is_derived = True

    def __init__(self, original_ids: Sequence[int]) -> None:
        super().__init__()
        self.ids = nn.Buffer(torch.tensor(original_ids), persistent=False)
        self.moved = nn.Buffer((self.ids != torch.arange(len(self.ids))).nonzero()[:, 0], persistent=False)
        self.no_bias = nn.Buffer(torch.zeros(len(self.ids)), persistent=False)

    def follow(self, network: PretrainedNetwork) -> "OutputLayer":
        """Use the output weights of `network.model`, without registering the network as a submodule."""
        vars(self)["_network"] = network
        config = network.model.config
        self._cap = getattr(config, "final_logit_softcapping", None)  # Gemma 2's, which the kernel lacks
        self._scale = getattr(config, "logit_scale", None) or 1  # Cohere's
        if config.model_type.startswith("granite"):
            self._scale = 1 / getattr(config, "logits_scaling", 1)
        return self

    def build(self, embeddings: Embeddings, counts: Sequence[int]) -> None:
        """Create nothing, since the pretrained network owns the output weights."""

    def _linear(self, hidden: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the input, the weight and the bias of the logits. A model that scales them has no bias."""
        model = vars(self)["_network"].model
        weight = model.get_output_embeddings().weight
        bias = getattr(model, "final_logits_bias", model.get_output_embeddings().bias)
        if model.config.model_type == "marian" and weight.requires_grad and torch.is_grad_enabled():
            # Freeze the padding embedding: it is the decoder's start, which Marian and CTranslate2 assume is zero.
            padding = self.ids.new_full((1,), model.config.pad_token_id)
            weight = weight.view_as(weight)
            weight.register_hook(lambda gradient: gradient.index_fill(0, padding, 0))
        return hidden * self._scale, weight, self.no_bias if bias is None else bias.flatten()

    def log_probs(self, hidden: Tensor) -> Tensor:
        logits = logits_of(*self._linear(hidden))
        if self._cap:
            logits = self._cap * torch.tanh(logits / self._cap)
        logits[:, self.moved] = logits[:, self.ids[self.moved]]
        return log_softmax_(logits)

    def loss(self, hidden: Tensor, targets: Tensor, weights: Tensor, smoothing: float = 0.0) -> tuple[Tensor, Tensor]:
        if self._cap:
            return super().loss(hidden, targets, weights, smoothing)
        return cross_entropy(*self._linear(hidden), self.ids[targets], weights, smoothing)[:2]

    def paired_loss(
        self, hidden: Tensor, targets: Tensor, weights: Tensor, smoothing: float, other: Tensor, kl_weight: float
    ) -> tuple[Tensor, Tensor]:
        if self._cap:
            return super().paired_loss(hidden, targets, weights, smoothing, other, kl_weight)
        loss, _, divergence = cross_entropy(
            *self._linear(hidden), self.ids[targets], weights, smoothing, other * self._scale, kl_weight
        )
        return loss, divergence
