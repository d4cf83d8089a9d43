"""From training files to tokenizers and token stores, in streaming passes whose results are cached."""

import copy
import functools
import hashlib
import itertools
import json
import time
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from lit_seq.data.cache import cached, hash_of
from lit_seq.data.store import TokenStore, save_array
from lit_seq.data.workers import map_blocks
from lit_seq.errors import require
from lit_seq.messages import is_watched, say
from lit_seq.readers.corpus import PairCorpus, TextCorpus
from lit_seq.tokenization.segments import is_blank
from lit_seq.tokenization.tokenizers import Tokenizer
from lit_seq.tokenization.vocabulary import fingerprint, pack_tokenizers, unpack_tokenizers

Texts = tuple[str, ...]
"""One example: a line, or a source and its targets."""

BLANK = 2**64 - 1
"""The hash of an example with a blank side."""
UNAPPROVED = "untranslated or not approved"
_HELD_OUT_SHARE = 0.05
_MOST_HELD_OUT_SOURCES = 1000
_MOST_HELD_OUT_RUNNING_LINES = 5000
_BLOCK_CHARACTERS = 2_000_000
_SECONDS_BETWEEN_LINES = 30


def read_texts(corpora: Sequence[PairCorpus | TextCorpus]) -> Iterator[Texts]:
    """Yield the examples of all `corpora` in turn."""
    for corpus in corpora:
        if isinstance(corpus, PairCorpus):
            yield from ((row.source, *row.targets) for row in corpus)
        else:
            yield from zip(corpus)


def parts_of(corpora: Sequence[PairCorpus | TextCorpus]) -> list[PairCorpus]:
    """Return the corpora of pairs, with each folder replaced by those in it."""
    return [part for corpus in corpora if isinstance(corpus, PairCorpus) for part in corpus.parts or [corpus]]


def find_unapproved(corpora: Sequence[PairCorpus | TextCorpus]) -> np.ndarray:
    """Return whether each pair is a gettext or XLIFF message without an approved translation."""
    flags = (part.needs_approval and not all(texts) for part in parts_of(corpora) for texts in read_texts([part]))
    return np.fromiter(flags, bool)


def source_hashes(examples: Iterable[Texts], seed: int) -> np.ndarray:
    """Return a number for each example that is equal for equal sources, and otherwise random."""
    salted = hashlib.blake2b(f"{seed} ".encode(), digest_size=8)

    def one(texts: Texts) -> int:
        if is_blank(texts[0]) or (len(texts) > 1 and is_blank(texts[1])):
            return BLANK
        digest = salted.copy()
        digest.update(unicodedata.normalize("NFC", texts[0]).strip().encode(errors="replace"))
        return int.from_bytes(digest.digest())

    return np.fromiter(map(one, examples), np.uint64)


