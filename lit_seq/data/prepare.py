"""From corpora to token stores: hash, hold out, fit the tokenizers, encode. Each pass streams, and is cached."""

import collections
import copy
import functools
import hashlib
import itertools
import multiprocessing
import os
import signal
import sys
import threading
import time
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from tqdm import tqdm

from lit_seq.data.cache import cached, cached_array, cached_json, hash_of
from lit_seq.data.dataset import TokenStore
from lit_seq.data.word_lists import find_entries
from lit_seq.errors import counted, is_interactive, require, say
from lit_seq.readers.corpus import PairCorpus, TextCorpus
from lit_seq.tokenization.sentence_piece import SentencePiece
from lit_seq.tokenization.tokenizers import Tokenizer, is_blank
from lit_seq.tokenization.vocabulary import fingerprint, pack_tokenizers, unpack_tokenizers

Corpus = PairCorpus | TextCorpus
Texts = tuple[str, ...]
"""One example: a line, or a source and its targets."""
T = TypeVar("T")

BLANK = 2**64 - 1
"""The hash of an example with a blank side."""
UNAPPROVED = "untranslated or not approved"
_HELD_OUT_SHARE = 0.05
_MAX_HELD_OUT_SOURCES = 1000
_MAX_HELD_OUT_CONTIGUOUS_LINES = 5000
_BLOCK_CHARACTERS = 2_000_000
_BLOCKS_BEFORE_WORKERS = 4  # a short pass ends before worker processes would have started
_MAX_WORKERS = 16  # one process reads the files, and cannot feed more
_SECONDS_BETWEEN_REPORTS = 30


class Subcorpus(NamedTuple):
    """Corpora that are translated in one direction: a language pair, its reverse, or a named evaluation set.

    Attributes:
        corpora: The subcorpus's corpora.
        source: The sources' language, as the user named it.
        target: The targets' language.
        name: The user's name for a validation or test set.
        is_reverse: Whether this is the previous subcorpus with source and target swapped.
    """

    corpora: Sequence[Any]
    source: str = "source"
    target: str = "target"
    name: str = ""
    is_reverse: bool = False

    def reversed(self) -> "Subcorpus":
        """Return the same pairs in the other direction."""
        return Subcorpus([corpus.reversed() for corpus in self.corpora], self.target, self.source, self.name, True)

    @property
    def names_language(self) -> bool:
        """Whether `target` is a language, and not just a side or a column's number."""
        return is_named(self.target)


def is_named(side: str) -> bool:
    """Whether a side is called by a name of its own, and not `source`, `target` or a column's number."""
    return not (side in ("source", "target") or side.isdecimal())


