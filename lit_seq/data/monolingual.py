"""Monolingual target-language text for back-translation. It stays on disk, and each epoch takes a sample."""

import dataclasses
import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lit_seq.data.cache import cached, hash_of
from lit_seq.data.dataset import Dataset, TokenStore, id_type
from lit_seq.data.prepare import BLANK, Texts, map_blocks, read_texts, source_hashes, with_progress
from lit_seq.errors import require
from lit_seq.readers.corpus import TextCorpus
from lit_seq.tokenization.tokenizers import Tokenizer
from lit_seq.tokenization.vocabulary import fingerprint

_SAMPLED_LINES = 2000
_MIN_LOG_ODDS = 0.2  # nats per token
_SAME_LANGUAGE_OVERLAP = 0.85  # of the sides' token frequencies, as in grammatical error correction


class MonolingualText:
    """The lines of monolingual corpora that can be back-translated, encoded as token ids.

    Args:
        corpora: The monolingual corpora.
        tokenizer: The target tokenizer.
        lengths: The minimum and maximum number of tokens in a usable line.
        references: The sentences of the validation and test sets. A line that is among them is left out.
        threads: How many cores to use.
    """

    def __init__(
        self,
        corpora: Sequence[TextCorpus],
        tokenizer: Tokenizer,
        lengths: tuple[int, int],
        references: Sequence[str],
        threads: int,
    ) -> None:
        self.name = ", ".join(corpus.name for corpus in corpora)
        self._vocabulary_size = len(tokenizer)
        self.digest = hash_of([corpus.digest() for corpus in corpora])
        refused = np.union1d(source_hashes(zip(references), 0), np.array([BLANK], np.uint64))

        def encode(block: list[Texts], threads: int) -> tuple[TokenStore, np.ndarray]:
            encoded = tokenizer.encode([line.strip() for (line,) in block], threads)
            sizes = np.array(list(map(len, encoded)))
            usable = (lengths[0] <= sizes) & (sizes <= lengths[1]) & ~np.isin(source_hashes(block, 0), refused)
            return TokenStore.of(list(itertools.compress(encoded, usable)), self._vocabulary_size), usable

        def write(folder: Path) -> None:
            read = total = 0
            with (folder / "ids").open("wb") as ids, (folder / "lines").open("wb") as lines:
                for store, usable in map_blocks(encode, with_progress(read_texts(corpora), "Encoding"), threads):
                    starts = total + store.lengths.cumsum(dtype=np.int64) - store.lengths
                    ids.write(store.ids.tobytes())
                    lines.write(np.stack([read + np.flatnonzero(usable), starts, store.lengths], 1).tobytes())
                    read += len(usable)
                    total += len(store.ids)
            (folder / "read").write_text(str(read))
            require(
                total,
                f"No line of {self.name} can be back-translated: each is blank, is a reference of valid or test, or "
                f"is not {lengths[0]} to {lengths[1]} tokens long. Give one sentence a line.",
            )

        inputs = [self.digest, fingerprint([tokenizer]), lengths, hash_of(references)]
        self._folder = cached("monolingual", inputs, write)
        self.row_count = int((self._folder / "read").read_text())

    def __len__(self) -> int:
        return (self._folder / "lines").stat().st_size // 24  # a row, a start and a length, of 8 bytes each

    def source_language_share(self, stores: Sequence[TokenStore], rows: np.ndarray) -> float:
        """Return the share of lines that a unigram model of the sources fits clearly better than one of the targets.

        Args:
            stores: The token stores of the training sources and targets.
            rows: The indices in `stores` of the pairs that go from the source language to the target language.
        """
        sample = rows[:: -(-len(rows) // _SAMPLED_LINES)]
        tokens = ([token for row in sample for token in store.line(row)] for store in stores)
        source, target = (np.bincount(ids, minlength=self._vocabulary_size) for ids in tokens)
        if np.minimum(source / source.sum(), target / target.sum()).sum() > _SAME_LANGUAGE_OVERLAP:
            return 0.0
        log_odds = np.log((source + 1) / (target + 1) * target.sum() / source.sum()) * (source + target > 0)
        lines, _ = self.draw(min(len(self), _SAMPLED_LINES), np.random.default_rng(0))
        return float(np.mean([log_odds[lines.line(row)].mean() > _MIN_LOG_ODDS for row in range(len(lines))]))

    def draw(self, count: int, random: np.random.Generator) -> tuple[TokenStore, np.ndarray]:
        """Sample `count` lines without replacement, with their rows. The files are unmapped after, to bound memory."""
        lines = np.memmap(self._folder / "lines", np.int64, mode="r").reshape(-1, 3)
        ids = np.memmap(self._folder / "ids", id_type(self._vocabulary_size), mode="r")
        rows, starts, lengths = np.asarray(lines[np.sort(random.choice(len(self), count, replace=False))]).T
        drawn = np.asarray(ids[np.arange(lengths.sum()) + np.repeat(starts - (lengths.cumsum() - lengths), lengths)])
        counts = np.bincount(drawn, minlength=self._vocabulary_size)
        return TokenStore(drawn, lengths.astype(np.int32), counts), rows

    def add_sample(self, dataset: Dataset, random: np.random.Generator, count: int, first_row: int) -> Dataset:
        """Append `count` sampled lines to `dataset` as its last subcorpus, each with a copy of itself as its source."""
        assert dataset.subcorpora is not None
        lines, rows = self.draw(count, random)
        return dataclasses.replace(
            dataset,
            stores=[store + lines for store in dataset.stores],
            indices=np.r_[dataset.indices, len(dataset.rows) + np.arange(count)],
            rows=np.r_[dataset.rows, first_row + rows],
            repeats=None if dataset.repeats is None else np.r_[dataset.repeats, np.ones(count)],
            subcorpora=np.r_[dataset.subcorpora, np.full(count, len(dataset.templates) - 1, np.int16)],
        )
