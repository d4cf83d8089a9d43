"""A Hugging Face model without its weights, as plain values from which it is built again offline."""

import json
from collections.abc import Mapping
from typing import Any

import torch

from lit_seq.errors import require
from lit_seq.pretrained.library import extra, quietly

_DROPOUTS = (("dropout_rate",), ("dropout",), ("resid_pdrop", "embd_pdrop", "attn_pdrop"), ("attention_dropout",))
_CHOOSING_CODE = ("implementation", "auto_map", "quantization", "kernel")  # some of these would download it


def architecture_of(model: Any) -> dict[str, Any]:
    """Return the model's configurations, and the names of the weights that are one and the same."""
    names: dict[int, list[str]] = {}
    for name, weight in model.named_parameters(remove_duplicate=False):
        names.setdefault(id(weight), []).append(name)
    return {
        "config": json.loads(model.config.to_json_string()),
        "generation": json.loads(model.generation_config.to_json_string()),
        "tied": [group for group in names.values() if len(group) > 1],
    }


def dropout_keys(config: Mapping[str, Any]) -> tuple[str, ...]:
    """Return the entries of a configuration that our `dropout` stands for."""
    return next((keys for keys in _DROPOUTS if keys[0] in config), ())


def model_class(config: Any) -> Any:
    """Return the library's class that opens a configuration as a translator or as a language model."""
    return extra().AutoModelForSeq2SeqLM if config.is_encoder_decoder else extra().AutoModelForCausalLM


def empty_model(architecture: Mapping[str, Any], changes: Mapping[str, Any] | None = None, **settings: Any) -> Any:
    """Build a model in float32 whose weights are yet to be loaded, with any `changes` to its configuration."""
    library, entries = extra(), {**architecture["config"], **(changes or {})}
    entries = {key: value for key, value in entries.items() if not any(word in key for word in _CHOOSING_CODE)}
    kind = entries["model_type"]
    require(kind in library.CONFIG_MAPPING, f"This transformers does not know the model type {kind!r}. Upgrade it.")
    with quietly(), extra("transformers.initialization").no_init_weights():
        config = library.CONFIG_MAPPING[kind].from_dict(entries)
        model = model_class(config).from_config(config, dtype=torch.float32, trust_remote_code=False, **settings)
        model.generation_config = library.GenerationConfig.from_dict(dict(architecture["generation"]))
    for first, *others in architecture["tied"]:
        for owner, _, name in (other.rpartition(".") for other in others):
            setattr(model.get_submodule(owner), name, model.get_parameter(first))
    return model
