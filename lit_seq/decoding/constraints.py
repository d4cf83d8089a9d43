"""Decoding constraints: length limits, forced prefixes, banned tokens and n-gram blocking."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lit_seq.batch import pad
from lit_seq.decoding.options import MAX_LEADING_BLANKS, Request
from lit_seq.tokenization.tokenizers import EOS


class Constraints:
    """The decoding constraints for a batch of requests.

    Args:
        requests: Each sentence's minimum and maximum length, and its forced prefix.
        banned: The token ids never to generate, such as line breaks.
        visible: (V,) Which token ids are not blank. A translation needs at least one. Its device is used throughout.
        no_repeat: Block repeated n-grams of this many tokens.
    """

    def __init__(self, requests: Sequence[Request], banned: Tensor, visible: Tensor, no_repeat: int | None) -> None:
        self._banned = banned
        self._visible = visible
        self._no_repeat = no_repeat
        self._min_lengths = torch.tensor([request.min_length for request in requests], device=visible.device)
        self.max_lengths = torch.tensor([request.max_length for request in requests], device=visible.device)
        self.longest = max(request.max_length for request in requests)
        self._shortest = min(request.max_length for request in requests)
        self._prefixes = pad([[*request.prefix, EOS] for request in requests])[0].to(visible.device)

    def apply(self, log_probs: Tensor, history: Tensor, sentences: Tensor) -> None:
        """Set the forbidden tokens in `log_probs` (B, K, V) to minus infinity, in place.

        `history` (B, K, T) has the tokens so far, and `sentences` (B,) the indices of their requests.
        A forced token overrides all other constraints: the next token of a prefix, or EOS at the maximum length.
        """
        length = history.shape[2]
        is_full = self.max_lengths[sentences] <= length
        forced = self._prefixes[sentences, min(length, self._prefixes.shape[1] - 1)].masked_fill(is_full, EOS)
        is_forced = (is_full | (forced != EOS))[:, None, None]
        forced = forced[:, None, None].expand(-1, log_probs.shape[1], 1)
        forced_log_probs = log_probs.gather(2, forced).clamp(min=-1e9)

        log_probs.index_fill_(2, self._banned, -torch.inf)
        is_blank = ~self._visible[history].any(2)  # (B, K)
        log_probs[:, :, EOS].masked_fill_(is_blank | (self._min_lengths[sentences, None] > length), -torch.inf)
        if length == MAX_LEADING_BLANKS:
            log_probs.masked_fill_(is_blank[:, :, None] & ~self._visible, -torch.inf)
        if self._no_repeat and length >= self._no_repeat:
            ngrams = history.unfold(2, self._no_repeat, 1)  # (B, K, ngrams, n)
            context = history[:, :, None, length - self._no_repeat + 1 :]
            bans = torch.where((ngrams[..., :-1] == context).all(3), -torch.inf, 0.0)
            log_probs.scatter_add_(2, ngrams[..., -1], bans.to(log_probs.dtype))

        if length >= self._shortest or length < self._prefixes.shape[1] - 1:  # otherwise no token is forced
            log_probs.masked_fill_(is_forced, -torch.inf)
            log_probs.scatter_(2, forced, forced_log_probs.where(is_forced, log_probs.gather(2, forced)))
