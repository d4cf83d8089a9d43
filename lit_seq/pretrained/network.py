"""What both kinds of pretrained network share: building the library's model, its adapters, and its cache."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from lit_seq.errors import require, require_fraction, require_positive
from lit_seq.layers.dropout import Dropout
from lit_seq.layers.heads import Softmax
from lit_seq.messages import warn
from lit_seq.networks.interfaces import Network
from lit_seq.part import assigned_from_outside
from lit_seq.pretrained.architecture import dropout_keys, empty_model
from lit_seq.pretrained.exporting import write_folder
from lit_seq.pretrained.extending import extend_pretrained
from lit_seq.pretrained.layers import OutputLayer, Renumbering
from lit_seq.pretrained.library import extra
from lit_seq.pretrained.lora import add_adapters, fit_to_adapters
from lit_seq.tokenization.vocabulary import Vocabulary

KeysValues = list[tuple[Tensor, Tensor]]
"""Each layer's keys and values, (B, H, T, D / H)."""

_T5 = ("t5", "mt5", "umt5")
_RATES = {(False, False): 1e-4, (False, True): 5e-4, (True, False): 5e-4, (True, True): 1e-3}  # by (T5, LoRA)


class PretrainedNetwork(Network):
    """A Hugging Face model, which `hf:NAME` makes. All that builds it is in the task's vocabulary.

    Args:
        name: Where it came from.
        dropout: Its main rate of dropout.
        lora: Train only adapters of this rank (Hu et al. 2022), and any tables that have new tokens.

    Attributes:
        model: The library's model.
    """

    _fixed = ("name",)
    runs_in_bfloat16 = True
    model: Any

    def __init__(self, name: str, dropout: float = 0.1, lora: int | None = None) -> None:
        super().__init__()
        require_fraction(dropout=dropout)
        require_positive(lora=lora)
        self.name, self.dropout, self.lora = name, dropout, lora
        self._architecture: Mapping[str, Any] = {}

    def __setattr__(self, name: str, value: Any) -> None:
        rebuilds = name in ("dropout", "lora") and "model" in self._modules and assigned_from_outside(self)
        if rebuilds and name == "lora":
            require(self.lora in (None, value), "This network has its adapters. Load it again to choose another rank.")
        super().__setattr__(name, value)
        if rebuilds:
            old = self.model
            self._build()
            self.to(old.device, old.dtype).train(self.training).load_state_dict(old.state_dict(prefix="model."))

    def vocabulary_layers(self, task: Any) -> tuple[Renumbering, OutputLayer]:
        vocabulary, embeddings = task.bound, task.embeddings
        require(vocabulary.architecture, f"This network needs its weights. Start from them, with hf:{self.name}.")
        require(
            isinstance(task.head, Softmax | OutputLayer)
            and not (embeddings.word_dropout or embeddings.max_norm or embeddings.vectors or embeddings.target_vectors),
            "A pretrained network brings its own vectors and softmax. Leave out the settings of embeddings and head.",
        )
        self._architecture = vocabulary.architecture
        self._build()
        return Renumbering(self.input_ids(vocabulary.target)), OutputLayer(vocabulary.target.theirs).follow(self)

    def input_ids(self, tokenizer: Any) -> list[int]:
        """Return what the model reads for each of our ids."""
        return tokenizer.theirs

    def _build(self, **settings: Any) -> None:
        config = self._architecture["config"]
        changes = {key: 0.0 for key in config if key.endswith("layerdrop")}  # DDP needs every layer in every step
        if (keys := dropout_keys(config)) and config[keys[0]] != self.dropout:
            changes |= dict.fromkeys(keys, self.dropout)
        self.model = model = empty_model(self._architecture, changes, **settings)
        self.dim = model.get_output_embeddings().weight.shape[1]
        for parent in list(model.modules()):
            for name, child in parent.named_children():
                if type(child) is nn.Dropout:  # ours is several times faster on a CPU
                    setattr(parent, name, Dropout(child.p))
        if self.lora:
            add_adapters(model, self.lora)
            for weight in model.parameters() if self._architecture.get("extended") else ():
                weight.requires_grad |= len(weight) == config["vocab_size"]

    def _load_from_state_dict(self, weights: dict[str, Tensor], prefix: str, *others: Any) -> None:
        """torch calls this before it loads the children, and lets it change the names."""
        fit_to_adapters(self.model, weights, f"{prefix}model.")
        super()._load_from_state_dict(weights, prefix, *others)

    @property
    def fine_tuning_lr(self) -> float:
        """The peak rate of AdamW that suits it. T5's weights are several times as large as other models'."""
        return _RATES[self.model.config.model_type in _T5, bool(self.lora)]

    def warn_of_float16(self, device: torch.device) -> None:
        """Tell the user if the model is about to overflow."""
        casts = torch.is_autocast_enabled(device.type) and torch.get_autocast_dtype(device.type) == torch.float16
        if self.model.config.model_type in _T5 and (casts or self.model.dtype == torch.float16):
            warn("T5 models overflow in float16, and their loss becomes NaN. Use bf16-mixed or 32-true.")

    def extend_vocabulary(self, task: Any, data: Any) -> None:
        """See `lit_seq.extend_vocabulary`."""
        extend_pretrained(task, data)

    def save_pretrained(self, folder: Path, vocabulary: Vocabulary) -> None:
        """Write what the library's `from_pretrained` opens."""
        write_folder(self.model, vocabulary, folder)


def as_cache(layers: Sequence[tuple[Tensor, Tensor]]) -> Any:
    """Return the library's cache, holding these keys and values themselves. Its constructor would copy them."""
    cache = extra().DynamicCache([(keys[:, :, :0], values[:, :, :0]) for keys, values in layers])
    for layer, (keys, values) in zip(cache.layers, layers, strict=True):
        layer.keys, layer.values = keys, values
    return cache


def from_cache(cache: Any) -> KeysValues:
    """Undo `as_cache`."""
    return [(layer.keys, layer.values) for layer in cache.layers]
