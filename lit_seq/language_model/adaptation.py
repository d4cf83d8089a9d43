"""Test-time adaptation of a language model: the neural cache and dynamic evaluation."""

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
    """A test-time adaptation method. `validate` and `test` log its perplexity separately, as `perplexity/NAME`."""

    name: str

    @abstractmethod
    def log_probs(self, task: NextTokenTask, ids: Tensor) -> Tensor:
        """Return the log-probabilities (N,) of the text `ids`. Each token is scored before the model adapts to it."""


def _chunks(ids: Tensor, length: int) -> Iterator[Batch]:
    inputs = torch.cat([ids.new_tensor([EOS]), ids[:-1]])
    return map(unpadded_batch, inputs[None].split(length, 1), ids[None].split(length, 1))


class NeuralCache(Adaptation):
    """The neural cache (Grave et al. 2017): boosts recent tokens whose hidden states resemble the current one.

    Args:
        size: The number of recent tokens in the cache.
        sharpness: The paper's theta, which scales the dot product of two hidden states. By default the score is
            9 times their cosine instead, which does not depend on the norm of a network's hidden states.
        share: The interpolation weight of the cache distribution, the paper's lambda.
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
        """Interpolate the cache into `log_probs` (T,) of the last T `tokens` (N,). `keys` (N, D) are hidden states."""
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
    """Dynamic evaluation (Krause et al. 2018): a gradient step after scoring each segment. Needs the training text.

    Args:
        lr: The learning rate. Each gradient is divided by its root mean square (RMS) on the training text.
        decay: The rate at which weights decay towards their trained values. They are fully restored afterwards.
        epsilon: The constant added to the RMS gradient before dividing by it.
        length: The number of tokens in a segment. The paper uses 5, which is slower.
        batches: The number of training batches on which the RMS gradient is estimated.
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
        state = None
        parts = []
        # cuDNN's recurrent layers have no backward pass in evaluation mode.
        with torch.inference_mode(False), inference(task), torch.backends.cudnn.flags(enabled=False):
            # Listed under the lock of `inference`, since another thread's weight dropout swaps a parameter out.
            weights: list[Tensor] = [weight for weight in task.parameters() if weight.requires_grad]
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
    token_weights = batch.mask.flatten() / max(batch.tokens, 1)
    loss, nll = task.head.loss(output.hidden.flatten(0, 1), batch.targets.flatten(), token_weights)
    return nll, list(torch.autograd.grad(loss, weights, materialize_grads=True)), map_state(Tensor.detach, output.state)
