"""BLEU and chrF, by sacreBLEU."""

import copy
import re
import warnings
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from sacrebleu.metrics import BLEU, CHRF
from sacrebleu.metrics.base import Metric

from lit_seq.errors import UserError
from lit_seq.tokenization.segments import is_blank

_HAN = re.compile("[\u3400-\u4dbf\u4e00-\u9fff]")
_OTHER_UNSPACED = re.compile("[\u3040-\u30ff\u0e00-\u0eff\u0f00-\u0fff\u1000-\u109f\u1780-\u17ff]")


class TranslationScores(NamedTuple):
    """Corpus BLEU and chrF from 0 to 100, and the signatures that say how BLEU and chrF were computed."""

    bleu: float
    chrf: float
    signature: str
    chrf_signature: str


def bleu_tokenizer_for(references: Sequence[str]) -> str:
    """Choose sacreBLEU's tokenizer by script: `zh` for Chinese, `char` for others without spaces, else `13a`."""
    text = "".join(references)
    han, other = len(_HAN.findall(text)), len(_OTHER_UNSPACED.findall(text))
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
    """Score `hypotheses` with sacreBLEU, where `references[i]` holds those of `hypotheses[i]`."""
    references = without_blanks(references)
    metrics = make_metrics(references, tokenizer, lowercase)
    bleu, chrf = (score_of(each, line_statistics(each, hypotheses, references).sum(0)) for each in metrics.values())
    return TranslationScores(bleu, chrf, *(str(each.get_signature()) for each in metrics.values()))


def without_blanks(references: Iterable[Sequence[str]]) -> list[Sequence[str]]:
    """Drop each line's blank references. To sacreBLEU they have length 0, which lifts the brevity penalty."""
    return [tuple(text for text in of_line if not is_blank(text)) for of_line in references]


def make_metrics(references: Sequence[Sequence[str]], tokenizer: str | None, lowercase: bool) -> dict[str, Metric]:
    """Return `bleu` and `chrf`, for lines with these references."""
    firsts = [of_line[0] for of_line in references if of_line]
    metrics = {"bleu": make_bleu(tokenizer or bleu_tokenizer_for(firsts), lowercase), "chrf": CHRF(lowercase=lowercase)}
    counts = {len(of_line) for of_line in references if of_line}
    for metric in metrics.values():
        metric.num_refs = max(counts) if len(counts) == 1 else -1  # for the signature, where -1 shows as `var`
    return metrics


# The two functions below use private methods of sacreBLEU. Its public ones hold the n-grams of all references at
# once, and its bootstrap holds all resampled sets: 2.8 GB for 29,000 lines.


def line_statistics(metric: Metric, hypotheses: Sequence[str], references: Sequence[Sequence[str]]) -> np.ndarray:
    """Return the counts (N, C) of each line that has a reference. Their sum over lines decides a score."""
    rows, metric = [], copy.copy(metric)  # it would put the last line's number of references in the signature
    for hypothesis, of_line in zip(hypotheses, references, strict=True):
        if of_line:
            rows += metric._extract_corpus_statistics([hypothesis], [[text] for text in of_line])
    if any(not of_line and not is_blank(text) for text, of_line in zip(hypotheses, references, strict=True)):
        warnings.warn("Lines that have only blank references are left out of BLEU and chrF.", stacklevel=1)
    return np.array(rows or metric._extract_corpus_statistics([""], [[""]]), np.float64)


def score_of(metric: Metric, counts: np.ndarray) -> float:
    """Return the score of a set of lines, given the sum (C,) of their `line_statistics`."""
    return float(metric._compute_score_from_stats(list(counts)).score)
