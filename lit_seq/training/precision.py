"""The precision in which a model trains soonest on the hardware at hand."""

from typing import TYPE_CHECKING

import torch

from lit_seq.kernels.matmul import has_fast_bfloat16

if TYPE_CHECKING:
    from lit_seq.tasks.task import Task


def fastest_precision(task: "Task", device: torch.device) -> str:
    """Return `bf16-mixed` if the device has it and the model gains by it, and otherwise `32-true`."""
    gains = task.gains_from_bfloat16 and task.network.runs_in_bfloat16
    return "bf16-mixed" if gains and has_fast_bfloat16(device) else "32-true"
