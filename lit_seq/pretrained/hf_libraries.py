"""Calls into the optional `transformers` and `peft`: building a model offline, and LoRA (Hu et al. 2022)."""

import contextlib
import importlib
import json
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from lit_seq.errors import UserError, is_interactive, require

_DROPOUTS = (("dropout_rate",), ("dropout",), ("resid_pdrop", "embd_pdrop", "attn_pdrop"), ("attention_dropout",))
_CHOOSING_CODE = ("implementation", "auto_map", "quantization", "kernel")  # config keys that select, or download, code
_BASE = ".base_layer."


def extra(name: str = "transformers") -> Any:
    """Import a module of the optional `transformers` extra, or raise a `UserError` that says how to install it."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        package = name.partition(".")[0]
        raise UserError(f"A Hugging Face model needs {package}: pip install 'lit-seq[transformers]'.") from None


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Silence the warnings of `transformers`, and keep its progress bars out of log files."""
    logging = extra("transformers.utils.logging")
    with contextlib.ExitStack() as restore, warnings.catch_warnings():
        restore.callback(logging.set_verbosity, logging.get_verbosity())
        logging.set_verbosity_error()
        if logging.is_progress_bar_enabled() and not is_interactive():
            restore.callback(logging.enable_progress_bar)
            logging.disable_progress_bar()
        warnings.filterwarnings("ignore", "Recommended: pip install sacremoses")  # which encoding never calls
        yield


def architecture_of(model: Any) -> dict[str, Any]:
    """Return what `empty_model` needs, as plain values: the configurations, and the names of tied weights."""
    names: dict[int, list[str]] = {}
    for name, weight in model.named_parameters(remove_duplicate=False):
        names.setdefault(id(weight), []).append(name)
    return {
        "config": json.loads(model.config.to_json_string()),
        "generation": json.loads(model.generation_config.to_json_string()),
        "tied": [group for group in names.values() if len(group) > 1],
    }


def dropout_keys(config: Mapping[str, Any]) -> tuple[str, ...]:
    """Return the keys of a Hugging Face config that `PretrainedNetwork.dropout` sets."""
    return next((keys for keys in _DROPOUTS if keys[0] in config), ())


def model_class(config: Any) -> Any:
    """Return the `transformers` auto class for a config: sequence-to-sequence or causal language model."""
    return extra().AutoModelForSeq2SeqLM if config.is_encoder_decoder else extra().AutoModelForCausalLM


def empty_model(architecture: Mapping[str, Any], changes: Mapping[str, Any], **settings: Any) -> Any:
    """Build a model in float32 whose weights are yet to be loaded, with any `changes` to its configuration."""
    entries = {**architecture["config"], **changes}
    entries = {key: value for key, value in entries.items() if not any(word in key for word in _CHOOSING_CODE)}
    kind = entries["model_type"]
    require(kind in extra().CONFIG_MAPPING, f"This transformers does not know the model type {kind!r}. Upgrade it.")
    with quietly(), extra("transformers.initialization").no_init_weights():
        config = extra().CONFIG_MAPPING[kind].from_dict(entries)
        model = model_class(config).from_config(config, dtype="float32", trust_remote_code=False, **settings)
        model.generation_config = extra().GenerationConfig.from_dict(dict(architecture["generation"]))
    for first, *others in architecture["tied"]:
        for owner, _, name in (other.rpartition(".") for other in others):
            setattr(model.get_submodule(owner), name, model.get_parameter(first))
    return model


def add_adapters(model: Any, rank: int) -> None:
    """Freeze a model, and give a LoRA adapter to each of its linear layers but the output layer."""
    peft = extra("peft")
    is_transposed = any(isinstance(module, extra().Conv1D) for module in model.modules())  # as in GPT-2
    config = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear", fan_in_fan_out=is_transposed)
    peft.inject_adapter_in_model(config, model)


def fit_to_adapters(model: Any, weights: dict[str, Any], prefix: str) -> None:
    """Adapt a state dict without LoRA, in place, to a model with new adapters. Reject adapters of another rank."""
    own = model.state_dict(prefix=prefix)
    if given := {name: tensor.shape for name, tensor in weights.items() if ".lora_" in name}:
        require(
            given == {name: tensor.shape for name, tensor in own.items() if ".lora_" in name},
            "These weights have LoRA adapters of another rank than `lora`. Keep the rank, or first merge them into the "
            "model with `export --to transformers`.",
        )
        return
    for name, tensor in own.items():
        if ".lora_" in name:
            weights[name] = tensor
        elif _BASE in name and name.replace(_BASE, ".") in weights:
            weights[name] = weights.pop(name.replace(_BASE, "."))


def merged_weights(model: Any) -> dict[str, Any]:
    """Return the model's state dict with any LoRA adapters merged into the base weights."""
    weights = {name.replace(_BASE, "."): tensor for name, tensor in model.state_dict().items() if ".lora_" not in name}
    for name, layer in model.named_modules():
        if hasattr(layer, "get_delta_weight"):
            weights[f"{name}.weight"] = weights[f"{name}.weight"] + layer.get_delta_weight("default").detach()
    return weights