class TrainingText:
    """The training corpora, hashed and split into the examples to train on and those held out for validation.

    Args:
        subcorpora: The corpora, by direction. With several, no held-out sentence is trained on, on either side.
        hold_out: Whether to hold out a validation set.
        contiguous: Whether the text is one stream. If so, consecutive lines are held out; if not, random sources.
        seed: The random seed that chooses the validation set.
        threads: How many cores to use.
        detect_word_lists: Whether to detect word lists, and mark their pairs in `entries`.

    Attributes:
        sizes: The number of examples in each corpus. The arrays below have an entry for each of these examples.
        subcorpus_numbers: The index of each example's subcorpus.
        rows: Each example's row in the files. A reversed pair has the row of the original pair.
        hashes: The hash of each example's source, or `BLANK` if a side is blank.
        target_hashes: The hash of each example's target, or None if there is only one subcorpus.
        unapproved: Whether each example is a gettext or XLIFF message without an approved translation.
        entries: Whether each example is from a word list given beside sentences. These are never validated on.
        validated: Whether each example is in the validation set.
        held_out: Whether each example is excluded from training: the validation set, and pairs that overlap with it.
    """

    def __init__(
        self,
        subcorpora: Sequence[Subcorpus],
        hold_out: bool,
        contiguous: bool,
        seed: int,
        threads: int,
        detect_word_lists: bool = False,
    ) -> None:
        self.contiguous = contiguous
        self.seed = seed
        self.threads = threads
        self.corpora = [corpus for subcorpus in subcorpora for corpus in subcorpus.corpora]
        self.name = ", ".join(corpus.name for part in subcorpora if not part.is_reverse for corpus in part.corpora)
        self.sides = 2 if isinstance(self.corpora[0], PairCorpus) else 1
        digests = [corpus.digest() for corpus in self.corpora]
        self.digest = hash_of(digests)
        layout = [(len(subcorpus.corpora), subcorpus.is_reverse) for subcorpus in subcorpora]
        self.key = [self.digest, layout, hold_out and [contiguous, seed]]

        hashes = list(map(self._hash, self.corpora, digests))
        self.sizes = list(map(len, hashes))
        self.hashes = hashes[0] if len(hashes) == 1 else np.concatenate(hashes)
        self.unapproved = np.zeros(len(self.hashes), bool)
        if any(part.needs_approval for part in parts_of(self.corpora)):
            self.unapproved = cached_array("unapproved", self.digest, lambda: find_unapproved(self.corpora))
        self._refuse_empty()

        of_corpus = [number for number, subcorpus in enumerate(subcorpora) for _ in subcorpus.corpora]
        self.subcorpus_numbers = np.repeat(np.array(of_corpus, np.int16), self.sizes)
        self.rows = np.empty(len(self.hashes), np.int32)
        self.validated = np.zeros(len(self.hashes), bool)
        self.entries = np.zeros(len(self.hashes), bool)
        self.row_count = 0
        for number, subcorpus in enumerate(subcorpora):
            within = self.subcorpus_numbers == number
            if subcorpus.is_reverse:
                self.rows[within] = self.rows[self.subcorpus_numbers == number - 1]
                self.validated[within] = self.validated[self.subcorpus_numbers == number - 1]
                self.entries[within] = self.entries[self.subcorpus_numbers == number - 1]
                continue
            self.rows[within] = np.arange(self.row_count, self.row_count + within.sum(), dtype=np.int32)
            self.row_count += int(within.sum())
            if detect_word_lists and len(parts := parts_of(subcorpus.corpora)) > 1:
                entries = cached_array("entries", [self.digest, layout, number], functools.partial(find_entries, parts))
                if len(entries):
                    self.entries[within] = entries
                    self.key.append("word lists")
            if hold_out:
                candidates = within & ~self.entries
                self.validated[candidates] = self._choose_validation(self.hashes[candidates])

        self.held_out = self.validated
        self.target_hashes: np.ndarray | None = None
        if len(subcorpora) > 1:
            backwards = [corpus.reversed() for corpus in self.corpora]
            self.target_hashes = np.concatenate([self._hash(corpus, corpus.digest()) for corpus in backwards])
            held = np.r_[self.hashes[self.validated], self.target_hashes[self.validated]]
            held = held[held != BLANK]
            self.held_out = np.isin(self.hashes, held) | np.isin(self.target_hashes, held)

    def _hash(self, corpus: Corpus, digest: str) -> np.ndarray:
        def compute() -> np.ndarray:
            examples = with_progress(read_texts([corpus]), "Reading")
            parts = map_blocks(lambda block, _: source_hashes(block, self.seed), examples, self.threads)
            return np.concatenate([np.zeros(0, np.uint64), *parts])

        return cached_array("hashes", [digest, self.seed], compute)

    def _refuse_empty(self) -> None:
        unit = "pair" if self.sides == 2 else "line"
        everything = f"All {counted(len(self.hashes), unit)} of {self.name}"
        require(len(self.hashes), f"{self.name} holds no {unit}s. Check that the files were saved in full.")
        require(
            not self.unapproved.all(),
            f"{everything} are {UNAPPROVED}. Approve the translations in your editor, and export them again.",
        )
        require(
            self.contiguous or (self.hashes != BLANK).any(),
            f"{everything} are empty, or have an empty side. "
            "Check the files, and `source` and `target` if they name columns.",
        )

    def _choose_validation(self, hashes: np.ndarray) -> np.ndarray:
        too_small = f"{self.name} has too few distinct lines to hold some out for validation. Give --data.valid."
        if self.contiguous:
            require(len(hashes) > 1, too_small)
            size = min(max(1, int(len(hashes) * _HELD_OUT_SHARE)), _MAX_HELD_OUT_CONTIGUOUS_LINES)
            start = np.random.default_rng(self.seed).integers(len(hashes) - size + 1)
            return np.isin(np.arange(len(hashes)), range(start, start + size))
        ordered = np.sort(hashes[hashes != BLANK])
        sources = ordered[np.flatnonzero(np.diff(ordered, append=np.uint64(BLANK)))]
        require(len(sources) > 1, too_small)
        size = min(max(1, int(len(sources) * _HELD_OUT_SHARE)), _MAX_HELD_OUT_SOURCES)
        return hashes <= sources[size - 1]

    @property
    def groups(self) -> np.ndarray:
        """A group id for each example. Duplicates and reversed pairs share one."""
        return self.hashes if self.target_hashes is None else np.minimum(self.hashes, self.target_hashes)

    def trained(self, values: np.ndarray) -> np.ndarray:
        """Given a value for each example, return those of the examples that are not held out."""
        return values[~self.held_out] if self.held_out.any() else values

    def held_out_examples(self) -> list[Texts]:
        """Return the validation set."""
        examples = cached_json("held-out", self.key, lambda: list(self._examples(self.validated, "Holding out")))
        return list(map(tuple, examples))

    def _examples(self, chosen: np.ndarray, doing: str) -> Iterable[Texts]:
        return with_progress(itertools.compress(read_texts(self.corpora), chosen.tobytes()), doing, int(chosen.sum()))

    def lines(
        self, side: int, tokenizers: int, doing: str = "Fitting the tokenizer", entries: bool = True
    ) -> Iterator[str]:
        """Yield the lines on which a side's tokenizer is fitted: those of all sides, if `tokenizers` is 1."""
        sides = slice(side, side + 1 if tokenizers > 1 else self.sides)
        left_out = self.held_out if entries else self.held_out | self.entries
        return (line for texts in self._examples(~left_out, doing) for line in texts[sides])

    def fit(self, tokenizers: Sequence[Tokenizer]) -> list[Tokenizer]:
        """Return fitted copies of one tokenizer for all sides, or of one for each."""

        def compute() -> list[dict[str, Any]]:
            fitted = copy.deepcopy(tokenizers)
            for side, tokenizer in enumerate(fitted):
                spells_any_word = isinstance(tokenizer, SentencePiece)
                tokenizer.fit(self.lines(side, len(fitted), entries=not spells_any_word), self.threads)
            return pack_tokenizers(fitted)

        settings = [[kind.describe(), _file_digest(kind.file), *kind.fitting_settings()] for kind in tokenizers]
        return unpack_tokenizers(cached_json("tokenizers", [self.key, settings], compute))

    def encode(self, tokenizers: Sequence[Tokenizer]) -> list[TokenStore]:
        """Encode all examples that are not held out, and return a token store for each side."""

        def encode(block: list[Texts], threads: int) -> list[TokenStore]:
            return encode_sides(block, tokenizers, self.sides, threads)

        def write(folder: Path) -> None:
            for stores in map_blocks(encode, self._examples(~self.held_out, "Encoding"), self.threads):
                for side, store in enumerate(stores):
                    store.append_to(folder / str(side))

        folder = cached("tokens", [self.key, fingerprint(tokenizers)], write)
        return [TokenStore.open(folder / str(side)) for side in range(self.sides)]


