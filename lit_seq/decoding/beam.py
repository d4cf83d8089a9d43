"""Batched beam search, for any model that implements `Stepper`, and the constraints that sampling shares with it."""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor, nn

from lit_seq.batch import pad
from lit_seq.decoding.options import MAX_LEADING_BLANKS, PATIENCE, Hypothesis, Request, Search
from lit_seq.kernels.dispatch import steps_between_reads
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


class Stepper(Protocol):
    """An incremental decoder that holds K hypotheses for each of B sentences. It starts with K = 1."""

    def step(self, tokens: Tensor) -> Tensor:
        """Read each hypothesis's latest token (B * K,), and return the log-probabilities (B * K, V) of the next."""

    def select(self, rows: Tensor) -> None:
        """Reorder the decoder state, keeping `rows` (B', K') of the last step. Sentences stay apart and in order."""


def beam_search(stepper: Stepper, constraints: Constraints, search: Search) -> list[list[Hypothesis]]:
    """Return each sentence's finished hypotheses, best first. No sentence affects another.

    The stopping rule is CTranslate2's. Of a step's `beam` best extensions, those that end in EOS are finished, and the
    next best replace them. A sentence is done when `PATIENCE * beam` have finished; in greedy search, when one has.
    """
    beam = search.beam
    device = constraints.max_lengths.device
    needed = PATIENCE * beam if beam > 1 else 1
    count = len(constraints.max_lengths)
    finished: list[list[Hypothesis]] = [[] for _ in range(count)]
    unread: list[tuple[Tensor, Tensor, Tensor]] = []
    sentences = torch.arange(count, device=device)  # (B,) the indices of the sentences still being searched
    missing = torch.full((count,), needed, device=device)  # (B,) how many more hypotheses each must finish
    history = torch.full((count, 1, 1), EOS, device=device)  # (B, K, 1 + T), starting with the start token
    totals = torch.zeros(count, 1, device=device)  # (B, K) the log-probabilities so far

    while True:
        batch, width, length = history.shape
        log_probs = stepper.step(history[:, :, -1].flatten()).unflatten(0, (batch, width))  # (B, K, V)
        constraints.apply(log_probs, history[:, :, 1:], sentences)

        # Each hypothesis has only one extension by EOS, so the best 2 * beam always include `beam` unfinished ones.
        extensions = log_probs.add_(totals[:, :, None]).flatten(1)  # (B, K * V)
        totals, chosen = extensions.topk(min(2 * beam, extensions.shape[1])) if beam > 1 else extensions.max(1, True)
        tokens = chosen % log_probs.shape[2]
        parents = chosen // log_probs.shape[2] + width * torch.arange(batch, device=device)[:, None]
        history = torch.cat([history.flatten(0, 1)[parents], tokens[:, :, None]], 2)

        has_ended = (tokens == EOS) & totals.isfinite()
        has_ended[:, beam:].fill_(False)
        unread.append((has_ended, history, totals))
        missing = missing - has_ended.sum(1)
        is_closed = (tokens == EOS) | (missing[:, None] <= 0)
        totals, kept = totals.masked_fill(is_closed, -torch.inf).topk(min(beam, totals.shape[1]))

        rows = torch.arange(batch, device=device)
        if length % steps_between_reads(device) == 0 or length > constraints.longest:
            collect(finished, sentences, unread)
            rows = totals[:, 0].isfinite().nonzero()[:, 0]  # (B',) drops the sentences that are done
            if not len(rows):
                return list(map(search.ranked, finished))
        sentences, missing, totals, kept = (tensor[rows] for tensor in (sentences, missing, totals, kept))
        history = history[rows[:, None], kept]
        stepper.select(parents[rows[:, None], kept])


def collect(finished: list[list[Hypothesis]], sentences: Tensor, unread: list[tuple[Tensor, Tensor, Tensor]]) -> None:
    """Move finished hypotheses to the host, into `finished`. `unread` has each step's `has_ended, history, totals`."""
    has_ended, histories, totals = zip(*unread, strict=True)
    unread.clear()
    length = histories[-1].shape[2]
    history = torch.cat([nn.functional.pad(ids, (0, length - ids.shape[2]), value=EOS) for ids in histories], 1)
    rows, columns = torch.cat(has_ended, 1).nonzero(as_tuple=True)
    ended = sentences[rows].tolist(), history[rows, columns, 1:].tolist(), torch.cat(totals, 1)[rows, columns].tolist()
    for sentence, ids, log_prob in zip(*ended, strict=True):
        finished[sentence].append(Hypothesis(ids[: ids.index(EOS)], log_prob))
