"""The gradient's norm, layer by layer."""

from collections import defaultdict
from typing import TYPE_CHECKING, Any

from lightning.pytorch import Callback, Trainer
from torch import nn

if TYPE_CHECKING:
    from lit_seq.tasks.task import Task


class GradientNorms(Callback):
    """Logs each layer's gradient norm before clipping, as `gradient_norm/NAME`."""

    def on_before_optimizer_step(self, trainer: Trainer, task: "Task", optimizer: Any) -> None:
        layers = defaultdict(list)
        for name, parameter in task.named_parameters():
            if parameter.grad is not None:
                layers[name.rpartition(".")[0]].append(parameter.grad)
        norms = {name: nn.utils.get_total_norm(each, task.optimizer.norm_type) for name, each in layers.items()}
        task.log_dict({f"gradient_norm/{name}": norm for name, norm in norms.items()}, batch_size=1)