class TrainingText:
    """The training corpora, less the part that is held out for validation.

    Args:
        corpora: What to read.
        hold_out: Whether to set a part aside.
        running: Whether the text is one stream. The part is then one run of lines, and otherwise whole sources.
        seed: Chooses the part.
        threads: How many cores to use.
    """

    def __init__(
        self, corpora: Sequence[PairCorpus | TextCorpus], hold_out: bool, running: bool, seed: int, threads: int
    ) -> None:
        self.corpora, self.hold_out, self.running, self.seed, self.threads = corpora, hold_out, running, seed, threads
        self.name = ", ".join(corpus.name for corpus in corpora)
        self.sides = 2 if isinstance(corpora[0], PairCorpus) else 1
        self.digest = hash_of([corpus.digest() for corpus in corpora])
        self._key: list[object] = [self.digest, hold_out and [running, seed]]

    @functools.cached_property
    def hashes(self) -> np.ndarray:
        """`source_hashes` of every example, held out or not."""

        def write(folder: Path) -> None:
            blocks = in_blocks(with_progress(read_texts(self.corpora), "Reading"))
            parts = map_blocks(lambda block, _: source_hashes(block, self.seed), blocks, self.threads)
            save_array(folder / "hashes.npy", np.concatenate([np.zeros(0, np.uint64), *parts]))

        return np.load(cached("survey", [self.digest, self.seed], write) / "hashes.npy", mmap_mode="r")

    @functools.cached_property
    def groups(self) -> np.ndarray:
        """A number for each example, equal for those of which one gives another away."""
        return self.hashes

    @functools.cached_property
    def validated(self) -> np.ndarray:
        """Whether each example is set aside for validation."""
        return self._choose(self.hashes)

    @functools.cached_property
    def held_out(self) -> np.ndarray:
        """Whether each example is kept from training."""
        return self.validated

    def _choose(self, hashes: np.ndarray) -> np.ndarray:
        held = np.zeros(len(hashes), bool)
        if not self.hold_out:
            return held
        too_small = f"{self.name} has too few distinct lines to hold some out for validation. Give --data.valid."
        if self.running:
            require(len(hashes) > 1, too_small)
            size = min(max(1, int(len(hashes) * _HELD_OUT_SHARE)), _MOST_HELD_OUT_RUNNING_LINES)
            start = np.random.default_rng(self.seed).integers(len(hashes) - size + 1)
            held[start : start + size] = True
            return held
        ordered = np.sort(hashes[hashes != BLANK])
        sources = ordered[np.flatnonzero(np.diff(ordered, append=np.uint64(BLANK)))]
        require(len(sources) > 1, too_small)
        size = min(max(1, int(len(sources) * _HELD_OUT_SHARE)), _MOST_HELD_OUT_SOURCES)
        return np.asarray(hashes <= sources[size - 1])

    @functools.cached_property
    def sizes(self) -> list[int]:
        """The examples in each corpus, held out or not."""

        def write(folder: Path) -> None:
            sizes = [sum(1 for _ in with_progress(read_texts([corpus]), "Counting")) for corpus in self.corpora]
            (folder / "counts.json").write_text(json.dumps(sizes))

        return json.loads((cached("counts", self.digest, write) / "counts.json").read_text())

    @functools.cached_property
    def unapproved(self) -> np.ndarray:
        """Whether each example is a gettext or XLIFF message without an approved translation."""

        def write(folder: Path) -> None:
            save_array(folder / "unapproved.npy", find_unapproved(self.corpora))

        if not any(part.needs_approval for part in parts_of(self.corpora)):
            return np.zeros(len(self.hashes), bool)
        return np.load(cached("unapproved", self.digest, write) / "unapproved.npy")

    def held_out_examples(self) -> list[Texts]:
        """Return the part that is set aside."""

        def write(folder: Path) -> None:
            examples = itertools.compress(
                with_progress(read_texts(self.corpora), "Holding out"), self.validated.tobytes()
            )
            (folder / "examples.json").write_text(json.dumps(list(examples)))

        return list(map(tuple, json.loads((cached("held-out", self._key, write) / "examples.json").read_text())))

    def _examples(self, doing: str) -> Iterable[Texts]:
        kept = ~self.held_out
        return with_progress(itertools.compress(read_texts(self.corpora), kept.tobytes()), doing, int(kept.sum()))

    def lines(self, side: int, tokenizers: int, doing: str = "Fitting the tokenizer") -> Iterator[str]:
        """Yield the text from which the tokenizer of a side learns: that of all sides, if there is only one."""
        sides = slice(side, side + 1 if tokenizers > 1 else self.sides)
        return (line for texts in self._examples(doing) for line in texts[sides])

    def fit(self, tokenizers: Sequence[Tokenizer]) -> list[Tokenizer]:
        """Return fitted copies of one tokenizer for all sides, or of one for each."""

        def write(folder: Path) -> None:
            fitted = copy.deepcopy(tokenizers)
            for side, tokenizer in enumerate(fitted):
                tokenizer.fit(self.lines(side, len(fitted)), self.threads)
            (folder / "tokenizers.json").write_text(json.dumps(pack_tokenizers(fitted)))

        settings = [[each.describe(), _file_digest(each.file), *each.fitting_settings()] for each in tokenizers]
        folder = cached("tokenizers", [self._key, settings], write)
        return unpack_tokenizers(json.loads((folder / "tokenizers.json").read_text()))

    def encode(self, tokenizers: Sequence[Tokenizer]) -> list[TokenStore]:
        """Return a store for each side."""

        def encode(block: list[Texts], threads: int) -> list[TokenStore]:
            return encode_sides(block, tokenizers, self.sides, threads)

        def write(folder: Path) -> None:
            for stores in map_blocks(encode, in_blocks(self._examples("Encoding")), self.threads):
                for side, store in enumerate(stores):
                    store.append_to(folder / str(side))

        folder = cached("tokens", [self._key, fingerprint(tokenizers)], write)
        return [TokenStore.open(folder / str(side)) for side in range(self.sides)]


def encode_sides(
    examples: Sequence[Texts], tokenizers: Sequence[Tokenizer], sides: int, threads: int = 1
) -> list[TokenStore]:
    """Return a store in memory for each of the first `sides` texts of the examples."""
    return [
        TokenStore.of(tokenizer.encode([texts[side] for texts in examples], threads), len(tokenizer))
        for side, tokenizer in enumerate([tokenizers[0], tokenizers[-1]][:sides])
    ]


def in_blocks(examples: Iterable[Texts]) -> Iterator[list[Texts]]:
    """Yield the examples in lists of a size that suits a worker."""
    block: list[Texts] = []
    characters = 0
    for texts in examples:
        block.append(texts)
        if (characters := characters + len(texts[0]) + len(texts[-1]) + 1) >= _BLOCK_CHARACTERS:
            yield block
            block, characters = [], 0
    if block:
        yield block


def with_progress(examples: Iterable[Texts], doing: str, total: int | None = None) -> Iterable[Texts]:
    """Show a bar if the pass takes more than a moment; in a log file, a line every half minute."""
    if is_watched():
        return tqdm(examples, doing, total, unit=" lines", unit_scale=True, leave=False, delay=2)
    return _logged(examples, doing, total)


def _logged(examples: Iterable[Texts], doing: str, total: int | None) -> Iterator[Texts]:
    said_at = time.monotonic()
    for count, texts in enumerate(examples):
        if count % 4096 == 0 and time.monotonic() - said_at >= _SECONDS_BETWEEN_LINES:
            say(f"{doing}: {count:,}{f' of {total:,}' if total else ''} lines")
            said_at = time.monotonic()
        yield texts


def _file_digest(file: Path | None) -> str | None:
    if file is None:
        return None
    require(file.is_file(), f"The tokenizer's file {file} is not found. Check the path.")
    return hashlib.sha256(file.read_bytes()).hexdigest()
