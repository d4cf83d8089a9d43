"""Takes the bad pairs out of a parallel corpus, with no model and no clean data."""

import hashlib
import itertools
import os
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from lit_seq.cleaning.alignment import score_alignment
from lit_seq.cleaning.languages import wrong_language
from lit_seq.cleaning.misalignment import FEWEST_JUDGED, can_judge, choose_threshold, in_shifted_runs
from lit_seq.data.store import TokenStore
from lit_seq.data.summary import say_columns
from lit_seq.errors import UserError, require, require_choice, require_not_negative
from lit_seq.files import local_path, replacing_together
from lit_seq.messages import counted, warn
from lit_seq.readers.corpus import CorpusSpec, PairCorpus, open_pairs
from lit_seq.readers.lines import read_lines
from lit_seq.tables import format_row
from lit_seq.tokenization.segments import is_blank
from lit_seq.tokenization.sentence_piece import SentencePiece

REASONS = ("empty", "copied", "duplicate", "wrong-language", "misaligned")
"""Why a pair is rejected. It gets the first that applies."""

_KEPT = len(REASONS)
_PAIRS_FOR_TOKENIZER = 10_000
_PAIRS_AT_ONCE = 10_000
_CHARACTERS_READ = 2000  # of each text, when judging its language and alignment
_DIGITS = re.compile(r"\d+")
_PUNCTUATION_AND_SPACE = re.compile(r"[\s!-/:-@\[-`{-~\u00a1-\u00bf\u2000-\u206f\u3000-\u3003\uff01\uff0c\uff1f]+")


class Cleaned(NamedTuple):
    """What `clean` did.

    Attributes:
        kept: How many pairs were kept.
        rejected: How many were not, by reason.
        threshold: The score below which a pair counted as misaligned, or None if that was not judged.
        files: The sources, the targets and the list of rejected pairs.
    """

    kept: int
    rejected: dict[str, int]
    threshold: float | None
    files: list[Path]


def clean(
    corpus: CorpusSpec,
    source: str | int | None = None,
    target: str | int | None = None,
    *,
    out: str | os.PathLike[str],
    threshold: float | None = None,
    keep: Collection[str] = (),
    encoding: str | None = None,
    seed: int = 0,
) -> Cleaned:
    """Write the good pairs to `OUT.SOURCE` and `OUT.TARGET`, and list the others in `OUT.rejected.tsv`.

    Args:
        corpus: One corpus, in any form that `ParallelDataModule` reads.
        source: The source's extension, column, key or language. Without it, the file is `OUT.source`.
        target: The target's.
        out: The prefix of the three files.
        threshold: A pair is misaligned unless it is more alike than this share of random pairings. By default it is
            chosen from the corpus.
        keep: Reasons for which no pair is to be rejected, such as `copied`.
        encoding: The encoding of files that are not UTF-8 and have no byte-order mark. The output is UTF-8.
        seed: Decides the embedders' start and batches.
    """
    require(threshold is None or 0 <= threshold <= 1, f"threshold is a share from 0 to 1, but is {threshold}.")
    require_not_negative(seed=seed)
    keep = [keep] if isinstance(keep, str) else keep
    for reason in keep:
        require_choice("keep", reason, *REASONS)
    pairs, *others = open_pairs(corpus, source, target, encoding)
    require(not others, "Clean one corpus at a time, so that each line number means one line.")
    files = _output_files(local_path(out), source, target, pairs.files)
    say_columns(pairs.accounts())

    verdicts, judged, groups = _apply_rules(pairs, keep)
    scores = np.full(len(verdicts), np.nan, np.float32)
    rows, used = np.flatnonzero(judged), None
    if len(np.unique(groups[rows])) < FEWEST_JUDGED:
        warn(
            f"{pairs.name} is too small to judge language and alignment: that takes {FEWEST_JUDGED} pairs with "
            "distinct sources. Only empty, copied and duplicate pairs were removed."
        )
    elif not {"wrong-language", "misaligned"} <= set(keep):
        stores, tokens = _encode(pairs, judged)
        if "wrong-language" not in keep:
            foreign = wrong_language(stores, rows, tokens)
            verdicts[rows[foreign]], rows = REASONS.index("wrong-language"), rows[~foreign]
        if "misaligned" not in keep:
            scores[rows], prefers_neighbour = score_alignment(stores, rows, groups[rows], seed)
            misaligned, used = _misaligned(scores[rows], prefers_neighbour, threshold, pairs.name)
            verdicts[rows[misaligned]] = REASONS.index("misaligned")

    _write(pairs, encoding, verdicts, scores, files)
    *rejected, kept = np.bincount(verdicts, minlength=_KEPT + 1).tolist()
    return Cleaned(kept, dict(zip(REASONS, rejected, strict=True)), used, files)


