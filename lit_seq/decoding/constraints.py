"""Rules on what may be written next. Each sets the log-probability of what it forbids to minus infinity."""

from dataclasses import dataclass
from typing import Protocol, Self

import torch
from torch import Tensor

from lit_seq.batch import EOS, UNK
from lit_seq.text.segments import is_blank, one_line
from lit_seq.text.tokenizers import Tokenizer

_MOST_LEADING_BLANKS = 8  # fewer than any limit on a translation's length


class Constraint(Protocol):
    """A rule that search applies before each choice."""

    def __call__(self, log_probs: Tensor, history: Tensor, sentences: Tensor) -> None:
        """Edit `log_probs` (B, K, V), given the tokens so far (B, K, T) and each sentence's first index (B,)."""


@dataclass
class OneVisibleLine:
    """Forbids line breaks, an unknown token that no text holds, and a line in which nothing shows.

    Attributes:
        banned: The ids never to write.
        visible: (V,) Which ids show something.
    """

    banned: Tensor
    visible: Tensor

    @classmethod
    def of(cls, tokenizer: Tokenizer) -> Self:
        """Read off a tokenizer which of its tokens are which."""
        texts = ["", *(tokenizer.decode([index]) for index in range(1, len(tokenizer)))]
        banned = [index for index, text in enumerate(texts) if one_line(text) != text]
        banned += [] if tokenizer.has_unknown else [UNK]
        return cls(torch.tensor(banned, dtype=torch.long), torch.tensor([not is_blank(text) for text in texts]))

    def __call__(self, log_probs: Tensor, history: Tensor, sentences: Tensor) -> None:
        self.banned, self.visible = self.banned.to(log_probs.device), self.visible.to(log_probs.device)
        log_probs.index_fill_(2, self.banned, -torch.inf)
        blank = ~self.visible[history].any(2)  # (B, K)
        log_probs[:, :, EOS].masked_fill_(blank, -torch.inf)
        if history.shape[2] == _MOST_LEADING_BLANKS:
            log_probs.masked_fill_(blank[:, :, None] & ~self.visible, -torch.inf)
