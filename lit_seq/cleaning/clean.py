"""Filters the noisy pairs out of a parallel corpus, without a pretrained model or clean data."""

import hashlib
import itertools
import os
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, get_args

import numpy as np

from lit_seq.csv_writer import format_row
from lit_seq.errors import UserError, counted, require, say, warn
from lit_seq.files import local_path, replacing_together
from lit_seq.outputs import make_folder
from lit_seq.part import NonNegative, Range, check_setting, checked
from lit_seq.readers.corpus import CorpusSpec, PairCorpus, open_pairs
from lit_seq.readers.lines import read_lines
from lit_seq.tokenization.tokenizers import is_blank

Reason = Literal["empty", "copied", "duplicate", "wrong-language", "misaligned"]
REASONS = get_args(Reason)  # a pair gets the first that applies
_KEPT = len(REASONS)
_DIGITS = re.compile(r"\d+")
_PUNCTUATION_AND_SPACE = re.compile(r"[\s!-/:-@\[-`{-~\u00a1-\u00bf\u2000-\u206f\u3000-\u3003\uff01\uff0c\uff1f]+")


class Cleaned(NamedTuple):
    """The result of `clean`: counts of kept and rejected pairs, and the files written.

    Attributes:
        kept: How many pairs were kept.
        rejected: How many pairs were rejected, by reason.
        threshold: The score below which a pair counted as misaligned, or None if that was not judged.
        files: The output files: the sources, the targets and the list of rejected pairs.
    """

    kept: int
    rejected: dict[str, int]
    threshold: float | None
    files: list[Path]


@checked
def clean(
    corpus: CorpusSpec,
    source: str | int | None = None,
    target: str | int | None = None,
    *,
    out: str | os.PathLike[str],
    threshold: Annotated[float, Range(ge=0, le=1)] | None = None,
    keep: Collection[str] = (),
    encoding: str | None = None,
    seed: NonNegative[int] = 0,
) -> Cleaned:
    """Write the good pairs to `OUT.SOURCE` and `OUT.TARGET`, and list the others in `OUT.rejected.tsv`.

    Args:
        corpus: One corpus: a prefix, a table, the two sides' files, or another form that `ParallelDataModule` reads.
        source: The source's file extension, column, key or language. Without it, sources are written to `OUT.source`.
        target: The target's file extension, column, key or language. Without it, targets are written to `OUT.target`.
        out: The path prefix of the three output files.
        threshold: The alignment threshold, such as 0.99: a pair is misaligned unless its sides are more similar than
            this share of random pairings. By default it is chosen from the corpus.
        keep: The filters to turn off: `empty`, `copied`, `duplicate`, `wrong-language` or `misaligned`.
        encoding: The encoding of files that are not UTF-8 and have no byte-order mark. The output is UTF-8.
        seed: The random seed of the sentence embedders that are trained to score alignment.
    """
    # These import torch, which `lit-seq clean --help` must not.
    from lit_seq.cleaning.misaligned_pairs import MIN_SOURCES_TO_FILTER, encode_pairs, find_misaligned, score_alignment
    from lit_seq.data.language_id import wrong_language
    from lit_seq.data.summary import say_columns

    keep = [keep] if isinstance(keep, str) else keep
    check_setting("keep", list(keep), list[Reason])
    pairs, *others = open_pairs(corpus, source, target, encoding)
    require(not others, "Clean one corpus at a time, so that each line number means one line.")
    files = _output_files(local_path(out), source, target, pairs.files)
    say_columns(pairs.column_reports())

    verdicts, judged, groups = _apply_rules(pairs, keep)
    rows = np.flatnonzero(judged)
    scores = np.full(len(verdicts), np.nan, np.float32)
    applied_threshold = None
    if len(np.unique(groups[rows])) < MIN_SOURCES_TO_FILTER:
        warn(
            f"{pairs.name} is too small to judge language and alignment: that takes {MIN_SOURCES_TO_FILTER} pairs with "
            "distinct sources. Only empty, copied and duplicate pairs were removed."
        )
    elif not {"wrong-language", "misaligned"} <= set(keep):
        stores, tokens = encode_pairs(pairs, judged)
        if "wrong-language" not in keep:
            sources, targets = stores
            is_foreign = wrong_language(sources, targets, rows, tokens) | wrong_language(targets, sources, rows, tokens)
            verdicts[rows[is_foreign]] = REASONS.index("wrong-language")
            rows = rows[~is_foreign]
        if "misaligned" not in keep:
            scores[rows], prefers_neighbour = score_alignment(stores, rows, groups[rows], seed)
            is_misaligned, applied_threshold = find_misaligned(scores[rows], prefers_neighbour, threshold, pairs.name)
            verdicts[rows[is_misaligned]] = REASONS.index("misaligned")
    _write(pairs, encoding, verdicts, scores, files)

    *counts, kept = np.bincount(verdicts, minlength=_KEPT + 1).tolist()
    rejected = dict(zip(REASONS, counts, strict=True))
    total = len(verdicts)
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in rejected.items() if count)
    say(f"Kept        {kept:,} of {counted(total, 'pair')} ({kept / total:.1%}) in {files[0]} and {files[1]}")
    say(f"Rejected    {reasons or 'none'}; see {files[2]}")
    if applied_threshold is not None and threshold is None:
        say(f"Threshold   {applied_threshold:g}, chosen from the corpus. --threshold sets another, from 0 to 1.")
    return Cleaned(kept, rejected, applied_threshold, files)


