"""Scores of output text: BLEU and chrF by sacreBLEU, exact match, character errors, and their spread over seeds."""

import copy
import math
import re
import statistics
import warnings
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import mpmath
import numpy as np
from rapidfuzz.distance import Levenshtein
from sacrebleu.metrics import BLEU, CHRF
from sacrebleu.metrics.base import Metric

from lit_seq.errors import UserError
from lit_seq.tokenization.tokenizers import is_blank

HIGHER_IS_BETTER = ("accuracy", "bleu", "chrf", "exact", "retrieval", "pearson", "spearman")
STRING_SCORES = ("exact", "cer")

_HAN = re.compile("[\u3400-\u4dbf\u4e00-\u9fff]")
_OTHER_UNSPACED = re.compile("[\u3040-\u30ff\u0e00-\u0eff\u0f00-\u0fff\u1000-\u109f\u1780-\u17ff]")


class TranslationScores(NamedTuple):
    """Corpus BLEU and chrF from 0 to 100, their signatures, and the chrF of each line that has a reference."""

    bleu: float
    chrf: float
    signature: str
    chrf_signature: str
    sentence_chrf: list[float]


def bleu_tokenizer_for(references: Sequence[str]) -> str:
    """Choose sacreBLEU's tokenizer by script: `zh` for Chinese, `char` for others without spaces, else `13a`."""
    text = "".join(references)
    han = len(_HAN.findall(text))
    other = len(_OTHER_UNSPACED.findall(text))
    if han + other <= 0.2 * len(text):
        return "13a"
    return "char" if other > 0.1 * (han + other) else "zh"


def make_bleu(tokenizer: str, lowercase: bool = False) -> BLEU:
    """Return sacreBLEU's metric, or explain why `tokenizer` cannot be used."""
    try:
        return BLEU(lowercase=lowercase, tokenize=tokenizer, force=True)
    except KeyError:
        raise UserError(f"The BLEU tokenizer {tokenizer!r} is none of {', '.join(BLEU.TOKENIZERS)}.") from None
    except (ImportError, OSError, RuntimeError) as error:
        raise UserError(f"The BLEU tokenizer {tokenizer!r} is not usable: {' '.join(str(error).split())}") from None


def score_translations(
    hypotheses: Sequence[str], references: Sequence[Sequence[str]], tokenizer: str | None, lowercase: bool
) -> TranslationScores:
    """Score `hypotheses` with sacreBLEU. `references[i]` lists the references of `hypotheses[i]`."""
    references = without_blanks(references)
    bleu, chrf = make_metrics(references, tokenizer, lowercase).values()
    chrf_counts = line_statistics(chrf, hypotheses, references)
    return TranslationScores(
        bleu=score_of(bleu, line_statistics(bleu, hypotheses, references).sum(0)),
        chrf=score_of(chrf, chrf_counts.sum(0)),
        signature=str(bleu.get_signature()),
        chrf_signature=str(chrf.get_signature()),
        sentence_chrf=[score_of(chrf, counts) for counts in chrf_counts],
    )


def without_blanks(references: Iterable[Sequence[str]]) -> list[Sequence[str]]:
    """Drop each line's blank references. To sacreBLEU they have length 0, which lifts the brevity penalty."""
    return [tuple(text for text in of_line if not is_blank(text)) for of_line in references]


def make_metrics(references: Sequence[Sequence[str]], tokenizer: str | None, lowercase: bool) -> dict[str, Metric]:
    """Return sacreBLEU's metrics under the keys `bleu` and `chrf`, configured for these references."""
    firsts = [of_line[0] for of_line in references if of_line]
    metrics = {"bleu": make_bleu(tokenizer or bleu_tokenizer_for(firsts), lowercase), "chrf": CHRF(lowercase=lowercase)}
    counts = {len(of_line) for of_line in references if of_line}
    for metric in metrics.values():
        metric.num_refs = max(counts) if len(counts) == 1 else -1  # for the signature, where -1 shows as `var`
    return metrics


# The two functions below use private methods of sacreBLEU. Its public ones hold the n-grams of all references at
# once, and its bootstrap holds all resampled sets: 2.8 GB for 29,000 lines.


def line_statistics(metric: Metric, hypotheses: Sequence[str], references: Sequence[Sequence[str]]) -> np.ndarray:
    """Return the sufficient statistics (N, C) of each line that has a reference. A score is computed from their sum."""
    metric = copy.copy(metric)  # it would put the last line's number of references in the signature
    rows = []
    for hypothesis, of_line in zip(hypotheses, references, strict=True):
        if of_line:
            rows += metric._extract_corpus_statistics([hypothesis], [[text] for text in of_line])
        elif not is_blank(hypothesis):
            warnings.warn("Lines that have only blank references are left out of BLEU and chrF.", stacklevel=1)
    return np.array(rows or metric._extract_corpus_statistics([""], [[""]]), np.float64)


def score_of(metric: Metric, counts: np.ndarray) -> float:
    """Return the score of a set of lines, given the sum (C,) of their `line_statistics`."""
    return float(metric._compute_score_from_stats(list(counts)).score)


def string_statistics(hypotheses: Sequence[str], references: Sequence[Sequence[str]], lowercase: bool) -> np.ndarray:
    """Return (N, 4) for each line that has a reference: exact match, 1, edit distance, and the reference's length.

    Of several references, the closest is used. Leading, trailing and repeated whitespace is ignored.
    """

    def normalize(text: str) -> str:
        return " ".join((text.lower() if lowercase else text).split())

    rows = []
    for hypothesis, of_line in zip(map(normalize, hypotheses), references, strict=True):
        if texts := [normalize(text) for text in of_line]:
            edits, length = min((Levenshtein.distance(hypothesis, text, score_hint=8), len(text)) for text in texts)
            rows.append((edits == 0, 1, edits, length))
    return np.array(rows, np.float64).reshape(-1, 4)


def string_score(name: str, counts: np.ndarray) -> float:
    """Return the exact match rate or the character error rate, given the sum (4,) of lines' `string_statistics`."""
    part, whole = counts[:2] if name == "exact" else counts[2:]
    return float(part / max(whole, 1))


class Spread(NamedTuple):
    """A group's scores, their mean and standard deviation, and the p-value of its difference from the first group.

    A group of one has no deviation, and no p-value.
    """

    scores: list[float]
    mean: float
    deviation: float | None
    p_value: float | None


def spreads(groups: Sequence[Sequence[float]]) -> list[Spread]:
    """Summarise the scores of each group of runs, and test it against the first."""
    summaries = []
    for number, group in enumerate(groups):
        deviation = statistics.stdev(group) if len(group) > 1 else None
        p_value = welch(groups[0], group) if number and min(len(group), len(groups[0])) > 1 else None
        summaries.append(Spread(list(group), statistics.fmean(group), deviation, p_value))
    return summaries


def welch(first: Sequence[float], second: Sequence[float]) -> float:
    """Return the two-sided p-value of Welch's t-test. SciPy has it, but would be a large install for one formula."""
    gap = statistics.fmean(first) - statistics.fmean(second)
    errors = [statistics.variance(group) / len(group) for group in (first, second)]
    if not sum(errors):
        return float(gap == 0)
    freedom = sum(errors) ** 2 / (errors[0] ** 2 / (len(first) - 1) + errors[1] ** 2 / (len(second) - 1))
    t = gap / math.sqrt(sum(errors))
    return float(mpmath.betainc(freedom / 2, 0.5, 0, freedom / (freedom + t**2), regularized=True))
