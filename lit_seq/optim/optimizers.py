"""The optimizers that a task can be given."""

import sys
from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import nn

from lit_seq.errors import UserError, require
from lit_seq.optim.muon import MuonWithAdamW
from lit_seq.part import Fraction, NonNegative, Part, Positive, check_setting


class Optimizer(Part, ABC):
    """The settings that all optimizers take. A subclass documents only what it adds.

    Args:
        lr: The peak learning rate, which the schedule scales.
        weight_decay: The weight decay of matrices and embeddings. Biases and norm gains get none.
        clip: Clip the gradient to this norm, unless the Trainer sets its own `gradient_clip_val`.
        norm_type: The p of the p-norm by which the gradient is clipped.
        lr_scales: Learning-rate factors by module or weight name, such as `{embeddings: 0.5, network.encoder: 0.1}`.
    """

    may_change_on_resume = ("lr", "clip")

    def __init__(
        self,
        lr: Positive[float],
        weight_decay: NonNegative[float],
        clip: Positive[float] | None,
        norm_type: float = 2.0,
        lr_scales: dict[str, float] | None = None,
    ) -> None:
        require(norm_type > 0, f"norm_type must be above 0, but is {norm_type}.")  # it may be infinite
        for name, scale in (lr_scales or {}).items():
            check_setting(name, scale, NonNegative[float])
        self.lr = lr
        self.weight_decay = weight_decay
        self.clip = clip
        self.norm_type = norm_type
        self.lr_scales = lr_scales

    def build(self, task: nn.Module, network: nn.Module, fused: bool) -> torch.optim.Optimizer:
        """Make the optimizer for all of `task`, in which `network` holds the hidden layers."""
        embeddings = {module.weight for module in network.modules() if isinstance(module, nn.Embedding)}
        hidden = set(network.parameters()) - embeddings
        groups = []
        for scale, parameters in self._by_scale(task):
            matrices = [p for p in parameters if p.ndim == 2 and p in hidden]
            tables = [p for p in parameters if p.ndim > 2 or (p.ndim == 2 and p not in hidden)]
            groups += [
                {"params": matrices, "weight_decay": self.weight_decay, "lr_scale": scale},
                {"params": tables, "weight_decay": self.weight_decay, "lr_scale": scale},
                {"params": [p for p in parameters if p.ndim < 2], "weight_decay": 0.0, "lr_scale": scale},
            ]
        return self.make(groups, fused)

    def _by_scale(self, task: nn.Module) -> list[tuple[float, list[nn.Parameter]]]:
        """Group the trained parameters by the longest prefix in `lr_scales` that matches their name."""
        scales = {"": 1.0} | (self.lr_scales or {})
        groups: dict[str, list[nn.Parameter]] = {prefix: [] for prefix in sorted(scales)}
        for name, parameter in task.named_parameters():
            matching = [prefix for prefix in scales if not prefix or f"{name}.".startswith(f"{prefix}.")]
            if parameter.requires_grad:
                groups[max(matching, key=len)].append(parameter)
        for prefix in self.lr_scales or ():
            modules = ", ".join(dict.fromkeys(".".join(name.split(".")[:2]) for name, _ in task.named_parameters()))
            require(groups[prefix], f"lr_scales names {prefix!r}, which has no weights to train. There are {modules}.")
        return [(scales[prefix], parameters) for prefix, parameters in groups.items()]

    @abstractmethod
    def make(self, groups: list[dict[str, Any]], fused: bool) -> torch.optim.Optimizer:
        """Make the torch optimizer from three parameter groups: hidden matrices, embeddings and the like, and vectors.

        Three more follow for each entry of `lr_scales`. A group's `lr_scale` multiplies the schedule's rate.
        """


class Muon(Optimizer):
    """Muon on the network's matrices and AdamW on everything else. Of our optimizers, it needs the fewest steps.

    Args:
        momentum: Muon's Nesterov momentum.
        betas: AdamW's decay rates for the first and second moments of the gradient.
    """

    def __init__(
        self,
        lr: float = 0.012,
        weight_decay: float = 0.1,
        clip: float | None = 1.0,
        norm_type: float = 2.0,
        momentum: Fraction = 0.9,
        betas: tuple[Fraction, Fraction] = (0.9, 0.98),
        lr_scales: dict[str, float] | None = None,
    ) -> None:
        super().__init__(lr, weight_decay, clip, norm_type, lr_scales)
        self.momentum = momentum
        self.betas = (betas[0], betas[1])

    def make(self, groups: list[dict[str, Any]], fused: bool) -> torch.optim.Optimizer:
        groups = [group | {"orthogonal": number % 3 == 0} for number, group in enumerate(groups)]
        return MuonWithAdamW(groups, self.lr, self.momentum, self.betas)