def _output_files(out: Path, source: object, target: object, inputs: Sequence[Path]) -> list[Path]:
    endings = [re.sub(r"[/\\]", "-", str(name)) for name in (source or "source", target or "target", "rejected.tsv")]
    require(len(set(endings)) == 3, f"Both sides would be written to {out}.{source}. Name them differently.")
    require(not out.is_dir(), f"{out} is a folder. Give a prefix for the files, such as {out / 'clean'}.")
    files = [Path(f"{out}.{ending}") for ending in endings]
    for file in files:
        require(not file.is_dir(), f"{file} is a folder. Choose another --out.")
        # Written beside `train.de.gz`, a `train.de` would be read in its place from then on.
        for suffix, given in itertools.product(("", ".gz", ".bz2", ".xz"), inputs):
            is_input = Path(f"{file}{suffix}").exists() and given.samefile(f"{file}{suffix}")
            require(not is_input, f"{file} would take the place of the input {given}. Choose another --out.")
    make_folder(out.parent)
    return files


def _apply_rules(pairs: PairCorpus, keep: Collection[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Apply the rule-based filters. Return each pair's verdict, whether it is judged further, and its source's hash."""

    def survey() -> Iterator[tuple[bool, bool, int, int]]:
        for row in pairs:
            if len(row.targets) > 1:
                raise UserError(f"{pairs.name}, line {row.line}: several targets. Name one of them with --target.")
            texts = [" ".join(unicodedata.normalize("NFC", text).split()) for text in (row.source, *row.targets)]
            source, target = (_PUNCTUATION_AND_SPACE.sub("", text).casefold() for text in texts)
            # Sources that differ only in digits share a hash, and so a fold, or they would leak across the folds.
            yield any(map(is_blank, texts)), source == target, _hash("\n".join(texts)), _hash(_DIGITS.sub("", source))

    facts = np.fromiter(survey(), [("empty", bool), ("copied", bool), ("pair", np.uint64), ("source", np.uint64)])
    duplicate = np.ones(len(facts), bool)
    duplicate[np.unique(facts["pair"], return_index=True)[1]] = False
    verdicts = np.full(len(facts), _KEPT, np.uint8)
    for number, faulty in enumerate([facts["empty"], facts["copied"] & ~facts["empty"], duplicate]):
        if REASONS[number] not in keep:
            verdicts[faulty & (verdicts == _KEPT)] = number
    return verdicts, (verdicts == _KEPT) & ~facts["empty"] & ~facts["copied"], facts["source"]


def _hash(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest())


def _write(
    pairs: PairCorpus, encoding: str | None, verdicts: np.ndarray, scores: np.ndarray, files: list[Path]
) -> None:
    rows: Iterator[tuple[int, str, str]] = ((row.line, row.source, row.targets[0]) for row in pairs)
    if pairs.settings[:1] == ("aligned",):  # the lines of a side's own file keep the spaces that the corpus strips
        rows = zip(itertools.count(1), *(read_lines(file, encoding) for file in pairs.files), strict=False)
    with replacing_together(files) as (sources, targets, rejected):
        for (line, source, target), verdict, score in zip(rows, verdicts, scores, strict=False):
            if verdict == _KEPT:
                sources.write(f"{source}\n".encode(errors="replace"))
                targets.write(f"{target}\n".encode(errors="replace"))
            else:
                row = format_row([line, REASONS[verdict], None if np.isnan(score) else float(score), source, target])
                rejected.write(f"{row}\n".encode(errors="replace"))