def _output_files(out: Path, source: object, target: object, inputs: Sequence[Path]) -> list[Path]:
    endings = [re.sub(r"[/\\]", "-", str(name)) for name in (source or "source", target or "target", "rejected.tsv")]
    require(len(set(endings)) == 3, f"Both sides would be written to {out}.{source}. Name them differently.")
    require(not out.is_dir(), f"{out} is a folder. Give a prefix for the files, such as {out / 'clean'}.")
    files = [Path(f"{out}.{ending}") for ending in endings]
    for file in files:
        require(not file.is_dir(), f"{file} is a folder. Choose another --out.")
    for file, given in itertools.product(files, inputs):
        # Written beside `train.de.gz`, a `train.de` would be read in its place from then on.
        twins = [Path(f"{file}{suffix}") for suffix in ("", ".gz", ".bz2", ".xz")]
        taken = any(twin.exists() and twin.samefile(given) for twin in twins)
        require(not taken, f"{file} would take the place of the input {given}. Choose another --out.")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Cannot write to {out.parent}: {error.strerror}. Choose another --out.") from None
    require(os.access(out.parent, os.W_OK), f"{out.parent} is read-only. Choose another --out.")
    return files


def _apply_rules(pairs: PairCorpus, keep: Collection[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each pair's verdict so far, whether it is to be judged further, and a hash of its source."""

    def survey() -> Iterator[tuple[bool, bool, int, int]]:
        for line, source, (target, *others) in pairs:
            if others:
                raise UserError(f"{pairs.name}, line {line}: several targets. Name one of them with --target.")
            source, target = (" ".join(unicodedata.normalize("NFC", text).split()) for text in (source, target))
            bare_source, bare_target = (_PUNCTUATION_AND_SPACE.sub("", text).casefold() for text in (source, target))
            empty = is_blank(source) or is_blank(target)
            # Sources that differ only in a number are held out together, or they would vouch for each other.
            yield empty, bare_source == bare_target, _hash(f"{source}\n{target}"), _hash(_DIGITS.sub("", bare_source))

    found = np.fromiter(survey(), [("empty", bool), ("copied", bool), ("pair", np.uint64), ("source", np.uint64)])
    duplicate = np.ones(len(found), bool)
    duplicate[np.unique(found["pair"], return_index=True)[1]] = False
    verdicts = np.full(len(found), _KEPT, np.uint8)
    for number, faulty in enumerate([found["empty"], found["copied"] & ~found["empty"], duplicate]):
        if REASONS[number] not in keep:
            verdicts[faulty & (verdicts == _KEPT)] = number
    return verdicts, (verdicts == _KEPT) & ~found["empty"] & ~found["copied"], found["source"]


def _hash(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest())


def _encode(pairs: PairCorpus, judged: np.ndarray) -> tuple[list[TokenStore], list[str]]:
    """Return the subwords of every source and target, and their vocabulary."""

    def texts() -> Iterator[list[str]]:
        return ([" ".join(text[:_CHARACTERS_READ].split()) for text in (row.source, *row.targets)] for row in pairs)

    stride = -(-int(judged.sum()) // _PAIRS_FOR_TOKENIZER)
    sample = itertools.islice(itertools.compress(texts(), judged.tobytes()), 0, None, stride)
    tokenizer = SentencePiece(lowercase=True)
    tokenizer.fit(itertools.chain.from_iterable(sample))
    sides: list[list[TokenStore]] = [[], []]
    unread = texts()
    while block := list(itertools.islice(unread, _PAIRS_AT_ONCE)):
        for parts, lines in zip(sides, zip(*block, strict=True), strict=True):
            parts.append(TokenStore.of(tokenizer.encode(lines, torch.get_num_threads()), len(tokenizer)))
    return [_join(parts) for parts in sides], tokenizer.tokens


def _join(parts: list[TokenStore]) -> TokenStore:
    ids, lengths, counts = zip(*((part.ids, part.lengths, part.counts) for part in parts), strict=True)
    return TokenStore(np.concatenate(ids), np.concatenate(lengths), np.sum(counts, axis=0))


def _misaligned(
    scores: np.ndarray, prefers_neighbour: np.ndarray, threshold: float | None, name: str
) -> tuple[np.ndarray, float | None]:
    """Return which pairs are misaligned, and the threshold used."""
    if threshold is not None:
        return scores < threshold, threshold
    if not can_judge(scores):
        warn(
            f"{name} is too small, or too noisy, to judge alignment: its {counted(len(scores), 'pair')} do not stand "
            "clear of random ones. None was removed as misaligned. Check that the sides line up, or set --threshold."
        )
        return np.zeros(len(scores), bool), None
    threshold = choose_threshold(scores)
    return (scores < threshold) | in_shifted_runs(prefers_neighbour), threshold


def _write(
    pairs: PairCorpus, encoding: str | None, verdicts: np.ndarray, scores: np.ndarray, files: list[Path]
) -> None:
    with replacing_together(files) as (sources, targets, rejected):
        for (line, source, target), verdict, score in zip(_as_written(pairs, encoding), verdicts, scores, strict=False):
            if verdict == _KEPT:
                sources.write(f"{source}\n".encode(errors="replace"))
                targets.write(f"{target}\n".encode(errors="replace"))
            else:
                row = format_row([line, REASONS[verdict], None if np.isnan(score) else float(score), source, target])
                rejected.write(f"{row}\n".encode(errors="replace"))


def _as_written(pairs: PairCorpus, encoding: str | None) -> Iterator[tuple[int, str, str]]:
    """Yield each pair with its line number. Lines of a side's own file keep the spaces that the corpus strips."""
    if pairs.settings[:1] == ("aligned",):
        return zip(itertools.count(1), *(read_lines(file, encoding) for file in pairs.files), strict=False)
    return ((row.line, row.source, row.targets[0]) for row in pairs)
