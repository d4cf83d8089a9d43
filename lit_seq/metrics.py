"""Scores of a whole evaluation set: every token and every line counted once, on any number of ranks."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import torch
from sacrebleu.metrics import BLEU, CHRF
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.functional.classification import binary_auroc, binary_average_precision, binary_roc

from lit_seq.errors import UserError
from lit_seq.ranks import host_group

HIGHER_IS_BETTER = ("accuracy", "bleu", "chrf", "retrieval", "pearson", "spearman")

_HAN = re.compile("[\u3400-\u4dbf\u4e00-\u9fff]")
_OTHER_UNSPACED = re.compile("[\u3040-\u30ff\u0e00-\u0eff\u0f00-\u0fff\u1000-\u109f\u1780-\u17ff]")


def perplexity_of(loss: float) -> float:
    """Return e to the power of a mean NLL, which may be too great for a float."""
    return math.inf if loss > 700 else math.exp(loss)


class TokenTotals(Metric):
    """Loss, perplexity and accuracy per token, from sums kept on the host in float64."""

    totals: Tensor

    def __init__(self) -> None:
        super().__init__(process_group=host_group())
        self.add_state("totals", torch.zeros(3, dtype=torch.float64), dist_reduce_fx="sum")

    def update(self, nll: Tensor, correct: Tensor) -> None:
        """Count real tokens, given each one's NLL (N,) and whether it was the model's first choice (N,)."""
        self.totals += torch.stack([nll.cpu().double().sum(), correct.cpu().sum(), torch.tensor(len(nll))])

    def compute(self) -> dict[str, float]:
        nll, correct, tokens = self.totals.tolist()
        loss = nll / max(tokens, 1)
        return {"loss": loss, "perplexity": perplexity_of(loss), "accuracy": correct / max(tokens, 1), "tokens": tokens}


class TranslationScores(NamedTuple):
    """Corpus BLEU and chrF from 0 to 100, and the signature that says how BLEU was computed."""

    bleu: float
    chrf: float
    signature: str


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
    assert len(hypotheses) == len(references), "sacreBLEU would score the shorter of the two in silence"
    streams = [[row[n] if n < len(row) else None for row in references] for n in range(max(map(len, references)))]
    bleu = make_bleu(tokenizer or bleu_tokenizer_for([row[0] for row in references]), lowercase)
    score = bleu.corpus_score(hypotheses, streams).score  # type: ignore[arg-type]
    chrf = CHRF(lowercase=lowercase).corpus_score(hypotheses, streams).score  # type: ignore[arg-type]
    return TranslationScores(score, chrf, str(bleu.get_signature()))


def score_detection(inliers: Tensor, outliers: Tensor) -> dict[str, float]:
    """Return AUROC, AUPR and FPR90, out of 100, for scores that should be higher among `outliers`."""
    ranks = torch.cat([inliers, outliers]).cpu().unique(return_inverse=True)[1]
    scores = ranks / len(ranks)  # torchmetrics would squash anything outside [0, 1]
    labels = (torch.arange(len(scores)) >= len(inliers)).long()
    false, true, _ = binary_roc(scores, labels)
    return {
        "auroc": 100 * float(binary_auroc(scores, labels)),
        "aupr": 100 * float(binary_average_precision(scores, labels)),
        "fpr90": 100 * float(false[true >= 0.9 - 1e-7].min()),
    }
