"""Text in the target language alone, of which each epoch takes a sample. It stays on disk."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lit_seq.data.cache import cached, hash_of
from lit_seq.data.store import TokenStore, id_type
from lit_seq.data.training_text import BLANK, Texts, in_blocks, read_texts, source_hashes, with_progress
from lit_seq.data.workers import map_blocks
from lit_seq.errors import require
from lit_seq.readers.corpus import TextCorpus
from lit_seq.tokenization.tokenizers import Tokenizer
from lit_seq.tokenization.vocabulary import fingerprint

_LINES_JUDGED = 2000
_MIN_LOG_ODDS = 0.2  # nats per token
_SAME_LANGUAGE_OVERLAP = 0.85  # of the sides' token frequencies, as in grammatical error correction


class MonolingualText:
    """The usable lines of some corpora, as ids.

    Args:
        corpora: What to read.
        tokenizer: The target's.
        lengths: The fewest and the most tokens of a usable line.
        references: Those of the validation and test sets. A line that is among them is left out.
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
        self.name, self._size = ", ".join(corpus.name for corpus in corpora), len(tokenizer)
        self.digest = hash_of([corpus.digest() for corpus in corpora])
        refused = np.union1d(source_hashes(zip(references), 0), np.array([BLANK], np.uint64))

        def encode(block: list[Texts], threads: int) -> TokenStore:
            is_refused = np.isin(source_hashes(block, 0), refused)
            lines = [line.strip() for (line,), refuse in zip(block, is_refused, strict=True) if not refuse]
            encoded = tokenizer.encode(lines, threads)
            return TokenStore.of([ids for ids in encoded if lengths[0] <= len(ids) <= lengths[1]], self._size)

        def write(folder: Path) -> None:
            blocks, total = in_blocks(with_progress(read_texts(corpora), "Encoding")), 0
            with (folder / "ids").open("wb") as ids, (folder / "bounds").open("wb") as bounds:
                bounds.write(np.int64(0).tobytes())
                for store in map_blocks(encode, blocks, threads):
                    ids.write(store.ids.tobytes())
                    bounds.write((total + store.lengths.cumsum(dtype=np.int64)).tobytes())
                    total += len(store.ids)
            require(
                total,
                f"No line of {self.name} can be back-translated: each is blank, is a reference of valid or test, or "
                f"is not {lengths[0]} to {lengths[1]} tokens long. Give one sentence a line.",
            )

        inputs = [self.digest, fingerprint([tokenizer]), lengths, hash_of(references)]
        self._folder = cached("monolingual", inputs, write)

    def __len__(self) -> int:
        return (self._folder / "bounds").stat().st_size // 8 - 1

    def source_language_share(self, stores: Sequence[TokenStore], rows: np.ndarray) -> float:
        """Return the share of lines that a unigram model of the sources fits clearly better than one of the targets.

        Args:
            stores: The training sources and targets.
            rows: Their pairs that go from the source language to the target language.
        """
        sample = rows[:: -(-len(rows) // _LINES_JUDGED)]
        tokens = ([token for row in sample for token in store.line(row)] for store in stores)
        source, target = (np.bincount(ids, minlength=self._size) for ids in tokens)
        if np.minimum(source / source.sum(), target / target.sum()).sum() > _SAME_LANGUAGE_OVERLAP:
            return 0.0
        log_odds = np.log((source + 1) / (target + 1) * target.sum() / source.sum()) * (source + target > 0)
        lines = self.draw(min(len(self), _LINES_JUDGED), np.random.default_rng(0))
        return float(np.mean([log_odds[lines.line(row)].mean() > _MIN_LOG_ODDS for row in range(len(lines))]))

    def draw(self, count: int, random: np.random.Generator) -> TokenStore:
        """Return `count` different lines. The files are mapped only meanwhile, so that their pages do not add up."""
        bounds = np.memmap(self._folder / "bounds", np.int64, mode="r")
        ids = np.memmap(self._folder / "ids", id_type(self._size), mode="r")
        rows = np.sort(random.choice(len(self), count, replace=False))
        starts, lengths = bounds[rows], bounds[rows + 1] - bounds[rows]
        drawn = np.asarray(ids[np.arange(lengths.sum()) + np.repeat(starts - (lengths.cumsum() - lengths), lengths)])
        return TokenStore(drawn, np.asarray(lengths, np.int32), np.bincount(drawn, minlength=self._size))
