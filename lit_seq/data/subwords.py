"""Subword sampling, after BPE-dropout (Provilkov et al. 2020): a piece is now and then spelled in smaller ones.

This works on ids. SentencePiece's own sampling needs the text again, and cannot be seeded for each epoch.
"""

import re

import numpy as np

from lit_seq.data.store import TokenStore
from lit_seq.tokenization.tokenizers import Tokenizer

BYTE = re.compile(r"<0x[0-9A-F]{2}>")
_ROUNDS = 3


def halves_of(tokenizer: Tokenizer) -> np.ndarray:
    """Return the two commonest pieces (V, 2) that spell each piece, or -1 where there are none."""
    ids = {token: index for index, token in enumerate(tokenizer.tokens) if index > 1 and not BYTE.fullmatch(token)}
    halves = np.full((len(tokenizer), 2), -1)
    for token, index in ids.items():
        splits = [(ids.get(token[:at], -1), ids.get(token[at:], -1)) for at in range(1, len(token))]
        halves[index] = min((split for split in splits if min(split) > 0), key=sum, default=(-1, -1))
    return halves


def split_at_random(store: TokenStore, halves: np.ndarray, share: float, random: np.random.Generator) -> TokenStore:
    """Return the same text with `share` of its pieces split, and that share of the new halves again."""
    ids, ends, divisible = store.ids, store.lengths.cumsum() - 1, halves[:, 0] > 0
    fresh = np.arange(len(ids))
    for _ in range(_ROUNDS):
        chosen = fresh[divisible[ids[fresh]] & (random.random(len(fresh), np.float32) < share)]
        first, second = halves[ids[chosen]].T
        ids, ends = np.insert(ids, chosen, first), ends + np.searchsorted(chosen, ends)
        moved = chosen + np.arange(len(chosen))
        ids[moved + 1] = second
        fresh = np.stack([moved, moved + 1], 1).ravel()
    return TokenStore(ids, np.diff(ends, prepend=-1).astype(np.int32), store.counts)
