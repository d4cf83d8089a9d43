"""Ways in which a language model learns from the text that it is scoring."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from lit_seq.batch import Batch
from lit_seq.errors import require, require_fraction, require_not_negative, require_positive
from lit_seq.networks.modes import inference
from lit_seq.networks.state import map_state
from lit_seq.part import Part
from lit_seq.special_ids import EOS

if TYPE_CHECKING:
    from lit_seq.language_model.model import LanguageModel

_TOKENS_AT_ONCE = 512
_COSINE_SHARPNESS = 9


class Adaptation(Part, ABC):
    """A method for `validate` and `test`, whose perplexity is logged apart, as `perplexity/NAME`."""

    name: str

    @abstractmethod
    def log_probs(self, task: "LanguageModel", ids: Tensor) -> Tensor:
        """Return the log-probability (N,) of each of `ids`, read as one text. Each is scored before it is learned."""


def _chunks(ids: Tensor, length: int) -> Iterator[Batch]:
    for inputs, targets in zip(
        torch.cat([ids.new_tensor([EOS]), ids[:-1]]).split(length), ids.split(length), strict=True
    ):
        yield Batch(inputs[None], targets[None], torch.ones_like(targets[None], dtype=torch.bool), len(targets))


class NeuralCache(Adaptation):
    """Mixes in the tokens that followed similar vectors a short while ago (Grave et al. 2017).

    Args:
        size: How many tokens are remembered.
        sharpness: Multiplies the product of two vectors, as the paper's theta does. By default the cache takes 9 times
            their cosine instead, which does not depend on how long a network's vectors are.
        share: The cache's share of the probability.
    """

    name = "cache"

    def __init__(self, size: int = 500, sharpness: float | None = None, share: float = 0.12) -> None:
        require_positive(size=size)
        require_not_negative(sharpness=sharpness)
        require_fraction(share=share)
        self.size, self.sharpness, self.share = size, sharpness, share

    def log_probs(self, task: "LanguageModel", ids: Tensor) -> Tensor:
        pieces, state, keys, tokens = [], None, torch.zeros(0, task.network.dim, device=ids.device), ids[:0]
        with inference(task):
            for batch in _chunks(ids, _TOKENS_AT_ONCE):
                output = task(batch, state)
                keys = torch.cat([keys[-self.size :], output.hidden[0]])
                tokens, state = torch.cat([tokens[-self.size :], batch.targets[0]]), output.state
                pieces.append(self.mix(task.token_log_probs(batch, output.hidden)[0], keys, tokens))
        return torch.cat(pieces)

    def mix(self, log_probs: Tensor, keys: Tensor, tokens: Tensor) -> Tensor:
        """Improve the log-probabilities (T,) of the last T `tokens` (N,), which followed `keys` (N, D)."""
        new, places = len(log_probs), torch.arange(len(tokens), device=tokens.device)
        age = places[-new:, None] - places
        held = (age > 0) & (age <= self.size)
        sharpness = self.sharpness
        if sharpness is None:
            keys, sharpness = torch.nn.functional.normalize(keys, dim=1), _COSINE_SHARPNESS
        scores = (sharpness * keys[-new:] @ keys.T).to(log_probs.dtype).masked_fill(~held, -torch.inf)
        cached = (scores.softmax(1) * (tokens[-new:, None] == tokens)).sum(1)
        mixed = torch.logaddexp(log_probs + log_probs.new_tensor(-self.share).log1p(), (self.share * cached).log())
        return mixed.where(held.any(1), log_probs)


class DynamicEvaluation(Adaptation):
    """Takes a gradient step on each segment once it is scored (Krause et al. 2018). It needs the training text.

    Args:
        lr: The step size, relative to each weight's root mean square gradient in training.
        decay: How fast weights return to their trained values, which they all have again afterwards.
        epsilon: Is added to that root mean square.
        length: The tokens in a segment. The paper has 5, which is slower.
        batches: The training batches on which the root mean square is measured.
    """

    name = "dynamic"

    def __init__(
        self, lr: float = 3e-5, decay: float = 0.002, epsilon: float = 2e-5, length: int = 20, batches: int = 50
    ) -> None:
        require_not_negative(lr=lr, decay=decay)
        require_positive(epsilon=epsilon, length=length, batches=batches)
        self.lr, self.decay, self.epsilon, self.length, self.batches = lr, decay, epsilon, length, batches

    def log_probs(self, task: "LanguageModel", ids: Tensor) -> Tensor:
        # cuDNN's recurrent layers have no backward pass in evaluation mode.
        with torch.inference_mode(False), inference(task), torch.backends.cudnn.flags(enabled=False):
            weights: list[Tensor] = [each for each in task.parameters() if each.requires_grad]
            trained, sizes = [each.clone() for each in weights], self._gradient_sizes(task, weights)
            usual = torch.stack([size.mean() for size in sizes]).mean()
            rates = [self.lr / (size + self.epsilon) for size in sizes]
            pulls = [(self.decay * size / usual).clamp(max=1) for size in sizes]
            pieces, state = [], None
            try:
                for batch in _chunks(ids.clone(), self.length):
                    nll, gradients, state = _learn_from(task, weights, batch, state)
                    require(nll.isfinite().all(), f"DynamicEvaluation has diverged. Lower its lr (now {self.lr:g}).")
                    pieces.append(-nll)
                    torch._foreach_lerp_(weights, trained, pulls)
                    torch._foreach_addcmul_(weights, gradients, rates, value=-1)
            finally:
                torch._foreach_copy_(weights, trained)
        return torch.cat(pieces)

    def _gradient_sizes(self, task: "LanguageModel", weights: list[Tensor]) -> list[Tensor]:
        squares, batches = [torch.zeros_like(each) for each in weights], task.data.some_training_batches()
        count = 0
        for batch in itertools.islice(batches, self.batches):
            gradients, count = _learn_from(task, weights, batch.to(task.device), None)[1], count + 1
            torch._foreach_addcmul_(squares, gradients, gradients)
        return [(each / count).sqrt() for each in squares]


@torch.enable_grad()
def _learn_from(
    task: "LanguageModel", weights: list[Tensor], batch: Batch, state: Any
) -> tuple[Tensor, list[Tensor], Any]:
    """Return the batch's NLL (N,), the gradients of its mean, and the state after it."""
    output, shares = task(batch, state), batch.mask.flatten() / max(batch.tokens, 1)
    loss, nll = task.head.loss(output.hidden.flatten(0, 1), batch.targets.flatten(), shares)
    return nll, list(torch.autograd.grad(loss, weights, materialize_grads=True)), map_state(Tensor.detach, output.state)
