"""Ways in which a language model learns from the text that it is scoring."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator

import torch
from torch import Tensor

from lit_seq.batch import Batch
from lit_seq.errors import require
from lit_seq.language_model.surprisal import unpadded_batch
from lit_seq.layers.interfaces import State, inference, map_state
from lit_seq.part import Fraction, NonNegative, Part, Positive
from lit_seq.tasks.next_token import NextTokenTask
from lit_seq.tokenization.tokenizers import EOS

_TOKENS_AT_ONCE = 512
_COSINE_SHARPNESS = 9


class Adaptation(Part, ABC):
    """A method for `validate` and `test`, whose perplexity is logged apart, as `perplexity/NAME`."""

    name: str

    @abstractmethod
    def log_probs(self, task: NextTokenTask, ids: Tensor) -> Tensor:
        """Return the log-probability (N,) of each of `ids`, read as one text. Each is scored before it is learned."""


def _chunks(ids: Tensor, length: int) -> Iterator[Batch]:
    inputs = torch.cat([ids.new_tensor([EOS]), ids[:-1]])
    return map(unpadded_batch, inputs[None].split(length, 1), ids[None].split(length, 1))


class NeuralCache(Adaptation):
    """Mixes in the tokens that followed similar vectors a short while ago (Grave et al. 2017).

    Args:
        size: How many tokens are remembered.
        sharpness: Multiplies the product of two vectors, as the paper's theta does. By default the cache takes 9 times
            their cosine instead, which does not depend on how long a network's vectors are.
        share: The cache's share of the probability.
    """

    name = "cache"

    def __init__(
        self, size: Positive[int] = 500, sharpness: NonNegative[float] | None = None, share: Fraction = 0.12
    ) -> None:
        self.size = size
        self.sharpness = sharpness
        self.share = share

    def log_probs(self, task: NextTokenTask, ids: Tensor) -> Tensor:
        keys = torch.zeros(0, task.network.dim, device=ids.device)
        tokens = ids[:0]
        state = None
        parts = []
        with inference(task):
            for batch in _chunks(ids, _TOKENS_AT_ONCE):
                output = task(batch, state)
                state = output.state
                keys = torch.cat([keys[-self.size :], output.hidden[0]])
                tokens = torch.cat([tokens[-self.size :], batch.targets[0]])
                parts.append(self.mix(task.token_log_probs(batch, output.hidden)[0], keys, tokens))
        return torch.cat(parts)

    def mix(self, log_probs: Tensor, keys: Tensor, tokens: Tensor) -> Tensor:
        """Mix the cache into the log-probabilities (T,) of the last T `tokens` (N,), which followed `keys` (N, D)."""
        new = slice(-len(log_probs), None)
        positions = torch.arange(len(tokens), device=tokens.device)
        age = positions[new, None] - positions
        in_cache = (age > 0) & (age <= self.size)
        if self.sharpness is None:
            keys = torch.nn.functional.normalize(keys, dim=1)
        sharpness = _COSINE_SHARPNESS if self.sharpness is None else self.sharpness
        scores = (sharpness * keys[new] @ keys.T).to(log_probs.dtype).masked_fill(~in_cache, -torch.inf)
        cached = (scores.softmax(1) * (tokens[new, None] == tokens)).sum(1)
        mixed = torch.logaddexp(log_probs + log_probs.new_tensor(-self.share).log1p(), (self.share * cached).log())
        return mixed.where(in_cache.any(1), log_probs)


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
        self,
        lr: NonNegative[float] = 3e-5,
        decay: NonNegative[float] = 0.002,
        epsilon: Positive[float] = 2e-5,
        length: Positive[int] = 20,
        batches: Positive[int] = 50,
    ) -> None:
        self.lr = lr
        self.decay = decay
        self.epsilon = epsilon
        self.length = length
        self.batches = batches

    def log_probs(self, task: NextTokenTask, ids: Tensor) -> Tensor:
        weights: list[Tensor] = [weight for weight in task.parameters() if weight.requires_grad]
        state = None
        parts = []
        # cuDNN's recurrent layers have no backward pass in evaluation mode.
        with torch.inference_mode(False), inference(task), torch.backends.cudnn.flags(enabled=False):
            trained = [weight.clone() for weight in weights]
            all_rms = self._gradient_rms(task, weights)
            mean_rms = torch.stack([rms.mean() for rms in all_rms]).mean()
            rates = [self.lr / (rms + self.epsilon) for rms in all_rms]
            decays = [(self.decay * rms / mean_rms).clamp(max=1) for rms in all_rms]
            try:
                for batch in _chunks(ids.clone(), self.length):
                    nll, gradients, state = _gradients(task, weights, batch, state)
                    require(nll.isfinite().all(), f"DynamicEvaluation has diverged. Lower its lr (now {self.lr:g}).")
                    parts.append(-nll)
                    torch._foreach_lerp_(weights, trained, decays)
                    torch._foreach_addcmul_(weights, gradients, rates, value=-1)
            finally:
                torch._foreach_copy_(weights, trained)
        return torch.cat(parts)

    def _gradient_rms(self, task: NextTokenTask, weights: list[Tensor]) -> list[Tensor]:
        batches = list(itertools.islice(task.data.some_training_batches(), self.batches))
        squares = [torch.zeros_like(weight) for weight in weights]
        for batch in batches:
            _, gradients, _ = _gradients(task, weights, batch.to(task.device), None)
            torch._foreach_addcmul_(squares, gradients, gradients)
        return [(total / len(batches)).sqrt() for total in squares]


@torch.enable_grad()
def _gradients(task: NextTokenTask, weights: list[Tensor], batch: Batch, state: State) -> tuple[Tensor, list, State]:
    """Return the batch's NLL (N,), the gradients of its mean, and the state after it."""
    output = task(batch, state)
    shares = batch.mask.flatten() / max(batch.tokens, 1)
    loss, nll = task.head.loss(output.hidden.flatten(0, 1), batch.targets.flatten(), shares)
    return nll, list(torch.autograd.grad(loss, weights, materialize_grads=True)), map_state(Tensor.detach, output.state)