class AdamW(Optimizer):
    """Adam with decoupled weight decay.

    Args:
        betas: The decay rates for the first and second moments of the gradient.
        amsgrad: Use the AMSGrad variant.
    """

    def __init__(
        self,
        lr: float = 2e-3,
        weight_decay: float = 0.0,
        clip: float | None = 1.0,
        norm_type: float = 2.0,
        betas: tuple[Fraction, Fraction] = (0.9, 0.98),
        amsgrad: bool = False,
        lr_scales: dict[str, float] | None = None,
    ) -> None:
        super().__init__(lr, weight_decay, clip, norm_type, lr_scales)
        self.betas = (betas[0], betas[1])
        self.amsgrad = amsgrad

    def make(self, groups: list[dict[str, Any]], fused: bool) -> torch.optim.Optimizer:
        return torch.optim.AdamW(groups, self.lr, self.betas, weight_decay=0.0, amsgrad=self.amsgrad, fused=fused)


class Adam(AdamW):
    """Adam (Kingma and Ba 2015), whose weight decay is an L2 penalty in the gradient."""

    def make(self, groups: list[dict[str, Any]], fused: bool) -> torch.optim.Optimizer:
        return torch.optim.Adam(groups, self.lr, self.betas, amsgrad=self.amsgrad, fused=fused)


class SGD(Optimizer):
    """Stochastic gradient descent.

    Args:
        momentum: The momentum factor: the fraction of the previous update that is kept.
    """

    def __init__(
        self,
        lr: float = 20.0,
        weight_decay: float = 0.0,
        clip: float | None = 0.25,
        norm_type: float = 2.0,
        momentum: Fraction = 0.0,
        lr_scales: dict[str, float] | None = None,
    ) -> None:
        super().__init__(lr, weight_decay, clip, norm_type, lr_scales)
        self.momentum = momentum

    def make(self, groups: list[dict[str, Any]], fused: bool) -> torch.optim.Optimizer:
        return torch.optim.SGD(groups, self.lr, self.momentum, fused=fused)


class AdaDelta(Optimizer):
    """AdaDelta (Zeiler 2012), with a decay rate of 0.95."""

    def __init__(
        self,
        lr: float = 1.0,
        weight_decay: float = 0.0,
        clip: float | None = 1.0,
        norm_type: float = 2.0,
        lr_scales: dict[str, float] | None = None,
    ) -> None:
        super().__init__(lr, weight_decay, clip, norm_type, lr_scales)

    def make(self, groups: list[dict[str, Any]], fused: bool) -> torch.optim.Optimizer:
        return torch.optim.Adadelta(groups, self.lr, rho=0.95)


class TorchOptimizer(Optimizer):
    """Wraps any torch optimizer, given by its class path.

    Args:
        path: The optimizer's class, such as `torch.optim.RAdam`.
        arguments: The optimizer's keyword arguments, other than `lr` and `weight_decay`.
    """

    def __init__(
        self,
        path: str,
        lr: float = 1e-3,
        weight_decay: float = 0.0,
        clip: float | None = 1.0,
        norm_type: float = 2.0,
        arguments: dict[str, Any] | None = None,
        lr_scales: dict[str, float] | None = None,
    ) -> None:
        super().__init__(lr, weight_decay, clip, norm_type, lr_scales)
        self.path = path
        self.arguments = arguments or {}
        require(not {"lr", "weight_decay"} & set(self.arguments), "Give lr and weight_decay outside of arguments.")
        require(not path.endswith((".LBFGS", ".SparseAdam")), f"{path} cannot step on a batch's dense gradient.")

    def make(self, groups: list[dict[str, Any]], fused: bool) -> torch.optim.Optimizer:
        kind = find_subclass(self.path, torch.optim.Optimizer)  # only now, so that the trained model loads without it
        try:
            return kind([group for group in groups if group["params"]], lr=self.lr, **self.arguments)
        except (TypeError, ValueError) as error:
            raise UserError(f"{self.path} refuses its arguments: {error}") from None


def find_subclass(path: str, base: type) -> Any:
    """Return the class `path` from a module that is already imported, so that a checkpoint cannot trigger an import."""
    module, _, name = path.rpartition(".")
    example = base.__module__.removesuffix(".optimizer")
    require(module, f"The class {path} needs its module's name too, as in {example}.{path}.")
    require(module in sys.modules, f"The class {path} is not known. Import its module, or pass --import {module}.")
    kind = vars(sys.modules[module]).get(name)
    require(isinstance(kind, type) and issubclass(kind, base), f"{path} is not a torch {base.__name__}.")
    return kind
