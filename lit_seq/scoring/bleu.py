"""BLEU and chrF, by sacreBLEU."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from sacrebleu.metrics import BLEU, CHRF

from lit_seq.errors import UserError

_HAN = re.compile("[\u3400-\u4dbf\u4e00-\u9fff]")
_OTHER_UNSPACED = re.compile("[\u3040-\u30ff\u0e00-\u0eff\u0f00-\u0fff\u1000-\u109f\u1780-\u17ff]")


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
