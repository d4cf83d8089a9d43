"""LoRA (Hu et al. 2022), through `peft`: each matrix stays as it is, and learns a correction of low rank."""

from typing import Any

from torch import Tensor

from lit_seq.errors import require
from lit_seq.pretrained.library import extra

_BASE = ".base_layer."
_ALPHA_PER_RANK = 2


def add_adapters(model: Any, rank: int) -> None:
    """Freeze a model, and give an adapter to each of its linear layers but the output layer."""
    peft = extra("peft")
    is_transposed = any(isinstance(module, extra().Conv1D) for module in model.modules())  # as in GPT-2
    config = peft.LoraConfig(
        r=rank, lora_alpha=_ALPHA_PER_RANK * rank, target_modules="all-linear", fan_in_fan_out=is_transposed
    )
    peft.inject_adapter_in_model(config, model)


def fit_to_adapters(model: Any, weights: dict[str, Tensor], prefix: str) -> None:
    """Let a model with new adapters load `weights` that have none, and refuse to lose those that have."""
    own = model.state_dict(prefix=prefix)
    given = {name: tensor.shape for name, tensor in weights.items() if ".lora_" in name}
    require(
        not given or given == {name: tensor.shape for name, tensor in own.items() if ".lora_" in name},
        "These weights have LoRA adapters of another rank than `lora`. Keep the rank, or first merge them into the "
        "model with `export --to transformers`.",
    )
    for name, tensor in () if given else own.items():
        if ".lora_" in name:
            weights[name] = tensor
        elif _BASE in name and name.replace(_BASE, ".") in weights:
            weights[name] = weights.pop(name.replace(_BASE, "."))


def merged_weights(model: Any) -> dict[str, Tensor]:
    """Return the weights of a model without adapters that computes the same."""
    weights = {name.replace(_BASE, "."): tensor for name, tensor in model.state_dict().items() if ".lora_" not in name}
    for name, layer in model.named_modules():
        if hasattr(layer, "get_delta_weight"):
            weights[f"{name}.weight"] = weights[f"{name}.weight"] + layer.get_delta_weight("default").detach()
    return weights
