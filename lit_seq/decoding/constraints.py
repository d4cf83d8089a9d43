"""Rules on what may be written next. Each sets the log-probability of what it forbids to minus infinity."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import torch
from torch import Tensor

from lit_seq.special_ids import EOS
from lit_seq.tokenization.tokenizers import Tokenizer
from lit_seq.tokenization.words import writable_ids

_MOST_LEADING_BLANKS = 8  # fewer than the usual limit on any translation's length


class Constraint(Protocol):
    """A rule that search applies before each choice."""

    def __call__(self, log_probs: Tensor, history: Tensor, sentences: Tensor) -> None:
        """Edit `log_probs` (B, K, V), given the tokens so far (B, K, T) and each sentence's first index (B,)."""


def constrain(
    log_probs: Tensor, history: Tensor, sentences: Tensor, max_lengths: Tensor, constraints: Sequence[Constraint]
) -> None:
    """Apply the constraints, except that a sentence at its greatest length ends, whatever they say."""
    ending = log_probs[:, :, EOS].clone()
    for constraint in constraints:
        constraint(log_probs, history, sentences)
    if (full := max_lengths <= history.shape[2]).any():
        log_probs[full] = -torch.inf
        log_probs[full, :, EOS] = ending[full].clamp(min=-1e9)


@dataclass
class OneVisibleLine:
    """Forbids line breaks, tokens that no text holds, and a line in which nothing shows.

    Attributes:
        banned: The ids never to write.
        visible: (V,) Which ids show something.
    """

    banned: Tensor
    visible: Tensor

    @classmethod
    def of(cls, tokenizer: Tokenizer) -> Self:
        """Read off a tokenizer which of its tokens are which."""
        banned, visible = writable_ids(tokenizer)
        return cls(torch.tensor(banned, dtype=torch.long), torch.tensor(visible))

    def __call__(self, log_probs: Tensor, history: Tensor, sentences: Tensor) -> None:
        self.banned, self.visible = self.banned.to(log_probs.device), self.visible.to(log_probs.device)
        log_probs.index_fill_(2, self.banned, -torch.inf)
        blank = ~self.visible[history].any(2)  # (B, K)
        log_probs[:, :, EOS].masked_fill_(blank, -torch.inf)
        if history.shape[2] == _MOST_LEADING_BLANKS:
            log_probs.masked_fill_(blank[:, :, None] & ~self.visible, -torch.inf)


@dataclass
class MinLength:
    """Forbids the end of the line before each sentence has its `lengths` (B,)."""

    lengths: Tensor

    def __call__(self, log_probs: Tensor, history: Tensor, sentences: Tensor) -> None:
        log_probs[:, :, EOS].masked_fill_(self.lengths[sentences, None] > history.shape[2], -torch.inf)


@dataclass
class NoRepeat:
    """Forbids a token that would repeat a run of `length` tokens."""

    length: int

    def __call__(self, log_probs: Tensor, history: Tensor, sentences: Tensor) -> None:
        if history.shape[2] >= self.length:
            runs = history.unfold(2, self.length, 1)  # (B, K, runs, length)
            begun = history[:, :, None, history.shape[2] - self.length + 1 :]
            bans = torch.where((runs[..., :-1] == begun).all(3), -torch.inf, 0.0)
            log_probs.scatter_add_(2, runs[..., -1], bans.to(log_probs.dtype))


@dataclass
class ForcedPrefix:
    """Makes each sentence start with its `ids` (B, P), padded by `EOS`, whatever the `others` say."""

    ids: Tensor
    others: Sequence[Constraint]

    def __call__(self, log_probs: Tensor, history: Tensor, sentences: Tensor) -> None:
        due = self.ids[sentences, min(history.shape[2], self.ids.shape[1] - 1)]
        forced, tokens = due != EOS, due[due != EOS]
        kept = log_probs[forced, :, tokens]
        for constraint in self.others:
            constraint(log_probs, history, sentences)
        log_probs[forced] = -torch.inf
        log_probs[forced, :, tokens] = kept
