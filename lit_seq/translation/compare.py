"""BLEU and chrF of several systems' outputs, and whether they differ by more than chance."""

import os
import unicodedata
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sacrebleu.metrics import CHRF
from sacrebleu.significance import PairedTest

from lit_seq.errors import require, require_positive
from lit_seq.readers.lines import read_lines
from lit_seq.scoring.bleu import bleu_tokenizer_for, make_bleu
from lit_seq.tokenization.segments import as_lines

Text = str | os.PathLike[str] | Sequence[str]


class Estimate(NamedTuple):
    """A score, half the width of its 95% interval, and the p-value of its difference from the first system's."""

    score: float
    margin: float
    p_value: float | None


class Comparison(NamedTuple):
    """Each system's `bleu` and `chrf`, and sacreBLEU's signature for each of the two."""

    systems: dict[str, dict[str, Estimate]]
    signatures: dict[str, str]


def compare(
    systems: Mapping[str, Text],
    references: Sequence[Text],
    *,
    bleu_tokenizer: str | None = None,
    lowercase: bool = False,
    samples: int = 1000,
    encoding: str | None = None,
) -> Comparison:
    """Score each system, and test it against the first by sacreBLEU's paired bootstrap (Koehn 2004).

    Args:
        systems: Each system's name, and its output as a file or a list of lines.
        references: One or more references, each a file or a list of lines.
        bleu_tokenizer: sacreBLEU's tokenizer, such as `13a`, `none` or `zh`. By default it suits the script.
        lowercase: Ignore case.
        samples: The resampled test sets.
        encoding: The encoding of files that are not UTF-8 and have no byte-order mark.
    """
    require(systems and references, "There must be at least one system and one reference.")
    require(not isinstance(references, str), "references must be a list of files, or of lists of lines.")
    require_positive(samples=samples)
    names = [str(each) if isinstance(each, str | os.PathLike) else "the reference" for each in references]
    texts = [_read(each, encoding) for each in (*references, *systems.values())]
    length = max((number for lines in texts for number, line in enumerate(lines, 1) if line.strip()), default=0)
    require(any(map(str.strip, texts[0])), f"{names[0]} holds no text.")
    for name, lines in zip([*names, *systems], texts, strict=True):
        require(
            len(lines) >= length,
            f"{name} has {len(lines):,} lines, and another has {length:,}. Each needs one line for each sentence.",
        )
    length = min(map(len, texts))  # beyond it, all are blank
    golds, outputs = ([lines[:length] for lines in part] for part in (texts[: len(names)], texts[len(names) :]))

    bleu = make_bleu(bleu_tokenizer or bleu_tokenizer_for(golds[0]), lowercase)
    metrics = {"bleu": bleu, "chrf": CHRF(lowercase=lowercase)}
    signatures, table = PairedTest(list(zip(systems, outputs, strict=True)), metrics, golds, "bs", samples)()
    columns: dict[str, list] = {name: table[key] for name, key in zip(metrics, signatures, strict=True)}

    def estimate(row: int, metric: str) -> Estimate:
        result = columns[metric][row]
        same = result.score == columns[metric][0].score  # sacreBLEU would call no difference a significant one
        return Estimate(result.score, float(result.ci), None if row == 0 else 1.0 if same else float(result.p_value))

    return Comparison(
        {name: {metric: estimate(row, metric) for metric in metrics} for row, name in enumerate(systems)},
        dict(zip(metrics, map(str, signatures.values()), strict=True)),
    )


def _read(text: Text, encoding: str | None) -> list[str]:
    lines = read_lines(os.fspath(text), encoding) if isinstance(text, str | os.PathLike) else as_lines(text)
    return [unicodedata.normalize("NFC", line) for line in lines]
