"""Which words of a generated text occur in the training text."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import regex

from lit_seq.data.cache import cached
from lit_seq.data.module import TextDataModule
from lit_seq.data.store import save_array
from lit_seq.tokenization.vocabulary import fingerprint

_WORD = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]|[\w--[\p{Han}\p{Hiragana}\p{Katakana}]]+", regex.V1)


def count_seen_words(text: str, data: TextDataModule) -> tuple[int, int]:
    """Return how many words of `text` are among those trained on, and how many it has. Case and punctuation aside."""
    training, tokenizer = data.training_text, data.tokenizers[-1]

    def write(folder: Path) -> None:
        written = set[str]()
        for line in training.lines(0, 1, "Listing the words"):
            written.update(tokenizer.join_subwords(line).split())
        save_array(folder / "words.npy", np.unique(_hashes(map(tokenizer.normalize, written))))

    key = [training.digest, training.hold_out and [data.running, data.seed], fingerprint([tokenizer])]
    words = _hashes([text])
    return int(np.isin(words, np.load(cached("words", key, write) / "words.npy")).sum()), len(words)


def _hashes(texts: Iterable[str]) -> np.ndarray:
    words = (word.encode(errors="replace") for text in texts for word in _WORD.findall(text.casefold()))
    return np.frombuffer(b"".join(hashlib.blake2b(word, digest_size=8).digest() for word in words), np.uint64)