def read_texts(corpora: Sequence[Corpus]) -> Iterator[Texts]:
    """Yield the examples of all `corpora` in turn."""
    for corpus in corpora:
        if isinstance(corpus, PairCorpus):
            yield from ((row.source, *row.targets) for row in corpus)
        else:
            yield from zip(corpus)


def parts_of(corpora: Sequence[Corpus]) -> list[PairCorpus]:
    """Return the parallel corpora, with each folder or glob pattern expanded into the corpora that it holds."""
    return [part for corpus in corpora if isinstance(corpus, PairCorpus) for part in corpus.parts or [corpus]]


def find_unapproved(corpora: Sequence[Corpus]) -> np.ndarray:
    """Return whether each pair is a gettext or XLIFF message without an approved translation."""
    flags = (part.needs_approval and not all(texts) for part in parts_of(corpora) for texts in read_texts([part]))
    return np.fromiter(flags, bool)


def source_hashes(examples: Iterable[Texts], seed: int) -> np.ndarray:
    """Return a seeded 64-bit hash of each example's source, or `BLANK` if its source or first target is blank."""
    salted = hashlib.blake2b(f"{seed} ".encode(), digest_size=8)

    def hash_source(texts: Texts) -> int:
        if is_blank(texts[0]) or (len(texts) > 1 and is_blank(texts[1])):
            return BLANK
        digest = salted.copy()
        digest.update(unicodedata.normalize("NFC", texts[0]).strip().encode(errors="replace"))
        return int.from_bytes(digest.digest())

    return np.fromiter(map(hash_source, examples), np.uint64)


