"""The precision in which a model trains soonest on the hardware at hand."""

from typing import TYPE_CHECKING

import torch

from lit_seq.kernels.matmul import has_fast_bfloat16

if TYPE_CHECKING:
    from lit_seq.tasks.task import Task

_PACKAGES = ("lit_seq.", "torch.", "transformers.", "peft.")


def fastest_precision(task: "Task", device: torch.device) -> str:
    """Return `bf16-mixed` if the device has it and the task gains by it, and otherwise `32-true`.

    A model with a user's own class in it may never have run under autocast, so it is left in full precision.
    """
    is_ours = all(type(module).__module__.startswith(_PACKAGES) for module in task.modules())
    return "bf16-mixed" if is_ours and task.gains_from_bfloat16 and has_fast_bfloat16(device) else "32-true"
