"""Synthetic gradients across the boundaries of BPTT: Jaderberg et al. 2017, "Decoupled Neural Interfaces"."""

from typing import Any

import torch
from torch import Tensor, nn

from lit_seq.errors import require
from lit_seq.layers.interfaces import Backbone, State, inference, map_state, tensors_of
from lit_seq.part import NonNegative, Positive
from lit_seq.tasks.add_on import AddOn, Step
from lit_seq.tasks.task import Task


class SyntheticGradients(AddOn):
    """Learns to predict the gradient that later chunks would send to the carried state, and trains the model on it.

    Args:
        scale: The factor on the predicted gradient.
        hidden: The width of the predictor's two hidden layers; by default that of the state.
    """

    _fixed = ("hidden",)
    name = None

    def __init__(self, scale: NonNegative[float] = 0.1, hidden: Positive[int] | None = None) -> None:
        super().__init__()
        self.scale = scale
        self.hidden = hidden
        self._predictor_loss: Tensor | None = None

    def check(self, task: Task) -> None:
        require(isinstance(task.network, Backbone), "SyntheticGradients is for language models.")
        is_fixed = 0 < _state_size(task.network, 1) == _state_size(task.network, 2)
        require(is_fixed, f"SyntheticGradients needs a state of one size, which {type(task.network).__name__} lacks.")

    def build(self, task: Task) -> None:
        size = _state_size(task.network, 1)
        width = self.hidden or size
        last = nn.Linear(width, size)
        self.predictor = nn.Sequential(nn.Linear(size, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), last)
        for parameter in last.parameters():
            nn.init.zeros_(parameter)

    def start_run(self, task: Task) -> None:
        carried = task.data.contiguous and not getattr(task.data, "random_windows", False)
        require(carried, "SyntheticGradients needs a BPTTDataModule that carries the state, without random_windows.")

    def enter(self, state: State) -> State:
        if state is None:
            return None
        flat, self._predictor_loss = _TrainPredictor.apply(_flat(state), self.predictor(_flat(state)))
        parts = iter(flat.split([part[0].numel() for part in tensors_of(state)], 1))
        return map_state(lambda part: next(parts).reshape(part.shape).to(part.dtype).contiguous(), state)

    def penalty(self, step: Step) -> Tensor:
        """Return a surrogate loss whose value is 0, and whose gradient trains both the model and the predictor."""
        predictor_loss = self._predictor_loss
        self._predictor_loss = None
        if predictor_loss is None:  # DDP needs a gradient for every parameter
            predictor_loss = 0 * torch.stack([parameter.sum() for parameter in self.parameters()]).sum()
        if not step.batch.has_next:
            return predictor_loss
        state = _flat(step.output.state)
        with torch.no_grad():
            future = self.predictor(state)
        return predictor_loss + self.scale * (future * (state - state.detach())).sum()


class _TrainPredictor(torch.autograd.Function):
    """The identity on a state. Its backward pass regresses the prediction on the state's true gradient (L2 loss).

    The second output is 0. It is added to the loss, so its gradient is the factor by which the loss was scaled.
    """

    @staticmethod
    def forward(ctx: Any, state: Tensor, prediction: Tensor) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(prediction)
        return state.clone(), state.new_zeros(())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor, scale: Tensor) -> tuple[None, Tensor]:
        return None, 2 * (scale * ctx.saved_tensors[0] - gradient)


def _flat(state: State) -> Tensor:
    return torch.cat([part.flatten(1) for part in tensors_of(state)], 1)


def _state_size(network: Backbone, length: int) -> int:
    x = next(network.parameters(), torch.zeros(())).new_zeros(1, length, network.dim)
    with inference(network):
        return sum(part.numel() for part in tensors_of(network(x, network.initial_state(x)).state))