def encode_sides(
    examples: Sequence[Texts], tokenizers: Sequence[Tokenizer], sides: int, threads: int = 1
) -> list[TokenStore]:
    """Encode the first `sides` texts of each example, and return an in-memory token store for each side."""
    return [
        TokenStore.of(tokenizer.encode([texts[side] for texts in examples], threads), len(tokenizer))
        for side, tokenizer in enumerate([tokenizers[0], tokenizers[-1]][:sides])
    ]


def _file_digest(file: Path | None) -> str | None:
    if file is None:
        return None
    require(file.is_file(), f"The tokenizer's file {file} is not found. Check the path.")
    return hashlib.sha256(file.read_bytes()).hexdigest()


# Long passes over the text


def with_progress(examples: Iterable[Texts], doing: str, total: int | None = None) -> Iterable[Texts]:
    """Iterate with a progress bar if the pass takes over two seconds; in a log file, with a line every half minute."""
    if is_interactive():
        return tqdm(examples, doing, total, unit=" lines", unit_scale=True, leave=False, delay=2)
    return _logged(examples, doing, total)


def _logged(examples: Iterable[Texts], doing: str, total: int | None) -> Iterator[Texts]:
    said_at = time.monotonic()
    for count, texts in enumerate(examples):
        if count % 4096 == 0 and time.monotonic() - said_at >= _SECONDS_BETWEEN_REPORTS:
            say(f"{doing}: {count:,}{f' of {total:,}' if total else ''} lines")
            said_at = time.monotonic()
        yield texts


def map_blocks(job: Callable[[list[Texts], int], T], examples: Iterable[Texts], cores: int) -> Iterator[T]:
    """Yield `job(block, threads)` for each block of examples in order, with only a few in memory at a time.

    Workers are forked, so `job` need not be picklable. Where forking is unsafe, `job` gets `cores` threads instead.
    """
    blocks = _in_blocks(examples)
    forks = cores > 1 and sys.platform == "linux" and not multiprocessing.current_process().daemon
    for block in itertools.islice(blocks, _BLOCKS_BEFORE_WORKERS if forks else None):
        yield job(block, cores)
    if not (following := list(itertools.islice(blocks, 1))):
        return
    workers = min(cores, _MAX_WORKERS)
    with ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start_worker, (job,)) as pool:
        waiting: collections.deque[Future[T]] = collections.deque()
        for block in itertools.chain(following, blocks):
            waiting.append(pool.submit(_work, block))
            if len(waiting) > workers:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)


def _in_blocks(examples: Iterable[Texts]) -> Iterator[list[Texts]]:
    block: list[Texts] = []
    characters = 0
    for texts in examples:
        block.append(texts)
        if (characters := characters + len(texts[0]) + len(texts[-1]) + 1) >= _BLOCK_CHARACTERS:
            yield block
            block = []
            characters = 0
    if block:
        yield block


_job: Callable[[list[Texts], int], Any]  # set in each worker


def _start_worker(job: Callable[[list[Texts], int], Any]) -> None:
    def end_with_parent() -> None:
        """Exit when the parent process dies, since an orphaned worker would keep holding its file locks."""
        if parent := multiprocessing.parent_process():
            parent.join()
        os._exit(1)

    global _job
    _job = job
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent process handles Ctrl-C
    threading.Thread(target=end_with_parent, daemon=True).start()


def _work(block: list[Texts]) -> Any:
    return _job(block, 1)
